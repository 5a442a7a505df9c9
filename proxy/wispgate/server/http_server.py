"""uvicorn, with its shutdown taken apart into steps."""

import asyncio
import socket
import sys
from functools import partial
from typing import Any

import uvicorn
from uvicorn.lifespan.off import LifespanOff

from wispgate.api.http.middleware import Edge
from wispgate.server.connections import KEEP_ALIVE_SECONDS, ConnectionLimits, LimitedProtocol

# uvloop accepts one connection from each listener in a turn. With only one, a busy process would leave new
# connections in the kernel's queue, where they can be neither refused nor told apart from health checks.
_LISTENERS = 1 if sys.platform == "win32" else 16
_FIRST_REQUEST_SECONDS = 0.1
_POLL_SECONDS = 0.02
_FINALISER_SECONDS = 5


class HttpServer:
    def __init__(self, app: Edge) -> None:
        self._limits = ConnectionLimits(lambda: app.gateway.config.settings.limits)
        protocol: Any = partial(LimitedProtocol, self._limits)
        options = uvicorn.Config(
            app,
            http=protocol,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
        )
        options.load()
        self._server = uvicorn.Server(options)
        self._server.lifespan = LifespanOff(options)
        self._state = self._server.server_state

    async def start(self, listener: socket.socket) -> None:
        # Not `serve`, which takes the signals for itself.
        await self._server.startup([listener, *(listener.dup() for _ in range(_LISTENERS - 1))])
        self._ticker = asyncio.create_task(self._server.main_loop())
        self._sweeper = asyncio.create_task(self._limits.keep_sweeping())

    def end_keep_alive(self) -> None:
        """Clients learn to connect anew, instead of finding their connection closed as they use it."""
        header = (b"connection", b"close")
        self._server.config.encoded_headers.append(header)
        self._state.default_headers.append(header)

    def stop_accepting(self) -> None:
        for server in self._server.servers:
            server.close()

    async def finish_requests(self) -> None:
        if self._state.connections:
            # A connection that was accepted a moment ago looks idle until its request is read.
            await asyncio.sleep(_FIRST_REQUEST_SECONDS)
        for connection in list(self._state.connections):
            connection.shutdown()
        while self._state.connections or self._state.tasks:
            await asyncio.sleep(_POLL_SECONDS)

    async def cut(self) -> int:
        """Break the connections that are left, and say how many. To a request, its client has left."""
        connections = list(self._state.connections)
        for connection in connections:
            connection.transport.abort()
        if self._state.tasks:
            # They still settle and record what they used.
            await asyncio.wait(self._state.tasks, timeout=_FINALISER_SECONDS)
        self._ticker.cancel()
        self._sweeper.cancel()
        return len(connections)
