"""Links that decide one `confirm` call, as the credential that asked.

A link's secret is derived each time it is shown, so the store, and all that is made from it, never holds one.
"""

import hmac
import re
from dataclasses import dataclass

from wispgate.access.auth.authenticator import Authenticator, Identity
from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.sanitize import LINK_SECRET_PREFIX
from wispgate.runs.approvals.approvals import Approval, Approvals, may_have_link
from wispgate.runs.state.events import Confirmable

_SECRET = re.compile(rf"{LINK_SECRET_PREFIX}([0-9a-f]{{24}})[0-9a-f]{{32}}")


@dataclass(frozen=True, slots=True)
class Links:
    """Makes the links that one reader of a run may be given."""

    settings: Settings
    reader: Identity

    def url_for(self, call: Confirmable) -> str | None:
        caller = self.reader.caller
        if not (
            self.settings.has_links and caller.key_id == call.key_id and caller.grant.has_tool(call.tool)
        ):
            return None
        # In the fragment, which a browser puts in no request and no Referer.
        secret = _derive_secret(self.settings, call.approval_id, self.reader.key_hash)
        return f"{self.settings.public_url}/approval#{secret}"


def confirmable_for(approval: Approval) -> Confirmable | None:
    if not may_have_link(approval):
        return None
    return Confirmable(approval.id, approval.tool, approval.caller.key_id)


async def resolve(approvals: Approvals, authenticator: Authenticator, secret: str) -> tuple[Approval, Caller]:
    """Return a link's approval and its requester as they stand now. A link dies with their credential."""
    settings = approvals.settings
    match = _SECRET.fullmatch(secret)
    approval = await approvals.get(f"apr_{match[1]}") if match and settings.has_links else None
    if approval and may_have_link(approval):
        for key_hash in await authenticator.key_hashes(approval.caller):
            if hmac.compare_digest(secret, _derive_secret(settings, approval.id, key_hash)):
                return approval, await _refresh_requester(authenticator, approval)
    raise _dead_link()


async def _refresh_requester(authenticator: Authenticator, approval: Approval) -> Caller:
    try:
        return await authenticator.refresh(approval.caller)
    except GatewayError as error:
        raise (error if error.problem.status >= 500 else _dead_link()) from None


def _dead_link() -> GatewayError:
    return GatewayError(404, "link_not_found", "This link is incomplete, or no longer works.")


def _derive_secret(settings: Settings, approval_id: str, key_hash: str) -> str:
    proof = hmac.new(settings.secret_key.encode(), f"link {approval_id} {key_hash}".encode(), "sha256")
    return LINK_SECRET_PREFIX + approval_id.removeprefix("apr_") + proof.hexdigest()[:32]
