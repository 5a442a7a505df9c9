"""`wispgate runs`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import click

from wispgate.cli.connected import connected
from wispgate.cli.options import ListsByDefault, json_option
from wispgate.cli.run_replay import replay
from wispgate.cli.terminal import note, print_fields, print_json, print_table, shown

if TYPE_CHECKING:
    from wispgate.cli.client import Client

_PAGE = 100
_COLUMNS = ("id", "created_at", "status", "user", "model")


@click.group(cls=ListsByDefault, commands=[replay])
def runs() -> None:
    """See, steer, export and replay runs. Alone, it lists them."""


@runs.command("list")
@click.option("--status", type=click.Choice(["running", "waiting", "completed", "failed", "cancelled"]))
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@json_option
@connected
async def list_runs(client: Client, status: str | None, limit: int, as_json: bool) -> None:
    """List runs, newest first."""
    found = await client.get_all("/v1/runs", _PAGE, most=limit, status=status)
    if as_json:
        print_json(found)
    elif found:
        rows = (
            [*map(run.get, _COLUMNS), ",".join(call["name"] for call in run["tool_calls"]) or None]
            for run in found
        )
        print_table([*map(str.upper, _COLUMNS), "CALLS"], rows)
    else:
        note("There are no such runs.")


def _run_id(_: click.Context, __: click.Parameter, run_id: str) -> str:
    if not run_id.startswith("run_"):
        raise click.BadParameter("a run's id starts with run_.")
    return quote(run_id, safe="", errors="replace")


_run_argument = click.argument("run_id", metavar="ID", callback=_run_id)


@runs.command()
@_run_argument
@json_option
@connected
async def show(client: Client, run_id: str, as_json: bool) -> None:
    """Show one run: its calls, what it waits for and its output."""
    _print(await client.get(f"/v1/runs/{run_id}"), as_json)


@runs.command()
@_run_argument
@json_option
@connected
async def cancel(client: Client, run_id: str, as_json: bool) -> None:
    """Stop a run. A write under way finishes first."""
    run = await client.post(f"/v1/runs/{run_id}/cancel")
    _print(run, as_json)
    if run["status"] not in ("completed", "cancelled"):
        note("It will start nothing more, and ends as soon as a gateway can end it.")


@runs.command()
@_run_argument
@click.argument("name")
@click.argument("data", default="null")
@connected
async def signal(client: Client, run_id: str, name: str, data: str) -> None:
    """Send a run a signal, whose DATA is JSON."""
    await client.post_json_text(f"/v1/runs/{run_id}/signals/{quote(name, safe='', errors='replace')}", data)
    click.echo("Sent.")


@runs.command()
@_run_argument
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), default="-", help="Default: print it."
)
@connected
async def export(client: Client, run_id: str, output: Path) -> None:
    """Write out a whole run, prompts included, for `replay`."""
    document = await client.get(f"/admin/runs/{run_id}/export")
    try:
        with click.open_file(output, "w") as file:
            click.echo(json.dumps(document, indent=1), file)
    except OSError as error:
        raise click.ClickException(f"Can't write {output}: {error.strerror}.") from None


def _print(run: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return print_json(run)
    fields = {name: run[name] for name in (*_COLUMNS, "key_id", "model_calls", "duration_ms")}
    fields |= {"tokens": run["usage"]["total_tokens"], "error": run["error"] and run["error"]["message"]}
    print_fields(fields | {"output": run["output_text"] or None})
    for call in run["tool_calls"]:
        click.echo(
            f"  {call['status']} {shown(call['name'])} {shown(call['arguments'])} -> {shown(call['result'])}"
        )
    for wait in run["waits"]:
        click.echo(f"  waits: {shown(wait)}")
    return None
