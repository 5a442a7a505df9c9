"""Stores approvals, and says who may see and decide them.

An approval is a record of its own, outside the run's journal, so that any process can decide it. Every change
to it is guarded by its version, so the first decision stands. A decision also wakes the runs that wait on it.
"""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access.storage import user_index
from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, not_found
from wispgate.core.ids import digest
from wispgate.core.tool import Tier
from wispgate.core.units import iso_time
from wispgate.policy import Condition, Facts
from wispgate.policy.conditions import approvers_condition
from wispgate.runs.journal import reader, timers
from wispgate.runs.state.events import Outcome
from wispgate.runs.state.run import run_id_for
from wispgate.store import Change, Check, ConflictError, Delete, Put, Record, Store

Status = Literal["pending", "approved", "rejected", "expired"]

_RECORD_TYPES: dict[Status, audit.RecordType] = {
    "approved": "confirmation_accepted",
    "rejected": "confirmation_rejected",
    "expired": "confirmation_expired",
}

# Of other people's approvals, the most that one request reads in search of those it may decide.
_MAX_SCANNED = 1000

INDEX_OF_ALL = "approvals/any/all"


class Approval(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A validated call, with the terms on which a person is asked to decide it."""

    id: str
    caller: Caller
    calls: tuple[str, ...]
    """The call that asked, then the duplicates that joined it."""
    joined_with: dict[str, str] = {}
    """For each call that joined through another of the user's keys, that key's id."""
    tool: str
    tier: Tier
    labels: frozenset[str] = frozenset()
    fingerprint: str
    arguments: dict[str, Any]
    verdict: Literal["confirm", "approve"]
    reason: str
    approvers: str | None = None
    """The rule's condition on who decides."""
    created_at: float
    expires_at: float
    status: Status = "pending"
    approver: Caller | None = None
    """Who decided, either way."""
    decision_reason: str | None = None
    consumed_by: str | None = None
    """The one call that has started on it."""
    ending: tuple[Outcome, str] | None = None
    """That call's result, kept only if duplicates joined."""
    version: int = 0

    @property
    def run_ids(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(run_id_for, self.calls))))

    @property
    def decider(self) -> str:
        return "user" if self.verdict == "confirm" else "operator"

    @property
    def who_decided(self) -> dict[str, str | None]:
        return {
            "decided_by": self.approver.key_id if self.approver else None,
            "decided_by_user": self.approver.user_id if self.approver else None,
        }

    @property
    def may_have_link(self) -> bool:
        """True if a link may decide it. A link acts as the requester, and never as an operator."""
        return self.verdict == "confirm" and self.caller.kind != "master"

    @property
    def sort_key(self) -> str:
        return f"{iso_time(self.created_at)}_{self.id}"

    def guard_unchanged(self) -> Check:
        return Check(f"approval/{self.id}", self.version)


@dataclass(frozen=True, slots=True)
class Approvals:
    """Reads, opens and decides the approvals in the store."""

    store: Store
    settings: Settings

    async def get(self, approval_id: str) -> Approval | None:
        """Return an approval, first marking it expired if it is pending and past its time."""
        while record := await self.store.get(f"approval/{approval_id}"):
            approval = _decode(record)
            if approval.status != "pending" or time.time() < approval.expires_at:
                return approval
            await self._close(replace(approval, status="expired"), wake_in=0)
        return None

    async def get_visible(self, caller: Caller, approval_id: str) -> Approval:
        approval = await self.get(approval_id)
        if approval is None or not may_see(caller, approval):
            raise not_found("approval", approval_id)
        return approval

    async def list_page(
        self, caller: Caller, *, status: Status | None, run_id: str | None, before: str | None, limit: int
    ) -> tuple[list[Approval], str | None]:
        """List the caller's own approvals and those it may decide, the newest first.

        Also returns the `before` of the next page, if there may be one.
        """
        own = reader.scope_for(caller)
        queue = _queue_for_decider(caller)
        scan_limit = max(limit, _MAX_SCANNED) if queue else limit
        found: dict[str, Approval] = {}
        for scope in filter(None, [f"of/{run_id}"] if run_id else [own, queue]):
            index = _index(status, scope)
            records = await self.store.scan(index, before=before, limit=scan_limit, reverse=True)
            found |= {approval.sort_key: approval for approval in map(_decode, records)}
        is_listed = may_see if own or run_id else may_decide
        page: list[Approval] = []
        for scanned, sort_key in enumerate(sorted(found, reverse=True), 1):
            if is_listed(caller, found[sort_key]):
                page.append(found[sort_key])
            if len(page) == limit or scanned == scan_limit:
                return page, sort_key
        return page, None

    async def decide(
        self,
        caller: Caller,
        approval_id: str,
        *,
        approve: bool,
        reason: str | None,
        wake_in: float,
        via: str | None = None,
    ) -> Approval:
        """Approve or reject a call, and return the approval as it then stands: an earlier decision wins."""
        while (approval := await self.get_visible(caller, approval_id)).status == "pending":
            if not may_decide(caller, approval):
                message = "Only an operator, or another user who may approve it, can decide this call."
                raise GatewayError(403, "operator_needed", message)
            # A user confirms only what their credential could have called. Approvers need no tools.
            needs_tool = approve and approval.verdict == "confirm" and caller.kind != "master"
            if needs_tool and not caller.grant.has_tool(approval.tool):
                message = "This credential was not granted the call's tool."
                raise GatewayError(403, "tool_not_granted", message)
            status: Status = "approved" if approve else "rejected"
            decided = replace(approval, status=status, approver=caller, decision_reason=reason)
            await self._close(decided, wake_in, via)
        return approval

    async def withdraw(self, approval_id: str, run_id: str) -> None:
        """Take a cancelled run's calls off an approval, and reject it if no others wait on it."""
        while (
            (approval := await self.get(approval_id))
            and approval.status == "pending"
            and run_id in approval.run_ids
        ):
            withdrawn = replace(approval, status="rejected", decision_reason="The run was cancelled.")
            if others := tuple(call for call in approval.calls if run_id_for(call) != run_id):
                leaving = tuple(call for call in approval.calls if call not in others)
                records = _audit_changes(replace(withdrawn, calls=leaving))
                with suppress(ConflictError):
                    await self.store.commit(self.save_change(replace(approval, calls=others)), *records)
            else:
                await self._close(withdrawn, 0)

    async def open_changes(self, new: Approval) -> tuple[Approval, list[Change]] | None:
        """Return the approval to wait on and the changes that store it, or None if too many are pending.

        If the same user's identical call is pending, this one joins its approval, so they are asked once.
        """
        duplicate_key = _duplicate_key(new)
        pointer = await self.store.get(duplicate_key) if duplicate_key else None
        existing = await self.get(pointer.value.decode()) if pointer else None
        if existing and existing.status == "pending":
            joined = replace(existing, calls=(*existing.calls, *new.calls))
            if new.caller.key_id != existing.caller.key_id:
                keys = dict.fromkeys(new.calls, new.caller.key_id)
                joined = replace(joined, joined_with=existing.joined_with | keys)
            return joined, [self.save_change(joined)]
        limit = self.settings.limits.open_waits
        if len(await self.store.scan(_index("pending", new.caller.owner), limit=limit)) >= limit:
            return None
        changes: list[Change] = [self.save_change(new)]
        if duplicate_key:
            version = pointer.version if pointer else 0
            changes.append(Put(duplicate_key, new.id.encode(), version, new.expires_at))
        return new, changes

    def save_change(self, approval: Approval) -> Put:
        """Return the change that stores an approval. It conflicts if that has changed since it was read."""
        key = f"approval/{approval.id}"
        caller = approval.caller
        scopes = ("all", caller.owner, *(f"of/{run_id}" for run_id in approval.run_ids))
        scopes += _queues_for_requester(caller) if approval.verdict == "approve" else ()
        names = (_index(status, scope) for status in (None, approval.status) for scope in scopes)
        indexes = dict.fromkeys(names, approval.sort_key)
        indexes |= user_index.index_entry(caller.user_id, caller.key_id, key)
        value = msgspec.json.encode(replace(approval, version=0))
        return Put(key, value, approval.version, approval.expires_at + self.settings.runs.retention, indexes)

    async def _close(self, approval: Approval, wake_in: float, via: str | None = None) -> None:
        """Store a decision or an expiry and wake its runs, unless someone changed the approval first."""
        changes: list[Change] = [self.save_change(approval), *_audit_changes(approval, via)]
        changes += [timers.schedule_change(run_id, time.time() + wake_in) for run_id in approval.run_ids]
        if approval.status != "expired" and (duplicate_key := _duplicate_key(approval)):
            changes.append(Delete(duplicate_key))
        with suppress(ConflictError):
            await self.store.commit(*changes, durable=True)


def may_see(caller: Caller, approval: Approval) -> bool:
    return caller.may_see(approval.caller.owner) or may_decide(caller, approval)


def may_decide(caller: Caller, approval: Approval) -> bool:
    if approval.verdict == "confirm":
        return caller.may_see(approval.caller.owner)
    facts = Facts(
        caller=approval.caller,
        tool=approval.tool,
        tier=approval.tier,
        arguments=approval.arguments,
        tool_labels=approval.labels,
    )
    if not (caller.kind == "master" or _is_approver_for(caller, approval.caller)):
        return False
    approvers = approvers_condition(approval.approvers) if approval.approvers else None
    return meets_condition(caller, approvers, facts)


def meets_condition(decider: Caller, approvers: Condition | None, facts: Facts) -> bool:
    return decider.kind == "master" or approvers is None or approvers.admits(decider, facts)


def _queue_for_decider(caller: Caller) -> str | None:
    """Return the index scope of the approvals that the caller might decide for others."""
    if not caller.grant.can_approve or caller.kind == "public" or (caller.token and caller.token.visitor):
        return None
    # A minting key or an issuer says what it likes of its users, so its word holds only among them.
    return "approvers" if caller.kind == "key" else f"approvers/{caller.key_id}"


def _queues_for_requester(requester: Caller) -> tuple[str, ...]:
    # A key's own call is not for its tokens to decide: it could mint itself an approver.
    is_token = requester.kind in ("token", "jwt")
    return ("approvers", f"approvers/{requester.key_id}") if is_token else ("approvers",)


def _is_approver_for(decider: Caller, requester: Caller) -> bool:
    """Return whether the requester's calls are in the decider's queue. Nobody approves their own."""
    is_same_user = (decider.key_id, decider.user_id) == (requester.key_id, requester.user_id)
    is_own = is_same_user or decider.owner == requester.owner
    return not is_own and _queue_for_decider(decider) in _queues_for_requester(requester)


def _audit_changes(closed: Approval, via: str | None = None) -> list[Change]:
    """Return an audit record of the decision for each call that waited, so that every run has its own."""
    return [
        audit.record(
            _RECORD_TYPES[closed.status],
            replace(closed.caller, key_id=closed.joined_with.get(call_id, closed.caller.key_id)),
            run_id=run_id_for(call_id),
            call_id=call_id,
            function=closed.tool,
            tier=closed.tier,
            approval_id=closed.id,
            **closed.who_decided,
            reason=closed.decision_reason,
            via=via,
        )
        for call_id in closed.calls
    ]


def _decode(record: Record) -> Approval:
    return replace(msgspec.json.decode(record.value, type=Approval), version=record.version)


def _index(status: Status | None, scope: str) -> str:
    return f"approvals/{status or 'any'}/{scope}"


def _duplicate_key(approval: Approval) -> str | None:
    """Return the key at which the same user's identical call finds this approval."""
    caller = approval.caller
    if caller.user_id is None:
        return None
    terms = (approval.fingerprint, approval.arguments, approval.verdict, approval.approvers)
    return f"approval-twin/{digest(caller.owner, caller.claims, caller.agent, *terms)}"
