"""A run's state: a fold of its events, with no I/O."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from msgspec.structs import replace

from wispgate.core.messages import Message, ServedBy, ToolCall, Turn
from wispgate.core.usage import Usage
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call, Round
from wispgate.runs.state.waits import Wait
from wispgate.wire import json
from wispgate.wire.responses.tools import DEFAULT_NAMESPACE

Status = Literal["running", "waiting", "completed", "failed", "cancelled"]

_NOTICE_MARK = re.compile(r"\[Wispgate (run_[0-9a-f]{24})\]")
_CALL_ID = re.compile(r"call_([0-9a-f]{24})_[0-9]{1,9}")


def call_id_for(run_id: str, number: int) -> str:
    return f"call_{run_id.removeprefix('run_')}_{number}"


def run_id_for(call_id: str | None) -> str | None:
    """Return the id of the run that minted a call's id, if one did."""
    match = _CALL_ID.fullmatch(call_id or "")
    return match and f"run_{match[1]}"


def notice_mark(run_id: str) -> str:
    """Return the words that open a run's notice, by which a later turn finds the run."""
    return f"[Wispgate {run_id}]"


def run_in_notice(text: str) -> str | None:
    """Return the id of the run whose notice is in the text, if one is."""
    match = _NOTICE_MARK.search(text)
    return match and match[1]


def error_result(message: str) -> str:
    return json.encode({"error": message}).decode()


@dataclass(slots=True)
class Run:
    """One conversation turn that the gateway drives: model calls, and the tool calls between them."""

    id: str
    initial_request: ev.RequestReceived
    request: ev.RequestReceived
    """The latest request, whose model, tools and history apply."""
    events: list[ev.Event] = field(default_factory=list)
    status: Status = "running"
    rounds: list[Round] = field(default_factory=list)
    calls: dict[str, Call] = field(default_factory=dict)
    waits: tuple[Wait, ...] = ()
    announced_waits: set[Wait] = field(default_factory=set)
    """Every wait so far that someone had to act on. The webhook tells of each once."""
    usage: Usage = field(default_factory=Usage)
    ended: ev.RunEnded | None = None
    client_connected: bool = True
    """Whether a client is thought to be there to take calls."""
    counted_from: int = 0
    """The first round that counts towards `max_rounds`. A client that runs tools keeps its own count."""
    replied_from: int = 0
    """The first round of the current reply."""
    served_by: ServedBy | None = None
    """The model that gave the latest round."""
    _input_labels: frozenset[str] = frozenset()
    _hold_until: float = 0
    _text: list[str] = field(default_factory=list)

    @classmethod
    def fold(cls, run_id: str, events: list[ev.Event]) -> "Run":
        first = events[0]
        assert isinstance(first, ev.RequestReceived)
        run = cls(run_id, first, first)
        for event in events:
            run.apply(event)
        return run

    @property
    def owner(self) -> str:
        return self.initial_request.caller.owner

    @property
    def is_background(self) -> bool:
        return self.initial_request.background or self.request.background

    @property
    def answered(self) -> bool:
        return bool(self.rounds) and self.rounds[-1].is_answer

    @property
    def open_calls(self) -> list[Call]:
        """The calls that have not ended, nested ones included."""
        return [call for call in self.calls.values() if call.state != "ended"]

    @property
    def awaits_client_results(self) -> bool:
        last = self.events[-1]
        return isinstance(last, ev.RunSuspended) and bool(last.handed)

    @property
    def has_written(self) -> bool:
        return any(call.has_written for call in self.calls.values())

    @property
    def is_in_mid_round(self) -> bool:
        return bool(self._text)

    @property
    def was_cancelled(self) -> bool:
        """True if it was cancelled on request, and not just left by its client."""
        return self.status == "cancelled" and bool(self.ended and self.ended.problem)

    @property
    def is_final(self) -> bool:
        """True if it has ended for good. A retry can resume a run that failed or was left."""
        return self.status == "completed" or self.was_cancelled

    @property
    def is_detached_duplicate(self) -> bool:
        """True if no client is connected and a duplicate run already executed one of its approved calls."""
        executed = [call for call in self.calls.values() if call.status == "executed" and call.approval_id]
        used_here = {call.approval_id for call in self.calls.values() if call.has_started}
        return not self.client_connected and any(call.approval_id not in used_here for call in executed)

    @property
    def labels(self) -> frozenset[str]:
        return self._input_labels.union(*(call.labels for call in self.calls.values()))

    def labels_before(self, call: Call) -> frozenset[str]:
        """Return the taint that could have shaped a call. The model wrote it before its turn's results."""
        earlier = (
            other
            for other in self.calls.values()
            if all(outer.round != call.round for outer in other.lineage())
        )
        return self._input_labels.union(*(other.labels for other in earlier))

    def requests(self, start: int = 0) -> Iterator[ev.RequestReceived]:
        """Yield the requests that came after the first `start` events."""
        return (event for event in self.events[start:] if isinstance(event, ev.RequestReceived))

    def has_handed_over(self, start: int) -> bool:
        """Return whether it handed calls to the client after the first `start` events."""
        return any(isinstance(event, ev.RunSuspended) and event.handed for event in self.events[start:])

    def messages(self) -> list[Message]:
        own = [message for round in self.rounds for message in round.messages()]
        return [*self.initial_request.inherited, *own]

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.OutputDelta():
                self._text.append(event.text)
                self.served_by = event.by or self.served_by
            case ev.RequestReceived():
                self._resume(event.at, event.hold_until)
                self._take_request(event)
            case ev.RunResumed():
                if event.left:
                    self._hold_until = 0
                self._resume(event.at, event.hold_until)
                self.request = replace(self.request, caller=event.caller or self.request.caller)
            case ev.TurnEnded():
                self._close_round(event.turn, event.correction)
            case ev.SubagentTurnEnded():
                call = self.calls[event.call_id]
                call.add_round(self._new_round(event.text, event.turn, event.correction, call))
            case ev.Tainted():
                self._input_labels |= event.labels
            case ev.CallSuspended():
                call = self.calls[event.wait.call_id]
                call.apply(event)
                if event.use:
                    call.add_round(self._new_round("", _turn_calling(event.use), None, call))
            case ev.RunSuspended():
                self._suspend(event)
            case ev.RunEnded():
                self.status = event.status
                self.ended = event
            case ev.PolicyEvaluated() | ev.CallProgressed():
                pass
            case _:
                self.calls[event.call_id].apply(event)
        self.events.append(event)

    def _resume(self, at: float, hold_until: float | None) -> None:
        self.status = "running"
        self.ended = None
        self._text = []
        self.client_connected = hold_until is not None or at < self._hold_until
        self._hold_until = hold_until or self._hold_until

    def _suspend(self, event: ev.RunSuspended) -> None:
        self.status = "waiting"
        self.waits = event.waits
        self.announced_waits.update(event.actionable_waits)
        if event.handed or event.asks_user:
            self._hold_until = 0  # The reply ends here.
        for handed in event.handed:
            self.calls[handed.id].hand_over(len(self.events))
            self.replied_from = len(self.rounds)

    def _take_request(self, request: ev.RequestReceived) -> None:
        # An answer that names no server must not widen the run to all of them.
        tool_filters = request.prompt.tool_filters or self.request.prompt.tool_filters
        self.request = replace(request, prompt=replace(request.prompt, tool_filters=tool_filters))
        self.replied_from = len(self.rounds)
        self._input_labels |= request.labels
        for call_id, result in request.results.items():
            self.calls[call_id].take_client_result(result)
            self.counted_from = len(self.rounds)
        if request.after:
            last = self.rounds[-1]
            self.rounds[-1] = Round(last.text, last.calls, last.turn, last.after + request.after)
        if request.call:
            self._close_round(_turn_calling(request.call), None)

    def _close_round(self, turn: Turn, correction: str | None) -> None:
        self.rounds.append(self._new_round("".join(self._text), turn, correction, None))
        self._text = []

    def _new_round(self, text: str, turn: Turn, correction: str | None, parent: Call | None) -> Round:
        """Make a round from a turn, and add its calls and usage to the run's."""
        prompt = self.request.prompt
        first_number = len(self.calls) + 1
        calls = [
            Call(
                call_id_for(self.id, number),
                tool_call,
                for_client=not parent
                and (tool_call.name in prompt.client_tools or _is_namespaced(tool_call)),
                parent=parent,
                tool_filters=parent.tool_filters if parent else prompt.tool_filters,
                round=first_number,
            )
            for number, tool_call in enumerate(turn.calls, first_number)
        ]
        self.calls |= {call.id: call for call in calls}
        self.usage += turn.usage
        after = (Message("user", correction, origin="gateway"),) if correction else ()
        return Round(text, calls, turn, after)


def _turn_calling(call: ToolCall) -> Turn:
    """Return a turn for a call that no model made."""
    return Turn((call,), "tool_calls", Usage())


def _is_namespaced(call: ToolCall) -> bool:
    """Return whether the call is in a namespace. No server tool is, so `client_tools.screen` decides."""
    return bool(call.opaque.get("namespace", DEFAULT_NAMESPACE) != DEFAULT_NAMESPACE)
