"""Reads a chat client's request."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Raw, Struct

from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.messages import Message, Prompt
from wispgate.wire.chat.client_response import ChatWriter
from wispgate.wire.chat.conversation import CAP_FIELDS, read_conversation
from wispgate.wire.client_api import ClientApi, ClientFunction, ClientRequest, Count, field_decoders
from wispgate.wire.fields import DroppedFields, FieldReader, JsonObject, is_set

_CLIENT_TOOL_TYPES = ("function", "custom")


class _Function(Struct):
    name: str
    description: str | None = None


class _Tool(Struct):
    type: str = "function"
    function: _Function | None = None


class _CalledFunction(Struct):
    name: str
    arguments: str | dict[str, Any] = ""


class _Call(Struct):
    id: str
    function: _CalledFunction | None = None


class _Message(Struct, gc=False):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[dict[str, Raw]] | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


class _StreamOptions(Struct):
    include_usage: bool | None = None


class _ResponseFormat(Struct):
    type: str = "text"


class ChatRequest(ClientRequest):
    REQUIRED = ("model", "messages")
    DECODERS = field_decoders(
        messages=Annotated[list[_Message], Meta(min_length=1)],
        background=bool | None,
        stream_options=_StreamOptions | None,
        tools=list[_Tool] | None,
        tool_choice=str | dict[str, Raw] | None,
        response_format=_ResponseFormat | None,
        n=Count | None,
        max_tokens=Count | None,
        max_completion_tokens=Count | None,
    )

    def find_run_error(self, *, is_gated: bool) -> GatewayError | None:
        if self.prompt.choices not in (None, 1):
            return bad_request("`n` must be 1 in a run, as when a credential has server tools.", "n")
        if self.prompt.other_tools or is_set(self.prompt.fields, "functions"):
            return bad_request("Beside server tools, only `tools` of type `function` can be used.", "tools")
        return None

    def _read(self, fields: dict[str, Raw], known: dict[str, Any], headers: Mapping[bytes, bytes]) -> Prompt:
        fields.pop("background", None)
        self.background = bool(known.get("background"))
        others: list[str] = []
        for tool in known.get("tools") or ():
            if tool.type == "function" and tool.function:
                self.functions.append(ClientFunction(tool.function.name, tool.function.description))
            else:
                others.append(tool.type)
        hosted = [kind for kind in others if kind not in _CLIENT_TOOL_TYPES]
        return Prompt(
            model=known["model"],
            stream=bool(known.get("stream")),
            fields=fields,
            client_tools=tuple(function.name for function in self.functions),
            other_tools=tuple(others),
            hosted_tools=(*hosted, *self._hosted_fields(fields)),
            forces_tool=known.get("tool_choice") not in (None, "auto", "none"),
            structured=bool(known.get("response_format")) and known["response_format"].type != "text",
            wants_usage=bool(known.get("stream_options") and known["stream_options"].include_usage),
            max_output=min(filter(None, map(known.get, CAP_FIELDS)), default=None),
            choices=known.get("n"),
            has_parts=any(type(message.content) is list for message in known["messages"]),
        )


class ChatClientApi(ClientApi):
    request_type: ClassVar[type[ClientRequest]] = ChatRequest
    writer_type = ChatWriter
    cap_fields: ClassVar[tuple[str, ...]] = CAP_FIELDS
    reads_calls_from_events = True

    def read_conversation(self, fields: JsonObject) -> list[Message]:
        return read_conversation(fields)

    def to_common_fields(
        self, fields: FieldReader, dropped: DroppedFields
    ) -> tuple[JsonObject, list[Message]]:
        return fields.remaining, []

    def function_for(self, tool: JsonObject) -> ClientFunction | None:
        return ClientFunction.from_definition(tool["function"]) if tool.get("function") else None
