"""Prints commands' output. Much of it is untrusted text, so it is escaped, and never cut to fit."""

import json
import re
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import click

from wispgate.core.sanitize import escape_unprintable

# All that a terminal acts on, besides tabs and line ends, and all that overrides the direction of text.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")


class CommandError(click.ClickException):
    """Ends a command with a one-line message, which may quote untrusted text."""

    def __init__(self, message: str) -> None:
        super().__init__(escape_unprintable(message))


def escape(value: Any) -> str:
    """Render any JSON value on one line, with control characters spelled out."""
    if value is None:
        return "-"
    return escape_unprintable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def escape_multiline(text: str) -> str:
    """Spell out control characters, but keep lines and the joiners and spaces that scripts and emoji need."""
    return _CONTROL_CHARACTERS.sub(lambda match: escape_unprintable(match[0]), text)


def format_usd(amount: float) -> str:
    """Format an amount with two decimals, or with as many as six if it needs them."""
    text = f"${amount:,.6f}"
    return text[:-4] + text[-4:].rstrip("0")


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def print_result(value: Any, as_json: bool, print_text: Callable[[Any], None]) -> None:
    """Print `value` as JSON, or else for a person, with `print_text`."""
    (print_json if as_json else print_text)(value)


def print_listing(
    items: list[Any], as_json: bool, columns: Sequence[str], *, row_for: Callable[[Any], Any], if_empty: str
) -> None:
    """Print `items` as JSON, or else as a table of these columns of each one's row."""
    if as_json:
        print_json(items)
    elif items:
        print_table(columns, ([row[column] for column in columns] for row in map(row_for, items)))
    else:
        note(if_empty)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns. The last is not padded, so it may be of any length."""
    lines = [[heading.upper() for heading in headings], *([escape(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        text = "  ".join([*map(str.ljust, line[:-1], widths), line[-1]])
        click.secho(text, bold=line is lines[0])


def print_fields(fields: Mapping[str, Any], *, err: bool = False) -> None:
    """Print each field that isn't None on a line of its own."""
    present = {name: value for name, value in fields.items() if value is not None}
    width = max(map(len, present))
    for name, value in present.items():
        click.echo(f"{click.style(name.ljust(width), bold=True)}  {escape(value)}", err=err)


def note(text: str) -> None:
    """Print a remark on standard error, which keeps it out of a pipe."""
    click.echo(escape_unprintable(text), err=True)


@contextmanager
def interruptible() -> Iterator[None]:
    """Let Ctrl-C interrupt a blocking prompt. asyncio would defer it until the prompt was answered."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    _set_wakeup_timer(0.2)
    try:
        yield
    finally:
        _set_wakeup_timer(0)
        signal.signal(signal.SIGINT, previous)


def _set_wakeup_timer(seconds: float) -> None:
    """Signal this process regularly: Python misses a signal that lands just before a blocking read."""
    if hasattr(signal, "setitimer"):
        signal.signal(signal.SIGALRM, lambda *_: None)
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
