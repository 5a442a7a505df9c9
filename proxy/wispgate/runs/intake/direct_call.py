"""Direct calls: runs of one tool call and no model, for an MCP client that has a model of its own."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from wispgate import telemetry
from wispgate.core.caller import Caller
from wispgate.core.errors import not_found
from wispgate.core.ids import digest, new_id
from wispgate.core.messages import Prompt, ToolCall
from wispgate.core.tool import Progress, ToolError
from wispgate.core.units import HOUR
from wispgate.runs import stream
from wispgate.runs.context.taint import TaintTracker
from wispgate.runs.engine.scheduler import Scheduler
from wispgate.runs.intake.idempotency import IdempotencyRecord, OriginalRequest, find_record
from wispgate.runs.intake.request import RunRequest
from wispgate.runs.journal import cancellation, storage
from wispgate.runs.journal.reader import find_run
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state import waits
from wispgate.runs.state.run import Run, call_id_for
from wispgate.store import Change, ConflictError, Delete, Put, Store, StoreDownError
from wispgate.tools.catalogue import Catalogue

_READ_TIMEOUT = 30
# Equal calls that arrive this close together were sent in parallel. No client times out so soon.
_PARALLEL_WINDOW = 0.5
_POLL_SECONDS = 0.1
_DELIVERY_SECONDS = 5


@dataclass(slots=True)
class DirectCall:
    """One request for a call. Until a write's result is delivered, an equal request is a retry of it."""

    store: Store
    scheduler: Scheduler
    catalogue: Catalogue
    taint: TaintTracker
    caller: Caller
    call: ToolCall
    request_id: int | str
    arrived: float
    run_id: str = ""
    _start: int = 0
    _has_waiting_record: bool = False
    _record: IdempotencyRecord = field(default_factory=IdempotencyRecord)
    """Has a version only while this request is the latest to ask for the run."""

    async def start_or_join(self, waiting_run_id: str | None = None) -> Run | None:
        """Return the run that the same call started earlier, or start one and return None."""
        prompt = Prompt(model="", stream=False, fields={"call": self.call})
        request = RunRequest(
            caller=self.caller, prompt=prompt, messages=[], stubs=(), hold_until=self._hold_until
        )
        may_write = await self._may_write()
        # Goes round again if an equal request got there first.
        while True:
            self._record = await find_record(self.store, request)
            run = await self._require_own_run(waiting_run_id) if waiting_run_id else self._record.run
            is_parallel = run and not waiting_run_id and await self._is_parallel_to(run)
            if run and is_parallel and not self.scheduler.subscribers(run.id).has_subscribers:
                # Its process may have just died, making this a retry. Only a delivered result tells.
                await asyncio.sleep(_POLL_SECONDS)
                continue
            if run and not is_parallel:
                self.run_id = run.id
                await self._remember()
                return run
            if await self._start_run(prompt, remember=may_write and not is_parallel):
                return None

    async def resume(self) -> None:
        """Resume the run that was joined. `follow` begins at its latest start, or its result if earlier."""
        await self.scheduler.resume(self.run_id, self._hold_until, self.caller)
        run = await find_run(self.store, self.run_id)
        result_at = None
        for position, event in enumerate(run.events if run else ()):
            if isinstance(event, ev.CallEnded) and event.call_id == self._call_id:
                result_at = position
            elif isinstance(event, ev.RequestReceived | ev.RunResumed):
                self._start = position if result_at is None else result_at

    async def abandon(self) -> None:
        """Cancel the run that was joined, because the user won't go on with it."""
        await self.store.commit(*cancellation.request_changes(self.run_id))
        await self._forget()

    async def follow(self, report: Progress, *, can_ask: bool) -> stream.CallResultEvent | stream.WaitEvent:
        """Follow the call until it ends, waits for something to ask the user, or has waited long enough."""
        try:
            return await self._follow(report, can_ask)
        except asyncio.CancelledError:
            if self._record.version:
                # Drop the original request, so that even an immediate repeat counts as a retry.
                await asyncio.shield(self._commit(*self._record.save_changes(self.run_id, 0)))
            raise

    async def _follow(self, report: Progress, can_ask: bool) -> stream.CallResultEvent | stream.WaitEvent:
        events = stream.RunEventStream(self.run_id, start=self._start)
        waiting: stream.WaitEvent | None = None
        with self.scheduler.subscribers(self.run_id).subscribe(0) as subscription:
            while not (waiting and (_needs_user(waiting, can_ask) or time.time() >= self._hold_until)):
                timeout = max(0, self._hold_until - time.time()) if waiting else _READ_TIMEOUT
                for event in events.feed(await subscription.next(timeout)):
                    match event:
                        case stream.CallResultEvent() if event.call.id == self._call_id:
                            subscription.mark_satisfied()
                            await self._forget()
                            return event
                        case stream.ProgressEvent():
                            await report(event.progress, event.total, event.raw_message)
                        case stream.WaitEvent():
                            waiting = event
                            await self._remember()
                        case stream.StartEvent():
                            waiting = None
                        case stream.EndEvent(outcome=stream.RunOutcome(status="cancelled", problem=None)):
                            # An earlier request for it was abandoned, but this one is still here.
                            await self.scheduler.resume(self.run_id, self._hold_until)
                        case stream.EndEvent():
                            if event.was_stopped:
                                await self._forget()
                            raise event.to_error()
            subscription.mark_satisfied()
        return waiting

    @property
    def _hold_until(self) -> float:
        return self.arrived + self.scheduler.settings.approvals.hold

    @property
    def _call_id(self) -> str:
        return call_id_for(self.run_id, 1)

    @property
    def _waiting_key(self) -> str:
        return _waiting_key(self.caller, self.request_id)

    async def _require_own_run(self, run_id: str) -> Run:
        run = await find_run(self.store, run_id)
        if not (run and run.owner == self.caller.owner and run.initial_request.call == self.call):
            raise not_found("run", run_id)
        return run

    async def _may_write(self) -> bool:
        try:
            tool = await self.catalogue.find(self.caller, self.call.name)
        except ToolError:
            return True  # Its server may be back by the time that the gate asks.
        return tool is not None and tool.tier != "read"

    async def _is_parallel_to(self, run: Run) -> bool:
        """Return True if the client sent an equal call along with this one, and wants both to run."""
        original = self._record.original
        if not original or self.arrived - original.arrived > _PARALLEL_WINDOW:
            return False
        return _may_yet_be_delivered(run) and bool(await self.store.get(original.waiting_key))

    async def _start_run(self, prompt: Prompt, *, remember: bool) -> bool:
        """Start a run. Return False if an equal request started one first."""
        run_id = new_id("run")
        await storage.require_room(self.store, self.scheduler.settings.limits, self.caller)
        event = ev.RequestReceived(
            time.time(),
            self.caller,
            prompt,
            history=(),
            hold_until=self._hold_until,
            trace=telemetry.current_trace(),
            # The client's conversation is unknown, so any of its tools may have shaped this call.
            labels=self.taint.labels_for_unmatched(self.caller, (), ()),
            call=self.call,
        )
        journal = Journal(self.store, self.scheduler.settings, Run(run_id, event, event))
        original = OriginalRequest(self.arrived, self._waiting_key)
        changes = self._remember_changes(run_id, original) if remember else []
        if not await self.scheduler.claim(journal, event, changes):
            return False
        self.run_id = run_id
        self._has_waiting_record = bool(changes)
        self._record = replace(self._record, version=0)
        stored = await self.store.get(changes[0].key) if changes else None
        if stored and stored.value == changes[0].value:
            self._record = replace(self._record, version=stored.version)
        return True

    async def _remember(self) -> None:
        """Make equal requests join this run, until this request has delivered its result."""
        if changes := self._remember_changes(self.run_id):
            versions = await self._commit(*changes)
            self._has_waiting_record |= bool(versions)
            self._record = replace(self._record, version=versions[0] if versions else 0)

    def _remember_changes(self, run_id: str, original: OriginalRequest | None = None) -> list[Put]:
        changes = self._record.save_changes(run_id, 0, original)
        # Only once, or it would undo the client's cancellation.
        if changes and not self._has_waiting_record:
            changes.append(Put(self._waiting_key, b"{}", None, time.time() + HOUR))
        return changes

    async def _forget(self) -> None:
        """Note that the client is being told how the call ended, so the same call again is a new one."""
        record = self._record
        with suppress(StoreDownError):
            if record.key and record.version and await self.store.get(self._waiting_key):
                await self._commit(Delete(record.key, record.version))

    async def _commit(self, *changes: Change) -> list[int]:
        """Commit changes to the idempotency record, unless a later request has taken it over."""
        with suppress(ConflictError, StoreDownError):
            return await self.store.commit(*changes)
        return []


async def note_cancelled(store: Store, caller: Caller, request_id: int | str) -> None:
    """Record that a client gave up on a request, which it may do without closing the connection."""
    if caller.user_id is not None:
        await store.commit(Delete(_waiting_key(caller, request_id)))


def _waiting_key(caller: Caller, request_id: int | str) -> str:
    return f"direct-request/{digest(caller.owner, str(request_id))}"


def _may_yet_be_delivered(run: Run) -> bool:
    """Return False once the run has waited, has had to be resumed, or has been over for a while."""
    if any(isinstance(event, ev.RunSuspended | ev.RunResumed) for event in run.events):
        return False
    return not run.ended or time.time() < run.ended.at + _DELIVERY_SECONDS


def _needs_user(waiting: stream.WaitEvent, can_ask: bool) -> bool:
    return waiting.asks_user or (can_ask and isinstance(waiting.waits[0], waits.ConfirmWait))
