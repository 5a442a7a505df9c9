"""What the two stores do alike: group commits, wait on logs, sweep, and close in order."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress

from msgspec import Struct

from wispgate.core.errors import SetupError
from wispgate.store.base import (
    FORMAT,
    LAST_POSITION,
    Amend,
    Append,
    Change,
    ConflictError,
    Entry,
    OverLimitError,
    Put,
    Record,
    Store,
    StoreDownError,
)
from wispgate.store.batches import Batches
from wispgate.store.validation import validate
from wispgate.store.waiters import Waiters

SWEEP_SECONDS = 1.0
SWEEP_SIZE = 200
CAPACITY_SECONDS = 10.0

Outcome = list[int] | ConflictError | OverLimitError


class Commit(Struct, frozen=True):
    changes: Sequence[Change]
    durable: bool
    logs: list[str]
    """Those that it appends to."""


def refuse_newer_format(found: int, place: str) -> None:
    if found > FORMAT:
        raise SetupError(
            f"{place} holds data in format {found}, and this Wispgate reads up to format {FORMAT}. "
            "Upgrade Wispgate, or give it another store."
        )


class Engine(Store):
    def __init__(self) -> None:
        self._commits = Batches(self._apply_and_wake)
        self._waiters = Waiters()
        self._chores: list[asyncio.Task[None]] = []
        self._closing: asyncio.Task[None] | None = None
        self._capacity: int | None = None
        self._capacity_stale_at = 0.0
        self._repeat(self._sweep_all, every=SWEEP_SECONDS)

    @abstractmethod
    async def _apply(self, commits: list[Commit]) -> list[Outcome]:
        """Apply or refuse each commit in turn, as one transaction."""

    @abstractmethod
    async def _entries(self, log: str, after: int, limit: int) -> list[Entry]: ...

    @abstractmethod
    async def _sweep(self, limit: int) -> bool:
        """Remove a bounded part of what has expired, and say whether there may be more."""

    @abstractmethod
    async def _measure_capacity(self) -> int | None: ...

    @abstractmethod
    async def _disconnect(self) -> None: ...

    async def get(self, key: str) -> Record | None:
        return (await self.get_many([key]))[0]

    async def read(self, log: str, *, after: int = 0, limit: int = 1000, wait: float = 0) -> list[Entry]:
        if limit <= 0:
            return []
        after = min(max(after, 0), LAST_POSITION)  # a cursor may come from a client
        if wait <= 0:
            return await self._entries(log, after, limit)
        deadline = asyncio.get_running_loop().time() + wait
        with self._waiters.watch(log) as news:
            while not (entries := await self._entries(log, after, limit)):
                try:
                    async with asyncio.timeout_at(deadline):
                        await news.wait()
                except TimeoutError:
                    return await self._entries(log, after, limit)
                news.clear()
            return entries

    async def commit(self, *changes: Change, durable: bool = False) -> list[int]:
        validate(changes)
        size = 0
        logs = []
        for change in changes:
            if type(change) is Put or type(change) is Amend:
                size += len(change.value)
            elif type(change) is Append:
                size += len(change.value)
                logs.append(change.log)
        return await self._commits.submit(Commit(changes, durable, logs), size)

    async def capacity(self) -> int | None:
        if time.monotonic() >= self._capacity_stale_at:
            self._capacity = await self._measure_capacity()
            self._capacity_stale_at = time.monotonic() + CAPACITY_SECONDS
        return self._capacity

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        await self._commits.close()
        for chore in self._chores:
            chore.cancel()
        await asyncio.wait(self._chores)
        await self._disconnect()
        self._waiters.wake_all()

    async def _apply_and_wake(self, commits: list[Commit]) -> list[Outcome]:
        outcomes = await self._apply(commits)
        if self._waiters:
            self._waiters.wake(log for commit in commits for log in commit.logs)
        return outcomes

    async def _sweep_all(self) -> None:
        while await self._sweep(SWEEP_SIZE):
            await asyncio.sleep(0.005)  # lets other processes have the write lock

    def _repeat(self, chore: Callable[[], Coroutine[None, None, None]], *, every: float) -> None:
        """Do a chore in the background until the store closes, outages notwithstanding."""

        async def repeat() -> None:
            while not self._closing:
                with suppress(StoreDownError):
                    await chore()
                await asyncio.sleep(every)

        self._chores.append(asyncio.create_task(repeat()))
