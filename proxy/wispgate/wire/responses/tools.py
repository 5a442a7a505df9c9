"""Presents every tool that a Responses client runs as a function.

Chat and Messages models, policies and runs know only functions. So `custom`, `apply_patch`, `shell` and the
like each get a name and a JSON schema here, and `calls.py` converts their calls and results.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct

from wispgate.core.errors import GatewayError, bad_request
from wispgate.wire.fields import FieldReader, parse_raw

FUNCTION_FIELDS = ("name", "description", "parameters", "strict")
DEFAULT_NAMESPACE = "functions"
"""OpenAI's name for the namespace of tools that were declared outside any."""


def _object(required: list[str], **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": required}


_STRING = {"type": "string"}
_STRINGS = {"type": "array", "items": _STRING}
_INTEGER = {"type": "integer"}
_CUSTOM_SCHEMA = _object(["input"], input=_STRING | {"description": "The tool's whole input, as raw text."})
# OpenAI's models were trained on these tools. Any other model needs a definition.
_BUILT_IN: dict[str, dict[str, Any]] = {
    "apply_patch": {
        "description": (
            "Creates, updates or deletes one file. To create it, `diff` is its lines, each after a `+`. "
            "To update it, `diff` is hunks that each start with a line `@@`, followed by lines that start "
            "with a space (context), `-` (removed) or `+` (added). Use no file headers or line numbers."
        ),
        "parameters": _object(
            ["type", "path"],
            type=_STRING | {"enum": ["create_file", "update_file", "delete_file"]},
            path=_STRING,
            diff=_STRING,
        ),
    },
    "local_shell": {
        "description": "Runs a program on the user's machine. `command` is the program and its arguments.",
        "parameters": _object(["command"], command=_STRINGS, working_directory=_STRING, timeout_ms=_INTEGER),
    },
    "shell": {
        "description": "Runs shell commands on the user's machine, in order.",
        "parameters": _object(
            ["commands"], commands=_STRINGS, timeout_ms=_INTEGER, max_output_length=_INTEGER
        ),
    },
    "tool_search": {
        "description": "Searches for more tools, and makes those that it finds available.",
        "parameters": _object(["query"], query=_STRING),
    },
}
_COMPUTER_TYPES = ("computer", "computer_use_preview")


class DeclaredTool(Struct, frozen=True):
    """One tool of a request. A namespace is not one, but each tool inside it is."""

    type: str
    namespace: str | None
    function: dict[str, Any] | None
    """Its definition as a function, if the client runs it and it can be one."""

    @property
    def is_hosted(self) -> bool:
        """Whether the provider runs it. An unknown type is assumed to run there."""
        return self.function is None and self.type not in _COMPUTER_TYPES


def list_declared(fields: Mapping[str, Any]) -> list[DeclaredTool]:
    """List a request's tools: those in `tools`, then those that items of its `input` bring in."""
    items = given if isinstance(given := parse_raw(fields.get("input")), list) else []
    brought = [tool for item in items if declares_tools(item) for tool in item["tools"]]
    return flatten([*(parse_raw(fields.get("tools")) or ()), *brought])


def declares_tools(item: Mapping[str, Any]) -> bool:
    return bool(item.get("tools")) and item.get("type") != "mcp_list_tools"


def is_from_codex(fields: Mapping[str, Any]) -> bool:
    """True if Codex sent the request. It always sends this field, which the public API doesn't have."""
    return "client_metadata" in fields


def list_optional(fields: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the types of hosted tool that this client offers by default, and works without."""
    return ("web_search",) if is_from_codex(fields) else ()


def flatten(definitions: list[Any]) -> list[DeclaredTool]:
    return [tool for definition in definitions for tool in _tools_in(FieldReader(definition, "tools"))]


def index_by_name(tools: list[DeclaredTool]) -> dict[str, DeclaredTool]:
    """Index the tools that can be functions. Of a tool that was declared twice, the later counts."""
    return {tool.function["name"]: tool for tool in tools if tool.function}


def find_name_clash(tools: list[DeclaredTool]) -> GatewayError | None:
    """Return the error for two different tools whose functions would have the same name, if any do."""
    origins: dict[str, tuple[str, str]] = {}
    for tool in tools:
        origin = (tool.type, tool.namespace or DEFAULT_NAMESPACE)
        if tool.function and origins.setdefault(name := tool.function["name"], origin) != origin:
            return bad_request(f"Two tools would both be the function {name[:100]!r}. Rename one.", "tools")
    return None


def function_name(name: str, namespace: str | None) -> str:
    return name if namespace in (None, DEFAULT_NAMESPACE) else f"{namespace}__{name}"


def _tools_in(definition: FieldReader) -> Iterator[DeclaredTool]:
    kind = definition.require("type", str)
    if kind != "namespace":
        yield DeclaredTool(kind, None, _as_function(kind, definition))
        return
    namespace = definition.require("name", str)
    # Only the first tool carries this, since it can be an MCP server's whole instructions.
    introduction = definition.take("description", str)
    for member in definition.take_objects("tools"):
        kind = member.require("type", str)
        if kind in _BUILT_IN:
            # Its calls have no namespace, so a policy must know it by its usual name.
            yield DeclaredTool(kind, None, _as_function(kind, member))
            continue
        if function := _as_function(kind, member):
            function["name"] = function_name(function["name"], namespace)
            if introduction:
                function["description"] = f"{introduction}\n\n{function.get('description', '')}".strip()
                introduction = None
        yield DeclaredTool(kind, namespace, function)


def _as_function(kind: str, definition: FieldReader) -> dict[str, Any] | None:
    if kind in ("function", "custom"):
        if "name" not in definition.remaining:
            raise bad_request(f"Each {kind} among `tools` needs a `name`, beside its `type`.", "tools")
        function: dict[str, Any] = {"name": definition.require("name", str)}
    elif kind in _BUILT_IN and _runs_on_client(kind, definition):
        # The type fixes its calls' name and shape. Only a search declares its own parameters.
        function = {"name": kind, **_BUILT_IN[kind]}
        parameters = definition.take_present("name", "parameters").get("parameters")
        if kind == "tool_search" and parameters is not None:
            function["parameters"] = parameters
    else:
        return None
    if (description := definition.take("description", str)) is not None:
        function["description"] = description
    if kind == "custom":
        function["description"] = _custom_description(description, definition.take_object("format"))
        function["parameters"] = _CUSTOM_SCHEMA
    return function | definition.remaining


def _runs_on_client(kind: str, definition: FieldReader) -> bool:
    if kind == "shell":
        environment = definition.take("environment", default={"type": "local"})
        return isinstance(environment, dict) and environment.get("type") == "local"
    return kind != "tool_search" or definition.take("execution") == "client"


def _custom_description(description: str | None, input_format: FieldReader) -> str:
    """Describe a custom tool, spelling out the wrapping, since its own text may say not to use JSON."""
    paragraphs = [description, "Pass the tool's raw input as the string argument `input`."]
    if grammar := input_format.take("definition", str):
        syntax = input_format.take("syntax", str, "lark")
        paragraphs.append(f"That string must match this {syntax} grammar:\n{grammar}")
    return "\n\n".join(filter(None, paragraphs))
