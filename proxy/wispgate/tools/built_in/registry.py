"""The source of built-in tools. A tool's module is imported when a credential first needs it."""

from collections.abc import Callable, Collection, Container
from functools import cache, partial
from importlib import import_module

from wispgate.config import Settings
from wispgate.config.schema.built_ins import BUILT_IN_TOOLS
from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.messages import TEXT_TAINT_LABELS
from wispgate.net.clients import HttpClients
from wispgate.store import Store
from wispgate.tools.built_in.base import Args, BuiltIn, BuiltInDeps
from wispgate.tools.definition import Tool
from wispgate.tools.source import LocalToolSource

# Each tool's module, by the tool's name or else by its set. Any other is named for the tool.
_MODULES: dict[str | None, str] = {
    "spawn_subagent": "waiting",
    "utilities": "utilities",
    "files": "user_data",
    "kv": "user_data",
    "plans": "user_data",
    "waiting": "waiting",
}


class BuiltInTools(LocalToolSource):
    """The built-in tools. They are granted only by name, so that a glob never gains one with an upgrade."""

    def __init__(
        self, settings: Settings, store: Store, clients: HttpClients, replaced: Container[str]
    ) -> None:
        """`replaced` holds the names that the config has taken for its own tools."""
        loaders = built_in_tools(settings, store, clients)
        self._loaders = {name: load for name, load in loaders.items() if name not in replaced}
        self.names = self._loaders.keys()

    def names_for(self, caller: Caller) -> Collection[str]:
        return self._loaders.keys() & set(caller.grant.listed_tools)

    def lookup(self, caller: Caller, name: str) -> Tool | None:
        return self._loaders[name]() if name in self._loaders and caller.grant.names_tool(name) else None

    async def inventory(self) -> list[tuple[Tool, dict[str, str]]]:
        return [(load(), {"source": "built_in"}) for load in self._loaders.values()]


def built_in_tools(settings: Settings, store: Store, clients: HttpClients) -> dict[str, Callable[[], Tool]]:
    """Return a cached loader for each built-in tool that the settings allow."""
    deps = BuiltInDeps(settings, store, clients)
    names = [name for name in BUILT_IN_TOOLS if name != "web_search" or settings.built_in.web_search]
    return {name: cache(partial(_load, name, deps)) for name in names}


def _load(name: str, deps: BuiltInDeps) -> Tool:
    from wispgate.tools.json_schema.schema import Schema

    traits = BUILT_IN_TOOLS[name]
    module = import_module(f"{__package__}.{_MODULES.get(name) or _MODULES.get(traits.set, name)}")
    built_in: BuiltIn = next(tool for tool in module.build_tools(deps) if tool.spec.name == name)
    schema = Schema(built_in.spec.parameters)

    async def validate(arguments: Args) -> str | None:
        return await schema.validate(arguments) or built_in.validate(arguments)

    return Tool(
        spec=built_in.spec,
        tier=traits.tier,
        labels=frozenset(traits.labels),
        unsent_arguments=frozenset(traits.unsent_arguments),
        extra_labels=TEXT_TAINT_LABELS if "private" in traits.labels else frozenset(),
        validate=validate,
        handler=built_in.handler,
        timeout=deps.settings.limits.tool_call + built_in.extra_timeout,
        fingerprint=digest(name, "built in"),
    )
