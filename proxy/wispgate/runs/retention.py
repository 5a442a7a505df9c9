"""Removes what is past its retention as configured now, and gives its space back to its user's share.

The store expires a record at the time that was set when it was written. This is what makes a lowered
retention apply to older records too. Every replica may take any step, since receipts' versions guard them.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
import structlog
from msgspec.structs import replace

from wispgate.access import usage
from wispgate.access.storage import receipts, shares
from wispgate.access.storage.receipts import Receipt
from wispgate.config import Settings
from wispgate.core.errors import StoreDownError
from wispgate.core.ids import digest
from wispgate.core.units import DAY, MIB, MINUTE, iso_time
from wispgate.runs.approvals.approvals import INDEX_OF_ALL
from wispgate.runs.gate import signals
from wispgate.runs.journal import cancellation, messages, storage, timers
from wispgate.runs.journal.reader import ended_and_begun_before, journal_key, record_key
from wispgate.store import Change, Check, ConflictError, Delete, Put, Record, Store, StoreFullError, Trim

SWEEP_SECONDS = 1
GONE_SECONDS = 10 * MINUTE
"""How long another process must be seen to stay silent before its settings stop counting."""

_PAUSE_SECONDS = 0.005
_PAGE_SIZE = 100
_MAX_COMMIT_BYTES = 16 * MIB
_RENEW_SECONDS = 30
_LIFETIMES_INDEX = "lifetimes"
_MAX_PROCESSES = 1000

Lifetimes = dict[str, float | None]
"""Seconds by kind of receipt. None is for ever."""

_decode_lifetimes = msgspec.json.Decoder(Lifetimes).decode

log = structlog.get_logger()


class _ApprovalDates(msgspec.Struct):
    id: str
    created_at: float
    expires_at: float


class RetentionSweep:
    """The periodic task that applies retention."""

    def __init__(self, store: Store, lifetimes: "SharedLifetimes | None") -> None:
        """Without `lifetimes`, as for a command, only what the store has expired anyway is released."""
        self._store = store
        self._lifetimes = lifetimes
        self._scanned_retention: float | None = None
        self._next_scan = 0.0

    async def run(self) -> None:
        """Release what is due. Each minute, or if retention changes, also scan for what has no receipt."""
        retention = (await release_due(self._store, self._lifetimes)).get(storage.KIND)
        is_scan_due = retention != self._scanned_retention or time.monotonic() > self._next_scan
        if self._lifetimes and retention and is_scan_due:
            self._scanned_retention = retention
            self._next_scan = time.monotonic() + MINUTE
            await _remove_approvals(self._store, self._lifetimes.settings(), retention)
            await _adopt_runs(self._store, self._lifetimes.settings(), retention)


class SharedLifetimes:
    """Works out how long each kind of record is kept, when the processes that share a store may disagree.

    Each serving process publishes its own settings, and applies the longest that any has published. So one
    replica with a mistaken or outdated config can't delete what the others keep.
    """

    def __init__(self, store: Store, settings: Callable[[], Settings], name: str) -> None:
        """`name` stays the same over a restart, so that a process doesn't wait for its own old settings."""
        self._store = store
        self.settings = settings
        self._key = f"lifetimes/{digest(name)}"
        self._published: Lifetimes = {}
        self._renew_at = 0.0
        # Timed by this process, so that neither an outage nor a wrong clock makes another seem gone.
        self._first_seen: dict[int, float] = {}
        self._held_back: list[str] = []

    async def current(self) -> dict[str, float]:
        """Return the lifetime that now applies to each kind, leaving out those that are kept for ever."""
        own = _lifetimes_in(self.settings())
        try:
            await self._publish(own)
            others = await self._read_others()
        except StoreDownError:
            self._first_seen.clear()
            raise
        agreed = {}
        for kind in own:
            proposals = [lifetimes[kind] for lifetimes in (own, *others) if kind in lifetimes]
            if None not in proposals:
                agreed[kind] = max(filter(None, proposals))
        held_back = [kind for kind in own if agreed.get(kind) != own[kind]]
        if held_back and held_back != self._held_back:
            log.warning("retention_held_back", kinds=held_back, cause="another replica keeps these longer")
        self._held_back = held_back
        return agreed

    async def _publish(self, own: Lifetimes) -> None:
        if own == self._published and time.monotonic() < self._renew_at:
            return
        indexes = {_LIFETIMES_INDEX: self._key}
        put = Put(self._key, msgspec.json.encode(own), None, time.time() + 7 * DAY, indexes)
        with suppress(StoreFullError):  # Retention is what makes room.
            await self._store.commit(put)
        self._published = own
        self._renew_at = time.monotonic() + _RENEW_SECONDS

    async def _read_others(self) -> list[Lifetimes]:
        published = await self._store.scan(_LIFETIMES_INDEX, limit=_MAX_PROCESSES)
        records = [record for record in published if record.key != self._key]
        now = time.monotonic()
        self._first_seen = {record.version: self._first_seen.get(record.version, now) for record in records}
        return [_decode_lifetimes(r.value) for r in records if not await self._remove_if_gone(r, now)]

    async def _remove_if_gone(self, record: Record, now: float) -> bool:
        if now - self._first_seen[record.version] > GONE_SECONDS:
            with suppress(ConflictError):
                await self._store.commit(Delete(record.key, record.version))
                return True
        return False


async def release_due(store: Store, shared: SharedLifetimes | None) -> dict[str, float]:
    """Remove all that is due, a page of each kind in turn, and return the lifetimes that were applied."""
    while True:
        # Asked each time, so that undoing a mistake in the config stops the loss.
        lifetimes = await shared.current() if shared else {}
        now = time.time()
        has_more = await _release(store, await receipts.expired(store, now, _PAGE_SIZE), 0)
        for kind, lifetime in lifetimes.items():
            page = await receipts.older_than(store, kind, now - lifetime, _PAGE_SIZE)
            has_more |= await _release(store, page, lifetime)
        if not has_more:
            return lifetimes
        await asyncio.sleep(_PAUSE_SECONDS)


async def _release(store: Store, page: list[Receipt], lifetime: float) -> bool:
    """Remove as much of the page as one commit should. Return False if it was empty."""
    now = time.time()
    run_ids = {r.key: r.key.removeprefix("run/") for r in page if r.kind == storage.KIND}
    timer_records = await store.get_many(list(map(timers.key, run_ids.values())))
    live_runs = {key for key, timer in zip(run_ids, timer_records, strict=True) if timer}
    changes: list[Change] = []
    size = 0
    for receipt in page:
        if receipt.key in live_runs:
            # The run hasn't ended, as after a long outage. It must first record how its calls did.
            expires_at = receipt.expires_at and max(receipt.expires_at, now + MINUTE)
            changes.append(replace(receipt, since=now, expires_at=expires_at).save_change())
        elif receipt.needed_until > now:
            changes.append(replace(receipt, since=receipt.needed_until - lifetime).save_change())
        else:
            if receipt.kind == shares.USAGE_KIND:
                await usage.make_anonymous(store, receipt.key)
            changes += [Delete(receipt.key), *receipt.release_changes()]
            if run_id := run_ids.get(receipt.key):
                changes += [Trim(journal_key(run_id)), cancellation.clear_change(run_id)]
                changes.append(Check(timers.key(run_id), 0))
            size += receipt.size
            if size > _MAX_COMMIT_BYTES:
                break
    with suppress(ConflictError):
        if changes:
            await receipts.release(store, changes)
    return bool(page)


async def _remove_approvals(store: Store, settings: Settings, retention: float) -> None:
    """Delete old approvals. They are charged to their runs, so they have no receipts of their own."""
    cutoff = time.time() - retention
    after = None
    before = iso_time(max(0, cutoff - settings.approvals.expires))
    while page := await store.scan(INDEX_OF_ALL, after=after, before=before, limit=_PAGE_SIZE):
        found = {record.key: msgspec.json.decode(record.value, type=_ApprovalDates) for record in page}
        await store.commit(*(Delete(key) for key, approval in found.items() if approval.expires_at < cutoff))
        last = found[page[-1].key]
        after = f"{iso_time(last.created_at)}_{last.id}"
        await asyncio.sleep(_PAUSE_SECONDS)


async def _adopt_runs(store: Store, settings: Settings, retention: float) -> None:
    """Give receipts to old runs that were stored without one, and to their messages, so that they go too."""
    async for run in ended_and_begun_before(store, time.time() - retention):
        assert run.ended
        key = record_key(run.id)
        if not (await receipts.find(store, [key]))[0]:
            # A later run may share a message, so its retention counts from now.
            now = time.time()
            until = now + messages.longest_wait(settings)
            keys = {messages.key_for(id_) for request in run.requests() for id_ in request.history}
            needed = [Receipt(message, kind=messages.KIND, since=now, needed_until=until) for message in keys]
            await _add_missing_receipts(store, [*needed, Receipt(key, kind=storage.KIND, since=run.ended.at)])
        await asyncio.sleep(_PAUSE_SECONDS)


async def _add_missing_receipts(store: Store, needed: list[Receipt]) -> None:
    for start in range(0, len(needed), _PAGE_SIZE):
        page = needed[start : start + _PAGE_SIZE]
        found = await receipts.find(store, [receipt.key for receipt in page])
        with suppress(ConflictError):
            await store.commit(*(new.save_change() for new, old in zip(page, found, strict=True) if not old))


def _lifetimes_in(settings: Settings) -> Lifetimes:
    lifetimes: Lifetimes = {
        storage.KIND: settings.runs.retention,
        messages.KIND: messages.lifetime(settings),
        signals.KIND: signals.lifetime(settings),
        shares.USAGE_KIND: shares.VISITORS_USAGE_SECONDS,
        **{f"memory/{name}": agent.memory_retention for name, agent in settings.agents.items()},
    }
    return {kind: seconds and float(seconds) for kind, seconds in lifetimes.items()}
