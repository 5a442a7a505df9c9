"""Approvals: a validated call, stored until a person decides it. The first decision stands."""

import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access import personal
from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, not_found
from wispgate.core.ids import digest
from wispgate.core.tool import Tier
from wispgate.core.units import iso_time
from wispgate.runs.approvals import deciders
from wispgate.runs.journal import index, timers
from wispgate.runs.state.events import Outcome
from wispgate.runs.state.run import run_of
from wispgate.store import Change, Check, ConflictError, Delete, Put, Record, Store

Status = Literal["pending", "approved", "rejected", "expired"]

_RECORD_TYPES: dict[Status, audit.RecordType] = {
    "approved": "confirmation_accepted",
    "rejected": "confirmation_rejected",
    "expired": "confirmation_expired",
}

# Of other people's approvals, the most that one request reads in search of those it may decide.
_SEARCHED = 1000


class Approval(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    caller: Caller
    calls: tuple[str, ...]
    """The call that asked, then the identical ones that joined it."""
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
    ending: tuple[Outcome, str] | None = None
    """How the call ended, kept only for those that joined."""
    version: int = 0

    @property
    def run_ids(self) -> list[str]:
        return list(dict.fromkeys(filter(None, map(run_of, self.calls))))

    @property
    def decider(self) -> str:
        return "user" if self.verdict == "confirm" else "operator"

    @property
    def who_decided(self) -> dict[str, str | None]:
        key_id, user_id = (self.approver.key_id, self.approver.user_id) if self.approver else (None, None)
        return {"decided_by": key_id, "decided_by_user": user_id}

    @property
    def rank(self) -> str:
        return f"{iso_time(self.created_at)}_{self.id}"

    def unchanged(self) -> Check:
        return Check(f"approval/{self.id}", self.version)


@dataclass(frozen=True, slots=True)
class Approvals:
    store: Store
    settings: Settings

    async def get(self, approval_id: str) -> Approval | None:
        """One that is past its time comes back expired."""
        while record := await self.store.get(f"approval/{approval_id}"):
            approval = _approval(record)
            if approval.status != "pending" or time.time() < approval.expires_at:
                return approval
            await self._close(replace(approval, status="expired"), wake_in=0)
        return None

    async def visible_to(self, caller: Caller, approval_id: str) -> Approval:
        approval = await self.get(approval_id)
        if approval is None or not deciders.may_see(caller, approval):
            raise not_found("approval", approval_id)
        return approval

    async def newest_first(
        self, caller: Caller, *, status: Status | None, run_id: str | None, before: str | None, limit: int
    ) -> tuple[list[Approval], str | None]:
        """The caller's own and those it may decide, and the `before` of the next page if there may be one."""
        own, queue = index.scope_of(caller), deciders.queue_of(caller)
        most = max(limit, _SEARCHED) if queue else limit
        found: dict[str, Approval] = {}
        for scope in filter(None, [f"of/{run_id}"] if run_id else [own, queue]):
            records = await self.store.scan(_index(status, scope), before=before, limit=most, reverse=True)
            found |= {each.rank: each for each in map(_approval, records)}
        is_listed = deciders.may_see if own or run_id else deciders.may_decide
        page: list[Approval] = []
        for read, rank in enumerate(sorted(found, reverse=True), 1):
            if is_listed(caller, found[rank]):
                page.append(found[rank])
            if len(page) == limit or read == most:
                return page, rank
        return page, None

    async def decide(
        self,
        caller: Caller,
        approval_id: str,
        *,
        approve: bool,
        reason: str | None,
        wake_in: float = 0,
        via: str | None = None,
    ) -> Approval:
        """Gives the approval as it stands afterwards, which an earlier decision may have settled."""
        while (approval := await self.visible_to(caller, approval_id)).status == "pending":
            if not deciders.may_decide(caller, approval):
                message = "Only an operator, or another user who may approve it, can decide this call."
                raise GatewayError(403, "operator_needed", message)
            if approve and deciders.is_too_narrow(caller, approval):
                message = "This credential was not granted the call's tool."
                raise GatewayError(403, "tool_not_granted", message)
            status: Status = "approved" if approve else "rejected"
            decided = replace(approval, status=status, approver=caller, decision_reason=reason)
            await self._close(decided, wake_in, via)
        return approval

    async def withdraw(self, approval_id: str, run_id: str) -> None:
        """Takes a cancelled run's calls off an approval, and rejects it if no others wait on it."""
        while (
            (approval := await self.get(approval_id))
            and approval.status == "pending"
            and run_id in approval.run_ids
        ):
            withdrawn = replace(approval, status="rejected", decision_reason="The run was cancelled.")
            if others := tuple(call for call in approval.calls if run_of(call) != run_id):
                leaving = tuple(call for call in approval.calls if call not in others)
                records = _records(replace(withdrawn, calls=leaving))
                with suppress(ConflictError):
                    await self.store.commit(self.saving(replace(approval, calls=others)), *records)
            else:
                await self._close(withdrawn, 0)

    async def opening(self, wanted: Approval) -> tuple[Approval, list[Change]] | None:
        """The approval to wait on and the changes that make it so. None if too many wait already."""
        twin_key = _twin_key(wanted)
        pointer = await self.store.get(twin_key) if twin_key else None
        if pointer and (twin := await self.get(pointer.value.decode())) and twin.status == "pending":
            joined = replace(twin, calls=(*twin.calls, *wanted.calls))
            if wanted.caller.key_id != twin.caller.key_id:
                keys = dict.fromkeys(wanted.calls, wanted.caller.key_id)
                joined = replace(joined, joined_with=twin.joined_with | keys)
            return joined, [self.saving(joined)]
        most = self.settings.limits.open_waits
        if len(await self.store.scan(_index("pending", wanted.caller.owner), limit=most)) >= most:
            return None
        changes: list[Change] = [self.saving(wanted)]
        if twin_key:
            version = pointer.version if pointer else 0
            changes.append(Put(twin_key, wanted.id.encode(), version, wanted.expires_at))
        return wanted, changes

    def saving(self, approval: Approval) -> Put:
        scopes = ("all", approval.caller.owner, *(f"of/{each}" for each in approval.run_ids))
        scopes += deciders.queues_for(approval.caller) if approval.verdict == "approve" else ()
        return Put(
            f"approval/{approval.id}",
            msgspec.json.encode(replace(approval, version=0)),
            if_version=approval.version,
            expires_at=approval.expires_at + self.settings.runs.retention,
            indexes={_index(s, scope): approval.rank for s in (None, approval.status) for scope in scopes}
            | personal.listing(approval.caller.user_id, approval.caller.key_id, f"approval/{approval.id}"),
        )

    async def _close(self, approval: Approval, wake_in: float, via: str | None = None) -> None:
        """Does nothing if someone else changed the approval first."""
        changes: list[Change] = [self.saving(approval), *_records(approval, via)]
        changes += [timers.at(run_id, time.time() + wake_in) for run_id in approval.run_ids]
        if approval.status != "expired" and (twin_key := _twin_key(approval)):
            changes.append(Delete(twin_key))
        with suppress(ConflictError):
            await self.store.commit(*changes, durable=True)


def _records(closed: Approval, via: str | None = None) -> list[Change]:
    """Returns an audit record of the decision for each call that waited, so that every run has its own."""
    return [
        audit.record(
            _RECORD_TYPES[closed.status],
            replace(closed.caller, key_id=closed.joined_with.get(call_id, closed.caller.key_id)),
            run_id=run_of(call_id),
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


def _approval(record: Record) -> Approval:
    return replace(msgspec.json.decode(record.value, type=Approval), version=record.version)


def _index(status: Status | None, scope: str) -> str:
    return f"approvals/{status or 'any'}/{scope}"


def _twin_key(approval: Approval) -> str | None:
    """Where the same user's identical call finds this approval."""
    caller = approval.caller
    if caller.user_id is None:
        return None
    terms = (approval.fingerprint, approval.arguments, approval.verdict, approval.approvers)
    same = digest(caller.owner, caller.claims, caller.agent, *terms)
    return f"approval-twin/{same}"
