"""Reads a request's reasoning effort, in any API, and finds the nearest that a model allows."""

from collections.abc import Mapping
from typing import Any, get_args

from wispgate.core.profile import Effort, Profile
from wispgate.wire.fields import get_field

AUTO = "auto"
"""Reasoning was asked for, with no particular effort."""

_LEVELS: tuple[str, ...] = get_args(Effort)
THINKING_OFF = ("disabled", "between_tools")
_EFFORT_PATHS = ("reasoning_effort", "reasoning.effort", "output_config.effort")
_REASONING_FIELDS = frozenset({"reasoning_effort", "reasoning", "output_config", "thinking"})


def requested_effort(fields: Mapping[str, Any]) -> str | None:
    """Return an effort, `AUTO`, or None if the request doesn't say. The APIs' fields don't clash."""
    if _REASONING_FIELDS.isdisjoint(fields):
        return None
    thinking = get_field(fields, "thinking.type")
    if thinking in THINKING_OFF or get_field(fields, "reasoning.enabled") is False:
        return "none"
    for path in _EFFORT_PATHS:
        if isinstance(effort := get_field(fields, path), str):
            return effort
    is_on = thinking or get_field(fields, "reasoning.enabled") or get_field(fields, "reasoning.max_tokens")
    return AUTO if is_on else None


def nearest_effort(effort: str, profile: Profile) -> str | None:
    """Return the closest effort that the model takes, if any. An unknown word is left to the provider."""
    if profile.efforts is None or effort in profile.efforts:
        return effort
    if not profile.efforts or effort not in _LEVELS:
        return effort if profile.efforts else None
    # Someone who asked for a little reasoning didn't ask for none.
    levels = [level for level in profile.efforts if level != "none"] or profile.efforts
    wanted = _LEVELS.index(effort)
    return min(levels, key=lambda level: (abs(_LEVELS.index(level) - wanted), _LEVELS.index(level)))


def will_reason(effort: str | None, profile: Profile) -> bool:
    """True if the model reasons when a request asks for this effort."""
    if effort and profile.thinking_types:
        return effort != "none" or set(THINKING_OFF).isdisjoint(profile.thinking_types)
    sent = nearest_effort(effort, profile) if effort else None
    return profile.reasons_by_default if sent is None else sent != "none"


def is_reasoning(fields: Mapping[str, Any], profile: Profile) -> bool:
    """True if the model reasons when it is sent exactly these fields."""
    if (thinking := get_field(fields, "thinking.type")) in THINKING_OFF:
        return False
    if profile.thinking_types:
        # In Messages, an effort doesn't turn thinking on.
        return bool(thinking) or profile.reasons_by_default
    return will_reason(requested_effort(fields), profile)
