"""Records a call's steps. Each step's audit records are committed together with its event in the journal."""

from collections.abc import Sequence
from typing import Any

from wispgate import audit, telemetry
from wispgate.agents.hooks import hook_context_for
from wispgate.core.tool import HookContext
from wispgate.runs.gate.execution import CallResult
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import WITHHELD, Call
from wispgate.runs.state.run import Run
from wispgate.store import Change, Store

_Note = tuple[audit.RecordType, dict[str, Any]]

# A rejection has its record already, from the moment it was decided.
_RECORD_TYPES: dict[ev.Outcome, audit.RecordType] = {
    "executed": "function_executed",
    "errored": "function_errored",
    "unknown": "function_outcome_unknown",
    "invalid": "validation_failed",
    "denied": "policy_denied",
}


class RefusedError(Exception):
    """Ends a call without running it."""

    def __init__(self, outcome: ev.Outcome, reason: str) -> None:
        self.result = CallResult(outcome, reason)


class CallRecorder:
    """Collects the audit records and events of one step of a call, until `commit` or `end` stores them."""

    def __init__(self, journal: Journal, call: Call) -> None:
        self.journal: Journal = journal
        self.store: Store = journal.store
        self.run: Run = journal.run
        self.call: Call = call
        self._fields: dict[str, Any] = {
            "tier": call.tier,
            "approval_id": call.approval_id,
            "parent_call_id": call.parent and call.parent.id,
        }
        self._notes: list[_Note] = []
        self._events: list[ev.Event] = []

    def add_fields(self, **fields: Any) -> None:
        """Add fields to every audit record that is not committed yet."""
        self._fields |= fields

    def add_event(self, event: ev.Event) -> None:
        self._events.append(event)

    def note(self, kind: audit.RecordType, **fields: Any) -> None:
        """Add an audit record."""
        self._notes.append((kind, fields))

    def note_if_new(self, kind: audit.RecordType, **fields: Any) -> None:
        """Add an audit record only on the call's first pass, since it is checked again after each wait."""
        if self.call.state == "new":
            self.note(kind, **fields)

    def hook_context(self) -> HookContext:
        fields = {"call_id": self.call.id, "tool": self.call.tool_call.name, "tier": self._fields["tier"]}
        return hook_context_for(self.run.request.caller, self.run.id, **fields)

    async def commit(
        self, event: ev.Event, *also: Change, durable: bool = False, notes: Sequence[_Note] = ()
    ) -> None:
        """Commit the event with all that was collected. If that fails, `notes` are not kept."""
        shared = {"run_id": self.run.id, "call_id": self.call.id, "function": self.call.tool_call.name[:200]}
        shared |= self._fields
        caller = self.run.request.caller
        records = [audit.record(kind, caller, **shared | fields) for kind, fields in (*self._notes, *notes)]
        await self.journal.commit(*self._events, event, also=[*also, *records], durable=durable)
        self._notes = []
        self._events = []

    async def end(self, result: CallResult, max_chars: int, also: Sequence[Change] = ()) -> None:
        """Commit the call's end, with its result trimmed to `max_chars` if it is for a model."""
        call = self.call
        notes: list[_Note] = []
        if kind := _RECORD_TYPES.get(result.outcome):
            if result.outcome == "executed":
                shown = WITHHELD if result.is_withheld else result.text
                notes.append((kind, audit.result_fields(shown, call.arguments)))
            else:
                notes.append((kind, {"error": audit.preview(result.text, call.arguments)}))
        # Code can sift through a result that is too long for a model.
        text = result.for_model(len(result.text) if call.is_made_by_code else max_chars)
        event = ev.CallEnded(call.id, result.outcome, text, result.labels, result.images, result.is_withheld)
        await self.commit(event, *also, durable=call.has_written, notes=notes)
        is_known = bool(self._fields["tier"] or call.approval_id)
        telemetry.count_tool_call(call.tool_call.name, result.outcome, is_known=is_known)


def errored_audit_change(run: Run, call: Call, error: str, **more: str | None) -> Change:
    """Return the audit record of a call that is dropped because its run ends."""
    fields: dict[str, str | None] = {"run_id": run.id, "call_id": call.id, "function": call.tool_call.name}
    fields |= {"tier": call.tier, "approval_id": call.approval_id, **more}
    return audit.record("function_errored", run.request.caller, **fields, error=error)
