"""The options that set a key's terms, for `keys create` and `keys update`."""

import sys
from typing import Any

import click

from wispgate.cli.options import together
from wispgate.cli.terminal import note
from wispgate.core.units import lacks_unit

_LIMITS = {
    "max_budget": (click.FloatRange(0), "USD", "The most that it may spend"),
    "budget_duration": (str, "DURATION", "How often its budget starts afresh"),
    "rpm_limit": (click.IntRange(0), "N", "Requests a minute"),
    "tpm_limit": (click.IntRange(0), "N", "Tokens a minute"),
    "max_parallel_requests": (click.IntRange(0), "N", "Model calls at once"),
}
CLEARABLE = [
    *_LIMITS, "per_user", "max_output_tokens", "models", "tools", "hosted_tools", "origins", "duration",
    "user_id",
]  # fmt: skip


def _names(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str] | None:
    names = [name.strip() for value in values for name in value.split(",") if name.strip()]
    # An unset shell variable must not turn into a grant of every model.
    if values and not names:
        raise click.BadParameter("it names nothing.")
    return names or None


def _lifetime(_: click.Context, __: click.Parameter, value: str | None) -> str | None:
    """Asks a person for the unit of a bare number. To a script it means seconds, as in the config."""
    if value is None or not lacks_unit(value):
        return value
    number = value.strip()
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        question = f"--duration {number} needs a unit: days, hours, minutes or seconds"
        return f"{number}{click.prompt(question, type=click.Choice(['d', 'h', 'm', 's']), err=True)}"
    note(f"--duration {number} is taken as seconds. For days, write {number}d.")
    return f"{number}s"


def _listing(name: str, metavar: str, text: str) -> Any:
    return click.option(f"--{name}s", f"--{name}", metavar=metavar, multiple=True, callback=_names, help=text)


def _limit(name: str, prefix: str, suffix: str) -> Any:
    kind, metavar, text = _LIMITS[name]
    return click.option(f"--{prefix}{name}".replace("_", "-"), type=kind, metavar=metavar, help=text + suffix)


terms_options = together(
    _listing("model", "GLOBS", "Models that it may call, comma-separated or repeated. Default: all."),
    _listing("tool", "GLOBS", "Server tools that it may use, likewise. Default: none."),
    _listing(
        "hosted-tool", "GLOBS", "Provider-run tools that it may use, which no policy sees. Default: none."
    ),
    _listing("origin", "ORIGINS", "The sites whose pages may use it. Default: cors_origins."),
    click.option(
        "--duration",
        callback=_lifetime,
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
    *(_limit(name, "", ".") for name in _LIMITS),
    *(_limit(name, "user_", ", for each of its tokens' users.") for name in _LIMITS),
)


def terms_in(options: dict[str, Any]) -> dict[str, Any]:
    """The fields of a request, with only what was given."""
    per_user = {name: value for name in _LIMITS if (value := options.pop(f"user_{name}")) is not None}
    return {
        name: value for name, value in (options | {"per_user": per_user or None}).items() if value is not None
    }
