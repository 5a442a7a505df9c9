"""Reads a Messages provider's response, streamed or not, and its usage."""

from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.messages import Block, Delta, ToolCall, Turn
from wispgate.core.usage import Usage
from wispgate.wire import billing, json, sse
from wispgate.wire.billing import read_count
from wispgate.wire.fields import without
from wispgate.wire.json import DECODE_ERRORS
from wispgate.wire.messages.blocks import CALL_PLACEHOLDER, blocks_to_keep
from wispgate.wire.provider_api import ReaderOptions, TypedEventReader, malformed_response_error

_FINISH_REASONS = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "schema_enforcement_failed": "length",
    "refusal": "content_filter",
}
_STOP_FIELDS = ("stop_reason", "stop_sequence", "stop_details", "container")
_TEXT_TYPES = ("text", "thinking")
_CALL_FIELDS = ("type", "id", "name", "input")
# Anthropic counts, but doesn't bill, a refusal for one of these reasons that comes before any output.
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")


class _TextDelta(Struct, gc=False):
    type: Literal["text_delta", "thinking_delta"]
    text: str = ""
    thinking: str = ""


class _TextEvent(Struct, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: _TextDelta


_decode_plain = msgspec.json.Decoder(_TextEvent).decode


@dataclass(slots=True)
class _OpenBlock:
    block: Block
    pieces: list[str] = field(default_factory=list)
    """The pieces of its text, or of its input's JSON."""


class MessagesReader(TypedEventReader):
    def __init__(self, options: ReaderOptions) -> None:
        super().__init__(options)
        self._open: dict[int, _OpenBlock] = {}
        self._counts: dict[str, Any] = {}
        self._ending: dict[str, Any] = {}

    def read_plain_frame(self, piece: bytes, max_size: int) -> Delta | None:
        if len(piece) > max_size or not (data := sse.read_named_frame(piece)):
            return None
        try:
            event = _decode_plain(data)
        except DECODE_ERRORS:
            return None
        return self._append_text(event, piece) if event.index in self._open else None

    def read_body(self, data: bytes) -> list[Delta]:
        match self._parse_body(data):
            case {"content": list(content)} as message if all(_is_block(block) for block in content):
                self._read_message_fields(message)
                self._ending["stop_reason"] = self._ending.get("stop_reason") or "end_turn"
                self._finish = self._finish or "stop"
            case _:
                raise malformed_response_error("a message")
        deltas = [Delta(wire=json.replace_lone_surrogates(data))]
        for index, block in enumerate(content):
            deltas += [self._start(index, block, b""), self._stop(index, b"")]
        return deltas + ([] if self._options.prompt.stream else self._notice_if_cut())

    def end_stream(self, usage: Usage) -> list[Delta]:
        self._require_complete(has_calls=bool(self._calls) or "tool_calls" in self.finish_reasons)
        # A block that the output cap cut short may never have been stopped.
        unstopped = [self._stop(index, b"") for index in list(self._open)]
        last = sse.named_frame("message_stop", b'{"type":"message_stop"}')
        return [*unstopped, *self._notice_if_cut(), Delta(wire=self._held + (b"" if self.done else last))]

    def build_turn(self, usage: Usage) -> Turn:
        [finish] = self.finish_reasons
        blocks = blocks_to_keep(self._blocks)
        calls = tuple(self._calls)
        return Turn(calls, finish, usage, api="messages", blocks=blocks, stop_fields=self._ending)

    def _read_typed_event(self, event: dict[str, Any], wire: bytes) -> Delta | None:
        match event:
            case {"type": "message_start", "message": dict(message)}:
                self._read_message_fields(message)
            case {"type": "content_block_start", "index": int(i), "content_block": block} if _is_block(block):
                return self._start(i, block, wire)
            case {"type": "content_block_delta", "delta": {"type": "text_delta" | "thinking_delta"}}:
                return self._append_text(msgspec.convert(event, _TextEvent), wire)
            case {"type": "content_block_delta", "index": int(index), "delta": dict(change)}:
                self._change(self._open[index], change)
            case {"type": "content_block_stop", "index": int(index)}:
                return self._stop(index, wire)
            case {"type": "message_delta", "delta": dict(ending)}:
                self._read_message_fields(ending | {"usage": event.get("usage")})
                return self._hold(wire)
            case {"type": "message_stop"}:
                self.done = True
                return self._hold(wire)
            case {"type": str(kind)} if kind.startswith("content_block_"):
                raise ValueError("a piece of a block that can't be placed")
        return Delta(wire=wire)

    def _read_message_fields(self, message: dict[str, Any]) -> None:
        self._begin(message.get("id"), message.get("model"))
        self._ending |= {name: message[name] for name in _STOP_FIELDS if message.get(name) is not None}
        stop_reason = self._ending.get("stop_reason")
        self._finish = _FINISH_REASONS.get(str(stop_reason), "stop") if stop_reason else ""
        if isinstance(counts := message.get("usage"), dict):
            self._counts |= {name: count for name, count in counts.items() if count}
            self.usage = _read_usage(self._counts, self._refusals(message.get("content")))

    def _refusals(self, content: Any) -> list[Any]:
        """List each refusal's category: those that led to a fallback, then the one that ended the answer."""
        blocks = content if isinstance(content, list) and content else self._blocks
        causes = [
            block.get("trigger") for block in blocks if _is_block(block) and block["type"] == "fallback"
        ]
        if self._ending.get("stop_reason") == "refusal":
            causes.append(self._ending.get("stop_details"))
        return [cause.get("category") if isinstance(cause, dict) else None for cause in causes]

    def _start(self, index: int, block: Block, wire: bytes) -> Delta:
        kind = block["type"]
        initial_text = text if kind in _TEXT_TYPES and isinstance(text := block.get(kind), str) else ""
        self._open[index] = _OpenBlock(block, [initial_text])
        self.output_size += len(initial_text) if kind in _TEXT_TYPES else len(json.encode(block))
        if kind == "thinking":
            return Delta(reasoning=initial_text, wire=wire)
        # Cited text is a block of its own, so the one before it has to end.
        boundary = {"type": "text"} if isinstance(block.get("citations"), list) and kind == "text" else None
        return Delta(initial_text, wire=wire, block=boundary)

    def _append_text(self, event: _TextEvent, wire: bytes) -> Delta:
        text = event.delta.text
        thought = event.delta.thinking
        self._open[event.index].pieces.append(text or thought)
        self.output_size += len(text) + len(thought)
        return Delta(text, thought, wire)

    def _change(self, opened: _OpenBlock, change: dict[str, Any]) -> None:
        block = opened.block
        match change:
            case {"partial_json": str(piece)}:
                opened.pieces.append(piece)
                self.output_size += len(piece)
            case {"citation": citation}:
                block["citations"] = [*(block.get("citations") or ()), citation]
            case _:
                if not _is_block(changed := block | change | {"type": block["type"]}):
                    raise ValueError("a change that spoils its block")
                opened.block = changed

    def _stop(self, index: int, wire: bytes) -> Delta:
        opened = self._open.pop(index)
        block = opened.block
        content = "".join(opened.pieces)
        kind = block["type"]
        if kind == "tool_use":
            arguments = content or json.encode(block.get("input") or {}).decode()
            self._add_call(block.get("id"), block.get("name"), arguments, without(block, _CALL_FIELDS))
            self._blocks.append(CALL_PLACEHOLDER)
            return Delta(wire=wire)
        if kind not in _TEXT_TYPES:
            given = ToolCall("", "", content).parsed
            self._blocks.append(block | {"input": given} if given else block)
            return Delta(wire=wire, block=self._blocks[-1])
        rest = without(block, (kind,))
        self._blocks.append(rest | {kind: content})
        return Delta(wire=wire, block=rest if len(rest) > 1 else None)


def _is_block(value: Any) -> bool:
    is_typed = isinstance(value, dict) and isinstance(value.get("type"), str)
    return is_typed and (value["type"] not in _TEXT_TYPES or isinstance(value.get("citations"), list | None))


def _read_usage(fields: dict[str, Any], refusals: list[Any]) -> Usage | None:
    """Return the usage of a whole call. `refusals` has the category of each model's refusal, in order."""
    total = _read_tokens(fields)
    if not (total.input or total.output):
        return None
    steps = None
    if isinstance(iterations := fields.get("iterations"), list) and iterations:
        # The top level leaves out compaction, advisors, and the models that refused before a fallback.
        steps = [(_read_model(step), _read_tokens(step)) for step in iterations if isinstance(step, dict)]
        summed = sum((step for _, step in steps), Usage())
        if summed.input >= total.input and summed.output >= total.output:
            total = replace(summed, reasoning=max(summed.reasoning, total.reasoning))
        else:
            steps = None  # They are from earlier in the stream.
    if any(category in _FREE_REFUSALS for category in refusals):
        steps = _without_free_refusals(steps or [("", total)], refusals)
    searches = read_count(fields, "server_tool_use", "web_search_requests")
    return replace(
        total,
        units={"web_searches": searches} if searches else {},
        conditions=billing.read_conditions(fields),
        reported_cost=billing.read_reported_cost(fields),
        billed_steps=None if steps is None else tuple(steps),
    )


def _read_tokens(fields: dict[str, Any]) -> Usage:
    """Read one set of counts. Anthropic counts cached input beside the rest, not as a part of it."""
    cached = read_count(fields, "cache_read_input_tokens")
    cache_write = read_count(fields, "cache_creation_input_tokens")
    return Usage(
        read_count(fields, "input_tokens") + cached + cache_write,
        read_count(fields, "output_tokens"),
        cached,
        read_count(fields, "output_tokens_details", "thinking_tokens"),
        cache_write=cache_write,
        cache_write_long=read_count(fields, "cache_creation", "ephemeral_1h_input_tokens"),
    )


def _read_model(iteration: dict[str, Any]) -> str:
    return model if isinstance(model := iteration.get("model"), str) else ""


def _without_free_refusals(steps: list[tuple[str, Usage]], refusals: list[Any]) -> list[tuple[str, Usage]]:
    """Leave out the steps that aren't billed.

    Each model has one step, unless some used tools. Then no refusal can be placed, and all are billed.
    """
    if len(steps) > len(refusals) + 1:
        return steps
    free = {index for index, category in enumerate(refusals) if category in _FREE_REFUSALS}
    return [(model, step) for index, (model, step) in enumerate(steps) if step.output or index not in free]
