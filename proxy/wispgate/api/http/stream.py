"""Sends a model's reply to a client: as server-sent events with heartbeats, or as one JSON body."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from wispgate.api.http.context import RequestContext
from wispgate.api.http.errors import problem_for, send_json
from wispgate.core.errors import Problem
from wispgate.core.stalls import StallTimer
from wispgate.wire import sse
from wispgate.wire.errors import encode_error

_HEARTBEAT_SECONDS = 5
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]


class ClientStream:
    """The response to one waiting client. It cancels the work when the client leaves or stops reading."""

    def __init__(
        self,
        context: RequestContext,
        encode_failure: Callable[[Problem], bytes] = lambda problem: sse.frame(encode_error(problem)),
        *,
        is_stream: bool = False,
    ) -> None:
        """`encode_failure` makes the last event of a stream that has failed.

        With `is_stream`, the stream opens after `limits.stream_headers` even if nothing has been written.
        """
        limits = context.services.settings.limits
        self.streaming = False
        self._context = context
        self._encode_failure = encode_failure
        self._max_stall = limits.client_stall
        self._tick_seconds = min(_HEARTBEAT_SECONDS, self._max_stall)
        self._wrote_since_tick = False
        self._stalled_seconds = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._probe: asyncio.Future[None] | None = None
        """A pending write. If it doesn't finish, the client has stopped reading."""
        if is_stream:
            self._timer = asyncio.get_running_loop().call_later(limits.stream_headers, self._start_heartbeats)

    async def serve(self, work: Coroutine[Any, Any, None], receive: Any) -> None:
        """Run `work`, and cancel it quietly if the client leaves or stops reading."""
        try:
            await self._run_while_connected(StallTimer(work), receive)
        except Exception as error:
            if not self.streaming:
                raise
            # The response is left unfinished, which cuts the connection: some clients take any clean
            # end for success.
            problem = problem_for(self._context, error)
            self._context.record_problem(problem)
            await self._run_while_connected(self.write(self._encode_failure(problem)), receive)

    async def _run_while_connected(self, work: Awaitable[None], receive: Any) -> None:
        # A task of its own, or each chunk would resume the framework's whole stack of coroutines.
        self._task = task = asyncio.ensure_future(work)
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
        await send_json(self._context, body)

    def write(self, frames: bytes) -> Awaitable[None]:
        """Send frames, after the headers if they are the first. For speed, this is not a coroutine."""
        if not self.streaming:
            return self._open(frames)
        self._wrote_since_tick = self._wrote_since_tick or bool(frames)
        return self._context.server_send({"type": "http.response.body", "body": frames, "more_body": True})

    async def end(self, frames: bytes) -> None:
        """Send the last frames, and finish the response."""
        if not self.streaming:
            await self._open(b"")
        if self._probe:
            self._probe.cancel()
        self._probe = asyncio.current_task()
        await self._context.server_send({"type": "http.response.body", "body": frames})

    async def _open(self, frames: bytes) -> None:
        self.streaming = True
        if self._timer:
            self._timer.cancel()
        await self._context.send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
        self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)
        await self.write(frames)

    def _start_heartbeats(self) -> None:
        """Open the stream, since proxies and clients cut a silent one before a reasoning model answers."""

        async def begin() -> None:
            await self.write(sse.HEARTBEAT)  # Not called sooner: the model's first write may come between.

        self._probe = asyncio.ensure_future(begin())

    def _tick(self) -> None:
        """Send a heartbeat if the stream is quiet, and cancel the work if even that can't be written."""
        is_blocked = self._probe and not self._probe.done()
        self._stalled_seconds = self._stalled_seconds + self._tick_seconds if is_blocked else 0
        if self._stalled_seconds >= self._max_stall:
            self._task.cancel()
            return
        if not (self._wrote_since_tick or self._stalled_seconds):
            self._probe = asyncio.ensure_future(self.write(sse.HEARTBEAT))
        self._wrote_since_tick = False
        self._timer = asyncio.get_running_loop().call_later(self._tick_seconds, self._tick)
