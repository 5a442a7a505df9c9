"""Prints a soak's books."""

from collections import Counter

import click

from tests.system.soak.checks import CHECKS, MIB

TITLES = {"redis": "Two replicas on Redis", "disk": "One gateway on SQLite, whose disk fills"}
_MOST_COMPLAINTS = 10


def show(books, seconds):
    """Says whether every check passed."""
    for what in books.wanted:
        click.echo(f"{books.happened[what]:7}  {what}")
    types = Counter(record["type"] for record in books.records)
    estimates = sum(bool(record.get("usage", {}).get("estimated")) for record in books.records)
    in_peace = sum(not visit.is_disturbed for visit in books.visits.values())
    click.echo(
        f"In {seconds:.0f} s: {len(books.visits)} errands, {in_peace} of them undisturbed; "
        f"{len(books.records)} audit records.\n"
        f"{len(books.writes)} writes; {types['function_outcome_unknown']} outcomes unknown. "
        f"{types['model_call']} model calls; {estimates} estimated."
    )
    for when, held in (("Before", books.before), ("After", books.after)):
        click.echo(
            f"{when}: {held.resident / MIB:.0f} MiB, {held.blocks} allocations, {held.tasks.total()} tasks, "
            f"{held.sockets.total()} sockets."
        )
    for greed in books.greed:
        answers = "; ".join(f"{kind} {dict(statuses)}" for kind, statuses in greed.answers.items())
        click.echo(
            f"Beside {len(greed.bystanders)} other errands, the greedy caller got: {answers}.\n"
            f"Memory peaked at {greed.peak_memory / MIB:.0f} MiB, "
            f"and the store grew by {greed.store_growth / MIB:.0f} MiB."
        )
    found = {check.__name__.replace("_", " "): list(check(books)) for check in CHECKS}
    for name, complaints in found.items():
        click.echo(f"{'FAILED' if complaints else 'ok':>7}  {name}")
        for complaint in complaints[:_MOST_COMPLAINTS]:
            click.echo(f"{'':11}{complaint}")
    return not any(found.values())
