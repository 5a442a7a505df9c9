"""Reads a Responses client's request, and translates its fields to the common ones."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import groupby
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct, to_builtins
from msgspec.structs import replace

from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.messages import Block, Message, Prompt, ToolCall
from wispgate.core.tool_filter import ToolFilter, ToolSelector
from wispgate.wire import json
from wispgate.wire.client_api import ClientApi, ClientFunction, ClientRequest, Count, field_decoders
from wispgate.wire.fields import DroppedFields, FieldReader, JsonObject, is_set, parse_raw, without_none
from wispgate.wire.responses import calls, ids, tools
from wispgate.wire.responses.client_response import ResponsesWriter
from wispgate.wire.responses.items import OPENAI_ONLY, SAME_AS_CHAT, SETTINGS_ITEMS, read_reasoning, read_text

_ROLES = ("user", "assistant", "system", "developer")
_ITEMS_NEEDING_A_RUN = ("item_reference", "mcp_approval_response")


class _Approvals(Struct, omit_defaults=True):
    always: ToolSelector | None = None
    never: ToolSelector | None = None


class _Typed(Struct):
    type: str = "text"


class _Tool(Struct):
    type: str
    server_label: str | None = None
    allowed_tools: tuple[str, ...] | ToolSelector | None = None
    require_approval: Literal["always", "never"] | _Approvals | None = None


class _Item(Struct, gc=False):
    type: str | None = None
    role: str | None = None
    tools: list[dict[str, Any]] | None = None


class _Text(Struct):
    format: _Typed | None = None


class ResponsesRequest(ClientRequest):
    REQUIRED = ("model",)
    STATEFUL = ("conversation", "prompt", "background_options")
    DECODERS = field_decoders(
        input=str | list[_Item] | None,
        instructions=str | None,
        max_output_tokens=Count | None,
        tools=list[_Tool] | None,
        tool_choice=str | dict[str, Raw] | None,
        text=_Text | None,
        store=bool | None,
        background=bool | None,
        previous_response_id=str | None,
        metadata=Annotated[dict[str, str], Meta(max_length=16)] | None,
    )

    _tools: list[tools.DeclaredTool]
    has_listed_tools: bool
    """Whether the client has already been sent its MCP servers' tool lists."""

    def find_run_error(self, *, is_gated: bool) -> GatewayError | None:
        if not is_gated:
            return None
        if is_set(self.prompt.fields, "max_tool_calls"):
            return bad_request("`max_tool_calls` can't limit server tools. A policy can.", "max_tool_calls")
        return tools.find_name_clash(self._tools) or super().find_run_error(is_gated=True)

    def inherit_tools(self, earlier: list[tools.DeclaredTool]) -> None:
        """Count an earlier response's tools among this request's, so that they pass the same checks."""
        self._tools = [*self._tools, *earlier]
        self.functions = _as_functions(self._tools)
        prompt = self.prompt
        others = [tool for tool in earlier if not tool.function]
        self.prompt = replace(
            prompt,
            client_tools=tuple(function.name for function in self.functions),
            other_tools=(*prompt.other_tools, *(tool.type for tool in others)),
            hosted_tools=(*prompt.hosted_tools, *(tool.type for tool in others if tool.is_hosted)),
        )

    def _read(self, fields: dict[str, Raw], known: dict[str, Any], headers: Mapping[bytes, bytes]) -> Prompt:
        items = given if isinstance(given := known.get("input"), list) else []
        kinds = {item.type or ("message" if item.role else "item_reference") for item in items}
        previous = known.get("previous_response_id")
        store = known.get("store") is not False
        if not (given or previous):
            raise bad_request("The request needs `input`.", "input")
        self.background = bool(known.get("background"))
        if self.background and not store:
            raise bad_request("A background response is fetched later, so it needs `store`.", "store")

        servers = [tool for tool in known.get("tools") or () if tool.type == "mcp"]
        if servers:
            # Their addresses and credentials go no further.
            sendable = [tool for tool in parse_raw(fields["tools"]) if tool["type"] != "mcp"]
            fields["tools"] = Raw(json.encode(sendable))
        brought = [tool for item in items if item.type != "mcp_list_tools" for tool in item.tools or ()]
        self._tools = tools.flatten([*(parse_raw(fields.get("tools")) or ()), *brought])
        self.functions = _as_functions(self._tools)
        # One inside an item or a namespace can't be withdrawn, so it needs its grant.
        listed = Counter(tool.type for tool in known.get("tools") or ())
        everywhere = Counter(tool.type for tool in self._tools)
        optional = tools.list_optional(fields)
        self.optional_tools = tuple(kind for kind in optional if 0 < listed[kind] == everywhere[kind])
        self.needs_run = store or bool(previous or servers or kinds.intersection(_ITEMS_NEEDING_A_RUN))
        self.has_listed_tools = bool(previous) or "mcp_list_tools" in kinds
        others = [tool for tool in self._tools if not tool.function]
        for name in ("store", "background", "previous_response_id", "metadata"):
            fields.pop(name, None)
        kept = {"store": store, "background": self.background, "metadata": known.get("metadata") or {}}
        kept |= {"previous_response_id": previous, "tools": list(map(_echo_server, servers))}
        text = known.get("text")
        return Prompt(
            api="responses",
            model=known["model"],
            stream=bool(known.get("stream")),
            fields=fields,
            client_tools=tuple(function.name for function in self.functions),
            other_tools=tuple(tool.type for tool in others if tool.type not in self.optional_tools),
            hosted_tools=(*(tool.type for tool in others if tool.is_hosted), *self._hosted_fields(fields)),
            forces_tool=known.get("tool_choice") not in (None, "auto", "none"),
            structured=bool(text and text.format and text.format.type != "text"),
            max_output=known.get("max_output_tokens"),
            has_parts=bool(items),
            ignores_approval_requests=tools.is_from_codex(fields),
            tool_filters=tuple(map(_read_tool_filter, servers)),
            gateway_fields=kept,
        )


class ResponsesClientApi(ClientApi):
    request_type = ResponsesRequest
    writer_type = ResponsesWriter
    cap_fields = ("max_output_tokens",)

    def read_conversation(self, fields: JsonObject) -> list[Message]:
        """Remove the conversation from `input`. Items that bring in tools also stay, to declare them."""
        given = fields.pop("input", None) or []
        if isinstance(given, str):
            return [Message("user", given, api="responses")]
        items = [
            {"type": "message" if "role" in item else "item_reference"} | FieldReader(item).remaining
            for item in given
        ]
        if declaring := [item for item in items if tools.declares_tools(item)]:
            fields["input"] = declaring
        hosted = {str(item.get("call_id")) for item in items if _is_hosted_call(item)}
        answered: set[str] = set()
        messages = []
        for is_model_turn, group in groupby(items, lambda item: _is_model_item(item, hosted)):
            if is_model_turn:
                turn = _read_model_turn(group)
                messages.append(turn)
                answered -= {call.id for call in turn.calls}
            else:
                inputs = [_read_input_item(FieldReader(item, "input")) for item in group]
                messages += _merge_repeated_results(inputs, answered)
        return messages

    def to_common_fields(
        self, fields: FieldReader, dropped: DroppedFields
    ) -> tuple[JsonObject, list[Message]]:
        text = fields.take_object("text")
        reasoning = fields.take_object("reasoning")
        functions = _to_common_tools(fields, dropped)
        common = fields.take_present(*SAME_AS_CHAT) | without_none(
            max_tokens=fields.take("max_output_tokens"),
            reasoning_effort=reasoning.take("effort"),
            response_format=_to_common_format(text.take_object("format")),
            tools=functions or None,
        )
        common |= fields.take_present("parallel_tool_calls")
        common |= without_none(tool_choice=_to_common_choice(fields, dropped))
        instructions = fields.take("instructions")
        # What reasoning there is comes without being asked for.
        reasoning.take_present("summary", "generate_summary")
        fields.take_present("stream_options")
        fields.ignore_defaults(truncation="disabled", include=["reasoning.encrypted_content"], top_logprobs=0)
        for unread in (fields, text, reasoning):
            dropped.add_remaining(unread, hints=(*OPENAI_ONLY, "verbosity", "context", "client_metadata"))
        return common, [Message("system", instructions)] if instructions else []

    def function_for(self, tool: JsonObject) -> ClientFunction | None:
        return ClientFunction.from_definition(tool) if tool["type"] == "function" else None

    def tool_schemas(self, prompt: Prompt) -> dict[str, Any]:
        functions = _as_functions(tools.list_declared(prompt.fields))
        return {function.name: function.parameters for function in functions}

    def argument_validator(self, prompt: Prompt) -> Callable[[ToolCall], str | None]:
        declared = tools.index_by_name(tools.list_declared(prompt.fields))
        return partial(calls.find_argument_error, declared=declared)

    def can_request_approval(self, prompt: Prompt) -> bool:
        return not prompt.ignores_approval_requests


def _as_functions(declared: list[tools.DeclaredTool]) -> list[ClientFunction]:
    """Return the client's tools, each as the function that a model and a policy see."""
    definitions = (tool.function for tool in tools.index_by_name(declared).values())
    return [ClientFunction.from_definition(definition) for definition in definitions if definition]


def _read_tool_filter(server: _Tool) -> ToolFilter:
    if not server.server_label:
        raise bad_request("A tool of type `mcp` needs a `server_label`.", "tools")
    allowed = server.allowed_tools
    names = allowed if isinstance(allowed, ToolSelector) else ToolSelector(allowed)
    if isinstance(rules := server.require_approval, _Approvals):
        return ToolFilter(server.server_label, names, rules.always, rules.never)
    return ToolFilter(server.server_label, names, ToolSelector() if rules == "always" else None, None)


def _echo_server(server: _Tool) -> dict[str, Any]:
    requested = without_none(allowed_tools=server.allowed_tools, require_approval=server.require_approval)
    return {"type": "mcp", "server_label": server.server_label, **to_builtins(requested)}


def _is_hosted_call(item: Block) -> bool:
    return item["type"] in calls.BY_CALL and not calls.is_client_call(item)


def _is_model_item(item: Block, hosted_calls: set[str]) -> bool:
    """True if the item is part of a model's turn, as are the results of tools that the provider ran."""
    kind = item["type"]
    if kind == "message":
        return item.get("role") == "assistant"
    if kind in ("shell_call_output", "tool_search_output"):
        return item.get("execution") == "server" or str(item.get("call_id")) in hosted_calls
    return not (kind.endswith(("_output", "_response")) or kind in (*SETTINGS_ITEMS, "agent_message"))


def _read_model_turn(items: Iterable[Block]) -> Message:
    """Convert the items of one model turn to a message."""
    texts = []
    thoughts = []
    tool_calls = []
    blocks = []
    run_id = None
    for original in items:
        item = FieldReader(original, "input")
        item_run_id = ids.run_id_for(original.get("id"))
        kind = item.take("type")
        run_id = item_run_id or run_id
        if item_run_id:
            # No provider knows these ids, and the run that they lead to has the true items.
            original = ids.without_id(original)
        if kind == "message":
            texts.append(read_text(item.take("content", str | list)))
        elif kind == "reasoning":
            thoughts.append(read_reasoning(original))
        if calls.is_client_call(original):
            item.require("call_id", str)
            if calls.BY_CALL[kind].events:
                item.require("name", str)
                item.take(calls.BY_CALL[kind].payload, str)
            tool_calls.append(calls.read_call(original))
            blocks.append(calls.CALL_PLACEHOLDER)
        elif item_run_id and kind == "mcp_approval_request":
            call_id = ids.with_prefix("call", item.remaining["id"])
            tool_calls.append(ToolCall(call_id, item.require("name", str), item.take("arguments", str, "")))
            blocks.append(calls.CALL_PLACEHOLDER)
        elif not item_run_id or kind in ("message", "item_reference") or "encrypted_content" in original:
            blocks.append(original)
    return Message(
        "assistant",
        "".join(texts) or None,
        tuple(tool_calls),
        api="responses",
        reasoning="".join(thoughts),
        blocks=tuple(blocks),
        run_id=run_id,
    )


def _read_input_item(item: FieldReader) -> Message:
    if item.remaining["type"] in calls.BY_RESULT:
        return calls.read_result(item)
    original = dict(item.remaining)
    kind = item.take("type")
    item.take_present("id", "status")
    if kind == "message":
        if (role := item.require("role", str)) not in _ROLES:
            raise bad_request(f"A message's `role` is one of: {', '.join(_ROLES)}.", "input")
        return Message(role, item.take("content", str | list, ""), api="responses", opaque=item.remaining)
    if kind == "mcp_approval_response":
        if not ids.run_id_for(request_id := item.require("approval_request_id", str)):
            raise bad_request("`approval_request_id` is not the id of an approval request.", "input")
        # As JSON text, so that no reason can read as an approval.
        is_approved = item.require("approve", bool)
        answer = {"approved": True} if is_approved else item.take("reason", str, "Rejected.")
        return Message("tool", json.encode(answer).decode(), call_id=ids.with_prefix("call", request_id))
    return Message("developer" if kind in SETTINGS_ITEMS else "function", api="responses", blocks=(original,))


def _merge_repeated_results(inputs: list[Message], answered: set[str]) -> list[Message]:
    """Leave each call one result, as the other APIs require, and add those calls to `answered`.

    A script in Codex can report on its call several times. Reports that come together are joined. A later
    one follows the results, as a message.
    """
    kept: list[Message] = []
    late: list[Message] = []
    indexes: dict[str, int] = {}
    for message in inputs:
        if message.role != "tool" or message.api != "responses":
            kept.append(message)
        elif message.call_id is None or message.call_id in answered:
            heading = f"Output of the tool {message.opaque.get('name', 'that was called earlier')}:"
            content = _as_parts(heading) + _as_parts(message.content)
            item = {"type": "message", "role": "user", "content": content}
            late.append(Message("function", api="responses", blocks=(item,)))
        elif (index := indexes.setdefault(message.call_id, len(kept))) == len(kept):
            kept.append(message)
        else:
            content = _as_parts(kept[index].content) + _as_parts(message.content)
            kept[index] = replace(kept[index], content=content)
    answered.update(indexes)
    return kept + late


def _as_parts(content: str | list[Any] | None) -> list[Any]:
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else content or []


def _to_common_tools(fields: FieldReader, dropped: DroppedFields) -> list[JsonObject]:
    declared = tools.list_declared(fields.take_present("tools", "input"))
    if clash := tools.find_name_clash(declared):
        raise clash
    optional = tools.list_optional(fields.remaining)
    for tool in declared:
        if not tool.function:
            (dropped.add_hint if tool.type in optional else dropped.add)(f"tools.type={tool.type}")
    functions = (tool.function for tool in tools.index_by_name(declared).values())
    return [_to_common_tool(FieldReader(function, "tools"), dropped) for function in functions]


def _to_common_tool(tool: FieldReader, dropped: DroppedFields) -> JsonObject:
    tool.ignore_defaults(strict=False, allowed_callers=["direct"])
    function = tool.take_present(*tools.FUNCTION_FIELDS)
    dropped.add_remaining(tool, hints=("defer_loading", "output_schema", "async"))
    return {"type": "function", "function": function}


def _to_common_choice(fields: FieldReader, dropped: DroppedFields) -> str | JsonObject | None:
    match choice := fields.take("tool_choice"):
        case str() | None:
            return choice
        case {"type": "allowed_tools", "mode": mode, "tools": list(allowed)}:
            named = list(map(_to_common_reference, allowed))
            if all(named):
                return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": named}}
        case _ if reference := _to_common_reference(choice):
            return reference
    dropped.add("tool_choice")
    return None


def _to_common_reference(tool: object) -> JsonObject | None:
    """Convert the way that `tool_choice` names a tool."""
    match tool:
        case {"type": "function" | "custom", "name": str(name), "namespace": str(namespace)}:
            name = tools.function_name(name, namespace)
        case {"type": "function" | "custom", "name": name} | {"type": "apply_patch" | "shell" as name}:
            pass
        case _:
            return None
    return {"type": "function", "function": {"name": name}}


def _to_common_format(wanted: FieldReader) -> JsonObject | None:
    kind = wanted.take("type", default="text")
    schema = {"json_schema": wanted.remaining} if wanted.remaining else {}
    return None if kind == "text" else {"type": kind} | schema
