"""Defines `ClientApi`: how a client's request is read, and how its reply is written."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from wispgate.core.errors import GatewayError, Problem, bad_request
from wispgate.core.messages import Delta, Message, Prompt, ToolCall, Turn
from wispgate.wire import json
from wispgate.wire.fields import DroppedFields, FieldReader, JsonObject, is_set, parse_raw

_CLIENT_APIS = {
    "chat": "wispgate.wire.chat.client_request:ChatClientApi",
    "messages": "wispgate.wire.messages.client_request:MessagesClientApi",
    "responses": "wispgate.wire.responses.client_request:ResponsesClientApi",
    "embeddings": "wispgate.wire.embeddings:EmbeddingsClientApi",
}
Count = Annotated[int, Meta(ge=1, le=2**31)]
Decoders = Mapping[str, msgspec.json.Decoder[Any]]
# Another gateway behind this one would let these choose a destination, a key or an ungranted model.
_FORBIDDEN_FIELDS = frozenset({"api_base", "base_url", "api_key", "extra_headers", "models", "fallbacks"})
# Each has some provider search the web or run code.
_HOSTED_TOOL_FIELDS = frozenset({
    "compound_custom", "container", "mcp_servers", "plugins", "search_parameters", "venice_parameters",
    "web_search_options",
})  # fmt: skip
_FIELDS = msgspec.json.Decoder(dict[str, Raw])
_ENTRIES = msgspec.json.Decoder(list[Raw])
# The fields that hold a list of items in some API, in the request itself or in one of its items.
_ITEM_LISTS = ("messages", "input", "system", "functions", "tools", "content", "output", "tool_calls")
_ITEM_DEPTH = 3
"""The levels at which items count: a message, a tool's result in it, and that result's parts."""
_TOKEN_NUMBERS = re.compile(rb"\[[\d,\s]*\]")


@cache
def client_api_for(name: str) -> "ClientApi":
    """Return a client API, importing it on first use, since most gateways never speak them all."""
    api: ClientApi = resolve_name(_CLIENT_APIS[name])()
    return api


class ClientFunction(Struct):
    """A tool that the client runs itself."""

    name: str
    description: str | None = None
    parameters: Any = None

    @classmethod
    def from_definition(cls, definition: JsonObject, schema_field: str = "parameters") -> "ClientFunction":
        return cls(definition["name"], definition.get("description"), definition.get(schema_field))


class ClientApi(ABC):
    """A protocol in which clients talk to the gateway. It needs no provider that speaks it."""

    request_type: ClassVar[type["ClientRequest"]]
    writer_type: ClassVar[type["ReplyWriter"]]
    cap_fields: ClassVar[tuple[str, ...]] = ()
    """The fields that `Prompt.max_output` is read from."""
    has_thinking_switch: ClassVar[bool] = False
    """Whether it turns reasoning off in a field of its own, which translates to the effort `none`."""
    needs_object_arguments: ClassVar[bool] = False
    """Whether a client can be handed only calls whose arguments are a JSON object."""
    reads_calls_from_events: ClassVar[bool] = False
    """Whether a background run's client can still find its tool calls, in the run's events."""

    @abstractmethod
    def read_conversation(self, fields: JsonObject) -> list[Message]:
        """Remove the conversation from a parsed request, and return it.

        Messages stay in this API's format if providers speak it too, and else come in the common one.
        """

    @abstractmethod
    def to_common_fields(
        self, fields: FieldReader, dropped: DroppedFields
    ) -> tuple[JsonObject, list[Message]]:
        """Translate the other fields. Also return the messages that some stand for, like a system prompt."""

    @abstractmethod
    def function_for(self, tool: JsonObject) -> ClientFunction | None:
        """Return an entry of `tools` as a function, if it is one that the client runs."""

    def tool_schemas(self, prompt: Prompt) -> dict[str, Any]:
        """Return the schema of each of the client's tools, by the name that the model calls."""
        functions = filter(None, map(self.function_for, prompt.fields.get("tools") or ()))
        return {function.name: function.parameters for function in functions}

    def argument_validator(self, prompt: Prompt) -> Callable[[ToolCall], str | None]:
        """Return a function that says why a call's arguments don't fit its tool's type, if they don't."""
        return lambda call: None

    def can_request_approval(self, prompt: Prompt) -> bool:
        """True if the protocol has its own way to ask this client's user to approve a call."""
        return False


class ClientRequest(ABC):
    """Parses and validates a client's request. Fields that the gateway has no use for stay as bytes."""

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
                _check_item_count(fields, max_items)
        except ValueError as error:
            raise bad_request(f"The request body is not a usable JSON object: {error}.") from None
        for name in _FORBIDDEN_FIELDS.intersection(fields):
            raise bad_request(f"`{name}` can't be set by a request; the gateway's config decides it.", name)
        for name in self.STATEFUL:
            if is_set(fields, name):
                message = f"`{name}` can't be used, since it names what the provider has stored."
                raise bad_request(message, name)
        for name in self.REQUIRED:
            if name not in fields:
                raise bad_request(f"The request needs `{name}`.", name)
        known = {name: self._decode_field(name, raw) for name, raw in fields.items() if name in self.DECODERS}
        self.functions: list[ClientFunction] = []
        self.prompt = self._read(fields, known, headers)

    def find_run_error(self, *, is_gated: bool) -> GatewayError | None:
        """Return why this can't be a run, if it can't. With `is_gated`, every call must pass the gate."""
        for kind in self.prompt.other_tools:
            if kind not in self.prompt.hosted_tools:
                message = f"A tool of type {kind[:100]!r} can't be used in a run, as beside server tools."
                return bad_request(message, "tools")
        return None

    def remove_optional_tool(self, kind: str) -> None:
        """Remove one of the `optional_tools` from the request, which then names it as dropped."""
        prompt = self.prompt
        kept = [tool for tool in parse_raw(prompt.fields["tools"]) if tool["type"] != kind]
        self.prompt = replace(
            prompt,
            fields=prompt.fields | {"tools": kept},
            hosted_tools=tuple(hosted for hosted in prompt.hosted_tools if hosted != kind),
            dropped=(*prompt.dropped, f"tools.type={kind}"),
        )

    @abstractmethod
    def _read(self, fields: dict[str, Raw], known: dict[str, Any], headers: Mapping[bytes, bytes]) -> Prompt:
        """Build the prompt. `known` has the decoded value of each field that is in `DECODERS`."""

    @staticmethod
    def _hosted_fields(fields: Mapping[str, Raw]) -> list[str]:
        """List the request's fields that have a provider run tools of its own."""
        return [name for name in fields if name in _HOSTED_TOOL_FIELDS and is_set(fields, name)]

    def _decode_field(self, name: str, raw: Raw) -> Any:
        try:
            return self.DECODERS[name].decode(raw)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cause, _, place = str(error).partition(" - at `$")
            path = name + place.rstrip("`")
            raise bad_request(f"`{path}` is not valid: {cause[:200]}.", path) from None


class ReplyWriter(ABC):
    """Writes a reply that the gateway builds itself, as opposed to one that it relays verbatim."""

    STREAM_END: ClassVar[bytes] = b""
    """What follows a relayed stream's last event."""

    @abstractmethod
    def __init__(self, stem: str, prompt: Prompt) -> None:
        """Start a reply, whose ids are made from `stem`."""

    @abstractmethod
    def write_delta(self, delta: Delta) -> bytes:
        """Return the stream's events for a delta. An empty delta gives none, unless it opens the reply."""

    @abstractmethod
    def write_end(self, turn: Turn) -> bytes:
        """Return the events that end the stream, including the turn's tool calls."""

    @abstractmethod
    def write_body(self, deltas: list[Delta], turn: Turn) -> bytes:
        """Return the body of a non-streaming reply."""

    @abstractmethod
    def write_error(self, problem: Problem) -> bytes:
        """Return the last event of a stream that failed, whether it was relayed or not."""


def field_decoders(**types: Any) -> Decoders:
    """Build a decoder for each typed field of a request, including those that every API has."""
    shared = {
        "model": Annotated[str, Meta(min_length=1, max_length=256)],
        "stream": bool | None,
        "temperature": float | None,
        "top_p": float | None,
    }
    return {name: msgspec.json.Decoder(kind) for name, kind in (shared | types).items()}


def _may_exceed(body: bytes, max_items: int) -> bool:
    """Rule out an ordinary request without parsing it: each item follows a comma or a bracket."""
    return len(body) > max_items and body.count(b",") + body.count(b"[") > max_items


def _check_item_count(fields: Mapping[str, Raw], max_items: int) -> None:
    """Count the messages, parts, calls and tools a level at a time, and stop at the first too many."""
    count = 0
    level = [fields]
    for depth in range(1, _ITEM_DEPTH + 1):
        items: list[Raw] = []
        for raw in (parent[name] for parent in level for name in _ITEM_LISTS if name in parent):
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
