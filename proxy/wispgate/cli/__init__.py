"""The `wispgate` command line. Start at `commands/`, whose commands reach the gateway through `client/`."""

import atexit
import gc
import io
import sys
from typing import Any

import click

from wispgate.cli.commands.approvals import approvals
from wispgate.cli.commands.audit import audit
from wispgate.cli.commands.chat import chat, run
from wispgate.cli.commands.check import check
from wispgate.cli.commands.demo import demo
from wispgate.cli.commands.erase import erase
from wispgate.cli.commands.init import init
from wispgate.cli.commands.keys import keys
from wispgate.cli.commands.mcp import mcp
from wispgate.cli.commands.policy import policy
from wispgate.cli.commands.runs import runs
from wispgate.cli.commands.serve import serve
from wispgate.cli.commands.usage import usage
from wispgate.core.errors import SetupError

_EXIT_INTERRUPTED = 130


class _RootGroup(click.Group):
    """Reports a setup error in one line, and exits quietly on Ctrl-C."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SetupError as error:
            raise click.ClickException(str(error)) from None
        except KeyboardInterrupt:
            ctx.exit(_EXIT_INTERRUPTED)


@click.group(
    cls=_RootGroup,
    commands=[init, check, serve, chat, run, keys, policy, mcp, approvals, runs, audit, usage, erase, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="wispgate")
def main() -> None:
    """An OpenAI-compatible gateway that runs tools on the server."""
    # Start-up makes many objects and little garbage, so frequent collections would only slow it down.
    gc.set_threshold(20_000)
    # Collecting every object just before exiting would take a quarter of a short command's time.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Users write in any script, whatever the operator's terminal can show.
        sys.stdout.reconfigure(errors="backslashreplace")
