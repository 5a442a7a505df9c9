"""Writes a reply to a chat client, as chunks or as one completion."""

import time
from typing import Any

from wispgate.core.errors import Problem
from wispgate.core.messages import Delta, Prompt, Turn
from wispgate.wire import json, sse
from wispgate.wire.chat.conversation import encode_call
from wispgate.wire.chat.usage import encode_usage
from wispgate.wire.client_api import ReplyWriter
from wispgate.wire.errors import encode_error


class ChatWriter(ReplyWriter):
    STREAM_END = sse.frame(b"[DONE]")

    def __init__(self, stem: str, prompt: Prompt) -> None:
        self._head = {"id": f"chatcmpl_{stem}", "created": int(time.time()), "model": prompt.model}
        self._wants_usage = prompt.wants_usage
        self._role: dict[str, Any] = {"role": "assistant"}

    def write_delta(self, delta: Delta) -> bytes:
        if delta.refusal:
            return self._frame({"refusal": delta.refusal})
        if not (delta.text or delta.reasoning or self._role):
            return b""
        fields = {"content": delta.text} if delta.text or not delta.reasoning else {}
        return self._frame(fields | ({"reasoning_content": delta.reasoning} if delta.reasoning else {}))

    def write_end(self, turn: Turn) -> bytes:
        calls = [{"index": index, **encode_call(call)} for index, call in enumerate(turn.calls)]
        frames = [self._frame({"tool_calls": [call]}) for call in calls]
        frames.append(self._frame({}, turn.finish))
        if self._wants_usage:
            frames.append(self._event(choices=[], usage=encode_usage(turn.usage)))
        return b"".join(frames) + self.STREAM_END

    def write_body(self, deltas: list[Delta], turn: Turn) -> bytes:
        text = "".join(delta.text for delta in deltas)
        message: dict[str, Any] = {"role": "assistant", "content": text or (None if turn.calls else "")}
        if refusal := "".join(delta.refusal for delta in deltas):
            message |= {"content": None, "refusal": refusal}
        if reasoning := "".join(delta.reasoning for delta in deltas):
            message["reasoning_content"] = reasoning
        if turn.calls:
            message["tool_calls"] = [encode_call(call) for call in turn.calls]
        choice = {"index": 0, "message": message, "finish_reason": turn.finish}
        body = {"object": "chat.completion", "choices": [choice], "usage": encode_usage(turn.usage)}
        return json.encode(self._head | body)

    def write_error(self, problem: Problem) -> bytes:
        return sse.frame(encode_error(problem))

    def _frame(self, delta: dict[str, Any], finish: str | None = None) -> bytes:
        role = self._role
        self._role = {}
        return self._event(choices=[{"index": 0, "delta": role | delta, "finish_reason": finish}])

    def _event(self, **fields: Any) -> bytes:
        return sse.frame(json.encode({**self._head, "object": "chat.completion.chunk", **fields}))
