"""How the SDK gets to read an HTTP answer's body."""

from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
import httpx2

from wispgate.core.units import MIB
from wispgate.tools.mcp.pacing import Pacer
from wispgate.wire.json import mend_surrogates

_LAST_BYTES_SECONDS = 0.05
# An event is usually three lines.
_LINES_PER_SECOND = 6000
_BYTES_PER_SECOND = 50 * MIB
_SLICE_BYTES = 16 * 1024


class TooLargeError(httpx2.RequestError):
    pass


class Bounded(httpx2.AsyncByteStream):
    """It does the decompressing, so that the bound is on the full size."""

    def __init__(self, response: httpx2.Response, most: int) -> None:
        self._sent = httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)
        self._most = most
        response.headers.pop("content-encoding", None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        pieces = []
        async for piece in self._sent.aiter_bytes():
            if (size := size + len(piece)) > self._most:
                raise TooLargeError(f"its answer is larger than {self._most} bytes (limits.mcp_message)")
            pieces.append(piece)
        yield mend_surrogates(b"".join(pieces))

    async def aclose(self) -> None:
        await self._sent.aclose()


class EventStream(httpx2.AsyncByteStream):
    """Passes events on at a bounded rate, since the SDK parses each and starts a task for it.

    It passes whole lines, so that it can mend a cut emoji, for which the SDK would refuse the message.
    """

    def __init__(self, response: httpx2.Response, pacer: Pacer, max_line: int) -> None:
        self._sent = httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)
        self._pacer = pacer
        self._max_line = max_line
        response.headers.pop("content-encoding", None)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        held = bytearray()
        async for received in self._sent.aiter_bytes():
            for start in range(0, len(received), _SLICE_BYTES):
                piece = received[start : start + _SLICE_BYTES]
                lines = max(piece.count(b"\n"), piece.count(b"\r"))
                await self._pacer.charge(lines / _LINES_PER_SECOND + len(piece) / _BYTES_PER_SECOND)
                end = max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1
                if end or len(held) > self._max_line:  # The SDK refuses a line that is too long.
                    yield mend_surrogates(bytes(held) + piece[:end])
                    held.clear()
                held += piece[end:]
        yield bytes(held)

    async def aclose(self) -> None:
        await self._sent.aclose()


class ReadToItsEnd(httpx2.AsyncByteStream):
    """The SDK stops at a stream's result, and only a connection read to its end is used again."""

    def __init__(self, response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._stream, self._pieces = response.stream, aiter(response.stream)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for piece in self._pieces:
            yield piece

    async def aclose(self) -> None:
        try:
            with anyio.move_on_after(_LAST_BYTES_SECONDS), suppress(httpx2.RequestError):
                async for _ in self._pieces:
                    pass
        finally:
            await self._stream.aclose()
