"""Reads a Messages provider's answer, streamed or whole."""

from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import Struct

from wispgate.core.messages import Block, Delta, ToolCall, Turn
from wispgate.core.usage import Usage
from wispgate.wire import json, sse
from wispgate.wire.answer import UNREADABLE, Reading, not_an_answer
from wispgate.wire.messages.conversation import CALL, worth_keeping
from wispgate.wire.messages.usage import read_usage
from wispgate.wire.named import NamedEventReader

_FINISHES = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "schema_enforcement_failed": "length",
    "refusal": "content_filter",
}
_ENDING = ("stop_reason", "stop_sequence", "stop_details", "container")
_TEXTS = ("text", "thinking")
_OF_A_CALL = ("type", "id", "name", "input")


class _Change(Struct, gc=False):
    type: Literal["text_delta", "thinking_delta"]
    text: str = ""
    thinking: str = ""


class _Plain(Struct, gc=False):
    type: Literal["content_block_delta"]
    index: int
    delta: _Change


_decode_plain = msgspec.json.Decoder(_Plain).decode


@dataclass(slots=True)
class _Open:
    block: Block
    pieces: list[str] = field(default_factory=list)
    """Of its text, or of its input's JSON."""


class AnswerReader(NamedEventReader):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._open: dict[int, _Open] = {}
        self._blocks: list[Block] = []
        self._calls: list[ToolCall] = []
        self._counts: dict[str, Any] = {}
        self._ending: dict[str, Any] = {}

    @property
    def finished(self) -> bool:
        return bool(self._ending.get("stop_reason"))

    @property
    def finish_reasons(self) -> list[str]:
        finish = _FINISHES.get(str(self._ending.get("stop_reason")), "stop")
        return ["tool_calls" if self._calls and finish == "stop" else finish] if self.finished else []

    def read_plain_frame(self, piece: bytes, most: int) -> Delta | None:
        if len(piece) > most or not (data := sse.data_of_named_frame(piece)):
            return None
        try:
            plain = _decode_plain(data)
        except UNREADABLE:
            return None
        return self._more_text(plain, piece) if plain.index in self._open else None

    def read_whole(self, data: bytes) -> list[Delta]:
        match self._whole(data):
            case {"content": list(content)} as message if all(_is_block(each) for each in content):
                self._take_head(message)
                self._ending["stop_reason"] = self._ending.get("stop_reason") or "end_turn"
            case _:
                raise not_an_answer("a message")
        deltas = [Delta(wire=json.mend_surrogates(data))]
        for index, block in enumerate(content):
            deltas += [self._start(index, block, b""), self._stop(index, b"")]
        return deltas + ([] if self._reading.prompt.stream else self._notice_if_cut())

    def end_stream(self, usage: Usage) -> list[Delta]:
        self._require_whole(has_calls=bool(self._calls) or "tool_calls" in self.finish_reasons)
        # A block that the output cap cut short may never have been stopped.
        unstopped = [self._stop(index, b"") for index in list(self._open)]
        last = sse.named_frame("message_stop", b'{"type":"message_stop"}')
        return [*unstopped, *self._notice_if_cut(), Delta(wire=self._held + (b"" if self.done else last))]

    def turn(self, usage: Usage) -> Turn:
        [finish], blocks = self.finish_reasons, worth_keeping(self._blocks)
        return Turn(tuple(self._calls), finish, usage, api="messages", blocks=blocks, ending=self._ending)

    def _take(self, event: dict[str, Any], wire: bytes) -> Delta | None:
        match event:
            case {"type": "message_start", "message": dict(message)}:
                self._take_head(message)
            case {"type": "content_block_start", "index": int(index), "content_block": block} if _is_block(
                block
            ):
                return self._start(index, block, wire)
            case {"type": "content_block_delta", "delta": {"type": "text_delta" | "thinking_delta"}}:
                return self._more_text(msgspec.convert(event, _Plain), wire)
            case {"type": "content_block_delta", "index": int(index), "delta": dict(change)}:
                self._change(self._open[index], change)
            case {"type": "content_block_stop", "index": int(index)}:
                return self._stop(index, wire)
            case {"type": "message_delta", "delta": dict(ending)}:
                self._take_head(ending | {"usage": event.get("usage")})
                return self._hold(wire)
            case {"type": "message_stop"}:
                self.done = True
                return self._hold(wire)
            case {"type": str(kind)} if kind.startswith("content_block_"):
                raise ValueError("a piece of a block that can't be placed")
        return Delta(wire=wire)

    def _take_head(self, message: dict[str, Any]) -> None:
        self._begin(message.get("id"), message.get("model"))
        self._ending |= {name: message[name] for name in _ENDING if message.get(name) is not None}
        if isinstance(counts := message.get("usage"), dict):
            self._counts |= {name: count for name, count in counts.items() if count}
            self.usage = read_usage(self._counts, self._refusals(message.get("content")))

    def _refusals(self, content: Any) -> list[Any]:
        """The category of each refusal: those that led to a fallback, then the one that ended the answer."""
        blocks = content if isinstance(content, list) and content else self._blocks
        causes = [each.get("trigger") for each in blocks if _is_block(each) and each["type"] == "fallback"]
        if self._ending.get("stop_reason") == "refusal":
            causes.append(self._ending.get("stop_details"))
        return [cause.get("category") if isinstance(cause, dict) else None for cause in causes]

    def _start(self, index: int, block: Block, wire: bytes) -> Delta:
        kind = block["type"]
        said = text if kind in _TEXTS and isinstance(text := block.get(kind), str) else ""
        self._open[index] = _Open(block, [said])
        self.output_size += len(said) if kind in _TEXTS else len(json.encode(block))
        if kind == "thinking":
            return Delta(reasoning=said, wire=wire)
        # Cited text is a block of its own, so the one before it has to end.
        boundary = {"type": "text"} if isinstance(block.get("citations"), list) and kind == "text" else None
        return Delta(said, wire=wire, block=boundary)

    def _more_text(self, plain: _Plain, wire: bytes) -> Delta:
        text, thought = plain.delta.text, plain.delta.thinking
        self._open[plain.index].pieces.append(text or thought)
        self.output_size += len(text) + len(thought)
        return Delta(text, thought, wire)

    def _change(self, opened: _Open, change: dict[str, Any]) -> None:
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
        block, written, kind = opened.block, "".join(opened.pieces), opened.block["type"]
        if kind == "tool_use":
            self._add_call(block, written)
            return Delta(wire=wire)
        if kind not in _TEXTS:
            given = ToolCall("", "", written).parsed
            self._blocks.append(block | {"input": given} if given else block)
            return Delta(wire=wire, block=self._blocks[-1])
        rest = {name: value for name, value in block.items() if value is not None and name != kind}
        self._blocks.append(rest | {kind: written})
        return Delta(wire=wire, block=rest if len(rest) > 1 else None)

    def _add_call(self, block: Block, written: str) -> None:
        opaque = {
            name: value for name, value in block.items() if value is not None and name not in _OF_A_CALL
        }
        arguments = written or json.encode(block.get("input") or {}).decode()
        self._calls.append(self._call(block.get("id"), block.get("name"), arguments, opaque))
        self._blocks.append(CALL)


def _is_block(value: Any) -> bool:
    is_typed = isinstance(value, dict) and isinstance(value.get("type"), str)
    return is_typed and (value["type"] not in _TEXTS or isinstance(value.get("citations"), list | None))
