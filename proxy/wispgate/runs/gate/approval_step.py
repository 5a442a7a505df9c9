"""The gate's approval step: asking for a decision, acting on it once, and sharing the result with duplicates.

An approval is a record in the store, beside the run's journal. Each change to it is guarded by its version.

- It is created in the same commit as `ApprovalRequested`, so a crash leaves both or neither.
- A person decides it through `Approvals.decide`, on any process. That commit doesn't touch the journal: it
  stores the decision and makes the run's timer due, so it is acted on even if no process has the run.
- It is used up (`consumed_by`) in the same commit as `CallStarted`, so it lets exactly one call start.

If the same user calls the same tool with the same arguments while it is pending, that duplicate joins it.
Whichever call starts first runs, and the others are given its result. A client that retries a whole request,
even after the decision, gets the same run back (see `intake/idempotency.py`).
"""

import time
from dataclasses import dataclass

from msgspec.structs import replace

from wispgate.config import Settings
from wispgate.config.schema.agents import LOAD_SKILL
from wispgate.core.ids import new_id
from wispgate.runs.approvals.approvals import Approval, Approvals, meets_condition
from wispgate.runs.gate.call_record import CallRecorder, RefusedError, errored_audit_change
from wispgate.runs.gate.checks import Authorization
from wispgate.runs.gate.execution import UNKNOWN_ADVICE, CallResult
from wispgate.runs.journal import timers
from wispgate.runs.journal.cancellation import CANCELLED
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.runs.state.run import Run
from wispgate.runs.state.waits import ApproveWait, ConfirmWait, OutcomeWait, Wait
from wispgate.store import Change
from wispgate.tools.definition import Tool


@dataclass(frozen=True, slots=True)
class ApprovalStep:
    """Does all that the gate does with a call's approval."""

    approvals: Approvals
    settings: Settings

    async def request(self, recorder: CallRecorder, tool: Tool, authorization: Authorization) -> None:
        """Store an approval for a call that the policy wants a person to decide, or join a duplicate's."""
        now = time.time()
        decision = authorization.decision
        new = Approval(
            id=new_id("apr"),
            caller=authorization.facts.caller,
            calls=(recorder.call.id,),
            tool=tool.spec.name,
            tier=tool.tier,
            labels=tool.labels,
            fingerprint=tool.fingerprint,
            arguments=authorization.facts.arguments,
            verdict="confirm" if decision.verdict == "confirm" else "approve",
            reason=decision.reason,
            approvers=decision.approvers.source if decision.approvers else None,
            created_at=now,
            expires_at=now + self.settings.approvals.expires,
        )
        opened = await self.approvals.open_changes(new)
        if not opened:
            raise RefusedError("denied", "Too many calls are waiting for approval (limits.open_waits).")
        approval, changes = opened
        recorder.add_fields(approval_id=approval.id)
        terms = {"args": approval.arguments, "decider": approval.decider, "reason": approval.reason}
        recorder.note("confirmation_requested", **terms)
        await recorder.commit(ev.ApprovalRequested(recorder.call.id, approval.id), *changes, durable=True)

    async def load(self, call: Call) -> Approval | None:
        """Return the call's approval, pending or approved, if it has one. Refuse the call on any other.

        Reading an approval that is past its deadline marks it expired.
        """
        if call.approval_id is None:
            return None
        approval = await self.approvals.get(call.approval_id)
        if approval is None or approval.status == "expired":
            raise RefusedError("rejected", "Nobody approved this call in time, so it did not run.")
        if approval.status == "rejected":
            reason = f" Reason: {approval.decision_reason}" if approval.decision_reason else ""
            message = f"{_decider_role(approval)} rejected this call, so it did not run.{reason}"
            raise RefusedError("rejected", message)
        return approval

    def consume_change(self, call: Call, approval: Approval) -> Change:
        """Return the change that uses up an approval. It conflicts if a duplicate has just done so."""
        return self.approvals.save_change(replace(approval, consumed_by=call.id))

    async def share_result_changes(self, run: Run, call: Call, result: CallResult) -> list[Change]:
        """Return the changes that pass a call's result to the duplicates on its approval, and wake them."""
        approval = call.has_started and call.approval_id and await self.approvals.get(call.approval_id)
        if not (approval and approval.consumed_by == call.id and len(approval.calls) > 1):
            return []
        nested = (other for other in run.calls.values() if any(call is outer for outer in other.lineage()))
        labels = approval.labels.union(result.labels, *(other.labels for other in nested))
        text = result.for_model(self.settings.limits.tool_result_chars)
        shared = replace(approval, ending=(result.outcome, text), labels=labels)
        wakes = [timers.schedule_change(other, time.time()) for other in approval.run_ids if other != run.id]
        return [self.approvals.save_change(shared), *wakes]

    async def adopt_shared_result(self, recorder: CallRecorder, approval: Approval) -> Wait | None:
        """End a call with the result of the duplicate that used its approval, or return a wait for that."""
        call = recorder.call
        if approval.ending is None:
            if time.time() > approval.expires_at + self.settings.approvals.expires:
                message = f"An identical call started and never finished. {UNKNOWN_ADVICE}"
                raise RefusedError("unknown", message)
            return OutcomeWait(call.id, time.time() + self.settings.runs.lease)
        outcome, text = approval.ending
        recorder.note(
            "function_joined", tier=approval.tier, status=outcome, joined_call_id=approval.consumed_by
        )
        is_withheld = approval.tool == LOAD_SKILL
        await recorder.commit(ev.CallEnded(call.id, outcome, text, approval.labels, is_withheld=is_withheld))
        return None

    async def withdraw(self, run: Run, call: Call) -> list[Change]:
        """Take a cancelled call off its approval. If that was granted first, return an audit record."""
        if call.approval_id is None:
            return []
        await self.approvals.withdraw(call.approval_id, run.id)
        approval = await self.approvals.get(call.approval_id)
        if not (approval and approval.status == "approved" and call.id in approval.calls):
            return []
        fields = {"tier": approval.tier, "joined_call_id": approval.consumed_by}
        return [errored_audit_change(run, call, CANCELLED.message, **fields)]


def wait_for_decision(call: Call, approval: Approval) -> Wait:
    kind = ConfirmWait if approval.verdict == "confirm" else ApproveWait
    return kind(call.id, approval.expires_at, approval.id)


def require_same_terms(approval: Approval, tool: Tool, authorization: Authorization) -> None:
    """Refuse an approved call if its tool has changed, or its policy has become stricter, since it asked."""
    decision = authorization.decision
    stricter = "The policy became stricter while this call waited."
    if approval.fingerprint != tool.fingerprint:
        raise RefusedError("denied", "The tool changed after this call was put up for approval.")
    if decision.stricter_than(approval.verdict):
        raise RefusedError("denied", f"{stricter} {decision.reason}")
    if approval.approver and not meets_condition(approval.approver, decision.approvers, authorization.facts):
        raise RefusedError("denied", f"{stricter} The person who approved it no longer may.")


def _decider_role(approval: Approval) -> str:
    """Say who decided by role alone, since the model may repeat it to the user."""
    requester = approval.caller
    decider = approval.approver or requester
    is_operator = decider.kind == "master"
    is_requester = decider.owner == requester.owner and is_operator == (requester.kind == "master")
    if approval.verdict == "confirm" and is_requester:
        return "The user"
    return "An operator" if is_operator else "An approver"
