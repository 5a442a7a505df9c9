"""Pools connections to providers, and exchanges one request and response on each at a time.

They are aiohttp's, because httpx's pool slows to a crawl at a few hundred open streams. Its session is left
out: cookies, redirects and the rest that we don't want would be a sixth of what a small request costs.
"""

import asyncio
import socket
import time
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from yarl import URL

CONNECTION_ERRORS = (aiohttp.ClientError, HttpProcessingError, TimeoutError)

_CLOSED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
_LAST_BYTES_SECONDS = 0.05
# A later close didn't cross with the request: the provider had it, and may bill it.
_CROSSING_SECONDS = 2
_CONNECT_SECONDS = 10
# A model may think for minutes. NAT gateways drop a connection that is idle so long, and tell neither end.
# macOS calls the first option TCP_KEEPALIVE.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPALIVE": 60, "TCP_KEEPINTVL": 15, "TCP_KEEPCNT": 4}


class ProviderProtocol(ResponseHandler):
    """aiohttp's response handler, with two of its habits corrected."""

    was_used = False

    def mark_used(self) -> bool:
        """Note that a request is being sent, and return whether an earlier one was."""
        was_used = self.was_used
        self.was_used = True
        return was_used

    def resume_reading(self, *arguments: Any, **options: Any) -> None:
        # aiohttp asks after every read, and then runs its parser again on nothing.
        if self._reading_paused:
            super().resume_reading(*arguments, **options)

    def set_exception(self, exc: BaseException, *arguments: Any, **options: Any) -> None:
        # aiohttp tells of bad framing only whoever waits for a head, and leaves the body's reader waiting.
        if isinstance(exc, HttpProcessingError) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(exc)
        super().set_exception(exc, *arguments, **options)


class Endpoint:
    """What all requests to one URL have in common."""

    def __init__(self, connector: aiohttp.TCPConnector, method: str, url: str, timeout: float) -> None:
        address = URL(url)
        proxy = _proxy_for(address)
        self._connector = connector
        self.method = method
        self.url = str(address.with_user(None))
        """As it is sent, for signing."""
        self.timeout = timeout
        self._connect_timeout = aiohttp.ClientTimeout(connect=timeout, sock_connect=_CONNECT_SECONDS)
        self._request = aiohttp.ClientRequest(
            method, address, headers={"user-agent": "wispgate"}, proxy=proxy
        )
        # A proxy that has no tunnel to make needs the whole URL.
        target = address.with_user(None) if proxy and address.scheme == "http" else address.raw_path_qs
        self.request_line = f"{method} {target} HTTP/1.1"
        self.headers = self._request.headers
        """Without a tunnel, a proxy's password is among them once `connect` has returned."""

    async def connect(self) -> tuple[Connection, ProviderProtocol]:
        try:
            while True:
                connection = await self._connector.connect(self._request, [], self._connect_timeout)
                protocol = cast(ProviderProtocol, connection.protocol)
                # What came while it was idle would be taken for the answer.
                if not (protocol.was_used and protocol.should_close):
                    return connection, protocol
                connection.close()
        except TimeoutError:
            raise aiohttp.ConnectionTimeoutError from None
        except aiohttp.ClientError:
            raise
        except OSError as error:
            raise aiohttp.ClientConnectorError(self._request.connection_key, error) from None


class ConnectionPool:
    def __init__(self) -> None:
        self._connector = aiohttp.TCPConnector(limit=0, socket_factory=_socket_with_keepalive)
        self._connector._factory = partial(ProviderProtocol, loop=asyncio.get_running_loop())  # type: ignore[assignment]
        self._endpoints: dict[tuple[str, float], Endpoint] = {}

    def post_endpoint(self, url: str, timeout: float) -> Endpoint:
        """Return the endpoint for POSTs to a URL. Each is cached, so `url` must come from the config."""
        if (url, timeout) not in self._endpoints:
            self._endpoints[url, timeout] = Endpoint(self._connector, "POST", url, timeout)
        return self._endpoints[url, timeout]

    def get_endpoint(self, url: str, timeout: float) -> Endpoint:
        """Return an endpoint for a GET. It isn't cached, so `url` may hold a cursor."""
        return Endpoint(self._connector, "GET", url, timeout)

    async def close(self) -> None:
        await self._connector.close()


def _socket_with_keepalive(address: aiohttp.AddrInfoType) -> socket.socket:
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return sock


def _proxy_for(address: URL) -> URL | None:
    """Find the proxy in HTTPS_PROXY or its kin. As in curl and httpx, a bare host means plain HTTP."""
    if proxy_bypass(address.host_port_subcomponent or "") or not (proxy := getproxies().get(address.scheme)):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


class HttpExchange:
    """One request and its response. A wait raises one of `CONNECTION_ERRORS`, such as an idle timeout.

    A wait that timed out or was cancelled loses nothing, and can be repeated until `close`.
    """

    def __init__(self, idle_timeout: float) -> None:
        self._idle_timeout = idle_timeout
        self._bytes_seen = 0
        self.is_sent = False
        """Whether the provider may have got the request."""
        self._connection: Connection | None = None
        self._content: aiohttp.StreamReader | None = None

    async def send(self, endpoint: Endpoint, headers: Mapping[str, str], body: bytes) -> RawResponseMessage:
        """Send the request, and return the response's status and headers."""
        may_resend = True
        while True:
            self._connection, protocol = await endpoint.connect()
            was_used = protocol.mark_used()
            try:
                return await self._send(protocol, endpoint, headers, body)
            except _CLOSED:
                has_crossed = was_used and time.monotonic() - self._waiting_since < _CROSSING_SECONDS
                if not (has_crossed and may_resend):
                    raise
            # The provider closed an idle connection just as we used it.
            may_resend = self.is_sent = False
            self.close()

    async def read_head(self) -> RawResponseMessage:
        """Wait for the status and headers of a request that has been sent."""
        self._waiting_since = time.monotonic()
        while True:
            head, content = await self._protocol.read()
            if head.code >= 200 or head.code == 101:
                self._content = content
                return head

    def read(self) -> Awaitable[bytes]:
        """Return the next bytes to arrive, and none at the end."""
        assert self._content
        self._waiting_since = time.monotonic()
        self._bytes_seen = self._content.total_bytes
        return self._content.readany()

    async def finish(self) -> None:
        """Wait briefly for the body's end, just after `[DONE]`. Only then can the connection be reused."""
        if self._content and not self._content.is_eof():
            with suppress(*CONNECTION_ERRORS):
                async with asyncio.timeout(_LAST_BYTES_SECONDS):
                    await self._content.wait_eof()

    def close(self) -> None:
        """Release the connection. Before the response's end, close it, which tells the provider to stop."""
        if connection := self._connection:
            self._connection = None
            self._timer.cancel()
            if self._content and self._content.is_eof():
                connection.release()
            else:
                self._protocol.abort()  # Closing alone would go on sending what is left of the request.
                connection.close()

    async def _send(
        self, protocol: ProviderProtocol, endpoint: Endpoint, headers: Mapping[str, str], body: bytes
    ) -> RawResponseMessage:
        loop = asyncio.get_running_loop()
        self._protocol = protocol
        self._waiting_since = time.monotonic()
        self._timer = loop.call_later(self._idle_timeout, self._check_idle)
        protocol.set_response_params(read_until_eof=True)
        all_headers = endpoint.headers.copy()
        all_headers.update(headers)
        if body:
            all_headers["content-length"] = str(len(body))
        writer = StreamWriter(protocol, loop)
        await writer.write_headers(endpoint.request_line, all_headers)
        await writer.write(body, drain=False)  # A refusal may come before the body has been taken.
        self.is_sent = True
        return await self.read_head()

    def _check_idle(self) -> None:
        """Fail the wait if it has been idle too long. aiohttp's own timer would be reset for every chunk."""
        content = self._content
        if content and content.is_eof():
            return
        # If more has come since we last asked, it is our client that is slow.
        is_silent = not content or content.total_bytes == self._bytes_seen
        left = self._idle_timeout - (time.monotonic() - self._waiting_since if is_silent else 0)
        # Only the wait fails. `set_exception` on the stream would also discard an answer that comes late.
        waiter = (content or self._protocol)._waiter
        if left <= 0 and waiter and not waiter.done():
            waiter.set_exception(TimeoutError())
        delay = left if left > 0 else self._idle_timeout
        self._timer = asyncio.get_running_loop().call_later(delay, self._check_idle)
