"""Everything that can happen to a run. Its journal is a list of these."""

from typing import Any, Literal

from msgspec import Struct

from wispgate.core.caller import Caller
from wispgate.core.errors import Problem
from wispgate.core.messages import Answerer, Block, Message, Prompt, ToolCall, Turn
from wispgate.core.tool import Subagent, Tier
from wispgate.runs.state.waits import Wait

Outcome = Literal["executed", "errored", "invalid", "denied", "rejected", "unknown"]


class _Event(Struct, frozen=True, tag=True, omit_defaults=True):
    pass


class Asked(_Event, frozen=True):
    """A request began the run, or answered what the run handed out."""

    at: float
    caller: Caller
    prompt: Prompt
    """Without its messages."""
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
    """Of all that the request brought: its history and its results."""
    background: bool = False
    recalled: Message | None = None
    """What its agent remembered."""
    call: ToolCall | None = None
    """Set if the client asked for this one call, and for no model."""

    def confirms_itself(self, tool: str) -> bool:
        """Whether the client has its own way to ask its user about the tool's calls."""
        prompt = self.prompt
        return tool in self.stubs or (prompt.api == "responses" and not prompt.ignores_approval_requests)


class Resumed(_Event, frozen=True):
    """A process took the run up again. A round left half done starts over."""

    at: float
    hold_until: float | None = None
    """Set when a repeated request did it."""
    caller: Caller | None = None
    """Likewise. The same user, perhaps with a new token."""
    left: bool = False
    """Set when the client of a held reply has gone."""


class Said(_Event, frozen=True, gc=False):
    text: str = ""
    reasoning: str = ""
    block: Block | None = None
    by: Answerer | None = None
    """Set on the first of a round, which says nothing else."""


class TurnEnded(_Event, frozen=True):
    turn: Turn
    correction: str | None = None
    """What to tell the model when its provider refused the turn."""


class SubTurnEnded(_Event, frozen=True):
    """A turn of the subagent that a call spawned. No client is told its text."""

    call_id: str
    turn: Turn
    text: str = ""
    correction: str | None = None


class Tainted(_Event, frozen=True):
    """The agent's prompt has gained labels since the request came."""

    labels: frozenset[str]


class CallAmended(_Event, frozen=True):
    """The arguments as the hooks left them, which are the ones that count."""

    call_id: str
    arguments: str


class ApprovalRequested(_Event, frozen=True):
    call_id: str
    approval_id: str


class CallRuled(_Event, frozen=True):
    """What the policy first said of a call, for a replay to compare with."""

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
    call_id: str
    tier: Tier
    labels: frozenset[str] = frozenset()


class CallProgressed(_Event, frozen=True):
    call_id: str
    progress: float
    total: float | None = None
    message: str | None = None


class CallSuspended(_Event, frozen=True):
    wait: Wait
    state: Any = None
    use: ToolCall | None = None
    """Set if it waits for a call of its own."""
    subagent: Subagent | None = None


class CallAnswered(_Event, frozen=True):
    """The signal that a suspended call waited for."""

    call_id: str
    answer: Any


class CallEnded(_Event, frozen=True):
    call_id: str
    outcome: Outcome
    result: str
    labels: frozenset[str] = frozenset()
    """Of a result that came from another run."""
    images: tuple[str, ...] = ()
    is_withheld: bool = False


class Confirmable(Struct, frozen=True):
    """A waiting call to which a notice may link."""

    approval_id: str
    tool: str
    key_id: str
    """Of the credential that asked."""


class Parked(_Event, frozen=True):
    """The run waits in the store, on no process."""

    waits: tuple[Wait, ...]
    notice: str = ""
    handed: tuple[ToolCall, ...] = ()
    """Calls for the client. They end the reply."""
    confirmable: tuple[Confirmable, ...] = ()

    @property
    def for_others(self) -> list[Wait]:
        """Those that someone has to act on, outside the client's own dialog."""
        handed = {call.id for call in self.handed}
        return [wait for wait in self.waits if wait.needs_action and wait.call_id not in handed]

    @property
    def asks_user(self) -> bool:
        return not self.handed and any(wait.asks_user for wait in self.waits)


class Ended(_Event, frozen=True):
    at: float
    status: Literal["completed", "failed", "cancelled"]
    problem: Problem | None = None


Event = (
    Asked
    | Resumed
    | Said
    | TurnEnded
    | SubTurnEnded
    | Tainted
    | CallAmended
    | ApprovalRequested
    | CallRuled
    | CallCleared
    | CallStarted
    | CallProgressed
    | CallSuspended
    | CallAnswered
    | CallEnded
    | Parked
    | Ended
)
