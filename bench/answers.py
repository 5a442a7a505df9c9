"""What the mock provider says, in OpenAI's shapes and as Anthropic's stream."""

import re
from functools import cache
from typing import Any

import msgspec

PLAIN_MODEL = "bench"
MODEL = f"tensorzero::model_name::{PLAIN_MODEL}"
"""TensorZero takes no other form of name, and every subject is to get the same bytes."""

CHUNK_SECONDS = 0.02
"""50 tokens a second, as from a real model."""

HOLD = "Hold this stream open after its first chunk."
RELEASE = "Finish the streams that are held."
CALL = re.compile(r"Call (?P<tool>\w+) (?P<times>[1-9]\d*) more times for (?P<job>.+)")
"""The model then calls that tool with the same words but one time fewer, and the tool says them back."""

_HEAD = {
    "id": "chatcmpl-9f3b7c2e15d8a6490f3b7c2e15d8a",
    "created": 1_750_000_000,
    "model": MODEL,
    "system_fingerprint": "fp_4c1d9e7a52",
}


def words(count: int) -> list[str]:
    """Numbered, so that a chunk that is lost, repeated or out of order shows."""
    return [f" word{number}" for number in range(count)]


@cache
def whole(length: int) -> bytes:
    message = {"role": "assistant", "content": "".join(words(length))}
    return _completion(message, "stop", length)


def calling(tool: str, times: int, job: str) -> str:
    return f"Call {tool} {times} more times for {job}"


def tool_call(tool: str, times: str, job: str) -> bytes:
    arguments = msgspec.json.encode({"text": calling(tool, int(times) - 1, job)}).decode()
    call = {"id": f"call_{times}", "type": "function", "function": {"name": tool, "arguments": arguments}}
    return _completion({"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls", 20)


@cache
def chunks(length: int) -> list[bytes]:
    """One for each word, and then one that ends the stream."""
    first, *rest = ({"content": word} for word in words(length))
    ending = _delta({}, "stop") + _event(choices=[], usage=_usage(length)) + b"data: [DONE]\n\n"
    return [_delta({"role": "assistant"} | first), *map(_delta, rest), ending]


@cache
def message_events(length: int) -> list[bytes]:
    """The same pieces as `chunks`, in the Messages API."""
    counts = {"input_tokens": 12, "output_tokens": 1}
    message = {"id": "msg_019f3b7c2e15d8a6490f3b7c", "type": "message", "role": "assistant", "model": MODEL}
    opening = _named("message_start", message=message | {"content": [], "usage": counts})
    opening += _named("content_block_start", index=0, content_block={"type": "text", "text": ""})
    first, *rest = (
        _named("content_block_delta", index=0, delta={"type": "text_delta", "text": word})
        for word in words(length)
    )
    ending = _named("content_block_stop", index=0)
    ending += _named("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": length})
    return [opening + first, *rest, ending + _named("message_stop")]


def _completion(message: dict[str, Any], finish: str, length: int) -> bytes:
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": finish}
    fields = {"object": "chat.completion", "choices": [choice], "usage": _usage(length)}
    return msgspec.json.encode(_HEAD | fields)


def _named(kind: str, **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (kind.encode(), msgspec.json.encode({"type": kind, **fields}))


def _delta(delta: dict[str, str], finish: str | None = None) -> bytes:
    return _event(choices=[{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}])


def _event(**fields: Any) -> bytes:
    return b"data: %b\n\n" % msgspec.json.encode({**_HEAD, "object": "chat.completion.chunk", **fields})


def _usage(length: int) -> dict[str, int]:
    return {"prompt_tokens": 12, "completion_tokens": length, "total_tokens": 12 + length}
