"""A call's dealings with its approval: asking for it, holding it to its terms, and sharing its outcome."""

import time

from msgspec.structs import replace

from wispgate.config.agent_schema import LOAD_SKILL
from wispgate.core.ids import new_id
from wispgate.runs.approvals import deciders
from wispgate.runs.approvals.approvals import Approval, Approvals
from wispgate.runs.gate.call_record import RefusedError, Trail
from wispgate.runs.gate.checks import Ruling
from wispgate.runs.gate.execution import UNKNOWN, Ending
from wispgate.runs.journal import timers
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.runs.state.waits import OutcomeWait, Wait
from wispgate.store import Change
from wispgate.tools.definition import Tool


async def ask(approvals: Approvals, trail: Trail, tool: Tool, ruling: Ruling) -> None:
    now, decision = time.time(), ruling.decision
    wanted = Approval(
        id=new_id("apr"),
        caller=ruling.facts.caller,
        calls=(trail.call.id,),
        tool=tool.spec.name,
        tier=tool.tier,
        labels=tool.labels,
        fingerprint=tool.fingerprint,
        arguments=ruling.facts.arguments,
        verdict="confirm" if decision.verdict == "confirm" else "approve",
        reason=decision.reason,
        approvers=decision.approvers.source if decision.approvers else None,
        created_at=now,
        expires_at=now + approvals.settings.approvals.expires,
    )
    if not (opening := await approvals.opening(wanted)):
        raise RefusedError("denied", "Too many calls are waiting for approval (limits.open_waits).")
    approval, changes = opening
    trail.facts["approval_id"] = approval.id
    trail.note(
        "confirmation_requested", args=approval.arguments, decider=approval.decider, reason=approval.reason
    )
    await trail.commit(ev.ApprovalRequested(trail.call.id, approval.id), *changes, durable=True)


async def approval_of(approvals: Approvals, call: Call) -> Approval | None:
    """Pending or approved, if the call has asked."""
    if call.approval_id is None:
        return None
    approval = await approvals.get(call.approval_id)
    if approval is None or approval.status == "expired":
        raise RefusedError("rejected", "Nobody approved this call in time, so it did not run.")
    if approval.status == "rejected":
        why = f" Reason: {approval.decision_reason}" if approval.decision_reason else ""
        raise RefusedError(
            "rejected", f"{_role_of_decider(approval)} rejected this call, so it did not run.{why}"
        )
    return approval


def _role_of_decider(approval: Approval) -> str:
    """Says who decided by role alone, since the model may repeat it to the user."""
    decider, asker = approval.approver or approval.caller, approval.caller
    is_operator = decider.kind == "master"
    is_asker = decider.owner == asker.owner and is_operator == (asker.kind == "master")
    if approval.verdict == "confirm" and is_asker:
        return "The user"
    return "An operator" if is_operator else "An approver"


def require_same_terms(approval: Approval, tool: Tool, ruling: Ruling) -> None:
    stricter, decision = "The policy became stricter while this call waited.", ruling.decision
    if approval.fingerprint != tool.fingerprint:
        raise RefusedError("denied", "The tool changed after this call was put up for approval.")
    if decision.stricter_than(approval.verdict):
        raise RefusedError("denied", f"{stricter} {decision.reason}")
    if approval.approver and not deciders.meets(approval.approver, decision.approvers, ruling.facts):
        raise RefusedError("denied", f"{stricter} The person who approved it no longer may.")


async def telling_joiners(approvals: Approvals, trail: Trail, ending: Ending) -> list[Change]:
    """The changes that pass a call's ending on to the identical calls that joined its approval."""
    call, most = trail.call, approvals.settings.limits.tool_result_chars
    approval = await approvals.get(call.approval_id) if call.approval_id and call.tier else None
    if not (approval and approval.consumed_by == call.id and len(approval.calls) > 1):
        return []
    inside = (
        each.labels for each in trail.journal.run.calls.values() if any(call is c for c in each.lineage())
    )
    labels = approval.labels.union(ending.labels, *inside)
    told = replace(approval, ending=(ending.outcome, ending.for_model(most)), labels=labels)
    others = (each for each in approval.run_ids if each != trail.journal.run.id)
    return [approvals.saving(told), *(timers.at(each, time.time()) for each in others)]


async def share_ending(approvals: Approvals, trail: Trail, approval: Approval) -> Wait | None:
    """An identical call used the approval, so its result is this call's too, once there is one."""
    settings = approvals.settings
    if approval.ending is None:
        if time.time() > approval.expires_at + settings.approvals.expires:
            raise RefusedError("unknown", f"An identical call started and never finished. {UNKNOWN}")
        return OutcomeWait(trail.call.id, time.time() + settings.runs.lease)
    ended = ev.CallEnded(
        trail.call.id, *approval.ending, approval.labels, is_withheld=approval.tool == LOAD_SKILL
    )
    trail.note(
        "function_joined", tier=approval.tier, status=ended.outcome, joined_call_id=approval.consumed_by
    )
    await trail.commit(ended)
    return None
