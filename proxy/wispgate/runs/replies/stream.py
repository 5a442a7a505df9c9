"""One reply: follows a run until its client has been told a whole turn."""

import asyncio
import time
from contextlib import suppress

from wispgate.core.errors import GatewayError
from wispgate.core.messages import Turn
from wispgate.providers.reading import Emit
from wispgate.runs.engine.scheduler import Runner
from wispgate.runs.intake import idempotency
from wispgate.runs.intake.intake import Place
from wispgate.runs.journal.reader import find_run
from wispgate.runs.replies.projection import Telling
from wispgate.runs.state import events as ev
from wispgate.store import StoreDownError

_PATIENCE = 30


class Reply:
    def __init__(self, runner: Runner, place: Place, hold_until: float, telling: Telling) -> None:
        self._runner, self._place, self._hold_until, self._telling = runner, place, hold_until, telling
        self._wrote = place.wrote

    async def send(self, emit: Emit) -> Turn:
        try:
            with self._runner.audience(self._place.run_id).follow(self._place.after) as follower:
                while True:
                    patience = self._hold_until - time.time() if self._telling.parked else _PATIENCE
                    try:
                        turn = await self._read(_standing(await follower.next(max(0, patience))))
                        follower.satisfied = turn is not None
                    finally:
                        if out := self._telling.take():
                            await emit(out)
                    if turn:
                        return turn
        except asyncio.CancelledError:
            if self._telling.parked:
                self._runner.unattend(self._place.run_id)
            raise
        except GatewayError as error:
            if not (self._wrote and error.problem.invites_retry):
                raise
            # Clients retry by themselves, and this failure is one that a person should hear of.
            message = f"{error} A tool had already started a write: see /v1/runs/{self._place.run_id}."
            raise GatewayError(
                502,
                error.problem.code,
                message,
                source=error.problem.source,
                headers={"x-should-retry": "false"},
            ) from None

    async def _read(self, events: list[ev.Event]) -> Turn | None:
        for event in events:
            self._wrote |= isinstance(event, ev.CallStarted) and event.tier != "read"
            turn = self._telling.read(event)
            if isinstance(event, ev.Ended) and turn:
                await self._mark_delivered()
            elif isinstance(event, ev.Ended):
                # Cancelled because another client left, but this one is still here.
                await self._runner.revive(self._place.run_id, self._hold_until)
            if turn:
                return turn
        return self._telling.hold(is_late=time.time() >= self._hold_until)

    async def _mark_delivered(self) -> None:
        with suppress(StoreDownError):
            if self._wrote and (run := await find_run(self._runner.store, self._place.run_id)):
                await idempotency.mark_delivered(self._runner.store, run)


def _standing(events: list[ev.Event]) -> list[ev.Event]:
    """Without the stops and half rounds that a later start has overtaken."""
    kept: list[ev.Event] = []
    for event in events:
        if isinstance(event, ev.Asked | ev.Resumed):
            while kept and isinstance(kept[-1], ev.Said | ev.Ended):
                kept.pop()
        kept.append(event)
    return kept
