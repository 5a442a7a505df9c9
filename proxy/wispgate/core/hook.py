"""The context that a hook receives, and the exception with which it refuses."""

from dataclasses import dataclass

from wispgate.core.tool import Tier, User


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
