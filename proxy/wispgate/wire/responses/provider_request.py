"""Writes a request for a Responses provider."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from wispgate.core.errors import GatewayError
from wispgate.core.messages import Block, Message, Prompt
from wispgate.wire import caching, json
from wispgate.wire.fields import DroppedFields, FieldReader, JsonObject, parse_raw, without_none
from wispgate.wire.history import fit_call_id
from wispgate.wire.provider_api import ProviderApi, Target, translate_content
from wispgate.wire.responses import calls, ids, tools
from wispgate.wire.responses.items import OPENAI_ONLY, SAME_AS_CHAT, SETTINGS_ITEMS
from wispgate.wire.responses.provider_response import ResponsesReader

_CALL_ID = re.compile(r".{1,64}", re.DOTALL)
_TRANSLATABLE_ITEMS = ("message", "function_call", "reasoning", "additional_tools", "agent_message")
# What a search found is in the answer that follows it, and not in its item.
_HINT_ITEMS = ("web_search_call",)
_FILE_FIELDS = ("filename", "file_data", "file_id", "file_url")
_PART_HINTS = ("cache_control", "prompt_cache_breakpoint", "detail", "annotations", "logprobs")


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
        unchanged = fields.take_present(*SAME_AS_CHAT, *OPENAI_ONLY, "parallel_tool_calls", "moderation")
        return unchanged | without_none(
            max_output_tokens=min(caps.values(), default=None),
            reasoning=effort and without_none(effort=effort, summary=summary),
            text=text or None,
            tools=fields.take_tools(_from_common_tool, dropped) or None,
            tool_choice=_from_common_choice(fields, dropped),
        )

    def to_common_message(self, message: Message, dropped: DroppedFields) -> Message:
        for kind in (block["type"] for block in message.blocks):
            if kind == "item_reference":
                raise _unknown_item_error()
            if kind not in _TRANSLATABLE_ITEMS:
                (dropped.add_hint if kind in _HINT_ITEMS else dropped.add)(f"input.type={kind}")
        extra = FieldReader(message.opaque, "input")
        result = extra.take_present(*calls.RESULT_FIELDS) if message.role == "tool" else {}
        dropped.add_remaining(extra, hints=("name", "namespace", "phase"))
        role = message.role
        content = message.content
        match message.blocks:
            case [{"type": "message" | "agent_message"} as item] if role == "function":
                role = "user"
                content = FieldReader(item, "input").take("content", str | list)
            case [{"type": kind}] if role == "function" or kind in SETTINGS_ITEMS:
                role = "assistant"  # An empty turn, which no provider is sent.
        content = translate_content(content, _to_common_part, dropped)
        tool_calls = tuple(replace(call, opaque={}) for call in message.calls)
        opaque = {"is_error": True} if result.get("status") == "failed" else {}
        return replace(message, role=role, content=content, calls=tool_calls, opaque=opaque, blocks=())

    def from_common_message(self, message: Message, dropped: DroppedFields) -> Message:
        content = translate_content(message.content, _from_common_part, dropped)
        if isinstance(content, list) and message.role == "assistant":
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
            fields["input"] = [ids.without_id(item) for item in items if item.get("type") != "reasoning"]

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
    native |= function.take_present(*tools.FUNCTION_FIELDS)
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


def _unknown_item_error() -> GatewayError:
    message = "An `item_reference` names no item that the gateway still has. Send the item itself."
    return GatewayError(404, "item_not_found", message, param="input")


def _to_common_part(part: FieldReader, dropped: DroppedFields) -> dict[str, Any] | None:
    kind = part.require("type", str)
    common: dict[str, Any]
    part.ignore_defaults(detail="auto")
    if part.remaining.get("detail") == "original":
        part.remaining["detail"] = "high"  # The most that chat has.
    if kind in ("input_text", "output_text"):
        common = {"type": "text", "text": part.require("text", str)}
    elif kind == "encrypted_content":
        # Codex's agents message each other in this. Only OpenAI's models encrypt it.
        common = {"type": "text", "text": part.require(kind, str)}
    elif kind == "input_image" and "image_url" in part.remaining:
        image = {"url": part.require("image_url", str)} | part.take_present("detail")
        common = {"type": "image_url", "image_url": image}
    elif kind == "input_file":
        common = {"type": "file", "file": part.take_present(*_FILE_FIELDS)}
    else:
        dropped.add("content.file_id" if "file_id" in part.remaining else f"content.type={kind}")
        return None
    dropped.add_remaining(part, hints=_PART_HINTS)
    return common


def _from_common_part(part: FieldReader, dropped: DroppedFields) -> dict[str, Any] | None:
    kind = part.require("type", str)
    native: dict[str, Any]
    if kind in ("text", "refusal"):
        native = {"type": "input_text", "text": part.require(kind, str)}
    elif kind == "image_url":
        image = part.take_object("image_url")
        url = image.require("url", str)
        native = {"type": "input_image", "image_url": url, "detail": image.take("detail", str, "auto")}
    elif kind == "file":
        native = {"type": "input_file"} | part.take_object("file").take_present(*_FILE_FIELDS)
    else:
        dropped.add(f"content.type={kind}")
        return None
    native |= part.take_present("prompt_cache_breakpoint")
    dropped.add_remaining(part, hints=_PART_HINTS)
    return native


def _is_named_call(item: Block) -> bool:
    return item["type"] in calls.BY_CALL and isinstance(item.get("call_id"), str)


def _write_items(message: Message, declared: Mapping[str, tools.DeclaredTool]) -> list[Block]:
    if any(block["type"] == "item_reference" for block in message.blocks):
        raise _unknown_item_error()
    fitted = (replace(call, id=fit_call_id(call.id, _CALL_ID)) for call in message.calls)
    encoded = (calls.write_call(call, declared) for call in fitted)
    placed = (next(encoded, None) if block == calls.CALL_PLACEHOLDER else block for block in message.blocks)
    items = list(filter(None, placed))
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
    kept = [item for item in turn if not _is_only_an_id(item)]
    if len(kept) == len(turn):
        return turn
    return [ids.without_id(item) if item["type"] in ("message", *calls.BY_CALL) else item for item in kept]


def _is_only_an_id(item: Block) -> bool:
    return item["type"] == "reasoning" and not (item.get("encrypted_content") or item.get("content"))
