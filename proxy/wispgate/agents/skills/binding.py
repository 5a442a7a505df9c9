"""Binds the tools that skills declare to the handlers that the config names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, get_args

from msgspec import Struct

from wispgate.config import Config
from wispgate.config.convert import convert
from wispgate.config.node import Node
from wispgate.core.errors import SetupError
from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import Tier
from wispgate.policy import Label
from wispgate.tools.definition import Faults, Tool
from wispgate.tools.python import python_handler

_CODE_KEYS = ("python", "http", "handler", "command", "script", "code", "run")
_RESTRICTING_KEYS = ("tier", "labels", "parameters")
_SCHEMA_KEYS = {"type", "properties", "$ref", "$schema", "allOf", "anyOf", "oneOf", "additionalProperties"}


class Declared(Struct, frozen=True):
    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    tier: Tier | None = None
    labels: list[Label] | None = None


def load_handlers(config: Config, agent: str) -> dict[str, Tool]:
    """The agent's `handlers`, as tools that have yet to be described. Raises `SetupError`."""
    tools = {}
    for name, entry in config.settings.agents[agent].handlers.items():
        try:
            handler = python_handler(entry.python, config.path.parent)
        except ValueError as error:
            raise SetupError(f"{config.path}: agents.{agent}.handlers.{name}.python: {error}") from None
        tools[name] = Tool(
            spec=ToolSpec(name, "", {"type": "object", "properties": {}}),
            tier=entry.tier,
            labels=frozenset(entry.labels),
            faults=_no_faults,
            handler=handler,
            timeout=entry.timeout or config.settings.limits.tool_call,
            fingerprint=digest(name, entry.python),
        )
    return tools


def require_indented(front: Node) -> None:
    """Raises `SetupError` if a tool's key has lost its indentation, which would lift its restriction."""
    keys = list(front.entries())
    if "tools" not in keys or not any(isinstance(each.value, dict) for each in front["tools"].items()):
        return
    for key in keys[keys.index("tools") :]:
        if key in _RESTRICTING_KEYS:
            raise front[key].mistake(
                "indent this under its tool or, if it is the skill's own, put it before `tools`"
            )


def declaration(node: Node) -> Declared:
    """An item of a skill's `tools`: an entry, or just a name. Raises `SetupError`."""
    if not isinstance(node.value, dict):
        return Declared(convert(node, str))
    for key in _CODE_KEYS:
        if node[key].given:
            raise node[key].mistake("a skill can't bring code; name it under the agent's `handlers`")
    for key in _RESTRICTING_KEYS:
        if key in node.entries() and not node[key].given:
            raise node[key].mistake("this is blank; fill it in, or remove the key")
    declared = convert(node, Declared)
    if declared.parameters and not _SCHEMA_KEYS & declared.parameters.keys():
        # As a schema, a bare map of arguments would accept anything.
        raise node["parameters"].mistake("expected a JSON Schema, with `type: object` and `properties`")
    return declared


def bind(declared: Declared, node: Node, handlers: Mapping[str, Tool]) -> Tool | None:
    """A skill only tightens: the higher tier holds, with both sets of labels and both schemas."""
    from wispgate.tools.schema import Schema  # jsonschema is slow to import

    if not (base := handlers.get(declared.name)):
        return None
    parameters, faults = base.spec.parameters, base.faults
    if declared.parameters:
        with node["parameters"].blamed():
            schema = Schema(declared.parameters)
        parameters, faults = schema.definition, _both(schema.check, base.faults)
    tier = max(base.tier, declared.tier or base.tier, key=get_args(Tier).index)
    return replace(
        base,
        spec=ToolSpec(declared.name, declared.description or base.spec.description, parameters),
        tier=tier,
        labels=base.labels.union(declared.labels or ()),
        faults=faults,
        fingerprint=digest(base.fingerprint, tier, parameters),
    )


def restricts(declared: Declared, base: Tool) -> bool:
    """True if the declaration asks for more than the config does."""
    tiers = get_args(Tier)
    return (
        tiers.index(declared.tier or base.tier) > tiers.index(base.tier)
        or not base.labels.issuperset(declared.labels or ())
        or bool(declared.parameters and declared.parameters != base.spec.parameters)
    )


def _both(first: Faults, second: Faults) -> Faults:
    async def check(arguments: dict[str, Any]) -> str | None:
        return await first(arguments) or await second(arguments)

    return check


async def _no_faults(arguments: dict[str, Any]) -> None:
    return None
