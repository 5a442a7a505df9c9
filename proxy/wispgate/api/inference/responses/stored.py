"""A stored response: the part of its run from one request to the end of that request's reply."""

import time
from collections.abc import Iterator
from contextlib import aclosing
from dataclasses import dataclass

from wispgate.api.http.context import Visit
from wispgate.api.http.stream import Connection
from wispgate.api.inference.responses.telling import ItemTelling
from wispgate.api.runs import following, routes
from wispgate.core.errors import GatewayError, Problem, not_found
from wispgate.core.messages import Delta, Prompt, Turn
from wispgate.runs import erasure
from wispgate.runs.intake import idempotency
from wispgate.runs.journal import cancellation
from wispgate.runs.journal.reader import find_run
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.store import Put
from wispgate.wire.responses import ids
from wispgate.wire.responses.reply import ReplyWriter


class _StoredTelling(ItemTelling):
    """Depends only on the events, so that their numbers are the same each time and on every replica."""

    def read(self, event: ev.Event) -> Turn | None:
        if isinstance(event, ev.Asked | ev.Resumed) and self._round:
            self._out.append(Delta(retracts=True))
            self._round, self._has_text = [], False
        return super().read(event) or (
            self.hold(is_late=True) if self.parked and self.parked.asks_user else None
        )


@dataclass(frozen=True, slots=True)
class Stored:
    visit: Visit
    run: Run
    start: int

    @classmethod
    async def find(cls, visit: Visit, response_id: str) -> "Stored":
        store, place = visit.gateway.store, ids.place_of(response_id)
        run = place and await find_run(store, place[0])
        if place and run and visit.caller.may_see(run.owner) and place[1] in _starts(run):
            found = cls(visit, run, place[1])
            if found.prompt.kept.get("store") and not await store.get(_tombstone(run, found.start)):
                visit.run_id = run.id
                return found
        raise not_found("response", response_id)

    @property
    def id(self) -> str:
        return f"resp_{ids.stem_of(self.run.id, self.start)}"

    @property
    def asked(self) -> ev.Asked:
        return next(
            (each for each in self.run.events[self.start :] if isinstance(each, ev.Asked)), self.run.asked
        )

    @property
    def prompt(self) -> Prompt:
        return self.asked.prompt

    @property
    def has_handed_over(self) -> bool:
        return any(isinstance(each, ev.Parked) and each.handed for each in self.run.events[self.start :])

    @property
    def was_answered(self) -> bool:
        return self.has_handed_over and not (self.run.with_client and self.start == self._last_start)

    @property
    def _last_start(self) -> int:
        return max(start for start in _starts(self.run) if start < len(self.run.events))

    def writer(self, prompt: Prompt) -> ReplyWriter:
        writer = ReplyWriter(ids.stem_of(self.run.id, self.start), prompt)
        writer.created_at = self.asked.at
        return writer

    async def whole(self) -> bytes:
        telling, writer = self._telling(), self.writer(self.prompt)
        try:
            turn = _read_all(telling, self.run.events[self.start :])
        except GatewayError as error:
            if error.problem == cancellation.CANCELLED:
                return writer.unfinished(telling.take(), "cancelled")
            return writer.unfinished(telling.take(), "failed", error.problem)
        if not self.asked.background:
            turn = turn or telling.hold(is_late=time.time() >= self.asked.hold_until)
        if not turn:
            return writer.unfinished(telling.take(), "cancelled" if self.run.ended else "in_progress")
        await idempotency.mark_fetched(self.visit.gateway.store, self.visit.caller, self.run)
        return writer.whole(telling.take(), turn)

    async def stream(self, receive: object, starting_after: int) -> None:
        writer = self.writer(self.prompt)
        writer.starting_after = starting_after
        telling = self._telling()

        def last_event(problem: Problem) -> bytes:
            """Only the run's own end takes a number, or a later read would give that to another event."""
            return writer.failure(problem) if telling.run.ended else writer.interruption(problem)

        connection = Connection(self.visit, last_event)
        await connection.serve(self._follow(connection, telling, writer), receive)

    async def delete(self) -> None:
        """The run goes with the last of its responses."""
        gateway, run = self.visit.gateway, self.run
        others = (
            _tombstone(run, start)
            for start in _starts(run)
            if start != self.start and start < len(run.events)
        )
        if all(await gateway.store.get_many(list(others))):
            await routes.cancel(self.visit, run)
            await erasure.erase_run(gateway.runner, run.id)
        else:
            settings = gateway.config.settings
            until = time.time() + 2 * (settings.runs.retention + settings.approvals.expires)
            await gateway.store.commit(Put(_tombstone(run, self.start), b"", None, until), durable=True)

    async def _follow(self, connection: Connection, telling: ItemTelling, writer: ReplyWriter) -> None:
        visit, events = self.visit, self.run.events[self.start :]
        news = following.as_stored(visit, self.run, if_gone=not_found("response", self.id))
        await connection.write(writer.chunk(Delta()))
        async with aclosing(news):
            while True:
                try:
                    turn = _read_all(telling, events)
                finally:
                    await connection.write(b"".join(map(writer.chunk, telling.take())))
                if turn:
                    await idempotency.mark_fetched(visit.gateway.store, visit.caller, telling.run)
                    return await connection.end(writer.last_chunks(turn))
                if telling.run.ended:
                    raise GatewayError.of(cancellation.CANCELLED)
                events = await anext(news)

    def _telling(self) -> ItemTelling:
        visit = self.visit
        return _StoredTelling(self.prompt, visit.links, before(self.run, self.start), visit.gateway.catalogue)


def before(run: Run, start: int) -> Run:
    return Run.fold(run.id, run.events[:start]) if start else Run(run.id, run.first, run.first)


def _starts(run: Run) -> Iterator[int]:
    """A response begins after calls were handed out, or else with its request."""
    has_handed = False
    for number, event in enumerate(run.events):
        if isinstance(event, ev.Parked) and event.handed:
            has_handed = True
            yield number + 1
        elif isinstance(event, ev.Asked):
            if not has_handed:
                yield number
            has_handed = False
        elif isinstance(event, ev.TurnEnded):
            has_handed = False


def _read_all(telling: ItemTelling, events: list[ev.Event]) -> Turn | None:
    for event in events:
        # A run that failed or was left may have been taken up again.
        is_overtaken = isinstance(event, ev.Ended) and event is not events[-1]
        if not is_overtaken and (turn := telling.read(event)):
            return turn
    return None


def _tombstone(run: Run, start: int) -> str:
    return f"response-deleted/{ids.stem_of(run.id, start)}"
