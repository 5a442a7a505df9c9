"""`wispgate keys`."""

from __future__ import annotations

from hashlib import sha256
from itertools import count
from typing import TYPE_CHECKING, Any

import click

from wispgate.cli.connected import connected
from wispgate.cli.key_import import import_keys
from wispgate.cli.key_options import CLEARABLE, terms_in, terms_options
from wispgate.cli.options import json_option
from wispgate.cli.terminal import dollars, note, print_fields, print_json, print_table

if TYPE_CHECKING:
    from wispgate.cli.client import Client

_PAGE = 1000
_COLUMNS = ("id", "key", "alias", "user", "expires", "spend", "flags", "policy", "models", "tools")
_FLAGS = ("blocked", "public", "can_mint", "can_approve", "hide_reasoning")
_RATES = ("rpm_limit", "tpm_limit", "max_parallel_requests", "max_output_tokens")
_WITHOUT_A_USER = (
    "Hint: this key has tools but no user, so earlier tool rounds are not restored from a conversation's "
    "text, and a retried request starts a new run. If one person holds it, give it a --user-id."
)


@click.group(commands=[import_keys])
def keys() -> None:
    """Create, change, list and delete virtual keys."""


_key_argument = click.argument("name", metavar="ID_OR_SECRET")


@keys.command()
@terms_options
@json_option
@connected
async def create(client: Client, as_json: bool, **wanted: Any) -> None:
    """Create a key. Its secret is printed this once, alone on standard output."""
    key = await client.post("/key/generate", **terms_in(wanted))
    _print_with_secret(key, as_json)
    if key["tools"] and not (key["user_id"] or key["can_mint"] or key["public"]):
        note(_WITHOUT_A_USER)


@keys.command()
@_key_argument
@terms_options
@click.option("--spend", type=click.FloatRange(0), metavar="USD", help="Begin a new period with this spent.")
@click.option("--clear", multiple=True, type=click.Choice(CLEARABLE), help="Put this back to its default.")
@json_option
@connected
async def update(client: Client, name: str, clear: tuple[str, ...], as_json: bool, **wanted: Any) -> None:
    """Change a key. What is not named stays as it is."""
    terms = terms_in(wanted)
    if "per_user" in terms and "per_user" not in clear:
        terms["per_user"] = (await _info(client, name))["per_user"] | terms["per_user"]
    _print(await client.post("/key/update", key=name, **dict.fromkeys(clear) | terms), as_json)


@keys.command()
@_key_argument
@click.option("--overlap", help="How long the old secret and its tokens still work. Default: not at all.")
@json_option
@connected
async def rotate(client: Client, name: str, overlap: str | None, as_json: bool) -> None:
    """Give a key a new secret. Its id, spend and users stay."""
    _print_with_secret(await client.post("/key/regenerate", key=name, grace_period=overlap), as_json)


@keys.command()
@_key_argument
@json_option
@connected
async def block(client: Client, name: str, as_json: bool) -> None:
    """Stop a key and its tokens, until it is unblocked."""
    _print(await client.post("/key/block", key=name), as_json)


@keys.command()
@_key_argument
@json_option
@connected
async def unblock(client: Client, name: str, as_json: bool) -> None:
    """Let a blocked key work again."""
    _print(await client.post("/key/unblock", key=name), as_json)


@keys.command("list")
@json_option
@connected
async def list_keys(client: Client, as_json: bool) -> None:
    """List the keys, newest first."""
    found = []
    for number in count(1):
        page = await client.get("/key/list", page=number, size=_PAGE, return_full_object=True)
        found += page["keys"]
        if number >= page["total_pages"]:
            break
    if as_json:
        print_json(found)
    elif found:
        rows = ([key[column] for column in _COLUMNS] for key in map(_described, found))
        print_table([column.upper() for column in _COLUMNS], rows)
    else:
        note("There are no keys. Make one with `wispgate keys create`.")


@keys.command()
@_key_argument
@json_option
@connected
async def info(client: Client, name: str, as_json: bool) -> None:
    """Show one key."""
    _print(await _info(client, name), as_json)


@keys.command()
@click.argument("names", metavar="[ID_OR_SECRET]...", nargs=-1)
@click.option("--alias", "aliases", multiple=True, help="Delete the key that has this alias.")
@json_option
@connected
async def delete(client: Client, names: tuple[str, ...], aliases: tuple[str, ...], as_json: bool) -> None:
    """Delete keys: all of them or, if one is unknown, none."""
    if not names and not aliases:
        raise click.ClickException("Name a key by its id or secret, or with --alias.")
    answer = await client.post("/key/delete", keys=names, key_aliases=aliases)
    if as_json:
        print_json(answer)
    else:
        click.echo("Deleted.")


async def _info(client: Client, name: str) -> dict[str, Any]:
    """Asks for a secret's key by its hash, since proxies log addresses."""
    in_address = sha256(name.encode(errors="replace")).hexdigest() if name.startswith("sk-") else name
    return dict((await client.get("/key/info", key=in_address))["info"])


def _print(key: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(key)
    else:
        print_fields(_described(key))


def _print_with_secret(key: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(key)
    else:
        print_fields(_described(key), err=True)
        click.echo(key["key"])


def _described(key: dict[str, Any]) -> dict[str, Any]:
    budget = "" if key["max_budget"] is None else f" of {dollars(key['max_budget'])}"
    rates = {name: key[name] for name in _RATES if key[name] is not None}
    return {
        "id": key["token_id"],
        "key": key["key_name"],
        "alias": key["key_alias"],
        "user": key["user_id"],
        "models": ",".join(key["models"]) or "*",
        "tools": ",".join(key["tools"]) or "none",
        "hosted tools": ",".join(key["hosted_tools"]) or None,
        "policy": key["policy"],
        "origins": ",".join(key["origins"]) or None,
        "flags": ",".join(name for name in _FLAGS if key[name]) or None,
        "spend": dollars(key["spend"]) + budget,
        "resets": key["budget_reset_at"],
        "limits": rates or None,
        "per user": key["per_user_in_effect"] or None,
        "created": key["created_at"],
        "expires": key["expires"] or "never",
        "metadata": key["metadata"] or None,
    }
