"""Writes a run's journal: the log of its events, and the record that holds its lease.

The record's version is a fencing token. Every commit checks it, so two processes can never both write a run.
The commit that takes the lease also sets a timer for its end, which is how a dead process's run is found.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from wispgate.config import Settings
from wispgate.core.background import repeat
from wispgate.core.errors import GatewayError, Problem, StoreDownError
from wispgate.runs.journal import cancellation, timers
from wispgate.runs.journal.reader import Batch, find_run, index_entries, journal_key, record_key
from wispgate.runs.journal.storage import RunAccount, daily_count_changes, require_run_fits
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run, Status
from wispgate.store import Append, Change, Check, ConflictError, Delete, Put, Record, Store, Trim

_FLUSH_SECONDS = 0.25
# A request to cancel the run stops these from being committed.
_STARTS_SOMETHING = ev.CallStarted | ev.CallCleared | ev.ApprovalRequested | ev.RunSuspended


class _Lease(Struct, frozen=True):
    until: float = 0
    size: int = 0
    """The bytes that the run had stored by then."""
    charged: int = 0
    """The size on the run's receipt."""


class LeaseLostError(GatewayError):
    """Another process has taken the run over, so this one may write no more."""

    def __init__(self) -> None:
        super().__init__(503, "run_interrupted", "The run was interrupted. Send the same request again.")


@dataclass(slots=True)
class _Proposal:
    """A request that is applied to its run in memory, but not stored yet."""

    event: ev.RequestReceived | ev.RunResumed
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
    """Writes one run. Deltas are applied at once and stored in batches; other events, only once stored."""

    def __init__(self, store: Store, settings: Settings, run: Run, record: Record | None = None) -> None:
        lease = msgspec.json.decode(record.value, type=_Lease) if record else _Lease()
        self.store: Store = store
        self.run: Run = run
        self.leased_until = lease.until
        self.size = lease.size
        self._settings = settings
        self._version = record.version if record else 0
        self._on_change: Callable[[], None] | None = None
        self._stored = len(run.events)
        self._lock = asyncio.Lock()
        self._broken: GatewayError | None = None
        self._proposal: _Proposal | None = None
        self._account = RunAccount(store, lease.charged)

    @classmethod
    async def open(cls, store: Store, settings: Settings, run_id: str) -> "Journal | None":
        """Read a run without taking its lease. Of all who open one version, the first to commit has it."""
        record = await store.get(record_key(run_id))
        run = await find_run(store, run_id) if record else None
        return cls(store, settings, run, record) if run else None

    @property
    def is_leased(self) -> bool:
        return time.time() < self.leased_until

    def reconfigure(self, settings: Settings) -> None:
        self._settings = settings

    def watch(self, on_change: Callable[[], None] | None) -> None:
        """Set, or clear, the one function that is called whenever the run has new events."""
        self._on_change = on_change

    def append_delta(self, delta: ev.OutputDelta) -> None:
        """Apply a delta now. The next commit stores it."""
        if self._broken:
            raise self._broken
        self._account.require_room()
        self._apply((delta,))

    async def commit(self, *events: ev.Event, also: Sequence[Change] = (), durable: bool = False) -> None:
        """Store the events and the changes in `also` atomically, then apply the events.

        Raises `ConflictError` if a guard in `also` fails, `LeaseLostError` if the fence does, and
        `RunCancelledError` if an event would start something in a run that is to be cancelled.
        """
        await _shielded(self._commit(events, also, durable))

    async def require_room(self, request: ev.RequestReceived, also: Sequence[Change]) -> None:
        """Raise what committing this request would raise for its size, without storing it."""
        entry = msgspec.json.encode(Batch(self._stored, [request]))
        require_run_fits(self.size + len(entry) + _bytes_in(also), self._settings.limits)
        bill = await self._account.bill(self.run, self._settings.limits, entry, also, request)
        await self._account.require_payable(bill, also)

    def propose(
        self, event: ev.RequestReceived | ev.RunResumed, also: Sequence[Change], on_stored: Callable[[], None]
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

    async def accept_proposal(self) -> None:
        """Store a proposed request now, unless it has been refused. Its outcome tells how that went."""
        with suppress(GatewayError):
            await _shielded(self._store_if_undecided())

    async def admit_model_call(self) -> None:
        """Store a proposed request, or else check for room. Runs just before each model call is sent."""
        if self._proposal:
            await _shielded(self._admit())
        else:
            self._account.require_room()

    def refuse_proposal(self, cause: GatewayError | None) -> None:
        """Refuse a proposed request that still has no outcome."""
        if self._proposal:
            self._proposal.resolve(cause or LeaseLostError())

    def erase_changes(self) -> list[Change]:
        run_id = self.run.id
        stored = (Delete(record_key(run_id), self._version), Trim(journal_key(run_id)))
        return [*stored, timers.cancel_change(run_id), cancellation.clear_change(run_id)]

    async def keep_alive(self) -> None:
        """Store buffered deltas and renew the lease, until cancelled."""
        await asyncio.sleep(_FLUSH_SECONDS)
        await repeat("lease renewal", self._flush, every=_FLUSH_SECONDS)

    async def _flush(self) -> None:
        is_due = self._stored < len(self.run.events) or self._needs_renewal()
        if is_due and self.run.status == "running":
            with suppress(GatewayError):  # The journal is broken, as the loop's next commit will find.
                await self.commit()

    async def _commit(self, events: Sequence[ev.Event], also: Sequence[Change], durable: bool) -> None:
        async with self._lock:
            if self._broken:
                raise self._broken
            if proposal := self._proposal:
                match events:
                    case [ev.RunEnded(status="failed", problem=Problem() as problem)] if problem.status < 500:
                        self.refuse_proposal(GatewayError.from_problem(problem))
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
        run = self.run
        limits = self._settings.limits
        batch = Batch(self._stored, [*run.events[self._stored :], *events])
        entry = msgspec.json.encode(batch) if batch.events or self._needs_renewal() else b""
        size = self.size + (len(entry) + _bytes_in(also) if entry else 0)
        if isinstance(last, ev.RequestReceived):
            require_run_fits(size, limits)
        bill = await self._account.bill(run, limits, entry, also, last)
        leased_until, needed_until, status, timer = self._lease_after(last)
        expires_at = needed_until + self._settings.runs.retention
        changes: list[Change] = [Check(record_key(run.id), self._version)]
        if timer or self._needs_renewal() or bill.charged != self._account.charged:
            lease = msgspec.json.encode(_Lease(leased_until, size, bill.charged))
            changes = [Put(record_key(run.id), lease, self._version, expires_at, index_entries(run, status))]
            changes += [*timer, *self._account.charge_changes(run, bill, needed_until, expires_at)]
            # Even an empty batch: the log must last as long as the record.
            entry = entry or msgspec.json.encode(batch)
        else:
            leased_until = self.leased_until
        changes += also
        if any(isinstance(event, _STARTS_SOMETHING) for event in events):
            changes.append(cancellation.guard_not_requested(run.id))
        if entry:
            append = Append(journal_key(run.id), entry, expires_at)
            changes.append(append)
            changes += daily_count_changes(self.store, limits, run.initial_request.caller, [append, *also])
        try:
            version = await self._account.commit(bill, changes, durable=durable)
        except ConflictError as conflict:
            if conflict.key == cancellation.key(run.id):
                raise cancellation.RunCancelledError from None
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
        if self._on_change:
            self._on_change()

    def _lease_after(self, last: ev.Event | None) -> tuple[float, float, Status, list[Change]]:
        """Return the lease's end, the start of the run's retention, its status, and its timer's change."""
        run_id = self.run.id
        now = time.time()
        lease = self._settings.runs.lease
        match last:
            case ev.RunEnded():
                return 0, now, last.status, [timers.cancel_change(run_id)]
            case ev.RunSuspended():
                until = min(wait.until for wait in last.waits)
                return 0, until, "waiting", [timers.schedule_change(run_id, until)]
            case ev.RequestReceived() | ev.RunResumed():
                return now + lease, now + 2 * lease, "running", [timers.schedule_change(run_id, now + lease)]
        return now + lease, now + 2 * lease, "running", []

    def _needs_renewal(self) -> bool:
        return self.leased_until - time.time() < self._settings.runs.lease * 2 / 3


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
