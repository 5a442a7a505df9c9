"""Notices, which tell a person inside the reply what the run waits for, and the links in them.

A link decides one `confirm` call, as the credential that asked. Its secret is derived each time it is shown,
so the store, and all that is made from it, never holds one.
"""

import hmac
import re
from collections.abc import Sequence
from dataclasses import dataclass

from wispgate.access.auth.authenticator import Authenticator, Identity
from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.sanitize import LINK_SECRET_PREFIX, escape_unprintable
from wispgate.runs.approvals.approvals import Approval, Approvals
from wispgate.runs.context.markup import escape_json
from wispgate.runs.state.events import RunSuspended
from wispgate.runs.state.run import notice_mark
from wispgate.runs.state.waits import ConsentWait, QuestionWait, Wait
from wispgate.wire import json

_MAX_ARGUMENT_CHARS = 500
_SECRET = re.compile(rf"{LINK_SECRET_PREFIX}([0-9a-f]{{24}})[0-9a-f]{{32}}")


def compose(run_id: str, pending: Sequence[Approval], waits: Sequence[Wait]) -> str:
    """Write the notice for a run's pending approvals and its other waits."""
    plain = sorted((wait for wait in waits if not wait.asks_user), key=lambda wait: wait.kind)
    sign_ins = {wait.server: wait for wait in waits if isinstance(wait, ConsentWait)}
    questions = [wait for wait in waits if isinstance(wait, QuestionWait) and wait.question]
    # One question, since the user's next message answers only one. It is not our text, so it is last.
    described: list[Wait] = [*plain, *sign_ins.values(), *questions[:1]]
    sentences = [*map(_describe_approval, pending), *filter(None, (wait.sentence() for wait in described))]
    return f"{notice_mark(run_id)} " + (" ".join(sentences) or "A tool is still at work.")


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


@dataclass(frozen=True, slots=True)
class Links:
    """Makes the links that one reader of a run may be given."""

    settings: Settings
    reader: Identity

    def add_to_notice(self, suspended: RunSuspended) -> str:
        """Return the notice with its links, for a person. The stored one, which a model sees, has none."""
        caller = self.reader.caller
        notice = suspended.notice
        for call in suspended.confirmable:
            if self.settings.has_links and caller.key_id == call.key_id and caller.grant.has_tool(call.tool):
                secret = _derive_secret(self.settings, call.approval_id, self.reader.key_hash)
                # In the fragment, which a browser puts in no request and no Referer.
                link = f"{self.settings.public_url}/approval#{secret}"
                command = _command(call.approval_id)
                notice = notice.replace(command, f"open {link} or run {command}", 1)
        return notice


async def follow_link(
    approvals: Approvals, authenticator: Authenticator, secret: str
) -> tuple[Approval, Caller]:
    """Return a link's approval and its requester as they stand now. A link dies with their credential."""
    settings = approvals.settings
    match = _SECRET.fullmatch(secret)
    approval = await approvals.get(f"apr_{match[1]}") if match and settings.has_links else None
    if approval and approval.may_have_link:
        for key_hash in await authenticator.key_hashes(approval.caller):
            if hmac.compare_digest(secret, _derive_secret(settings, approval.id, key_hash)):
                try:
                    return approval, await authenticator.refresh(approval.caller)
                except GatewayError as error:
                    if error.problem.status >= 500:
                        raise
    raise GatewayError(404, "link_not_found", "This link is incomplete, or no longer works.")


def _derive_secret(settings: Settings, approval_id: str, key_hash: str) -> str:
    proof = hmac.new(settings.secret_key.encode(), f"link {approval_id} {key_hash}".encode(), "sha256")
    return LINK_SECRET_PREFIX + approval_id.removeprefix("apr_") + proof.hexdigest()[:32]
