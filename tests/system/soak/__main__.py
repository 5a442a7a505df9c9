"""`make soak`: runs both soaks, and prints what happened and what the checks found."""

import secrets
import shutil
import signal
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from tests.system.soak import disks, report, soak


@click.command()
@click.option("--seed", type=int, default=lambda: secrets.randbelow(10**6), help="Default: a new one.")
@click.option("--seconds", type=click.IntRange(0, 1800), default=180, show_default=True, help="Of faults.")
@click.option("--only", type=click.Choice(["redis", "disk"]), help="Run one of the two soaks.")
@click.option(
    "--disk",
    type=click.Path(exists=True, file_okay=False, writable=True, resolve_path=True, path_type=Path),
    help="A file system of 160 to 512 MiB to fill, in place of a limit on the size of files.",
)
def main(seed, seconds, only, disk):
    """Run mixed traffic under faults, on loopback, and then check the gateway's books."""
    if disk and not disks.is_small(disk):
        raise click.BadParameter("it will be filled, so it must hold 160 to 512 MiB.", param_hint="--disk")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    logs, is_sound = Path(tempfile.mkdtemp(prefix="wispgate-soak-")), True
    click.echo(f"Seed {seed}. Logs are in {logs}, and stay there if a check fails.")
    with ExitStack() as stack:
        small = disk and Path(stack.enter_context(tempfile.TemporaryDirectory(dir=disk)))
        soaks = {
            "redis": lambda: soak.over_redis(logs / "redis", seed, seconds),
            "disk": lambda: soak.over_a_full_disk(logs / "disk", seed, seconds / 6, small),
        }
        for name in [only] if only else soaks:
            click.echo(f"\n{report.TITLES[name]}")
            began, books = time.monotonic(), soaks[name]()
            is_sound &= report.show(books, time.monotonic() - began)
    if not is_sound:
        sys.exit(
            f"\nFAILED. The same traffic and faults again: make soak ARGS='--seed {seed} --seconds {seconds}'"
        )
    shutil.rmtree(logs)


main()
