"""`python -m bench`."""

import json
import signal
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TextIO

import click

from bench import (
    BenchError,
    chat,
    crowd,
    growth,
    help_command,
    machine,
    mcp_calls,
    overload,
    report,
    tool_rounds,
    translation,
)
from bench.plan import FULL, QUICK
from bench.rounds import Bench
from bench.subjects import GATEWAYS, PEERS, SUBJECTS
from bench.subjects.baseline import baseline_at
from bench.subjects.wispgate import WispgateOnSqlite

_STEPS: dict[tuple[str, ...], Callable[[Bench], None]] = {
    chat.PARTS: chat.measure,
    ("help",): help_command.measure,
    ("crowd",): crowd.measure,
    ("round",): tool_rounds.measure,
    **{(part,): partial(growth.measure, part) for part in growth.PARTS},
    ("translation",): translation.measure,
    ("mcp",): mcp_calls.measure,
    ("overload",): overload.measure,
}
PARTS = tuple(part for parts in _STEPS for part in parts)
_CHOICES = {"chat": chat.PARTS, "growth": growth.PARTS} | {part: (part,) for part in PARTS}


@click.command()
@click.option("--only", type=click.Choice(_CHOICES), multiple=True, help="Measure just this; repeatable.")
@click.option(
    "--subject",
    "ids",
    type=click.Choice([kind.id for kind in SUBJECTS]),
    multiple=True,
    help="Run just this proxy; repeatable. sqlite and redis are Wispgate on those stores.",
)
@click.option("--against", metavar="COMMIT", help="Also run Wispgate as it was then, and compare on SQLite.")
@click.option("--rounds", type=click.IntRange(1), help=f"How many, in place of {FULL.rounds}.")
@click.option("--quick", is_flag=True, help="Show that it works, not how fast, without installing any peer.")
@click.option("--json", "file", type=click.File("w", lazy=False), help="Save every round's figures.")
def main(
    only: tuple[str, ...],
    ids: tuple[str, ...],
    against: str | None,
    rounds: int | None,
    quick: bool,
    file: TextIO | None,
) -> None:
    """Measure Wispgate beside other proxies, and against its targets, with mocks on loopback."""
    # So that being terminated stops our processes too, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    plan = QUICK if quick else FULL
    parts = [part for choice in only for part in _CHOICES[choice]] or list(PARTS)
    kinds = [it for it in SUBJECTS if (it.id in ids if ids else not (quick and it in PEERS))]
    if not set(parts) & set(chat.PARTS):
        kinds = [it for it in kinds if it in GATEWAYS]
    if not kinds:
        raise click.UsageError("Only the chat parts measure other proxies. Add --subject sqlite or redis.")
    if against:
        if WispgateOnSqlite not in kinds:
            raise click.UsageError("--against compares on SQLite. Add --subject sqlite.")
        try:
            kinds.append(baseline_at(against))
        except BenchError as error:
            raise click.BadParameter(str(error), param_hint="--against") from None
    bench = Bench(replace(plan, rounds=rounds or plan.rounds), kinds, parts)
    try:
        _run(bench)
    finally:  # The parts that were finished still hold.
        click.echo(report.as_markdown(bench))
        if file:
            json.dump(report.as_data(bench), file, indent=2)


def _run(bench: Bench) -> None:
    for kind in list(bench.subjects):
        try:
            kind.install()
        except BenchError as error:
            bench.drop(kind, error)
    machine.allow_many_sockets()
    machine.pin(machine.LOAD_CORE)
    failures = []
    for parts, measure in _STEPS.items():
        chosen = [part for part in parts if part in bench.parts]
        if chosen and (bench.gateways or parts == chat.PARTS):
            try:
                with bench.whole_or_not_at_all():
                    measure(bench)
            except BenchError as error:
                failures.append(f"No figures for {', '.join(chosen)}. {error}")
    if failures:
        raise click.ClickException("\n".join(failures))


if __name__ == "__main__":
    main()
