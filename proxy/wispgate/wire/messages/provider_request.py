"""Writes a request for a Messages provider."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from msgspec.structs import replace

from wispgate.core.errors import bad_request
from wispgate.core.messages import THINKING_BLOCKS, Block, Message, Prompt
from wispgate.wire import caching, json
from wispgate.wire.fields import DroppedFields, FieldReader, JsonObject, get_field, parse_raw, without_none
from wispgate.wire.history import fit_call_id
from wispgate.wire.messages.blocks import CALL_PLACEHOLDER, COMMON_TOOL_CHOICES, SAME_AS_CHAT, encode_call
from wispgate.wire.messages.provider_response import MessagesReader
from wispgate.wire.messages.thinking import budget_within, fit_thinking
from wispgate.wire.provider_api import ProviderApi, Target, translate_content

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_UNSIGNED = re.compile(rb'"signature"\s*:\s*""')
_MAX_CACHE_MARKS = 4
_TOOL_CHOICES = {common: native for native, common in COMMON_TOOL_CHOICES.items()}
_TRANSLATABLE_BLOCKS = ("text", "tool_use", "thinking", "redacted_thinking")
# A system message's `output_config` is its turn's effort, which the request's own repeats.
_MESSAGE_HINTS = ("cache_control", "output_config", "clear_at")
_DATA_URL = re.compile(r"data:([^;,]+)(?:;[^;,]+)*;base64,")
# The other APIs are offered deferred tools from the start, so these blocks only need describing.
_TOOL_CHANGES = {
    "tool_reference": "The tool {} can now be called.",
    "tool_addition": "The tool {} can now be called.",
    "tool_removal": "The tool {} is no longer available. Do not call it.",
}


class MessagesProviderApi(ProviderApi):
    name = "messages"
    reader_type = MessagesReader
    path = "/messages"
    count_tokens_path = "/messages/count_tokens"
    effort_field = "output_config.effort"
    cap_fields = ("max_tokens",)
    body_depends_on_cap = True
    has_system_field = True
    is_openai_style = False
    reports_usage_at_start = True

    def needs_rewriting(self, prompt: Prompt, has_aliases: bool) -> bool:
        """Also rewrite if there is unsigned thinking, from another provider, which Anthropic would refuse."""
        return has_aliases or bool(_UNSIGNED.search(prompt.fields["messages"]))

    def from_common_fields(self, fields: FieldReader, target: Target, dropped: DroppedFields) -> JsonObject:
        caps = fields.take_present("max_tokens", "max_completion_tokens")
        # LiteLLM lets a chat request carry Anthropic's own fields.
        native = fields.take_present(*SAME_AS_CHAT, "top_k", "thinking", "cache_control")
        stop = fields.take("stop", str | list)
        user = fields.take("safety_identifier", default=fields.take("user"))
        fields.take_present("stream_options")
        fields.ignore_defaults(service_tier="auto", response_format={"type": "text"})
        native |= without_none(
            max_tokens=min(caps.values(), default=None),
            stop_sequences=[stop] if isinstance(stop, str) else stop,
            metadata=user and {"user_id": user},
            tools=fields.take_tools(_from_common_tool, dropped) or None,
            tool_choice=_from_common_choice(fields, dropped),
        )
        output = fields.take("output_config", dict, {})
        output = output | _from_common_format(fields.take_object("response_format"), dropped)
        effort = fields.take("reasoning_effort", str)
        if effort == "none" and target.profile.reasons_by_default:
            native.setdefault("thinking", {"type": "disabled"})
        elif effort and effort != "none" and "thinking" not in native:
            if "adaptive" not in (target.profile.thinking_types or ["adaptive"]):
                native["thinking"] = {"type": "enabled", "budget_tokens": budget_within(target.cap, effort)}
            else:
                display = "summarized" if target.shows_reasoning else None
                native["thinking"] = without_none(type="adaptive", display=display)
                output["effort"] = "low" if effort == "minimal" else effort
        return native | without_none(output_config=output or None)

    def to_common_message(self, message: Message, dropped: DroppedFields) -> Message:
        for block in message.blocks:
            if block["type"] not in _TRANSLATABLE_BLOCKS:
                dropped.add(f"content.type={block['type']}")
            elif "cache_control" in block:
                dropped.add_hint("content.cache_control")
        extra = FieldReader(message.opaque, "content" if message.role == "tool" else "messages")
        failed = extra.take_present("is_error")
        dropped.add_remaining(extra, hints=_MESSAGE_HINTS)
        calls = tuple(replace(call, opaque={}) for call in message.calls)
        content = translate_content(message.content, _to_common_part, dropped)
        return replace(message, content=content, calls=calls, opaque=failed, blocks=())

    def from_common_message(self, message: Message, dropped: DroppedFields) -> Message:
        content = translate_content(message.content, _from_common_part, dropped)
        # A role that this API lacks, which marks what goes into `system`.
        role = "developer" if message.role == "system" else message.role
        return replace(message, role=role, content=content)

    def write_conversation(self, fields: JsonObject, messages: list[Message], target: Target) -> None:
        _check_argument_size(messages)
        turns: list[JsonObject] = []
        system: list[Block] = []
        for message in messages:
            role = "user" if message.role == "tool" else message.role
            blocks = _write_blocks(message)
            if role == "developer":
                system += blocks
            elif blocks and turns and turns[-1]["role"] == role:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks, **({} if message.call_id else message.opaque)})
        for before, turn in pairwise(turns):
            if turn["role"] == "user":
                _put_results_first(turn["content"], before["content"])
        if system:
            fields["system"] = _as_blocks(fields.get("system")) + system
        fields["messages"] = turns
        _limit_cache_marks(fields)

    def fit_request(self, fields: JsonObject, prompt: Prompt, target: Target, dropped: DroppedFields) -> None:
        fields.setdefault("max_tokens", target.cap)
        fit_thinking(fields, prompt, target, dropped)
        is_forced = get_field(fields, "tool_choice.type") in ("any", "tool")
        if is_forced and prompt.api != "messages" and get_field(fields, "thinking.type") == "enabled":
            message = (
                f"The provider of {prompt.model!r} can't be made to call a tool while it thinks. "
                "Set `tool_choice` to `auto`, or ask for no reasoning."
            )
            raise bad_request(message, "tool_choice")

    def _mark_cache_breakpoints(self, fields: JsonObject) -> None:
        if tools := parse_raw(fields.get("tools")):
            fields["tools"] = caching.with_last_marked(tools)
        caching.mark_conversation(fields)

    def tool_references(self, fields: JsonObject) -> Iterator[Any]:
        yield from (*fields["tools"], fields.get("tool_choice"))
        for turn in fields["messages"]:
            yield from (block for block in turn["content"] if block["type"] == "tool_use")

    def headers_for(self, fields: JsonObject, target: Target) -> dict[str, str]:
        return {"anthropic-beta": _BINDING_BETA} if get_field(fields, "thinking.block_binding") else {}

    def hosted_tools_in(self, message: Message) -> Iterator[str]:
        for block in (*message.blocks, *(message.content if isinstance(message.content, list) else ())):
            match block:
                case {"type": "tool_addition", "tool": {"type": "tool_reference"}}:
                    pass
                case {"type": "tool_addition"}:
                    yield "tool_addition"


def _from_common_tool(tool: FieldReader, dropped: DroppedFields) -> JsonObject | None:
    if not dropped.accept_tool_type(tool, "function", default="function"):
        return None
    function = tool.take_object("function")
    function.ignore_defaults(strict=False, description="")
    schema = {"type": "object"} | function.take("parameters", dict, {})
    native = function.take_present("name", "description", "strict") | {"input_schema": schema}
    native |= tool.take_present("cache_control")
    dropped.add_remaining(function)
    dropped.add_remaining(tool)
    return native


def _from_common_choice(fields: FieldReader, dropped: DroppedFields) -> JsonObject | None:
    is_serial = fields.take("parallel_tool_calls") is False
    match fields.take("tool_choice", default="auto" if is_serial else None):
        case None:
            return None
        case str(name) if name in _TOOL_CHOICES:
            choice: JsonObject = {"type": _TOOL_CHOICES[name]}
        case {"function": {"name": str(name)}}:
            choice = {"type": "tool", "name": name}
        case _:
            dropped.add("tool_choice")
            return None
    return choice | {"disable_parallel_tool_use": True} if is_serial and choice["type"] != "none" else choice


def _from_common_format(wanted: FieldReader, dropped: DroppedFields) -> JsonObject:
    if (kind := wanted.take("type")) == "json_schema":
        named = wanted.take_object("json_schema")
        schema = without_none(description=named.take("description")) | named.require("schema", dict)
        return {"format": {"type": "json_schema", "schema": schema}}
    if kind:
        dropped.add(f"response_format.type={kind}")
    return {}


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


def _from_common_part(part: FieldReader, dropped: DroppedFields) -> Block | None:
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


def _check_argument_size(messages: list[Message]) -> None:
    """Refuse calls whose arguments, which came as text, hold too many values to be parsed into objects."""
    arguments = [call.arguments for message in messages for call in message.calls]
    if sum(map(len, arguments)) > json.MAX_VALUES:
        try:
            json.check_value_count(text.encode(errors="replace") for text in arguments)
        except ValueError as error:
            raise bad_request(f"The JSON in the tool calls is too large: {error}.", "messages") from None


def _write_blocks(message: Message) -> list[Block]:
    if message.role == "tool":
        content = _as_blocks(message.content) if isinstance(message.content, list) else message.content
        result = {"type": "tool_result", "tool_use_id": fit_call_id(message.call_id or "")}
        return [message.opaque | result | ({"content": content} if content else {})]
    calls = iter(map(encode_call, message.calls))
    blocks = (next(calls, None) if item == CALL_PLACEHOLDER else item for item in message.blocks)
    content = [*filter(None, blocks)] if message.blocks else message.content
    return _move_trailing_thinking([*_as_blocks(content), *calls])


def _move_trailing_thinking(blocks: list[Block]) -> list[Block]:
    """Move thinking from a turn's end, where Anthropic refuses it, to its start. Alone, it is left out.

    Stop leaves such turns, and so does a reply of ours to a client that didn't ask for thinking.
    """
    end = len(blocks)
    while end and blocks[end - 1]["type"] in THINKING_BLOCKS:
        end -= 1
    return blocks[end:] + blocks[:end] if end else []


def _as_blocks(content: str | list[Any] | None) -> list[Block]:
    parts = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
    return [block for part in parts if not _would_be_refused(block := FieldReader(part, "content").remaining)]


def _would_be_refused(block: Block) -> bool:
    match block.get("type"):
        case "text":
            return not str(block.get("text", "")).strip()
        case "thinking":
            return not block.get("signature")
    return "type" not in block


def _put_results_first(blocks: list[Block], calls: list[Block]) -> None:
    order = {block["id"]: index for index, block in enumerate(calls) if block["type"] == "tool_use"}
    blocks.sort(key=lambda block: order.get(str(block.get("tool_use_id")), len(calls)))


def _nested_blocks(block: Block) -> list[Block]:
    content = block.get("content")
    return content if block["type"] == "tool_result" and isinstance(content, list) else []


def _limit_cache_marks(fields: JsonObject) -> None:
    """Drop the oldest marks over the limit. A client moves its marks, but a run keeps earlier rounds' too."""
    lists = (item for name in ("tools", "system") if isinstance(item := fields.get(name), list))
    fixed = sum(bool(parent.get("cache_control")) for item in ([fields], *lists) for parent in item)
    blocks = (block for turn in fields["messages"] for block in turn["content"])
    marked = [item for block in blocks for item in (*_nested_blocks(block), block) if "cache_control" in item]
    for block in marked[: max(0, len(marked) + fixed - _MAX_CACHE_MARKS)]:
        del block["cache_control"]
