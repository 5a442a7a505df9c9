"""`wispgate approvals` lists and decides approvals. Arguments are never cut, since any part may matter."""

from typing import Any

import click

from wispgate.cli.client import Client, with_client
from wispgate.cli.options import ListByDefaultGroup, id_argument, json_option
from wispgate.cli.terminal import escape, print_fields, print_listing, print_result

_PAGE_SIZE = 1000
_COLUMNS = ("id", "status", "user", "decider", "tool", "arguments")


@click.group(cls=ListByDefaultGroup)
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
@with_client
async def list_approvals(client: Client, status: str, run_id: str | None, as_json: bool) -> None:
    """List approvals, newest first."""
    wanted = None if status == "all" else status
    found = await client.get_all("/v1/approvals", _PAGE_SIZE, status=wanted, run_id=run_id)
    if_empty = f"There are no {wanted} approvals." if wanted else "There are no approvals."
    print_listing(found, as_json, _COLUMNS, row_for=dict, if_empty=if_empty)


_approval_argument = id_argument("approval_id", "apr_", "an approval")
_reason_option = click.option("--reason", help="Why, for the audit log. The model is told a rejection's.")


@approvals.command()
@_approval_argument
@json_option
@with_client
async def show(client: Client, approval_id: str, as_json: bool) -> None:
    """Show one approval."""
    print_result(await client.get(f"/v1/approvals/{approval_id}"), as_json, print_fields)


@approvals.command()
@_approval_argument
@_reason_option
@json_option
@with_client
async def approve(client: Client, approval_id: str, reason: str | None, as_json: bool) -> None:
    """Let a call run, with its stored arguments."""
    approval = await client.post(f"/v1/approvals/{approval_id}", approve=True, reason=reason)
    print_result(approval, as_json, _print_decision)


@approvals.command()
@_approval_argument
@_reason_option
@json_option
@with_client
async def reject(client: Client, approval_id: str, reason: str | None, as_json: bool) -> None:
    """Refuse a call. Its run goes on without it."""
    approval = await client.post(f"/v1/approvals/{approval_id}", approve=False, reason=reason)
    print_result(approval, as_json, _print_decision)


def _print_decision(approval: dict[str, Any]) -> None:
    status, tool, arguments = (escape(approval[name]) for name in ("status", "tool", "arguments"))
    click.echo(f"{status.capitalize()}: {tool} {arguments}")
