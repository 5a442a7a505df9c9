"""Carries the SDK's HTTP requests on our own connections.

Those of httpx2 take more CPU, and close after a streamed answer, so that each call would pay for a handshake.
"""

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from functools import cache

import aiohttp
import httpx2
from yarl import URL

from wispgate.net.exchange import BROKEN, Exchange
from wispgate.net.pool import CONNECT_SECONDS, Pool

# Idle connections go before most servers drop them: a write lost that way has no known outcome.
_IDLE_SECONDS = 1.5
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)

_certificates = cache(httpx2.create_ssl_context)


class Carrier(httpx2.AsyncBaseTransport):
    def __init__(self) -> None:
        self._pool = Pool(keepalive_timeout=_IDLE_SECONDS, ssl=_certificates())

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        exchange = Exchange(silence=math.inf)  # A call has a time limit of its own.
        url = URL(str(request.url), encoded=True)
        try:
            with _as_httpx_errors():
                to = self._pool.destination(url, CONNECT_SECONDS, request.method)
                head = await exchange.send(to, request.headers, await request.aread(), may_repeat=False)
        except BaseException:
            exchange.close()
            raise
        # aiohttp decompresses the body, so limits hold for its full size.
        headers = [each for each in head.raw_headers if each[0].lower() != b"content-encoding"]
        return httpx2.Response(head.code, headers=headers, stream=_Body(exchange))

    async def aclose(self) -> None:
        await self._pool.close()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_httpx_errors():
            while piece := await self._exchange.read():
                yield piece

    async def aclose(self) -> None:
        try:
            await self._exchange.finish()
        finally:
            self._exchange.close()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    """Any other kind would end the whole session, and not only this request."""
    try:
        yield
    except _NEVER_SENT as error:
        raise httpx2.ConnectError(type(error).__name__) from error
    except (*BROKEN, ValueError) as error:  # The last is for a header that can't be sent.
        raise httpx2.ReadError(type(error).__name__) from error
