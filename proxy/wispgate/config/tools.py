"""Checks the shape of a tool's entry. Its schema, URL and import are checked where the tool is built."""

import re

from msgspec.structs import replace

from wispgate.config.addresses import check_headers
from wispgate.config.node import Node
from wispgate.config.tool_schema import ToolConfig

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


def resolve_tool(name: str, tool: ToolConfig, node: Node, warnings: list[str]) -> ToolConfig:
    if not _NAME.fullmatch(name):
        raise node.mistake("a tool's name is 1 to 64 letters, digits, _ or -; rename it")
    if (tool.python is None) == (tool.http is None):
        raise node.mistake("a tool needs exactly one of `python` and `http`")
    if tool.python is not None and not is_import_path(tool.python):
        raise node["python"].mistake("expected module:function, such as tasks:list_tasks for tasks.py")
    if "labels" in node.entries() and not node["labels"].given:
        raise node["labels"].mistake("this is blank; list the labels, or write [] for none")
    check_headers(node["http"]["headers"], warnings)
    return replace(tool, parameters=tool.parameters or {"type": "object", "properties": {}})


def is_import_path(text: str) -> bool:
    module, _, attribute = text.partition(":")
    names = [*module.split("."), attribute]
    return all(name.isidentifier() for name in names) and not module.endswith(".py")
