"""The connection to a client that is waiting for a model: its stream, its heartbeats and its leaving."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from wispgate.api.http.context import Visit
from wispgate.api.http.errors import problem_of, send_json
from wispgate.core.errors import Problem
from wispgate.core.stalls import Timed
from wispgate.wire import sse
from wispgate.wire.errors import encode_error

_HEARTBEAT_SECONDS = 5
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class Connection:
    def __init__(
        self, visit: Visit, failure: Callable[[Problem], bytes] | None = None, *, is_stream: bool = False
    ) -> None:
        """`failure` writes the last event of a stream that has failed.

        With `is_stream`, the stream opens after `limits.stream_headers` even if nothing has been written.
        """
        self.streaming = False
        self._visit, self._failure = visit, failure or (lambda problem: sse.frame(encode_error(problem)))
        self._max_stall = visit.gateway.config.settings.limits.client_stall
        self._tick_seconds = min(_HEARTBEAT_SECONDS, self._max_stall)
        self._wrote, self._stalled = False, 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._probe: asyncio.Future[None] | None = None
        """A write whose not finishing shows that the client has stopped reading."""
        if is_stream:
            wait = visit.gateway.config.settings.limits.stream_headers
            self._timer = asyncio.get_running_loop().call_later(wait, self._start_heartbeats)

    async def serve(self, answer: Coroutine[Any, Any, None], receive: Any) -> None:
        """Run `answer`, and cancel it quietly if the client leaves or stops reading."""
        try:
            await self._watch(Timed(answer), receive)
        except Exception as error:
            if not self.streaming:
                raise
            # The response is left unfinished, which cuts the connection: some clients take any clean
            # end for success.
            self._visit.problem = problem_of(self._visit, error)
            await self._watch(self.write(self._failure(self._visit.problem)), receive)

    async def _watch(self, answer: Awaitable[None], receive: Any) -> None:
        # A task of its own, or each chunk would resume the framework's whole stack of coroutines.
        self._task = task = asyncio.ensure_future(answer)
        # The body has been read, so the next message can only say that the connection is over.
        watcher = asyncio.create_task(receive())
        watcher.add_done_callback(lambda _: task.cancel())
        try:
            await task
        except asyncio.CancelledError:
            if (current := asyncio.current_task()) and current.cancelling():
                raise
        finally:
            for pending in (watcher, self._timer, self._probe):
                if pending:
                    pending.cancel()

    async def respond(self, body: bytes) -> None:
        await send_json(self._visit, body)

    def write(self, frames: bytes) -> Awaitable[None]:
        """The first write sends the headers. Not a coroutine, since it runs for every chunk."""
        if not self.streaming:
            return self._open(frames)
        self._wrote = self._wrote or bool(frames)
        return self._visit.server_send({"type": "http.response.body", "body": frames, "more_body": True})

    async def end(self, frames: bytes) -> None:
        if not self.streaming:
            await self._open(b"")
        if self._probe:
            self._probe.cancel()
        self._probe = asyncio.current_task()
        await self._visit.server_send({"type": "http.response.body", "body": frames})

    async def _open(self, frames: bytes) -> None:
        self.streaming = True
        if self._timer:
            self._timer.cancel()
        await self._visit.send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)
        await self.write(frames)

    def _start_heartbeats(self) -> None:
        """Proxies and clients cut a silent connection long before a reasoning model gives up."""

        async def begin() -> None:
            await self.write(sse.HEARTBEAT)  # Not called sooner: the model's first write may come between.

        self._probe = asyncio.ensure_future(begin())

    def _tick(self) -> None:
        """A quiet stream gets a heartbeat, and one that can't even take that has stalled."""
        self._stalled = self._stalled + self._tick_seconds if self._probe and not self._probe.done() else 0
        if self._stalled >= self._max_stall:
            self._task.cancel()
            return
        if not (self._wrote or self._stalled):
            self._probe = asyncio.ensure_future(self.write(sse.HEARTBEAT))
        self._wrote = False
        self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)
