"""Writes a request for a Responses provider."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from wispgate.core.messages import Block, Message, Prompt
from wispgate.wire import caching, json
from wispgate.wire.fields import DroppedFields, FieldReader, JsonObject, parse_raw, without_none
from wispgate.wire.history import fit_call_id
from wispgate.wire.provider_api import ProviderApi, Target
from wispgate.wire.responses import calls, ids, tools
from wispgate.wire.responses.calls import RESULT_FIELDS
from wispgate.wire.responses.items import (
    CALL_PLACEHOLDER,
    FUNCTION_FIELDS,
    OPENAI_ONLY,
    SAME_AS_CHAT,
    SETTINGS_ITEMS,
    from_common_part,
    to_common_part,
    unknown_item_error,
)
from wispgate.wire.responses.provider_response import ResponsesReader

_CALL_ID = re.compile(r".{1,64}", re.DOTALL)
_TRANSLATABLE_ITEMS = ("message", "function_call", "reasoning", "additional_tools", "agent_message")
# What a search found is in the answer that follows it, and not in its item.
_HINT_ITEMS = ("web_search_call",)


class ResponsesProviderApi(ProviderApi):
    name = "responses"
    reader_type = ResponsesReader
    path = "/responses"
    conversation_field = "input"
    effort_field = "reasoning.effort"
    cap_fields = ("max_output_tokens",)
    min_cap = 16

    def needs_rewriting(self, prompt: Prompt, has_aliases: bool) -> bool:
        return has_aliases or bool(ids.GATEWAY_ID.search(prompt.fields["input"]))

    def from_common_fields(self, fields: FieldReader, target: Target, dropped: DroppedFields) -> JsonObject:
        caps = fields.take_present("max_tokens", "max_completion_tokens")
        effort = fields.take("reasoning_effort")
        text = fields.take_present("verbosity")
        text |= without_none(format=_from_common_format(fields.take_object("response_format")))
        summary = "auto" if target.shows_reasoning and effort != "none" else None
        fields.take_present("stream_options")
        fields.ignore_defaults(top_logprobs=0)
        if fields.take("store"):
            dropped.add_hint("store")  # In chat it only keeps a log, and this API is never asked to store.
        return fields.take_present(
            *SAME_AS_CHAT, *OPENAI_ONLY, "parallel_tool_calls", "moderation"
        ) | without_none(
            max_output_tokens=min(caps.values(), default=None),
            reasoning=effort and without_none(effort=effort, summary=summary),
            text=text or None,
            tools=[
                tool
                for definition in fields.take_objects("tools")
                if (tool := _from_common_tool(definition, dropped))
            ]
            or None,
            tool_choice=_from_common_choice(fields, dropped),
        )

    def to_common_message(self, message: Message, dropped: DroppedFields) -> Message:
        for kind in (block["type"] for block in message.blocks):
            if kind == "item_reference":
                raise unknown_item_error()
            if kind not in _TRANSLATABLE_ITEMS:
                (dropped.add_hint if kind in _HINT_ITEMS else dropped.add)(f"input.type={kind}")
        extra = FieldReader(message.opaque, "input")
        has_failed = message.role == "tool" and extra.take_present(*RESULT_FIELDS).get("status") == "failed"
        dropped.add_remaining(extra, hints=("name", "namespace", "phase"))
        role = message.role
        content = message.content
        match message.blocks:
            case [{"type": "message" | "agent_message"} as item] if role == "function":
                role = "user"
                content = FieldReader(item, "input").take("content", str | list)
            case [{"type": kind}] if role == "function" or kind in SETTINGS_ITEMS:
                role = "assistant"  # An empty turn, which no provider is sent.
        if isinstance(content, list):
            content = [
                part for given in content if (part := to_common_part(FieldReader(given, "content"), dropped))
            ]
        calls = tuple(replace(call, opaque={}) for call in message.calls)
        opaque = {"is_error": True} if has_failed else {}
        return replace(message, role=role, content=content, calls=calls, opaque=opaque, blocks=())

    def from_common_message(self, message: Message, dropped: DroppedFields) -> Message:
        content = message.content
        if isinstance(content, list):
            content = [
                part
                for given in content
                if (part := from_common_part(FieldReader(given, "content"), dropped))
            ]
            if message.role == "assistant":
                content = "".join(part.get("text", "") for part in content)
        if message.opaque.get("is_error"):
            content = json.encode({"error": message.text}).decode()
        return replace(message, content=content, opaque={})

    def write_conversation(self, fields: JsonObject, messages: list[Message], target: Target) -> None:
        declared = tools.index_by_name(tools.list_declared(fields))
        call_types: dict[str, str] = {}
        items: list[Block] = []
        for message in messages:
            if message.role == "tool":
                call_id = fit_call_id(message.call_id or "", _CALL_ID)
                call_type = call_types.get(call_id, calls.FUNCTION.call)
                items.append(calls.write_result(message, call_id, call_type))
            else:
                encoded = _write_items(message, declared)
                items += encoded
                call_types |= {item["call_id"]: item["type"] for item in encoded if _is_named_call(item)}
        fields["input"] = items

    def fit_request(self, fields: JsonObject, prompt: Prompt, target: Target, dropped: DroppedFields) -> None:
        # All clients share the gateway's key, so nothing of one's may be left where another could name it.
        fields["store"] = False
        if target.cache_key and not target.profile.caches_instructions and fields.get("instructions"):
            first = {"type": "message", "role": "developer", "content": fields.pop("instructions")}
            fields["input"] = [first, *fields["input"]]
        items = parse_raw(fields.get("input")) if target.profile.reasoning_back == "never" else None
        if isinstance(items, list):
            # An item that keeps its id is refused without the reasoning that led to it.
            fields["input"] = [
                {name: value for name, value in item.items() if name != "id"}
                for item in items
                if item.get("type") != "reasoning"
            ]

    def _mark_cache_breakpoints(self, fields: JsonObject) -> None:
        fields["cache_control"] = caching.CACHE_MARK  # Its items take no marks, so the provider places one.

    def tool_references(self, fields: JsonObject) -> Iterator[Any]:
        choice = fields.get("tool_choice")
        yield from (*(fields.get("tools") or ()), choice)
        if isinstance(choice, dict) and isinstance(allowed := choice.get("tools"), list):
            yield from allowed
        yield from (item for item in fields["input"] if item["type"] in calls.BY_CALL)

    def hosted_tools_in(self, message: Message) -> list[str]:
        items = [message.opaque, *message.blocks]
        if message.origin == "model":
            # No other item of a provider's declares tools, and one may use the field for anything.
            items = [item for item in items if item.get("type") == "tool_search_output"]
        return [tool.type for tool in tools.list_declared({"input": items}) if tool.is_hosted]


def _from_common_tool(tool: FieldReader, dropped: DroppedFields) -> JsonObject | None:
    if not dropped.accept_tool_type(tool, "function", default="function"):
        return None
    function = tool.take_object("function")
    # Here, unlike in chat, a schema is strict unless it says otherwise.
    native = {"type": "function", "strict": False, "parameters": None}
    native |= function.take_present(*FUNCTION_FIELDS)
    dropped.add_remaining(function)
    dropped.add_remaining(tool, hints=("cache_control",))
    return native


def _from_common_choice(fields: FieldReader, dropped: DroppedFields) -> str | JsonObject | None:
    match choice := fields.take("tool_choice"):
        case str() | None:
            return choice
        case {"allowed_tools": {"mode": mode, "tools": list(allowed)}}:
            named = list(map(_from_common_reference, allowed))
            if all(named):
                return {"type": "allowed_tools", "mode": mode, "tools": named}
        case _ if reference := _from_common_reference(choice):
            return reference
    dropped.add("tool_choice")
    return None


def _from_common_reference(tool: object) -> JsonObject | None:
    match tool:
        case {"function": {"name": name}}:
            return {"type": "function", "name": name}
    return None


def _from_common_format(wanted: FieldReader) -> JsonObject | None:
    named = wanted.take_object("json_schema").remaining
    return wanted.remaining | ({"strict": False} | named if named else {}) or None


def _is_named_call(item: Block) -> bool:
    return item["type"] in calls.BY_CALL and isinstance(item.get("call_id"), str)


def _write_items(message: Message, declared: Mapping[str, tools.DeclaredTool]) -> list[Block]:
    if any(block["type"] == "item_reference" for block in message.blocks):
        raise unknown_item_error()
    encoded = (
        calls.write_call(replace(call, id=fit_call_id(call.id, _CALL_ID)), declared) for call in message.calls
    )
    items = [
        item
        for block in message.blocks
        if (item := next(encoded, None) if block == CALL_PLACEHOLDER else block)
    ]
    if not message.blocks and (message.content or message.role != "assistant"):
        items = [message.opaque | {"type": "message", "role": message.role, "content": message.content or ""}]
    return _without_unusable_reasoning([*items, *encoded])


def _without_unusable_reasoning(turn: list[Block]) -> list[Block]:
    """Leave out the reasoning items of a turn that OpenAI would refuse.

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
