"""Implements `provider: mock`, a model that plays a script from the config and needs no network."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from wispgate.config import MockStep, ModelConfig
from wispgate.core.ids import digest
from wispgate.core.messages import Delta, Prompt, ToolCall, Turn, extract_text
from wispgate.core.usage import Usage
from wispgate.wire import json
from wispgate.wire.chat.client_response import ChatWriter
from wispgate.wire.fields import parse_raw


class MockRequest:
    """A `ProviderRequest` that answers in chat's wire format, so all that follows runs as for a real one."""

    is_sent = True
    status = 200

    def __init__(self, model: ModelConfig, body: bytes) -> None:
        request = parse_raw(msgspec.Raw(body))
        text, calls = _play_script(model, request)
        usage = Usage(len(body) // 4, max(1, (len(text) + sum(len(c.arguments) for c in calls)) // 4))
        turn = Turn(calls, "tool_calls" if calls else "stop", usage)
        cap = request.get("max_tokens") or usage.output
        if usage.output > cap:
            text = text[: 4 * cap]
            turn = Turn((), "length", Usage(usage.input, cap))
        self.is_json = not request.get("stream")
        prompt = Prompt(model=model.model, stream=not self.is_json, fields={}, wants_usage=True)
        self._pieces = self._write(ChatWriter(digest(body), prompt), text, turn)

    async def read(self) -> bytes:
        return next(self._pieces, b"")

    async def open(self) -> None:
        """There is no connection to open, finish or close."""

    async def finish(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _write(self, writer: ChatWriter, text: str, turn: Turn) -> Iterator[bytes]:
        if self.is_json:
            yield writer.write_body([Delta(text)], turn)
        else:
            yield from (writer.write_delta(Delta(word)) for word in re.findall(r"\s*\S+|\s+", text))
            yield writer.write_end(turn)


def _play_script(model: ModelConfig, request: dict[str, Any]) -> tuple[str, tuple[ToolCall, ...]]:
    """Return the text and tool calls of the script's next step. If no scene matches, echo the user."""
    user_text = ""
    steps_played = 0
    tools_by_call = {}
    results = {call.name: "" for scene in model.script for step in scene.steps for call in step.calls}
    results["result"] = ""
    for message in request["messages"]:
        if message["role"] == "user":
            user_text = extract_text(message.get("content"))
            steps_played = 0
        elif message["role"] == "assistant":
            steps_played += 1
            tools_by_call = _tools_by_call(message)
        elif message["role"] == "tool":
            tool = tools_by_call.get(str(message.get("tool_call_id")), "result")
            results["result"] = results[tool] = extract_text(message.get("content"))

    for scene in model.script:
        if match := re.search(scene.when, user_text, re.IGNORECASE):
            placeholders = Placeholders(match.groupdict(""), results)
            step = scene.steps[steps_played] if steps_played < len(scene.steps) else MockStep(say="{result}")
            break
    else:
        return user_text, ()

    try:
        calls = tuple(
            ToolCall(
                f"call_{digest(request['messages'], position)[:24]}",
                call.name,
                json.encode(placeholders.fill(call.arguments, _parameters_for(call.name, request))).decode(),
            )
            for position, call in enumerate(step.calls)
            if request.get("tool_choice") != "none"
        )
        return placeholders.fill_text(step.say), calls
    except MissingFieldError as missing:
        # Going on would report a success that never was.
        return str(missing), ()


def _tools_by_call(message: dict[str, Any]) -> dict[str, str]:
    """Map call ids to tool names. A relayed request is as its client wrote it, so it may hold anything."""
    tools = {}
    calls = message.get("tool_calls")
    for call in calls if isinstance(calls, list) else ():
        match call:
            case {"id": str(call_id), "function": {"name": str(name)}}:
                tools[call_id] = name
    return tools


@dataclass(frozen=True, slots=True)
class _Schema:
    """The JSON Schemas that may apply to one value. They may be a client's, so they may hold anything."""

    root: Any
    candidates: list[Any]

    @property
    def types(self) -> set[str]:
        declared = (schema.get("type") for schema in self._expand())
        names = (name for item in declared for name in (item if isinstance(item, list) else [item]))
        return {name for name in names if isinstance(name, str)}

    def at(self, *path: str) -> "_Schema":
        return _Schema(self.root, [_member_at(schema, path) for schema in self._expand()])

    def _expand(self) -> Iterable[dict[str, Any]]:
        """Follow unions and local references, which may form a cycle."""
        found: dict[int, dict[str, Any]] = {}
        pending = list(self.candidates)
        while pending:
            schema = pending.pop()
            if isinstance(schema, dict) and id(schema) not in found:
                found[id(schema)] = schema
                for keyword in ("anyOf", "oneOf", "allOf"):
                    pending += schema[keyword] if isinstance(schema.get(keyword), list) else []
                if str(schema.get("$ref")).startswith("#/"):
                    pending.append(_member_at(self.root, schema["$ref"].split("/")[1:]))
        return found.values()


def _member_at(value: Any, path: Iterable[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _parameters_for(name: str, request: dict[str, Any]) -> _Schema:
    tools = request.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if _member_at(tool, ("function", "name")) == name:
            parameters = tool["function"].get("parameters")
            return _Schema(parameters, [parameters])
    return _Schema(None, [])


_PLACEHOLDER = re.compile(r"\{([\w-]+)((?:\.\w+)*)\}")
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?")
_POSITION = re.compile(r"[0-9]{1,9}")
_ANY_DECODER = msgspec.json.Decoder()
_MAX_DEPTH = 128


class MissingFieldError(Exception):
    """A placeholder names a field that no result has. The model says this error in place of the step."""


@dataclass(frozen=True, slots=True)
class Placeholders:
    """Fills in what stands between braces in a script: the groups of `when`, and tools' results."""

    groups: Mapping[str, str]
    results: Mapping[str, str]
    """The latest result of each tool, by its name, and the latest of all as `result`."""

    def fill(self, value: Any, schema: _Schema) -> Any:
        """Fill in a JSON value. A string that is one placeholder alone takes its declared type, if any."""
        if isinstance(value, dict):
            return {name: self.fill(item, schema.at("properties", name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item, schema.at("items")) for item in value]
        if not isinstance(value, str):
            return value
        alone = _PLACEHOLDER.fullmatch(value)
        if not alone:
            return self.fill_text(value)
        found = self._look_up(alone)
        if schema.types:
            return _as_declared(found, schema)
        return msgspec.json.decode(found) if not alone[2] and _NUMBER.fullmatch(found) else found

    def fill_text(self, text: str) -> str:
        return _PLACEHOLDER.sub(lambda match: _as_text(self._look_up(match)), text)

    def _look_up(self, placeholder: re.Match[str]) -> Any:
        name, path = placeholder.groups()
        if not path:
            return self.groups.get(name, self.results["result"] if name == "result" else placeholder[0])
        if name not in self.results:
            return placeholder[0]
        try:
            result = json.decode(self.results[name].encode(), _ANY_DECODER, max_depth=_MAX_DEPTH)
        except ValueError:
            result = None
        try:
            return _field_at(result, path.split(".")[1:])
        except LookupError:
            error = result.get("error") if isinstance(result, dict) else None
            raise MissingFieldError(_as_text(error or f"I need {name}{path}, and have none yet.")) from None


def _field_at(value: Any, path: list[str]) -> Any:
    if not path:
        return value
    if isinstance(value, dict):
        return _field_at(value[path[0]], path[1:])
    if not isinstance(value, list):
        raise LookupError
    if _POSITION.fullmatch(path[0]):
        return _field_at(value[int(path[0])], path[1:])
    return [_field_at(item, path) for item in value]


def _as_declared(value: Any, schema: _Schema) -> Any:
    """Convert between text and a number or boolean, as the schema asks. Leave what can't be converted."""
    if isinstance(value, list):
        items = schema.at("items")
        return [_as_declared(item, items) for item in value]
    if value is None or isinstance(value, dict):
        return value
    text = _as_text(value)
    types = schema.types
    is_number = _NUMBER.fullmatch(text) and ("number" in types or ("integer" in types and "." not in text))
    if is_number or ("boolean" in types and text in ("true", "false")):
        return msgspec.json.decode(text)
    return text if "string" in types else value


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(f"• {_as_text(item)}" for item in value) or "(none)"
    return value if isinstance(value, str) else json.encode(value).decode()
