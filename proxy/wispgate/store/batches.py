"""Many callers' requests, served a batch at a time."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import structlog

from wispgate.core.errors import StoreDownError
from wispgate.store.base import StoreFullError

MAX_REQUESTS = 256
MAX_BYTES = 4 * 2**20

Request = TypeVar("Request")
Answer = TypeVar("Answer")

log = structlog.get_logger()


class _Ticket(NamedTuple, Generic[Request, Answer]):
    request: Request
    size: int
    answer: asyncio.Future[Answer]


class Batches(Generic[Request, Answer]):
    """Whatever arrives while one batch is being served makes up the next, so nothing waits on a timer.

    Requests are served in order and by a task of their own, which a caller's cancellation doesn't reach.
    """

    def __init__(self, serve: Callable[[list[Request]], Awaitable[Sequence[Answer | Exception]]]) -> None:
        self._serve = serve
        self._queue: deque[_Ticket[Request, Answer]] = deque()
        self._server: asyncio.Task[None] | None = None
        self._being_served = 0
        self._failing = False
        self._closed = False

    @property
    def backlog(self) -> int:
        """How many requests have no answer yet."""
        return len(self._queue) + self._being_served

    def submit(self, request: Request, size: int = 0) -> asyncio.Future[Answer]:
        if self._closed:
            raise StoreDownError
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._queue.append(_Ticket(request, size, answer))
        if self._server is None or self._server.done():
            self._server = asyncio.create_task(self._drain())
        return answer

    async def close(self) -> None:
        self._closed = True
        if self._server:
            await asyncio.wait([self._server])

    async def _drain(self) -> None:
        while self._queue:
            batch = self._take()
            self._being_served = len(batch)
            try:
                outcomes = await self._serve([ticket.request for ticket in batch])
                self._failing = False
            except Exception as error:
                self._fail(batch, error)
                continue
            finally:
                self._being_served = 0
            for (_, _, answer), outcome in zip(batch, outcomes, strict=True):
                if answer.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    answer.set_exception(outcome)
                else:
                    answer.set_result(outcome)

    def _fail(self, batch: list[_Ticket[Request, Answer]], error: Exception) -> None:
        kind = StoreFullError if isinstance(error, StoreFullError) else StoreDownError
        # Those behind have waited on the same outage: they don't each sit through it again.
        for ticket in (*batch, *self._queue):
            if not ticket.answer.cancelled():
                ticket.answer.set_exception(kind())
        self._queue.clear()
        # Last, since a host's logger may raise: its file may be on the same full disk.
        was_failing, self._failing = self._failing, True
        if not was_failing:
            log.error("store_unavailable", cause=repr(error.__cause__ or error))

    def _take(self) -> list[_Ticket[Request, Answer]]:
        batch: list[_Ticket[Request, Answer]] = []
        size = 0
        while self._queue and len(batch) < MAX_REQUESTS and size < MAX_BYTES:
            batch.append(self._queue.popleft())
            size += batch[-1].size
        return batch
