"""Asks a provider to cache a run's prompt, unless the client has placed marks of its own."""

from typing import Any

from wispgate.core.messages import THINKING_BLOCKS
from wispgate.wire.codec import Object, Target
from wispgate.wire.fields import plain

_MARK = {"type": "ephemeral"}
_CLIENTS_MARKS = frozenset({"cache_control", "prompt_cache_breakpoint"})
_HOLDERS = ("tools", "system", "messages", "input", "content")


def ask_for_caching(fields: Object, target: Target) -> None:
    how = target.profile.caching
    if how == "prompt_cache_key" or (how == "x-grok-conv-id" and target.api != "chat"):
        fields.setdefault("prompt_cache_key", target.cache_key)
    elif how == "breakpoints" and not _has_marks(fields):
        if target.api == "responses":
            fields["cache_control"] = _MARK  # Its items take no marks, so the provider places one.
        else:
            _mark_breakpoints(fields, target)


def caching_headers(target: Target) -> dict[str, str]:
    is_wanted = target.cache_key and target.profile.caching == "x-grok-conv-id" and target.api == "chat"
    return {"x-grok-conv-id": target.cache_key} if is_wanted else {}


def _has_marks(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_has_marks, value))
    if not isinstance(value, dict):
        return False
    is_marked = any(value.get(name) for name in _CLIENTS_MARKS)
    return is_marked or any(_has_marks(value.get(name)) for name in _HOLDERS)


def _mark_breakpoints(fields: Object, target: Target) -> None:
    """Uses Anthropic's four marks: on the tools, the system prompt, the last request's end, and this one's.

    The first two are shared by other conversations. The third is needed because a mark finds earlier cache
    entries only within 20 blocks, which one round of calls can exceed.
    """
    if target.api == "messages" and (tools := plain(fields.get("tools"))):
        fields["tools"] = _with_last_marked(tools)
    if system := plain(fields.get("system")):
        fields["system"] = _with_last_marked(_as_blocks(system))

    # Every message that may ever be marked is a list of blocks from the start, so that only the marks move.
    turns = fields["messages"] = [
        turn
        if turn["role"] == "assistant" or not turn["content"]
        else turn | {"content": _as_blocks(turn["content"])}
        for turn in fields["messages"]
    ]
    roles = [turn["role"] for turn in turns]
    system_end = next((place for place, role in enumerate(roles) if role not in ("system", "developer")), 0)
    system_end = 0 if system else system_end
    last_reply = max((place for place, role in enumerate(roles) if role == "assistant"), default=0)
    for end in {system_end, last_reply, len(turns)} - {0}:
        if isinstance(blocks := turns[end - 1]["content"], list):
            turns[end - 1] = turns[end - 1] | {"content": _with_last_marked(blocks)}


def _as_blocks(content: str | list[Object]) -> list[Object]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _with_last_marked(blocks: list[Object]) -> list[Object]:
    for place in reversed(range(len(blocks))):
        block = blocks[place]
        is_blank = block.get("type") == "text" and not str(block.get("text", "")).strip()
        if not (block.get("type") in THINKING_BLOCKS or block.get("defer_loading") or is_blank):
            return [*blocks[:place], block | {"cache_control": _MARK}, *blocks[place + 1 :]]
    return blocks
