"""Reads a Messages client's request, and translates its fields to the common ones."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

from wispgate.core.errors import bad_request
from wispgate.core.ids import digest
from wispgate.core.messages import Block, Message, Prompt, ToolCall, extract_text
from wispgate.wire import json
from wispgate.wire.client_api import ClientApi, ClientFunction, ClientRequest, field_decoders
from wispgate.wire.fields import DroppedFields, FieldReader, JsonObject, is_clear_only, is_set, without_none
from wispgate.wire.messages.blocks import CALL_PLACEHOLDER, COMMON_TOOL_CHOICES, SAME_AS_CHAT, blocks_to_keep
from wispgate.wire.messages.client_response import MessagesWriter
from wispgate.wire.messages.thinking import effort_for_budget

# Anthropic defines these, but the client runs them. Any other kind is taken to run at the provider.
_CLIENT_TOOL_TYPES = ("custom", "bash_", "text_editor_", "computer_", "memory_", "browser_toolset_")
_HINTS = ("cache_control", "service_tier", "diagnostics", "safeguards")
_FORWARDED_HEADERS = (b"anthropic-beta", b"anthropic-version")


class _Tool(Struct):
    type: str | None = None
    name: str | None = None
    description: str | None = None


class _Block(Struct, gc=False):
    type: str
    tool: Any = None


class _Message(Struct, gc=False):
    role: Literal["user", "assistant", "system"]
    content: str | list[_Block]


class _Output(Struct):
    format: dict[str, Raw] | None = None


class MessagesRequest(ClientRequest):
    REQUIRED = ("model", "messages")
    STATEFUL = ("thread", "resumption")
    DECODERS = field_decoders(
        messages=Annotated[list[_Message], Meta(min_length=1)],
        system=str | list[_Block] | None,
        max_tokens=Annotated[int, Meta(ge=0, le=2**31)] | None,
        tools=list[_Tool] | None,
        tool_choice=_Block | None,
        thinking=_Block | None,
        output_config=_Output | None,
    )

    def _read(self, fields: dict[str, Raw], known: dict[str, Any], headers: Mapping[bytes, bytes]) -> Prompt:
        others: list[str] = []
        for tool in known.get("tools") or ():
            if tool.name is not None and _runs_on_client(tool.type):
                self.functions.append(ClientFunction(tool.name, tool.description))
            elif tool.type is None:
                raise bad_request("Each of `tools` needs a `name`.", "tools")
            else:
                others.append(tool.type)
        contents = (message.content for message in known["messages"])
        blocks = [block for content in contents if type(content) is list for block in content]
        kinds = {block.type for block in blocks}
        hosted = [kind for kind in others if not _runs_on_client(kind)]
        hosted += self._hosted_fields(fields)
        if any(map(_adds_unchecked_tool, blocks)):
            hosted.append("tool_addition")
        output = known.get("output_config")
        forwarded = (name for name in _FORWARDED_HEADERS if name in headers)
        return Prompt(
            api="messages",
            model=known["model"],
            stream=bool(known.get("stream")),
            fields=fields,
            headers={name.decode(): headers[name].decode("latin-1") for name in forwarded},
            client_tools=tuple(function.name for function in self.functions),
            other_tools=tuple(others),
            hosted_tools=tuple(hosted),
            forces_tool=bool(known.get("tool_choice")) and known["tool_choice"].type in ("any", "tool"),
            structured=bool(output and output.format) or is_set(fields, "output_format"),
            max_output=None if known.get("max_tokens") is None else max(1, known["max_tokens"]),
            has_parts=bool(kinds - {"text", "tool_use", "thinking"}),
        )


class MessagesClientApi(ClientApi):
    request_type = MessagesRequest
    writer_type = MessagesWriter
    cap_fields = ("max_tokens",)
    has_thinking_switch = True
    needs_object_arguments = True

    def read_conversation(self, fields: JsonObject) -> list[Message]:
        turns = (FieldReader(turn, "messages") for turn in fields.pop("messages"))
        return [message for turn in turns for message in _read_turn(turn)]

    def to_common_fields(
        self, fields: FieldReader, dropped: DroppedFields
    ) -> tuple[JsonObject, list[Message]]:
        common = fields.take_present(*SAME_AS_CHAT)
        output = fields.take_object("output_config")
        metadata = fields.take_object("metadata")
        common |= without_none(
            stop=fields.take("stop_sequences") or None,
            user=_shorten_user(metadata.take("user_id", str)),
            tools=fields.take_tools(_to_common_tool, dropped) or None,
            reasoning_effort=_read_effort(fields.take_object("thinking"), output.take("effort"), dropped),
        )
        schema = output.take_object("format").take("schema")
        if schema := schema or fields.take_object("output_format").take("schema"):
            wanted = {"name": "response", "schema": schema}
            common["response_format"] = {"type": "json_schema", "json_schema": wanted}
        choice = fields.take_object("tool_choice")
        if kind := choice.take("type"):
            common["tool_choice"] = COMMON_TOOL_CHOICES.get(kind) or {
                "type": "function",
                "function": {"name": choice.require("name", str)},
            }
            common |= {"parallel_tool_calls": False} if choice.take("disable_parallel_tool_use") else {}
        system = fields.take("system")
        if is_clear_only(fields.remaining.get("context_management")):
            dropped.add_hint("context_management")
            fields.take("context_management")
        for unread in (fields, output, metadata):
            dropped.add_remaining(unread, hints=_HINTS)
        return common, [Message("system", system, api="messages")] if system else []

    def function_for(self, tool: JsonObject) -> ClientFunction | None:
        if "name" not in tool or not _runs_on_client(tool.get("type")):
            return None
        return ClientFunction.from_definition(tool, "input_schema")


def _adds_unchecked_tool(block: _Block) -> bool:
    """True if the block adds a tool other than by naming one of `tools`, which have been checked."""
    is_reference = isinstance(block.tool, dict) and block.tool.get("type") == "tool_reference"
    return block.type == "tool_addition" and not is_reference


def _runs_on_client(kind: str | None) -> bool:
    return kind is None or kind.startswith(_CLIENT_TOOL_TYPES)


def _read_turn(turn: FieldReader) -> Iterator[Message]:
    role = turn.require("role", str)
    content = turn.take("content")
    if isinstance(content, str):
        yield Message(role, content, api="messages", opaque=turn.remaining)
    elif role == "assistant":
        yield _read_assistant_turn(content, turn.remaining)
    else:
        for block in (FieldReader(item, "tool_result") for item in content if item["type"] == "tool_result"):
            block.take("type")
            call_id = block.require("tool_use_id", str)
            result = block.take("content", str | list, "")
            yield Message("tool", result, call_id=call_id, api="messages", opaque=block.remaining)
        if rest := [item for item in content if item["type"] != "tool_result"]:
            yield Message(role, rest, api="messages", opaque=turn.remaining)


def _read_assistant_turn(content: list[Block], opaque: JsonObject) -> Message:
    calls = []
    for block in (FieldReader(item, "tool_use") for item in content if item["type"] == "tool_use"):
        block.take("type")
        arguments = json.encode(block.take("input", dict, {})).decode()
        call_id = block.require("id", str)
        calls.append(ToolCall(call_id, block.require("name", str), arguments, block.remaining))
    thoughts = (item.get("thinking") for item in content if item["type"] == "thinking")
    # SDKs echo the fields that a block lacked, as nulls.
    blocks = [
        CALL_PLACEHOLDER if item["type"] == "tool_use" else FieldReader(item).remaining for item in content
    ]
    return Message(
        "assistant",
        extract_text(content) or None,
        tuple(calls),
        opaque=opaque,
        api="messages",
        reasoning="".join(item for item in thoughts if isinstance(item, str)),
        blocks=blocks_to_keep(blocks),
    )


def _shorten_user(user: str | None) -> str | None:
    """Hash a long user id. Claude Code's is longer than other providers allow."""
    return digest(user) if user and len(user) > 64 else user


def _read_effort(thinking: FieldReader, effort: str | None, dropped: DroppedFields) -> str | None:
    kind = thinking.take("type")
    budget = thinking.take("budget_tokens", int)
    dropped.add_remaining(thinking, hints=("display",))
    if kind == "enabled" and budget and not effort:
        return effort_for_budget(budget)
    if kind and not effort:
        dropped.add_hint("thinking")  # The model decides, as it would anyway.
    return effort


def _to_common_tool(tool: FieldReader, dropped: DroppedFields) -> JsonObject | None:
    if not dropped.accept_tool_type(tool, "custom", default="custom"):
        return None
    function = tool.take_present("name", "description", "strict")
    function |= without_none(parameters=tool.take("input_schema"))
    dropped.add_remaining(tool, hints=("cache_control", "eager_input_streaming", "defer_loading"))
    return {"type": "function", "function": function}
