"""Writes a reply of the gateway's own as a message. Each block starts, streams and stops before the next."""

from typing import Any

from wispgate.core.errors import Problem
from wispgate.core.messages import Block, Delta, Prompt, ToolCall, Turn
from wispgate.core.usage import Usage
from wispgate.wire import json, sse
from wispgate.wire.answer import Writer
from wispgate.wire.errors import for_anthropic
from wispgate.wire.failures import provider_failure
from wispgate.wire.fields import plain
from wispgate.wire.messages.conversation import encode_call
from wispgate.wire.messages.usage import encode_usage

_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
_EMPTY: dict[str, Block] = {
    "text": {"type": "text", "text": ""},
    "thinking": {"type": "thinking", "thinking": "", "signature": ""},
}
_MORE = sse.named_frame(
    "content_block_delta", b'{"type":"content_block_delta","index":%d,"delta":{"type":"%b_delta","%b":%b}}'
)


class ReplyWriter(Writer):
    def __init__(self, stem: str, prompt: Prompt) -> None:
        self._head = {"id": f"msg_{stem}", "type": "message", "role": "assistant", "model": prompt.model}
        self._prompt = prompt
        self._has_begun = False
        self._content: list[Block] = []
        self._open = ""
        self._pieces: list[str] = []

    def chunk(self, delta: Delta) -> bytes:
        frames = b"" if self._has_begun else self._begin()
        if delta.block == {"type": "text"}:
            frames += self._stop()
        if delta.reasoning:
            frames += self._more("thinking", delta.reasoning)
        if text := delta.text or delta.refusal:
            frames += self._more("text", text)
        if delta.block and delta.block != {"type": "text"}:
            frames += self._end_with(delta.block)
        return frames

    def last_chunks(self, turn: Turn) -> bytes:
        frames = self.chunk(Delta()) + self._stop() + b"".join(map(self._whole_block, _calls(turn)))
        ending = _event("message_delta", delta=_ending(turn), usage=encode_usage(turn.usage))
        return frames + ending + _event("message_stop")

    def whole(self, deltas: list[Delta], turn: Turn) -> bytes:
        if (plain(self._prompt.fields.get("thinking")) or {}).get("type") in (None, "disabled"):
            deltas = _text_first(deltas)
        for delta in deltas:
            self.chunk(delta)
        self.last_chunks(turn)
        return json.encode(
            self._head | {"content": self._content, "usage": encode_usage(turn.usage)} | _ending(turn)
        )

    def failure(self, problem: Problem) -> bytes:
        return sse.named_frame("error", json.encode(for_anthropic(problem)))

    def _begin(self) -> bytes:
        self._has_begun = True
        unknown: dict[str, Any] = {
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": encode_usage(Usage()),
        }
        return _event("message_start", message=self._head | unknown)

    def _more(self, kind: str, text: str) -> bytes:
        frames = b"" if self._open == kind else self._start(_EMPTY[kind])
        if not self._prompt.stream:
            self._pieces.append(text)
            return b""
        name = kind.encode()
        return frames + _MORE % (len(self._content) - 1, name, name, json.encode(text))

    def _end_with(self, block: Block) -> bytes:
        if (kind := block["type"]) not in _EMPTY:
            return self._whole_block(block)
        frames = b"" if self._open == kind else self._start(_EMPTY[kind])
        self._content[-1] |= block
        changes = [{"type": "citations_delta", "citation": each} for each in block.get("citations") or ()]
        changes += (
            [{"type": "signature_delta", "signature": block["signature"]}] if block.get("signature") else []
        )
        return frames + b"".join(map(self._change, changes)) + self._stop()

    def _whole_block(self, block: Block) -> bytes:
        if "input" not in block:
            return self._start(block) + self._stop()
        frames = self._start(block | {"input": {}})
        self._content[-1] = block
        written = json.encode(block["input"]).decode()
        return frames + self._change({"type": "input_json_delta", "partial_json": written}) + self._stop()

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
        self._open, self._pieces = "", []
        return _event("content_block_stop", index=len(self._content) - 1)


def _event(kind: str, **fields: Any) -> bytes:
    return sse.named_frame(kind, json.encode({"type": kind, **fields}))


def _calls(turn: Turn) -> list[Block]:
    whole = [ToolCall(call.id, call.name, call.arguments) for call in turn.calls if call.parsed is not None]
    if turn.finish == "tool_calls" and len(whole) < len(turn.calls):
        # Passed on as they are, SDKs would complete them.
        raise provider_failure(
            "invalid_tool_arguments", "The model's tool call has arguments that are not JSON."
        )
    return list(map(encode_call, whole))


def _ending(turn: Turn) -> dict[str, Any]:
    ending = {"stop_reason": _STOP_REASONS.get(turn.finish, "end_turn"), "stop_sequence": None}
    return ending | turn.ending if turn.api == "messages" and turn.finish != "tool_calls" else ending


def _text_first(deltas: list[Delta]) -> list[Delta]:
    """A client that didn't ask for thinking may read only the first block."""
    thoughts = [
        Delta(reasoning=each.reasoning, block=each.block if each.ends_thought else None) for each in deltas
    ]
    return [each.without_reasoning() for each in deltas] + thoughts
