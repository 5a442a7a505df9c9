"""Places the `cache_control` marks with which a run asks a provider to cache its prompt."""

from typing import Any

from wispgate.core.messages import THINKING_BLOCKS
from wispgate.wire.fields import JsonObject, parse_raw

CACHE_MARK = {"type": "ephemeral"}
_CLIENT_MARKS = frozenset({"cache_control", "prompt_cache_breakpoint"})
_NESTING_FIELDS = ("tools", "system", "messages", "input", "content")


def has_cache_marks(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(has_cache_marks, value))
    if not isinstance(value, dict):
        return False
    is_marked = any(value.get(name) for name in _CLIENT_MARKS)
    return is_marked or any(has_cache_marks(value.get(name)) for name in _NESTING_FIELDS)


def mark_conversation(fields: JsonObject) -> None:
    """Place three of Anthropic's four marks: on the system prompt, the last request's end, and this one's.

    The first, like the fourth on the tools, is shared by other conversations. The second is needed because
    a mark finds earlier cache entries only within 20 blocks, which one round of calls can exceed.
    """
    if system := parse_raw(fields.get("system")):
        fields["system"] = with_last_marked(_as_blocks(system))

    # Every message that may ever be marked is a list of blocks from the start, so that only the marks move.
    turns = fields["messages"] = [
        turn
        if turn["role"] == "assistant" or not turn["content"]
        else turn | {"content": _as_blocks(turn["content"])}
        for turn in fields["messages"]
    ]
    roles = [turn["role"] for turn in turns]
    system_end = next((index for index, role in enumerate(roles) if role not in ("system", "developer")), 0)
    system_end = 0 if system else system_end
    last_reply = max((index for index, role in enumerate(roles) if role == "assistant"), default=0)
    for end in {system_end, last_reply, len(turns)} - {0}:
        if isinstance(blocks := turns[end - 1]["content"], list):
            turns[end - 1] = turns[end - 1] | {"content": with_last_marked(blocks)}


def with_last_marked(blocks: list[JsonObject]) -> list[JsonObject]:
    for index in reversed(range(len(blocks))):
        block = blocks[index]
        is_blank = block.get("type") == "text" and not str(block.get("text", "")).strip()
        if not (block.get("type") in THINKING_BLOCKS or block.get("defer_loading") or is_blank):
            return [*blocks[:index], block | {"cache_control": CACHE_MARK}, *blocks[index + 1 :]]
    return blocks


def _as_blocks(content: str | list[JsonObject]) -> list[JsonObject]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
