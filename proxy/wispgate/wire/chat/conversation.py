"""A chat request's messages, to and from ours."""

from typing import Any

from msgspec.structs import replace

from wispgate.core.errors import bad_request
from wispgate.core.messages import Message, ToolCall
from wispgate.wire import json
from wispgate.wire.codec import Object, Target
from wispgate.wire.fields import Fields, Losses

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")


def take(fields: Object) -> list[Message]:
    return [_message(message) for message in fields.pop("messages")]


def common_message(message: Message, losses: Losses) -> Message:
    """Only what another API could have a place for."""
    left = Fields(message.opaque, "messages")
    left.some(*REASONING_FIELDS, *["name"] if message.role == "tool" else [])
    refusal, failed = left.take("refusal", str), left.some("is_error")
    content = message.content or refusal
    if message.role == "user" and (speaker := left.take("name", str)):
        content = _signed_by(speaker, content)
    for name in left.some("function_call", "audio"):
        losses.add(left.path(name))
    # An assistant's other fields are a provider's own remarks, echoed.
    losses.leave(left, hints=tuple(left.rest) if message.role == "assistant" else ("cache_control", "name"))
    if message.role == "function":
        losses.add("messages.role=function")
    calls = tuple(replace(call, opaque={}) for call in message.calls)
    role = "user" if message.role == "function" else message.role
    return replace(message, role=role, content=content, calls=calls, opaque=failed, blocks=())


def _signed_by(speaker: str, content: str | list[Any] | None) -> str | list[Any]:
    """Puts the speaker's name into the content, since only chat has a field for it."""
    if isinstance(content, list):
        return [{"type": "text", "text": f"{speaker}:"}, *content]
    return f"{speaker}: {content or ''}"


def own_message(message: Message, losses: Losses) -> Message:
    """Its `api` stays, for `put` to see."""
    parts = message.content if isinstance(message.content, list) else []
    if any("file_url" in part.get("file", ()) for part in parts):
        losses.add("file_url")
        return replace(message, content=[part for part in parts if "file_url" not in part.get("file", ())])
    if message.role != "tool" and parts and all(part["type"] == "text" for part in parts):
        # The form that every server takes.
        return replace(message, content="\n\n".join(part["text"] for part in parts))
    return message


def put(fields: Object, messages: list[Message], target: Target) -> None:
    written: list[Object] = []
    media: list[Any] = []
    for message in messages:
        if media and message.role != "tool":
            written.append({"role": "user", "content": media})
            media = []
        if message.role == "tool" and message.api != "chat":
            message, more = _as_text(message)
            media += more
        if message.role != "assistant" or message.content or message.calls or message.opaque:
            written.append(encode_message(message) | _reasoning(message, target))
    fields["messages"] = [*written, {"role": "user", "content": media}] if media else written


def encode_message(message: Message) -> Object:
    fields = {**message.opaque, "role": message.role, "content": message.content}
    if message.calls:
        fields["tool_calls"] = [encode_call(call) for call in message.calls]
    if message.call_id is not None:
        fields["tool_call_id"] = message.call_id
    return fields


def encode_call(call: ToolCall) -> Object:
    function = {"name": call.name, "arguments": call.arguments}
    return {**call.opaque, "id": call.id, "type": "function", "function": function}


def _reasoning(message: Message, target: Target) -> Object:
    wanted = target.profile.reasoning_back
    if wanted in ("reasoning", "reasoning_content"):
        return {wanted: message.reasoning} if message.reasoning and message.calls else {}
    return {"reasoning_details": message.blocks} if message.blocks else {}


def _as_text(result: Message) -> tuple[Message, list[Any]]:
    """The other APIs' results may hold images and be marked as failed. Chat's hold only text."""
    parts = result.content if isinstance(result.content, list) else []
    media = [part for part in parts if part["type"] != "text"]
    text = "\n".join(part["text"] for part in parts if part["type"] == "text") if parts else result.text
    if result.opaque.get("is_error"):
        text = json.encode({"error": text}).decode()
    return replace(result, content=text or ("See below." if media else ""), opaque={}), media


def _message(fields: Object) -> Message:
    return Message(
        role=fields.pop("role"),
        content=fields.pop("content", None),
        calls=tuple(_call(call) for call in fields.pop("tool_calls", None) or ()),
        call_id=fields.pop("tool_call_id", None),
        opaque={name: value for name, value in fields.items() if value is not None},
    )


def _call(fields: Object) -> ToolCall:
    if not (function := fields.pop("function", None)):
        raise bad_request("Each of `tool_calls` needs a `function`.", "messages")
    arguments = function.get("arguments", "")
    text = arguments if isinstance(arguments, str) else json.encode(arguments).decode()
    opaque = {name: value for name, value in fields.items() if name not in ("id", "type", "index")}
    return ToolCall(fields["id"], function["name"], text, opaque)
