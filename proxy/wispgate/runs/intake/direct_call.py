"""Runs of one call and no model, for a client that has a model of its own."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from wispgate import telemetry
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, not_found
from wispgate.core.ids import digest, new_id
from wispgate.core.messages import Prompt, ToolCall
from wispgate.core.tool import Progress, ToolError
from wispgate.core.units import HOUR
from wispgate.runs.intake.idempotency import Precedent, Request, Sender, precedent_of
from wispgate.runs.intake.intake import Intake
from wispgate.runs.journal import cancellation
from wispgate.runs.journal.reader import find_run
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run, call_id_in
from wispgate.store import Change, ConflictError, Delete, Put, Store, StoreDownError

_PATIENCE = 30
# Equal calls that arrive this close together were sent at once. No client times out so soon.
_AT_ONCE_SECONDS = 0.5
_POLL_SECONDS = 0.1
_DELIVERY_SECONDS = 5


async def note_cancelled(store: Store, caller: Caller, request_id: int | str) -> None:
    """Records that a client gave up on a request, which it may do without closing the connection."""
    if caller.user_id is not None:
        await store.commit(Delete(_waiting_key(caller, request_id)))


@dataclass(slots=True)
class DirectCall:
    """One request for a call. Until a write's result is delivered, an equal request is a retry of it."""

    intake: Intake
    caller: Caller
    call: ToolCall
    request_id: int | str
    arrived: float
    run_id: str = ""
    _seen: int = 0
    _has_waiting_record: bool = False
    _precedent: Precedent = field(default_factory=Precedent)
    """Has a version only while this request is the latest to ask for the run."""

    @property
    def hold_until(self) -> float:
        return self.arrived + self.intake.runner.settings.approvals.hold

    async def begin(self, waiting_run: str | None = None) -> Run | None:
        """Returns the run that the same call started earlier, or starts one and returns None."""
        store = self.intake.runner.store
        prompt = Prompt(model="", stream=False, fields={"call": self.call})
        request = Request(
            caller=self.caller, prompt=prompt, messages=[], stubs=(), hold_until=self.hold_until
        )
        may_write = await self._may_write()
        # Goes round again if an equal request got there first.
        while True:
            self._precedent = await precedent_of(store, request)
            run = await find_run(store, waiting_run) if waiting_run else self._precedent.run
            if waiting_run and not (run and (run.owner, run.first.call) == (self.caller.owner, self.call)):
                raise not_found("run", waiting_run)
            is_parallel = False
            if run and not waiting_run and _may_yet_be_delivered(run):
                is_parallel = await self._was_sent_with_precedent()
            if run and is_parallel and not self.intake.runner.audience(run.id).is_followed:
                # Its process may have just died, making this a retry. Only a delivered result tells.
                await asyncio.sleep(_POLL_SECONDS)
                continue
            if run and not is_parallel:
                self.run_id = run.id
                await self._remember()
                return run
            if await self._start(prompt, remember=may_write and not is_parallel):
                return None

    async def take_up(self) -> None:
        """For a run that `begin` found."""
        runner = self.intake.runner
        await runner.revive(self.run_id, self.hold_until, self.caller)
        events = run.events if (run := await find_run(runner.store, self.run_id)) else []
        starts = (number for number, event in enumerate(events) if isinstance(event, ev.Asked | ev.Resumed))
        ends = (number for number, event in enumerate(events) if self._is_result(event))
        self._seen = min([max(starts, default=0), *ends])

    async def follow(self, report: Progress, *, can_ask: bool) -> ev.CallEnded | ev.Parked:
        """Until it ends, or waits for what the client can ask its user, or has waited for long enough."""
        try:
            return await self._follow(report, can_ask)
        except asyncio.CancelledError:
            if self._precedent.version:
                # Without its sender, so that even an immediate repeat counts as a retry.
                await asyncio.shield(self._commit(*self._precedent.setting(self.run_id, 0)))
            raise

    async def forget(self) -> None:
        """Notes that the client is being told how the call ended, so the same call again is a new one."""
        key, version = self._precedent.key, self._precedent.version
        with suppress(StoreDownError):
            if key and version and await self.intake.runner.store.get(self._waiting_key):
                await self._commit(Delete(key, version))

    async def _follow(self, report: Progress, can_ask: bool) -> ev.CallEnded | ev.Parked:
        runner, parked = self.intake.runner, None
        with runner.audience(self.run_id).follow(self._seen) as follower:
            while not (parked and (_needs_user(parked, can_ask) or time.time() >= self.hold_until)):
                for event in await follower.next(
                    max(0, self.hold_until - time.time()) if parked else _PATIENCE
                ):
                    match event:
                        case ev.CallEnded() if self._is_result(event):
                            follower.satisfied = True
                            await self.forget()
                            return event
                        case ev.CallProgressed():
                            await report(event.progress, event.total, event.message)
                        case ev.Parked():
                            parked = event
                            await self._remember()
                        case ev.Resumed():
                            parked = None
                        case ev.Ended(status="cancelled", problem=None):
                            # An earlier request for it was abandoned, but this one is still here.
                            await runner.revive(self.run_id, self.hold_until)
                        case ev.Ended():
                            if event.status == "cancelled":
                                await self.forget()
                            raise GatewayError.of(event.problem or cancellation.CANCELLED)
            follower.satisfied = True
        return parked

    @property
    def _waiting_key(self) -> str:
        return _waiting_key(self.caller, self.request_id)

    def _is_result(self, event: ev.Event) -> bool:
        return isinstance(event, ev.CallEnded) and event.call_id == call_id_in(self.run_id, 1)

    async def _may_write(self) -> bool:
        try:
            tool = await self.intake.flow.catalogue.find(self.caller, self.call.name)
        except ToolError:
            return True  # Its server may be back by the time that the gate asks.
        return tool is not None and tool.tier != "read"

    async def _was_sent_with_precedent(self) -> bool:
        """Returns whether the client sent an equal call along with this one, and wants both to run."""
        sender = self._precedent.sender
        if not sender or self.arrived - sender.arrived > _AT_ONCE_SECONDS:
            return False
        return bool(await self.intake.runner.store.get(sender.waiting_key))

    async def _start(self, prompt: Prompt, *, remember: bool) -> bool:
        """Starts a run. Returns False if an equal request started one first."""
        runner, run_id = self.intake.runner, new_id("run")
        await self.intake.require_room(self.caller)
        asked = ev.Asked(
            time.time(),
            self.caller,
            prompt,
            history=(),
            hold_until=self.hold_until,
            trace=telemetry.current_trace(),
            # The client's conversation is unknown, so any of its tools may have shaped this call.
            labels=self.intake.flow.of_unmatched(self.caller, (), ()),
            call=self.call,
        )
        journal = Journal(runner.store, runner.settings, Run(run_id, asked, asked))
        also = self._remembering(run_id, Sender(self.arrived, self._waiting_key)) if remember else []
        if not await runner.claim(journal, asked, also):
            return False
        self.run_id = run_id
        self._has_waiting_record = bool(also)
        self._precedent = replace(self._precedent, version=0)
        if also and (record := await runner.store.get(also[0].key)) and record.value == also[0].value:
            self._precedent = replace(self._precedent, version=record.version)
        return True

    async def _remember(self) -> None:
        """Makes equal requests join this run, until this request has delivered its result."""
        if changes := self._remembering(self.run_id):
            versions = await self._commit(*changes)
            self._has_waiting_record |= bool(versions)
            self._precedent = replace(self._precedent, version=versions[0] if versions else 0)

    def _remembering(self, run_id: str, sender: Sender | None = None) -> list[Put]:
        changes = self._precedent.setting(run_id, 0, sender)
        # Only once, or it would undo the client's cancellation.
        if changes and not self._has_waiting_record:
            changes.append(Put(self._waiting_key, b"{}", None, time.time() + HOUR))
        return changes

    async def _commit(self, *changes: Change) -> list[int]:
        """Commits changes to the pointer to the run, unless a later request has taken it over."""
        with suppress(ConflictError, StoreDownError):
            return await self.intake.runner.store.commit(*changes)
        return []


def _waiting_key(caller: Caller, request_id: int | str) -> str:
    return f"direct-request/{digest(caller.owner, str(request_id))}"


def _may_yet_be_delivered(run: Run) -> bool:
    """False once the run has waited, has had to be resumed, or has been over for a while."""
    if any(isinstance(event, ev.Parked | ev.Resumed) for event in run.events):
        return False
    return not run.ended or time.time() < run.ended.at + _DELIVERY_SECONDS


def _needs_user(parked: ev.Parked, can_ask: bool) -> bool:
    return parked.asks_user or (can_ask and parked.waits[0].kind == "confirm")
