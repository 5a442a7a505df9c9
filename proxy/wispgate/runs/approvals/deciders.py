"""Who may see an approval, and who may decide it."""

from typing import TYPE_CHECKING

from wispgate.core.caller import Caller
from wispgate.policy import Condition, Facts
from wispgate.policy.conditions import approvers_condition

if TYPE_CHECKING:
    from wispgate.runs.approvals.approvals import Approval


def may_see(caller: Caller, approval: "Approval") -> bool:
    return caller.may_see(approval.caller.owner) or may_decide(caller, approval)


def may_decide(caller: Caller, approval: "Approval") -> bool:
    if approval.verdict == "confirm":
        return caller.may_see(approval.caller.owner)
    facts = Facts(
        caller=approval.caller,
        tool=approval.tool,
        tier=approval.tier,
        arguments=approval.arguments,
        tool_labels=approval.labels,
    )
    if not (caller.kind == "master" or _stands_over(caller, approval.caller)):
        return False
    return meets(caller, approvers_condition(approval.approvers) if approval.approvers else None, facts)


def is_too_narrow(caller: Caller, approval: "Approval") -> bool:
    """A user's token can't confirm a call that it couldn't have made. An approver needs no tools."""
    return (
        approval.verdict == "confirm" and caller.kind != "master" and not caller.grant.has_tool(approval.tool)
    )


def may_have_link(approval: "Approval") -> bool:
    """A link acts as the one who asked, and never as an operator."""
    return approval.verdict == "confirm" and approval.caller.kind != "master"


def meets(decider: Caller, approvers: Condition | None, facts: Facts) -> bool:
    return decider.kind == "master" or approvers is None or approvers.admits(decider, facts)


def queue_of(caller: Caller) -> str | None:
    """The scope under which the approvals that it might decide for others are indexed."""
    if not caller.grant.can_approve or caller.kind == "public" or (caller.token and caller.token.visitor):
        return None
    # A minting key or an issuer says what it likes of its users, so its word holds only among them.
    return "approvers" if caller.kind == "key" else f"approvers/{caller.key_id}"


def queues_for(asker: Caller) -> tuple[str, ...]:
    # A key's own call is not for its tokens to decide: it could mint itself an approver.
    return ("approvers", f"approvers/{asker.key_id}") if asker.kind in ("token", "jwt") else ("approvers",)


def _stands_over(decider: Caller, asker: Caller) -> bool:
    is_same_user = (decider.key_id, decider.user_id) == (asker.key_id, asker.user_id)
    is_own = is_same_user or decider.owner == asker.owner
    return not is_own and queue_of(decider) in queues_for(asker)
