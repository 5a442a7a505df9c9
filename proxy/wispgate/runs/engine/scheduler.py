"""The runs on this process, each in its own task, and the sweep that takes up those that are due."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

import structlog

from wispgate import telemetry
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.messages import Message
from wispgate.providers.call import Models
from wispgate.runs.engine.loop import Loop
from wispgate.runs.engine.subscribers import Audience
from wispgate.runs.gate.gate import Gate
from wispgate.runs.journal import cancellation
from wispgate.runs.journal import timers as due
from wispgate.runs.journal.writer import Journal, LeaseLostError
from wispgate.runs.state import events as ev
from wispgate.store import Change, ConflictError, Record, Store, StoreDownError

_SWEEP_SECONDS = 0.5
_SWEEP_PAGE = 50

log = structlog.get_logger()


class Runner:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._audiences: WeakValueDictionary[str, Audience] = WeakValueDictionary()
        self._tasks: dict[asyncio.Task[None], Loop] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._sweeper: asyncio.Task[None] | None = None
        self._nudged = asyncio.Event()
        self._own: set[str] | None = None

    def equip(self, models: Models, gate: Gate) -> None:
        """Runs under way change too, so that a tightened policy holds from their next step."""
        self._models, self._gate, self.settings = models, gate, gate.settings
        for loop in self._tasks.values():
            loop.models, loop.gate = models, gate

    def audience(self, run_id: str) -> Audience:
        if (audience := self._audiences.get(run_id)) is None:
            audience = self._audiences[run_id] = Audience(self.store, run_id)
        return audience

    async def open(self, run_id: str) -> Journal | None:
        return await Journal.open(self.store, self.settings, run_id)

    async def claim(
        self,
        journal: Journal,
        event: ev.Asked | ev.Resumed,
        also: Sequence[Change] = (),
        history: list[Message] | None = None,
    ) -> bool:
        """Take the lease and drive the run, unless someone else got there first."""
        try:
            await journal.commit(event, also=also)
        except (LeaseLostError, ConflictError):
            return False
        audience = self.audience(journal.run.id)
        audience.attach(journal)
        self._start(journal, audience, history)
        return True

    async def propose(
        self,
        journal: Journal,
        event: ev.Asked | ev.Resumed,
        also: Sequence[Change] = (),
        history: list[Message] | None = None,
    ) -> bool:
        """Like `claim`, but if the run's next model call is refused, raise that and store nothing."""
        audience = self.audience(journal.run.id)
        audience.deserted = audience.is_stopped = False
        is_stored = journal.propose(event, also, on_stored=lambda: audience.attach(journal))
        self._start(journal, audience, history)
        return await is_stored

    def _start(self, journal: Journal, audience: Audience, history: list[Message] | None) -> None:
        if self._own is not None:
            self._own.add(journal.run.id)
        loop = Loop(self._models, self._gate, journal, audience, history)
        task = asyncio.create_task(self._drive(loop))
        self._tasks[task] = loop
        task.add_done_callback(self._tasks.pop)

    async def revive(self, run_id: str, hold_until: float, caller: Caller | None = None) -> None:
        """For a repeated request: go on with a run that stopped short, or attend one that waits."""
        journal = await self.open(run_id)
        if journal and not (journal.run.is_over or journal.is_leased or journal.run.with_client):
            take = self.propose if caller and not journal.run.open_calls else self.claim
            await take(journal, ev.Resumed(time.time(), hold_until, caller))

    def unattend(self, run_id: str) -> None:
        """Record that the client left a held reply, so that the run hands it no calls."""

        async def record() -> None:
            with suppress(StoreDownError):
                journal = await self.open(run_id)
                is_held = journal and journal.run.status == "waiting" and not journal.run.with_client
                if journal and is_held and audience.deserted and not journal.run.is_background:
                    await self.claim(journal, ev.Resumed(time.time(), left=True))

        audience = self.audience(run_id)
        self._chores.add(chore := asyncio.create_task(record()))
        chore.add_done_callback(self._chores.discard)

    def start(self, *, only_own: bool = False) -> None:
        """A process that will soon exit takes up `only_own` runs: it might leave a write half done."""
        self._own = set() if only_own else None
        self._sweeper = asyncio.create_task(self._sweep_forever())

    def nudge(self) -> None:
        """Something has just become due."""
        self._nudged.set()

    def stop_taking_up(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()

    async def drain(self, seconds: float) -> None:
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=seconds)

    async def close(self) -> None:
        """Runs that are still here are taken up again when their leases end."""
        self.stop_taking_up()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _drive(self, loop: Loop) -> None:
        telemetry.continue_trace(loop.journal.run.asked.trace)
        keeper = asyncio.create_task(loop.journal.keep())
        failure = None
        try:
            await loop.drive()
        except GatewayError as error:
            if not loop.journal.is_proposed:
                log.warning("run interrupted", run_id=loop.journal.run.id, cause=error.problem.code)
            failure = error
        finally:
            keeper.cancel()
            loop.journal.withdraw(failure)
            loop.audience.detach(loop.journal, failure)

    async def _sweep_forever(self) -> None:
        while True:
            self._nudged.clear()
            with suppress(StoreDownError):
                await self._pass_on_stops()
                timers = await self._due()
                await asyncio.gather(*map(self._take_up, timers))
                if len(timers) == _SWEEP_PAGE:
                    continue
            with suppress(TimeoutError):
                async with asyncio.timeout(_SWEEP_SECONDS):
                    await self._nudged.wait()

    async def _due(self) -> list[Record]:
        if self._own is None:
            return await due.now(self.store, _SWEEP_PAGE)
        return [timer for timer in await due.now(self.store, 10_000) if timer.value.decode() in self._own]

    async def _pass_on_stops(self) -> None:
        if self._tasks and (run_ids := await cancellation.requested(self.store)):
            for loop in self._tasks.values():
                if loop.journal.run.id in run_ids:
                    loop.audience.stop()

    async def _take_up(self, timer: Record) -> None:
        run_id = timer.value.decode()
        try:
            journal = await self.open(run_id)
        except StoreDownError:
            raise
        except Exception:
            log.exception("journal unreadable", run_id=run_id)
            journal = None
        with suppress(ConflictError):
            # One that failed or was left could be revived by a retry, so a stop is carried out on it too.
            if (
                journal is None
                or journal.run.is_over
                or (journal.run.ended and not await self.store.get(cancellation.key(run_id)))
            ):
                await self.store.commit(
                    due.never(run_id, if_version=timer.version), cancellation.done(run_id)
                )
            elif journal.is_leased:
                await self.store.commit(due.at(run_id, journal.leased_until, if_version=timer.version))
            else:
                await self.claim(journal, ev.Resumed(time.time()))
