"""Replies: the part of a run that answers one request, shown to its client as a single model turn.

`ReplyProjection` turns run events into that turn's deltas, `LiveReply` drives it while the client is
connected, and `StoredReply` finds an earlier reply in a run's journal.
"""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from wispgate.core.errors import GatewayError
from wispgate.core.messages import PARAGRAPH_BREAK, Delta, Prompt, ServedBy, Turn
from wispgate.core.usage import Usage
from wispgate.providers.output import Emit
from wispgate.runs import stream
from wispgate.runs.engine.scheduler import Scheduler
from wispgate.runs.intake import idempotency
from wispgate.runs.intake.request import ReplyCursor
from wispgate.runs.journal.writer import LeaseLostError
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.runs.state.waits import ApprovalWait
from wispgate.store import StoreDownError

_READ_TIMEOUT = 30


class ReplyProjection:
    """Turns run events into the deltas of one turn, with the server's calls hidden. It does no I/O."""

    def __init__(self, prompt: Prompt, *, is_stored: bool = False) -> None:
        """With `is_stored`, the output doesn't depend on how the events are batched, so rereads agree."""
        self._prompt = prompt
        self._is_stored = is_stored
        self._deltas: list[Delta] = []
        self._usage = Usage()
        self._last_turn = Turn((), "stop", Usage())
        self._round_text: list[str] = []
        self._has_text = False
        self._needs_gap = False
        self._last_notice = ""
        self.served_by: ServedBy | None = None
        """The model that answered the first round."""
        self.waiting: stream.WaitEvent | None = None
        """Set while the run waits."""
        self.ended: stream.EndEvent | None = None
        """Set once the run has ended."""

    def feed(self, events: list[stream.RunEvent]) -> Turn | None:
        """Take in events. Return the turn once the reply is complete, or raise the run's failure."""
        for event in events:
            if event.is_superseded and not (self._is_stored and isinstance(event, stream.DeltaEvent)):
                continue
            if turn := self._apply(event):
                return turn
        return None

    def drain(self) -> list[Delta]:
        """Return the deltas since the last call."""
        deltas = self._deltas
        self._deltas = []
        return deltas

    def on_idle(self, *, is_late: bool) -> Turn | None:
        """Call when no more events are ready. If the run waits, add its notice, and perhaps end the reply."""
        if self.waiting is None:
            return None
        is_over = self.waiting.asks_user or is_late
        needs_decision = any(isinstance(wait, ApprovalWait) for wait in self.waiting.waits)
        is_live = self._prompt.stream and not self._prompt.structured
        if self.waiting.notice != self._last_notice and (is_over or (needs_decision and is_live)):
            self._last_notice = self.waiting.notice
            self._add_text(self.waiting.notice)
            self._needs_gap = True
        return Turn((), "stop", self._usage) if is_over else None

    def _apply(self, event: stream.RunEvent) -> Turn | None:
        """Take in one event. A client API that shows more of a run overrides this."""
        match event:
            case stream.DeltaEvent():
                self.served_by = self.served_by or event.served_by
                self._round_text.append(event.text)
                self._add_text("" if self._prompt.structured else event.text, event.reasoning)
                if event.block:
                    self._deltas.append(Delta(block=event.block))
            case stream.RoundEvent():
                self._end_round(event)
            case stream.SubagentRoundEvent():
                self._usage += event.usage
            case stream.StartEvent():
                self._restart()
            case stream.HandoverEvent():
                return Turn(event.tool_calls, "tool_calls", self._usage)
            case stream.WaitEvent():
                self.waiting = event
                if self._is_stored and event.asks_user:
                    return self.on_idle(is_late=True)
            case stream.EndEvent():
                self.ended = event
                if event.outcome.status == "completed":
                    return replace(self._last_turn, calls=(), usage=self._usage)
                if event.outcome.problem:
                    raise event.to_error()
        return None

    def _end_round(self, event: stream.RoundEvent) -> None:
        """Count the round. Structured output was held back until now, when it is known to be the answer."""
        turn = self._last_turn = event.turn
        self._usage += turn.usage
        if self._prompt.structured and turn.refused:
            self._deltas.append(Delta(refusal="".join(self._round_text)))
        elif self._prompt.structured and not turn.calls and not event.is_retried:
            self._add_text("".join(self._round_text))
        self._round_text = []
        self._needs_gap = self._has_text

    def _restart(self) -> None:
        if self._is_stored and self._round_text:
            self._deltas.append(Delta(retracts=True))
            self._has_text = False
        elif any(self._round_text) and not self._prompt.structured:
            raise LeaseLostError  # The client has half a round, which the model will now write again.
        self._round_text = []
        self.waiting = None
        self.ended = None

    def _add_text(self, text: str, reasoning: str = "") -> None:
        if text:
            text = PARAGRAPH_BREAK + text if self._needs_gap else text
            self._has_text = True
            self._needs_gap = False
        self._deltas.append(Delta(text, reasoning))


@dataclass(frozen=True, slots=True)
class LiveReply:
    """Follows a run for a connected client, whose leaving stops the run, until it has a whole turn."""

    scheduler: Scheduler
    cursor: ReplyCursor
    events: stream.RunEventStream
    projection: ReplyProjection

    async def send(self, emit: Emit) -> Turn:
        try:
            return await self._follow(emit)
        except asyncio.CancelledError:
            if self.projection.waiting:
                self.scheduler.mark_detached(self.cursor.run_id)
            raise
        except GatewayError as error:
            problem = error.problem
            if not (problem.invites_retry and (self.cursor.has_written or self.events.has_written)):
                raise
            # Clients retry by themselves, but a person should hear of a failure after a write.
            message = f"{error} A tool had already started a write: see /v1/runs/{self.cursor.run_id}."
            headers = {"x-should-retry": "false"}
            raise GatewayError(502, problem.code, message, source=problem.source, headers=headers) from None

    async def _follow(self, emit: Emit) -> Turn:
        projection = self.projection
        with self.scheduler.subscribers(self.cursor.run_id).subscribe(0) as subscription:
            while True:
                timeout = self.cursor.hold_until - time.time() if projection.waiting else _READ_TIMEOUT
                try:
                    turn = await self._project(self.events.feed(await subscription.next(max(0, timeout))))
                    if turn:
                        subscription.mark_satisfied()
                finally:
                    if deltas := projection.drain():
                        await emit(deltas)
                if turn:
                    return turn

    async def _project(self, events: list[stream.RunEvent]) -> Turn | None:
        turn = self.projection.feed(events)
        if events and events[-1] is self.projection.ended:
            if turn:
                with suppress(StoreDownError):
                    await idempotency.mark_delivered(self.scheduler.store, self.events.run)
            else:
                # It was cancelled because another client left, but this one is still here.
                await self.scheduler.resume(self.cursor.run_id, self.cursor.hold_until)
        return turn or self.projection.on_idle(is_late=time.time() >= self.cursor.hold_until)


@dataclass(frozen=True, slots=True)
class StoredReply:
    """One of a stored run's replies, which begins after `start` events."""

    run: Run
    start: int

    @property
    def exists(self) -> bool:
        return self.start in _reply_starts(self.run)

    @property
    def request(self) -> ev.RequestReceived:
        """The request that it answers."""
        return next(self.run.requests(self.start), self.run.request)

    @property
    def was_answered(self) -> bool:
        """True if it ended by handing calls to the client, and the run has gone on from those."""
        is_waiting = self.run.awaits_client_results and self.start == max(self.all_starts())
        return self.run.has_handed_over(self.start) and not is_waiting

    def all_starts(self) -> list[int]:
        """Return the `start` of each of the run's replies that has begun."""
        return [start for start in _reply_starts(self.run) if start < len(self.run.events)]


def _reply_starts(run: Run) -> Iterator[int]:
    """Yield where each reply begins: after calls were handed over, or else with its request."""
    has_handed_over = False
    for position, event in enumerate(run.events):
        if isinstance(event, ev.RunSuspended) and event.handed:
            has_handed_over = True
            yield position + 1
        elif isinstance(event, ev.RequestReceived):
            if not has_handed_over:
                yield position
            has_handed_over = False
        elif isinstance(event, ev.TurnEnded):
            has_handed_over = False
