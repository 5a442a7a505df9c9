"""Binds the tools that skills declare to the config's handlers, which they can only restrict."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from msgspec import Struct

from wispgate.config import Config
from wispgate.config.yaml.convert import convert
from wispgate.config.yaml.node import Node
from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import Tier
from wispgate.policy import Label
from wispgate.tools.configured import as_setup_error
from wispgate.tools.definition import Tool, Validator
from wispgate.tools.python import python_handler

_CODE_KEYS = ("python", "http", "handler", "command", "script", "code", "run")
_RESTRICTING_KEYS = ("tier", "labels", "parameters")
_SCHEMA_KEYS = {"type", "properties", "$ref", "$schema", "allOf", "anyOf", "oneOf", "additionalProperties"}


class ToolDeclaration(Struct, frozen=True):
    """An entry in a skill's `tools`."""

    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    tier: Tier | None = None
    labels: list[Label] | None = None


def load_handlers(config: Config, agent: str) -> dict[str, Tool]:
    """Load the agent's `handlers` as tools, which skills then describe. Raises `SetupError`."""
    tools = {}
    for name, entry in config.settings.agents[agent].handlers.items():
        with as_setup_error(config, f"agents.{agent}.handlers.{name}.python"):
            handler = python_handler(entry.python, config.path.parent)
        tools[name] = Tool(
            spec=ToolSpec(name, "", {"type": "object", "properties": {}}),
            tier=entry.tier,
            labels=frozenset(entry.labels),
            validate=_accept_any,
            handler=handler,
            timeout=entry.timeout or config.settings.limits.tool_call,
            fingerprint=digest(name, entry.python),
        )
    return tools


def require_indented(front: Node) -> None:
    """Raise `SetupError` if a tool's key has lost its indentation, which would lift its restriction."""
    keys = list(front.entries())
    if "tools" not in keys or not any(isinstance(item.value, dict) for item in front["tools"].items()):
        return
    for key in keys[keys.index("tools") :]:
        if key in _RESTRICTING_KEYS:
            raise front[key].error(
                "indent this under its tool or, if it is the skill's own, put it before `tools`"
            )


def parse_declaration(node: Node) -> ToolDeclaration:
    """Parse an item of a skill's `tools`, which may be just a name. Raises `SetupError`."""
    if not isinstance(node.value, dict):
        return ToolDeclaration(convert(node, str))
    for key in _CODE_KEYS:
        if node[key].is_set:
            raise node[key].error("a skill can't bring code; name it under the agent's `handlers`")
    for key in _RESTRICTING_KEYS:
        if key in node.entries() and not node[key].is_set:
            raise node[key].error("this is blank; fill it in, or remove the key")
    declared = convert(node, ToolDeclaration)
    if declared.parameters and not _SCHEMA_KEYS & declared.parameters.keys():
        # As a schema, a bare map of arguments would accept anything.
        raise node["parameters"].error("expected a JSON Schema, with `type: object` and `properties`")
    return declared


def bind(declared: ToolDeclaration, node: Node, handlers: Mapping[str, Tool]) -> Tool | None:
    """Apply a declaration to its handler, or return None if it has none.

    A skill can only restrict: the higher tier holds, with both sets of labels and both schemas.
    """
    from wispgate.tools.json_schema.schema import Schema  # jsonschema is slow to import

    if not (base := handlers.get(declared.name)):
        return None
    parameters = base.spec.parameters
    validate = base.validate
    if declared.parameters:
        with node["parameters"].locate_errors():
            schema = Schema(declared.parameters)
        parameters = schema.definition
        validate = partial(_validate_both, schema.validate, base.validate)
    tier = max(base.tier, declared.tier or base.tier, key=get_args(Tier).index)
    return replace(
        base,
        spec=ToolSpec(declared.name, declared.description or base.spec.description, parameters),
        tier=tier,
        labels=base.labels.union(declared.labels or ()),
        validate=validate,
        fingerprint=digest(base.fingerprint, tier, parameters),
    )


def restricts(declared: ToolDeclaration, base: Tool) -> bool:
    """True if the declaration asks for more than the config does."""
    tiers = get_args(Tier)
    return (
        tiers.index(declared.tier or base.tier) > tiers.index(base.tier)
        or not base.labels.issuperset(declared.labels or ())
        or bool(declared.parameters and declared.parameters != base.spec.parameters)
    )


async def _validate_both(first: Validator, second: Validator, arguments: dict[str, Any]) -> str | None:
    return await first(arguments) or await second(arguments)


async def _accept_any(arguments: dict[str, Any]) -> None:
    return None
