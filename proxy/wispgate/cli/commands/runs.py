"""`wispgate runs` shows and steers runs. Its `replay` only reads files, so it needs no gateway or key."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any
from urllib.parse import quote

import click

from wispgate.cli.client import Client, with_client
from wispgate.cli.commands.policy import PolicySources
from wispgate.cli.options import ListByDefaultGroup, config_option, id_argument, json_option
from wispgate.cli.terminal import (
    CommandError,
    escape,
    note,
    print_fields,
    print_json,
    print_listing,
    print_result,
)

_PAGE_SIZE = 100
_COLUMNS = ("id", "created_at", "status", "user", "model")


@click.group(cls=ListByDefaultGroup)
def runs() -> None:
    """See, steer, export and replay runs. Alone, it lists them."""


@runs.command("list")
@click.option("--status", type=click.Choice(["running", "waiting", "completed", "failed", "cancelled"]))
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True)
@json_option
@with_client
async def list_runs(client: Client, status: str | None, limit: int, as_json: bool) -> None:
    """List runs, newest first."""
    found = await client.get_all("/v1/runs", _PAGE_SIZE, limit=limit, status=status)
    print_listing(found, as_json, (*_COLUMNS, "calls"), row_for=_row_for, if_empty="There are no such runs.")


def _row_for(run: dict[str, Any]) -> dict[str, Any]:
    return run | {"calls": ",".join(call["name"] for call in run["tool_calls"]) or None}


_run_argument = id_argument("run_id", "run_", "a run")


@runs.command()
@_run_argument
@json_option
@with_client
async def show(client: Client, run_id: str, as_json: bool) -> None:
    """Show one run: its calls, what it waits for and its output."""
    print_result(await client.get(f"/v1/runs/{run_id}"), as_json, _print_run)


@runs.command()
@_run_argument
@json_option
@with_client
async def cancel(client: Client, run_id: str, as_json: bool) -> None:
    """Stop a run. A write under way finishes first."""
    run = await client.post(f"/v1/runs/{run_id}/cancel")
    print_result(run, as_json, _print_run)
    if run["status"] not in ("completed", "cancelled"):
        note("It will start nothing more, and ends as soon as a gateway can end it.")


@runs.command()
@_run_argument
@click.argument("name")
@click.argument("data", default="null")
@with_client
async def signal(client: Client, run_id: str, name: str, data: str) -> None:
    """Send a run a signal, whose DATA is JSON."""
    path = f"/v1/runs/{run_id}/signals/{quote(name, safe='', errors='replace')}"
    await client.request("POST", path, content=data.encode(errors="replace"))
    click.echo("Sent.")


@runs.command()
@_run_argument
@click.option(
    "--output", "-o", type=click.Path(dir_okay=False, path_type=Path), default="-", help="Default: print it."
)
@with_client
async def export(client: Client, run_id: str, output: Path) -> None:
    """Write out a whole run, prompts included, for `replay`."""
    document = await client.get(f"/admin/runs/{run_id}/export")
    try:
        with click.open_file(output, "w") as file:
            click.echo(json.dumps(document, indent=1), file)
    except OSError as error:
        raise click.ClickException(f"Can't write {output}: {error.strerror}.") from None


def _print_run(run: dict[str, Any]) -> None:
    fields = {name: run[name] for name in (*_COLUMNS, "key_id", "model_calls", "duration_ms")}
    fields |= {"tokens": run["usage"]["total_tokens"], "error": run["error"] and run["error"]["message"]}
    print_fields(fields | {"output": run["output_text"] or None})
    for call in run["tool_calls"]:
        click.echo(f"  {_format_call(call)} -> {escape(call['result'])}")
    for wait in run["waits"]:
        click.echo(f"  waits: {escape(wait)}")


def _format_call(call: dict[str, Any]) -> str:
    return f"{call['status']} {escape(call['name'])} {escape(call['arguments'])}"


@runs.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--policy", "name", help="A policy's file or name. Default: the one that the run's key had.")
@config_option
@json_option
def replay(file: Path, name: str | None, config_path: Path, as_json: bool) -> None:
    """Play an exported run again, offline, and judge its calls anew. Fails if anything differs."""
    import msgspec

    from wispgate.config.policy_files import parse_policy
    from wispgate.runs.replay import Export, find_differences, play, policy_name_for

    try:
        export = msgspec.convert(json.loads(file.read_bytes()), Export)
        events, mismatches = play(export)
        [root] = PolicySources(config_path).read([name or policy_name_for(export)])
        policy = parse_policy(root)
        found = list(find_differences(export, policy))
    except (ValueError, OSError, OverflowError, RecursionError, msgspec.ValidationError) as error:
        raise CommandError(f"{file} is not from `wispgate runs export`: {error}") from None
    except (LookupError, TypeError) as error:
        raise CommandError(f"{file} is damaged: it lacks {error}.") from None

    if as_json:
        print_json({"events": events, "mismatches": mismatches, "differences": msgspec.to_builtins(found)})
    else:
        _print_events(events)
        for difference in found:
            call = f"{escape(difference.tool)} {escape(difference.arguments)}"
            change = f"was {difference.was}, now {difference.now}"
            click.secho(f"differs  {call}: {change}. {escape(difference.reason)}", bold=True)
        note(f"{len(found)} of its decisions would differ under the policy {policy.name}.")
    if mismatches:
        raise CommandError(f"The journal doesn't lead to the exported {', '.join(mismatches)}.")
    if found:
        raise click.exceptions.Exit(1)


def _print_events(events: list[dict[str, Any]]) -> None:
    for kind, group in groupby(events, lambda event: event["type"]):
        if kind == "delta":
            if text := "".join(event["text"] for event in group):
                click.echo(f"model    {escape(text)}")
            continue
        for event in group:
            if kind == "tool_call":
                result = "" if event["result"] is None else f" -> {escape(event['result'])}"
                click.echo(f"call     {_format_call(event)}{result}")
            elif kind == "waiting":
                click.echo(f"waits    {', '.join(wait['kind'] for wait in event['waits'])}")
            elif kind == "ended":
                click.echo(f"ended    {event['status']}")
