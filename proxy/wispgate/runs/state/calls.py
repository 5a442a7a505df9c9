"""A run's tool calls, the table of their states, and the rounds that group them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import msgspec
from msgspec.structs import replace

from wispgate.core.messages import Message, ToolCall, Turn
from wispgate.core.tool import Subagent, Tier
from wispgate.core.tool_filter import ToolFilter
from wispgate.runs.state import events as ev
from wispgate.runs.state.waits import ConsentWait, NestedWait, Wait
from wispgate.wire import json

State = Literal[
    "new",
    "new_awaiting_consent",  # Its user must connect an account before it can even be checked.
    "cleared",  # The policy lets the client have this call of its own tool.
    "with_client",
    "awaiting_approval",  # It stays here after the decision, until the gate acts on that.
    "started",
    "awaiting_consent",
    "suspended",  # Its handler waits for a timer, a signal or an answer.
    "nested",  # Its subagent, or a call that its code made, is at work.
    "resumable",  # What it waited for has come, and its handler will be called again.
    "ended",
]
Trigger = Literal[
    "clear", "hand_over", "ask_approval", "ask_consent", "start", "suspend", "nest", "answer", "end"
]

# Every check runs again whenever a call comes back to the gate, so any of these may follow.
_GATE: dict[Trigger, State] = {
    "ask_approval": "awaiting_approval",
    "ask_consent": "awaiting_consent",
    "start": "started",
    "end": "ended",
}
TRANSITIONS: dict[State, dict[Trigger, State]] = {
    "new": _GATE | {"ask_consent": "new_awaiting_consent", "clear": "cleared", "hand_over": "with_client"},
    "new_awaiting_consent": {"answer": "new", "end": "ended"},
    # A stored run may have given its client a call in the default namespace, which is the gate's to take.
    "cleared": _GATE | {"hand_over": "with_client"},
    "with_client": _GATE,
    # The client may be handed a stub to confirm, and the signal for an earlier wait may come late.
    "awaiting_approval": _GATE | {"hand_over": "awaiting_approval", "answer": "awaiting_approval"},
    # Only a read comes back to the gate from here, after a crash.
    "started": _GATE | {"suspend": "suspended", "nest": "nested"},
    "awaiting_consent": {"answer": "resumable", "end": "ended"},
    # No event says that a wait ran out: the call just comes back to the gate.
    "suspended": _GATE | {"answer": "resumable"},
    "nested": {"answer": "resumable", "end": "ended"},
    # A subagent's last turn is an answer, and an error replaces it if that turn was cut short.
    "resumable": _GATE | {"answer": "resumable"},
    # A client may correct its result, and cancelling ends a call before those inside it. A parallel read may
    # commit further steps, if a library swallowed its task's cancellation.
    "ended": dict.fromkeys(get_args(Trigger), "ended"),
}

CallStatus = Literal["new", "waiting", "started"] | ev.Outcome
"""A call's state as the API shows it."""
_OPEN_STATUSES: dict[State, CallStatus] = {"new": "new", "cleared": "new", "started": "started"}

WITHHELD = "[Only the model was shown this.]"
_NO_RESULT_YET = {
    "new": {"error": "This call has not run."},
    "waiting": {"status": "This call is still waiting and has not finished. Don't make it again."},
    "started": {"status": "This call is under way. Don't make it again."},
}


@dataclass(slots=True)
class Call:
    """One tool call of a run. Only its own methods change it, as the run's events are folded."""

    id: str
    """The gateway's own. The provider's id is in `tool_call`, and keys nothing."""
    tool_call: ToolCall
    for_client: bool
    parent: "Call | None" = field(default=None, repr=False, compare=False)
    tool_filters: tuple[ToolFilter, ...] = ()
    """The filters under which the model made it, whatever a later request says."""
    round: int = 0
    """Shared by the calls of one turn, and by no others."""
    state: State = "new"
    status: CallStatus = "new"
    amended_arguments: str | None = None
    approval_id: str | None = None
    tier: Tier | None = None
    """Known once it has started."""
    labels: frozenset[str] = frozenset()
    suspended: ev.CallSuspended | None = None
    """Its handler's latest suspension."""
    answer: Any = None
    consent: ConsentWait | None = None
    consent_count: int = 0
    handed_at: int | None = None
    """The number of the event that handed it to the client."""
    rounds: "list[Round]" = field(default_factory=list)
    """Its subagent's rounds, or one for each call that its code made."""
    result: str | list[Any] | None = None
    client_message: Message | None = None
    images: tuple[str, ...] = ()
    is_withheld: bool = False

    def apply(self, event: ev.CallEvent) -> None:
        match event:
            case ev.CallAmended():
                self.amended_arguments = event.arguments
            case ev.CallCleared():
                self._move("clear")
            case ev.ApprovalRequested():
                self._move("ask_approval")
                self.approval_id = event.approval_id
            case ev.CallStarted():
                self._move("start")
                self.tier = event.tier
                self.labels |= event.labels
            case ev.CallSuspended(wait=ConsentWait() as consent):
                self._move("ask_consent")
                self.consent = consent
                self.consent_count += 1
            case ev.CallSuspended():
                self._move("nest" if isinstance(event.wait, NestedWait) else "suspend")
                self.suspended = event
                self.answer = None
            case ev.CallAnswered():
                self._move("answer")
                if self.consent:
                    self.consent = None
                else:
                    self.answer = event.answer
            case ev.CallEnded():
                self._end(event)

    def hand_over(self, event_number: int) -> None:
        self._move("hand_over")
        self.handed_at = event_number

    def take_client_result(self, message: Message) -> None:
        self._move("end")
        self.status = "executed"
        self.result = message.content or ""
        self.client_message = message

    def add_round(self, round: "Round") -> None:
        """Add a round of nested work. A subagent's round that makes no calls is this call's answer."""
        self.rounds.append(round)
        if round.is_answer:
            self.apply(ev.CallAnswered(self.id, {"result": round.text}))

    def _end(self, event: ev.CallEnded) -> None:
        self._move("end")
        self.status = event.outcome
        self.result = event.result
        self.images = event.images
        self.is_withheld = event.is_withheld
        self.labels |= event.labels
        if self.parent and self.is_made_by_code:
            answer = {"result": event.result} if self.status == "executed" else _decode_error(event.result)
            self.parent.apply(ev.CallAnswered(self.parent.id, answer))

    def _move(self, trigger: Trigger) -> None:
        state = TRANSITIONS[self.state].get(trigger)
        if state is None:
            raise ValueError(f"{self.id} can't {trigger} in the state {self.state}")
        self.state = state
        if state != "ended":
            self.status = _OPEN_STATUSES.get(state, "waiting")

    @property
    def has_started(self) -> bool:
        """True if its handler has ever been started, whatever its state is now."""
        return self.tier is not None

    @property
    def has_written(self) -> bool:
        """True if it has ever been started as anything but a read."""
        return self.has_started and self.tier != "read"

    @property
    def arguments(self) -> str:
        return self.amended_arguments or self.tool_call.arguments

    @property
    def is_started_write(self) -> bool:
        """True if the start of a write is on record, and nothing since."""
        return self.state == "started" and self.tier != "read"

    @property
    def was_authorized(self) -> bool:
        """True if it has passed the gate before, and so counts towards the policy's caps already."""
        return self.state == "cleared" or self.has_started

    @property
    def awaited(self) -> Wait | None:
        """Its latest wait that got no answer, approvals aside. That wait may have run out."""
        return self.consent or (self.suspended.wait if self.suspended and not self.answer else None)

    @property
    def subagent(self) -> Subagent | None:
        return self.suspended.subagent if self.suspended else None

    @property
    def is_made_by_code(self) -> bool:
        return self.parent is not None and not self.parent.subagent

    @property
    def shown_result(self) -> str | list[Any] | None:
        return WITHHELD if self.is_withheld else self.result

    def lineage(self) -> Iterator["Call"]:
        """Yield this call, then each call that it is nested in."""
        call: Call | None = self
        while call:
            yield call
            call = call.parent

    def allows_tool(self, tool: str) -> bool:
        """Return whether a call nested in this one may use the tool."""
        return all(tool in (call.subagent.tools or ()) for call in self.lineage() if call.subagent)

    def message(self) -> Message:
        """Return the `tool` message that tells the model its result, or that there is none yet."""
        if self.client_message:
            return replace(self.client_message, content=self.result, call_id=self.tool_call.id)
        content = json.encode(_NO_RESULT_YET[self.status]).decode() if self.result is None else self.result
        message = Message("tool", content, call_id=self.tool_call.id, is_withheld=self.is_withheld)
        if self.subagent and self.rounds and content == self.rounds[-1].text:
            message = replace(message, unfiltered_text=self.rounds[-1].turn.unfiltered_text)
        return replace(message, origin="client" if self.for_client else "tool")

    def image_message(self) -> Message:
        """Return the result's images as a `user` message, since few providers take them in a `tool` one."""
        caption = {"type": "text", "text": f"The images in the result of {self.tool_call.name}:"}
        parts = ({"type": "image_url", "image_url": {"url": url}} for url in self.images)
        return Message("user", [caption, *parts], origin="tool")


@dataclass(frozen=True, slots=True)
class Round:
    """One turn of the model, the calls that it made, and any messages that follow their results."""

    text: str
    calls: list[Call]
    turn: Turn
    after: tuple[Message, ...] = ()

    @property
    def is_answer(self) -> bool:
        return not self.calls and not self.after

    @property
    def open_calls(self) -> list[Call]:
        return [call for call in self.calls if call.state != "ended"]

    def messages(self) -> list[Message]:
        turn = self.turn
        message = Message(
            "assistant",
            self.text or None,
            turn.calls,
            origin="model",
            api=turn.api,
            reasoning=turn.reasoning,
            blocks=turn.blocks,
            signer=turn.signer,
            unfiltered_text=turn.unfiltered_text,
        )
        output = [message] if self.text or turn.calls or turn.blocks else []
        images = (call.image_message() for call in self.calls if call.images)
        return [*output, *(call.message() for call in self.calls), *images, *self.after]


def _decode_error(result: str) -> Any:
    try:
        return msgspec.json.decode(result)
    except msgspec.DecodeError:  # Erasing an approver leaves plain text in place of their rejection.
        return {"error": result}
