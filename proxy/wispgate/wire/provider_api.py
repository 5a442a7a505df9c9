"""Defines `ProviderApi`: how a provider's request is written, and how its response is read."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from wispgate.core.errors import GatewayError
from wispgate.core.ids import new_id
from wispgate.core.messages import Block, Delta, Message, Prompt, ToolCall, Turn
from wispgate.core.profile import Api, Profile
from wispgate.core.usage import Usage
from wispgate.wire import caching, json, sse
from wispgate.wire.fields import Content, DroppedFields, FieldReader, JsonObject, Translator
from wispgate.wire.json import DECODE_ERRORS, SurrogateJoiner
from wispgate.wire.provider_errors import provider_failure, read_error, read_error_body

_PROVIDER_APIS = {
    "chat": "wispgate.wire.chat.provider_request:ChatProviderApi",
    "messages": "wispgate.wire.messages.provider_request:MessagesProviderApi",
    "responses": "wispgate.wire.responses.provider_request:ResponsesProviderApi",
}
_decode = msgspec.json.Decoder(dict[str, Any]).decode


@cache
def provider_api_for(name: str) -> "ProviderApi":
    """Return a provider API, importing it on first use, since most gateways never speak them all."""
    api: ProviderApi = resolve_name(_PROVIDER_APIS[name])()
    return api


class Target(Struct, frozen=True, kw_only=True):
    """The model and provider that a request is written for."""

    api: Api
    model: str
    provider: str = ""
    profile: Profile = Profile()
    defaults: JsonObject = {}
    """Default request fields, under chat's names where chat has them, else under the provider's."""
    cap: int = 4096
    """The output cap that the call is likely to get."""
    requested_cap: int | None = None
    """The cap that the request or its defaults ask for, which the model may not take."""
    is_capped: bool = False
    """Whether the gateway adds a cap of its own, in place of any other."""
    effort: str | None = None
    """The reasoning effort that the request or its defaults ask for."""
    takes_effort: bool = True
    """Whether the model accepts a reasoning effort."""
    shows_reasoning: bool = True
    sees_images: bool = True
    """Whether the model is sent the images that tools return."""
    may_drop: bool = False
    cache_key: str = ""
    """Set if the provider should cache the prompt, as in a run. All of one user's calls share it."""


class ProviderApi(ABC):
    """A protocol in which the gateway talks to providers. It needs no client that speaks it.

    `translation.encode_prompt` calls the methods in the order below. A host that serves a known API at
    another path or with another envelope needs only a subclass with its own `path_for` and `set_model`.
    Streams are server-sent events. Credentials and signing are not part of an API.
    """

    name: ClassVar[Api]
    """The format of its requests and messages. A client's request in the same one is passed through."""
    reader_type: ClassVar[type["ResponseReader"]]
    path: ClassVar[str]
    count_tokens_path: ClassVar[str | None] = None
    conversation_field: ClassVar[str] = "messages"
    effort_field: ClassVar[str]
    cap_fields: ClassVar[tuple[str, ...]]
    min_cap: ClassVar[int] = 0
    body_depends_on_cap: ClassVar[bool] = False
    """Whether a request must be written again when a budget lowers its cap, as thinking must fit under it."""
    has_system_field: ClassVar[bool] = False
    """Whether the system prompt has a field of its own, outside the conversation."""
    is_openai_style: ClassVar[bool] = True
    """Whether its hosts have OpenAI's other routes too. See `has_openai_routes`."""
    signs_reasoning: ClassVar[bool] = True
    """Whether every model wants its reasoning back with a call's result. If not, the profile says."""
    may_hide_output: ClassVar[bool] = False
    """Whether some hosts bill for output that they neither show nor count against the cap."""
    reports_usage_at_start: ClassVar[bool] = False
    """Whether a stream's first event has a usage, which must not be taken for the final one."""

    def needs_rewriting(self, prompt: Prompt, has_aliases: bool) -> bool:
        """True if a conversation in this same API can't be sent as the client wrote it."""
        return False

    @abstractmethod
    def from_common_fields(self, fields: FieldReader, target: Target, dropped: DroppedFields) -> JsonObject:
        """Translate the common fields that this API knows, and leave the others in `fields`."""

    @abstractmethod
    def to_common_message(self, message: Message, dropped: DroppedFields) -> Message:
        """Translate a message in this API's format, whether a client or a model wrote it."""

    @abstractmethod
    def from_common_message(self, message: Message, dropped: DroppedFields) -> Message:
        """Translate a message into this API's format."""

    @abstractmethod
    def write_conversation(self, fields: JsonObject, messages: list[Message], target: Target) -> None:
        """Put messages, which are in this API's format, into the request."""

    @abstractmethod
    def fit_request(self, fields: JsonObject, prompt: Prompt, target: Target, dropped: DroppedFields) -> None:
        """Make the changes that only this API needs, whether the request was translated or not."""

    def request_caching(self, fields: JsonObject, target: Target) -> None:
        """Ask the provider to cache a run's prompt, unless the client has placed marks of its own."""
        if target.profile.caching in ("prompt_cache_key", "x-grok-conv-id"):
            fields.setdefault("prompt_cache_key", target.cache_key)
        elif target.profile.caching == "breakpoints" and not caching.has_cache_marks(fields):
            self._mark_cache_breakpoints(fields)

    def _mark_cache_breakpoints(self, fields: JsonObject) -> None:
        caching.mark_conversation(fields)

    def rename_fields(self, fields: JsonObject, profile: Profile) -> None:  # noqa: B027
        """Give fields the provider's own names for them, if it has any."""

    def set_model(self, fields: JsonObject, target: Target) -> None:
        """Name the model in the body. No field is added or removed after this, except the cap."""
        # Last, because a server that ignores letter case lets the last of `Model` and `model` win.
        fields.pop("model", None)
        fields["model"] = target.model

    @abstractmethod
    def tool_references(self, fields: JsonObject) -> Iterator[Any]:
        """Yield every object in a request whose `name` is a tool's."""

    def path_for(self, prompt: Prompt, target: Target) -> str:
        """Return the request's path, under the model's `base_url`."""
        return self.path

    def cap_field_for(self, profile: Profile) -> str:
        """Return the field in which the gateway sends its own output cap."""
        return self.cap_fields[0]

    def headers_for(self, fields: JsonObject, target: Target) -> dict[str, str]:
        """Return the headers that this body needs."""
        return {}

    def hosted_tools_in(self, message: Message) -> Iterable[str]:
        """Return the types of hosted tool that a message in this API's format declares."""
        return ()


class ReaderOptions(Struct, frozen=True, gc=False):
    """What a response reader needs to know about the call."""

    prompt: Prompt
    request: bytes = b""
    real_names: Mapping[str, str] = {}
    """The real name of each tool that was sent under an alias."""
    cut_notice: str = ""
    """Text to append to an answer that ran into the output cap."""
    tag: str | None = None
    """The tag around the reasoning, if that comes inside the text."""
    tag_is_open: bool = False
    hides_reasoning: bool = False
    counts_reasoning: bool = False
    """Whether to estimate reasoning tokens, if the provider doesn't count them."""


class ResponseReader(ABC):
    """Reads one provider response, streamed or not, into deltas and finally a turn."""

    rewrites_events: ClassVar[bool] = False
    """Whether it can edit the provider's own bytes: remove reasoning or an alias, or stream a JSON body."""

    def __init__(self, options: ReaderOptions) -> None:
        self._options = options
        self.done = False
        """Whether the stream has said that it is over."""
        self.malformed_events = 0
        self.output_size = 0
        self.usage: Usage | None = None
        self.itemizes_reasoning = False
        """Whether a chat answer's usage has a count of reasoning tokens, even if that is zero."""
        self.service_tier: Any = None
        """The tier that the response names, which may come long before its usage."""
        self.id = ""
        self.model = ""
        self.started_at = 0.0
        """When the response began, by the monotonic clock."""

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    @property
    @abstractmethod
    def finish_reasons(self) -> list[str]: ...

    def read_plain_frame(self, piece: bytes, max_size: int) -> Delta | None:
        """Read a piece that is exactly one text event, as nearly all are. Return None for the slow path."""
        return None

    @abstractmethod
    def read_event(self, data: bytes) -> Delta | None:
        """Read the data of one server-sent event."""

    @abstractmethod
    def read_body(self, data: bytes) -> list[Delta]:
        """Read a non-streaming response. Some providers send one even when asked to stream."""

    @abstractmethod
    def end_stream(self, usage: Usage) -> list[Delta]:
        """Return the events that were held back until the stream was known to be complete."""

    @abstractmethod
    def build_turn(self, usage: Usage) -> Turn: ...

    def _begin(self, response_id: Any, model: Any) -> None:
        if not self.started_at:
            self.started_at = time.monotonic()
            self.id, self.model = (value if isinstance(value, str) else "" for value in (response_id, model))

    def _require_complete(self, *, has_calls: bool) -> None:
        if not self.finished:
            message = "The provider's stream ended before its answer did."
            raise provider_failure("provider_stream_cut", message)
        if self.malformed_events and has_calls:
            message = "Part of the provider's stream was unreadable, so its tool calls can't be trusted."
            raise provider_failure("provider_stream_malformed", message)

    def _notice_if_cut(self) -> list[Delta]:
        is_cut = self._options.cut_notice and "length" in self.finish_reasons
        return [Delta(self._options.cut_notice)] if is_cut else []


class TypedEventReader(ResponseReader):
    """Reads a response whose events are named by their `type`, as in Messages and Responses."""

    def __init__(self, options: ReaderOptions) -> None:
        super().__init__(options)
        self._surrogates = SurrogateJoiner()
        self._held = b""
        self._blocks: list[Block] = []
        self._calls: list[ToolCall] = []
        self._call_ids: set[str] = set()
        self._finish = ""
        """The common finish reason, once the provider has given one."""

    @property
    def finished(self) -> bool:
        return bool(self._finish)

    @property
    def finish_reasons(self) -> list[str]:
        finish = "tool_calls" if self._calls and self._finish == "stop" else self._finish
        return [finish] if finish else []

    def read_event(self, data: bytes) -> Delta | None:
        if self.done or data.strip() in (b"", b"[DONE]"):
            return None
        if data.startswith(sse.ERROR_PREFIX):
            raise read_error_body(None, data.removeprefix(sse.ERROR_PREFIX), None, self._options.request)
        try:
            try:
                event = _decode(data)
            except msgspec.DecodeError:
                data = self._surrogates.repair(data)
                event = _decode(data)
            if event.get("type") == "error" or ("type" not in event and event.get("error")):
                raise read_error(event, request=self._options.request)
            if not (isinstance(name := event["type"], str) and name.isprintable()):
                raise ValueError("no name")
            return self._read_typed_event(event, sse.named_frame(name, data.replace(b"\n", b" ")))
        except (*DECODE_ERRORS, KeyError, TypeError):
            self.malformed_events += 1
            return None

    @abstractmethod
    def _read_typed_event(self, event: dict[str, Any], wire: bytes) -> Delta | None:
        """Read one parsed event. Raise `ValueError` or `KeyError` if it makes no sense."""

    def _hold(self, wire: bytes) -> Delta:
        """Hold back a final event until the stream is known to be complete, since clients act on it."""
        self._held += wire
        return Delta()

    def _parse_body(self, data: bytes) -> dict[str, Any]:
        try:
            body = _decode(json.replace_lone_surrogates(data))
        except DECODE_ERRORS:
            return {}
        if body.get("error"):
            raise read_error(body, request=self._options.request)
        self.done = True
        return body

    def _add_call(self, call_id: Any, name: Any, arguments: str, opaque: dict[str, Any]) -> None:
        """Keep a tool call under its real name, with a new id if the provider's is missing or reused."""
        is_usable = isinstance(call_id, str) and call_id and call_id not in self._call_ids
        if not is_usable or json.encode(call_id) in self._options.request:
            call_id = new_id("call")
        self._call_ids.add(call_id)
        real_name = self._options.real_names.get(str(name), str(name))
        self._calls.append(ToolCall(call_id, real_name, arguments, opaque))


def translate_content(content: Content, translate: Translator, dropped: DroppedFields) -> Content:
    if not isinstance(content, list):
        return content
    return [part for given in content if (part := translate(FieldReader(given, "content"), dropped))]


def has_openai_routes(profile: Profile) -> bool:
    """True if the provider also serves `/embeddings`, and `/models` without paging."""
    return any(provider_api_for(name).is_openai_style for name in profile.apis)


def malformed_response_error(expected: str) -> GatewayError:
    message = f"The provider's answer is not {expected}. Is the model's `base_url` right?"
    return provider_failure("provider_answer_malformed", message)
