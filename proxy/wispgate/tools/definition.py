"""A server tool, ready to be offered and checked."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from wispgate.core.messages import ToolSpec
from wispgate.core.tool import Handler, Tier

Faults = Callable[[dict[str, Any]], Awaitable[str | None]]
"""Says what is wrong with a call's arguments, if anything."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    spec: ToolSpec
    tier: Tier
    labels: frozenset[str] = frozenset()
    may_bring: frozenset[str] = frozenset()
    """Labels that only some of its results have."""
    unsent_arguments: frozenset[str] = frozenset()
    """Arguments that never leave the gateway, although the tool is `outbound`."""
    is_prompt: bool = False
    """Whether its results are part of an agent's prompt, which no client sees."""
    unavailable: str = ""
    """If set, the reason why every call is refused."""
    faults: Faults
    handler: Handler
    timeout: float
    fingerprint: str
    """Changes when the tool would do something other than what a person approved."""
