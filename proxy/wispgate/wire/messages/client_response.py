"""Writes a reply to a Messages client. Each block starts, streams and stops before the next."""

from typing import Any

from wispgate.core.errors import Problem
from wispgate.core.messages import Block, Delta, Prompt, ToolCall, Turn
from wispgate.core.usage import Usage
from wispgate.wire import json, sse
from wispgate.wire.client_api import ReplyWriter
from wispgate.wire.errors import to_anthropic_error
from wispgate.wire.fields import parse_raw
from wispgate.wire.messages.blocks import encode_call
from wispgate.wire.provider_errors import provider_failure

_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_EMPTY_BLOCKS: dict[str, Block] = {
    "text": {"type": "text", "text": ""},
    "thinking": {"type": "thinking", "thinking": "", "signature": ""},
}
_TEXT_EVENT = sse.named_frame(
    "content_block_delta", b'{"type":"content_block_delta","index":%d,"delta":{"type":"%b_delta","%b":%b}}'
)


class MessagesWriter(ReplyWriter):
    def __init__(self, stem: str, prompt: Prompt) -> None:
        self._head = {"id": f"msg_{stem}", "type": "message", "role": "assistant", "model": prompt.model}
        self._prompt = prompt
        self._has_begun = False
        self._content: list[Block] = []
        self._open = ""
        self._pieces: list[str] = []

    def write_delta(self, delta: Delta) -> bytes:
        frames = b"" if self._has_begun else self._begin()
        if delta.block == {"type": "text"}:
            frames += self._stop()
        if delta.reasoning:
            frames += self._append("thinking", delta.reasoning)
        if text := delta.text or delta.refusal:
            frames += self._append("text", text)
        if delta.block and delta.block != {"type": "text"}:
            frames += self._end_with(delta.block)
        return frames

    def write_end(self, turn: Turn) -> bytes:
        frames = self.write_delta(Delta()) + self._stop()
        frames += b"".join(map(self._write_block, _call_blocks(turn)))
        ending = _event("message_delta", delta=_stop_fields(turn), usage=_encode_usage(turn.usage))
        return frames + ending + _event("message_stop")

    def write_body(self, deltas: list[Delta], turn: Turn) -> bytes:
        if (parse_raw(self._prompt.fields.get("thinking")) or {}).get("type") in (None, "disabled"):
            deltas = _text_first(deltas)
        for delta in deltas:
            self.write_delta(delta)
        self.write_end(turn)
        body = {"content": self._content, "usage": _encode_usage(turn.usage)}
        return json.encode(self._head | body | _stop_fields(turn))

    def write_error(self, problem: Problem) -> bytes:
        return sse.named_frame("error", json.encode(to_anthropic_error(problem)))

    def _begin(self) -> bytes:
        self._has_begun = True
        unknown: dict[str, Any] = {"content": [], "stop_reason": None, "stop_sequence": None}
        return _event("message_start", message={**self._head, **unknown, "usage": _encode_usage(Usage())})

    def _append(self, kind: str, text: str) -> bytes:
        frames = b"" if self._open == kind else self._start(_EMPTY_BLOCKS[kind])
        if not self._prompt.stream:
            self._pieces.append(text)
            return b""
        name = kind.encode()
        return frames + _TEXT_EVENT % (len(self._content) - 1, name, name, json.encode(text))

    def _end_with(self, block: Block) -> bytes:
        if (kind := block["type"]) not in _EMPTY_BLOCKS:
            return self._write_block(block)
        frames = b"" if self._open == kind else self._start(_EMPTY_BLOCKS[kind])
        self._content[-1] |= block
        changes = [{"type": "citations_delta", "citation": item} for item in block.get("citations") or ()]
        if signature := block.get("signature"):
            changes.append({"type": "signature_delta", "signature": signature})
        return frames + b"".join(map(self._change, changes)) + self._stop()

    def _write_block(self, block: Block) -> bytes:
        if "input" not in block:
            return self._start(block) + self._stop()
        frames = self._start(block | {"input": {}})
        self._content[-1] = block
        arguments = json.encode(block["input"]).decode()
        return frames + self._change({"type": "input_json_delta", "partial_json": arguments}) + self._stop()

    def _start(self, block: Block) -> bytes:
        frames = self._stop() + _event("content_block_start", index=len(self._content), content_block=block)
        self._content.append(dict(block))
        self._open = block["type"]
        return frames

    def _change(self, change: dict[str, Any]) -> bytes:
        return _event("content_block_delta", index=len(self._content) - 1, delta=change)

    def _stop(self) -> bytes:
        if not self._open:
            return b""
        if self._pieces:
            self._content[-1][self._open] = "".join(self._pieces)
        self._open = ""
        self._pieces = []
        return _event("content_block_stop", index=len(self._content) - 1)


def _event(kind: str, **fields: Any) -> bytes:
    return sse.named_frame(kind, json.encode({"type": kind, **fields}))


def _call_blocks(turn: Turn) -> list[Block]:
    valid = [ToolCall(call.id, call.name, call.arguments) for call in turn.calls if call.parsed is not None]
    if turn.finish == "tool_calls" and len(valid) < len(turn.calls):
        # Passed on as they are, SDKs would complete them.
        message = "The model's tool call has arguments that are not JSON."
        raise provider_failure("invalid_tool_arguments", message)
    return list(map(encode_call, valid))


def _stop_fields(turn: Turn) -> dict[str, Any]:
    ending = {"stop_reason": _STOP_REASONS.get(turn.finish, "end_turn"), "stop_sequence": None}
    return ending | turn.stop_fields if turn.api == "messages" and turn.finish != "tool_calls" else ending


def _text_first(deltas: list[Delta]) -> list[Delta]:
    """Move reasoning after the text, since a client that didn't ask for it may read only the first block."""
    thoughts = [
        Delta(reasoning=delta.reasoning, block=delta.block if delta.ends_reasoning else None)
        for delta in deltas
    ]
    return [delta.without_reasoning() for delta in deltas] + thoughts


def _encode_usage(usage: Usage) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "input_tokens": max(0, usage.input - usage.cached - usage.cache_write),
        "output_tokens": usage.output,
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_write,
    }
    if usage.reasoning:
        fields["output_tokens_details"] = {"thinking_tokens": usage.reasoning}
    if searches := usage.units.get("web_searches"):
        fields["server_tool_use"] = {"web_search_requests": searches, "web_fetch_requests": 0}
    if usage.estimated:
        fields["estimated"] = True
    return fields
