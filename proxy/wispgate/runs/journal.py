"""Writes a run: the log of its events, and the record whose version fences its one writer."""

import asyncio
import time
from collections.abc import Callable, Sequence

import msgspec
from msgspec import Struct

from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.units import DAY
from wispgate.runs import due, listing, stops
from wispgate.runs import events as ev
from wispgate.runs.log import Batch, find_run, journal_key, record_key
from wispgate.runs.state import Run, Status
from wispgate.store import (
    Append,
    Change,
    Check,
    ConflictError,
    Delete,
    Put,
    Record,
    Settle,
    Store,
    StoreDownError,
    Trim,
)

_BATCH_SECONDS = 0.25
_STARTS_SOMETHING = ev.CallStarted | ev.CallCleared | ev.ApprovalRequested | ev.Parked


class _Lease(Struct, frozen=True):
    until: float = 0
    size: int = 0
    """The bytes that the run had stored by then."""


class LeaseLostError(GatewayError):
    def __init__(self) -> None:
        super().__init__(503, "run_interrupted", "The run was interrupted. Send the same request again.")


def bytes_meter(caller: Caller) -> str:
    return f"bytes/{int(time.time() // DAY)}/{caller.payer}"


def counting_bytes(caller: Caller, size: int) -> Settle:
    return Settle(bytes_meter(caller), 0, size, time.time() + DAY)


class Journal:
    """Writes one run. `Said` events count at once and are stored in batches; the rest count once stored."""

    def __init__(self, store: Store, settings: Settings, run: Run, record: Record | None = None) -> None:
        lease = msgspec.json.decode(record.value, type=_Lease) if record else _Lease()
        self.run, self.leased_until, self.size = run, lease.until, lease.size
        self.on_change: Callable[[], None] = lambda: None
        self.store, self.settings, self._version = store, settings, record.version if record else 0
        self._stored = len(run.events)
        self._lock = asyncio.Lock()
        self._broken: GatewayError | None = None

    @classmethod
    async def open(cls, store: Store, settings: Settings, run_id: str) -> "Journal | None":
        """Reads only. Of all who open a run at one version, the first to commit has it."""
        record = await store.get(record_key(run_id))
        run = await find_run(store, run_id) if record else None
        return cls(store, settings, run, record) if run else None

    @property
    def is_leased(self) -> bool:
        return time.time() < self.leased_until

    def say(self, said: ev.Said) -> None:
        if self._broken:
            raise self._broken
        self.run.apply(said)
        self.on_change()

    async def commit(self, *events: ev.Event, also: Sequence[Change] = (), durable: bool = False) -> None:
        """Raises `ConflictError` if a guard in `also` fails, and `LeaseLostError` if the fence does."""
        # Shielded: a commit that landed unnoticed would leave us behind our own fence.
        commit = asyncio.create_task(self._commit(events, also, durable))
        try:
            await asyncio.shield(commit)
        except asyncio.CancelledError:
            # Nobody is left to hear how it ends. If it breaks the journal, the next commit says so.
            commit.add_done_callback(lambda _: commit.cancelled() or commit.exception())
            raise

    def erasing(self) -> list[Change]:
        run_id = self.run.id
        whole_log = Trim(journal_key(run_id))
        return [Delete(record_key(run_id), self._version), whole_log, due.never(run_id), stops.done(run_id)]

    async def keep(self) -> None:
        """Store what was said and renew the lease, until cancelled or unable to."""
        while not self._broken:
            await asyncio.sleep(_BATCH_SECONDS)
            if self.run.status == "running" and (self._stored < len(self.run.events) or self._lease_is_old()):
                try:
                    await self.commit()
                except GatewayError:
                    return

    async def _commit(self, events: Sequence[ev.Event], also: Sequence[Change], durable: bool) -> None:
        async with self._lock:
            if self._broken:
                raise self._broken
            if not events and self.run.status != "running":
                return
            batch = Batch(self._stored, [*self.run.events[self._stored :], *events])
            leased_until, expires_at, (fence, *timer) = self._standing_after(events[-1] if events else None)
            changes = [fence, *timer, *also]
            if any(isinstance(event, _STARTS_SOMETHING) for event in events):
                changes.append(stops.unrequested(self.run.id))
            # Even an empty batch, when the lease is renewed: the log must last as long as the record.
            if batch.events or isinstance(fence, Put):
                entry = msgspec.json.encode(batch)
                size = len(entry) + sum(len(change.value) for change in also if isinstance(change, Put))
                changes.append(Append(journal_key(self.run.id), entry, expires_at))
                changes.append(counting_bytes(self.run.first.caller, size))
                self.size += size
            try:
                version, *_ = await self.store.commit(*changes, durable=durable)
            except ConflictError as conflict:
                if conflict.key == stops.key(self.run.id):
                    raise stops.StoppedError from None
                if conflict.key != record_key(self.run.id):
                    raise
                self._broken = LeaseLostError()
                raise self._broken from None
            except StoreDownError as error:
                # The commit may have landed, so only a fresh read of the journal can be trusted.
                self._broken = error
                raise
            self._version, self.leased_until = version or self._version, leased_until
            self._stored += len(batch.events)
            for event in events:
                self.run.apply(event)
            self.on_change()

    def _standing_after(self, last: ev.Event | None) -> tuple[float, float, list[Change]]:
        """The lease's end, the run's expiry, and the changes that say so, the fence first."""
        run_id, now, runs = self.run.id, time.time(), self.settings.runs
        leased_until, needed_until = now + runs.lease, now + 2 * runs.lease
        timer: list[Change] = []
        status: Status = "running"
        match last:
            case ev.Ended():
                status, leased_until, needed_until, timer = last.status, 0, now, [due.never(run_id)]
            case ev.Parked():
                status, leased_until, needed_until = "waiting", 0, min(wait.until for wait in last.waits)
                timer = [due.at(run_id, needed_until)]
            case ev.Asked() | ev.Resumed():
                timer = [due.at(run_id, leased_until)]
            case _ if not self._lease_is_old():
                return (
                    self.leased_until,
                    needed_until + runs.retention,
                    [Check(record_key(run_id), self._version)],
                )
        expires_at = needed_until + runs.retention
        lease = Put(
            record_key(run_id),
            msgspec.json.encode(_Lease(leased_until, self.size)),
            self._version,
            expires_at,
            listing.places(self.run, status),
        )
        return leased_until, expires_at, [lease, *timer]

    def _lease_is_old(self) -> bool:
        return self.leased_until - time.time() < self.settings.runs.lease * 2 / 3
