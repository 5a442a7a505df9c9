"""Sees to it that every hold is settled: this process's own, and those of processes that died."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import contextmanager, suppress
from itertools import count

import structlog

from wispgate.access.holds import INDEX, Hold, Settlement, close
from wispgate.core.ids import new_id
from wispgate.store import Change, ConflictError, Delete, Put, Record, Store, StoreDownError

_PAGE = 500
_RETRY_SECONDS = 0.5
# One user may have an eighth of the abandoned calls that a process reads.
_USER_SHARES = 8
_DIED = "The gateway's process stopped during the call, so the most that it could cost is charged."

log = structlog.get_logger()


class Holder:
    def __init__(self, store: Store, lease: float) -> None:
        self._store, self._lease = store, lease
        self._process, self._numbers = new_id("process"), count()
        self._open: set[str] = set()
        self._owed: dict[str, Settlement] = {}
        """Settlements that may not have reached the store."""
        self._wake = asyncio.Event()
        self._keeper: asyncio.Task[None] | None = None
        self._background: set[asyncio.Task[None]] = set()
        self._abandoned = Counter[str]()
        """The abandoned calls being read to their end, by payer."""
        self.waiting: set[str] = set()
        """The payers who have a call that waits for an earlier one to be settled."""
        self.is_closing = False

    def new_key(self) -> str:
        return f"hold/{self._process}/{next(self._numbers)}"

    async def place(self, hold: Hold, reserves: list[Change]) -> tuple[list[int], int]:
        """The meters' totals and the hold's version. Raises `OverLimitError`."""
        self._open.add(hold.key)
        try:
            *totals, version = await self._store.commit(*reserves, hold.placing())
        except BaseException as error:
            self._open.remove(hold.key)
            if isinstance(error, asyncio.CancelledError | StoreDownError):
                self._owe(hold.key, Hold.releasing)
            raise
        return totals, version

    async def settle(self, hold: Hold, version: int, settling: Settlement) -> None:
        try:
            try:
                await self._store.commit(Delete(hold.key, version), *settling(hold))
            except ConflictError:
                if not await close(self._store, await self._store.get(hold.key), settling):
                    log.warning("call already charged", cause="its lease ran out, or its user was erased")
        except StoreDownError:
            self._owe(hold.key, settling)
        except asyncio.CancelledError:
            self._owe(hold.key, settling)
            raise
        finally:
            self._open.remove(hold.key)

    def settle_in_background(self, settling: Coroutine[None, None, None]) -> None:
        """Runs a coroutine that settles a hold, which it must also do when `close` cancels it."""
        self._background.add(task := asyncio.create_task(settling))
        task.add_done_callback(self._background.discard)

    @contextmanager
    def reading_slot(self, payer: str, limit: int) -> Iterator[bool]:
        """Takes one of `limit` places for reading an abandoned call. Gives False if none is free."""
        if self._abandoned.total() >= limit or self._abandoned[payer] >= max(1, limit // _USER_SHARES):
            yield False
            return
        self._abandoned[payer] += 1
        try:
            yield True
        finally:
            self._abandoned -= Counter([payer])

    async def drain(self, seconds: float) -> None:
        """Waits for the calls that are being settled in the background."""
        if self._background:
            await asyncio.wait(self._background, timeout=seconds)

    async def start(self) -> None:
        await self._renew()
        self._keeper = asyncio.create_task(self._keep())

    async def close(self) -> None:
        self.is_closing = True
        await asyncio.sleep(0)  # A task that is cancelled before its first step would settle nothing.
        for task in self._background:
            task.cancel()
        if self._keeper is None:
            return
        self._keeper.cancel()
        # Calls that were cancelled a moment ago are still settling.
        with suppress(TimeoutError, StoreDownError):
            async with asyncio.timeout(3):
                while self._open:
                    await asyncio.sleep(0.01)
                await self._pay()
                await self._store.commit(Delete(self._process))

    def _owe(self, key: str, settling: Settlement) -> None:
        self._owed[key] = settling
        self._wake.set()

    async def _keep(self) -> None:
        sweep_at = time.monotonic() + self._lease / 3
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(sweep_at - time.monotonic()):
                    await self._wake.wait()
            self._wake.clear()
            try:
                await self._pay()
                if time.monotonic() >= sweep_at:
                    await self._sweep()
                    sweep_at = time.monotonic() + self._lease / 3
            except StoreDownError:
                await asyncio.sleep(_RETRY_SECONDS)
                # An outage ends everyone's lease. The living get time to renew theirs.
                sweep_at = time.monotonic() + self._lease / 3
                self._wake.set()
            except Exception:
                # The lease must go on being renewed, or this process's calls would be taken for dead.
                log.exception("holds not swept")
                sweep_at = time.monotonic() + self._lease / 3

    async def _renew(self) -> None:
        await self._store.commit(Put(self._process, b"", expires_at=time.time() + self._lease))

    async def _pay(self) -> None:
        owed = dict(self._owed)
        await self._renew()  # Commits apply in order, so after this one, earlier holds can be seen.
        records = await self._store.get_many(list(owed))
        await asyncio.gather(*(close(self._store, record, owed[record.key]) for record in records if record))
        for key in owed:
            del self._owed[key]

    async def _sweep(self) -> None:
        after = None
        while first := await self._store.scan(INDEX, after=after, limit=1):
            process = first[0].key.split("/")[1]
            after = f"hold/{process}/~"
            if process == self._process:
                async for record in self._holds_of(process):
                    # A commit that timed out may have been applied long after.
                    if record.key not in self._open and record.key not in self._owed:
                        await close(self._store, record, Hold.releasing)
            elif not await self._store.get(process):
                async for record in self._holds_of(process):
                    await close(self._store, record, _settling_dead)

    async def _holds_of(self, process: str) -> AsyncIterator[Record]:
        after = f"hold/{process}/"
        while page := await self._store.scan(INDEX, after=after, before=f"hold/{process}/~", limit=_PAGE):
            after = page[-1].key
            for record in page:
                yield record


def _settling_dead(hold: Hold) -> list[Change]:
    return hold.settling(hold.worst, hold.worst_cost, error=_DIED)
