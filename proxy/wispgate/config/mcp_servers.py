"""Checks the entries under `mcp_servers`."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from wispgate.config.addresses import check_headers, parse_http_url
from wispgate.config.node import Node
from wispgate.config.paths import with_home
from wispgate.config.schema import OPENROUTER, Settings
from wispgate.config.tool_schema import McpServerConfig

# Without `__`, so that a tool's full name says which server it is from.
_NAME = re.compile(r"(?=.{1,40}$)[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
_OF_A_COMMAND = ("args", "env", "cwd")
_OF_OAUTH = ("client_id", "client_secret", "scopes", "issuer", "authorization_url", "token_url")


def resolve_servers(settings: Settings, root: Node, warnings: list[str]) -> dict[str, McpServerConfig]:
    resolved = {}
    for name, server in settings.mcp_servers.items():
        node = root["mcp_servers"][name]
        if not _NAME.fullmatch(name):
            raise node.mistake("a server's name is 1 to 40 letters, digits and -, with single _ between them")
        for tool in (each for each in settings.tools if each.startswith(f"{name}__")):
            raise root["tools"][tool].mistake(f"names that begin {name}__ are the MCP server's; rename it")
        if server.auth == "oauth" and name in (OPENROUTER, "confirm"):
            raise node.mistake("/v1/connections uses this name itself; rename the server")
        _check_globs(name, node)
        resolved[name] = _resolve(server, node, root.file.absolute().parent, warnings)
    return resolved


def _check_globs(name: str, node: Node) -> None:
    """One that matches nothing, or a blank list of labels, would leave a tool more open than was meant."""
    globs = [(item.text().strip(), item) for key in ("allow", "deny") for item in node[key].items()]
    for glob, place in [*globs, *node["tiers"].entries().items(), *node["labels"].entries().items()]:
        if not glob:
            raise place.mistake("this names no tool; write a name or a glob, such as 'delete_*'")
        if glob.startswith(f"{name}__"):
            raise place.mistake(f"this takes the server's own names for its tools; leave out {name}__")
    for labels in node["labels"].entries().values():
        if not labels.given:
            raise labels.mistake("this is blank; list the labels, or write [] for none")


def _resolve(server: McpServerConfig, node: Node, folder: Path, warnings: list[str]) -> McpServerConfig:
    if bool(server.url) == bool(server.command):
        raise node.mistake("a server needs exactly one of `url` and `command`")
    if server.auth == "none":
        _refuse(node, _OF_OAUTH, "this needs `auth: oauth` or `auth: client_credentials`")
    if server.auth == "oauth":
        if server.sessions == "shared":
            raise node["sessions"].mistake("with `auth: oauth` each user has their own session; remove this")
        _refuse(node, ("max_sessions",), "this does not apply with `auth: oauth`; remove it")
    elif server.sessions == "shared" or (server.command and not server.sessions):
        _refuse(node, ("max_sessions", "session_idle"), "this needs `sessions: per_user`")
    if server.command:
        _refuse(node, ("headers",), "only a server with a `url` takes this; give a command its `env`")
        if server.auth != "none":
            raise node["auth"].mistake("only a server with a `url` takes this; give a command its `env`")
        return _resolve_command(server, node, folder, warnings)

    _refuse(node, _OF_A_COMMAND, "only a server with a `command` takes this")
    check_headers(node["headers"], warnings)
    for key in ("url", "issuer", "authorization_url", "token_url"):
        if url := getattr(server, key):
            with node[key].blamed():
                parse_http_url(url)
    has_header = "authorization" in map(str.lower, server.headers)
    has_password = "@" in parse_http_url(server.url).netloc
    if server.auth != "none":
        if has_header or has_password:
            raise node["auth"].mistake("this sets the Authorization header; remove the other credential")
        _check_oauth(server, node)
    elif has_header and has_password:
        raise node["url"].mistake("a password here needs the Authorization header, which is set; keep one")
    return server


def _resolve_command(
    server: McpServerConfig, node: Node, folder: Path, warnings: list[str]
) -> McpServerConfig:
    for name, value in node["env"].entries().items():
        if not re.fullmatch(r"[^=\s\0]+", name):
            # `NAME=secret` is one name without a value, so the message leaves the name out.
            raise node["env"].mistake(f"write the variable on line {value.line} as `NAME: value`")
    for value in (*node["args"].items(), *node["env"].entries().values()):
        if not value.given:
            raise value.mistake("this has no value; give it one, with quotes around ~, null or nothing")
    command, cwd = with_home(server.command), with_home(server.cwd)
    if " " in command and not os.path.exists(folder / cwd / command):  # noqa: PTH110
        warnings.append(node["command"].remark("no shell splits this at its spaces; put arguments in `args`"))
    return replace(server, command=command, cwd=str(folder / cwd))


def _check_oauth(server: McpServerConfig, node: Node) -> None:
    needed = {"client_id"} if server.client_secret or server.token_url else set()
    if server.auth == "client_credentials":
        _refuse(node, ("authorization_url",), "nobody signs in with client_credentials; remove it")
        needed |= {"client_id", "client_secret"}
    elif server.authorization_url or server.token_url:
        needed |= {"authorization_url", "token_url"}
    for key in sorted(needed):
        if not getattr(server, key):
            raise node[key].mistake("the server's other OAuth settings need this one; set it")


def _refuse(node: Node, keys: tuple[str, ...], why: str) -> None:
    for key in keys:
        if node[key].value:
            raise node[key].mistake(why)
