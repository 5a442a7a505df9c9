"""Converts the items of a client's tool calls and results, of any tool type, to and from function calls."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from wispgate.core.messages import Block, Message, ToolCall
from wispgate.wire import json
from wispgate.wire.fields import FieldReader, without_none
from wispgate.wire.responses import tools


class CallType(Struct, frozen=True):
    """How the calls of one type of tool are written as items."""

    tool: str
    call: str
    result: str
    id_prefix: str
    payload: str
    """The call's field that holds its arguments."""
    events: str | None = None
    """The prefix of the events that stream the payload, if it is text."""


FUNCTION = CallType(
    "function", "function_call", "function_call_output", "fc", "arguments", "response.function_call_arguments"
)
_TYPES = (
    FUNCTION,
    CallType(
        "custom", "custom_tool_call", "custom_tool_call_output", "ctc", "input",
        "response.custom_tool_call_input",
    ),
    CallType("apply_patch", "apply_patch_call", "apply_patch_call_output", "apc", "operation"),
    CallType("local_shell", "local_shell_call", "local_shell_call_output", "lsh", "action"),
    CallType("shell", "shell_call", "shell_call_output", "sh", "action"),
    CallType("tool_search", "tool_search_call", "tool_search_output", "tsc", "arguments"),
)  # fmt: skip
BY_CALL = {kind.call: kind for kind in _TYPES}
BY_RESULT = {kind.result: kind for kind in _TYPES}
_BY_TOOL = {kind.tool: kind for kind in _TYPES}

CALL_PLACEHOLDER: Block = {"type": "function_call"}
"""Keeps a call's place among a turn's items."""
RESULT_FIELDS = ("type", "status", "tools", "execution", "max_output_length")
"""The fields of a result's item that its text already expresses, or that only this API needs."""


class _Deletion(Struct, tag="delete_file"):
    path: str


class _Creation(Struct, tag="create_file"):
    path: str
    diff: str


class _Update(_Creation, tag="update_file"):
    pass


class _Program(Struct):
    command: list[str]
    env: dict[str, str] | None = None
    timeout_ms: int | None = None
    user: str | None = None
    working_directory: str | None = None


class _Commands(Struct):
    commands: list[str]
    timeout_ms: int | None = None
    max_output_length: int | None = None


# These calls' items hold their arguments as an object, whose shape clients rely on.
_PAYLOAD_SHAPES: dict[str, Any] = {
    "apply_patch": _Creation | _Update | _Deletion,
    "local_shell": _Program,
    "shell": _Commands,
    "tool_search": dict,
}


def find_argument_error(call: ToolCall, declared: Mapping[str, tools.DeclaredTool]) -> str | None:
    """Return why the call's arguments don't fit the item of the tool that it calls, if they don't."""
    tool = declared.get(call.name)
    if not tool or tool.type not in _PAYLOAD_SHAPES:
        return None
    if (arguments := call.parsed) is None:
        return "they are not a JSON object"
    try:
        msgspec.convert(arguments, _PAYLOAD_SHAPES[tool.type])
    except msgspec.ValidationError as error:
        return str(error)[:300]
    return None


def is_client_call(item: Block) -> bool:
    """True if the item is a call for the client to run. A provider can run a shell or a tool search too."""
    match item:
        case {"type": "tool_search_call"}:
            return item.get("execution") == "client"
        case {"type": "shell_call", "environment": {"type": environment}}:
            return bool(environment == "local")
    return item["type"] in BY_CALL


def read_call(item: Block) -> ToolCall:
    """Convert a call's item to a function call, whose `opaque` has what is needed to convert it back."""
    kind = BY_CALL[item["type"]]
    payload = item.get(kind.payload)
    if kind.tool == "custom":
        payload = {"input": payload or ""}
    elif kind is not FUNCTION and isinstance(payload, dict):
        payload = without_none(**payload)
    arguments = payload if isinstance(payload, str) else json.encode(payload or {}).decode()
    name = str(item.get("name")) if kind.events else kind.tool
    opaque = {field: item[field] for field in ("type", "id", "namespace", "caller") if item.get(field)}
    name = tools.function_name(name, opaque.get("namespace"))
    return ToolCall(item.get("call_id") or "", name, arguments, opaque)


def write_call(call: ToolCall, declared: Mapping[str, tools.DeclaredTool]) -> Block:
    """Convert a function call to the item for the tool that the client declared under that name."""
    tool = None if "type" in call.opaque else declared.get(call.name)
    kind = _BY_TOOL[tool.type] if tool else BY_CALL.get(call.opaque.get("type", ""), FUNCTION)
    item = call.opaque | {"type": kind.call, "call_id": call.id}
    if kind.events:
        namespace = tool.namespace if tool else call.opaque.get("namespace")
        name = call.name.removeprefix(tools.function_name("", namespace))
        item |= without_none(name=name, namespace=namespace)
    else:
        item["status"] = "completed"
    if kind is FUNCTION:
        return item | {"arguments": call.arguments}
    arguments = call.parsed or {}
    match kind.tool:
        case "custom":
            # A model that forgot the wrapping may have written the input bare. The tool will judge it.
            text = arguments.get("input")
            return item | {"input": text if isinstance(text, str) else call.arguments}
        case "local_shell":
            arguments = arguments | {"env": arguments.get("env") or {}, "type": "exec"}
        case "tool_search":
            item["execution"] = "client"
    return item | {kind.payload: arguments}


def read_result(item: FieldReader) -> Message:
    """Convert a result's item to a tool message. Its `call_id` is None if the item answers no call."""
    kind = BY_RESULT[item.remaining["type"]]
    item_id = item.take("id", str)
    call_id = item.take("call_id", str, item_id if kind.tool == "local_shell" else None)
    output = item.take("output", str | list, "")
    if kind.events:
        item.take("status")
    match kind.tool:
        case "shell":
            output = json.encode(output).decode()
        case "apply_patch":
            output = output or str(item.remaining.get("status", ""))
        case "tool_search":
            found = ", ".join(tools.index_by_name(tools.flatten(item.remaining.get("tools", []))))
            output = f"These tools can now be called: {found}." if found else "No tools were found."
    return Message("tool", output, call_id=call_id, api="responses", opaque=item.remaining)


def write_result(message: Message, call_id: str, call_type: str) -> Block:
    """Convert a tool message to its item. One that has no item type is not from the tool, but a refusal."""
    kind = BY_RESULT.get(message.opaque.get("type", "")) or BY_CALL[call_type]
    item = message.opaque | {"type": kind.result, "call_id": call_id}
    match kind.tool:
        case "shell":
            return item | {"output": _shell_output(message.text)}
        case "apply_patch":
            return {"status": "failed"} | item | {"output": message.text}
        case "tool_search":
            return {"execution": "client", "tools": []} | item
    return item | {"output": message.content or ""}


def _shell_output(text: str) -> list[dict[str, Any]]:
    try:
        return msgspec.json.decode(text, type=list[dict[str, Any]])
    except (msgspec.DecodeError, RecursionError):
        return [{"stdout": "", "stderr": text, "outcome": {"type": "exit", "exit_code": 1}}]
