"""What the two stores do alike: group commits, read in steps, wait on logs, sweep, and close in order."""

import asyncio
import time
from abc import abstractmethod
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct

from wispgate.core.errors import SetupError, StoreDownError
from wispgate.store.base import (
    FORMAT,
    LAST_POSITION,
    NO_LIMIT,
    Amend,
    Append,
    Change,
    ConflictError,
    Entry,
    OverLimitError,
    Put,
    Record,
    Store,
    StoreFullError,
)
from wispgate.store.batches import Batches
from wispgate.store.validation import validate
from wispgate.store.waiters import Waiters

SWEEP_SECONDS = 1.0
SWEEP_SIZE = 200
CAPACITY_SECONDS = 10.0
STEP_ITEMS = 1000
STEP_BYTES = 4 * 2**20
"""One step of a read or a sweep ends with the value that reaches this."""

_CHANGE_BYTES = 1024
"""What a change weighs in a batch besides its value, so that many small ones fill it too."""
_MAX_BACKLOG = 128
"""Enough commits for a batch to be efficient. More would only make each one wait longer."""

T = TypeVar("T")

Outcome = list[int] | ConflictError | OverLimitError | StoreFullError


class Commit(Struct):
    changes: Sequence[Change]
    durable: bool
    logs: list[str]
    """Those that it appends to."""
    replication: asyncio.Task[StoreDownError | None] | None = None
    """Set by `_apply` if replicas have yet to acknowledge it. Gives their failure to."""


def within_budget(items: Iterable[T], size: Callable[[T], int], budget: int = STEP_BYTES) -> list[T]:
    """Take items up to and including the one that uses up the budget."""
    taken = []
    for item in items:
        taken.append(item)
        budget -= size(item)
        if budget <= 0:
            break
    return taken


def refuse_newer_format(found: int, place: str) -> None:
    if found > FORMAT:
        raise SetupError(
            f"{place} holds data in format {found}, and this Wispgate reads up to format {FORMAT}. "
            "Upgrade Wispgate, or give it another store."
        )


class Engine(Store):
    def __init__(self) -> None:
        self._commits = Batches(self._apply_and_wake)
        self._scrubs: Batches[None, list[str]] = Batches(self._scrub_for_all)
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
    async def _get_step(self, keys: Sequence[str], budget: int) -> list[Record | None]:
        """The first keys' records, up to and including the one that uses up `budget` bytes."""

    @abstractmethod
    async def _scan_step(
        self, index: str, after: str | None, before: str | None, limit: int, reverse: bool, budget: int
    ) -> tuple[list[Record], str]:
        """Records, bounded as in `_get_step`, and the last one's rank."""

    @abstractmethod
    async def _read_step(self, log: str, after: int, limit: int, budget: int) -> list[Entry]:
        """Entries, bounded as in `_get_step`."""

    @abstractmethod
    async def _scrub(self) -> list[str]:
        """Implements `scrub`, once what has expired is swept."""

    @abstractmethod
    async def _sweep(self, limit: int) -> bool:
        """Remove a bounded part of what has expired, and say whether there may be more."""

    @abstractmethod
    async def _measure_capacity(self) -> int | None: ...

    @abstractmethod
    async def _disconnect(self) -> None: ...

    async def get(self, key: str) -> Record | None:
        return (await self.get_many([key]))[0]

    async def get_many(self, keys: Sequence[str]) -> list[Record | None]:
        found: list[Record | None] = []
        while len(found) < len(keys):
            if found:
                await asyncio.sleep(0)  # SQLite's reads never give the loop away
            found += await self._get_step(keys[len(found) : len(found) + STEP_ITEMS], STEP_BYTES)
        return found

    async def scan(
        self,
        index: str,
        *,
        after: str | None = None,
        before: str | None = None,
        limit: int = 100,
        reverse: bool = False,
        max_bytes: int = NO_LIMIT,
    ) -> list[Record]:
        found: list[Record] = []
        while len(found) < limit and max_bytes > 0:
            if found:
                await asyncio.sleep(0)
            count = min(limit - len(found), STEP_ITEMS)
            records, rank = await self._scan_step(
                index, after, before, count, reverse, min(max_bytes, STEP_BYTES)
            )
            found += records
            size = sum(len(record.value) for record in records)
            if len(records) < count and size < STEP_BYTES:
                break
            max_bytes -= size
            if reverse:
                before = rank
            else:
                after = rank
        return found

    async def read(
        self, log: str, *, after: int = 0, limit: int = 1000, wait: float = 0, max_bytes: int = NO_LIMIT
    ) -> list[Entry]:
        if limit <= 0:
            return []
        after = min(max(after, 0), LAST_POSITION)  # a cursor may come from a client
        if wait <= 0:
            return await self._entries(log, after, limit, max_bytes)
        deadline = asyncio.get_running_loop().time() + wait
        with self._waiters.watch(log) as news:
            while not (entries := await self._entries(log, after, limit, max_bytes)):
                try:
                    async with asyncio.timeout_at(deadline):
                        await news.wait()
                except TimeoutError:
                    return await self._entries(log, after, limit, max_bytes)
                news.clear()
            return entries

    async def commit(self, *changes: Change, durable: bool = False) -> list[int]:
        validate(changes)
        size = _CHANGE_BYTES * len(changes)
        logs = []
        for change in changes:
            if type(change) is Put or type(change) is Amend:
                size += len(change.value)
            elif type(change) is Append:
                size += len(change.value)
                logs.append(change.log)
        commit = Commit(changes, durable, logs)
        results = await self._commits.submit(commit, size)
        if commit.replication and (failure := await asyncio.shield(commit.replication)):
            raise failure
        return results

    async def scrub(self) -> list[str]:
        return await self._scrubs.submit(None)

    async def capacity(self) -> int | None:
        if time.monotonic() >= self._capacity_stale_at:
            self._capacity = await self._measure_capacity()
            self._capacity_stale_at = time.monotonic() + CAPACITY_SECONDS
        return self._capacity

    def is_behind(self) -> bool:
        return self._commits.backlog >= _MAX_BACKLOG

    async def close(self) -> None:
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    async def _close(self) -> None:
        await self._scrubs.close()
        await self._commits.close()
        for chore in self._chores:
            chore.cancel()
        await asyncio.wait(self._chores)
        await self._disconnect()
        self._waiters.wake_all()

    async def _entries(self, log: str, after: int, limit: int, max_bytes: int) -> list[Entry]:
        found: list[Entry] = []
        while len(found) < limit and max_bytes > 0:
            if found:
                await asyncio.sleep(0)
            count = min(limit - len(found), STEP_ITEMS)
            entries = await self._read_step(log, after, count, min(max_bytes, STEP_BYTES))
            found += entries
            size = sum(len(entry.value) for entry in entries)
            if len(entries) < count and size < STEP_BYTES:
                break
            max_bytes -= size
            after = entries[-1].position
        return found

    async def _scrub_for_all(self, askers: list[None]) -> list[list[str]]:
        """One pass serves all who asked before it began."""
        await self._sweep_all()
        return [await self._scrub()] * len(askers)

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
