"""Repairs conversations that providers would refuse, in any API."""

import re
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.errors import bad_request
from wispgate.core.ids import digest
from wispgate.core.messages import GAP, THINKING_BLOCKS, Message, ToolCall
from wispgate.wire import json
from wispgate.wire.codec import Target

_NO_RESULT = Message(
    "tool", '{"error":"This call was interrupted before it gave a result."}', origin="gateway"
)
_GO_ON = Message("user", "Continue.", origin="gateway")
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


def repair(messages: list[Message], target: Target) -> list[Message]:
    """Gives a conversation that this model accepts. The same conversation is always repaired alike."""
    if target.api == "messages":
        _require_small_arguments(messages)
    messages = _pair_calls([each for each in messages if not _says_nothing(each)])
    if target.profile.system_messages != "anywhere":
        messages = _system_first(messages, target)
    if not target.profile.prefill and _ends_with_assistant(messages):
        return [*messages, _GO_ON]
    return messages


def needs_repair(conversation: Any, target: Target) -> bool:
    """Tells from a request's raw `messages` or `input` whether `repair` has work to do.

    It spares nearly all relayed requests the cost of being parsed and written anew.
    """
    profile = target.profile
    is_choosy = profile.system_messages != "anywhere" or not profile.prefill
    raw = conversation if isinstance(conversation, msgspec.Raw) else msgspec.json.encode(conversation)
    if not (is_choosy or _MAY_NEED_REPAIR.search(raw)):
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
    places = [place for place, entry in enumerate(entries) if entry.role in _SYSTEM_ROLES]
    allowed = 0 if target.api == "messages" else 1 if profile.system_messages == "one" else len(places)
    return any(place >= allowed for place in places)


def _require_small_arguments(messages: list[Message]) -> None:
    """Refuses calls whose arguments, which came as text, hold too much to be parsed for Messages."""
    arguments = [call.arguments for message in messages for call in message.calls]
    if sum(map(len, arguments)) > json.MAX_VALUES:
        try:
            json.require_few_values(each.encode(errors="replace") for each in arguments)
        except ValueError as error:
            raise bad_request(f"The JSON in the tool calls is too large: {error}.", "messages") from None


def _is_empty_reply(entry: _Entry) -> bool:
    is_short = len(entry.content) <= 4
    return is_short and entry.role == "assistant" and not entry.tool_calls and bytes(entry.content) in _EMPTY


def _says_nothing(message: Message) -> bool:
    """Whether it is a reply that was stopped before its first word."""
    has_content = (
        message.content or message.calls or message.blocks or message.opaque.keys() - _ONLY_REASONING
    )
    return message.role == "assistant" and not has_content


def _has_misplaced_blocks(entries: list[_Entry]) -> bool:
    """Whether a call, a result or thinking is not where providers require it."""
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
        is_next_turn = entry.role not in (None, "tool") and (entry.role, entry.type) != (
            "assistant",
            "message",
        )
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
    """Puts exactly one result straight after each call, and gives each call an id of its own.

    Stop leaves calls without results, and some clients send results without their calls.
    """
    repaired: list[Message] = []
    used: set[str] = set()
    for turn in _turns(messages):
        for position, call in enumerate(turn.calls):
            if not call.id or call.id in used:
                turn.calls[position] = replace(call, id=f"call_{digest(call.id, len(used))[:24]}")
            used.add(turn.calls[position].id)
        repaired.append(replace(turn.message, calls=tuple(turn.calls)) if turn.calls else turn.message)
        for position in dict.fromkeys([*turn.results, *range(len(turn.calls))]):
            repaired.append(replace(turn.results.get(position, _NO_RESULT), call_id=turn.calls[position].id))
    return repaired


def _turns(messages: list[Message]) -> list[_Turn]:
    turns: list[_Turn] = []
    unanswered: dict[str | None, list[tuple[_Turn, int]]] = {}
    for message in messages:
        if message.role != "tool":
            turns.append(turn := _Turn(message, list(message.calls)))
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


def _system_first(messages: list[Message], target: Target) -> list[Message]:
    if target.api == "messages":
        # This role marks what goes into the request's `system`.
        return [replace(each, role="developer") if each.role == "system" else each for each in messages]
    count = next((n for n, each in enumerate(messages) if each.role not in _SYSTEM_ROLES), len(messages))
    leading = messages[:count]
    if target.profile.system_messages == "one" and count > 1:
        joined = Message("system", GAP.join(each.text for each in leading if each.text), origin="gateway")
        leading = [joined, *(each for each in leading if each.blocks)]  # Those are items that declare tools.
    # Later ones stay in their place as the user's, so that a cached prefix still holds.
    later = (
        replace(each, role="user", opaque={}) if each.role in _SYSTEM_ROLES else each
        for each in messages[count:]
        if each.content or each.blocks or each.role not in _SYSTEM_ROLES
    )
    return [*leading, *later]


def _ends_with_assistant(messages: list[Message]) -> bool:
    last = next((each for each in reversed(messages) if each.role not in _SYSTEM_ROLES), None)
    # Mistral marks a deliberate prefill, and Anthropic resumes a turn that its own tools paused.
    is_paused = last and any(block["type"] == "server_tool_use" for block in last.blocks)
    return bool(last and last.role == "assistant" and not (last.opaque.get("prefix") or is_paused))
