"""The requests in this process that follow one run."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from wispgate.core.errors import GatewayError
from wispgate.core.stalls import Timed
from wispgate.runs.journal import cancellation
from wispgate.runs.journal.reader import is_gone, read_events
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.store import Store

T = TypeVar("T")

_MAX_LAG = 8


class DesertedError(Exception):
    """Every client that followed the run has left, or the run was asked to stop."""


class Audience:
    def __init__(self, store: Store, run_id: str) -> None:
        self.store, self.run_id = store, run_id
        self.journal: Journal | None = None
        """Set while the run is on this process."""
        self.deserted = self.is_stopped = False
        self._followers: set[Follower] = set()
        self._work: set[asyncio.Future[Any]] = set()
        self._moved = asyncio.Event()

    @property
    def is_followed(self) -> bool:
        return bool(self._followers)

    def attach(self, journal: Journal) -> None:
        self.journal, self.deserted, journal.on_change = journal, False, self._notify
        self.is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True
        self._drop_work()

    def detach(self, journal: Journal, failure: GatewayError | None) -> None:
        """A `failure` is one that the journal couldn't record, so only those here can learn of it."""
        if self.journal is journal:
            self.journal = None
            for follower in self._followers:
                follower.failure = failure
        journal.on_change = lambda: None
        self._notify()

    @contextmanager
    def follow(self, after: int) -> Iterator["Follower"]:
        follower = Follower(self, after)
        self._followers.add(follower)
        self.deserted = False
        try:
            yield follower
        finally:
            self._followers.remove(follower)
            self._moved.set()
            goes_on = follower.satisfied or (self.journal and self.journal.run.is_background)
            if not (self._followers or goes_on):
                self.deserted = True
                self._drop_work()

    async def while_present(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do work that is worth nothing once the client has left."""
        if self.deserted or self.is_stopped:
            raise DesertedError
        task = asyncio.create_task(Timed(work()))
        self._work.add(task)
        try:
            return await task
        except asyncio.CancelledError:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            raise DesertedError from None
        finally:
            self._work.remove(task)

    async def keep_pace(self, count: int) -> None:
        """Hold the provider back while no client keeps up with the run's `count` events."""
        while self._followers and all(count - each.seen > _MAX_LAG for each in self._followers):
            self._moved.clear()
            await self._moved.wait()

    def moved(self) -> None:
        self._moved.set()

    def _drop_work(self) -> None:
        for work in self._work:
            work.cancel()

    def _notify(self) -> None:
        for follower in self._followers:
            follower.news.set()


class Follower:
    """Reads a run's events in order: from memory while the run is here, else from the store."""

    def __init__(self, audience: Audience, after: int) -> None:
        self.seen = after
        self.news = asyncio.Event()
        self.failure: GatewayError | None = None
        self.satisfied = False
        """Set when it has its whole reply, so that its leaving stops nothing."""
        self._audience, self._cursor = audience, 0

    async def next(self, patience: float) -> list[ev.Event]:
        """All that is new. May give nothing, at the latest after `patience` seconds."""
        audience = self._audience
        if journal := audience.journal:
            if len(journal.run.events) <= self.seen:
                self.news.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(patience):
                        await self.news.wait()
            events = journal.run.events[self.seen :]
        elif self.failure:
            raise self.failure
        else:
            events, self._cursor = await read_events(
                audience.store, audience.run_id, seen=self.seen, cursor=self._cursor, wait=patience
            )
            if not events and await is_gone(audience.store, audience.run_id):
                raise GatewayError.of(cancellation.CANCELLED)  # Its user was erased.
        self.seen += len(events)
        audience.moved()
        return events
