"""What reading a client's request is, in any API. Fields that the gateway has no use for stay as bytes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.messages import Prompt
from wispgate.wire import json
from wispgate.wire.fields import plain

Count = Annotated[int, Meta(ge=1, le=2**31)]
Decoders = Mapping[str, msgspec.json.Decoder[Any]]

# Another gateway behind this one would let these choose a destination, a key or an ungranted model.
_REFUSED = frozenset({"api_base", "base_url", "api_key", "extra_headers", "models", "fallbacks"})
# Each has some provider search the web or run code.
_HOSTED = frozenset({
    "compound_custom", "container", "mcp_servers", "plugins", "search_parameters", "venice_parameters",
    "web_search_options",
})  # fmt: skip
_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_ENTRIES = msgspec.json.Decoder(list[Raw])
# The fields that hold a list of items in some API, in the request itself or in one of its items.
_ITEM_LISTS = ("messages", "input", "system", "functions", "tools", "content", "output", "tool_calls")
_ITEM_DEPTH = 3
"""A message, a tool's result in it, and that result's parts."""
_TOKEN_NUMBERS = re.compile(rb"\[[\d,\s]*\]")


class Function(Struct):
    """A tool of the client's own."""

    name: str
    description: str | None = None
    parameters: Any = None


def decoders(**types: Any) -> Decoders:
    shared = {
        "model": Annotated[str, Meta(min_length=1, max_length=256)],
        "stream": bool | None,
        "temperature": float | None,
        "top_p": float | None,
    }
    return {name: msgspec.json.Decoder(kind) for name, kind in (shared | types).items()}


class Request(ABC):
    REQUIRED: ClassVar[tuple[str, ...]]
    DECODERS: ClassVar[Decoders]
    STATEFUL: ClassVar[tuple[str, ...]] = ()
    """Fields that lead to what the provider keeps for the gateway's key, which all its clients share."""

    background = False
    needs_run = False
    """Whether it can't be answered without state that the gateway keeps."""
    optional_tools: tuple[str, ...] = ()
    """The types of hosted tool that the client offers by default, and works without."""

    def __init__(
        self, body: bytes, *, max_depth: int, headers: Mapping[bytes, bytes], max_items: int | None = None
    ) -> None:
        try:
            fields = json.decode(body, _FIELDS, max_depth=max_depth)
            if max_items is not None and _may_exceed(body, max_items):
                _require_few_items(fields, max_items)
        except ValueError as error:
            raise bad_request(f"The request body is not a usable JSON object: {error}.") from None
        for name in _REFUSED.intersection(fields):
            raise bad_request(f"`{name}` can't be set by a request; the gateway's config decides it.", name)
        for name in self.STATEFUL:
            if is_set(fields, name):
                raise bad_request(
                    f"`{name}` can't be used, since it names what the provider has stored.", name
                )
        for name in self.REQUIRED:
            if name not in fields:
                raise bad_request(f"The request needs `{name}`.", name)
        known = {name: self._typed(name, raw) for name, raw in fields.items() if name in self.DECODERS}
        self.functions: list[Function] = []
        self.prompt = self._read(fields, known, headers)

    def run_obstacle(self, *, is_gated: bool) -> GatewayError | None:
        """Why it can't be a run, if it can't. In one that `is_gated`, every call must pass the gate."""
        for kind in self.prompt.other_tools:
            if kind not in self.prompt.hosted_tools:
                message = f"A tool of type {kind[:100]!r} can't be used in a run, as beside server tools."
                return bad_request(message, "tools")
        return None

    def withdraw(self, kind: str) -> None:
        """Removes one of the `optional_tools` from the request, which then names it as dropped."""
        prompt = self.prompt
        kept = [tool for tool in plain(prompt.fields["tools"]) if tool["type"] != kind]
        self.prompt = replace(
            prompt,
            fields=prompt.fields | {"tools": kept},
            hosted_tools=tuple(each for each in prompt.hosted_tools if each != kind),
            dropped=(*prompt.dropped, f"tools.type={kind}"),
        )

    @abstractmethod
    def _read(self, fields: dict[str, Raw], known: dict[str, Any], headers: Mapping[bytes, bytes]) -> Prompt:
        """`known` has those of the fields that have a decoder."""

    def _typed(self, name: str, raw: Raw) -> Any:
        try:
            return self.DECODERS[name].decode(raw)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cause, _, place = str(error).partition(" - at `$")
            path = name + place.rstrip("`")
            raise bad_request(f"`{path}` is not valid: {cause[:200]}.", path) from None


def _may_exceed(body: bytes, max_items: int) -> bool:
    """Rule out an ordinary request without parsing it: each item follows a comma or a bracket."""
    return len(body) > max_items and body.count(b",") + body.count(b"[") > max_items


def _require_few_items(fields: Mapping[str, Raw], max_items: int) -> None:
    """Count the messages, parts, calls and tools a level at a time, and stop at the first too many."""
    count, level = 0, [fields]
    for depth in range(1, _ITEM_DEPTH + 1):
        items: list[Raw] = []
        for raw in (each[name] for each in level for name in _ITEM_LISTS if name in each):
            if _begins_with(raw, b"[") and not _TOKEN_NUMBERS.fullmatch(memoryview(raw)):
                items += _ENTRIES.decode(raw)
            if count + len(items) > max_items:
                message = f"The request has more than {max_items} messages, parts, tool calls and tools"
                raise GatewayError(413, "request_too_large", f"{message} (limits.request_items).")
        count += len(items)
        if depth < _ITEM_DEPTH:
            level = [_FIELDS.decode(item) for item in items if _begins_with(item, b"{")]


def _begins_with(raw: Raw, byte: bytes) -> bool:
    return memoryview(raw)[:1] == byte


def hosted_fields(fields: Mapping[str, Raw]) -> list[str]:
    return [name for name in fields if name in _HOSTED and is_set(fields, name)]


def is_set(fields: Mapping[str, Raw], name: str) -> bool:
    return name in fields and bytes(fields[name]) not in (b"null", b"[]")
