"""Notices: the text that tells a person, inside the reply, what the run is waiting for."""

from collections.abc import Sequence

from wispgate.core.sanitize import escape_unprintable
from wispgate.runs.approvals.approvals import Approval
from wispgate.runs.approvals.links import Links
from wispgate.runs.context.markup import escape_json
from wispgate.runs.state.events import RunSuspended
from wispgate.runs.state.run import notice_mark
from wispgate.runs.state.waits import ConsentWait, QuestionWait, Wait
from wispgate.wire import json

_MAX_ARGUMENT_CHARS = 500


def compose(run_id: str, pending: Sequence[Approval], waits: Sequence[Wait]) -> str:
    """Write the notice for a run's pending approvals and its other waits."""
    plain = sorted((wait for wait in waits if not wait.asks_user), key=lambda wait: wait.kind)
    sign_ins = {wait.server: wait for wait in waits if isinstance(wait, ConsentWait)}
    questions = [wait for wait in waits if isinstance(wait, QuestionWait) and wait.question]
    # One question, since the user's next message answers only one. It is not our text, so it is last.
    described: list[Wait] = [*plain, *sign_ins.values(), *questions[:1]]
    sentences = [*map(_describe_approval, pending), *filter(None, (wait.sentence() for wait in described))]
    return f"{notice_mark(run_id)} " + (" ".join(sentences) or "A tool is still at work.")


def with_links(suspended: RunSuspended, links: Links) -> str:
    """Return the notice with its links, for a person. The one that is stored, or a model sees, has none."""
    notice = suspended.notice
    for call in suspended.confirmable:
        if link := links.url_for(call):
            command = _command(call.approval_id)
            notice = notice.replace(command, f"open {link} or run {command}", 1)
    return notice


def ends_with_question(text: str, wait: Wait) -> bool:
    """Return whether the text ends with the wait's question, however its client trimmed and wrapped it."""
    question = wait.sentence() if isinstance(wait, QuestionWait) else None
    return question is not None and "".join(text.split()).endswith("".join(question.split()))


def _describe_approval(approval: Approval) -> str:
    # Chat clients render Markdown, and a backtick would end the code span.
    arguments = escape_unprintable(json.encode(approval.arguments).decode()).replace("`", r"\u0060")
    cut = len(arguments) - _MAX_ARGUMENT_CHARS
    more = f" (and {cut} more characters: see `wispgate approvals show {approval.id}`)" if cut > 0 else ""
    # The model's own text, just before, could keep a renderer from seeing the code span.
    shown = escape_json(arguments[:_MAX_ARGUMENT_CHARS])
    whom = "your confirmation" if approval.verdict == "confirm" else "an operator's approval"
    return (
        f"`{approval.tool} {shown}`{more} has not run yet and is waiting for {whom}. "
        f"To decide: {_command(approval.id)}, or `reject`."
    )


def _command(approval_id: str) -> str:
    return f"`wispgate approvals approve {approval_id}`"
