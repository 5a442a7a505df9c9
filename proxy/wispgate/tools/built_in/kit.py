"""What each module of built-in tools is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wispgate.config import Settings
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import Handler
from wispgate.net.clients import Clients
from wispgate.store import Store

Args = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Kit:
    settings: Settings
    store: Store
    clients: Clients


@dataclass(frozen=True, slots=True)
class BuiltIn:
    """Its tier and labels are in `config/tool_sets.py`, where commands find them without a gateway."""

    spec: ToolSpec
    handler: Handler
    faults: Callable[[Args], str | None] = lambda args: None
    """What a schema can't say well. Found before anyone is asked to approve the call."""
    own_seconds: float = 0
    """A time limit of its own, on top of which it gets `limits.tool_call`."""


def spec(name: str, description: str, required: Args, optional: Args | None = None) -> ToolSpec:
    properties = required | (optional or {})
    schema = {"properties": properties, "required": list(required), "additionalProperties": False}
    return ToolSpec(name, description, {"type": "object", **schema})


def text(longest: int, description: str = "", *, shortest: int = 1) -> Args:
    described = {"description": description} if description else {}
    return {"type": "string", "minLength": shortest, "maxLength": longest, **described}


def whole(least: int, most: int, description: str = "") -> Args:
    """Handlers pass its value through `int`, since JSON Schema counts 2.0 as an integer."""
    described = {"description": description} if description else {}
    return {"type": "integer", "minimum": least, "maximum": most, **described}


def choice(*words: str) -> Args:
    return {"type": "string", "enum": list(words)}
