"""The route that reports spend by key, user, model and day."""

from collections import defaultdict
from datetime import date
from typing import Annotated, Any

from litestar import get
from litestar.params import FromQuery, QueryParameter
from msgspec.structs import asdict

from wispgate.access import usage
from wispgate.access.auth.keys import Keys
from wispgate.access.usage import GroupBy, Totals
from wispgate.api.http.auth import OPERATOR
from wispgate.api.http.context import Context
from wispgate.core.errors import bad_request
from wispgate.core.usage_limits import NANO
from wispgate.store import Store

_GROUPS: dict[str, GroupBy] = {"day": "day", "key": "key_id", "user": "user", "model": "model"}
_ALIASES = {"key_id": "key_alias", "user_key_id": "user_key_alias"}


@get("/admin/usage", opt=OPERATOR)
async def show_usage(
    context: Context,
    group_by: FromQuery[str] = "day,key,user,model",
    start: FromQuery[date] = date.min,
    end: FromQuery[date] = date.max,
    key_id: FromQuery[str | None] = None,
    user: FromQuery[str | None] = None,
    model: FromQuery[str | None] = None,
    month: Annotated[str | None, QueryParameter(pattern=r"^[0-9]{4}-(0[1-9]|1[0-2])$")] = None,
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=1000)] = 100,
) -> dict[str, Any]:
    """Report usage in USD, by UTC day from `start` to `end` inclusive. Only a `month` is paged."""
    store = context.services.store
    names = [name.strip() for name in group_by.split(",") if name.strip()]
    if not set(names) <= _GROUPS.keys():
        raise bad_request(f"`group_by` takes any of: {', '.join(_GROUPS)}.", "group_by")
    fields = [_GROUPS[name] for name in names]
    if month:
        if len(fields) != 1 or (start, end, key_id, user, model) != (date.min, date.max, None, None, None):
            raise bad_request("`month` takes one name in `group_by`, and no other filter.", "month")
        return await _month_report(store, month, fields[0], after, limit)
    if key_id:
        key_id = await _resolve_key_id(store, context.services.keys, key_id)
    # Two apps may each have a user `1`.
    columns = [*fields, "user_key_id"] if "user" in fields else [*fields]
    groups: dict[tuple[str | None, ...], Totals] = defaultdict(Totals)
    total = Totals()
    async for row in usage.read_rows(store, start.isoformat(), end.isoformat()):
        if key_id in (None, row.key_id) and user in (None, row.user) and model in (None, row.model):
            groups[tuple(getattr(row, column) for column in columns)].add(row.totals)
            total.add(row.totals)
    ordered = sorted(groups, key=lambda group: [value or "" for value in group])
    data = [dict(zip(columns, group, strict=True)) | _totals_to_json(groups[group]) for group in ordered]
    return {"data": await _with_aliases(store, data), "total": _totals_to_json(total)}


async def _month_report(
    store: Store, month: str, field: GroupBy, after: str | None, limit: int
) -> dict[str, Any]:
    total = Totals()
    for day in await usage.read_month(store, month, "day", None, 31):
        total.add(day.totals)
    found = await usage.read_month(store, month, field, after, limit + 1)
    data = [
        {
            field: group.value,
            **({"user_key_id": group.user_key_id} if field == "user" else {}),
            **_totals_to_json(group.totals),
        }
        for group in found[:limit]
    ]
    cursor = found[limit - 1].rank if found[limit:] else None
    return {"data": await _with_aliases(store, data), "total": _totals_to_json(total), "next": cursor}


async def _resolve_key_id(store: Store, keys: Keys, name: str) -> str:
    """Return the id of the key with this alias, unless the name is itself an id."""
    if name == "master" or name.startswith(("issuer:", "operator:")) or await keys.by_id(name):
        return name
    if key := await keys.with_alias(name):
        return key.id
    return await usage.deleted_key_id(store, name) or name


async def _with_aliases(store: Store, data: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Give each row the alias of each key that it names."""
    key_ids = list({row[name] for row in data for name in _ALIASES if row.get(name)})
    aliases = await usage.key_aliases(store, key_ids)
    return [
        row | {alias: aliases.get(row[name]) for name, alias in _ALIASES.items() if name in row}
        for row in data
    ]


def _totals_to_json(totals: Totals) -> dict[str, Any]:
    return asdict(totals) | {"cost": totals.cost / NANO, "estimated_cost": totals.estimated_cost / NANO}


ROUTES = [show_usage]
