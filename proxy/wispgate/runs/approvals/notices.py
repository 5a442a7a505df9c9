"""The text that tells a person, inside the reply, what the run is waiting for."""

import re
from collections.abc import Sequence

from wispgate.core.printable import printable
from wispgate.core.units import iso_time
from wispgate.runs.approvals.approvals import Approval
from wispgate.runs.approvals.links import Links
from wispgate.runs.context.markup import escape_json
from wispgate.runs.state.events import Parked, Wait
from wispgate.wire import json

_SHOWN = 500
_MARK = re.compile(r"\[Wispgate (run_[0-9a-f]{24})\]")


def write(run_id: str, pending: Sequence[Approval], waits: Sequence[Wait]) -> str:
    sentences = [
        *map(_about, pending),
        *(f"Waiting for the signal `{w.signal}`." for w in waits if w.kind == "signal"),
    ]
    sentences += [f"Waiting until {iso_time(wait.until)}." for wait in waits if wait.kind == "timer"]
    sentences += {wait.server: _invitation(wait) for wait in waits if wait.link}.values()
    # Only the first, since the user's next message answers one. It is not our text, so it comes last.
    sentences += [_question(wait) for wait in waits if wait.question][:1]
    return f"[Wispgate {run_id}] " + (" ".join(sentences) or "A tool is still at work.")


def with_links(parked: Parked, links: Links) -> str:
    """Only for a reply that a person reads. The notice that is stored, or told to a model, has none."""
    notice = parked.notice
    for call in parked.confirmable:
        if link := links.to(call):
            command = _command(call.approval_id)
            notice = notice.replace(command, f"open {link} or run {command}", 1)
    return notice


def run_in(text: str) -> str | None:
    match = _MARK.search(text)
    return match and match[1]


def asks(text: str, wait: Wait) -> bool:
    """Clients trim and wrap text in their own ways."""
    return bool(wait.question) and "".join(text.split()).endswith("".join(_question(wait).split()))


def _question(wait: Wait) -> str:
    asker = f"The MCP server {wait.server}" if wait.server else "The assistant"
    return f"{asker} asks: {wait.question}"


def _invitation(wait: Wait) -> str:
    return f"To connect {wait.server}, sign in at {wait.link} and reply with the code that you get."


def _about(approval: Approval) -> str:
    # Chat clients render Markdown, and a backtick would end the code span.
    arguments = printable(json.encode(approval.arguments).decode()).replace("`", r"\u0060")
    more = ""
    if len(arguments) > _SHOWN:
        more = (
            f" (and {len(arguments) - _SHOWN} more characters: see `wispgate approvals show {approval.id}`)"
        )
    # The model's own text, just before, could keep a renderer from seeing the code span.
    shown = escape_json(arguments[:_SHOWN])
    whom = "your confirmation" if approval.verdict == "confirm" else "an operator's approval"
    return (
        f"`{approval.tool} {shown}`{more} has not run yet and is waiting for {whom}. "
        f"To decide: {_command(approval.id)}, or `reject`."
    )


def _command(approval_id: str) -> str:
    return f"`wispgate approvals approve {approval_id}`"
