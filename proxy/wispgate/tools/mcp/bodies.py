"""How the SDK gets to read an HTTP answer's body."""

from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
import httpx2

_LAST_BYTES_SECONDS = 0.05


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
        async for piece in self._sent.aiter_bytes():
            if (size := size + len(piece)) > self._most:
                raise TooLargeError(f"its answer is larger than {self._most} bytes (limits.mcp_message)")
            yield piece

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
