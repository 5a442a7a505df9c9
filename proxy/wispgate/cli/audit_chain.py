"""`wispgate audit export`, `checkpoint` and `verify`."""

from __future__ import annotations

import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wispgate.cli.connected import connected
from wispgate.cli.options import json_option
from wispgate.cli.terminal import print_json, shown

if TYPE_CHECKING:
    from wispgate.audit.chain import Chain
    from wispgate.cli.client import Client

_PART = 5000
_ID = re.compile(rb'\{"id":([0-9]+)')


@click.command()
@click.option("--after", type=click.IntRange(0), default=0, metavar="ID", help="Start after this record.")
@connected
async def export(client: Client, after: int) -> None:
    """Print the store's records with their seals, for `verify`."""
    is_first = True
    while True:
        part: bytes = await client.get("/admin/audit/export", after=after, limit=_PART)
        heading = json.loads(part[: part.index(b"\n")])
        if not is_first and heading["after"] != after:
            raise click.ClickException(
                "Records were archived during the export, which lacks them. Try again."
            )
        sys.stdout.buffer.write(part)
        is_first = False
        last = _ID.match(part, part.rfind(b"\n", 0, -1) + 1)
        if not last or (after := int(last[1])) >= heading["through"]:
            break
    sys.stdout.buffer.flush()


@click.command()
@connected
async def checkpoint(client: Client) -> None:
    """Print a signed line that vouches for the log so far. Keep it somewhere else."""
    print_json(await client.post_patiently("/admin/audit/checkpoint"))


@click.command()
@connected
async def _verify_store(client: Client, as_json: bool, **wanted: Any) -> None:
    """Apart from `verify`, which needs no gateway or store when it is given files."""
    _conclude(await client.post_patiently("/admin/audit/verify", **wanted), as_json)


@click.command(params=list(_verify_store.params))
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

    from wispgate.audit.files import checkpoints_in
    from wispgate.audit.verification import verify_files

    checkpoints = [point for path in checkpoint_files for point in checkpoints_in(path)]
    if not paths:
        wanted = {"archives": archives, "checkpoints": to_builtins(checkpoints)}
        click.get_current_context().invoke(_verify_store, as_json=as_json, **wanted, **where)
    elif archives:
        raise click.UsageError("Give PATHS or --archives. To check files with the store, export it too.")
    else:
        _conclude(to_builtins(verify_files(_chain(where["config_path"]), paths, checkpoints)), as_json)


def _chain(config_path: Path) -> Chain:
    """Never under a new key, which has sealed nothing."""
    from wispgate.audit.chain import Chain
    from wispgate.config import existing_root_key, load_storage

    secret_key, other_keys = os.environ.get("WISPGATE_SECRET_KEY", "").strip(), list[str]()
    if config_path.exists():
        config = load_storage(config_path)
        secret_key, other_keys = existing_root_key(config, "secret_key"), config.settings.other_secret_keys
    if not secret_key:
        raise click.ClickException(
            "Verifying files needs the gateway's secret_key. Give --config, or set WISPGATE_SECRET_KEY."
        )
    return Chain(secret_key, other_keys)


def _conclude(report: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        for line in _account(report):
            click.echo(shown(line))
    if not report["ok"]:
        sys.exit(1)


def _account(report: dict[str, Any]) -> list[str]:
    after, through = report["after"], report["through"]
    lines = [f"{fault['place']}: {fault['message']}" for fault in report["faults"]]
    if report["more_faults"]:
        lines.append(f"Further faults: {report['more_faults']}.")
    if not report["ok"]:
        lines.append(f"FAILED. Records that did verify: {report['verified']}.")
    else:
        lines.append(
            f"Verified records {after + 1} to {through}." if through > after else "No sealed records."
        )
    if report["erased"]:
        lines.append(f"Records whose personal fields were erased: {report['erased']}.")
    if after:
        lines.append(f"Not checked: records 1 to {after}, which are in earlier archives or exports.")
    if report["unsealed"]:
        lines.append(f"Not checked: the newest {report['unsealed']}, which no gateway has sealed yet.")
    if report["earlier_checkpoints"]:
        lines.append(f"Checkpoints too early to compare: {report['earlier_checkpoints']}.")
    if report["ok"]:
        lines.append(
            f"Checkpoints that match: {report['checkpoints']}."
            if report["checkpoints"]
            else "No checkpoint was compared, so an older copy of the log would pass too."
        )
    return lines
