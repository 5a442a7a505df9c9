"""The requests in this process that follow a run, with backpressure and cancellation on disconnect."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from wispgate.core.errors import GatewayError
from wispgate.core.stalls import StallTimer
from wispgate.runs.journal import cancellation
from wispgate.runs.journal.reader import is_gone, read_events
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.store import Store

T = TypeVar("T")

_MAX_LAG = 8


class ClientGoneError(Exception):
    """Every client that followed the run has left, or the run is to be cancelled."""


class Subscribers:
    """Connects one run's loop, if it is on this process, with the subscriptions to its events."""

    def __init__(self, store: Store, run_id: str) -> None:
        self.run_id = run_id
        self.journal: Journal | None = None
        """Set while the run is on this process."""
        self.is_abandoned = False
        """True once the last client has left before its reply was complete."""
        self.is_cancelled = False
        self._store = store
        self._subscriptions: set[Subscription] = set()
        self._interruptible: set[asyncio.Future[Any]] = set()
        self._progress = asyncio.Event()

    @property
    def has_subscribers(self) -> bool:
        return bool(self._subscriptions)

    @contextmanager
    def subscribe(self, after: int) -> Iterator["Subscription"]:
        """Follow the run from after its first `after` events. The last to leave early abandons the run."""
        subscription = Subscription(self, self._store, after)
        self._subscriptions.add(subscription)
        self.is_abandoned = False
        try:
            yield subscription
        finally:
            self._subscriptions.remove(subscription)
            self._progress.set()
            goes_on = subscription.is_satisfied or (self.journal and self.journal.run.is_background)
            if not (self._subscriptions or goes_on):
                self.is_abandoned = True
                self._interrupt()

    def attach(self, journal: Journal) -> None:
        """Serve events from memory, now that the run is on this process."""
        self.journal = journal
        journal.watch(self._notify)
        self.carry_on()

    def detach(self, journal: Journal, failure: GatewayError | None) -> None:
        """Go back to the store for events, passing on any `failure` that the journal couldn't record."""
        if self.journal is journal:
            self.journal = None
            for subscription in self._subscriptions:
                subscription.set_failure(failure)
        journal.watch(None)
        self._notify()

    def cancel(self) -> None:
        """Interrupt the run, because it is to be cancelled."""
        self.is_cancelled = True
        self._interrupt()

    def carry_on(self) -> None:
        """Let the run go on, whatever interrupted it before."""
        self.is_abandoned = False
        self.is_cancelled = False

    async def cancel_on_disconnect(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Do work that is useless without a client. Raises `ClientGoneError` if it is interrupted."""
        if self.is_abandoned or self.is_cancelled:
            raise ClientGoneError
        task = asyncio.create_task(StallTimer(work()))
        self._interruptible.add(task)
        try:
            return await task
        except asyncio.CancelledError:
            current = asyncio.current_task()
            if current and current.cancelling():
                raise
            raise ClientGoneError from None
        finally:
            self._interruptible.remove(task)

    async def apply_backpressure(self, event_count: int) -> None:
        """Hold the provider back while no client keeps up with the run's events."""
        while self._subscriptions and all(event_count - sub.seen > _MAX_LAG for sub in self._subscriptions):
            self._progress.clear()
            await self._progress.wait()

    def note_progress(self) -> None:
        self._progress.set()

    def _interrupt(self) -> None:
        for task in self._interruptible:
            task.cancel()

    def _notify(self) -> None:
        for subscription in self._subscriptions:
            subscription.notify()


class Subscription:
    """Reads a run's events in order: from memory while the run is on this process, else from the store."""

    def __init__(self, subscribers: Subscribers, store: Store, after: int) -> None:
        self.seen = after
        self.is_satisfied = False
        self._subscribers = subscribers
        self._store = store
        self._cursor = 0
        self._changed = asyncio.Event()
        self._failure: GatewayError | None = None

    async def next(self, timeout: float) -> list[ev.Event]:
        """Return the new events, waiting up to `timeout` seconds for some. It may return none earlier."""
        run_id = self._subscribers.run_id
        if journal := self._subscribers.journal:
            if len(journal.run.events) <= self.seen:
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(timeout):
                        await self._changed.wait()
            events = journal.run.events[self.seen :]
        elif self._failure:
            raise self._failure
        else:
            events, self._cursor = await read_events(
                self._store, run_id, seen=self.seen, cursor=self._cursor, wait=timeout
            )
            if not events and await is_gone(self._store, run_id):
                raise GatewayError.from_problem(cancellation.CANCELLED)  # Its user was erased.
        self.seen += len(events)
        self._subscribers.note_progress()
        return events

    def mark_satisfied(self) -> None:
        """Note that its client needs nothing more of the run, so that its leaving interrupts nothing."""
        self.is_satisfied = True

    def notify(self) -> None:
        self._changed.set()

    def set_failure(self, failure: GatewayError | None) -> None:
        self._failure = failure
