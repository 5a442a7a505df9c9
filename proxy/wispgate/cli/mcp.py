"""`wispgate mcp`. Definitions are strangers' text, and are printed whole."""

from __future__ import annotations

import difflib
import json
from typing import TYPE_CHECKING, Any, get_args
from urllib.parse import quote

import click

from wispgate.cli.connected import connected, connected_with_tools
from wispgate.cli.options import ListsByDefault, json_option
from wispgate.cli.terminal import interruptible, note, print_fields, print_json, shown
from wispgate.core.tool import Tier

if TYPE_CHECKING:
    from wispgate.cli.client import Client

_STATES = {
    "ready": "ready",
    "down": "down",
    "connecting": "connecting",
    "per_user": "each user connects; these are the tools they were shown",
}


@click.group(cls=ListsByDefault)
def mcp() -> None:
    """See MCP servers, accept their changes and connect to them. Alone, it lists them."""


@mcp.command("list")
@json_option
@connected_with_tools
async def list_servers(client: Client, as_json: bool) -> None:
    """Show each server's state, and its tools by tier."""
    servers = (await client.get_patiently("/admin/mcp"))["data"]
    if as_json:
        return print_json(servers)
    if not servers:
        note("There are no MCP servers. Add one under `mcp_servers`.")
    for number, server in enumerate(servers):
        click.echo("\n" * bool(number), nl=False)
        _print_server(server)
    return None


def _print_server(server: dict[str, Any]) -> None:
    name, tools = server["name"], server["tools"]
    fields = {
        "server": name,
        "state": _STATES[server["state"]],
        "error": server["error"],
        "revision": server["revision"],
    }
    for tier in get_args(Tier):
        fields[tier] = ", ".join(tool["name"] for tool in tools if tool["tier"] == tier) or None
    fields["withheld"] = "; ".join(f"{tool['name']}: {tool['reason']}" for tool in server["withheld"]) or None
    print_fields(fields)
    if server["changes"]:
        note(f"To review the changes: wispgate mcp accept {name}")
    if server["outdated"]:
        note(f"To forget the changes that it no longer serves: wispgate mcp dismiss {name}")
    if tools and all(tool["tier"] == "destructive" for tool in tools):
        example = tools[0]["name"].removeprefix(f"{name}__")
        note(
            f"Every tool of {name} counts as destructive. Under mcp_servers.{name}, name their tiers, "
            f'as in `tiers: {{"{example}": read}}`, or set `trust_annotations: true` to go by its own hints.'
        )


@mcp.command()
@click.argument("server")
@click.argument("tools", nargs=-1)
@click.option("--yes", is_flag=True, help="Accept without asking.")
@connected_with_tools
async def accept(client: Client, server: str, tools: tuple[str, ...], yes: bool) -> None:
    """Show a server's new and changed tools, and trust them. Default: all that it serves now."""
    changes = await _pending(client, server, tools, "changes", "has no change to accept")
    if not changes:
        return note(f"No tool of {server} has changed.")
    for change in changes:
        _print_change(change)
    if not yes:
        with interruptible():
            click.confirm("Accept?", abort=True, err=True)
    answer = await client.post_patiently(
        f"/admin/mcp/{quote(server)}/accept", hashes=[each["hash"] for each in changes]
    )
    return click.echo(f"Accepted: {', '.join(answer['accepted']) or 'nothing'}")


@mcp.command()
@click.argument("server")
@click.argument("tools", nargs=-1)
@connected_with_tools
async def dismiss(client: Client, server: str, tools: tuple[str, ...]) -> None:
    """Forget changes that a server no longer serves. If one comes back, it is withheld again."""
    outdated = await _pending(client, server, tools, "outdated", "has no outdated change to dismiss")
    answer = await client.post_patiently(
        f"/admin/mcp/{quote(server)}/dismiss", hashes=[each["hash"] for each in outdated]
    )
    click.echo(f"Dismissed: {', '.join(answer['dismissed']) or 'nothing'}")


async def _pending(
    client: Client, server: str, tools: tuple[str, ...], kind: str, if_missing: str
) -> list[dict[str, Any]]:
    """Returns a server's `changes` or `outdated` definitions: those of the named tools, or else all."""
    servers = {each["name"]: each for each in (await client.get_patiently("/admin/mcp"))["data"]}
    if server not in servers:
        raise click.UsageError(
            f"There is no MCP server {shown(server)}. There is: {', '.join(servers) or 'none'}."
        )
    if error := servers[server]["error"]:
        raise click.ClickException(f"There is no telling what {server} serves now. {shown(error)}")
    wanted = {f"{server}__{tool.removeprefix(f'{server}__')}" for tool in tools}
    found = [each for each in servers[server][kind] if not wanted or each["name"] in wanted]
    for missing in wanted - {each["name"] for each in found}:
        raise click.UsageError(f"{shown(missing)} {if_missing}.")
    return found


def _print_change(change: dict[str, Any]) -> None:
    name = change["name"]
    # In ASCII, so that invisible characters show.
    old, new = (
        json.dumps(change[each], indent=2, sort_keys=True).splitlines() if change[each] else []
        for each in ("old", "new")
    )
    for line in difflib.unified_diff(
        old, new, f"{name}, {'pinned' if old else 'not pinned'}", "now", lineterm=""
    ):
        click.secho(shown(line), fg={"+": "green", "-": "red"}.get(line[0]))
    if not old:
        return click.secho(f"{name} is a new tool. Its tier will be {change['new_tier']}.", bold=True)
    if change["old_tier"] != change["new_tier"]:
        click.secho(
            f"The tier of {name} changes from {change['old_tier']} to {change['new_tier']}.", bold=True
        )
    if change["old_labels"] != change["new_labels"]:
        before, after = (", ".join(change[each]) or "none" for each in ("old_labels", "new_labels"))
        click.secho(f"The flow labels of {name} change from {before} to {after}.", bold=True)
    return None


@mcp.command()
@click.argument("name")
@click.option("--paste", is_flag=True, help="Ask for the code, for a browser on another machine.")
@connected_with_tools
async def login(client: Client, name: str, paste: bool) -> None:
    """Connect the account of the user whom --key names, at an MCP server or `openrouter`."""
    from wispgate.cli.client import RefusedError
    from wispgate.cli.login import obtain_code

    try:
        code = await obtain_code(client, name, paste=paste)
    except RefusedError as error:
        if error.code not in ("user_needed", "connection_not_found"):
            raise
        advice = "Give --key a user's credential that is granted a server with `auth: oauth`."
        raise click.ClickException(f"{error.message} {advice}") from None
    await client.post("/v1/connections/confirm", code=code)
    click.echo(f"Connected {shown(name)}.")


@mcp.command()
@json_option
@connected
async def reseal(client: Client, as_json: bool) -> None:
    """Seal every stored token under today's secret_key, so that the old one can go."""
    (print_json if as_json else print_fields)(await client.post_patiently("/admin/connections/reseal"))
