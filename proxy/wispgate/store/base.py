"""The store's contract, and the part of it that every backend shares. `changes.py` has its vocabulary."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self, TypeVar

from msgspec import Struct

from wispgate.core.background import BackgroundTasks
from wispgate.core.errors import SetupError, StoreDownError
from wispgate.store.batches import Batcher
from wispgate.store.changes import (
    LAST_POSITION,
    NO_LIMIT,
    Amend,
    Append,
    Change,
    ConflictError,
    Entry,
    OverLimitError,
    Put,
    Reading,
    Record,
    StoreFullError,
    validate,
)

FORMAT = 1
"""The format version of all stored data. A store that holds a newer one is refused."""

SWEEP_SECONDS = 1.0
SWEEP_SIZE = 200
CAPACITY_SECONDS = 10.0
STEP_ITEMS = 1000
STEP_BYTES = 4 * 2**20
"""One step of a read or a sweep ends with the value that reaches this many bytes."""

_CHANGE_BYTES = 1024
"""The size that a change counts for in a batch besides its value, so that many small ones fill it too."""
_MAX_BACKLOG = 128
"""Enough commits for a batch to be efficient. More would only make each one wait longer."""

T = TypeVar("T")

Outcome = list[int] | ConflictError | OverLimitError | StoreFullError


class Commit(Struct):
    """One call of `Store.commit`, on its way to the backend."""

    changes: Sequence[Change]
    durable: bool
    logs: list[str]
    """The logs that it appends to."""
    replication: asyncio.Task[StoreDownError | None] | None = None
    """`_apply` sets this if replicas have yet to acknowledge the commit. It returns their failure."""


class Store(ABC):
    """Transactional storage that several processes may share. Expired data is absent from every read.

    A read of more than 1,000 items or 4 MiB is made in steps, so that it blocks nobody else. It may then see
    commits that were made between the steps.

    A backend implements the abstract methods, which raise `StoreDownError` when the database fails. If other
    processes can write its data, it calls `_waiters.wake` when they append to a log, from one of `_tasks`.
    """

    def __init__(self) -> None:
        self._commits = Batcher(self._apply_and_wake)
        self._scrubs: Batcher[None, list[str]] = Batcher(self._scrub_batch)
        self._waiters = LogWaiters()
        self._tasks = BackgroundTasks()
        self._closing: asyncio.Task[None] | None = None
        self._capacity: int | None = None
        self._capacity_stale_at = 0.0
        self._tasks.repeat("store sweep", self._sweep_all, every=SWEEP_SECONDS)

    @classmethod
    @abstractmethod
    async def open(cls, url: str, data_dir: Path) -> Self:
        """Connect, create the schema and call `refuse_newer_format`. Raises `SetupError` with the fix."""

    async def get(self, key: str) -> Record | None:
        return (await self.get_many([key]))[0]

    async def get_many(self, keys: Sequence[str]) -> list[Record | None]:
        found: list[Record | None] = []
        while len(found) < len(keys):
            if found:
                await asyncio.sleep(0)  # SQLite's reads never yield to the event loop.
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
        """Return the records that an index ranks strictly between `after` and `before`.

        The result ends at `limit`, or with the record whose value brings the total to `max_bytes`. If it
        reaches neither, there are no more.
        """
        found: list[Record] = []
        while len(found) < limit and max_bytes > 0:
            if found:
                await asyncio.sleep(0)
            count = min(limit - len(found), STEP_ITEMS)
            budget = min(max_bytes, STEP_BYTES)
            records, rank = await self._scan_step(index, after, before, count, reverse, budget)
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
        """Return entries past a position, limited as in `scan`. If none exist, wait up to `wait` seconds."""
        if limit <= 0:
            return []
        after = min(max(after, 0), LAST_POSITION)  # a cursor may come from a client
        if wait <= 0:
            return await self._read_entries(log, after, limit, max_bytes)
        deadline = asyncio.get_running_loop().time() + wait
        with self._waiters.watch(log) as appended:
            while not (entries := await self._read_entries(log, after, limit, max_bytes)):
                try:
                    async with asyncio.timeout_at(deadline):
                        await appended.wait()
                except TimeoutError:
                    return await self._read_entries(log, after, limit, max_bytes)
                appended.clear()
            return entries

    @abstractmethod
    async def readings(self, meters: Sequence[str]) -> list[Reading]: ...

    async def commit(self, *changes: Change, durable: bool = False) -> list[int]:
        """Apply all of the changes or none, and return each one's result (0 where it has none).

        Guards and limits are tested against the state before the commit, so a commit names each record
        and meter once; that, or a negative amount, is a `ValueError`. Commits apply in the order they were
        made, even if the caller is cancelled meanwhile. All survive the death of this process; a `durable`
        one survives a power cut too (on Redis, given `appendfsync always`), and a failover: it returns once
        the store's replicas have it and all before it, and raises `NotReplicatedError` if they don't in time.
        """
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

    @abstractmethod
    async def require_replicas(self) -> None:
        """Raise `NotReplicatedError` unless the replicas are keeping up. Without replicas it costs nothing.

        Call it before a durable commit that should rather be skipped than applied and reported as failed.
        """

    async def scrub(self) -> list[str]:
        """Remove from the store's files every trace of what has been deleted, replaced or has expired.

        It takes time in proportion to the store's size, and other work goes on meanwhile. Returns a sentence
        for each place that it couldn't reach.
        """
        return await self._scrubs.submit(None)

    @abstractmethod
    async def has_room(self) -> bool:
        """Return False when the store is nearly full. Raises `StoreDownError` if it doesn't answer."""

    async def capacity(self) -> int | None:
        """Return the bytes that the store can hold in all, used or not, or None if that is unknown.

        It is measured at most once in a few seconds, so every request may ask.
        """
        if time.monotonic() >= self._capacity_stale_at:
            self._capacity = await self._measure_capacity()
            self._capacity_stale_at = time.monotonic() + CAPACITY_SECONDS
        return self._capacity

    def is_behind(self) -> bool:
        """True if so many of this process's commits are pending that new work should wait (backpressure)."""
        return self._commits.backlog >= _MAX_BACKLOG

    @abstractmethod
    def footprint(self, changes: Sequence[Change]) -> int:
        """Estimate the bytes that these changes take in this store, with their keys, indexes and overhead.

        It is the sum over the records and entries written, and ignores what they replace. Removals and
        meters count as nothing, and so does the fixed cost of a new log or index (under 1 KiB).
        """

    async def close(self) -> None:
        """Finish the pending commits, then disconnect."""
        self._closing = self._closing or asyncio.create_task(self._close())
        await asyncio.shield(self._closing)

    @abstractmethod
    async def _apply(self, commits: list[Commit]) -> list[Outcome]:
        """Apply or refuse each commit in turn, as one transaction."""

    @abstractmethod
    async def _get_step(self, keys: Sequence[str], budget: int) -> list[Record | None]:
        """Return the first keys' records, up to and including the one that uses up `budget` bytes."""

    @abstractmethod
    async def _scan_step(
        self, index: str, after: str | None, before: str | None, limit: int, reverse: bool, budget: int
    ) -> tuple[list[Record], str]:
        """Return part of a `scan`, bounded as in `_get_step`, and the last record's rank."""

    @abstractmethod
    async def _read_step(self, log: str, after: int, limit: int, budget: int) -> list[Entry]:
        """Return part of a log, bounded as in `_get_step`."""

    @abstractmethod
    async def _scrub(self) -> list[str]:
        """Implement `scrub`. Expired data has already been swept."""

    @abstractmethod
    async def _sweep(self, limit: int) -> bool:
        """Remove a bounded amount of expired data, and return whether there may be more."""

    @abstractmethod
    async def _measure_capacity(self) -> int | None:
        """Implement `capacity`, which caches the result."""

    @abstractmethod
    async def _disconnect(self) -> None:
        """Release the connections. Commits have finished, and `_tasks` is closed."""

    async def _close(self) -> None:
        await self._scrubs.close()
        await self._commits.close()
        await self._tasks.close()
        await self._disconnect()
        self._waiters.wake_all()

    async def _read_entries(self, log: str, after: int, limit: int, max_bytes: int) -> list[Entry]:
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

    async def _scrub_batch(self, requests: list[None]) -> list[list[str]]:
        """Scrub once for everyone who asked before this pass began."""
        await self._sweep_all()
        return [await self._scrub()] * len(requests)

    async def _apply_and_wake(self, commits: list[Commit]) -> list[Outcome]:
        outcomes = await self._apply(commits)
        if self._waiters:
            self._waiters.wake(log for commit in commits for log in commit.logs)
        return outcomes

    async def _sweep_all(self) -> None:
        while await self._sweep(SWEEP_SIZE):
            await asyncio.sleep(0.005)  # lets other processes have the write lock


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
    """Raise `SetupError` if the store at `place` was written by a newer release."""
    if found > FORMAT:
        raise SetupError(
            f"{place} holds data in format {found}, and this Wispgate reads up to format {FORMAT}. "
            "Upgrade Wispgate, or give it another store."
        )


class LogWaiters:
    """Tracks the readers that are waiting for a log to grow."""

    def __init__(self) -> None:
        self._by_log: dict[str, set[asyncio.Event]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_log)

    @contextmanager
    def watch(self, log: str) -> Iterator[asyncio.Event]:
        """Yield an event that is set when the log may have grown. Enter before reading, or miss an append."""
        event = asyncio.Event()
        watchers = self._by_log.setdefault(log, set())
        watchers.add(event)
        try:
            yield event
        finally:
            watchers.remove(event)
            if not watchers:
                del self._by_log[log]

    def wake(self, logs: Iterable[str]) -> None:
        for log in logs:
            for event in self._by_log.get(log, ()):
                event.set()

    def wake_all(self) -> None:
        self.wake(self._by_log)
