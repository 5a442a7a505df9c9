"""Every built-in tool by name. None is loaded until a credential that names it is used."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module

from wispgate.config import Settings
from wispgate.config.tool_sets import BUILT_IN_TOOLS
from wispgate.core.ids import digest
from wispgate.core.messages import CARRIED_BY_TEXT
from wispgate.net.clients import Clients
from wispgate.store import Store
from wispgate.tools.built_in.kit import Args, BuiltIn, Kit
from wispgate.tools.definition import Tool

# Any other tool is in the module that is named for its set.
_MODULES = {
    "get_time": "clock",
    "calculate": "arithmetic",
    "convert_color": "colors",
    "generate_uuid": "encodings",
    "hash_text": "encodings",
    "encode_base64": "encodings",
    "decode_base64": "encodings",
    "make_qr_code": "encodings",
    "web_fetch": "web_fetch",
    "web_search": "web_search",
    "run_python": "run_python",
    "spawn_subagent": "subagent",
}


def built_in_tools(settings: Settings, store: Store, clients: Clients) -> dict[str, Callable[[], Tool]]:
    kit = Kit(settings, store, clients)
    names = [name for name in BUILT_IN_TOOLS if name != "web_search" or settings.built_in.web_search]
    return {name: cache(partial(_load, name, kit)) for name in names}


def _load(name: str, kit: Kit) -> Tool:
    from wispgate.tools.schema import Schema

    traits, built_in = BUILT_IN_TOOLS[name], _find(name, kit)
    schema = Schema(built_in.spec.parameters)

    async def faults(arguments: Args) -> str | None:
        return await schema.check(arguments) or built_in.faults(arguments)

    return Tool(
        spec=built_in.spec,
        tier=traits.tier,
        labels=frozenset(traits.labels),
        unsent_arguments=frozenset(traits.unsent_arguments),
        may_bring=CARRIED_BY_TEXT if "private" in traits.labels else frozenset(),
        faults=faults,
        handler=built_in.handler,
        timeout=kit.settings.limits.tool_call + built_in.own_seconds,
        fingerprint=digest(name, "built in"),
    )


def _find(name: str, kit: Kit) -> BuiltIn:
    module = import_module(f"{__package__}.{_MODULES.get(name, BUILT_IN_TOOLS[name].set)}")
    tools: list[BuiltIn] = module.tools(kit)
    return next(tool for tool in tools if tool.spec.name == name)
