"""The `wispgate` command. Commands import the gateway only when they run, so that `--help` is quick."""

import atexit
import gc
import io
import sys
from typing import Any

import click

from wispgate.cli.approvals import approvals
from wispgate.cli.audit import audit
from wispgate.cli.chat import chat, run
from wispgate.cli.check import check
from wispgate.cli.demo import demo
from wispgate.cli.erase import erase
from wispgate.cli.init import init
from wispgate.cli.keys import keys
from wispgate.cli.mcp import mcp
from wispgate.cli.policy import policy
from wispgate.cli.runs import runs
from wispgate.cli.serve import serve
from wispgate.cli.usage import usage
from wispgate.core.errors import SetupError

_INTERRUPTED = 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[init, check, serve, chat, run, keys, policy, mcp, approvals, runs, audit, usage, erase, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="wispgate")
def main() -> None:
    """An OpenAI-compatible gateway that runs tools on the server."""
    # Collecting every object just before exiting would take a quarter of a short command's time.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Users write in any script, whatever the operator's terminal can show.
        sys.stdout.reconfigure(errors="backslashreplace")
