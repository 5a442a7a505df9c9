"""Holds what both directions share: items' text, content parts and their common form, and like fields."""

from typing import Any

from wispgate.core.errors import GatewayError
from wispgate.core.messages import Block, extract_text
from wispgate.wire.fields import DroppedFields, FieldReader

SAME_AS_CHAT = ("model", "stream", "temperature", "top_p", "user")
# Chat has these too, but only OpenAI knows them.
OPENAI_ONLY = (
    "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "safety_identifier", "service_tier",
)  # fmt: skip
FUNCTION_FIELDS = ("name", "description", "parameters", "strict")
CALL_PLACEHOLDER: Block = {"type": "function_call"}
"""Keeps a call's place among a turn's items."""
SETTINGS_ITEMS = ("additional_tools", "configuration_update")
"""The items that change the request's settings, and say nothing to the model."""
_FILE_FIELDS = ("filename", "file_data", "file_id", "file_url")
_PART_HINTS = ("cache_control", "prompt_cache_breakpoint", "detail", "annotations", "logprobs")


def read_text(content: str | list[Any] | None) -> str:
    refusals = (part.get("refusal") for part in content or () if isinstance(part, dict))
    return extract_text(content) + "".join(refusal for refusal in refusals if isinstance(refusal, str))


def read_reasoning(item: Block) -> str:
    candidates = (item.get("summary"), item.get("content"))
    parts = next((value for value in candidates if isinstance(value, list) and value), [])
    return "\n\n".join(extract_text([part]) for part in parts)


def unknown_item_error() -> GatewayError:
    message = "An `item_reference` names no item that the gateway still has. Send the item itself."
    return GatewayError(404, "item_not_found", message, param="input")


def to_common_part(part: FieldReader, dropped: DroppedFields) -> dict[str, Any] | None:
    kind = part.require("type", str)
    common: dict[str, Any]
    part.ignore_defaults(detail="auto")
    if part.remaining.get("detail") == "original":
        part.remaining["detail"] = "high"  # The most that chat has.
    if kind in ("input_text", "output_text"):
        common = {"type": "text", "text": part.require("text", str)}
    elif kind == "encrypted_content":
        # Codex's agents message each other in this. Only OpenAI's models encrypt it.
        common = {"type": "text", "text": part.require(kind, str)}
    elif kind == "input_image" and "image_url" in part.remaining:
        common = {
            "type": "image_url",
            "image_url": {"url": part.require("image_url", str)} | part.take_present("detail"),
        }
    elif kind == "input_file":
        common = {"type": "file", "file": part.take_present(*_FILE_FIELDS)}
    else:
        dropped.add("content.file_id" if "file_id" in part.remaining else f"content.type={kind}")
        return None
    dropped.add_remaining(part, hints=_PART_HINTS)
    return common


def from_common_part(part: FieldReader, dropped: DroppedFields) -> dict[str, Any] | None:
    kind = part.require("type", str)
    native: dict[str, Any]
    if kind in ("text", "refusal"):
        native = {"type": "input_text", "text": part.require(kind, str)}
    elif kind == "image_url":
        image = part.take_object("image_url")
        native = {
            "type": "input_image",
            "image_url": image.require("url", str),
            "detail": image.take("detail", str, "auto"),
        }
    elif kind == "file":
        native = {"type": "input_file"} | part.take_object("file").take_present(*_FILE_FIELDS)
    else:
        dropped.add(f"content.type={kind}")
        return None
    native |= part.take_present("prompt_cache_breakpoint")
    dropped.add_remaining(part, hints=_PART_HINTS)
    return native
