"""Serves HTTP/1.1 with uvicorn, and adds limits on connections and a shutdown in steps.

uvicorn has no public API for either, so this file uses its server's state and its protocol class. No other
file does, and pyproject.toml pins uvicorn's minor version for this one.
"""

import asyncio
import socket
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import httptools
import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from wispgate.api.http.errors import encode_problem
from wispgate.app import App
from wispgate.config import LimitsConfig
from wispgate.core.background import BackgroundTasks
from wispgate.core.errors import Problem
from wispgate.core.units import KIB

# uvloop accepts one connection from each listener in a turn. With only one, a busy process would leave new
# connections in the kernel's queue, where they can be neither refused nor told apart from health checks.
_LISTENERS = 1 if sys.platform == "win32" else 16
_FIRST_REQUEST_SECONDS = 0.1
_POLL_SECONDS = 0.02
_FINALISER_SECONDS = 5
# Longer than clients and load balancers keep idle connections, so that we never close one as they use it.
_KEEP_ALIVE_SECONDS = 650
_MAX_HEADER_BYTES = 64 * KIB
_MAX_HALF_SENT = 1000
_MAX_PIPELINED = 16
_SWEEP_SECONDS = 0.5

_INVALID_REQUEST = "Invalid HTTP request received."
_HEADERS_TOO_LARGE = Problem(
    431, "headers_too_large", f"The request's address and headers are over {_MAX_HEADER_BYTES} bytes."
)


class HttpServer:
    """Accepts connections for an app. To shut down, call the methods after `start` in their order."""

    def __init__(self, app: App) -> None:
        self._limits = ConnectionLimits(lambda: app.services.settings.limits)
        protocol: Any = partial(LimitedProtocol, self._limits)
        options = uvicorn.Config(
            app.asgi,
            http=protocol,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        options.load()
        self._server = uvicorn.Server(options)
        self._server.lifespan = options.lifespan_class(options)
        self._state = self._server.server_state
        self._tasks = BackgroundTasks()

    async def start(self, listener: socket.socket) -> None:
        # Not `serve`, which takes the signals for itself.
        await self._server.startup([listener, *(listener.dup() for _ in range(_LISTENERS - 1))])
        self._tasks.repeat("HTTP server clock", self._server.main_loop, every=0)
        self._tasks.repeat("connection sweep", self._limits.close_expired, every=_SWEEP_SECONDS)

    def end_keep_alive(self) -> None:
        """Tell clients to reconnect, so that none finds its connection closed as it uses it."""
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
        """Break the connections that are left, and return how many. To a request, its client has left."""
        connections = list(self._state.connections)
        for connection in connections:
            connection.transport.abort()
        if self._state.tasks:
            # They still settle and record what they used.
            await asyncio.wait(self._state.tasks, timeout=_FINALISER_SECONDS)
        await self._tasks.close()
        return len(connections)


class ConnectionLimits:
    """Bounds the connections that hold no whole request: in time, and in number by closing the oldest.

    uvicorn doesn't limit the time that headers take, and any byte stops its keep-alive timer.
    """

    def __init__(self, limits: Callable[[], LimitsConfig]) -> None:
        self._limits = limits
        # Each maps a connection to when it came into that state, oldest first.
        self._unused: dict[LimitedProtocol, float] = {}
        self._idle: dict[LimitedProtocol, float] = {}
        self._half_sent: dict[LimitedProtocol, float] = {}
        self._max_files = _open_files_limit()

    def mark_opened(self, connection: "LimitedProtocol") -> None:
        self._unused[connection] = time.monotonic()
        self._make_room()

    def mark_idle(self, connection: "LimitedProtocol") -> None:
        if connection not in self._idle and connection not in self._unused:
            self.forget(connection)
            self._idle[connection] = time.monotonic()
            self._make_room()

    def mark_half_sent(self, connection: "LimitedProtocol") -> None:
        if connection not in self._half_sent:
            self.forget(connection)
            self._half_sent[connection] = time.monotonic()
            if len(self._half_sent) > min(_MAX_HALF_SENT, self._max_files // 8):
                self._close_oldest(self._half_sent)

    def forget(self, connection: "LimitedProtocol") -> None:
        for connections in (self._unused, self._idle, self._half_sent):
            connections.pop(connection, None)

    async def close_expired(self) -> None:
        self._max_files = _open_files_limit()
        now = time.monotonic()
        read_timeout = self._limits().request_read
        for connections, timeout in (
            (self._unused, read_timeout),
            (self._half_sent, read_timeout),
            (self._idle, _KEEP_ALIVE_SECONDS),
        ):
            while connections and next(iter(connections.values())) < now - timeout:
                self._close_oldest(connections)

    def _make_room(self) -> None:
        # Without a free descriptor, a process can neither accept a connection nor reach a provider.
        if len(self._unused) + len(self._idle) > min(self._limits().idle_connections, self._max_files // 2):
            self._close_oldest(max(self._idle, self._unused, key=len))

    def _close_oldest(self, connections: dict["LimitedProtocol", float]) -> None:
        connection = next(iter(connections))
        del connections[connection]
        connection.transport.close()


def _open_files_limit() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return sys.maxsize if soft == resource.RLIM_INFINITY else soft


class _ResponseTransport:
    """The transport that a response is written to. It lets the connection decide how to close."""

    __slots__ = ("close", "is_closing", "write")

    def __init__(self, connection: "LimitedProtocol") -> None:
        self.write = connection.transport.write
        self.is_closing = connection.transport.is_closing
        self.close = connection.close_after_response


class LimitedProtocol(HttpToolsProtocol):
    """uvicorn's HTTP/1.1, which also limits headers and reports each connection's state to its limits."""

    def __init__(self, limits: ConnectionLimits, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limits = limits
        self._is_mid_request = False
        self._is_lingering = False
        self._header_bytes = 0
        """The bytes received since the last headers or piece of a body. That covers trailers too."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._limits.mark_opened(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._limits.forget(self)
        super().connection_lost(exc)
        if self.cycle:
            self.cycle.transport = self.transport  # A reference cycle would leave each to the collector.

    def data_received(self, data: bytes) -> None:
        if self._is_lingering:
            return
        self._header_bytes += len(data)
        self._parse(data)
        if self._header_bytes > _MAX_HEADER_BYTES:
            self._refuse_headers()
        self._report_state()

    def on_message_begin(self) -> None:
        self._is_mid_request = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        # The count of bytes received may include the start of the body.
        if self._header_bytes > _MAX_HEADER_BYTES and self._size_of_headers() > _MAX_HEADER_BYTES:
            self._refuse_headers()
        if len(self.pipeline) >= _MAX_PIPELINED:
            self.transport.abort()
        if self.transport.is_closing():
            raise ConnectionAbortedError  # Stops the parser.
        if self._offers_upgrade():
            return
        self._header_bytes = 0
        self._limits.forget(self)
        super().on_headers_complete()
        self.cycle.transport = _ResponseTransport(self)  # type: ignore[assignment]

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._offers_upgrade():
            self._is_mid_request = False
            super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._report_state()

    def close_after_response(self) -> None:
        """Close the connection, but first discard the rest of an upload that was refused early.

        Closing with data unread resets the connection, and many clients then never see the response.
        """
        if self._is_mid_request and not (self._is_responding or self.transport.is_closing()):
            self._is_lingering = True  # It counts as half-sent, which bounds its time.
            self.transport.write_eof()
        else:
            self.transport.close()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    @property
    def _is_responding(self) -> bool:
        return bool(self.cycle and not self.cycle.response_complete)

    def _parse(self, data: bytes) -> None:
        """Parse like uvicorn, but serve a request that offers an upgrade as if it didn't.

        Java's HttpClient sends `Upgrade: h2c`. The parser then takes the body for the new protocol.
        """
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.logger.warning(_INVALID_REQUEST)
            self.send_400_response(_INVALID_REQUEST)
        except httptools.HttpParserUpgrade as upgrade:
            if self._offers_upgrade():
                head = self._head_without_upgrade()
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does.
                self._parse(head + data[upgrade.args[0] :])

    def _offers_upgrade(self) -> bool:
        return self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers)

    def _head_without_upgrade(self) -> bytes:
        version = self.parser.get_http_version().encode()
        start = b"%b %b HTTP/%b\r\n" % (self.parser.get_method(), self.url, version)
        headers = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"".join((start, *headers, b"\r\n"))

    def _report_state(self) -> None:
        if self._is_responding or self.transport.is_closing():
            return  # While a request is being answered, the time limit on its body is the app's.
        if self._is_mid_request:
            self._limits.mark_half_sent(self)
        else:
            self._limits.mark_idle(self)

    def _size_of_headers(self) -> int:
        return len(self.url) + sum(len(name) + len(value) + len(": \r\n") for name, value in self.headers)

    def _refuse_headers(self) -> None:
        if not (self._is_responding or self.transport.is_closing()):
            body = encode_problem(_HEADERS_TOO_LARGE, speaks_anthropic=False)
            self.transport.write(
                b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-type: application/json\r\n"
                b"content-length: %d\r\nconnection: close\r\n\r\n%b" % (len(body), body)
            )
        self.transport.close()
