"""`wispgate erase`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from wispgate.cli.connected import connected_with_agents
from wispgate.cli.options import json_option
from wispgate.cli.terminal import print_json

if TYPE_CHECKING:
    from wispgate.cli.client import Client


@click.command()
@click.argument("user")
@click.option("--key-id", help="Only the user of this key, or issuer:NAME. Default: all of that name.")
@click.confirmation_option(prompt="This can't be undone. Erase?")
@json_option
@connected_with_agents
async def erase(client: Client, user: str, key_id: str | None, as_json: bool) -> None:
    """Erase what is stored about one user."""
    counts = await client.post_patiently("/admin/erase", user=user, key_id=key_id)
    if as_json:
        print_json(counts)
    else:
        for place in counts.pop("remains", ()):
            click.echo(f"Not reached: {place}", err=True)
        click.echo("Erased " + ", ".join(f"{n} {kind.replace('_', ' ')}" for kind, n in counts.items()) + ".")
