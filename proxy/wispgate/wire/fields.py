"""Takes a request apart field by field, so that whatever is left over can be named."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from wispgate.core.errors import GatewayError, bad_request
from wispgate.wire import json

T = TypeVar("T")

JsonObject = dict[str, Any]
Content = str | list[Any] | None
Translator = Callable[["FieldReader", "DroppedFields"], JsonObject | None]
"""Translates one tool or content part, or records it as dropped and returns None."""

UNTRANSLATABLE = "untranslatable"

_MAX_NAMED = 20
_UNSAFE_IN_HEADER = re.compile(r"[^\w.=-]", re.ASCII)


class FieldReader:
    """Consumes one JSON object's fields, checking their types. A null counts as absent."""

    def __init__(self, value: Any, path: str = "") -> None:
        if not isinstance(value, dict):
            raise bad_request(f"`{path}` must be an object, or hold only objects.", path)
        self.remaining: dict[str, Any] = {name: item for name, item in value.items() if item is not None}
        self._prefix = path and f"{path}."

    def path(self, name: str) -> str:
        return self._prefix + name

    def take(self, name: str, kind: Any = object, default: Any = None) -> Any:
        value = self.remaining.pop(name, None)
        if value is not None and not isinstance(value, kind):
            raise bad_request(f"`{self.path(name)}` has the wrong type.", self.path(name))
        return default if value is None else value

    def require(self, name: str, kind: type[T]) -> T:
        if name not in self.remaining:
            raise bad_request(f"The request needs `{self.path(name)}`.", self.path(name))
        value: T = self.take(name, kind)
        return value

    def take_present(self, *names: str) -> dict[str, Any]:
        return {name: self.remaining.pop(name) for name in names if name in self.remaining}

    def take_object(self, name: str) -> "FieldReader":
        return FieldReader(self.take(name, default={}), self.path(name))

    def take_objects(self, name: str) -> list["FieldReader"]:
        return [FieldReader(item, self.path(name)) for item in self.take(name, list, [])]

    def take_tools(self, translate: Translator, dropped: "DroppedFields") -> list[JsonObject]:
        return [tool for given in self.take_objects("tools") if (tool := translate(given, dropped))]

    def ignore_defaults(self, **defaults: Any) -> None:
        """Discard the fields that hold these values, which ask for nothing."""
        for name, value in defaults.items():
            if self.remaining.get(name) == value:
                del self.remaining[name]


class DroppedFields:
    """Collects the parts of a request that its provider can't be sent."""

    def __init__(self) -> None:
        self._required: dict[str, str] = {}
        self._hints: dict[str, str] = {}

    def add(self, name: str, beside: str = "") -> None:
        """Record a field that the answer depends on. `beside` names any field that it conflicts with."""
        self._required[name] = beside

    def add_hint(self, name: str) -> None:
        """Record a field that can change an answer's cost or speed, but not what was asked."""
        self._hints[name] = ""

    def add_remaining(self, fields: FieldReader, *, hints: tuple[str, ...] = ()) -> None:
        for name, value in fields.remaining.items():
            if value not in ([], {}):
                record = self.add_hint if name in hints else self.add
                record(fields.path(name))

    def accept_tool_type(self, tool: FieldReader, kind: str, *, default: str | None = None) -> bool:
        """Consume the tool's type. Return True if it is `kind`, the only one that can be translated."""
        if (given := tool.take("type", default=default)) != kind:
            self.add(f"tools.type={given}")
        return bool(given == kind)

    def check(self, model: str, *, may_drop: bool) -> tuple[str, ...]:
        """Return the dropped fields' names. Raise a 400 if any but hints would be lost without `may_drop`."""
        if self._required and not may_drop:
            names = _header_safe(self._required)
            listed = (
                f"`{name}` beside {beside}" if beside else f"`{name}`"
                for name, beside in zip(names, self._required.values(), strict=False)
            )
            message = (
                f"The provider of {model!r} can't be sent: {', '.join(listed)}. "
                "Leave that out, or have the operator set `drop_params: true` on the model."
            )
            raise GatewayError(400, UNTRANSLATABLE, message, param=names[0])
        return _header_safe(self._required | self._hints) if self._required or self._hints else ()


def parse_raw(value: object) -> Any:
    """Return a deep copy with every `Raw` in it parsed."""
    try:
        return value and msgspec.json.decode(json.encode(value))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise bad_request(f"The request body is not usable JSON: {error}.") from None


def get_field(fields: Mapping[str, Any], path: str) -> Any:
    """Return a parsed copy of a request's field, or None. `reasoning.effort` is the path of a nested one."""
    name, _, inner = path.partition(".")
    value = parse_raw(fields.get(name))
    if not inner:
        return value
    return value.get(inner) if isinstance(value, dict) else None


def set_field(fields: dict[str, Any], path: str, value: Any) -> None:
    """Set a request's field. None removes it, along with any object that it leaves empty."""
    name, _, inner = path.partition(".")
    if inner:
        parent = found if isinstance(found := get_field(fields, name), dict) else {}
        set_field(parent, inner, value)
        value = parent or None
    if value is None:
        fields.pop(name, None)
    else:
        fields[name] = value


def is_set(fields: Mapping[str, Raw], name: str) -> bool:
    return name in fields and bytes(fields[name]) not in (b"null", b"[]")


def is_clear_only(context_management: object) -> bool:
    """True if Anthropic's context edits only drop old blocks, which is free. Compacting calls a model."""
    match parse_raw(context_management):
        case {"edits": list(edits), **rest} if not rest:
            return all(
                isinstance(edit, dict) and str(edit.get("type")).startswith("clear_") for edit in edits
            )
    return False


def without_none(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def without(fields: JsonObject, names: tuple[str, ...]) -> JsonObject:
    """Copy an object, leaving out these fields and any that are null."""
    return {name: value for name, value in fields.items() if value is not None and name not in names}


def _header_safe(names: dict[str, str]) -> tuple[str, ...]:
    return tuple(_UNSAFE_IN_HEADER.sub("_", name[:80]) for name in list(names)[:_MAX_NAMED])
