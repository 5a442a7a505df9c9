"""Serves the page that a notice links to, and lets the link's secret show and decide its one call."""

import time
from typing import Any

from litestar import Response, get

from wispgate.api.http.auth import ANYONE
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import Context, RequestContext
from wispgate.api.runs.approvals import Decision
from wispgate.console import files
from wispgate.core.caller import Caller
from wispgate.runs.approvals.approvals import Approval


@files.file_route("/approval")
def approval_page(context: Context) -> Response[bytes]:
    if files.has_trailing_slash(context.scope):
        return files.redirect("../approval")
    return files.serve_file(context, "approval.html")


@get("/approval/call", opt=ANYONE)
async def show_call(context: Context) -> dict[str, Any]:
    approval, _ = await _follow_link(context)
    return _approval_to_json(approval)


@post_json("/approval/call", Decision, ANYONE)
async def decide_call(context: Context, payload: Body[Decision]) -> dict[str, Any]:
    """Decide the call and return it as it then stands. An earlier decision may have settled it."""
    approval, requester = await _follow_link(context)
    decided = await context.services.runs.decide(
        requester, approval.id, approve=payload.approve, reason=payload.reason, via="link"
    )
    return _approval_to_json(decided)


async def _follow_link(context: RequestContext) -> tuple[Approval, Caller]:
    context.add_headers({"cache-control": "no-store", "x-content-type-options": "nosniff"})
    return await context.services.runs.resolve_link(context.credential)


def _approval_to_json(approval: Approval) -> dict[str, Any]:
    """Leave out a closed call's arguments, since the link lives on in a chat that may be shared."""
    summary = {"tool": approval.tool, "tier": approval.tier, "status": approval.status}
    if approval.status != "pending":
        return summary
    # A duration and not a time, since a phone's clock may be wrong.
    seconds_left = round(approval.expires_at - time.time(), 3)
    pending = {"arguments": approval.arguments, "reason": approval.reason, "seconds_left": seconds_left}
    return summary | pending


ROUTES = (approval_page, show_call, decide_call)
