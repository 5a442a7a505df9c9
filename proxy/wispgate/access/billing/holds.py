"""Stores each reservation as a hold, and sees that it is settled exactly once: by whoever deletes it."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import msgspec
import structlog
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access.billing import meters
from wispgate.access.storage import user_index
from wispgate.core.background import BackgroundTasks
from wispgate.core.caller import Caller
from wispgate.core.ids import new_id
from wispgate.core.usage import Usage
from wispgate.core.usage_limits import NANO
from wispgate.store import Change, ConflictError, Delete, Put, Record, Store, StoreDownError
from wispgate.wire.chat.usage import encode_usage

INDEX = "holds"
_PAGE = 500
_RETRY_SECONDS = 0.5
_CLOSE_SECONDS = 3
# One user may have an eighth of the abandoned calls that a process drains.
_USER_SHARES = 8
_USER_ERASED = "Its user was erased during the call, so the most that it could cost is charged."
_PROCESS_DIED = "The gateway's process stopped during the call, so the most that it could cost is charged."

log = structlog.get_logger()


class Hold(Struct, frozen=True, array_like=True):
    """A reservation as it is stored, with all that another process would need to settle it."""

    key: str
    """`hold/PROCESS/NUMBER`, which is also its rank."""
    caller: Caller
    model: str
    run_id: str | None
    charges: list[meters.MeterCharge]
    worst_usage: Usage
    worst_cost: int | None

    def save_change(self, if_version: int | None = None) -> Put:
        erasable = user_index.index_entry(self.caller.user_id, self.caller.key_id, self.key)
        return Put(self.key, msgspec.json.encode(self), if_version, indexes={INDEX: self.key} | erasable)

    def release_changes(self) -> list[Change]:
        """Return the changes that free the reservation of a call that was never made."""
        return [charge.settle_change(0) for charge in self.charges]

    def settle_changes(self, usage: Usage, cost: int | None, **facts: Any) -> list[Change]:
        """Return the changes that charge the call and append its audit record."""
        changes: list[Change] = []
        for charge in self.charges:
            if charge.kind == "spend":
                changes.append(charge.settle_change(cost or 0))
            elif charge.kind == "parallel":
                changes.append(charge.settle_change(0))
            elif charge.kind == "tokens":
                # The input counted in the minute when the call began; the output counts in this one.
                current = meters.tokens(charge.account, time.time(), 0)
                if current.meter == charge.meter:
                    changes.append(charge.settle_change(usage.input + usage.output))
                else:
                    changes.append(current.settle_change(usage.output))
        record = audit.record(
            "model_call",
            self.caller,
            run_id=self.run_id,
            model=self.model,
            usage=encode_usage(usage),
            cost=None if cost is None else cost / NANO,
            **facts,
        )
        return [*changes, record]


Settlement = Callable[[Hold], list[Change]]
"""Returns the changes that settle a hold, whose charges may have changed since it was placed."""


class HoldKeeper:
    """Settles this process's holds, through outages of the store, and reaps those of dead processes.

    Each process renews a lease. The holds of one whose lease has expired are charged their worst case.
    """

    def __init__(self, store: Store, lease: float) -> None:
        self._store = store
        self._lease = lease
        self._process = new_id("process")
        self._numbers = count()
        self._open: set[str] = set()
        self._pending: dict[str, Settlement] = {}
        """Settlements that may not have reached the store."""
        self._wake = asyncio.Event()
        self._sweep_at: float | None = None
        """By the monotonic clock. None until `start`."""
        self._upkeep = BackgroundTasks()
        self._late_settlements = BackgroundTasks()
        self._draining = Counter[str]()
        """The abandoned calls being read to their end, by payer."""
        self._polling: set[str] = set()
        """The payers who have a call that waits for an earlier one to be settled."""
        self.is_closing = False

    def new_key(self) -> str:
        return f"hold/{self._process}/{next(self._numbers)}"

    async def place(self, hold: Hold, reserves: list[Change]) -> tuple[list[int], int]:
        """Store a hold and return the meters' totals and its version, or raise `OverLimitError`."""
        self._open.add(hold.key)
        try:
            *totals, version = await self._store.commit(*reserves, hold.save_change())
        except BaseException as error:
            self._open.remove(hold.key)
            if isinstance(error, asyncio.CancelledError | StoreDownError):
                self._retry_later(hold.key, Hold.release_changes)
            raise
        return totals, version

    async def settle(self, hold: Hold, version: int, settlement: Settlement) -> None:
        """Delete a hold and apply its settlement: now, or in the background if that is interrupted."""
        try:
            try:
                await self._store.commit(Delete(hold.key, version), *settlement(hold))
            except ConflictError:
                if not await _settle_stored(self._store, await self._store.get(hold.key), settlement):
                    log.warning("call already charged", cause="its lease ran out, or its user was erased")
        except StoreDownError:
            self._retry_later(hold.key, settlement)
        except asyncio.CancelledError:
            self._retry_later(hold.key, settlement)
            raise
        finally:
            self._open.remove(hold.key)

    async def abandon(
        self, hold: Hold, version: int, settle_later: Coroutine[None, None, None], is_awaitable: bool
    ) -> None:
        """See `Reservation.abandon`. `settle_later` must settle the hold even if `close` cancels it."""
        freed = [charge.settle_change(0) for charge in hold.charges if charge.kind == "parallel"]
        kept = [charge for charge in hold.charges if charge.kind != "parallel"]
        budgets = [charge for charge in kept if charge.kind == "spend" and charge.amount and is_awaitable]
        marks = [meters.abandoned(budget.account, time.time(), budget.amount) for budget in budgets]
        try:
            if freed or marks:
                save = replace(hold, charges=kept + marks).save_change(version)
                await self._store.commit(save, *freed, *(mark.reserve_change() for mark in marks))
        except (ConflictError, StoreDownError):
            pass  # Whether or not that was applied, settling goes by the stored hold.
        finally:
            self._late_settlements.start("settlement of an abandoned call", settle_later)

    @contextmanager
    def drain_slot(self, payer: str, limit: int) -> Iterator[bool]:
        """Take one of `limit` places for draining an abandoned call. Yields False if none is free."""
        if self._draining.total() >= limit or self._draining[payer] >= max(1, limit // _USER_SHARES):
            yield False
            return
        self._draining[payer] += 1
        try:
            yield True
        finally:
            self._draining -= Counter([payer])

    def begin_polling(self, payer: str) -> bool:
        """Take the payer's one place for a call that waits for a settlement. False if it is taken."""
        is_free = payer not in self._polling
        self._polling.add(payer)
        return is_free

    def end_polling(self, payer: str) -> None:
        self._polling.discard(payer)

    async def start(self) -> None:
        await self._renew_lease()
        self._schedule_sweep()
        self._upkeep.repeat("hold upkeep", self._wait_and_maintain, every=0)

    async def drain(self, seconds: float) -> None:
        """Wait up to `seconds` for the calls that are being settled in the background."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._late_settlements.wait()

    async def close(self) -> None:
        """Settle what is still open, and give up the lease."""
        self.is_closing = True
        await asyncio.sleep(0)  # A task that is cancelled before its first step would settle nothing.
        with suppress(TimeoutError, StoreDownError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await asyncio.gather(self._late_settlements.close(), self._upkeep.close())
                if self._sweep_at is None:
                    return
                # Calls that were cancelled a moment ago are still settling.
                while self._open:
                    await asyncio.sleep(0.01)
                await self._settle_pending()
                await self._store.commit(Delete(self._process))

    def _retry_later(self, key: str, settlement: Settlement) -> None:
        self._pending[key] = settlement
        self._wake.set()

    def _schedule_sweep(self) -> None:
        self._sweep_at = time.monotonic() + self._lease / 3

    async def _wait_and_maintain(self) -> None:
        """Wait for a pending settlement or the next sweep, then renew the lease and do what is due."""
        assert self._sweep_at is not None
        with suppress(TimeoutError):
            async with asyncio.timeout(self._sweep_at - time.monotonic()):
                await self._wake.wait()
        self._wake.clear()
        # Failures are handled here, since `repeat`'s pause after one could outlast a short lease.
        try:
            await self._settle_pending()
            if time.monotonic() < self._sweep_at:
                return
            await self._sweep()
        except StoreDownError:
            await asyncio.sleep(_RETRY_SECONDS)
            self._wake.set()
        except Exception:
            log.exception("holds not swept")
        # After an outage too: it ends everyone's lease, and the living need time to renew theirs.
        self._schedule_sweep()

    async def _renew_lease(self) -> None:
        await self._store.commit(Put(self._process, b"", expires_at=time.time() + self._lease))

    async def _settle_pending(self) -> None:
        pending = dict(self._pending)
        await self._renew_lease()  # Commits apply in order, so after this one, earlier holds can be seen.
        records = filter(None, await self._store.get_many(list(pending)))
        settlements = (_settle_stored(self._store, record, pending[record.key]) for record in records)
        await asyncio.gather(*settlements)
        for key in pending:
            del self._pending[key]

    async def _sweep(self) -> None:
        """Release this process's orphaned holds, and charge those of processes without a lease."""
        after = None
        while first := await self._store.scan(INDEX, after=after, limit=1):
            process = first[0].key.split("/")[1]
            after = f"hold/{process}/~"
            if process == self._process:
                async for record in self._scan_holds(process):
                    # A commit that timed out may have been applied long after.
                    if record.key not in self._open and record.key not in self._pending:
                        await _settle_stored(self._store, record, Hold.release_changes)
            elif not await self._store.get(process):
                async for record in self._scan_holds(process):
                    await _settle_stored(self._store, record, _dead_process_changes)

    async def _scan_holds(self, process: str) -> AsyncIterator[Record]:
        after = f"hold/{process}/"
        while page := await self._store.scan(INDEX, after=after, before=f"hold/{process}/~", limit=_PAGE):
            after = page[-1].key
            for record in page:
                yield record


async def settle_anonymously(store: Store, record: Record) -> None:
    """Charge the open call of a user who is being erased, since its own record would name them afterwards."""

    def settlement(hold: Hold) -> list[Change]:
        hold = replace(hold, caller=replace(hold.caller, user_id=None))
        return hold.settle_changes(hold.worst_usage, hold.worst_cost, error=_USER_ERASED)

    await _settle_stored(store, record, settlement)


async def _settle_stored(store: Store, record: Record | None, settlement: Settlement) -> bool:
    """Delete a stored hold and settle it. False if someone else has done so."""
    while record:
        hold = msgspec.json.decode(record.value, type=Hold)
        with suppress(ConflictError):
            await store.commit(Delete(record.key, record.version), *settlement(hold))
            return True
        record = await store.get(record.key)
    return False


def _dead_process_changes(hold: Hold) -> list[Change]:
    return hold.settle_changes(hold.worst_usage, hold.worst_cost, error=_PROCESS_DIED)
