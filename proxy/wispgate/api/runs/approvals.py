"""Listing and deciding approvals."""

from typing import Annotated, Any

from litestar import get
from litestar.params import FromPath, FromQuery, QueryParameter
from msgspec import Meta, Struct

from wispgate.api.http.auth import CALLERS
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import TheVisit
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.units import iso_time
from wispgate.runs.approvals import deciders
from wispgate.runs.approvals.approvals import Approval, Status


class Decision(Struct, forbid_unknown_fields=True):
    approve: bool
    reason: Annotated[str, Meta(max_length=2000)] | None = None


@get("/v1/approvals", opt=CALLERS)
async def list_approvals(
    visit: TheVisit,
    status: FromQuery[Status | None] = None,
    run_id: FromQuery[str | None] = None,
    after: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=1000)] = 100,
) -> dict[str, Any]:
    """One's own and those one may decide, newest first. `next`, given as `after`, leads to older ones."""
    found, older = await visit.gateway.approvals.newest_first(
        visit.caller, status=status, run_id=run_id, before=after, limit=limit
    )
    return {"data": [_shown(each, visit.caller) for each in found], "next": older}


@get("/v1/approvals/{approval_id:str}", opt=CALLERS)
async def show_approval(visit: TheVisit, approval_id: FromPath[str]) -> dict[str, Any]:
    return _shown(await visit.gateway.approvals.visible_to(visit.caller, approval_id), visit.caller)


@post_json("/v1/approvals/{approval_id:str}", Decision, CALLERS)
async def decide_approval(
    visit: TheVisit, wanted: Body[Decision], approval_id: FromPath[str]
) -> dict[str, Any]:
    approval = await visit.gateway.approvals.decide(
        visit.caller, approval_id, approve=wanted.approve, reason=wanted.reason
    )
    if approval.status != ("approved" if wanted.approve else "rejected"):
        raise GatewayError(409, "already_decided", f"This approval is already {approval.status}.")
    visit.gateway.runner.nudge()
    return _shown(approval, visit.caller)


def _shown(approval: Approval, caller: Caller) -> dict[str, Any]:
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
        "can_decide": approval.status == "pending" and deciders.may_decide(caller, approval),
        **approval.who_decided,
        "decision_reason": approval.decision_reason,
    }


ROUTES = [list_approvals, show_approval, decide_approval]
