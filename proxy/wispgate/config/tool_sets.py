"""The built-in tools' names, tiers and labels, and the sets by which tools are granted together."""

import re
from typing import NamedTuple

from wispgate.config.node import Node
from wispgate.config.schema import Settings
from wispgate.core.tool import Tier
from wispgate.policy import Label

_SET_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_MEMBER = re.compile(r"[^,\s]+")


class Traits(NamedTuple):
    set: str | None
    tier: Tier = "read"
    labels: tuple[Label, ...] = ()
    unsent_arguments: tuple[str, ...] = ()


BUILT_IN_TOOLS = {
    "get_time": Traits("utilities"),
    "generate_uuid": Traits("utilities"),
    "calculate": Traits("utilities"),
    "hash_text": Traits("utilities"),
    "encode_base64": Traits("utilities"),
    "decode_base64": Traits("utilities"),
    "convert_color": Traits("utilities"),
    "make_qr_code": Traits("utilities"),
    "list_plans": Traits("plans", "read", ("private",)),
    "get_plan": Traits("plans", "read", ("private",)),
    "create_plan": Traits("plans", "write"),
    "add_plan_item": Traits("plans", "write"),
    "update_plan_item": Traits("plans", "write"),
    "remove_plan_item": Traits("plans", "write"),
    "delete_plan": Traits("plans", "destructive"),
    "kv_list": Traits("kv", "read", ("private",)),
    "kv_get": Traits("kv", "read", ("private",)),
    "kv_set": Traits("kv", "write"),
    "kv_delete": Traits("kv", "destructive"),
    "list_files": Traits("files", "read", ("private",)),
    "read_file": Traits("files", "read", ("private",)),
    "write_file": Traits("files", "write"),
    "delete_file": Traits("files", "destructive"),
    "web_fetch": Traits("web", "read", ("untrusted", "outbound"), ("offset",)),
    "web_search": Traits("web", "read", ("untrusted", "outbound")),
    "run_python": Traits(None),
    "ask_user": Traits("waiting"),
    "wait_for_signal": Traits("waiting"),
    "sleep": Traits("waiting"),
    "spawn_subagent": Traits(None),
}


def resolve_tool_sets(settings: Settings, node: Node) -> dict[str, list[str]]:
    """Every set, with no set inside another. `node` is the file's `tool_sets`."""
    for name in settings.tool_sets:
        _check(name, node[name], settings)
    written = _built_in_sets(settings) | settings.tool_sets
    flat: dict[str, list[str]] = {}

    def flatten(name: str, *within: str) -> list[str]:
        if name in within:
            circle = " > ".join((*within[within.index(name) :], name))
            raise node[name].mistake(f"this set holds itself ({circle}); remove one of these from its set")
        if name not in flat:
            groups = [flatten(each, *within, name) if each in written else [each] for each in written[name]]
            flat[name] = list(dict.fromkeys(tool for group in groups for tool in group))
        return flat[name]

    return {name: flatten(name) for name in written}


def _built_in_sets(settings: Settings) -> dict[str, list[str]]:
    sets: dict[str, list[str]] = {}
    for name, traits in BUILT_IN_TOOLS.items():
        # A grant of the config's own tool `files` must not gain a set with an upgrade.
        if traits.set and traits.set not in settings.tools:
            sets.setdefault(traits.set, []).append(name)
    return sets


def _check(name: str, node: Node, settings: Settings) -> None:
    if not _SET_NAME.fullmatch(name):
        raise node.mistake("a set's name is 1 to 64 letters, digits, _ or -; rename it")
    server, separator, _ = name.partition("__")
    if name in settings.tools or name in BUILT_IN_TOOLS or (separator and server in settings.mcp_servers):
        raise node.mistake("this is the name of a tool too, so a grant could mean either; rename the set")
    if not node.items():
        raise node.mistake("this set is empty; list its tools, or remove it")
    for member in node.items():
        if not _MEMBER.fullmatch(member.text().strip()):
            raise member.mistake("expected a name or a glob; write several as a list, such as [a, b]")
