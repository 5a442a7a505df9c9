"""The types that the gateway exchanges with tools' handlers and with hooks: contexts, results and errors."""

import threading
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from wispgate.core.caller import Caller

Tier = Literal["read", "write", "destructive"]
SIGNAL_NAME = "[A-Za-z0-9_-]{1,64}"
CONNECT = "connect"
"""The name of the placeholder tool that is offered until the user has connected an MCP server."""

Progress = Callable[[float, float | None, str | None], Awaitable[None]]
"""Reports a call's progress: the amount done, the total and a message."""


class ToolError(Exception):
    """Raised by a handler to fail a call with a message meant for the model."""


class OutcomeUnknownError(ToolError):
    """The call was sent and no answer came, so it may or may not have taken effect."""


class NotConnectedError(ToolError):
    """The call was not made, because the user has not signed in or granted these scopes."""

    def __init__(self, connection: str, scopes: tuple[str, ...] = ()) -> None:
        super().__init__(f"The user has not connected {connection}.")
        self.consent = Consent(connection, scopes)


@dataclass(frozen=True, slots=True)
class User:
    id: str
    claims: Mapping[str, Any] = field(default_factory=dict)

    def claim(self, name: str) -> Any:
        """Return the claim of this name, else the nested claim at this dotted path, else None."""
        if name in self.claims:
            return self.claims[name]
        value: Any = self.claims
        for step in name.split("."):
            value = value.get(step) if isinstance(value, Mapping) else None
        return value


@dataclass(frozen=True, slots=True, kw_only=True)
class CallContext:
    """The second argument of a tool's handler."""

    call_id: str
    """Stable across restarts, so it can serve as an idempotency key."""
    run_id: str
    user: User | None = None
    """From the credential, never from the model. None for a key without a user."""
    key_id: str | None = None
    """Who vouches for the user: a key's id, or `issuer:` and an issuer's name."""
    approver: str | None = None
    """Who approved this call. None if it needed no approval."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """Set once nobody waits for the result. A thread can't be interrupted, so long handlers check it."""
    resumed: "Resumed | None" = None
    """Set when this call returned `Suspend` before, and its wait has ended."""
    progress: Progress | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class InternalCallContext(CallContext):
    """The context that the gate passes. Only the gateway's own tools may use its extra fields."""

    caller: "Caller"
    labels: frozenset[str]
    """The run's taint labels when the call was made."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    """Returned by a tool in place of a bare value, to attach taint labels or images to it."""

    value: Any
    labels: frozenset[str] = frozenset()
    """Added to the tool's own labels, as when it returns what another run stored."""
    images: tuple[str, ...] = ()
    """Data URLs."""


@dataclass(frozen=True, slots=True)
class Suspend:
    """Returned by a tool that can't finish yet. Its run waits in the store, then calls it again."""

    wait: "Timer | Signal | Question | Consent | ToolUse | Subagent"
    state: Any = None
    """Any JSON value. The tool gets it back in `Resumed`, and keeps nothing else."""


@dataclass(frozen=True, slots=True)
class Timer:
    until: float


@dataclass(frozen=True, slots=True)
class Signal:
    until: float
    name: str


@dataclass(frozen=True, slots=True)
class Question:
    until: float
    text: str
    server: str | None = None
    """The MCP server that asks, if it isn't the model."""
    schema: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Consent:
    """Waits until the user connects an account, or grants it more scopes."""

    connection: str
    scopes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class ToolUse:
    """Calls another of the run's tools through the gate. The answer is `{"result"}` or `{"error"}`."""

    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Subagent:
    """Runs a nested conversation inside the run. The answer is `{"result"}` or `{"error"}`."""

    task: str
    tools: tuple[str, ...] | None = None
    """The tools that it may use, or None for all of its parent's."""


@dataclass(frozen=True, slots=True)
class Resumed:
    """What a suspended tool gets back when its wait ends."""

    state: Any
    answer: Any = None
    """A signal's `data`, and whom it is `from`. None if the time ran out."""


Handler = Callable[[dict[str, Any], InternalCallContext], Awaitable[Any]]


class Refused(Exception):
    """Raised by a hook to block what it was given. The message reaches the client, or a tool's model."""


@dataclass(frozen=True, slots=True, kw_only=True)
class HookContext:
    """The second argument of a hook."""

    run_id: str | None = None
    user: User | None = None
    key_id: str | None = None
    agent: str | None = None
    call_id: str | None = None
    """The id of the tool call that the hook is about, or of the call that spawned the subagent."""
    tool: str | None = None
    tier: Tier | None = None
