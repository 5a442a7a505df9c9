"""Serves concurrent requests in batches: group commit for writes, and pipelining for reads."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import structlog

from wispgate.core.errors import StoreDownError
from wispgate.store.changes import StoreFullError

MAX_REQUESTS = 256
MAX_BYTES = 4 * 2**20

Request = TypeVar("Request")
Result = TypeVar("Result")

log = structlog.get_logger()


class _Pending(NamedTuple, Generic[Request, Result]):
    request: Request
    size: int
    future: asyncio.Future[Result]


class Batcher(Generic[Request, Result]):
    """Queues requests while one batch is being served, and makes them the next. Nothing waits on a timer.

    Requests are served in order by a separate task, so cancelling a caller doesn't cancel its request.
    """

    def __init__(self, handle: Callable[[list[Request]], Awaitable[Sequence[Result | Exception]]]) -> None:
        self._handle = handle
        self._queue: deque[_Pending[Request, Result]] = deque()
        self._task: asyncio.Task[None] | None = None
        self._in_flight = 0
        self._is_failing = False
        self._is_closed = False

    @property
    def backlog(self) -> int:
        """The number of requests that have no result yet."""
        return len(self._queue) + self._in_flight

    def submit(self, request: Request, size: int = 0) -> asyncio.Future[Result]:
        if self._is_closed:
            raise StoreDownError
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append(_Pending(request, size, future))
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._drain())
        return future

    async def close(self) -> None:
        self._is_closed = True
        if self._task:
            await asyncio.wait([self._task])

    async def _drain(self) -> None:
        while self._queue:
            batch = self._next_batch()
            self._in_flight = len(batch)
            try:
                outcomes = await self._handle([pending.request for pending in batch])
                self._is_failing = False
            except Exception as error:
                self._fail(batch, error)
                continue
            finally:
                self._in_flight = 0
            for (_, _, future), outcome in zip(batch, outcomes, strict=True):
                if future.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    future.set_exception(outcome)
                else:
                    future.set_result(outcome)

    def _fail(self, batch: list[_Pending[Request, Result]], error: Exception) -> None:
        error_type = StoreFullError if isinstance(error, StoreFullError) else StoreDownError
        # Queued requests have already waited through this outage, so they fail now too.
        for pending in (*batch, *self._queue):
            if not pending.future.cancelled():
                pending.future.set_exception(error_type())
        self._queue.clear()
        # Log last, since a host's logger may raise: its file may be on the same full disk.
        was_failing = self._is_failing
        self._is_failing = True
        if not was_failing:
            log.error("store_unavailable", cause=repr(error.__cause__ or error))

    def _next_batch(self) -> list[_Pending[Request, Result]]:
        batch: list[_Pending[Request, Result]] = []
        size = 0
        while self._queue and len(batch) < MAX_REQUESTS and size < MAX_BYTES:
            batch.append(self._queue.popleft())
            size += batch[-1].size
        return batch
