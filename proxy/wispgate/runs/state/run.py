"""A run's state: a fold of its events, with no I/O."""

import re
from dataclasses import dataclass, field
from typing import Literal

import msgspec
from msgspec.structs import replace

from wispgate.core.messages import Answerer, Message, ToolCall, Turn
from wispgate.core.usage import Usage
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call, Round
from wispgate.runs.state.waits import ConsentWait, Wait
from wispgate.wire import json
from wispgate.wire.responses.tools import DEFAULT_NAMESPACE

Status = Literal["running", "waiting", "completed", "failed", "cancelled"]

_NOTICE_MARK = re.compile(r"\[Wispgate (run_[0-9a-f]{24})\]")
_CALL_ID = re.compile(r"call_([0-9a-f]{24})_[0-9]{1,9}")


def call_id_in(run_id: str, number: int) -> str:
    return f"call_{run_id.removeprefix('run_')}_{number}"


def run_of(call_id: str | None) -> str | None:
    """The run that minted a call's id, if one did."""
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


def _is_namespaced(call: ToolCall) -> bool:
    """Whether the call is in a namespace. No server tool is, so `client_calls.screen` decides on it."""
    return bool(call.opaque.get("namespace", DEFAULT_NAMESPACE) != DEFAULT_NAMESPACE)


@dataclass(slots=True)
class Run:
    id: str
    first: ev.Asked
    asked: ev.Asked
    """The latest request, whose model, tools and history apply."""
    events: list[ev.Event] = field(default_factory=list)
    status: Status = "running"
    rounds: list[Round] = field(default_factory=list)
    calls: dict[str, Call] = field(default_factory=dict)
    waits: tuple[Wait, ...] = ()
    waited_for: set[Wait] = field(default_factory=set)
    usage: Usage = field(default_factory=Usage)
    ended: ev.Ended | None = None
    attended: bool = True
    """Whether a client is thought to be there to take calls."""
    counted_from: int = 0
    """The first round that counts toward the cap. A client that runs its own tools keeps its own count."""
    replied_from: int = 0
    """The first round of the current reply."""
    answerer: Answerer | None = None
    """Of the latest round."""
    _brought: frozenset[str] = frozenset()
    _hold_until: float = 0
    _text: list[str] = field(default_factory=list)

    @classmethod
    def fold(cls, run_id: str, events: list[ev.Event]) -> "Run":
        first = events[0]
        assert isinstance(first, ev.Asked)
        run = cls(run_id, first, first)
        for event in events:
            run.apply(event)
        return run

    @property
    def owner(self) -> str:
        return self.first.caller.owner

    @property
    def is_background(self) -> bool:
        return self.first.background or self.asked.background

    @property
    def answered(self) -> bool:
        return bool(self.rounds) and self.rounds[-1].is_answer

    @property
    def open_calls(self) -> list[Call]:
        """Those inside others too."""
        return [call for call in self.calls.values() if call.result is None]

    @property
    def with_client(self) -> bool:
        """Whether it waits for the client to answer what it handed out."""
        last = self.events[-1]
        return isinstance(last, ev.Parked) and bool(last.handed)

    @property
    def wrote(self) -> bool:
        return any(call.tier not in (None, "read") for call in self.calls.values())

    @property
    def is_in_mid_round(self) -> bool:
        return bool(self._text)

    @property
    def was_stopped(self) -> bool:
        """Cancelled on request, and not just left by its client."""
        return self.status == "cancelled" and bool(self.ended and self.ended.problem)

    @property
    def is_over(self) -> bool:
        """Any other run can still be taken up again."""
        return self.status == "completed" or self.was_stopped

    @property
    def is_echo(self) -> bool:
        """Whether nobody attends it and another run, asked the same, carried out one of its calls."""
        executed = [call for call in self.calls.values() if call.status == "executed" and call.approval_id]
        used_here = {call.approval_id for call in self.calls.values() if call.tier}
        return not self.attended and any(call.approval_id not in used_here for call in executed)

    @property
    def has_unknown_outcome(self) -> bool:
        return any(call.status == "unknown" for call in self.calls.values())

    @property
    def labels(self) -> frozenset[str]:
        return self._brought.union(*(call.labels for call in self.calls.values()))

    def labels_before(self, call: Call) -> frozenset[str]:
        """The model wrote a turn's calls before it saw any of their results."""
        earlier = (c for c in self.calls.values() if all(each.round != call.round for each in c.lineage()))
        return self._brought.union(*(each.labels for each in earlier))

    def messages(self) -> list[Message]:
        return [message for each in self.rounds for message in each.messages()]

    def apply(self, event: ev.Event) -> None:
        match event:
            case ev.Said():
                self._text.append(event.text)
                self.answerer = event.by or self.answerer
            case ev.Asked():
                self._take_up(event.at, event.hold_until)
                self._take_answers(event)
            case ev.Resumed():
                self._hold_until = 0 if event.left else self._hold_until
                self._take_up(event.at, event.hold_until)
                self.asked = replace(self.asked, caller=event.caller or self.asked.caller)
            case ev.TurnEnded():
                self._close_round(event)
            case ev.SubTurnEnded():
                call = self.calls[event.call_id]
                call.rounds.append(made := self._round(event.text, event.turn, event.correction, call))
                call.answer = {"result": event.text} if made.is_answer else None
            case ev.Tainted():
                self._brought |= event.labels
            case ev.CallAmended():
                self.calls[event.call_id].amended = event.arguments
            case ev.ApprovalRequested():
                call = self.calls[event.call_id]
                call.status, call.approval_id = "waiting", event.approval_id
            case ev.CallCleared():
                self.calls[event.call_id].cleared = True
            case ev.CallStarted():
                call = self.calls[event.call_id]
                call.status, call.tier = "started", event.tier
                call.labels |= event.labels
            case ev.CallSuspended(ConsentWait() as wait):
                call = self.calls[event.wait.call_id]
                call.status, call.consent, call.consents = "waiting", wait, call.consents + 1
            case ev.CallSuspended():
                call = self.calls[event.wait.call_id]
                call.status, call.suspended, call.answer = "waiting", event, None
                if event.use:
                    call.rounds.append(self._round("", Turn((event.use,), "tool_calls", Usage()), None, call))
            case ev.CallAnswered() if (call := self.calls[event.call_id]).consent:
                call.consent = None
                call.status = "waiting" if call.was_let_through or call.approval_id else "new"
            case ev.CallAnswered():
                self.calls[event.call_id].answer = event.answer
            case ev.CallEnded():
                call = self.calls[event.call_id]
                call.status, call.result, call.images = event.outcome, event.result, event.images
                call.is_withheld = event.is_withheld
                if call.parent and call.is_made_by_code:
                    is_done = event.outcome == "executed"
                    call.parent.answer = (
                        {"result": event.result} if is_done else msgspec.json.decode(event.result)
                    )
                call.labels |= event.labels
            case ev.Parked():
                self.status, self.waits = "waiting", event.waits
                self.waited_for.update(event.for_others)
                self._hold_until = 0 if event.asks_user else self._hold_until
                for handed in event.handed:
                    call = self.calls[handed.id]
                    call.status, call.handed_at = "waiting", len(self.events)
                    self._hold_until, self.replied_from = 0, len(self.rounds)
            case ev.Ended():
                self.status, self.ended = event.status, event
        self.events.append(event)

    def _take_up(self, at: float, hold_until: float | None) -> None:
        self.status, self.ended, self._text = "running", None, []
        self.attended = hold_until is not None or at < self._hold_until
        self._hold_until = hold_until or self._hold_until

    def _take_answers(self, asked: ev.Asked) -> None:
        # An answer that names no server must not widen the run to all of them.
        prompt = replace(asked.prompt, picks=asked.prompt.picks or self.asked.prompt.picks)
        self.asked, self.replied_from = replace(asked, prompt=prompt), len(self.rounds)
        self._brought |= asked.labels
        for call_id, result in asked.results.items():
            call = self.calls[call_id]
            call.status, call.result = "executed", result.content or ""
            call.given = result
            self.counted_from = len(self.rounds)
        if asked.after:
            self.rounds[-1].after += asked.after
        if asked.call:
            self._close_round(ev.TurnEnded(Turn((asked.call,), "tool_calls", Usage())))

    def _close_round(self, event: ev.TurnEnded) -> None:
        self.rounds.append(self._round("".join(self._text), event.turn, event.correction, None))
        self._text = []

    def _round(self, text: str, turn: Turn, correction: str | None, parent: Call | None) -> Round:
        prompt, first = self.asked.prompt, len(self.calls) + 1
        calls = [
            Call(
                call_id_in(self.id, number),
                asked,
                for_client=not parent and (asked.name in prompt.client_tools or _is_namespaced(asked)),
                parent=parent,
                picks=parent.picks if parent else prompt.picks,
                round=first,
            )
            for number, asked in enumerate(turn.calls, first)
        ]
        self.calls |= {call.id: call for call in calls}
        self.usage += turn.usage
        return Round(
            text, calls, turn, (Message("user", correction, origin="gateway"),) if correction else ()
        )
