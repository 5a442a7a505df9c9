"""One request to a provider, and its answer."""

import asyncio
import time
from collections.abc import Awaitable, Mapping
from contextlib import suppress

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter

from wispgate.net.pool import Destination, ProviderProtocol

BROKEN = (aiohttp.ClientError, HttpProcessingError, TimeoutError)

_CLOSED = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)
_LAST_BYTES_SECONDS = 0.05
# A later close didn't cross with the request: the provider had it, and may bill it.
_CROSSING_SECONDS = 2


class Exchange:
    """Its waits raise one of `BROKEN`: `TimeoutError` if nothing has come for `silence` seconds.

    A wait that timed out or was cancelled loses nothing, and can be repeated until `close`.
    """

    __slots__ = ("_asked_at", "_connection", "_content", "_had", "_protocol", "_silence", "_timer", "is_sent")

    def __init__(self, silence: float) -> None:
        self._silence, self._had = silence, 0
        self.is_sent = False
        """Whether the provider may have got the request."""
        self._connection: Connection | None = None
        self._content: aiohttp.StreamReader | None = None

    async def send(self, to: Destination, headers: Mapping[str, str], body: bytes) -> RawResponseMessage:
        """Gives the answer's status and headers."""
        may_repeat = True
        while True:
            self._connection, protocol = await to.connect()
            was_used, protocol.was_used = protocol.was_used, True
            try:
                return await self._send(protocol, to, headers, body)
            except _CLOSED:
                if not (was_used and may_repeat and time.monotonic() - self._asked_at < _CROSSING_SECONDS):
                    raise
            # The provider closed an idle connection just as we used it.
            may_repeat = self.is_sent = False
            self.close()

    async def read_head(self) -> RawResponseMessage:
        """Waits for the status and headers of a request that has been sent."""
        self._asked_at = time.monotonic()
        while True:
            head, content = await self._protocol.read()
            if head.code >= 200 or head.code == 101:
                self._content = content
                return head

    def read(self) -> Awaitable[bytes]:
        """The next bytes to arrive; none at the end."""
        assert self._content
        self._asked_at, self._had = time.monotonic(), self._content.total_bytes
        return self._content.readany()

    async def finish(self) -> None:
        """A stream's body ends just after `[DONE]`, and only a connection read to its end is used again."""
        if self._content and not self._content.is_eof():
            with suppress(*BROKEN):
                async with asyncio.timeout(_LAST_BYTES_SECONDS):
                    await self._content.wait_eof()

    def close(self) -> None:
        """Before the answer's end this closes the connection, which is how a provider learns to stop."""
        if connection := self._connection:
            self._connection = None
            self._timer.cancel()
            if self._content and self._content.is_eof():
                connection.release()
            else:
                self._protocol.abort()  # Closing alone would go on sending what is left of the request.
                connection.close()

    async def _send(
        self, protocol: ProviderProtocol, to: Destination, headers: Mapping[str, str], body: bytes
    ) -> RawResponseMessage:
        loop = asyncio.get_running_loop()
        self._protocol, self._asked_at = protocol, time.monotonic()
        self._timer = loop.call_later(self._silence, self._watch)
        protocol.set_response_params(read_until_eof=True)
        all_headers = to.headers.copy()
        all_headers.update(headers)
        if body:
            all_headers["content-length"] = str(len(body))
        writer = StreamWriter(protocol, loop)
        await writer.write_headers(to.request_line, all_headers)
        await writer.write(body, drain=False)  # A refusal may come before the body has been taken.
        self.is_sent = True
        return await self.read_head()

    def _watch(self) -> None:
        """One timer a silence, where aiohttp's own would be set anew for every chunk."""
        content = self._content
        if content and content.is_eof():
            return
        # If more has come since we last asked, it is our client that is slow.
        is_silent = not content or content.total_bytes == self._had
        left = self._silence - (time.monotonic() - self._asked_at if is_silent else 0)
        # Only the wait fails. `set_exception` on the stream would also discard an answer that comes late.
        if left <= 0 and (waiter := (content or self._protocol)._waiter) and not waiter.done():
            waiter.set_exception(TimeoutError())
        self._timer = asyncio.get_running_loop().call_later(left if left > 0 else self._silence, self._watch)
