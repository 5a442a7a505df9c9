"""Routes that read, export and verify the audit log."""

from contextlib import aclosing
from typing import Annotated, Any, Literal

from litestar import get, post
from litestar.params import FromQuery, QueryParameter
from litestar.response import Response, Stream
from msgspec import Struct

from wispgate.api.http.auth import CALLERS, OPERATOR
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import Context
from wispgate.audit import RECORD_TYPES, AuditLog, Filter
from wispgate.audit.chain import Checkpoint
from wispgate.audit.export import as_csv
from wispgate.audit.verification import Report, Verified
from wispgate.core.errors import bad_request

_JSON_LINES = "application/jsonl"

TypeParameter = Annotated[str | None, QueryParameter(name="type")]
After = Annotated[int, QueryParameter(ge=0, le=2**53)]
Limit = Annotated[int, QueryParameter(ge=1, le=1000)]


class Verification(Struct, forbid_unknown_fields=True):
    checkpoints: list[Checkpoint] = []
    archives: bool = False


@get("/admin/audit", opt=OPERATOR)
async def list_records(
    context: Context,
    record_type: TypeParameter = None,
    run_id: FromQuery[str | None] = None,
    user: FromQuery[str | None] = None,
    key_id: FromQuery[str | None] = None,
    function: FromQuery[str | None] = None,
    after: After = 0,
    limit: Limit = 100,
    wait: Annotated[float, QueryParameter(ge=0, le=30)] = 0,
    order: FromQuery[Literal["asc", "desc"]] = "asc",
) -> dict[str, Any]:
    """List records. Pass `next` as `after` for the next page. Oldest first, `wait` long-polls for more."""
    where = _build_filter(run_id, record_type, user, key_id, function)
    if order == "desc":
        if wait:
            raise bad_request("`wait` is for new records, so it needs the oldest first.", "wait")
        return await _newest_page(context.services.audit_log, where, after or None, limit)
    records, cursor = await context.services.audit_log.search(where, after=after, limit=limit, wait=wait)
    return {"data": records, "next": cursor}


@get("/v1/audit", opt=CALLERS)
async def list_own_records(
    context: Context,
    record_type: TypeParameter = None,
    run_id: FromQuery[str | None] = None,
    function: FromQuery[str | None] = None,
    after: After = 0,
    limit: Limit = 100,
) -> dict[str, Any]:
    """List the records of this user's tool calls, oldest first."""
    caller = context.caller
    where = Filter(
        run_id or None, _require_known_type(record_type), function=function or None, owner=caller.owner
    )
    if caller.user_id is None or caller.kind == "public":  # Strangers may share such a key.
        return {"data": [], "next": after}
    records, cursor = await context.services.audit_log.search(where, after=after, limit=limit)
    return {"data": records, "next": cursor}


@get("/admin/audit/export", opt=OPERATOR, media_type=_JSON_LINES, also={200: "text/csv"})
async def export_records(
    context: Context,
    after: After = 0,
    limit: Annotated[int | None, QueryParameter(ge=1, le=10_000)] = None,
    form: Annotated[Literal["jsonl", "csv"], QueryParameter(name="format")] = "jsonl",
    record_type: TypeParameter = None,
    run_id: FromQuery[str | None] = None,
    user: FromQuery[str | None] = None,
    key_id: FromQuery[str | None] = None,
    function: FromQuery[str | None] = None,
) -> Response[Any]:
    """Export a signed heading, then records with their seals, as JSON Lines. `limit` gives one part.

    A CSV has the matching records, newest first, and no cell that a spreadsheet would take for a formula.
    """
    audit_log = context.services.audit_log
    where = _build_filter(run_id, record_type, user, key_id, function)
    if form == "csv":
        if after or limit:
            raise bad_request("`after` and `limit` are for JSON Lines. A CSV takes filters.", "format")
        return Stream(as_csv(await audit_log.newest_first(where)), media_type="text/csv")
    if where.criteria:
        raise bad_request("A filtered export could not be verified, so filters need `format=csv`.", "format")
    pages = await audit_log.export(after=after, limit=limit)
    if limit:  # Gathered first, so that a failure gets its status.
        return Response(b"".join([b"".join(page) async for page in pages]), media_type=_JSON_LINES)
    return Stream((b"".join(page) async for page in pages), media_type=_JSON_LINES)


@post("/admin/audit/checkpoint", opt=OPERATOR, status_code=200)
async def make_checkpoint(context: Context) -> Checkpoint:
    """Sign a statement of the log as it is now, to keep somewhere else."""
    return await context.services.audit_log.checkpoint()


@post_json("/admin/audit/verify", Verification, OPERATOR)
async def verify_records(context: Context, payload: Body[Verification]) -> Report:
    """Check the store's records and, with `archives`, the files before them. `ok` gives the answer."""
    return await context.services.audit_log.verify(payload.checkpoints, archives=payload.archives)


@get("/admin/audit/verify", opt=OPERATOR)
async def show_verification(context: Context) -> dict[str, Verified | None]:
    """Return the latest verification that a gateway made, if any. This checks nothing itself."""
    return {"last": await context.services.audit_log.last_verified()}


async def _newest_page(audit_log: AuditLog, where: Filter, before: int | None, limit: int) -> dict[str, Any]:
    found: list[dict[str, Any]] = []
    async with aclosing(await audit_log.newest_first(where, before)) as records:
        async for record in records:
            if len(found) == limit:
                return {"data": found, "next": found[-1]["id"]}
            found.append(record)
    return {"data": found, "next": None}


def _build_filter(run_id: str | None, record_type: str | None, *others: str | None) -> Filter:
    return Filter(run_id or None, _require_known_type(record_type), *(value or None for value in others))


def _require_known_type(record_type: str | None) -> str | None:
    if record_type and record_type not in RECORD_TYPES:
        raise bad_request(f"`type` must be one of: {', '.join(RECORD_TYPES)}.", "type")
    return record_type or None


ROUTES = (list_records, list_own_records, export_records, make_checkpoint, verify_records, show_verification)
