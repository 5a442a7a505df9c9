"""`wispgate erase` deletes one user's data."""

import click

from wispgate.cli.client import Client, with_agents_client
from wispgate.cli.options import json_option
from wispgate.cli.terminal import print_json


@click.command()
@click.argument("user")
@click.option("--key-id", help="Only the user of this key, or issuer:NAME. Default: all of that name.")
@click.confirmation_option(prompt="This can't be undone. Erase?")
@json_option
@with_agents_client
async def erase(client: Client, user: str, key_id: str | None, as_json: bool) -> None:
    """Erase what is stored about one user."""
    counts = await client.post("/admin/erase", slow=True, user=user, key_id=key_id)
    if as_json:
        print_json(counts)
    else:
        for place in counts.pop("remains", ()):
            click.echo(f"Not reached: {place}", err=True)
        click.echo("Erased " + ", ".join(f"{n} {kind.replace('_', ' ')}" for kind, n in counts.items()) + ".")
