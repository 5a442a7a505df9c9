"""What must be known before a LiteLLM file's values can be read: its includes and its own variables."""

import os
from collections.abc import Mapping

from wispgate.config.environment import expand
from wispgate.config.node import Node, Unresolved
from wispgate.config.yaml_file import read_yaml

SECTIONS = (
    "model_list",
    "litellm_settings",
    "general_settings",
    "router_settings",
    "environment_variables",
    "credential_list",
    "include",
)


def recognises(root: Node) -> bool:
    return any(section in root.entries() for section in SECTIONS)


def with_includes(root: Node) -> Node:
    """As in LiteLLM, an included list extends the one before it, and any other value replaces it."""
    merged = dict(root.entries())
    pending = list(root["include"].items())
    seen = {root.file.resolve()}
    while pending:
        entry = pending.pop(0)
        path = entry.file.parent / entry.text()
        if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises for too long a name)
            raise entry.mistake(f"there is no file {path}; the path is relative to the file that includes it")
        if path.resolve() in seen:
            continue
        seen.add(path.resolve())
        included = read_yaml(path)
        pending += included["include"].items()
        for key, node in included.entries().items():
            before = merged.get(key)
            if before and isinstance(before.value, list) and isinstance(node.value, list):
                node = before.holding(before.value + node.value)
            if node.given:
                merged[key] = node
    merged.pop("include", None)
    return root.holding(merged)


def declared_variables(root: Node, variables: Mapping[str, str]) -> dict[str, str]:
    """`environment_variables`, which win over the environment. One that copies an unset variable is unset."""
    declared = expand(root["environment_variables"], variables).entries()
    return {name: node.text() for name, node in declared.items() if not isinstance(node.value, Unresolved)}
