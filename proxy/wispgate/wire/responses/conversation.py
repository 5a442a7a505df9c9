"""A Responses request's items, to and from our messages."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.messages import Block, Message, Prompt, ToolCall, text_of
from wispgate.wire import json
from wispgate.wire.codec import Object, Target
from wispgate.wire.fields import Fields
from wispgate.wire.names import fit_id
from wispgate.wire.responses import calls, ids, tools

CALL: Block = {"type": "function_call"}
"""Keeps a call's place among a turn's items."""

_CALL_ID = re.compile(r".{1,64}", re.DOTALL)
_ROLES = ("user", "assistant", "system", "developer")
SETTINGS = ("additional_tools", "configuration_update")
"""The items that change the request's settings, and say nothing to the model."""


def take(fields: Object) -> list[Message]:
    """Removes the conversation from `input`. Items that bring in tools also stay, to declare them."""
    given = fields.pop("input", None) or []
    if isinstance(given, str):
        return [Message("user", given, api="responses")]
    items = [
        {"type": "message" if "role" in each else "item_reference"} | Fields(each).rest for each in given
    ]
    if declaring := [item for item in items if tools.brings_tools(item)]:
        fields["input"] = declaring
    hosted = {str(item.get("call_id")) for item in items if _is_hosted_call(item)}
    answered: set[str] = set()
    messages = []
    for is_models, group in groupby(items, lambda item: _is_models(item, hosted)):
        if is_models:
            messages.append(said := _said(group))
            answered -= {call.id for call in said.calls}
        else:
            messages += _one_result_each([_told(Fields(item, "input")) for item in group], answered)
    return messages


def put(fields: Object, messages: list[Message], target: Target) -> None:
    declared = tools.by_name(tools.declared_in(fields))
    call_types: dict[str, str] = {}
    items: list[Block] = []
    for message in messages:
        if message.role == "tool":
            call_id = fit_id(message.call_id or "", _CALL_ID)
            items.append(calls.write_result(message, call_id, call_types.get(call_id, calls.FUNCTION.call)))
        else:
            items += (written := _items(message, declared))
            call_types |= {each["call_id"]: each["type"] for each in written if _is_named_call(each)}
    fields["input"] = items


def needs_rewriting(prompt: Prompt, has_aliases: bool) -> bool:
    return has_aliases or bool(ids.ANY_OF_OURS.search(prompt.fields["input"]))


def tool_namers(fields: Object) -> Iterator[Any]:
    choice = fields.get("tool_choice")
    yield from (*(fields.get("tools") or ()), choice)
    if isinstance(choice, dict) and isinstance(allowed := choice.get("tools"), list):
        yield from allowed
    yield from (item for item in fields["input"] if item["type"] in calls.BY_CALL)


def text_in(content: str | list[Any] | None) -> str:
    refusals = (part.get("refusal") for part in content or () if isinstance(part, dict))
    return text_of(content) + "".join(each for each in refusals if isinstance(each, str))


def thought_in(item: Block) -> str:
    parts = next(
        (each for name in ("summary", "content") if isinstance(each := item.get(name), list) and each), []
    )
    return "\n\n".join(text_of([part]) for part in parts)


def unknown_item() -> GatewayError:
    message = "An `item_reference` names no item that the gateway still has. Send the item itself."
    return GatewayError(404, "item_not_found", message, param="input")


def _is_hosted_call(item: Block) -> bool:
    return item["type"] in calls.BY_CALL and not calls.is_client_call(item)


def _is_named_call(item: Block) -> bool:
    return item["type"] in calls.BY_CALL and isinstance(item.get("call_id"), str)


def _is_models(item: Block, hosted_calls: set[str]) -> bool:
    """Whether the item is part of a model's turn, as are the results of tools that the provider ran."""
    kind = item["type"]
    if kind == "message":
        return item.get("role") == "assistant"
    if kind in ("shell_call_output", "tool_search_output"):
        return item.get("execution") == "server" or str(item.get("call_id")) in hosted_calls
    return not (kind.endswith(("_output", "_response")) or kind in (*SETTINGS, "agent_message"))


def _said(items: Iterable[Block]) -> Message:
    """One turn of the model's, from its items."""
    texts, thoughts, made, blocks, run_id = [], [], [], [], None
    for whole in items:
        item, ours = Fields(whole, "input"), ids.run_of(whole.get("id"))
        kind, run_id = item.take("type"), ours or run_id
        if ours:
            # No provider knows these ids, and the run that they lead to has the true items.
            whole = {name: value for name, value in whole.items() if name != "id"}
        if kind == "message":
            texts.append(text_in(item.take("content", str | list)))
        elif kind == "reasoning":
            thoughts.append(thought_in(whole))
        if calls.is_client_call(whole):
            item.need("call_id", str)
            if calls.BY_CALL[kind].events:
                item.need("name", str)
                item.take(calls.BY_CALL[kind].payload, str)
            made.append(calls.read_call(whole))
            blocks.append(CALL)
        elif ours and kind == "mcp_approval_request":
            call_id = ids.of_kind("call", item.rest["id"])
            made.append(ToolCall(call_id, item.need("name", str), item.take("arguments", str, "")))
            blocks.append(CALL)
        elif not ours or kind in ("message", "item_reference") or "encrypted_content" in whole:
            blocks.append(whole)
    return Message(
        "assistant",
        "".join(texts) or None,
        tuple(made),
        api="responses",
        reasoning="".join(thoughts),
        blocks=tuple(blocks),
        run_id=run_id,
    )


def _told(item: Fields) -> Message:
    if item.rest["type"] in calls.BY_RESULT:
        return calls.read_result(item)
    whole, kind = dict(item.rest), item.take("type")
    item.some("id", "status")
    if kind == "message":
        if (role := item.need("role", str)) not in _ROLES:
            raise bad_request(f"A message's `role` is one of: {', '.join(_ROLES)}.", "input")
        return Message(role, item.take("content", str | list, ""), api="responses", opaque=item.rest)
    if kind == "mcp_approval_response":
        if not ids.run_of(request_id := item.need("approval_request_id", str)):
            raise bad_request("`approval_request_id` is not the id of an approval request.", "input")
        # As JSON text, so that no reason can read as an approval.
        answer = {"approved": True} if item.need("approve", bool) else item.take("reason", str, "Rejected.")
        return Message("tool", json.encode(answer).decode(), call_id=ids.of_kind("call", request_id))
    return Message("developer" if kind in SETTINGS else "function", api="responses", blocks=(whole,))


def _one_result_each(told: list[Message], answered: set[str]) -> list[Message]:
    """Leaves each call one result, as the other APIs require, and adds those calls to `answered`.

    A script in Codex can report on its call several times. Reports that come together are joined. A later
    one follows the results, as a message.
    """
    kept: list[Message] = []
    late: list[Message] = []
    places: dict[str, int] = {}
    for message in told:
        if message.role != "tool" or message.api != "responses":
            kept.append(message)
        elif message.call_id is None or message.call_id in answered:
            heading = f"Output of the tool {message.opaque.get('name', 'that was called earlier')}:"
            item = {"type": "message", "role": "user", "content": _parts(heading) + _parts(message.content)}
            late.append(Message("function", api="responses", blocks=(item,)))
        elif (place := places.setdefault(message.call_id, len(kept))) == len(kept):
            kept.append(message)
        else:
            kept[place] = replace(kept[place], content=_parts(kept[place].content) + _parts(message.content))
    answered.update(places)
    return kept + late


def _parts(content: str | list[Any] | None) -> list[Any]:
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else content or []


def _items(message: Message, declared: Mapping[str, tools.Tool]) -> list[Block]:
    if any(block["type"] == "item_reference" for block in message.blocks):
        raise unknown_item()
    written = (
        calls.write_call(replace(call, id=fit_id(call.id, _CALL_ID)), declared) for call in message.calls
    )
    items = [item for block in message.blocks if (item := next(written, None) if block == CALL else block)]
    if not message.blocks and (message.content or message.role != "assistant"):
        items = [message.opaque | {"type": "message", "role": message.role, "content": message.content or ""}]
    return _without_unusable_reasoning([*items, *written])


def _without_unusable_reasoning(turn: list[Block]) -> list[Block]:
    """Leaves out the reasoning items of a turn that OpenAI would refuse.

    It refuses one that no item follows, as when a turn ran into its cap, and one that is only an id, since
    it has stored nothing. The ids of the items after that one would lead to it, so they go too.
    """
    while turn and turn[-1]["type"] == "reasoning":
        turn = turn[:-1]
    kept = [
        item
        for item in turn
        if item["type"] != "reasoning" or item.get("encrypted_content") or item.get("content")
    ]
    if len(kept) == len(turn):
        return turn
    return [
        {name: value for name, value in item.items() if name != "id"}
        if item["type"] in ("message", *calls.BY_CALL)
        else item
        for item in kept
    ]
