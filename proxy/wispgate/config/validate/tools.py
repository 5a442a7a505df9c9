"""Validates `tools`, `tool_sets` and `mcp_servers`."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from wispgate.config.schema.built_ins import BUILT_IN_TOOLS
from wispgate.config.schema.settings import OPENROUTER, Settings
from wispgate.config.schema.tools import McpServerConfig, ToolConfig
from wispgate.config.yaml.addresses import check_headers, parse_http_url
from wispgate.config.yaml.node import Node, expand_home, resolve_path

# Without `__`, so that a tool's full name says which server it is from.
_SERVER_NAME = re.compile(r"(?=.{1,40}$)[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
OAUTH_KEYS = ("client_id", "client_secret", "scopes", "issuer", "authorization_url", "token_url")


def resolve_tools(settings: Settings, node: Node, warnings: list[str]) -> dict[str, ToolConfig]:
    return {name: resolve_tool(name, tool, node[name], warnings) for name, tool in settings.tools.items()}


def resolve_tool(name: str, tool: ToolConfig, node: Node, warnings: list[str]) -> ToolConfig:
    """Check the shape of a tool's entry. Its schema, URL and import are checked when it is built."""
    check_name(name, node, "a tool")
    if (tool.python is None) == (tool.http is None):
        raise node.error("a tool needs exactly one of `python` and `http`")
    if tool.python is not None and not is_import_path(tool.python):
        raise node["python"].error("expected module:function, such as tasks:list_tasks for tasks.py")
    if "labels" in node.entries() and not node["labels"].is_set:
        raise node["labels"].error("this is blank; list the labels, or write [] for none")
    check_headers(node["http"]["headers"], warnings)
    return replace(tool, parameters=tool.parameters or {"type": "object", "properties": {}})


def check_name(name: str, node: Node, subject: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise node.error(f"{subject}'s name is 1 to 64 letters, digits, _ or -; rename it")


def is_mcp_tool_name(name: str, settings: Settings) -> bool:
    server, separator, _ = name.partition("__")
    return bool(separator) and server in settings.mcp_servers


def is_import_path(text: str) -> bool:
    module, _, attribute = text.partition(":")
    names = [*module.split("."), attribute]
    return all(name.isidentifier() for name in names) and not module.endswith(".py")


def resolve_tool_sets(settings: Settings, node: Node) -> dict[str, list[str]]:
    """Return the built-in and configured sets, with nested sets flattened. `node` is `tool_sets`."""
    for name in settings.tool_sets:
        _check_tool_set(name, node[name], settings)
    sets = _built_in_sets(settings) | settings.tool_sets
    flat: dict[str, list[str]] = {}

    def flatten(name: str, *parents: str) -> list[str]:
        if name in parents:
            cycle = " > ".join((*parents[parents.index(name) :], name))
            raise node[name].error(f"this set holds itself ({cycle}); remove one of these from its set")
        if name not in flat:
            groups = [flatten(item, *parents, name) if item in sets else [item] for item in sets[name]]
            flat[name] = list(dict.fromkeys(tool for group in groups for tool in group))
        return flat[name]

    return {name: flatten(name) for name in sets}


def _built_in_sets(settings: Settings) -> dict[str, list[str]]:
    sets: dict[str, list[str]] = {}
    for name, traits in BUILT_IN_TOOLS.items():
        # If the config has a tool named `files`, an upgrade must not turn its grants into grants of a set.
        if traits.set and traits.set not in settings.tools:
            sets.setdefault(traits.set, []).append(name)
    return sets


def _check_tool_set(name: str, node: Node, settings: Settings) -> None:
    check_name(name, node, "a set")
    if name in settings.tools or name in BUILT_IN_TOOLS or is_mcp_tool_name(name, settings):
        raise node.error("this is the name of a tool too, so a grant could mean either; rename the set")
    if not node.items():
        raise node.error("this set is empty; list its tools, or remove it")
    for member in node.items():
        if not re.fullmatch(r"[^,\s]+", member.stripped()):
            raise member.error("expected a name or a glob; write several as a list, such as [a, b]")


def resolve_servers(settings: Settings, root: Node, warnings: list[str]) -> dict[str, McpServerConfig]:
    resolved = {}
    for name, server in settings.mcp_servers.items():
        node = root["mcp_servers"][name]
        if not _SERVER_NAME.fullmatch(name):
            raise node.error("a server's name is 1 to 40 letters, digits and -, with single _ between them")
        if tool := next((tool for tool in settings.tools if tool.startswith(f"{name}__")), None):
            raise root["tools"][tool].error(f"names that begin {name}__ are the MCP server's; rename it")
        if server.auth == "oauth" and name in (OPENROUTER, "confirm"):
            raise node.error("/v1/connections uses this name itself; rename the server")
        _check_globs(name, node)
        resolved[name] = _resolve_server(server, node, root.file, warnings)
    return resolved


def _check_globs(name: str, node: Node) -> None:
    """Refuse a glob that can't match, or blank labels: either leaves a tool more open than intended."""
    globs = [(item.stripped(), item) for key in ("allow", "deny") for item in node[key].items()]
    for glob, location in [*globs, *node["tiers"].entries().items(), *node["labels"].entries().items()]:
        if not glob:
            raise location.error("this names no tool; write a name or a glob, such as 'delete_*'")
        if glob.startswith(f"{name}__"):
            raise location.error(f"this takes the server's own names for its tools; leave out {name}__")
    for labels in node["labels"].entries().values():
        if not labels.is_set:
            raise labels.error("this is blank; list the labels, or write [] for none")


def _resolve_server(server: McpServerConfig, node: Node, file: Path, warnings: list[str]) -> McpServerConfig:
    if bool(server.url) == bool(server.command):
        raise node.error("a server needs exactly one of `url` and `command`")
    if server.auth == "none":
        _refuse_keys(node, OAUTH_KEYS, "this needs `auth: oauth` or `auth: client_credentials`")
    if server.auth == "oauth":
        if server.sessions == "shared":
            raise node["sessions"].error("with `auth: oauth` each user has their own session; remove this")
        _refuse_keys(node, ("max_sessions",), "this does not apply with `auth: oauth`; remove it")
    elif server.sessions == "shared" or (server.command and not server.sessions):
        _refuse_keys(node, ("max_sessions", "session_idle"), "this needs `sessions: per_user`")
    if server.command:
        if server.headers or server.auth != "none":
            misplaced = node["headers" if server.headers else "auth"]
            raise misplaced.error("only a server with a `url` takes this; give a command its `env`")
        return _resolve_command(server, node, file, warnings)

    _refuse_keys(node, ("args", "env", "cwd"), "only a server with a `command` takes this")
    check_headers(node["headers"], warnings)
    for key in ("url", "issuer", "authorization_url", "token_url"):
        if getattr(server, key):
            node[key].parse(parse_http_url)
    has_header = "authorization" in map(str.lower, server.headers)
    has_password = "@" in parse_http_url(server.url).netloc
    if server.auth != "none":
        if has_header or has_password:
            raise node["auth"].error("this sets the Authorization header; remove the other credential")
        _check_oauth(server, node)
    elif has_header and has_password:
        raise node["url"].error("a password here needs the Authorization header, which is set; keep one")
    return server


def _resolve_command(server: McpServerConfig, node: Node, file: Path, warnings: list[str]) -> McpServerConfig:
    for name, value in node["env"].entries().items():
        if not re.fullmatch(r"[^=\s\0]+", name):
            # `NAME=secret` is one name without a value, so the message leaves the name out.
            raise node["env"].error(f"write the variable on line {value.line} as `NAME: value`")
    for value in (*node["args"].items(), *node["env"].entries().values()):
        if not value.is_set:
            raise value.error("this has no value; give it one, with quotes around ~, null or nothing")
    command = expand_home(server.command)
    cwd = resolve_path(file.absolute(), server.cwd)
    if " " in command and not os.path.exists(cwd / command):  # noqa: PTH110
        message = "no shell splits this at its spaces; put arguments in `args`"
        warnings.append(node["command"].warning(message))
    return replace(server, command=command, cwd=str(cwd))


def _check_oauth(server: McpServerConfig, node: Node) -> None:
    needed = {"client_id"} if server.client_secret or server.token_url else set()
    if server.auth == "client_credentials":
        _refuse_keys(node, ("authorization_url",), "nobody signs in with client_credentials; remove it")
        needed |= {"client_id", "client_secret"}
    elif server.authorization_url or server.token_url:
        needed |= {"authorization_url", "token_url"}
    for key in sorted(needed):
        if not getattr(server, key):
            raise node[key].error("the server's other OAuth settings need this one; set it")


def _refuse_keys(node: Node, keys: tuple[str, ...], reason: str) -> None:
    for key in keys:
        if node[key].value:
            raise node[key].error(reason)
