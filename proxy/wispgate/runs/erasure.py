"""Erases what the store holds of one user, apart from the audit log, which erases its own."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from wispgate.access import usage
from wispgate.access.billing import holds
from wispgate.access.storage import receipts, user_index
from wispgate.config import Settings
from wispgate.core.caller import Caller, Grant
from wispgate.core.errors import GatewayError
from wispgate.core.messages import Message
from wispgate.runs.approvals.approvals import INDEX_OF_ALL, Approval, Approvals
from wispgate.runs.journal import cancellation, messages
from wispgate.runs.journal.reader import Batch, journal_key, runs_for_owner
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.store import Amend, Change, ConflictError, Delete, Store, StoreFullError, Trim
from wispgate.wire import json

_STOP_TIMEOUT = 10
_PAGE_BYTES = 4 * 2**20
_REJECTED = "This call was rejected, so it did not run."

_decode_approval = msgspec.json.Decoder(Approval).decode


async def erase_user(store: Store, settings: Settings, user_id: str, key_id: str | None) -> Counter[str]:
    """Delete the user's records, and count them by kind. After a failure it can be called again."""
    erased = Counter[str]()
    with suppress(StoreFullError):  # Deleting the rest makes room to move their spend.
        await _erase_records(store, settings, user_id, key_id, erased)
    # Again, since the runs that were just stopped have spent too.
    await usage.catch_up(store)
    await _erase_records(store, settings, user_id, key_id, erased)
    return erased


async def _erase_records(
    store: Store, settings: Settings, user_id: str, key_id: str | None, erased: Counter[str]
) -> None:
    """Delete the records in the user's index, and make their spend anonymous."""
    async for page in user_index.pages(store, user_id, key_id):
        spend = [record.key for record in page if record.key.startswith("usage/")]
        calls = [record for record in page if record.key.startswith("hold/")]
        others = [record.key for record in page if not record.key.startswith(("usage/", "hold/"))]
        for key in others:
            if key.startswith("run/"):
                await erase_run(store, settings, key.removeprefix("run/"))
        await receipts.delete(store, *map(Delete, others), durable=True)
        erased.update(key.partition("/")[0] for key in others)
        try:
            for record in calls:
                await holds.settle_anonymously(store, record)
            for key in spend:
                await usage.make_anonymous(store, key)
        except StoreFullError:
            if not others:
                raise
            continue  # These take room, which deleting more will make.
        if spend:
            await receipts.delete(store, *map(Delete, spend), durable=True)


async def erase_run(store: Store, settings: Settings, run_id: str) -> None:
    """Delete a run. One that is running is first asked to stop."""
    deadline = time.monotonic() + _STOP_TIMEOUT
    is_stopping = False
    while journal := await Journal.open(store, settings, run_id):
        if not journal.is_leased:
            with suppress(ConflictError):
                await receipts.delete(store, *journal.erase_changes(), *_held_answer_changes(journal.run))
                return
        elif not is_stopping:
            await store.commit(*cancellation.request_changes(run_id))
            is_stopping = True
        if time.monotonic() > deadline:
            raise GatewayError(409, "run_busy", "A run is still finishing a write. Try again shortly.")
        await asyncio.sleep(0.1)


async def erase_decisions(approvals: Approvals, user_id: str, key_id: str | None) -> None:
    """Take the user's name, claims and reasons off the approvals that they decided for others."""
    store = approvals.store
    needle = b'"user_id":' + json.encode(user_id)
    decided: list[str] = []
    reasons: defaultdict[str, set[str]] = defaultdict(set)
    after = None
    while page := await store.scan(INDEX_OF_ALL, after=after, limit=200, max_bytes=_PAGE_BYTES):
        for approval in (_decode_approval(record.value) for record in page if needle in record.value):
            if _is_decided_by(approval, user_id, key_id):
                decided.append(approval.id)
                if approval.status == "rejected" and approval.decision_reason:
                    reasons[approval.caller.owner].add(approval.decision_reason)
        after = _decode_approval(page[-1].value).sort_key
        await asyncio.sleep(0)  # SQLite's reads never yield to the event loop.
    # First, since only the approvals say what to look for if this has to be repeated.
    for owner, owner_reasons in reasons.items():
        await _erase_from_later_turns(approvals, owner, owner_reasons)
    for approval_id in decided:
        await _erase_decision(approvals, approval_id, user_id, key_id)


def _is_decided_by(approval: Approval, user_id: str, key_id: str | None) -> bool:
    approver = approval.approver
    return approver is not None and approver.user_id == user_id and key_id in (None, approver.key_id)


async def _erase_from_later_turns(approvals: Approvals, owner: str, reasons: set[str]) -> None:
    """Reword the rejections in one owner's histories: each later turn stores the rounds before it again."""
    quoted = [json.encode(f"Reason: {reason}").decode()[1:-1] for reason in reasons]

    def reword(message: Message) -> Message:
        has_reason = message.origin == "tool" and any(reason in message.text for reason in quoted)
        return replace(message, content=_REJECTED) if has_reason else message

    seen: set[str] = set()
    async for run in runs_for_owner(approvals.store, owner):
        for request in run.requests():
            new = set(request.history) - seen
            await messages.rewrite(approvals.store, approvals.settings, request.caller, list(new), reword)
            seen |= new
        await asyncio.sleep(0)


async def _erase_decision(approvals: Approvals, approval_id: str, user_id: str, key_id: str | None) -> None:
    while approval := await approvals.get(approval_id):
        approver = approval.approver
        if not (approver and _is_decided_by(approval, user_id, key_id)):
            return
        nobody = Caller(approver.kind, approver.key_id, Grant())
        anonymous = approvals.save_change(replace(approval, approver=nobody, decision_reason=None))
        reworded = await _reword_rejection_changes(approvals.store, approval)
        with suppress(ConflictError):
            await approvals.store.commit(anonymous, *reworded, durable=True)
            return


async def _reword_rejection_changes(store: Store, approval: Approval) -> list[Change]:
    """Return the changes that take a rejection's reason out of what the waiting runs were given."""

    def reword(event: ev.Event) -> ev.Event:
        if isinstance(event, ev.CallEnded) and event.call_id in approval.calls:
            return replace(event, result=_REJECTED)
        return event

    changes: list[Change] = []
    for log in map(journal_key, approval.run_ids if approval.status == "rejected" else ()):
        after = 0
        while entries := await store.read(log, after=after, max_bytes=_PAGE_BYTES):
            for entry in entries:
                batch = msgspec.json.decode(entry.value, type=Batch)
                if (events := list(map(reword, batch.events))) != batch.events:
                    value = msgspec.json.encode(replace(batch, events=events))
                    changes.append(Amend(log, entry.position, value))
            after = entries[-1].position
    return changes


def _held_answer_changes(run: Run) -> list[Trim]:
    """Return the changes that drop answers to MCP servers' questions, left in transit by a dead process."""
    states = (event.state for event in run.events if isinstance(event, ev.CallSuspended))
    held = (state.get("held") for state in states if isinstance(state, dict))
    prefixes = {prefix for prefix in held if isinstance(prefix, str)}
    return [Trim(f"{prefix}/{name}") for prefix in prefixes for name in ("response", "next")]
