"""Removes what is past its retention as configured now, and gives its space back to its user's share.

The store expires a record at the time that was set when it was written. This is what makes a lowered
retention apply to older records too. Every replica may take any step, since receipts' versions guard them.
"""

import asyncio
import time
from contextlib import suppress

import msgspec
import structlog
from msgspec.structs import replace

from wispgate.access import receipts, shares, usage
from wispgate.access.receipts import Receipt
from wispgate.config import Settings
from wispgate.core.units import MIB, MINUTE, iso_time
from wispgate.runs.journal import cancellation, index, messages, storage
from wispgate.runs.journal import timers as due
from wispgate.runs.journal.reader import journal_key, record_key
from wispgate.runs.lifetimes import Agreement
from wispgate.runs.state import events as ev
from wispgate.store import Change, Check, ConflictError, Delete, Store, StoreDownError, Trim

_SECONDS = 1
_PAUSE = 0.005
_PAGE = 100
_BYTES_A_COMMIT = 16 * MIB
_ALL_APPROVALS = "approvals/any/all"

log = structlog.get_logger()


class _Approval(msgspec.Struct):
    id: str
    created_at: float
    expires_at: float


async def keep_applying(store: Store, agreement: Agreement | None) -> None:
    """Without `agreement`, as for a command, only what the store has expired anyway is released."""
    searched_for = None
    search_at = 0.0
    while True:
        try:
            retention = (await release_due(store, agreement)).get(storage.KIND)
            if agreement and retention and (retention != searched_for or time.monotonic() > search_at):
                searched_for = retention
                search_at = time.monotonic() + MINUTE
                await _remove_approvals(store, agreement.configured(), retention)
                await _adopt_runs(store, agreement.configured(), retention)
        except StoreDownError:
            pass
        except Exception:
            # Shares would only ever fill if this task ended.
            log.exception("retention not applied")
        await asyncio.sleep(_SECONDS)


async def release_due(store: Store, agreement: Agreement | None) -> dict[str, float]:
    """Remove all that is due, a page of each kind in turn, and return the lifetimes that were applied."""
    while True:
        # Asked each time, so that undoing a mistake in the config stops the loss.
        lifetimes = await agreement.lifetimes() if agreement else {}
        now = time.time()
        has_more = await _release(store, await receipts.expired(store, now, _PAGE), 0)
        for kind, lifetime in lifetimes.items():
            page = await receipts.older_than(store, kind, now - lifetime, _PAGE)
            has_more |= await _release(store, page, lifetime)
        if not has_more:
            return lifetimes
        await asyncio.sleep(_PAUSE)


async def _release(store: Store, page: list[Receipt], lifetime: float) -> bool:
    """Remove as much of the page as one commit should. Return False if it was empty."""
    now = time.time()
    run_ids = {each.key: each.key.removeprefix("run/") for each in page if each.kind == storage.KIND}
    timers = dict(zip(run_ids, await store.get_many(list(map(due.key, run_ids.values()))), strict=True))
    changes: list[Change] = []
    size = 0
    for receipt in page:
        if timers.get(receipt.key):
            # The run hasn't ended, as after a long outage. It must first record how its calls did.
            expires_at = receipt.expires_at and max(receipt.expires_at, now + MINUTE)
            changes.append(replace(receipt, since=now, expires_at=expires_at).saving())
        elif receipt.needed_until > now:
            changes.append(replace(receipt, since=receipt.needed_until - lifetime).saving())
        else:
            if receipt.kind == shares.USAGE_KIND:
                await usage.make_anonymous(store, receipt.key)
            changes += [Delete(receipt.key), *receipt.releasing()]
            if run_id := run_ids.get(receipt.key):
                changes += [Trim(journal_key(run_id)), cancellation.done(run_id), Check(due.key(run_id), 0)]
            size += receipt.size
            if size > _BYTES_A_COMMIT:
                break
    with suppress(ConflictError):
        if changes:
            await receipts.release(store, changes)
    return bool(page)


async def _remove_approvals(store: Store, settings: Settings, retention: float) -> None:
    """Approvals are charged to their runs, so they have no receipts of their own."""
    cutoff, after = time.time() - retention, None
    before = iso_time(max(0, cutoff - settings.approvals.expires))
    while page := await store.scan(_ALL_APPROVALS, after=after, before=before, limit=_PAGE):
        found = {record.key: msgspec.json.decode(record.value, type=_Approval) for record in page}
        await store.commit(*(Delete(key) for key, each in found.items() if each.expires_at < cutoff))
        last = found[page[-1].key]
        after = f"{iso_time(last.created_at)}_{last.id}"
        await asyncio.sleep(_PAUSE)


async def _adopt_runs(store: Store, settings: Settings, retention: float) -> None:
    """Give receipts to old runs that were stored without one, and to their messages, so that they go too."""
    async for run in index.ended_and_begun_before(store, time.time() - retention):
        assert run.ended
        key, now = record_key(run.id), time.time()
        wanted = {key: Receipt(key, kind=storage.KIND, since=run.ended.at)}
        if not (await receipts.find(store, [key]))[0]:
            asked = (event for event in run.events if isinstance(event, ev.Asked))
            # A later run may share a message, so its retention counts from now.
            for each in {messages.key_of(each) for event in asked for each in event.history}:
                needed_until = now + messages.longest_wait(settings)
                wanted[each] = Receipt(each, kind=messages.KIND, since=now, needed_until=needed_until)
            await _add_missing(store, list(wanted.values())[::-1])
        await asyncio.sleep(_PAUSE)


async def _add_missing(store: Store, wanted: list[Receipt]) -> None:
    for start in range(0, len(wanted), _PAGE):
        page = wanted[start : start + _PAGE]
        found = await receipts.find(store, [each.key for each in page])
        with suppress(ConflictError):
            await store.commit(*(each.saving() for each, has in zip(page, found, strict=True) if not has))
