"""The audit records of one call, each committed together with the journal's event for that step."""

from collections.abc import Sequence
from typing import Any

from wispgate import audit, telemetry
from wispgate.agents.hooks import context_of
from wispgate.core.hook import HookContext
from wispgate.runs.gate.execution import Ending
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import WITHHELD, Call
from wispgate.store import Change

_RECORD_TYPES: dict[ev.Outcome, audit.RecordType] = {
    "executed": "function_executed",
    "errored": "function_errored",
    "unknown": "function_outcome_unknown",
    "invalid": "validation_failed",
    "denied": "policy_denied",
}


class RefusedError(Exception):
    """Ends a call that doesn't run."""

    def __init__(self, outcome: ev.Outcome, reason: str) -> None:
        self.ending = Ending(outcome, reason)


class Trail:
    def __init__(self, journal: Journal, call: Call) -> None:
        self.journal, self.call = journal, call
        self.facts: dict[str, Any] = {
            "tier": call.tier,
            "approval_id": call.approval_id,
            "parent_call_id": call.parent and call.parent.id,
        }
        """What every record says, as it becomes known."""
        self._notes: list[tuple[audit.RecordType, dict[str, Any]]] = []
        self._events: list[ev.Event] = []

    def note(self, kind: audit.RecordType, **fields: Any) -> None:
        self._notes.append((kind, fields))

    def note_if_new(self, kind: audit.RecordType, **fields: Any) -> None:
        """A call is checked again after each wait, but these steps are recorded once."""
        if self.call.is_new:
            self.note(kind, **fields)

    def note_ruling(self, ruled: ev.CallRuled) -> None:
        self._events += [ruled] if self.call.is_new else []

    def note_arguments(self, arguments: str) -> None:
        self._events.append(ev.CallAmended(self.call.id, arguments))

    def for_hooks(self) -> HookContext:
        run, call = self.journal.run, self.call
        return context_of(
            run.asked.caller, run.id, call_id=call.id, tool=call.asked.name, tier=self.facts["tier"]
        )

    async def commit(self, event: ev.Event, *also: Change, durable: bool = False) -> None:
        run, call = self.journal.run, self.call
        about = {"run_id": run.id, "call_id": call.id, "function": call.asked.name[:200], **self.facts}
        records = [audit.record(kind, run.asked.caller, **about | fields) for kind, fields in self._notes]
        await self.journal.commit(*self._events, event, also=[*also, *records], durable=durable)
        self._notes, self._events = [], []

    async def end(self, ending: Ending, most: int, also: Sequence[Change] = ()) -> None:
        # A rejection has its record already, from the moment it was decided.
        if kind := _RECORD_TYPES.get(ending.outcome):
            arguments = self.call.arguments
            if ending.outcome == "executed":
                self.note(
                    kind, **audit.result_fields(WITHHELD if ending.is_withheld else ending.text, arguments)
                )
            else:
                self.note(kind, error=audit.preview(ending.text, arguments))
        if self.call.is_made_by_code:
            most = len(ending.text)  # It goes to code, which can sift what a model couldn't.
        event = ev.CallEnded(
            self.call.id,
            ending.outcome,
            ending.for_model(most),
            ending.labels,
            ending.images,
            ending.is_withheld,
        )
        await self.commit(event, *also, durable=self.call.tier not in (None, "read"))
        is_known = bool(self.facts["tier"] or self.call.approval_id)
        telemetry.count_tool_call(self.call.asked.name, ending.outcome, is_known=is_known)
