"""What every module of built-in tools uses: its dependencies, the decorator, schema builders and paging."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from wispgate.config import Settings
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import Handler, ToolError
from wispgate.net.clients import HttpClients
from wispgate.store import Store
from wispgate.wire import json

Args = dict[str, Any]


@dataclass(frozen=True, slots=True)
class BuiltInDeps:
    settings: Settings
    store: Store
    clients: HttpClients


@dataclass(frozen=True, slots=True)
class BuiltIn:
    """A built-in tool. Its tier and labels are in `config/schema/built_ins.py`, which commands read."""

    spec: ToolSpec
    handler: Handler
    validate: Callable[[Args], str | None]
    """Checks what a schema can't express. It runs before anyone is asked to approve the call."""
    extra_timeout: float
    """Seconds that it gets in addition to `limits.tool_call`."""


def built_in(
    description: str,
    required: Args,
    optional: Args | None = None,
    validate: Callable[[Args], str | None] = lambda args: None,
    extra_timeout: float = 0,
) -> Callable[[Handler], BuiltIn]:
    """Turn a handler into the built-in tool of the same name, given the schemas of its arguments."""

    def decorate(handler: Handler) -> BuiltIn:
        spec = tool_spec(handler.__name__, description, required, optional)
        return BuiltIn(spec, handler, validate, extra_timeout)

    return decorate


def tool_spec(name: str, description: str, required: Args, optional: Args | None = None) -> ToolSpec:
    properties = required | (optional or {})
    schema = {"properties": properties, "required": list(required), "additionalProperties": False}
    return ToolSpec(name, description, {"type": "object", **schema})


def string(max_length: int, description: str = "", *, min_length: int = 1) -> Args:
    described = {"description": description} if description else {}
    return {"type": "string", "minLength": min_length, "maxLength": max_length, **described}


def integer(minimum: int, maximum: int, description: str = "") -> Args:
    """Describe an integer. Handlers pass its value through `int`, since JSON Schema accepts 2.0."""
    described = {"description": description} if description else {}
    return {"type": "integer", "minimum": minimum, "maximum": maximum, **described}


def choice(*values: str) -> Args:
    return {"type": "string", "enum": list(values)}


OFFSET = integer(0, 2**31, "The `next_offset` of the part before, to read on.")


def page_of(field: str, content: Sequence[Any], offset: float, max_chars: int, **header: Any) -> Args:
    """Return the slice from `offset` that reaches the model untrimmed, with `next_offset` if more follows."""
    start = int(offset)
    if start > len(content):
        raise ToolError(f"The offset is past the end, which is at {len(content)}.")
    count = min(len(content) - start, max_chars)
    while True:
        end = start + count
        more = {"next_offset": end} if end < len(content) else {}
        result = {**header, **more, field: content[start:end]}
        size = len(json.encode(result).decode())
        if size <= max_chars or count <= 1:
            return result
        count = max(1, count * max_chars * 9 // (size * 10))
