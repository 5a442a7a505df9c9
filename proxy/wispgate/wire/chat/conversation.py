"""Reads and writes messages in chat's format, which hooks and the gateway's own routes use too."""

from wispgate.core.errors import bad_request
from wispgate.core.messages import Message, ToolCall
from wispgate.wire import json
from wispgate.wire.fields import JsonObject

CAP_FIELDS = ("max_tokens", "max_completion_tokens")
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")


def read_conversation(fields: JsonObject) -> list[Message]:
    """Remove `messages` from a parsed request, and return them as ours."""
    return [_read_message(message) for message in fields.pop("messages")]


def encode_message(message: Message) -> JsonObject:
    fields = {**message.opaque, "role": message.role, "content": message.content}
    if message.calls:
        fields["tool_calls"] = [encode_call(call) for call in message.calls]
    if message.call_id is not None:
        fields["tool_call_id"] = message.call_id
    return fields


def encode_call(call: ToolCall) -> JsonObject:
    function = {"name": call.name, "arguments": call.arguments}
    return {**call.opaque, "id": call.id, "type": "function", "function": function}


def _read_message(fields: JsonObject) -> Message:
    return Message(
        role=fields.pop("role"),
        content=fields.pop("content", None),
        calls=tuple(_read_call(call) for call in fields.pop("tool_calls", None) or ()),
        call_id=fields.pop("tool_call_id", None),
        opaque={name: value for name, value in fields.items() if value is not None},
    )


def _read_call(fields: JsonObject) -> ToolCall:
    if not (function := fields.pop("function", None)):
        raise bad_request("Each of `tool_calls` needs a `function`.", "messages")
    arguments = function.get("arguments", "")
    text = arguments if isinstance(arguments, str) else json.encode(arguments).decode()
    opaque = {name: value for name, value in fields.items() if name not in ("id", "type", "index")}
    return ToolCall(fields["id"], function["name"], text, opaque)
