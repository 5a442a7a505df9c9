"""The contents of a message, between this API's parts and the common ones."""

from typing import Any

from msgspec.structs import replace

from wispgate.core.messages import Message
from wispgate.wire import json
from wispgate.wire.fields import Fields, Losses
from wispgate.wire.responses.calls import RESULT_FIELDS
from wispgate.wire.responses.conversation import SETTINGS, unknown_item

_COMMON_ITEMS = ("message", "function_call", "reasoning", "additional_tools", "agent_message")
# What a search found is in the answer that follows it, and not in its item.
_HINT_ITEMS = ("web_search_call",)
_FILE_FIELDS = ("filename", "file_data", "file_id", "file_url")
_HINTS = ("cache_control", "prompt_cache_breakpoint", "detail", "annotations", "logprobs")


def common_message(message: Message, losses: Losses) -> Message:
    for kind in (block["type"] for block in message.blocks):
        if kind == "item_reference":
            raise unknown_item()
        if kind not in _COMMON_ITEMS:
            (losses.hint if kind in _HINT_ITEMS else losses.add)(f"input.type={kind}")
    left = Fields(message.opaque, "input")
    has_failed = message.role == "tool" and left.some(*RESULT_FIELDS).get("status") == "failed"
    losses.leave(left, hints=("name", "namespace", "phase"))
    role, content = message.role, message.content
    match message.blocks:
        case [{"type": "message" | "agent_message"} as item] if role == "function":
            role, content = "user", Fields(item, "input").take("content", str | list)
        case [{"type": kind}] if role == "function" or kind in SETTINGS:
            role = "assistant"  # An empty turn, which no provider is sent.
    if isinstance(content, list):
        content = [part for each in content if (part := _common_part(Fields(each, "content"), losses))]
    calls = tuple(replace(call, opaque={}) for call in message.calls)
    opaque = {"is_error": True} if has_failed else {}
    return replace(message, role=role, content=content, calls=calls, opaque=opaque, blocks=())


def own_message(message: Message, losses: Losses) -> Message:
    content = message.content
    if isinstance(content, list):
        content = [part for each in content if (part := _own_part(Fields(each, "content"), losses))]
        content = (
            "".join(part.get("text", "") for part in content) if message.role == "assistant" else content
        )
    if message.opaque.get("is_error"):
        content = json.encode({"error": message.text}).decode()
    return replace(message, content=content, opaque={})


def _common_part(part: Fields, losses: Losses) -> dict[str, Any] | None:
    kind = part.need("type", str)
    common: dict[str, Any]
    part.ignore(detail="auto")
    if part.rest.get("detail") == "original":
        part.rest["detail"] = "high"  # The most that chat has.
    if kind in ("input_text", "output_text"):
        common = {"type": "text", "text": part.need("text", str)}
    elif kind == "encrypted_content":
        # Codex's agents message each other in this. Only OpenAI's models encrypt it.
        common = {"type": "text", "text": part.need(kind, str)}
    elif kind == "input_image" and "image_url" in part.rest:
        common = {
            "type": "image_url",
            "image_url": {"url": part.need("image_url", str)} | part.some("detail"),
        }
    elif kind == "input_file":
        common = {"type": "file", "file": part.some(*_FILE_FIELDS)}
    else:
        losses.add("content.file_id" if "file_id" in part.rest else f"content.type={kind}")
        return None
    losses.leave(part, hints=_HINTS)
    return common


def _own_part(part: Fields, losses: Losses) -> dict[str, Any] | None:
    kind = part.need("type", str)
    own: dict[str, Any]
    if kind in ("text", "refusal"):
        own = {"type": "input_text", "text": part.need(kind, str)}
    elif kind == "image_url":
        image = part.inner("image_url")
        own = {
            "type": "input_image",
            "image_url": image.need("url", str),
            "detail": image.take("detail", str, "auto"),
        }
    elif kind == "file":
        own = {"type": "input_file"} | part.inner("file").some(*_FILE_FIELDS)
    else:
        losses.add(f"content.type={kind}")
        return None
    own |= part.some("prompt_cache_breakpoint")
    losses.leave(part, hints=_HINTS)
    return own
