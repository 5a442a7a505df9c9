"""The stream of run events, which every client API projects into its own protocol.

The journal is private: it holds all that resuming a run needs. `RunEventStream` folds it into events that say
what a client may know. It does no I/O, so live runs, stored runs and exports all give the same events.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from wispgate.core.errors import GatewayError, Problem
from wispgate.core.messages import Block, Delta, ServedBy, ToolCall, Turn
from wispgate.core.usage import Usage
from wispgate.runs.approvals.notices import Links
from wispgate.runs.context.markup import filter_text
from wispgate.runs.journal import cancellation
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call, CallStatus
from wispgate.runs.state.run import Run, Status
from wispgate.runs.state.waits import ConfirmWait as ConfirmWait
from wispgate.runs.state.waits import ConsentWait as ConsentWait
from wispgate.runs.state.waits import QuestionWait as QuestionWait
from wispgate.runs.state.waits import Wait as Wait


class CallInfo(Struct, frozen=True, kw_only=True):
    """A snapshot of a tool call."""

    id: str
    name: str
    arguments: str
    """As the hooks left them. They may not be JSON."""
    status: CallStatus
    result: str | list[Any] | None
    """A placeholder, if only the model may see the result."""
    approval_id: str | None
    parent_id: str | None
    """The call whose subagent or code made this one."""
    runs_on_client: bool
    is_stub: bool
    """True if the client declared a stub of this server tool."""
    was_handed_over: bool


class RunOutcome(Struct, frozen=True):
    """What a run has come to so far."""

    status: Status
    output_text: str
    usage: Usage
    problem: Problem | None


class RunEvent(Struct, kw_only=True):
    """The base of the stream's events."""

    number: int = 0
    """Its position in the journal, from 1. Once it is stored, that is the same on every replica."""
    is_superseded: bool = False
    """True of a half-finished round's deltas, and of an end, if the same batch goes on to restart the run."""


class StartEvent(RunEvent):
    """The run began or was resumed."""

    restarts_round: bool
    """True if the deltas since the last round are void, because that round starts over."""


class DeltaEvent(RunEvent, gc=False):
    """The model produced a piece of text or reasoning, or finished a block."""

    text: str
    reasoning: str
    block: Block | None
    served_by: ServedBy | None
    """Set on the first delta of a round."""


class RoundEvent(RunEvent):
    """The model finished a turn, in which it requested `calls`."""

    turn: Turn
    text: str
    calls: tuple[CallInfo, ...]
    is_retried: bool
    """True if the provider refused the turn, so the model is asked to correct it."""


class SubagentRoundEvent(RunEvent):
    """The subagent of a call finished a turn. No client sees its text."""

    call_id: str
    usage: Usage


class ApprovalEvent(RunEvent):
    """A call needs a person's decision."""

    call: CallInfo


class CallStartEvent(RunEvent):
    """A server tool began to run."""

    call: CallInfo


class ProgressEvent(RunEvent):
    """A running tool reported its progress."""

    call_id: str
    progress: float
    total: float | None
    message: str | None
    """With its markup filtered, if the run is tainted."""
    raw_message: str | None


class CallResultEvent(RunEvent):
    """A call got its result, or was refused."""

    call: CallInfo
    raw_result: str
    """What the model is sent, even if `call.result` withholds it."""
    images: tuple[str, ...]


class SuspendEvent(RunEvent):
    """The base of the two events that say that the run was suspended."""

    waits: tuple[Wait, ...]
    calls: dict[str, CallInfo]
    """The calls that wait, by id."""


class WaitEvent(SuspendEvent):
    """The run was suspended until a decision, a signal or a time."""

    notice: str
    """Tells a person what it waits for, with the approval links that this reader may have."""
    asks_user: bool
    """True if the user's next message answers it."""


class HandoverEvent(SuspendEvent):
    """The run was suspended until the client runs or confirms some calls. This ends a reply."""

    tool_calls: tuple[ToolCall, ...]
    """In the form that the client is sent."""


class EndEvent(RunEvent):
    """The run ended. One that failed, or whose client left, may still be resumed by a retry."""

    outcome: RunOutcome

    @property
    def was_stopped(self) -> bool:
        """True if it was cancelled on request, and not because its client left."""
        return self.outcome.problem == cancellation.CANCELLED

    def to_error(self) -> GatewayError:
        """Return the error for a run that did not complete."""
        return GatewayError.from_problem(self.outcome.problem or cancellation.CANCELLED)


class RunEventStream:
    """Folds one run's journal into run events, for one reader."""

    def __init__(
        self, run_id: str, *, start: int = 0, links: Links | None = None, hide_reasoning: bool = False
    ) -> None:
        """The first `start` events of the journal are folded, but give no run events."""
        self._run_id = run_id
        self._start = start
        self._links = links
        self._hide_reasoning = hide_reasoning
        self._run: Run | None = None

    @property
    def run(self) -> Run:
        """The run's state after all that has been fed."""
        assert self._run, "nothing has been fed"
        return self._run

    @property
    def has_written(self) -> bool:
        """True once a tool that may write has started."""
        return self._run is not None and self._run.has_written

    def feed(self, journal: Iterable[ev.Event]) -> list[RunEvent]:
        """Apply the journal's next events, beginning with its first, and return their run events."""
        events: list[RunEvent] = []
        run = self._run
        for entry in journal:
            if run is None:
                assert isinstance(entry, ev.RequestReceived)
                run = self._run = Run(self._run_id, entry, entry)
            if len(run.events) < self._start:
                run.apply(entry)
            elif event := self._advance(run, entry):
                event.number = len(run.events)
                if type(event) is StartEvent:
                    _supersede_tail(events)
                events.append(event)
        return events

    def _advance(self, run: Run, entry: ev.Event) -> RunEvent | None:
        """Apply one journal event, and return the run event for it if there is one."""
        if type(entry) is ev.OutputDelta:
            run.apply(entry)
            if not self._hide_reasoning:
                return DeltaEvent(entry.text, entry.reasoning, entry.block, entry.by)
            return DeltaEvent(entry.text, "", Delta(block=entry.block).without_reasoning().block, entry.by)
        was_in_mid_round = run.is_in_mid_round
        run.apply(entry)
        match entry:
            case ev.RequestReceived() | ev.RunResumed():
                return StartEvent(was_in_mid_round)
            case ev.TurnEnded():
                last = run.rounds[-1]
                calls = tuple(describe_call(run, call) for call in last.calls)
                return RoundEvent(entry.turn, last.text, calls, is_retried=bool(entry.correction))
            case ev.SubagentTurnEnded():
                return SubagentRoundEvent(entry.call_id, entry.turn.usage)
            case ev.ApprovalRequested():
                return ApprovalEvent(describe_call(run, run.calls[entry.call_id]))
            case ev.CallStarted():
                return CallStartEvent(describe_call(run, run.calls[entry.call_id]))
            case ev.CallProgressed(message=raw):
                message = filter_text(raw) if raw and "untrusted" in run.labels else raw
                return ProgressEvent(entry.call_id, entry.progress, entry.total, message, raw)
            case ev.CallEnded():
                call = describe_call(run, run.calls[entry.call_id])
                return CallResultEvent(call, entry.result, entry.images)
            case ev.RunSuspended():
                waiting = {wait.call_id: describe_call(run, run.calls[wait.call_id]) for wait in entry.waits}
                if entry.handed:
                    return HandoverEvent(entry.waits, waiting, entry.handed)
                notice = self._links.add_to_notice(entry) if self._links else entry.notice
                return WaitEvent(entry.waits, waiting, notice, entry.asks_user)
            case ev.RunEnded():
                return EndEvent(describe_outcome(run))
        return None


def describe_call(run: Run, call: Call) -> CallInfo:
    return CallInfo(
        id=call.id,
        name=call.tool_call.name,
        arguments=call.arguments,
        status=call.status,
        result=call.shown_result,
        approval_id=call.approval_id,
        parent_id=call.parent.id if call.parent else None,
        runs_on_client=call.for_client,
        is_stub=call.tool_call.name in run.request.stubs,
        was_handed_over=call.handed_at is not None,
    )


def describe_outcome(run: Run) -> RunOutcome:
    text = "\n\n".join(round_.text for round_ in run.rounds if round_.text)
    return RunOutcome(run.status, text, run.usage, run.ended.problem if run.ended else None)


def _supersede_tail(events: list[RunEvent]) -> None:
    """Mark the deltas and ends that come just before a restart."""
    for event in reversed(events):
        if not isinstance(event, DeltaEvent | EndEvent):
            break
        event.is_superseded = True
