"""`wispgate keys` manages virtual keys. `litellm.py` reads the exports that `keys import` takes."""

import sys
from hashlib import sha256
from itertools import count
from pathlib import Path
from typing import Any

import click

from wispgate.cli.client import Client, with_client
from wispgate.cli.options import combine, json_option
from wispgate.cli.terminal import format_usd, note, print_fields, print_listing, print_result
from wispgate.core.units import lacks_unit

_PAGE_SIZE = 1000
_COLUMNS = ("id", "key", "alias", "user", "expires", "spend", "flags", "policy", "models", "tools")
_FLAGS = ("blocked", "public", "can_mint", "can_approve", "hide_reasoning")
_RATE_FIELDS = ("rpm_limit", "tpm_limit", "max_parallel_requests", "max_output_tokens")
_NO_USER_HINT = (
    "Hint: this key has tools but no user, so earlier tool rounds are not restored from a conversation's "
    "text, and a retried request starts a new run. If one person holds it, give it a --user-id."
)
_LIMITS = {
    "max_budget": (click.FloatRange(0), "USD", "The most that it may spend"),
    "budget_duration": (str, "DURATION", "How often its budget starts afresh"),
    "rpm_limit": (click.IntRange(0), "N", "Requests a minute"),
    "tpm_limit": (click.IntRange(0), "N", "Tokens a minute"),
    "max_parallel_requests": (click.IntRange(0), "N", "Model calls at once"),
}
_CLEARABLE = [
    *_LIMITS, "per_user", "max_output_tokens", "models", "tools", "hosted_tools", "origins", "duration",
    "user_id",
]  # fmt: skip


def _parse_names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    names = [name.strip() for value in values for name in value.split(",") if name.strip()]
    # An unset shell variable must not turn into a grant of every model.
    if values and not names:
        raise click.BadParameter("it names nothing.")
    return names or None


def _parse_duration(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    """Ask a person for the unit of a bare number. From a script it means seconds, as in the config."""
    if value is None or not lacks_unit(value):
        return value
    number = value.strip()
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        question = f"--duration {number} needs a unit: days, hours, minutes or seconds"
        return f"{number}{click.prompt(question, type=click.Choice(['d', 'h', 'm', 's']), err=True)}"
    note(f"--duration {number} is taken as seconds. For days, write {number}d.")
    return f"{number}s"


def _names_option(name: str, metavar: str, text: str) -> Any:
    return click.option(
        f"--{name}s", f"--{name}", metavar=metavar, multiple=True, callback=_parse_names, help=text
    )


def _limit_option(name: str, prefix: str, suffix: str) -> Any:
    kind, metavar, text = _LIMITS[name]
    return click.option(f"--{prefix}{name}".replace("_", "-"), type=kind, metavar=metavar, help=text + suffix)


_key_options = combine(
    _names_option("model", "GLOBS", "Models that it may call, comma-separated or repeated. Default: all."),
    _names_option("tool", "GLOBS", "Server tools that it may use, likewise. Default: none."),
    _names_option(
        "hosted-tool", "GLOBS", "Provider-run tools that it may use, which no policy sees. Default: none."
    ),
    _names_option("origin", "ORIGINS", "The sites whose pages may use it. Default: cors_origins."),
    click.option(
        "--duration",
        callback=_parse_duration,
        help="How long it lasts, such as 12h or 30d. Default: until it is deleted.",
    ),
    click.option("--user-id", help="The user whom it stands for."),
    click.option("--alias", "key_alias", help="A unique name for it."),
    click.option("--policy", help="The policy for its tool calls. Default: the one named default."),
    click.option("--can-mint/--no-can-mint", default=None, help="Let it mint tokens for users."),
    click.option("--can-approve/--no-can-approve", default=None, help="Let it decide other users' calls."),
    click.option("--hide-reasoning/--no-hide-reasoning", default=None, help="Withhold models' reasoning."),
    click.option("--public/--no-public", default=None, help="For a page's source: it only mints tokens."),
    click.option("--max-output-tokens", type=click.IntRange(1), metavar="N", help="A cap on each reply."),
    *(_limit_option(name, "", ".") for name in _LIMITS),
    *(_limit_option(name, "user_", ", for each of its tokens' users.") for name in _LIMITS),
)


def _fields_for(options: dict[str, Any]) -> dict[str, Any]:
    """Turn `_key_options` into a request's fields, leaving out those that weren't given."""
    per_user = {name: value for name in _LIMITS if (value := options.pop(f"user_{name}")) is not None}
    fields = options | {"per_user": per_user or None}
    return {name: value for name, value in fields.items() if value is not None}


@click.group()
def keys() -> None:
    """Create, change, list and delete virtual keys."""


_key_argument = click.argument("name", metavar="ID_OR_SECRET")


@keys.command()
@_key_options
@json_option
@with_client
async def create(client: Client, as_json: bool, **options: Any) -> None:
    """Create a key. Its secret is printed this once, alone on standard output."""
    key = await client.post("/key/generate", **_fields_for(options))
    print_result(key, as_json, _print_with_secret)
    if key["tools"] and not (key["user_id"] or key["can_mint"] or key["public"]):
        note(_NO_USER_HINT)


@keys.command()
@_key_argument
@_key_options
@click.option("--spend", type=click.FloatRange(0), metavar="USD", help="Begin a new period with this spent.")
@click.option("--clear", multiple=True, type=click.Choice(_CLEARABLE), help="Put this back to its default.")
@json_option
@with_client
async def update(client: Client, name: str, clear: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Change a key. What is not named stays as it is."""
    fields = _fields_for(options)
    if "per_user" in fields and "per_user" not in clear:
        fields["per_user"] = (await _fetch_key(client, name))["per_user"] | fields["per_user"]
    key = await client.request("POST", "/key/update", json={"key": name, **dict.fromkeys(clear), **fields})
    print_result(key, as_json, _print_key)


@keys.command()
@_key_argument
@click.option("--overlap", help="How long the old secret and its tokens still work. Default: not at all.")
@json_option
@with_client
async def rotate(client: Client, name: str, overlap: str | None, as_json: bool) -> None:
    """Give a key a new secret. Its id, spend and users stay."""
    key = await client.post("/key/regenerate", key=name, grace_period=overlap)
    print_result(key, as_json, _print_with_secret)


@keys.command()
@_key_argument
@json_option
@with_client
async def block(client: Client, name: str, as_json: bool) -> None:
    """Stop a key and its tokens, until it is unblocked."""
    print_result(await client.post("/key/block", key=name), as_json, _print_key)


@keys.command()
@_key_argument
@json_option
@with_client
async def unblock(client: Client, name: str, as_json: bool) -> None:
    """Let a blocked key work again."""
    print_result(await client.post("/key/unblock", key=name), as_json, _print_key)


@keys.command("list")
@json_option
@with_client
async def list_keys(client: Client, as_json: bool) -> None:
    """List the keys, newest first."""
    found = []
    for number in count(1):
        page = await client.get("/key/list", page=number, size=_PAGE_SIZE, return_full_object=True)
        found += page["keys"]
        if number >= page["total_pages"]:
            break
    if_empty = "There are no keys. Make one with `wispgate keys create`."
    print_listing(found, as_json, _COLUMNS, row_for=_display_fields, if_empty=if_empty)


@keys.command()
@_key_argument
@json_option
@with_client
async def info(client: Client, name: str, as_json: bool) -> None:
    """Show one key."""
    print_result(await _fetch_key(client, name), as_json, _print_key)


@keys.command()
@click.argument("names", metavar="[ID_OR_SECRET]...", nargs=-1)
@click.option("--alias", "aliases", multiple=True, help="Delete the key that has this alias.")
@json_option
@with_client
async def delete(client: Client, names: tuple[str, ...], aliases: tuple[str, ...], as_json: bool) -> None:
    """Delete keys: all of them or, if one is unknown, none."""
    if not names and not aliases:
        raise click.ClickException("Name a key by its id or secret, or with --alias.")
    deleted = await client.post("/key/delete", keys=names, key_aliases=aliases)
    print_result(deleted, as_json, lambda _: click.echo("Deleted."))


@keys.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--ignore", multiple=True, metavar="COLUMN", help="Import keys without this restriction.")
@with_client
async def import_keys(client: Client, file: Path, ignore: tuple[str, ...]) -> None:
    """Bring LiteLLM's keys along, from a CSV or JSON export. Their secrets keep working."""
    from wispgate.cli.commands.keys.litellm import key_request_for, read_rows

    try:
        rows = read_rows(file)
    except (ValueError, OSError) as error:
        raise click.ClickException(f"{file}: {error}") from None
    await client.get("/key/list", size=1)  # So that a gateway that is down is one error, not one a key.
    counts = {"imported": 0, "already here": 0, "refused": 0}
    for number, row in enumerate(rows, 1):
        try:
            await client.post("/key/generate", **key_request_for(row, ignore))
            counts["imported"] += 1
        except (ValueError, click.ClickException) as error:
            if getattr(error, "code", None) == "key_exists":
                counts["already here"] += 1
            else:
                counts["refused"] += 1
                note(f"Key {number} ({row.get('key_alias') or row.get('key_name') or 'unnamed'}): {error}")
    click.echo(", ".join(f"{count} {outcome}" for outcome, count in counts.items()) + ".")
    if counts["refused"]:
        raise click.exceptions.Exit(1)


async def _fetch_key(client: Client, name: str) -> dict[str, Any]:
    """Look a key up by its id or secret. A secret is sent as its hash, since proxies log URLs."""
    reference = sha256(name.encode(errors="replace")).hexdigest() if name.startswith("sk-") else name
    return dict((await client.get("/key/info", key=reference))["info"])


def _print_key(key: dict[str, Any]) -> None:
    print_fields(_display_fields(key))


def _print_with_secret(key: dict[str, Any]) -> None:
    print_fields(_display_fields(key), err=True)
    click.echo(key["key"])


def _display_fields(key: dict[str, Any]) -> dict[str, Any]:
    budget = "" if key["max_budget"] is None else f" of {format_usd(key['max_budget'])}"
    rates = {name: key[name] for name in _RATE_FIELDS if key[name] is not None}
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
        "spend": format_usd(key["spend"]) + budget,
        "resets": key["budget_reset_at"],
        "limits": rates or None,
        "per user": key["per_user_in_effect"] or None,
        "created": key["created_at"],
        "expires": key["expires"] or "never",
        "metadata": key["metadata"] or None,
    }
