"""Reads a Responses provider's response, streamed or not, and its usage."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from wispgate.core.messages import PARAGRAPH_BREAK, Block, Delta, Turn
from wispgate.core.usage import Usage
from wispgate.wire import billing, json, sse
from wispgate.wire.billing import read_count
from wispgate.wire.fields import without
from wispgate.wire.json import DECODE_ERRORS
from wispgate.wire.provider_api import ReaderOptions, TypedEventReader, malformed_response_error
from wispgate.wire.provider_errors import read_error
from wispgate.wire.responses.calls import BY_CALL, CALL_PLACEHOLDER, is_client_call, read_call
from wispgate.wire.responses.items import read_reasoning, read_text

# The output items that have a fee, and the unit that each is counted in.
_FEES = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "image_generation_call": "image_generations",
}
_TEXT = "response.output_text.delta"
_REFUSAL = "response.refusal.delta"
_TEXT_EVENTS = (_TEXT, _REFUSAL, "response.reasoning_summary_text.delta", "response.reasoning_text.delta")
_END_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_REBUILT_FIELDS = ("id", "role", "status", "content", "summary", "part")
_PART_FIELDS = ("annotations", "logprobs")


class _Part(Struct):
    annotations: list[Any] | None = None
    logprobs: list[Any] | None = None


class _Message(Struct):
    content: list[_Part] | None = None


class _McpCall(Struct):
    id: str
    name: str
    arguments: str
    status: Annotated[str, Meta(pattern=r"^\w+\Z")] | None = None


class _TextEvent(Struct, gc=False):
    type: str
    delta: str


_decode_plain = msgspec.json.Decoder(_TextEvent).decode
_SHAPES = {"message": _Message, "mcp_call": _McpCall}
"""The required shape of each item whose fields a reply is built from."""


class ResponsesReader(TypedEventReader):
    def __init__(self, options: ReaderOptions) -> None:
        super().__init__(options)
        self._late: list[Delta] = []
        self._refused = False
        self._has_streamed = False

    def read_plain_frame(self, piece: bytes, max_size: int) -> Delta | None:
        if len(piece) > max_size or not (data := sse.read_named_frame(piece)):
            return None
        try:
            return self._append(_decode_plain(data), piece)
        except DECODE_ERRORS:
            return None

    def read_body(self, data: bytes) -> list[Delta]:
        match self._parse_body(data):
            case {"output": list(output)} as response if all(map(_is_item, output)):
                deltas = [Delta(wire=json.replace_lone_surrogates(data))]
                for item in output:
                    deltas += [Delta(self._break_before(item)), self._add(item, b"")]
                self._end(response)
                return deltas + ([] if self._options.prompt.stream else self._notice_if_cut())
        raise malformed_response_error("a response")

    def end_stream(self, usage: Usage) -> list[Delta]:
        # A lost event may have been a whole call.
        prompt = self._options.prompt
        self._require_complete(has_calls=bool(prompt.client_tools or prompt.server_tools))
        return [*self._late, *self._notice_if_cut(), Delta(wire=self._held)]

    def build_turn(self, usage: Usage) -> Turn:
        [finish] = self.finish_reasons
        is_plain = all(
            block["type"] in ("message", "function_call") and not block.get("phase") for block in self._blocks
        )
        blocks = () if is_plain else tuple(self._blocks)
        return Turn(tuple(self._calls), finish, usage, self._refused, api="responses", blocks=blocks)

    def _read_typed_event(self, event: dict[str, Any], wire: bytes) -> Delta | None:
        match event:
            case {"type": kind, "delta": str(text)}:
                return self._append(_TextEvent(kind, text), wire)
            case {"type": "response.reasoning_summary_part.added", "summary_index": int(index)} if index:
                return Delta(reasoning=PARAGRAPH_BREAK, wire=wire)
            case {"type": "response.output_item.added", "item": dict(item)}:
                return Delta(self._break_before(item), wire=wire)
            case {"type": "response.output_item.done"}:
                if not _is_item(event["item"]):
                    raise ValueError("not an item")
                return self._add(event["item"], wire)
            case {"type": kind, "response": dict(response)} if kind in _END_EVENTS:
                self._end(response | {"status": kind.removeprefix("response.")})
                # Some servers give their items only here.
                unseen = (response.get("output") or [])[len(self._blocks) :]
                self._late = [self._add(item, b"") for item in unseen if _is_item(item)]
                self.done = True
                return self._hold(wire)
            case {"response": dict(response)}:
                self._begin(response.get("id"), response.get("model"))
                self.service_tier = response.get("service_tier")
        return Delta(wire=wire)

    def _append(self, event: _TextEvent, wire: bytes) -> Delta:
        text = event.delta
        self.output_size += len(text)
        if event.type not in _TEXT_EVENTS:
            return Delta(wire=wire)
        self._has_streamed = True
        if event.type == _TEXT:
            return Delta(text, "", wire)
        return Delta(text, "", wire, text) if event.type == _REFUSAL else Delta("", text, wire)

    def _break_before(self, item: Block) -> str:
        follows_message = self._blocks and self._blocks[-1]["type"] == "message"
        return PARAGRAPH_BREAK if follows_message and item.get("type") == "message" else ""

    def _is_client_only(self, item_type: str) -> bool:
        """True if the client would run a call of this type, wherever the item says that it runs."""
        prompt = self._options.prompt
        kind = BY_CALL.get(item_type)
        return bool(kind and kind.tool in prompt.client_tools and kind.tool not in prompt.hosted_tools)

    def _add(self, item: Block, wire: bytes) -> Delta:
        has_streamed = self._has_streamed
        self._has_streamed = False
        kind = item["type"]
        is_call = is_client_call(item) or self._is_client_only(kind)
        self._blocks.append(CALL_PLACEHOLDER if is_call else item)
        self.output_size += 1
        if is_call:
            call = read_call(item)
            self._add_call(call.id, call.name, call.arguments or "{}", call.opaque)
            return Delta(wire=wire)
        if kind not in ("message", "reasoning"):
            return Delta(wire=wire, block=item)
        unsent = ""
        if not has_streamed:
            unsent = read_text(item.get("content")) if kind == "message" else read_reasoning(item)
        self.output_size += len(unsent)
        rest = without(item, _REBUILT_FIELDS)
        if kind == "reasoning":
            return Delta(reasoning=unsent, wire=wire, block=rest)
        parts = item.get("content") or ()
        self._refused |= any(part.get("type") == "refusal" for part in parts)
        notes = {name: [note for part in parts for note in part.get(name) or ()] for name in _PART_FIELDS}
        rest["part"] = {name: found for name, found in notes.items() if found}
        return Delta(unsent, wire=wire, refusal=unsent if self._refused else "", block=rest)

    def _end(self, response: dict[str, Any]) -> None:
        self._begin(response.get("id"), response.get("model"))
        output = response.get("output")
        # Some servers give their items only at the end, and some only before it.
        items = max(self._blocks, output if isinstance(output, list) else [], key=len)
        self.usage = _read_usage(response, filter(_is_item, items))
        match response:
            case {"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}:
                self._finish = "content_filter"
            case {"status": "incomplete"}:
                self._finish = "length"
            case {"status": "failed" | "cancelled" | "queued" | "in_progress" as status}:
                error = response.get("error") or f"its response is {status}"
                raise read_error(error, request=self._options.request)
            case _:
                self._finish = "stop"


def _is_item(value: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(kind := value.get("type"), str)):
        return False
    try:
        return kind not in _SHAPES or bool(msgspec.convert(value, _SHAPES[kind]))
    except msgspec.ValidationError:
        return False


def _read_usage(response: dict[str, Any], items: Iterable[dict[str, Any]]) -> Usage | None:
    """Return the usage of a response that has these output items."""
    if not isinstance(fields := response.get("usage"), dict):
        return None
    units = billing.read_units(fields, "input_tokens_details", "output_tokens_details")
    input_details = fields.get("input_tokens_details")
    usage = Usage(
        read_count(fields, "input_tokens"),
        read_count(fields, "output_tokens"),
        read_count(input_details, "cached_tokens"),
        read_count(fields, "output_tokens_details", "reasoning_tokens"),
        cache_write=read_count(input_details, "cache_write_tokens"),
        cache_write_long=read_count(input_details, "cache_write_tokens_details", "ttl_12h_tokens"),
        units=units | Counter(_FEES[item["type"]] for item in items if _has_fee(item)),
        conditions=billing.read_conditions(response),
        reported_cost=billing.read_reported_cost(fields),
    )
    return usage if usage.input or usage.output else None


def _has_fee(item: dict[str, Any]) -> bool:
    match item:
        case {"status": "failed"} | {"action": {"type": "open_page" | "find_in_page"}}:
            return False
    return item["type"] in _FEES
