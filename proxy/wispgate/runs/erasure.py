"""Erases what the store holds of one user, apart from the audit log, which erases its own."""

import asyncio
import time
from collections import Counter, defaultdict
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from wispgate.access import holds, personal, receipts, usage
from wispgate.core.caller import Caller, Grant
from wispgate.core.errors import GatewayError
from wispgate.core.messages import Message
from wispgate.runs.approvals.approvals import Approval, Approvals
from wispgate.runs.engine.scheduler import Runner
from wispgate.runs.journal import cancellation, index, messages
from wispgate.runs.journal.reader import Batch, journal_key
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.store import Amend, Change, ConflictError, Delete, Store, StoreFullError, Trim
from wispgate.wire import json

_STOP_SECONDS = 10
_PAGE_BYTES = 4 * 2**20
_ALL_APPROVALS = "approvals/any/all"
_REJECTED = "This call was rejected, so it did not run."

_decode_approval = msgspec.json.Decoder(Approval).decode


async def erase(runner: Runner, user_id: str, key_id: str | None) -> Counter[str]:
    """Delete the user's records, and count them by kind. After a failure it can be called again."""
    erased = Counter[str]()
    with suppress(StoreFullError):  # Deleting the rest makes room to move their spend.
        await _erase_records(runner, user_id, key_id, erased)
    # Now, since the runs that were just stopped have spent too.
    await usage.catch_up(runner.store)
    await _erase_records(runner, user_id, key_id, erased)
    return erased


async def _erase_records(runner: Runner, user_id: str, key_id: str | None, erased: Counter[str]) -> None:
    store = runner.store
    async for page in personal.pages(store, user_id, key_id):
        spend = [record.key for record in page if record.key.startswith("usage/")]
        calls = [record for record in page if record.key.startswith("hold/")]
        others = [record.key for record in page if not record.key.startswith(("usage/", "hold/"))]
        for key in others:
            if key.startswith("run/"):
                await erase_run(runner, key.removeprefix("run/"))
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


async def erase_run(runner: Runner, run_id: str) -> None:
    """Delete a run. One that is running is first asked to stop."""
    deadline = time.monotonic() + _STOP_SECONDS
    is_stopping = False
    while journal := await runner.open(run_id):
        if not journal.is_leased:
            with suppress(ConflictError):
                await receipts.delete(runner.store, *journal.erasing(), *_dropping_held_answers(journal.run))
                return
        elif not is_stopping:
            await runner.store.commit(*cancellation.requesting(run_id))
            is_stopping = True
        if time.monotonic() > deadline:
            raise GatewayError(409, "run_busy", "A run is still finishing a write. Try again shortly.")
        await asyncio.sleep(0.1)


async def erase_decisions(approvals: Approvals, user_id: str, key_id: str | None) -> None:
    """Take the user's name, claims and reasons off the approvals that they decided for others."""
    store = approvals.store
    mark = b'"user_id":' + json.encode(user_id)
    decided: list[str] = []
    reasons: defaultdict[str, set[str]] = defaultdict(set)
    after = None
    while page := await store.scan(_ALL_APPROVALS, after=after, limit=200, max_bytes=_PAGE_BYTES):
        for approval in (_decode_approval(record.value) for record in page if mark in record.value):
            if _is_decided_by(approval, user_id, key_id):
                decided.append(approval.id)
                if approval.status == "rejected" and approval.decision_reason:
                    reasons[approval.caller.owner].add(approval.decision_reason)
        after = _decode_approval(page[-1].value).rank
        await asyncio.sleep(0)  # SQLite's reads never give the loop away
    # First, since only the approvals say what to look for if this has to be repeated.
    for owner, given in reasons.items():
        await _erase_from_later_turns(approvals, owner, given)
    for approval_id in decided:
        await _erase_decision(approvals, approval_id, user_id, key_id)


def _is_decided_by(approval: Approval, user_id: str, key_id: str | None) -> bool:
    approver = approval.approver
    return approver is not None and approver.user_id == user_id and key_id in (None, approver.key_id)


async def _erase_from_later_turns(approvals: Approvals, owner: str, reasons: set[str]) -> None:
    """Reword the rejections in one owner's histories: each later turn stores the rounds before it again."""
    quoted = [json.encode(f"Reason: {reason}").decode()[1:-1] for reason in reasons]

    def reworded(message: Message) -> Message:
        has_reason = message.origin == "tool" and any(each in message.text for each in quoted)
        return replace(message, content=_REJECTED) if has_reason else message

    seen: set[str] = set()
    async for run in index.of_owner(approvals.store, owner):
        for asked in (event for event in run.events if isinstance(event, ev.Asked)):
            new = set(asked.history) - seen
            await messages.rewrite(approvals.store, approvals.settings, asked.caller, list(new), reworded)
            seen |= new
        await asyncio.sleep(0)


async def _erase_decision(approvals: Approvals, approval_id: str, user_id: str, key_id: str | None) -> None:
    while approval := await approvals.get(approval_id):
        approver = approval.approver
        if not (approver and _is_decided_by(approval, user_id, key_id)):
            return
        nameless = replace(
            approval, approver=Caller(approver.kind, approver.key_id, Grant()), decision_reason=None
        )
        with suppress(ConflictError):
            await approvals.store.commit(
                approvals.saving(nameless),
                *await _rewording_rejection(approvals.store, approval),
                durable=True,
            )
            return


async def _rewording_rejection(store: Store, approval: Approval) -> list[Change]:
    """The changes that take a rejection's reason out of what the waiting runs were told."""

    def reworded(event: ev.Event) -> ev.Event:
        if isinstance(event, ev.CallEnded) and event.call_id in approval.calls:
            return replace(event, result=_REJECTED)
        return event

    changes: list[Change] = []
    for log in map(journal_key, approval.run_ids if approval.status == "rejected" else ()):
        after = 0
        while entries := await store.read(log, after=after, max_bytes=_PAGE_BYTES):
            for entry in entries:
                batch = msgspec.json.decode(entry.value, type=Batch)
                if (events := list(map(reworded, batch.events))) != batch.events:
                    changes.append(
                        Amend(log, entry.position, msgspec.json.encode(replace(batch, events=events)))
                    )
            after = entries[-1].position
    return changes


def _dropping_held_answers(run: Run) -> list[Trim]:
    """An answer to an MCP server's question, or its result, stays in transit if the holding process died."""
    states = (event.state for event in run.events if isinstance(event, ev.CallSuspended))
    places = {
        state["held"] for state in states if isinstance(state, dict) and isinstance(state.get("held"), str)
    }
    return [Trim(f"{place}/{name}") for place in places for name in ("response", "next")]
