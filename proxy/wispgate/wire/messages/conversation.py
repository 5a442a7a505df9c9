"""A Messages request's turns, to and from our messages."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from wispgate.core.messages import THINKING_BLOCKS, Block, Message, Prompt, ToolCall, text_of
from wispgate.wire import json
from wispgate.wire.codec import Object, Target
from wispgate.wire.fields import Fields
from wispgate.wire.names import fit_id

CALL: Block = {"type": "tool_use"}
"""Keeps a call's place among a turn's blocks."""

_UNSIGNED = re.compile(rb'"signature"\s*:\s*""')
_MOST_CACHE_MARKS = 4


def take(fields: Object) -> list[Message]:
    return [message for turn in fields.pop("messages") for message in _messages(Fields(turn, "messages"))]


def put(fields: Object, messages: list[Message], target: Target) -> None:
    turns: list[Object] = []
    system: list[Block] = []
    for message in messages:
        role, blocks = "user" if message.role == "tool" else message.role, _blocks(message)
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


def needs_rewriting(prompt: Prompt, has_aliases: bool) -> bool:
    """Anthropic would refuse another provider's thinking, which is unsigned."""
    return has_aliases or bool(_UNSIGNED.search(prompt.fields["messages"]))


def worth_keeping(blocks: list[Block]) -> tuple[Block, ...]:
    is_plain = all(block is CALL or block.keys() == {"type", "text"} for block in blocks)
    return () if is_plain else tuple(blocks)


def encode_call(call: ToolCall) -> Block:
    return {**call.opaque, **CALL, "id": fit_id(call.id), "name": call.name, "input": call.as_object}


def _messages(turn: Fields) -> Iterator[Message]:
    role, content = turn.need("role", str), turn.take("content")
    if isinstance(content, str):
        yield Message(role, content, api="messages", opaque=turn.rest)
    elif role == "assistant":
        yield _said(content, turn.rest)
    else:
        for block in (Fields(each, "tool_result") for each in content if each["type"] == "tool_result"):
            block.take("type")
            call_id, result = block.need("tool_use_id", str), block.take("content", str | list, "")
            yield Message("tool", result, call_id=call_id, api="messages", opaque=block.rest)
        if rest := [each for each in content if each["type"] != "tool_result"]:
            yield Message(role, rest, api="messages", opaque=turn.rest)


def _said(content: list[Block], opaque: Object) -> Message:
    calls = []
    for block in (Fields(each, "tool_use") for each in content if each["type"] == "tool_use"):
        block.take("type")
        arguments = json.encode(block.take("input", dict, {})).decode()
        calls.append(ToolCall(block.need("id", str), block.need("name", str), arguments, block.rest))
    thoughts = (each.get("thinking") for each in content if each["type"] == "thinking")
    # SDKs echo the fields that a block lacked, as nulls.
    blocks = [CALL if each["type"] == "tool_use" else Fields(each).rest for each in content]
    return Message(
        "assistant",
        text_of(content) or None,
        tuple(calls),
        opaque=opaque,
        api="messages",
        reasoning="".join(each for each in thoughts if isinstance(each, str)),
        blocks=worth_keeping(blocks),
    )


def _blocks(message: Message) -> list[Block]:
    if message.role == "tool":
        content = _as_blocks(message.content) if isinstance(message.content, list) else message.content
        result = {"type": "tool_result", "tool_use_id": fit_id(message.call_id or "")}
        return [message.opaque | result | ({"content": content} if content else {})]
    calls = iter(map(encode_call, message.calls))
    blocks = (next(calls, None) if each == CALL else each for each in message.blocks)
    return _ending_in_words(
        [*_as_blocks([*filter(None, blocks)] if message.blocks else message.content), *calls]
    )


def _ending_in_words(blocks: list[Block]) -> list[Block]:
    """Moves thinking from a turn's end, where Anthropic refuses it, to its start. Alone, it is left out.

    Stop leaves such turns, and so does a reply of ours to a client that didn't ask for thinking.
    """
    end = len(blocks)
    while end and blocks[end - 1]["type"] in THINKING_BLOCKS:
        end -= 1
    return blocks[end:] + blocks[:end] if end else []


def _as_blocks(content: str | list[Any] | None) -> list[Block]:
    parts = content if isinstance(content, list) else [{"type": "text", "text": content or ""}]
    return [block for part in parts if not _would_be_refused(block := Fields(part, "content").rest)]


def _would_be_refused(block: Block) -> bool:
    match block.get("type"):
        case "text":
            return not str(block.get("text", "")).strip()
        case "thinking":
            return not block.get("signature")
    return "type" not in block


def _put_results_first(blocks: list[Block], calls: list[Block]) -> None:
    order = {block["id"]: place for place, block in enumerate(calls) if block["type"] == "tool_use"}
    blocks.sort(key=lambda block: order.get(str(block.get("tool_use_id")), len(calls)))


def _inside(block: Block) -> list[Block]:
    return (
        block["content"] if block["type"] == "tool_result" and isinstance(block.get("content"), list) else []
    )


def _limit_cache_marks(fields: Object) -> None:
    """A client moves its marks with each request, while a run keeps those of its earlier rounds."""
    lists = (each for name in ("tools", "system") if isinstance(each := fields.get(name), list))
    fixed = sum(bool(holder.get("cache_control")) for each in ([fields], *lists) for holder in each)
    blocks = (block for turn in fields["messages"] for block in turn["content"])
    marked = [each for block in blocks for each in (*_inside(block), block) if "cache_control" in each]
    for block in marked[: max(0, len(marked) + fixed - _MOST_CACHE_MARKS)]:
        del block["cache_control"]
