"""The contents of a message, between this API's blocks and the common parts."""

import re
from typing import Any

from msgspec.structs import replace

from wispgate.core.messages import Block, Message
from wispgate.wire.fields import Fields, Losses, present

_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^;,]+)*;base64,")
_COMMON_IN_A_TURN = ("text", "tool_use", "thinking", "redacted_thinking")
# A system message's `output_config` is its turn's effort, which the request's own repeats.
_MESSAGE_HINTS = ("cache_control", "output_config", "clear_at")
# The other APIs are offered deferred tools from the start, so these blocks only need to be told.
_TOOL_CHANGES = {
    "tool_reference": "The tool {} can now be called.",
    "tool_addition": "The tool {} can now be called.",
    "tool_removal": "The tool {} is no longer available. Do not call it.",
}


def common_message(message: Message, losses: Losses) -> Message:
    for block in message.blocks:
        if block["type"] not in _COMMON_IN_A_TURN:
            losses.add(f"content.type={block['type']}")
        elif "cache_control" in block:
            losses.hint("content.cache_control")
    left = Fields(message.opaque, "content" if message.role == "tool" else "messages")
    failed = left.some("is_error")
    losses.leave(left, hints=_MESSAGE_HINTS)
    calls = tuple(replace(call, opaque={}) for call in message.calls)
    return replace(
        message, content=_common_content(message.content, losses), calls=calls, opaque=failed, blocks=()
    )


def own_message(message: Message, losses: Losses) -> Message:
    content = message.content
    if isinstance(content, list):
        content = [block for part in content if (block := _own_block(Fields(part, "content"), losses))]
    # A role that this API lacks, which marks what goes into `system`.
    return replace(message, role="developer" if message.role == "system" else message.role, content=content)


def _common_content(content: str | list[Any] | None, losses: Losses) -> str | list[Any] | None:
    if not isinstance(content, list):
        return content
    return [part for block in content if (part := _common_part(Fields(block, "content"), losses))]


def _common_part(block: Fields, losses: Losses) -> dict[str, Any] | None:
    kind = block.need("type", str)
    source = block.inner("source") if kind in ("image", "document") else Fields({})
    if kind in ("tool_addition", "tool_removal"):
        source = block.inner("tool")
    part: dict[str, Any]
    match kind, source.take("type"):
        case "tool_reference", None:
            part = {"type": "text", "text": _TOOL_CHANGES[kind].format(block.need("tool_name", str))}
        case "tool_addition" | "tool_removal", "tool_reference":
            part = {"type": "text", "text": _TOOL_CHANGES[kind].format(source.need("name", str))}
        case "text", None:
            part = {"type": "text", "text": block.need("text", str)}
        case "image", "base64" | "url":
            part = {"type": "image_url", "image_url": {"url": source.take("url", str) or _data_url(source)}}
        case "document", "base64":
            name = block.take("title", str, "document.pdf")
            part = {"type": "file", "file": {"filename": name, "file_data": _data_url(source)}}
        case "document", "url":
            part = {"type": "file", "file": {"file_url": source.need("url", str)}}
        case "document", "text":
            said = (block.take("title", str), block.take("context", str), source.need("data", str))
            part = {"type": "text", "text": "\n\n".join(filter(None, said))}
        case _, origin:
            losses.add(f"content.type={kind}" + (f".{origin}" if origin else ""))
            return None
    block.ignore(citations={"enabled": False})
    losses.leave(block, hints=("cache_control", "title"))
    return part


def _own_block(part: Fields, losses: Losses) -> Block | None:
    block: Block | None = None
    kind = part.need("type", str)
    if kind in ("text", "refusal"):
        block = {"type": "text", "text": part.need(kind, str)}
    elif kind == "image_url":
        image = part.inner("image_url")
        block = {"type": "image", "source": _source(image.need("url", str))}
        image.ignore(detail="auto")
        losses.leave(image, hints=("detail",))
    elif kind == "file":
        file = part.inner("file")
        title, url = file.take("filename", str), file.take("file_data", str) or file.take("file_url", str)
        block = present(type="document", source=_source(url), title=title) if url else None
        losses.leave(file)
    else:
        losses.add(f"content.type={kind}")
        return None
    marks = part.some("cache_control")
    losses.leave(part, hints=("prompt_cache_breakpoint",))
    return block and block | marks


def _data_url(source: Fields) -> str:
    return f"data:{source.need('media_type', str)};base64,{source.need('data', str)}"


def _source(url: str) -> dict[str, str]:
    if head := _DATA_URL.match(url):
        return {"type": "base64", "media_type": head[1], "data": url[head.end() :]}
    return {"type": "url", "url": url}
