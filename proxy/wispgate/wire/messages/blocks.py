"""Holds what both directions share: content blocks and their common parts, and the fields like chat's."""

import re
from typing import Any

from wispgate.core.messages import Block, ToolCall
from wispgate.wire.fields import DroppedFields, FieldReader, without_none
from wispgate.wire.history import fit_call_id

SAME_AS_CHAT = ("model", "stream", "max_tokens", "temperature", "top_p")
COMMON_TOOL_CHOICES = {"auto": "auto", "none": "none", "any": "required"}
CALL_PLACEHOLDER: Block = {"type": "tool_use"}
"""Keeps a call's place among a turn's blocks."""
_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^;,]+)*;base64,")
# The other APIs are offered deferred tools from the start, so these blocks only need describing.
_TOOL_CHANGES = {
    "tool_reference": "The tool {} can now be called.",
    "tool_addition": "The tool {} can now be called.",
    "tool_removal": "The tool {} is no longer available. Do not call it.",
}


def blocks_to_keep(blocks: list[Block]) -> tuple[Block, ...]:
    """Return a turn's blocks, or none if its text and calls say all that they do."""
    is_plain = all(block is CALL_PLACEHOLDER or block.keys() == {"type", "text"} for block in blocks)
    return () if is_plain else tuple(blocks)


def encode_call(call: ToolCall) -> Block:
    return {
        **call.opaque,
        **CALL_PLACEHOLDER,
        "id": fit_call_id(call.id),
        "name": call.name,
        "input": call.as_object,
    }


def to_common_content(content: str | list[Any] | None, dropped: DroppedFields) -> str | list[Any] | None:
    if not isinstance(content, list):
        return content
    return [part for block in content if (part := _to_common_part(FieldReader(block, "content"), dropped))]


def _to_common_part(block: FieldReader, dropped: DroppedFields) -> dict[str, Any] | None:
    kind = block.require("type", str)
    source = block.take_object("source") if kind in ("image", "document") else FieldReader({})
    if kind in ("tool_addition", "tool_removal"):
        source = block.take_object("tool")
    part: dict[str, Any]
    match kind, source.take("type"):
        case "tool_reference", None:
            part = {"type": "text", "text": _TOOL_CHANGES[kind].format(block.require("tool_name", str))}
        case "tool_addition" | "tool_removal", "tool_reference":
            part = {"type": "text", "text": _TOOL_CHANGES[kind].format(source.require("name", str))}
        case "text", None:
            part = {"type": "text", "text": block.require("text", str)}
        case "image", "base64" | "url":
            part = {"type": "image_url", "image_url": {"url": source.take("url", str) or _data_url(source)}}
        case "document", "base64":
            name = block.take("title", str, "document.pdf")
            part = {"type": "file", "file": {"filename": name, "file_data": _data_url(source)}}
        case "document", "url":
            part = {"type": "file", "file": {"file_url": source.require("url", str)}}
        case "document", "text":
            texts = (block.take("title", str), block.take("context", str), source.require("data", str))
            part = {"type": "text", "text": "\n\n".join(filter(None, texts))}
        case _, origin:
            dropped.add(f"content.type={kind}" + (f".{origin}" if origin else ""))
            return None
    block.ignore_defaults(citations={"enabled": False})
    dropped.add_remaining(block, hints=("cache_control", "title"))
    return part


def from_common_part(part: FieldReader, dropped: DroppedFields) -> Block | None:
    block: Block | None = None
    kind = part.require("type", str)
    if kind in ("text", "refusal"):
        block = {"type": "text", "text": part.require(kind, str)}
    elif kind == "image_url":
        image = part.take_object("image_url")
        block = {"type": "image", "source": _source(image.require("url", str))}
        image.ignore_defaults(detail="auto")
        dropped.add_remaining(image, hints=("detail",))
    elif kind == "file":
        file = part.take_object("file")
        title = file.take("filename", str)
        url = file.take("file_data", str) or file.take("file_url", str)
        block = without_none(type="document", source=_source(url), title=title) if url else None
        dropped.add_remaining(file)
    else:
        dropped.add(f"content.type={kind}")
        return None
    marks = part.take_present("cache_control")
    dropped.add_remaining(part, hints=("prompt_cache_breakpoint",))
    return block and block | marks


def _data_url(source: FieldReader) -> str:
    return f"data:{source.require('media_type', str)};base64,{source.require('data', str)}"


def _source(url: str) -> dict[str, str]:
    if head := _DATA_URL.match(url):
        return {"type": "base64", "media_type": head[1], "data": url[head.end() :]}
    return {"type": "url", "url": url}
