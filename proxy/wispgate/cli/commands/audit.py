"""`wispgate audit` lists the audit log, and exports and verifies its hash chain."""

import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from wispgate.cli.client import Client, client_options, run_with_client, with_client
from wispgate.cli.options import ListByDefaultGroup, json_option
from wispgate.cli.terminal import CommandError, escape, print_json, print_result

_PAGE_SIZE = 1000
_EXPORT_PAGE_SIZE = 5000
_LONG_POLL_SECONDS = 25
_MAX_VALUE_CHARS = 200
_BARE_WORD = re.compile(r"[\w.@/:-]+")
_RECORD_ID = re.compile(rb'\{"id":([0-9]+)')
_ID_FIELDS = ("key_id", "run_id", "approval_id")
_JSON_ONLY_FIELDS = ("call_id", "result_bytes", "result_sha256")


@click.group(cls=ListByDefaultGroup)
def audit() -> None:
    """Read, export and verify the audit log. Alone, it lists the records."""


@audit.command("list")
@click.option("--run-id", help="Only this run's records.")
@click.option("--type", help="Only records of this type, such as function_executed.")
@click.option("--user", help="Only this user's.")
@click.option("--key-id", help="Only this key's.")
@click.option("--function", help="Only this tool's.")
@click.option("--after", type=click.IntRange(0), default=0, metavar="ID", help="Start after this record.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Stop after this many. Default: all.")
@click.option("--follow", "-f", is_flag=True, help="Go on printing records as they are written.")
@click.option("--json", "as_json", is_flag=True, help="Print whole records, as JSON Lines.")
@with_client
async def list_records(
    client: Client, after: int, limit: int | None, follow: bool, as_json: bool, **filters: Any
) -> None:
    """Print the audit log, oldest first."""
    wait = _LONG_POLL_SECONDS if follow else 0
    remaining = limit or sys.maxsize
    while remaining:
        size = min(_PAGE_SIZE, remaining)
        page = await client.get("/admin/audit", after=after, limit=size, wait=wait, **filters)
        for record in page["data"]:
            print_result(record, as_json, _print_record)
        if len(page["data"]) < size and not follow:
            break
        after = page["next"]
        remaining -= len(page["data"])


def _print_record(record: dict[str, Any]) -> None:
    fields = {name: value for name, value in record.items() if name not in _JSON_ONLY_FIELDS}
    position, time, kind = (escape(fields.pop(name, None)) for name in ("id", "timestamp", "type"))
    ids = _format_fields({name: fields.pop(name) for name in _ID_FIELDS if name in fields})
    if usage := fields.pop("usage", None):
        fields["tokens"] = usage["total_tokens"]
    kind = click.style(f"{kind:<24}", fg="red" if "error" in fields else None, bold=True)
    click.echo(f"{position:>5}  {time}  {kind}  {_format_fields(fields)}  {click.style(ids, dim=True)}")


def _format_fields(fields: dict[str, Any]) -> str:
    return " ".join(f"{escape(name)}={_format_value(value)}" for name, value in fields.items())


def _format_value(value: Any) -> str:
    # Quoted unless it is one word, so that a value can't pass for further fields.
    is_bare = isinstance(value, str) and _BARE_WORD.fullmatch(value)
    text = escape(value if is_bare else json.dumps(value, ensure_ascii=False))
    if len(text) <= _MAX_VALUE_CHARS:
        return text
    half = _MAX_VALUE_CHARS // 2
    return f"{text[:half]}[... {len(text) - 2 * half} more ...]{text[-half:]}"


@audit.command()
@click.option("--after", type=click.IntRange(0), default=0, metavar="ID", help="Start after this record.")
@with_client
async def export(client: Client, after: int) -> None:
    """Print the store's records with their seals, for `verify`."""
    is_first = True
    while True:
        page: bytes = await client.get("/admin/audit/export", after=after, limit=_EXPORT_PAGE_SIZE)
        heading = json.loads(page[: page.index(b"\n")])
        if not is_first and heading["after"] != after:
            raise CommandError("Records were archived during the export, which lacks them. Try again.")
        sys.stdout.buffer.write(page)
        is_first = False
        last = _RECORD_ID.match(page, page.rfind(b"\n", 0, -1) + 1)
        if not last or int(last[1]) >= heading["through"]:
            break
        after = int(last[1])
    sys.stdout.buffer.flush()


@audit.command()
@with_client
async def checkpoint(client: Client) -> None:
    """Print a signed line that vouches for the log so far. Keep it somewhere else."""
    print_json(await client.post("/admin/audit/checkpoint", slow=True))


@audit.command()
@client_options
@click.argument("paths", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option("--archives", is_flag=True, help="Verify the gateway's archives and its store as one chain.")
@click.option(
    "--checkpoints",
    "--checkpoint",
    "checkpoint_files",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A file of lines from `wispgate audit checkpoint`.",
)
@json_option
def verify(
    paths: tuple[Path, ...], archives: bool, checkpoint_files: tuple[Path, ...], as_json: bool, **where: Any
) -> None:
    """Check that no record was edited, removed or reordered.

    It checks the store or, given PATHS, those exports, archives and directories of them.
    """
    from msgspec import to_builtins

    from wispgate.audit.archives import read_checkpoints
    from wispgate.audit.chain import Chain
    from wispgate.audit.verification import verify_files

    checkpoints = [point for path in checkpoint_files for point in read_checkpoints(path)]

    async def verify_store(client: Client) -> None:
        body = {"archives": archives, "checkpoints": to_builtins(checkpoints)}
        _print_report(await client.request("POST", "/admin/audit/verify", slow=True, json=body), as_json)

    if not paths:
        run_with_client(verify_store, **where)
    elif archives:
        raise click.UsageError("Give PATHS or --archives. To check files with the store, export it too.")
    else:
        report = verify_files(Chain(*_secret_keys(where["config_path"])), paths, checkpoints)
        _print_report(to_builtins(report), as_json)


def _secret_keys(config_path: Path) -> tuple[str, list[str]]:
    """Return the secret key and the other ones. Never generate one, which would have sealed nothing."""
    from wispgate.config import existing_root_key, load_storage

    secret_key = os.environ.get("WISPGATE_SECRET_KEY", "").strip()
    other_keys: list[str] = []
    if config_path.exists():
        config = load_storage(config_path)
        secret_key = existing_root_key(config, "secret_key")
        other_keys = config.settings.other_secret_keys
    if not secret_key:
        raise CommandError(
            "Verifying files needs the gateway's secret_key. Give --config, or set WISPGATE_SECRET_KEY."
        )
    return secret_key, other_keys


def _print_report(report: dict[str, Any], as_json: bool) -> None:
    """Print a verification's report, and exit with 1 if it failed."""
    if as_json:
        print_json(report)
    else:
        for line in _report_lines(report):
            click.echo(escape(line))
    if not report["ok"]:
        sys.exit(1)


def _report_lines(report: dict[str, Any]) -> Iterator[str]:
    after = report["after"]
    through = report["through"]
    for fault in report["faults"]:
        yield f"{fault['place']}: {fault['message']}"
    if report["more_faults"]:
        yield f"Further faults: {report['more_faults']}."
    if report["ok"]:
        yield f"Verified records {after + 1} to {through}." if through > after else "No sealed records."
    else:
        yield f"FAILED. Records that did verify: {report['verified']}."
    if report["erased"]:
        yield f"Records whose personal fields were erased: {report['erased']}."
    if after:
        yield f"Not checked: records 1 to {after}, which are in earlier archives or exports."
    if report["unsealed"]:
        yield f"Not checked: the newest {report['unsealed']}, which no gateway has sealed yet."
    if report["earlier_checkpoints"]:
        yield f"Checkpoints too early to compare: {report['earlier_checkpoints']}."
    if report["ok"] and report["checkpoints"]:
        yield f"Checkpoints that match: {report['checkpoints']}."
    elif report["ok"]:
        yield "No checkpoint was compared, so an older copy of the log would pass too."
