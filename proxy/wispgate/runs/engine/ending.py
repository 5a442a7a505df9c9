"""The ways that a run ends, each as one commit."""

import time
from typing import Literal

from wispgate import audit
from wispgate.core.errors import Problem
from wispgate.runs.approvals.approvals import Approvals
from wispgate.runs.context import history
from wispgate.runs.engine import webhooks
from wispgate.runs.gate import approval_step
from wispgate.runs.gate.call_record import Trail
from wispgate.runs.gate.execution import Ending
from wispgate.runs.gate.gate import Gate
from wispgate.runs.journal import cancellation
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.runs.state.run import Run, error_result
from wispgate.store import Change


async def complete(journal: Journal) -> None:
    expires_at = time.time() + journal.settings.runs.retention
    await _end(journal, "completed", None, history.remembering(journal.run, expires_at))


async def fail(journal: Journal, problem: Problem) -> None:
    run = journal.run
    record = audit.record("run_failed", run.asked.caller, run_id=run.id, error=problem.message)
    await _end(journal, "failed", problem, [record])


async def abandon(journal: Journal) -> None:
    """Nobody waits for it. The same request, sent again, takes it up where it was."""
    await _end(journal, "cancelled", None, _dropped(journal.run, "Cancelled, because the client left."))


async def stop(journal: Journal, gate: Gate) -> None:
    """It was cancelled on request, for good."""
    run = journal.run
    unfinished = Ending("errored", "The run was cancelled before this call finished.")
    also: list[Change] = []
    for call in run.open_calls:
        if call.status == "started" and call.tier != "read":
            await gate.take(journal, call)  # Its process died. The gate records that the outcome is unknown.
        elif call.approval_id and call.tier:
            also += await approval_step.telling_joiners(gate.approvals, Trail(journal, call), unfinished)
        elif call.approval_id:
            also += await _withdraw(run, call, call.approval_id, gate.approvals)
    result = error_result(unfinished.text)
    ends = [ev.CallEnded(call.id, "errored" if call.tier else "rejected", result) for call in run.open_calls]
    also += _dropped(run, cancellation.CANCELLED.message, even_if_waiting=True)
    await _end(journal, "cancelled", cancellation.CANCELLED, also, *ends)


async def _withdraw(run: Run, call: Call, approval_id: str, approvals: Approvals) -> list[Change]:
    """Takes a call off its approval. If that was granted first, returns the record of the call's end."""
    await approvals.withdraw(approval_id, run.id)
    approval = await approvals.get(approval_id)
    if not (approval and approval.status == "approved" and call.id in approval.calls):
        return []
    error = cancellation.CANCELLED.message
    return [
        _errored(
            run, call, error, tier=approval.tier, approval_id=approval.id, joined_call_id=approval.consumed_by
        )
    ]


async def _end(
    journal: Journal,
    status: Literal["completed", "failed", "cancelled"],
    problem: Problem | None,
    also: list[Change],
    *before: ev.Event,
) -> None:
    # An end that a retry could undo must give way to a request to stop.
    is_final = status == "completed" or problem is cancellation.CANCELLED
    also.append((cancellation.done if is_final else cancellation.unrequested)(journal.run.id))
    telling = webhooks.of_end(journal.run, status, journal.settings)
    await journal.commit(*before, ev.Ended(time.time(), status, problem), also=[*also, *telling])


def _dropped(run: Run, why: str, *, even_if_waiting: bool = False) -> list[Change]:
    return [
        _errored(run, call, why, tier=call.tier, approval_id=call.approval_id)
        for call in run.open_calls
        if (call.tier and even_if_waiting) or (call.status == "started" and call.tier == "read")
    ]


def _errored(run: Run, call: Call, error: str, **fields: str | None) -> Change:
    about = {"run_id": run.id, "call_id": call.id, "function": call.asked.name}
    return audit.record("function_errored", run.asked.caller, **about, **fields, error=error)
