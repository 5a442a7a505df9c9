"""The routes that list, read and decide approvals."""

from typing import Annotated, Any

from litestar import get
from litestar.params import FromPath, FromQuery, QueryParameter
from msgspec import Meta, Struct

from wispgate.api.http.auth import CALLERS
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import Context
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.units import iso_time
from wispgate.runs.approvals.approvals import Approval, Status, may_decide


class Decision(Struct, forbid_unknown_fields=True):
    approve: bool
    reason: Annotated[str, Meta(max_length=2000)] | None = None


@get("/v1/approvals", opt=CALLERS)
async def list_approvals(
    context: Context,
    status: FromQuery[Status | None] = None,
    run_id: FromQuery[str | None] = None,
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=1000)] = 100,
) -> dict[str, Any]:
    """One's own and those one may decide, newest first. `next`, given as `after`, leads to older ones."""
    runs = context.services.runs
    page, cursor = await runs.approvals.list_page(
        context.caller, status=status, run_id=run_id, before=after, limit=limit
    )
    return {"data": [_to_json(context.caller, approval) for approval in page], "next": cursor}


@get("/v1/approvals/{approval_id:str}", opt=CALLERS)
async def show_approval(context: Context, approval_id: FromPath[str]) -> dict[str, Any]:
    runs = context.services.runs
    return _to_json(context.caller, await runs.approvals.get_visible(context.caller, approval_id))


@post_json("/v1/approvals/{approval_id:str}", Decision, CALLERS)
async def decide_approval(
    context: Context, payload: Body[Decision], approval_id: FromPath[str]
) -> dict[str, Any]:
    runs = context.services.runs
    approval = await runs.decide(context.caller, approval_id, approve=payload.approve, reason=payload.reason)
    if approval.status != ("approved" if payload.approve else "rejected"):
        raise GatewayError(409, "already_decided", f"This approval is already {approval.status}.")
    return _to_json(context.caller, approval)


def _to_json(caller: Caller, approval: Approval) -> dict[str, Any]:
    return {
        "id": approval.id,
        "run_id": approval.run_ids[0],
        "key_id": approval.caller.key_id,
        "user": approval.caller.user_id,
        "tool": approval.tool,
        "arguments": approval.arguments,
        "tier": approval.tier,
        "decider": approval.decider,
        "reason": approval.reason,
        "status": approval.status,
        "created_at": iso_time(approval.created_at),
        "expires_at": iso_time(approval.expires_at),
        "can_decide": approval.status == "pending" and may_decide(caller, approval),
        **approval.who_decided,
        "decision_reason": approval.decision_reason,
    }


ROUTES = [list_approvals, show_approval, decide_approval]
