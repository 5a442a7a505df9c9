"""The page that a notice links to, and the one call that the link's secret shows and decides."""

import time
from typing import Any

from litestar import Response, get
from litestar.types import Scope

from wispgate.api.http.auth import ANYONE
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import TheVisit, Visit
from wispgate.api.runs.approvals import Decision
from wispgate.console import files
from wispgate.core.caller import Caller
from wispgate.runs.approvals import links
from wispgate.runs.approvals.approvals import Approval


@files.readable("/approval")
def approval_page(visit: TheVisit, scope: Scope) -> Response[bytes]:
    return files.moved("../approval") if files.ends_in_slash(scope) else files.serve(visit, "approval.html")


@get("/approval/call", opt=ANYONE)
async def show_call(visit: TheVisit) -> dict[str, Any]:
    approval, _ = await _follow(visit)
    return _shown(approval)


@post_json("/approval/call", Decision, ANYONE)
async def decide_call(visit: TheVisit, wanted: Body[Decision]) -> dict[str, Any]:
    """Gives the call as it stands afterwards, which an earlier decision may have settled."""
    approval, asker = await _follow(visit)
    decided = await visit.gateway.approvals.decide(
        asker, approval.id, approve=wanted.approve, reason=wanted.reason, via="link"
    )
    visit.gateway.runner.nudge()
    return _shown(decided)


async def _follow(visit: Visit) -> tuple[Approval, Caller]:
    visit.add_headers({"cache-control": "no-store", "x-content-type-options": "nosniff"})
    return await links.follow(visit.gateway.approvals, visit.gateway.callers, visit.credential)


def _shown(approval: Approval) -> dict[str, Any]:
    """A link lives on in its chat, which may be shared, so a closed call keeps its arguments to itself."""
    shown = {"tool": approval.tool, "tier": approval.tier, "status": approval.status}
    if approval.status != "pending":
        return shown
    # A span and not a time, since a phone's clock may be wrong.
    seconds_left = round(approval.expires_at - time.time(), 3)
    return shown | {"arguments": approval.arguments, "reason": approval.reason, "seconds_left": seconds_left}


ROUTES = (approval_page, show_call, decide_call)
