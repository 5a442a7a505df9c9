"""Reads a client's Messages request."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Raw, Struct

from wispgate.core.errors import bad_request
from wispgate.core.messages import Prompt
from wispgate.wire.request import Function, Request, decoders, hosted_fields, is_set

# Anthropic defines these, but the client runs them. Any other kind is taken to run at the provider.
_CLIENT_KINDS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "browser_toolset_")
_HEADERS = (b"anthropic-beta", b"anthropic-version")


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


class MessagesRequest(Request):
    REQUIRED = ("model", "messages")
    STATEFUL = ("thread", "resumption")
    DECODERS = decoders(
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
                self.functions.append(Function(tool.name, tool.description))
            elif tool.type is None:
                raise bad_request("Each of `tools` needs a `name`.", "tools")
            else:
                others.append(tool.type)
        blocks = [block for each in known["messages"] if type(each.content) is list for block in each.content]
        kinds = {block.type for block in blocks}
        hosted = [kind for kind in others if not _runs_on_client(kind)]
        hosted += hosted_fields(fields)
        if any(map(_adds_unchecked_tool, blocks)):
            hosted.append("tool_addition")
        output = known.get("output_config")
        return Prompt(
            api="messages",
            model=known["model"],
            stream=bool(known.get("stream")),
            fields=fields,
            headers={name.decode(): headers[name].decode("latin-1") for name in _HEADERS if name in headers},
            client_tools=tuple(function.name for function in self.functions),
            other_tools=tuple(others),
            hosted_tools=tuple(hosted),
            forces_tool=bool(known.get("tool_choice")) and known["tool_choice"].type in ("any", "tool"),
            structured=bool(output and output.format) or is_set(fields, "output_format"),
            max_output=None if known.get("max_tokens") is None else max(1, known["max_tokens"]),
            has_parts=bool(kinds - {"text", "tool_use", "thinking"}),
        )


def function_of(tool: dict[str, Any]) -> Function | None:
    if "name" not in tool or not _runs_on_client(tool.get("type")):
        return None
    return Function(tool["name"], tool.get("description"), tool.get("input_schema"))


def _adds_unchecked_tool(block: _Block) -> bool:
    """Whether the block adds a tool other than by naming one of `tools`, which have been checked."""
    is_reference = isinstance(block.tool, dict) and block.tool.get("type") == "tool_reference"
    return block.type == "tool_addition" and not is_reference


def _runs_on_client(kind: str | None) -> bool:
    return kind is None or kind.startswith(_CLIENT_KINDS)
