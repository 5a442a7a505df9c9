"""`wispgate approvals`. Arguments are always printed whole: any part of them may be what matters."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from wispgate.cli.connected import connected
from wispgate.cli.options import ListsByDefault, json_option
from wispgate.cli.terminal import note, print_fields, print_json, print_table, shown

if TYPE_CHECKING:
    from wispgate.cli.client import Client

_PAGE = 1000
_COLUMNS = ("id", "status", "user", "decider", "tool", "arguments")


@click.group(cls=ListsByDefault)
def approvals() -> None:
    """See and decide the tool calls that wait for a person. Alone, it lists them."""


@approvals.command("list")
@click.option(
    "--status",
    type=click.Choice(["pending", "approved", "rejected", "expired", "all"]),
    default="pending",
    show_default=True,
)
@click.option("--run-id", help="Only this run's.")
@json_option
@connected
async def list_approvals(client: Client, status: str, run_id: str | None, as_json: bool) -> None:
    """List approvals, newest first."""
    wanted = None if status == "all" else status
    found = await client.get_all("/v1/approvals", _PAGE, status=wanted, run_id=run_id)
    if as_json:
        print_json(found)
    elif found:
        rows = ([approval[column] for column in _COLUMNS] for approval in found)
        print_table([column.upper() for column in _COLUMNS], rows)
    else:
        note("There are no approvals." if status == "all" else f"There are no {status} approvals.")


def _route(_: click.Context, __: click.Parameter, approval_id: str) -> str:
    if not approval_id.startswith("apr_"):
        raise click.BadParameter("an approval's id starts with apr_.")
    return f"/v1/approvals/{quote(approval_id, safe='', errors='replace')}"


_approval_argument = click.argument("route", metavar="ID", callback=_route)
_reason_option = click.option("--reason", help="Why, for the audit log. The model is told a rejection's.")


@approvals.command()
@_approval_argument
@json_option
@connected
async def show(client: Client, route: str, as_json: bool) -> None:
    """Show one approval."""
    approval = await client.get(route)
    if as_json:
        print_json(approval)
    else:
        print_fields(approval)


@approvals.command()
@_approval_argument
@_reason_option
@json_option
@connected
async def approve(client: Client, route: str, reason: str | None, as_json: bool) -> None:
    """Let a call run, with its stored arguments."""
    _print_decision(await client.post(route, approve=True, reason=reason), as_json)


@approvals.command()
@_approval_argument
@_reason_option
@json_option
@connected
async def reject(client: Client, route: str, reason: str | None, as_json: bool) -> None:
    """Refuse a call. Its run goes on without it."""
    _print_decision(await client.post(route, approve=False, reason=reason), as_json)


def _print_decision(approval: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(approval)
    else:
        verdict, tool, arguments = (shown(approval[name]) for name in ("status", "tool", "arguments"))
        click.echo(f"{verdict.capitalize()}: {tool} {arguments}")
