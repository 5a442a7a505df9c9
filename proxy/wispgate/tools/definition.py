"""The definition of a server tool, which every tool source produces."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from wispgate.core.messages import ToolSpec
from wispgate.core.tool import Handler, Tier

Validator = Callable[[dict[str, Any]], Awaitable[str | None]]
"""Returns what is wrong with a call's arguments, or None if they are valid."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool:
    """A tool's spec for the model, its handler, and what the gate needs to judge a call."""

    spec: ToolSpec
    tier: Tier
    labels: frozenset[str] = frozenset()
    extra_labels: frozenset[str] = frozenset()
    """Taint labels that only some of its results have."""
    unsent_arguments: frozenset[str] = frozenset()
    """Arguments that never leave the gateway, although the tool is `outbound`."""
    is_prompt: bool = False
    """Whether its results are part of an agent's prompt, which no client sees."""
    unavailable: str = ""
    """If set, the reason why every call is refused."""
    validate: Validator
    handler: Handler
    timeout: float
    fingerprint: str
    """Changes when the tool would do something other than what a person approved."""
