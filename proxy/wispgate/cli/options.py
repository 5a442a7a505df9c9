"""Declares the options and arguments that several commands take."""

from collections.abc import Callable
from functools import reduce
from pathlib import Path
from urllib.parse import quote

import click

Command = Callable[..., None]
Decorator = Callable[[Command], Command]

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


def id_argument(name: str, prefix: str, noun: str) -> Decorator:
    """Declare an ID argument that must start with `prefix`. The command gets it quoted for a URL's path."""

    def parse(_: click.Context, __: click.Parameter, value: str) -> str:
        if not value.startswith(prefix):
            raise click.BadParameter(f"{noun}'s id starts with {prefix}.")
        return quote(value, safe="", errors="replace")

    return click.argument(name, metavar="ID", callback=parse)


def combine(*options: Decorator) -> Decorator:
    """Combine options into one decorator. The help shows them in this order."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


class ListByDefaultGroup(click.Group):
    """A group that runs its `list` command when no command is named."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["list", *args]
        return super().parse_args(ctx, args)
