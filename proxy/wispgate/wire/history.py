"""Repairs conversations that providers would refuse, in any API."""

import re
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.ids import digest
from wispgate.core.messages import PARAGRAPH_BREAK, THINKING_BLOCKS, Message, ToolCall
from wispgate.core.profile import Profile
from wispgate.wire.provider_api import ProviderApi

SAFE_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NO_RESULT = Message(
    "tool", '{"error":"This call was interrupted before it gave a result."}', origin="gateway"
)
_CONTINUE = Message("user", "Continue.", origin="gateway")
_SYSTEM_ROLES = ("system", "developer")
_ONLY_REASONING = {"reasoning", "reasoning_content", "reasoning_details", "annotations"}
_EMPTY = (b"", b'""', b"null", b"[]")
_MAY_NEED_REPAIR = re.compile(
    rb'"(thinking"|redacted_thinking"|tool(_calls|_use|_result)?"|call_id"|content"\s*:\s*(""|null|\[\]))'
)


class _Entry(Struct, gc=False):
    """A message, item, block or call of any API, with only the fields that tie calls to results."""

    role: Any = None
    type: Any = None
    id: Any = None
    call_id: Any = None
    tool_call_id: Any = None
    tool_use_id: Any = None
    tool_calls: "list[_Entry] | None" = None
    content: msgspec.Raw = msgspec.Raw()


_decode_entries = msgspec.json.Decoder(list[_Entry]).decode


def repair(messages: list[Message], profile: Profile, api: ProviderApi) -> list[Message]:
    """Return a conversation that this model accepts. The same conversation is always repaired alike."""
    messages = _pair_calls([message for message in messages if not _is_empty_message(message)])
    if profile.system_messages != "anywhere":
        messages = _move_system_first(messages, profile, api)
    if not profile.prefill and _ends_with_assistant(messages):
        return [*messages, _CONTINUE]
    return messages


def needs_repair(conversation: Any, profile: Profile, api: ProviderApi) -> bool:
    """Tell from a request's raw `messages` or `input` whether `repair` has work to do.

    It spares nearly all relayed requests the cost of being parsed and written anew.
    """
    has_restrictions = profile.system_messages != "anywhere" or not profile.prefill
    raw = conversation if isinstance(conversation, msgspec.Raw) else msgspec.json.encode(conversation)
    if not (has_restrictions or _MAY_NEED_REPAIR.search(raw)):
        return False
    try:
        entries = _decode_entries(raw)
        if _has_misplaced_blocks(entries) or any(map(_is_empty_reply, entries)):
            return True
    except (msgspec.DecodeError, TypeError):
        return False  # A plain string, or something that the provider will have to judge.
    if not profile.prefill and entries and entries[-1].role == "assistant":
        return True
    if profile.system_messages == "anywhere":
        return False
    indexes = [index for index, entry in enumerate(entries) if entry.role in _SYSTEM_ROLES]
    allowed = 0 if api.has_system_field else 1 if profile.system_messages == "one" else len(indexes)
    return any(index >= allowed for index in indexes)


def fit_call_id(call_id: str, pattern: re.Pattern[str] = SAFE_NAME) -> str:
    """Return an id that fits the pattern, the same each time, so results and cached prompts still match."""
    if pattern.fullmatch(call_id):
        return call_id
    hashed = digest(call_id)
    return hashed if pattern.fullmatch(hashed) else hashed[:9]


def _is_empty_reply(entry: _Entry) -> bool:
    is_short = len(entry.content) <= 4
    return is_short and entry.role == "assistant" and not entry.tool_calls and bytes(entry.content) in _EMPTY


def _is_empty_message(message: Message) -> bool:
    """True for a reply that was stopped before its first word."""
    has_content = message.content or message.calls or message.blocks
    return message.role == "assistant" and not has_content and message.opaque.keys() <= _ONLY_REASONING


def _has_misplaced_blocks(entries: list[_Entry]) -> bool:
    """True if a call, a result or a thinking block is not where providers require it."""
    seen: set[Any] = set()
    unanswered: set[Any] = set()
    for entry in entries:
        has_blocks = bytes(memoryview(entry.content)[:1]) == b"["
        if not (unanswered or has_blocks or entry.tool_calls or entry.call_id or entry.role == "tool"):
            continue
        calls = [call.id for call in entry.tool_calls or ()]
        results = [entry.tool_call_id] if entry.role == "tool" else []
        if entry.call_id and str(entry.type).endswith("_call"):
            calls = [entry.call_id]
        elif entry.call_id and str(entry.type).endswith("_output"):
            results = [entry.call_id]
        elif has_blocks:
            blocks = _decode_entries(entry.content)
            if blocks and blocks[-1].type in THINKING_BLOCKS:
                return True  # It can't end a turn.
            calls += [block.id for block in blocks if block.type == "tool_use"]
            results += [block.tool_use_id for block in blocks if block.type == "tool_result"]
            if entry.role == "user" and results and blocks[len(results) - 1].type != "tool_result":
                return True  # Results must come first.
        for call_id in results:
            if call_id not in unanswered:
                return True
            unanswered.remove(call_id)
        # Responses has no messages to hold a turn together, so its assistant may speak between two calls.
        is_assistant_item = entry.role == "assistant" and entry.type == "message"
        is_next_turn = entry.role not in (None, "tool") and not is_assistant_item
        if unanswered and is_next_turn:
            return True
        for call_id in calls:
            if call_id in seen:
                return True
            seen.add(call_id)
            unanswered.add(call_id)
    return bool(unanswered)


@dataclass(slots=True)
class _Turn:
    """Any message but a result, with the results of its calls by the calls' positions."""

    message: Message
    calls: list[ToolCall]
    results: dict[int, Message] = field(default_factory=dict)


def _pair_calls(messages: list[Message]) -> list[Message]:
    """Put exactly one result straight after each call, and give each call an id of its own.

    Stop leaves calls without results, and some clients send results without their calls.
    """
    repaired: list[Message] = []
    used: set[str] = set()
    for turn in _group_turns(messages):
        for position, call in enumerate(turn.calls):
            if not call.id or call.id in used:
                turn.calls[position] = replace(call, id=f"call_{digest(call.id, len(used))[:24]}")
            used.add(turn.calls[position].id)
        repaired.append(replace(turn.message, calls=tuple(turn.calls)) if turn.calls else turn.message)
        for position in dict.fromkeys([*turn.results, *range(len(turn.calls))]):
            repaired.append(replace(turn.results.get(position, _NO_RESULT), call_id=turn.calls[position].id))
    return repaired


def _group_turns(messages: list[Message]) -> list[_Turn]:
    turns: list[_Turn] = []
    unanswered: dict[str | None, list[tuple[_Turn, int]]] = {}
    for message in messages:
        if message.role != "tool":
            turn = _Turn(message, list(message.calls))
            turns.append(turn)
            # Where an id is used twice, a result is for the latest turn that has it, and its first call.
            for position in reversed(range(len(turn.calls))):
                unanswered.setdefault(turn.calls[position].id, []).append((turn, position))
        elif places := unanswered.get(message.call_id):
            turn, position = places.pop()
            turn.results[position] = message
        else:
            # Make up its call. Sent as the user's words, a tool's output would gain their authority.
            if not turns or turns[-1].message.role != "assistant":
                turns.append(_Turn(Message("assistant", origin="gateway"), []))
            name = given if isinstance(given := message.opaque.get("name"), str) else "earlier_tool_call"
            # That call is a function's, so the result loses any fields of another type of tool.
            kept = {} if message.api == "responses" else message.opaque
            turns[-1].results[len(turns[-1].calls)] = replace(message, opaque=kept)
            turns[-1].calls.append(ToolCall(message.call_id or "", name, "{}"))
    return turns


def _move_system_first(messages: list[Message], profile: Profile, api: ProviderApi) -> list[Message]:
    if api.has_system_field:
        # This role marks what goes into the request's `system`.
        return [
            replace(message, role="developer") if message.role == "system" else message
            for message in messages
        ]
    count = len(list(takewhile(lambda message: message.role in _SYSTEM_ROLES, messages)))
    leading = messages[:count]
    if profile.system_messages == "one" and count > 1:
        text = PARAGRAPH_BREAK.join(message.text for message in leading if message.text)
        declaring_tools = [message for message in leading if message.blocks]
        leading = [Message("system", text, origin="gateway"), *declaring_tools]
    # Later ones stay in their place as the user's, so that a cached prefix still holds.
    later = (
        replace(message, role="user", opaque={}) if message.role in _SYSTEM_ROLES else message
        for message in messages[count:]
        if message.content or message.blocks or message.role not in _SYSTEM_ROLES
    )
    return [*leading, *later]


def _ends_with_assistant(messages: list[Message]) -> bool:
    last = next((message for message in reversed(messages) if message.role not in _SYSTEM_ROLES), None)
    # Mistral marks a deliberate prefill, and Anthropic resumes a turn that its own tools paused.
    is_paused = last and any(block["type"] == "server_tool_use" for block in last.blocks)
    return bool(last and last.role == "assistant" and not (last.opaque.get("prefix") or is_paused))
