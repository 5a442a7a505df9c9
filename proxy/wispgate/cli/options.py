"""Options that several commands take."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path

import click

Command = Callable[..., None]

config_option = click.option(
    "--config",
    "-c",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    default="wispgate.yaml",
    envvar="WISPGATE_CONFIG",
    show_default=True,
    help="A Wispgate or LiteLLM config file.",
)

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """One decorator, whose options show in this order in the help."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


class ListsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)
