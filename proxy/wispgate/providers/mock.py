"""`provider: mock`, a model that plays a script from the config and needs no network."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from wispgate.config import MockStep, ModelConfig
from wispgate.core.ids import digest
from wispgate.core.messages import Delta, Prompt, ToolCall, Turn, text_of
from wispgate.core.usage import Usage
from wispgate.providers.placeholders import MissingFieldError, Placeholders
from wispgate.wire import json
from wispgate.wire.chat.reply import ReplyWriter
from wispgate.wire.fields import plain


class MockAnswer:
    """Speaks a provider's wire format, so that everything after it runs as it would for a real one."""

    is_sent = True
    status = 200

    def __init__(self, model: ModelConfig, body: bytes) -> None:
        request = plain(msgspec.Raw(body))
        text, calls = _play(model, request)
        usage = Usage(len(body) // 4, max(1, (len(text) + sum(len(c.arguments) for c in calls)) // 4))
        turn = Turn(calls, "tool_calls" if calls else "stop", usage)
        if usage.output > (cap := request.get("max_tokens") or usage.output):
            text, turn = text[: 4 * cap], Turn((), "length", Usage(usage.input, cap))
        self.is_json = not request.get("stream")
        prompt = Prompt(model=model.model, stream=not self.is_json, fields={}, wants_usage=True)
        self._pieces = self._write(ReplyWriter(digest(body), prompt), text, turn)

    async def read(self) -> bytes:
        return next(self._pieces, b"")

    async def open(self) -> None:
        """There is no connection to open, finish or close."""

    async def finish(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _write(self, writer: ReplyWriter, text: str, turn: Turn) -> Iterator[bytes]:
        if self.is_json:
            yield writer.whole([Delta(text)], turn)
        else:
            yield from (writer.chunk(Delta(word)) for word in re.findall(r"\s*\S+|\s+", text))
            yield writer.last_chunks(turn)


def _play(model: ModelConfig, request: dict[str, Any]) -> tuple[str, tuple[ToolCall, ...]]:
    said, steps_played, tools_by_call = "", 0, {}
    results = {call.name: "" for scene in model.script for step in scene.steps for call in step.calls}
    results["result"] = ""
    for message in request["messages"]:
        if message["role"] == "user":
            said, steps_played = text_of(message.get("content")), 0
        elif message["role"] == "assistant":
            steps_played += 1
            tools_by_call = _tools_by_call(message)
        elif message["role"] == "tool":
            tool = tools_by_call.get(str(message.get("tool_call_id")), "result")
            results["result"] = results[tool] = text_of(message.get("content"))

    for scene in model.script:
        if match := re.search(scene.when, said, re.IGNORECASE):
            placeholders = Placeholders(match.groupdict(""), results)
            step = scene.steps[steps_played] if steps_played < len(scene.steps) else MockStep(say="{result}")
            break
    else:
        return said, ()

    try:
        calls = tuple(
            ToolCall(
                f"call_{digest(request['messages'], position)[:24]}",
                call.name,
                json.encode(placeholders.fill(call.arguments)).decode(),
            )
            for position, call in enumerate(step.calls)
            if request.get("tool_choice") != "none"
        )
        return placeholders.fill_text(step.say), calls
    except MissingFieldError as missing:
        # Going on would report a success that never was.
        return str(missing), ()


def _tools_by_call(message: dict[str, Any]) -> dict[str, str]:
    """A relayed request is as its client wrote it, so it may hold anything here."""
    tools = {}
    for call in calls if isinstance(calls := message.get("tool_calls"), list) else ():
        match call:
            case {"id": str(call_id), "function": {"name": str(name)}}:
                tools[call_id] = name
    return tools
