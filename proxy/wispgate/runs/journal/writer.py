"""Writes a run: the log of its events, and the record whose version fences its one writer."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from wispgate.config import Settings
from wispgate.core.errors import GatewayError, Problem
from wispgate.runs.journal import cancellation, index, timers
from wispgate.runs.journal.reader import Batch, find_run, journal_key, record_key
from wispgate.runs.journal.storage import RunAccount, counting_today, require_run_fits
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run, Status
from wispgate.store import (
    Append,
    Change,
    Check,
    ConflictError,
    Delete,
    Put,
    Record,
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
    charged: int = 0
    """The size on the run's receipt."""


class LeaseLostError(GatewayError):
    def __init__(self) -> None:
        super().__init__(503, "run_interrupted", "The run was interrupted. Send the same request again.")


@dataclass(slots=True)
class _Proposal:
    """A request that its run has taken in, but that is not stored yet."""

    event: ev.Asked | ev.Resumed
    also: list[Change]
    on_stored: Callable[[], None]
    outcome: asyncio.Future[bool]

    def resolve(self, outcome: bool | GatewayError) -> None:
        if self.outcome.done():
            return
        if isinstance(outcome, GatewayError):
            self.outcome.set_exception(outcome)
        else:
            self.outcome.set_result(outcome)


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
        self._proposal: _Proposal | None = None
        self._account = RunAccount(store, settings, lease.charged)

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
        self._account.require_room()
        self.run.apply(said)
        self.on_change()

    async def commit(self, *events: ev.Event, also: Sequence[Change] = (), durable: bool = False) -> None:
        """Raises `ConflictError` if a guard in `also` fails, and `LeaseLostError` if the fence does."""
        await _shielded(self._commit(events, also, durable))

    async def require_room(self, asked: ev.Asked, also: Sequence[Change]) -> None:
        """Raise what committing this request would raise for its size, without storing it."""
        entry = msgspec.json.encode(Batch(self._stored, [asked]))
        require_run_fits(self.size + len(entry) + _bytes_in(also), self.settings.limits)
        await self._account.require_payable(await self._account.bill(self.run, entry, also, asked), also)

    def propose(
        self, event: ev.Asked | ev.Resumed, also: Sequence[Change], on_stored: Callable[[], None]
    ) -> asyncio.Future[bool]:
        """Apply a request in memory only. It is stored once its first model call is admitted, or never.

        The result says whether it was stored, or another writer came first. It raises a refusal.
        """
        outcome = asyncio.get_running_loop().create_future()
        self._proposal = _Proposal(event, list(also), on_stored, outcome)
        self.run.apply(event)
        return outcome

    @property
    def is_proposed(self) -> bool:
        """True from `propose` until the request is stored."""
        return self._proposal is not None

    async def store_early(self) -> None:
        """Store a proposed request now, unless it has been refused. Its outcome tells how that went."""
        with suppress(GatewayError):
            await _shielded(self._store_if_undecided())

    async def admit(self) -> None:
        """Call when a model call has passed its limits, before it is sent. Stores a proposed request."""
        if self._proposal:
            await _shielded(self._admit())
        else:
            self._account.require_room()

    def withdraw(self, cause: GatewayError | None) -> None:
        """Refuse a proposed request that still has no outcome."""
        if self._proposal:
            self._proposal.resolve(cause or LeaseLostError())

    def erasing(self) -> list[Change]:
        run_id = self.run.id
        whole_log = Trim(journal_key(run_id))
        return [
            Delete(record_key(run_id), self._version),
            whole_log,
            timers.never(run_id),
            cancellation.done(run_id),
        ]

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
            if proposal := self._proposal:
                match events:
                    case [ev.Ended(status="failed", problem=Problem() as problem)] if problem.status < 500:
                        self.withdraw(GatewayError.of(problem))
                        return
                    case [] | [ev.Tainted()]:  # These can come before the first model call.
                        proposal.also += also
                        self._apply(events)
                        return
                await self._store_proposal(proposal)
            if events or self.run.status == "running":
                await self._write(events, also, events[-1] if events else None, durable)

    async def _admit(self) -> None:
        async with self._lock:
            if self._broken:
                raise self._broken
            if self._proposal:
                await self._store_proposal(self._proposal)

    async def _store_if_undecided(self) -> None:
        async with self._lock:
            if self._proposal and not self._proposal.outcome.done():
                await self._store_proposal(self._proposal)

    async def _store_proposal(self, proposal: _Proposal) -> None:
        try:
            await self._write((), proposal.also, proposal.event, durable=False)
        except (LeaseLostError, ConflictError):
            proposal.resolve(False)
        except GatewayError as error:
            proposal.resolve(error)
        else:
            self._proposal = None
            proposal.on_stored()
            proposal.resolve(True)
            return
        # The request has been told why. All that is left is to stop the loop.
        self._broken = LeaseLostError()
        raise self._broken

    async def _write(
        self, events: Sequence[ev.Event], also: Sequence[Change], last: ev.Event | None, durable: bool
    ) -> None:
        """Store what is still in memory, then `events`. `last` is the event that sets the run's status."""
        run, store = self.run, self.store
        batch = Batch(self._stored, [*run.events[self._stored :], *events])
        entry = msgspec.json.encode(batch) if batch.events or self._lease_is_old() else b""
        size = self.size + (len(entry) + _bytes_in(also) if entry else 0)
        if isinstance(last, ev.Asked):
            require_run_fits(size, self.settings.limits)
        bill = await self._account.bill(run, entry, also, last)
        leased_until, needed_until, status, timer = self._standing_after(last)
        expires_at = needed_until + self.settings.runs.retention
        changes: list[Change] = [Check(record_key(run.id), self._version)]
        if timer or self._lease_is_old() or bill.charged != self._account.charged:
            lease = msgspec.json.encode(_Lease(leased_until, size, bill.charged))
            changes = [Put(record_key(run.id), lease, self._version, expires_at, index.places(run, status))]
            changes += [*timer, *self._account.charging(run, bill, needed_until, expires_at)]
            # Even an empty batch: the log must last as long as the record.
            entry = entry or msgspec.json.encode(batch)
        else:
            leased_until = self.leased_until
        changes += also
        if any(isinstance(event, _STARTS_SOMETHING) for event in events):
            changes.append(cancellation.unrequested(run.id))
        if entry:
            changes.append(Append(journal_key(run.id), entry, expires_at))
            changes += counting_today(store, self.settings.limits, run.first.caller, [changes[-1], *also])
        try:
            version = await self._account.commit(bill, changes, durable=durable)
        except ConflictError as conflict:
            if conflict.key == cancellation.key(run.id):
                raise cancellation.StoppedError from None
            if conflict.key != record_key(run.id):
                raise
            self._broken = LeaseLostError()
            raise self._broken from None
        except StoreDownError as error:
            # The commit may have landed, so only a fresh read of the journal can be trusted.
            self._broken = error
            raise
        self._version = version or self._version
        self.leased_until = leased_until
        self.size = size
        self._stored += len(batch.events)
        self._apply(events)

    def _apply(self, events: Sequence[ev.Event]) -> None:
        for event in events:
            self.run.apply(event)
        self.on_change()

    def _standing_after(self, last: ev.Event | None) -> tuple[float, float, Status, list[Change]]:
        """Return the lease's end, the start of the run's retention, its status, and its timer's change."""
        run_id, now, lease = self.run.id, time.time(), self.settings.runs.lease
        match last:
            case ev.Ended():
                return 0, now, last.status, [timers.never(run_id)]
            case ev.Parked():
                until = min(wait.until for wait in last.waits)
                return 0, until, "waiting", [timers.at(run_id, until)]
            case ev.Asked() | ev.Resumed():
                return now + lease, now + 2 * lease, "running", [timers.at(run_id, now + lease)]
        return now + lease, now + 2 * lease, "running", []

    def _lease_is_old(self) -> bool:
        return self.leased_until - time.time() < self.settings.runs.lease * 2 / 3


async def _shielded(work: Coroutine[None, None, None]) -> None:
    """Finish a commit even if its caller is cancelled: one that landed unnoticed would fence us out."""
    task = asyncio.create_task(work)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        # Nobody is left to hear how it ends. If it breaks the journal, the next commit says so.
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        raise


def _bytes_in(changes: Sequence[Change]) -> int:
    return sum(len(change.value) for change in changes if type(change) is Put)
