"""Reads a chat provider's response, streamed or not, and repairs what would trip a client up."""

import re
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.ids import new_id
from wispgate.core.messages import Delta, Turn, extract_text
from wispgate.core.usage import Usage
from wispgate.wire import billing, json
from wispgate.wire.chat import reasoning
from wispgate.wire.chat.calls import CallAssembler
from wispgate.wire.chat.conversation import encode_call
from wispgate.wire.chat.usage import encode_usage, read_choices_usage, read_usage
from wispgate.wire.json import DECODE_ERRORS, SurrogateJoiner
from wispgate.wire.provider_api import ReaderOptions, ResponseReader, malformed_response_error
from wispgate.wire.provider_errors import read_error, read_error_body
from wispgate.wire.sse import CR, ERROR_PREFIX, LF, frame

# After any other finish reason, a turn's calls may be incomplete.
_CLEAN_FINISHES = (
    None, "", "stop", "tool_calls", "function_call", "tool_call", "tool_use", "end_turn", "eos", "STOP",
)  # fmt: skip
_FAILED = re.compile("error|abort|insufficient_system_resource|.*malformed.*", re.IGNORECASE)
_FILTERED = re.compile("filter|safety|recitation|prohibited|block|refus", re.IGNORECASE)
_STOPPED = re.compile("stop|eos|^complete", re.IGNORECASE)


class _Output(Struct, gc=False):
    content: str | list[Any] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    reasoning_details: Any = None
    tool_calls: list[dict[str, Any]] | None = None
    images: Any = None


class _Choice(Struct, gc=False):
    index: int | None = 0
    delta: _Output | None = None
    message: _Output | None = None
    finish_reason: str | None = None
    usage: Any = None
    error: Any = None


class _Chunk(Struct, gc=False):
    id: str | None = None
    object: Any = None
    model: Any = ""
    created: Any = 0
    choices: list[_Choice] | None = None
    usage: Any = None
    service_tier: Any = None
    cost: Any = None
    x_groq: dict[str, Any] | None = None
    error: Any = None


class _PlainOutput(Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: tuple[()] | None = None
    refusal: None = None
    tool_calls: None = None
    images: tuple[()] | None = None


class _PlainChoice(Struct, gc=False):
    delta: _PlainOutput
    index: Literal[0] = 0
    finish_reason: None = None
    usage: None = None
    error: None = None


class _PlainChunk(Struct, gc=False):
    """The shape of nearly every event: more text, and nothing to repair or remember."""

    id: str
    choices: tuple[_PlainChoice]
    usage: None = None
    x_groq: None = None
    error: None = None


_decode_plain = msgspec.json.Decoder(_PlainChunk).decode
_decode = msgspec.json.Decoder(_Chunk | list[Any]).decode
_EMPTY_OUTPUT = _Output()


class ChatReader(ResponseReader):
    """Reads a chat completion. An ordinary event is passed on as it came; only an odd one is re-encoded."""

    rewrites_events = True

    def __init__(self, options: ReaderOptions) -> None:
        super().__init__(options)
        # Calls of other kinds of tool have shapes that we don't know.
        self._repairs_calls = not (options.prompt.api == "chat" and options.prompt.other_tools)
        self._refused = False
        self._tags: dict[int, reasoning.TagSplitter] = {}
        self._details = reasoning.DetailsAssembler()
        self._reasoning_size = 0
        self._has_images = False
        self._choice_usage: dict[int, Any] = {}
        self._head: dict[str, Any] = {}
        self._plain_id: str | None = None
        """The stream's id, while its events may pass unexamined."""
        self._usage_event = b""
        self._surrogates = SurrogateJoiner()
        self._calls: dict[int, CallAssembler] = {}
        self._finishes: dict[int, str | None] = {}

    @property
    def finished(self) -> bool:
        return bool(self._finishes) and (self.done or all(self._finishes.values()))

    @property
    def finish_reasons(self) -> list[str]:
        return [reason for reason in self._finishes.values() if reason]

    def read_plain_frame(self, piece: bytes, max_size: int) -> Delta | None:
        data = piece[6:-2]
        if frame(data) != piece or LF in data or CR in data or len(piece) > max_size:
            return None
        try:
            chunk = _decode_plain(data)
        except DECODE_ERRORS:
            return None
        if chunk.id != self._plain_id:
            return None
        output = chunk.choices[0].delta
        text = output.content or ""
        thinking = output.reasoning_content or output.reasoning or ""
        if thinking and (self._options.hides_reasoning or (output.reasoning and output.reasoning_content)):
            return None
        self.output_size += len(text) + len(thinking)
        return Delta(text, thinking, piece)

    def read_event(self, data: bytes) -> Delta | None:
        self._plain_id = None
        if self.done or data.rstrip() == b"[DONE]":
            self.done = True
            return None
        if data.startswith(ERROR_PREFIX):
            raise read_error_body(None, data.removeprefix(ERROR_PREFIX), None, self._options.request)
        try:
            chunk, data = self._parse(data)
            return self._read_chunk(chunk, data)
        except DECODE_ERRORS:
            self.malformed_events += bool(data.strip())
            return None

    def read_body(self, data: bytes) -> list[Delta]:
        self.done = True
        try:
            chunk, data = self._parse(data)
            if not chunk.choices or not all(choice.message for choice in chunk.choices):
                raise ValueError("no message")
            if not self._options.prompt.stream:
                return [self._read_completion(*self._normalize(chunk, data, "message"))]
            fields = msgspec.json.decode(data) | {"object": "chat.completion.chunk", "usage": None}
            for choice in fields["choices"]:
                choice["delta"] = choice.pop("message")
                for position, call in enumerate(choice["delta"].get("tool_calls") or ()):
                    call["index"] = position
            return [self._read_chunk(*self._parse(json.encode(fields))) or Delta()]
        except DECODE_ERRORS:
            raise malformed_response_error("a chat completion") from None

    def end_stream(self, usage: Usage) -> list[Delta]:
        self._require_complete(has_calls=bool(self._calls) or "tool_calls" in self._finishes.values())
        self.done = True
        unfinished = [{"index": index} for index in self._tags if not self._finishes[index]]
        held = None
        if unfinished:  # Release the text that was held back as the possible start of a tag.
            held = self._read_chunk(*self._parse(json.encode(self._head | {"choices": unfinished})))
        choices: list[dict[str, Any]] = []
        for index, finish in self._finishes.items():
            if index in self._calls and (rest := self._calls[index].close(clean=finish in _CLEAN_FINISHES)):
                choices.append({"index": index, "delta": {"tool_calls": rest}, "finish_reason": None})
            if index in self._calls or not finish:
                choices.append({"index": index, "delta": {}, "finish_reason": self._finish(index)})
        events = [json.encode(self._head | {"choices": [choice]}) for choice in choices]
        if self._options.prompt.wants_usage:
            usage_chunk = self._head | {"choices": [], "usage": encode_usage(usage)}
            events.append(self._usage_event or json.encode(usage_chunk))
        return [*([held] if held else []), *(Delta(wire=frame(event)) for event in events)]

    def build_turn(self, usage: Usage) -> Turn:
        first = min(self._finishes)
        calls = self._calls[first].calls() if first in self._calls else ()
        finish = _common_finish(self._finish(first))
        return Turn(calls, finish, usage, self._refused, blocks=tuple(self._details.blocks))

    def _parse(self, data: bytes) -> tuple[_Chunk, bytes]:
        try:
            chunk = _decode(data)
        except msgspec.DecodeError:
            data = self._surrogates.repair(data)
            chunk = _decode(data)
        if isinstance(chunk, list):
            chunk = msgspec.convert(chunk[0] if chunk else None, _Chunk)
            if not chunk.error:
                raise ValueError("an array that wraps no error")
        self._read_usage(chunk)
        if chunk.error or chunk.object == "error":
            raise read_error(chunk.error or msgspec.json.decode(data), request=self._options.request)
        for choice in chunk.choices or ():
            if choice.error or (choice.finish_reason and _FAILED.fullmatch(choice.finish_reason)):
                error = choice.error or f"its answer ended with `{choice.finish_reason}`"
                raise read_error(error, request=self._options.request)
        if chunk.choices:
            self._begin(chunk.id, chunk.model)
        return chunk, data

    def _read_usage(self, chunk: _Chunk) -> None:
        self.service_tier = chunk.service_tier or self.service_tier
        raw_usage = chunk.usage or (chunk.x_groq and chunk.x_groq.get("usage"))
        text_size = self.output_size - self._reasoning_size
        for choice in chunk.choices or ():
            output = choice.delta or choice.message or _EMPTY_OUTPUT
            self._has_images |= bool(output.images)
            text_size += len(extract_text(output.content))
            if choice.usage:  # Moonshot counts here, for each choice apart.
                self._choice_usage[choice.index or 0] = choice.usage
        if raw_usage:
            if chunk.cost and isinstance(raw_usage, dict):  # Venice's may be beside the usage.
                raw_usage = {"cost": chunk.cost} | raw_usage
            usage = read_usage(raw_usage, self.service_tier)
            match raw_usage:
                case {"completion_tokens_details": {"reasoning_tokens": int()}}:
                    self.itemizes_reasoning = True
            self._choice_usage.clear()
        elif any(choice.usage for choice in chunk.choices or ()):
            usage = read_choices_usage(self._choice_usage.values())
        else:
            return
        self._usage_event = b""
        if usage and usage.cache_write and billing.is_long_cache_default(self._options.request):
            usage = replace(usage, cache_write_long=usage.cache_write)  # This API doesn't count them apart.
        if usage and self._has_images and "output_image_tokens" not in usage.units:
            # Images cost many times what text does, so all that the text doesn't explain counts as image.
            tokens = max(0, usage.output - usage.reasoning - text_size // 4)
            usage = replace(usage, units=usage.units | {"output_image_tokens": tokens})
        self.usage = usage or self.usage

    def _read_chunk(self, chunk: _Chunk, data: bytes) -> Delta | None:
        if not chunk.choices:
            is_relayable = not self._estimate_reasoning() and chunk.choices is not None and chunk.id
            if self.usage and chunk.usage and is_relayable and b"\n" not in data:
                self._usage_event = data
            return None
        chunk, data = self._normalize(chunk, data, "delta")
        if not self._head:
            self._head = {"id": chunk.id or new_id("chatcmpl"), "object": "chat.completion.chunk"}
            self._head |= {"created": chunk.created, "model": chunk.model}

        choices = chunk.choices or []
        ordinary = chunk.id == self._head["id"] and b"\n" not in data
        for choice in choices:
            index = choice.index or 0
            self._finishes[index] = choice.finish_reason or self._finishes.get(index)
            if choice.delta is None or choice.delta.tool_calls or index in self._calls:
                ordinary = False
        if not ordinary:
            data = self._rewrite(choices, msgspec.json.decode(data))
        elif 0 in self._finishes and not (self._calls or self._tags):
            self._plain_id = chunk.id
        return self._delta([choice.delta or _EMPTY_OUTPUT for choice in choices], data, as_event=True)

    def _normalize(self, chunk: _Chunk, data: bytes, part: str) -> tuple[_Chunk, bytes]:
        """Return the chunk with its reasoning in one field, and with a notice if it ran into the cap."""
        tag = self._options.tag
        notice = self._options.cut_notice
        if not (tag or any(_needs_normalizing(choice, notice) for choice in chunk.choices or ())):
            return chunk, data
        event = msgspec.json.decode(data)
        for position, choice in enumerate(event["choices"]):
            index = position if part == "message" else choice.get("index") or 0
            finish = choice.get("finish_reason")
            output = choice[part] = choice.get(part) or {}
            if tag and index not in self._tags:
                self._tags[index] = reasoning.TagSplitter(tag, is_open=self._options.tag_is_open)
            reasoning.normalize(output, self._tags.get(index), is_last=bool(finish) or self.done)
            # Some providers repeat the finish reason in their usage chunk.
            if notice and finish == "length" and not self._finishes.get(index):
                output["content"] = extract_text(output.get("content")) + notice
                self.output_size -= len(notice)
        return self._parse(json.encode(event))

    def _rewrite(self, choices: list[_Choice], event: dict[str, Any]) -> bytes:
        """Re-encode an event with the stream's id and with its tool calls in the regular form."""
        for choice, fields in zip(choices, event["choices"], strict=True):
            index = fields["index"] = choice.index or 0
            delta = fields["delta"] = fields.get("delta") or {}
            if pieces := delta.pop("tool_calls", None):
                self.output_size += len(json.encode([piece.get("function", piece) for piece in pieces]))
                if repaired := self._assembler(index).add(pieces) if self._repairs_calls else pieces:
                    delta["tool_calls"] = repaired
            if index in self._calls:
                # More calls may follow a finish reason, and a client acts as soon as it sees one.
                fields["finish_reason"] = None
        return json.encode(event | {"id": self._head["id"]})

    def _read_completion(self, completion: _Chunk, data: bytes) -> Delta:
        outputs = []
        for index, choice in enumerate(completion.choices or ()):
            output = choice.message or _EMPTY_OUTPUT
            outputs.append(output)
            self._finishes[index] = choice.finish_reason
            self.output_size += len(json.encode(output.tool_calls)) if output.tool_calls else 0
            if output.tool_calls and self._repairs_calls:
                self._assembler(index).add(output.tool_calls, is_complete=True)
                self._calls[index].close(clean=choice.finish_reason in _CLEAN_FINISHES)
        if self._calls:
            fields = msgspec.json.decode(data)
            for index, assembler in self._calls.items():
                fields["choices"][index]["message"]["tool_calls"] = list(map(encode_call, assembler.calls()))
                fields["choices"][index]["finish_reason"] = self._finish(index)
            data = json.encode(fields)
        return self._delta(outputs, data, as_event=False)

    def _delta(self, outputs: list[_Output], data: bytes, *, as_event: bool) -> Delta:
        text = ""
        thoughts = ""
        for output in outputs:
            text += extract_text(output.content) or output.refusal or ""
            self._refused |= bool(output.refusal)
            if isinstance(thinking := output.reasoning_content or output.reasoning, str):
                thoughts += thinking
            if isinstance(output.reasoning_details, list):
                self._details.add(output.reasoning_details)
        self.output_size += len(text) + len(thoughts)
        self._reasoning_size += len(thoughts)
        if self._estimate_reasoning() and not as_event:
            data = json.encode(msgspec.json.decode(data) | {"usage": encode_usage(self.usage or Usage())})
        data = reasoning.remove_reasoning(data) if self._options.hides_reasoning else data
        return Delta(text, thoughts, frame(data) if as_event else data, text if self._refused else "")

    def _estimate_reasoning(self) -> bool:
        """Estimate the reasoning tokens if the provider left them out. Return whether the usage changed."""
        is_wanted = self._options.counts_reasoning and self._reasoning_size
        if not (is_wanted and self.usage) or self.usage.reasoning:
            return False
        self.usage = replace(self.usage, reasoning=min(self.usage.output, -(-self._reasoning_size // 4)))
        return True

    def _assembler(self, index: int) -> CallAssembler:
        if index not in self._calls:
            self._calls[index] = CallAssembler(self._options.request, self._options.real_names)
        return self._calls[index]

    def _finish(self, index: int) -> str:
        finish = self._finishes[index] or "stop"
        return "tool_calls" if index in self._calls and finish in _CLEAN_FINISHES else finish


def _common_finish(finish: str) -> str:
    """Map a finish reason to ours. One that isn't known to mean a complete answer means `length`."""
    if finish == "tool_calls":
        return finish
    if _FILTERED.search(finish):
        return "content_filter"
    return "stop" if finish in _CLEAN_FINISHES or _STOPPED.search(finish) else "length"


def _needs_normalizing(choice: _Choice, cut_notice: str) -> bool:
    output = choice.delta or choice.message or _EMPTY_OUTPUT
    has_parts = isinstance(output.content, list) and any(map(reasoning.is_thinking, output.content))
    is_cut = cut_notice and choice.finish_reason == "length"
    return bool(is_cut or has_parts or (output.reasoning and output.reasoning_content))
