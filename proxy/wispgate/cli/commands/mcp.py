"""`wispgate mcp` shows MCP servers and reviews their changes. Untrusted definitions are never cut."""

import difflib
import json
from typing import Any, get_args
from urllib.parse import quote

import click

from wispgate.cli.client import ApiError, Client, with_client, with_tools_client
from wispgate.cli.options import ListByDefaultGroup, json_option
from wispgate.cli.terminal import CommandError, escape, interruptible, note, print_fields, print_result
from wispgate.core.tool import Tier

_STATE_LABELS = {"per_user": "each user connects; these are the tools they were shown"}


@click.group(cls=ListByDefaultGroup)
def mcp() -> None:
    """See MCP servers, accept their changes and connect to them. Alone, it lists them."""


@mcp.command("list")
@json_option
@with_tools_client
async def list_servers(client: Client, as_json: bool) -> None:
    """Show each server's state, and its tools by tier."""
    print_result((await client.get("/admin/mcp", slow=True))["data"], as_json, _print_servers)


def _print_servers(servers: list[dict[str, Any]]) -> None:
    if not servers:
        note("There are no MCP servers. Add one under `mcp_servers`.")
    for number, server in enumerate(servers):
        if number:
            click.echo()
        _print_server(server)


def _print_server(server: dict[str, Any]) -> None:
    name = server["name"]
    tools = server["tools"]
    fields = {
        "server": name,
        "state": _STATE_LABELS.get(server["state"], server["state"]),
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
@with_tools_client
async def accept(client: Client, server: str, tools: tuple[str, ...], yes: bool) -> None:
    """Show a server's new and changed tools, and trust them. Default: all that it serves now."""
    changes = await _find_changes(client, server, tools, "changes", "has no change to accept")
    if not changes:
        return note(f"No tool of {server} has changed.")
    for change in changes:
        _print_change(change)
    if not yes:
        with interruptible():
            click.confirm("Accept?", abort=True, err=True)
    return click.echo(f"Accepted: {await _resolve(client, server, changes, 'accept')}")


@mcp.command()
@click.argument("server")
@click.argument("tools", nargs=-1)
@with_tools_client
async def dismiss(client: Client, server: str, tools: tuple[str, ...]) -> None:
    """Forget changes that a server no longer serves. If one comes back, it is withheld again."""
    outdated = await _find_changes(client, server, tools, "outdated", "has no outdated change to dismiss")
    click.echo(f"Dismissed: {await _resolve(client, server, outdated, 'dismiss')}")


async def _resolve(client: Client, server: str, changes: list[dict[str, Any]], action: str) -> str:
    """Accept or dismiss these changes, and return the names of the tools that it affected."""
    hashes = [change["hash"] for change in changes]
    result = await client.post(f"/admin/mcp/{quote(server)}/{action}", slow=True, hashes=hashes)
    return ", ".join(result[f"{action}ed"]) or "nothing"


async def _find_changes(
    client: Client, server: str, tools: tuple[str, ...], kind: str, if_missing: str
) -> list[dict[str, Any]]:
    """Return a server's `changes` or `outdated` definitions: those of the named tools, or else all."""
    servers = {entry["name"]: entry for entry in (await client.get("/admin/mcp", slow=True))["data"]}
    if server not in servers:
        raise click.UsageError(
            f"There is no MCP server {escape(server)}. There is: {', '.join(servers) or 'none'}."
        )
    if error := servers[server]["error"]:
        raise CommandError(f"There is no telling what {server} serves now. {error}")
    names = {f"{server}__{tool.removeprefix(f'{server}__')}" for tool in tools}
    found = [change for change in servers[server][kind] if not names or change["name"] in names]
    for missing in names - {change["name"] for change in found}:
        raise click.UsageError(f"{escape(missing)} {if_missing}.")
    return found


def _print_change(change: dict[str, Any]) -> None:
    name = change["name"]
    # In ASCII, so that invisible characters show.
    old, new = (
        json.dumps(change[side], indent=2, sort_keys=True).splitlines() if change[side] else []
        for side in ("old", "new")
    )
    old_label = f"{name}, {'pinned' if old else 'not pinned'}"
    for line in difflib.unified_diff(old, new, old_label, "now", lineterm=""):
        click.secho(escape(line), fg={"+": "green", "-": "red"}.get(line[0]))
    if not old:
        click.secho(f"{name} is a new tool. Its tier will be {change['new_tier']}.", bold=True)
        return
    if change["old_tier"] != change["new_tier"]:
        before, after = change["old_tier"], change["new_tier"]
        click.secho(f"The tier of {name} changes from {before} to {after}.", bold=True)
    if change["old_labels"] != change["new_labels"]:
        before, after = (", ".join(change[side]) or "none" for side in ("old_labels", "new_labels"))
        click.secho(f"The flow labels of {name} change from {before} to {after}.", bold=True)


@mcp.command()
@click.argument("name")
@click.option("--paste", is_flag=True, help="Ask for the code, for a browser on another machine.")
@with_tools_client
async def login(client: Client, name: str, paste: bool) -> None:
    """Connect the account of the user whom --key names, at an MCP server or `openrouter`."""
    from wispgate.cli.client.login import obtain_code

    try:
        code = await obtain_code(client, name, paste=paste)
    except ApiError as error:
        if error.code not in ("user_needed", "connection_not_found"):
            raise
        advice = "Give --key a user's credential that is granted a server with `auth: oauth`."
        raise CommandError(f"{error.message} {advice}") from None
    await client.post("/v1/connections/confirm", code=code)
    click.echo(f"Connected {escape(name)}.")


@mcp.command()
@json_option
@with_client
async def reseal(client: Client, as_json: bool) -> None:
    """Seal every stored token under today's secret_key, so that the old one can go."""
    print_result(await client.post("/admin/connections/reseal", slow=True), as_json, print_fields)
