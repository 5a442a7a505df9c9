"""`wispgate usage` prints a table of spend."""

from typing import Any

import click

from wispgate.cli.client import Client, with_client
from wispgate.cli.options import json_option
from wispgate.cli.terminal import format_usd, note, print_result, print_table

_GROUPS = ("day", "key_id", "user", "model")
_COUNT_HEADINGS = {
    "calls": "CALLS",
    "prompt_tokens": "INPUT",
    "cached_tokens": "CACHED",
    "completion_tokens": "OUTPUT",
}


@click.command()
@click.option(
    "--by", "group_by", default="day,key,model", show_default=True, help="Any of day, key, user, model."
)
@click.option("--start", metavar="YYYY-MM-DD", help="The first day, in UTC.")
@click.option("--end", metavar="YYYY-MM-DD", help="The last day.")
@click.option("--key-id", help="Only this key's, with its tokens'. An alias will do.")
@click.option("--user", help="Only users with this id. Add --key-id for one app's.")
@click.option("--model", help="Only this model's.")
@json_option
@with_client
async def usage(client: Client, as_json: bool, **query: Any) -> None:
    """Show spend by key, user, model and day."""
    print_result(await client.get("/admin/usage", **query), as_json, _print_usage)


def _print_usage(report: dict[str, Any]) -> None:
    rows = report["data"]
    total = report["total"]
    if not rows:
        note("There are no such model calls.")
        return
    groups = [name for name in rows[0] if name in _GROUPS]
    if "key_id" not in groups and any(row.get("user_key_id") for row in rows):
        groups.insert(groups.index("user") + 1, "user_of")
        rows = [row | {"user_of": row["user_key_alias"] or row["user_key_id"]} for row in rows]
    rows = [*rows, total | dict.fromkeys(groups, "") | {groups[0]: "total"}] if groups else rows
    print_table(
        [*groups, *_COUNT_HEADINGS.values(), "COST"],
        ([*(row[name] for name in (*groups, *_COUNT_HEADINGS)), format_usd(row["cost"])] for row in rows),
    )
    if total["estimated_cost"]:
        estimated = format_usd(total["estimated_cost"])
        note(f"{estimated} of this is estimated: the provider gave no count, or the price isn't listed.")
    if total["unpriced_calls"]:
        note(f"{total['unpriced_calls']} calls are not in the cost, because their model has no price.")
