"""Everything that can happen to a run. Its journal is a list of these events.

Their tags (the class's name, unless one is given) and their fields' names are part of the stored format.
"""

from typing import Any, Literal

from msgspec import Struct

from wispgate.core.caller import Caller
from wispgate.core.errors import Problem
from wispgate.core.messages import Block, Message, Prompt, ServedBy, ToolCall, Turn
from wispgate.core.tool import Subagent, Tier
from wispgate.runs.state.waits import Wait
from wispgate.wire.client_api import client_api_for

Outcome = Literal["executed", "errored", "invalid", "denied", "rejected", "unknown"]


class _Event(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class RequestReceived(_Event, frozen=True, tag="Asked"):
    """A request began the run, or answered what the run handed out."""

    at: float
    caller: Caller
    prompt: Prompt
    """The request, without its messages."""
    history: tuple[str, ...]
    """Ids of the messages that come before the run's own."""
    hold_until: float
    stubs: tuple[str, ...] = ()
    transcript: str | None = None
    """A digest of the visible conversation, by which the next turn finds this run."""
    retry_key: str | None = None
    results: dict[str, Message] = {}
    after: tuple[Message, ...] = ()
    """What the client added after its results."""
    trace: str = ""
    """The request's `traceparent`, if traces are on."""
    labels: frozenset[str] = frozenset()
    """The taint of all that the request brought: its history and its results."""
    background: bool = False
    recalled: Message | None = None
    """What its agent remembered."""
    inherited: tuple[Message, ...] = ()
    """For a run that branches off another, the rounds that the two share."""
    call: ToolCall | None = None
    """Set if the client asked for this one call, and for no model."""

    def confirms_itself(self, tool: str) -> bool:
        """Return whether the client has its own way to ask its user about the tool's calls."""
        return tool in self.stubs or client_api_for(self.prompt.api).can_request_approval(self.prompt)


class RunResumed(_Event, frozen=True, tag="Resumed"):
    """A process took the run's lease again. A model turn that was left half done starts over."""

    at: float
    hold_until: float | None = None
    """How long the reply is held open, if a repeated request resumed the run."""
    caller: Caller | None = None
    """That request's caller: the same user, perhaps with a new token."""
    left: bool = False
    """Set when the client of a held reply has gone."""


class OutputDelta(_Event, frozen=True, gc=False, tag="Said"):
    """The model streamed a piece of its turn."""

    text: str = ""
    reasoning: str = ""
    block: Block | None = None
    by: ServedBy | None = None
    """The model that answers. Only a turn's first delta has it."""


class TurnEnded(_Event, frozen=True):
    """The model finished a turn, which makes a round of the run."""

    turn: Turn
    correction: str | None = None
    """What to tell the model when its provider refused the turn."""


class SubagentTurnEnded(_Event, frozen=True, tag="SubTurnEnded"):
    """A call's subagent finished a turn. No client is sent its text."""

    call_id: str
    turn: Turn
    text: str = ""
    correction: str | None = None


class Tainted(_Event, frozen=True):
    """The agent's prompt has gained labels since the request came."""

    labels: frozenset[str]


class CallAmended(_Event, frozen=True):
    """The `before_tool` hooks have run. The arguments as they left them are the ones that count."""

    call_id: str
    arguments: str


class ApprovalRequested(_Event, frozen=True):
    """A call needs a person's decision. That is stored on the approval, and is not an event."""

    call_id: str
    approval_id: str


class PolicyEvaluated(_Event, frozen=True, tag="CallRuled"):
    """The policy judged a call for the first time. A replay compares its own verdict with this."""

    call_id: str
    tier: Tier | Literal["client"]
    labels: frozenset[str]
    verdict: str
    over_daily_cap: bool = False
    undeclared_names: frozenset[str] = frozenset()
    unsent_arguments: frozenset[str] = frozenset()


class CallCleared(_Event, frozen=True):
    """The policy lets the client have this call of its own tool."""

    call_id: str


class CallStarted(_Event, frozen=True):
    """A call's handler is about to run. This is stored first, as a write-ahead intent."""

    call_id: str
    tier: Tier
    labels: frozenset[str] = frozenset()


class CallProgressed(_Event, frozen=True):
    call_id: str
    progress: float
    total: float | None = None
    message: str | None = None


class CallSuspended(_Event, frozen=True):
    """A call has to wait. Its handler will be called again with `state`."""

    wait: Wait
    state: Any = None
    use: ToolCall | None = None
    """Set if it waits for a call of its own."""
    subagent: Subagent | None = None


class CallAnswered(_Event, frozen=True):
    """What a suspended call waited for has come."""

    call_id: str
    answer: Any


class CallEnded(_Event, frozen=True):
    call_id: str
    outcome: Outcome
    result: str
    labels: frozenset[str] = frozenset()
    """Taint beyond its tool's own, such as that of a result from another run."""
    images: tuple[str, ...] = ()
    is_withheld: bool = False


class Confirmable(Struct, frozen=True):
    """A waiting call to which a notice may link."""

    approval_id: str
    tool: str
    key_id: str
    """The credential that asked."""


class RunSuspended(_Event, frozen=True, tag="Parked"):
    """The run waits in the store, on no process."""

    waits: tuple[Wait, ...]
    notice: str = ""
    handed: tuple[ToolCall, ...] = ()
    """Calls for the client. They end the reply."""
    confirmable: tuple[Confirmable, ...] = ()

    @property
    def actionable_waits(self) -> list[Wait]:
        """The waits that someone has to act on, outside the client's own dialog."""
        handed = {call.id for call in self.handed}
        return [wait for wait in self.waits if wait.needs_action and wait.call_id not in handed]

    @property
    def asks_user(self) -> bool:
        return not self.handed and any(wait.asks_user for wait in self.waits)


class RunEnded(_Event, frozen=True, tag="Ended"):
    at: float
    status: Literal["completed", "failed", "cancelled"]
    problem: Problem | None = None


CallEvent = (
    CallAmended | CallCleared | ApprovalRequested | CallStarted | CallSuspended | CallAnswered | CallEnded
)
"""The events that change one call."""

Event = (
    RequestReceived
    | RunResumed
    | OutputDelta
    | TurnEnded
    | SubagentTurnEnded
    | Tainted
    | CallEvent
    | PolicyEvaluated
    | CallProgressed
    | RunSuspended
    | RunEnded
)
