"""Runs each of this process's runs in a task of its own, and sweeps the store for runs that are due."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

import structlog

from wispgate import telemetry
from wispgate.config import Settings
from wispgate.core.background import BackgroundTasks, repeat
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.messages import Message
from wispgate.runs.engine.loop import Loop
from wispgate.runs.engine.model_step import RunDeps
from wispgate.runs.engine.subscribers import Subscribers
from wispgate.runs.journal import cancellation, timers
from wispgate.runs.journal.writer import Journal, LeaseLostError
from wispgate.runs.state import events as ev
from wispgate.store import Change, ConflictError, Record, Store, StoreDownError

_SWEEP_SECONDS = 0.5
_SWEEP_PAGE = 50

log = structlog.get_logger()


class Scheduler:
    """Takes runs' leases and starts their loops. It needs a `reconfigure` before its first run."""

    _deps: RunDeps

    def __init__(self, store: Store) -> None:
        self.store: Store = store
        self._subscribers: WeakValueDictionary[str, Subscribers] = WeakValueDictionary()
        self._background = BackgroundTasks()
        self._running: dict[asyncio.Task[None], Subscribers] = {}
        self._sweeper: asyncio.Task[None] | None = None
        self._woken = asyncio.Event()
        self._own_run_ids: set[str] | None = None

    def reconfigure(self, deps: RunDeps) -> None:
        """Swap in a new config. Runs under way use it from their next step, so a tightened policy holds."""
        self._deps = deps

    @property
    def settings(self) -> Settings:
        return self._deps.settings

    def subscribers(self, run_id: str) -> Subscribers:
        if (subscribers := self._subscribers.get(run_id)) is None:
            subscribers = self._subscribers[run_id] = Subscribers(self.store, run_id)
        return subscribers

    async def open(self, run_id: str) -> Journal | None:
        return await Journal.open(self.store, self.settings, run_id)

    async def claim(
        self,
        journal: Journal,
        event: ev.RequestReceived | ev.RunResumed,
        also: Sequence[Change] = (),
        history: list[Message] | None = None,
    ) -> bool:
        """Take the lease and drive the run. Return False if someone else got there first."""
        try:
            await journal.commit(event, also=also)
        except (LeaseLostError, ConflictError):
            return False
        subscribers = self.subscribers(journal.run.id)
        subscribers.attach(journal)
        self._start_loop(journal, subscribers, history)
        return True

    async def propose(
        self,
        journal: Journal,
        event: ev.RequestReceived | ev.RunResumed,
        also: Sequence[Change] = (),
        history: list[Message] | None = None,
    ) -> bool:
        """Do as `claim` does, but if the run's next model call is refused, raise that and store nothing."""
        subscribers = self.subscribers(journal.run.id)
        subscribers.carry_on()
        is_stored = journal.propose(event, also, on_stored=lambda: subscribers.attach(journal))
        self._start_loop(journal, subscribers, history)
        return await is_stored

    async def resume(self, run_id: str, hold_until: float, caller: Caller | None = None) -> None:
        """Resume a run for a repeated request: one that failed or was left, or one that waits."""
        journal = await self.open(run_id)
        if journal and not (journal.run.is_final or journal.is_leased or journal.run.awaits_client_results):
            take_lease = self.propose if caller and not journal.run.open_calls else self.claim
            await take_lease(journal, ev.RunResumed(time.time(), hold_until, caller))

    def mark_detached(self, run_id: str) -> None:
        """Record, in the background, that the client left a held reply, so that it is handed no calls."""
        self._background.start("detaching a run", self._record_detached(self.subscribers(run_id)))

    async def _record_detached(self, subscribers: Subscribers) -> None:
        journal = await self.open(subscribers.run_id)
        if journal and subscribers.is_abandoned:
            run = journal.run
            if run.status == "waiting" and not (run.awaits_client_results or run.is_background):
                await self.claim(journal, ev.RunResumed(time.time(), left=True))

    def _start_loop(self, journal: Journal, subscribers: Subscribers, history: list[Message] | None) -> None:
        if self._own_run_ids is not None:
            self._own_run_ids.add(journal.run.id)
        task = self._background.start("run loop", self._drive(journal, subscribers, history))
        self._running[task] = subscribers
        task.add_done_callback(self._running.pop)

    async def _drive(self, journal: Journal, subscribers: Subscribers, history: list[Message] | None) -> None:
        telemetry.continue_trace(journal.run.request.trace)
        keep_alive = self._background.start("lease renewal", journal.keep_alive())
        failure = None
        try:
            await Loop(lambda: self._deps, journal, subscribers, history).drive()
        except GatewayError as error:
            if not journal.is_proposed:
                log.warning("run interrupted", run_id=journal.run.id, cause=error.problem.code)
            failure = error
        finally:
            keep_alive.cancel()
            journal.refuse_proposal(failure)
            subscribers.detach(journal, failure)

    def start(self, *, only_own: bool = False) -> None:
        """Start sweeping for runs that are due.

        A process that will soon exit resumes `only_own` runs, since it might leave another's write half done.
        """
        self._own_run_ids = set() if only_own else None
        self._sweeper = self._background.start("run sweep", repeat("run sweep", self._sweep, every=0))

    def wake(self) -> None:
        """Sweep now, because a run has just become due."""
        self._woken.set()

    def stop_sweeping(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()

    async def drain(self, seconds: float) -> None:
        """Wait up to `seconds` for this process's runs to end or be suspended."""
        if self._running:
            await asyncio.wait(self._running, timeout=seconds)

    async def close(self) -> None:
        """Stop everything. Runs that are still here are resumed elsewhere when their leases end."""
        await self._background.close()

    async def _sweep(self) -> None:
        """Resume a page of the runs that are due. Unless there may be more, then rest until woken."""
        self._woken.clear()
        with suppress(StoreDownError):
            await self._pass_on_cancellations()
            due = await self._due_timers()
            await asyncio.gather(*map(self._resume_due, due))
            if len(due) == _SWEEP_PAGE:
                return
        with suppress(TimeoutError):
            async with asyncio.timeout(_SWEEP_SECONDS):
                await self._woken.wait()

    async def _pass_on_cancellations(self) -> None:
        if self._running and (run_ids := await cancellation.requested_run_ids(self.store)):
            for subscribers in self._running.values():
                if subscribers.run_id in run_ids:
                    subscribers.cancel()

    async def _due_timers(self) -> list[Record]:
        if self._own_run_ids is None:
            return await timers.expired(self.store, _SWEEP_PAGE)
        due = await timers.expired(self.store, 10_000)
        return [timer for timer in due if timer.value.decode() in self._own_run_ids]

    async def _resume_due(self, timer: Record) -> None:
        """Resume a timer's run. If that has ended, drop the timer; if it is leased, put the timer off."""
        run_id = timer.value.decode()
        try:
            journal = await self.open(run_id)
        except StoreDownError:
            raise
        except Exception:
            log.exception("journal unreadable", run_id=run_id)
            journal = None
        with suppress(ConflictError):
            # A retry could resume a run that failed or was left, so a request to cancel applies to it too.
            if (
                journal is None
                or journal.run.is_final
                or (journal.run.ended and not await self.store.get(cancellation.key(run_id)))
            ):
                drop = timers.cancel_change(run_id, if_version=timer.version)
                await self.store.commit(drop, cancellation.clear_change(run_id))
            elif journal.is_leased:
                put_off = timers.schedule_change(run_id, journal.leased_until, if_version=timer.version)
                await self.store.commit(put_off)
            else:
                await self.claim(journal, ev.RunResumed(time.time()))
