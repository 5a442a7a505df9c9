"""An HTTP client light enough to keep a proxy busy from one core."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol, cast

import httptools

from bench import BenchError


class Request(Protocol):
    @property
    def body(self) -> bytes: ...

    @property
    def stream(self) -> bool: ...

    def check(self, status: int, reply: bytes) -> None: ...


@dataclass
class Endpoint:
    """Where requests go, and a tally of what has passed."""

    port: int
    headers: dict[str, str] = field(default_factory=dict)
    path: str = "/v1/chat/completions"
    keys: Iterator[str] | None = None
    """If set, each request is sent with the next."""
    requests: int = 0
    events: int = 0

    @asynccontextmanager
    async def connect(self, count: int) -> AsyncIterator[list["Client"]]:
        loop, clients = asyncio.get_running_loop(), []
        with ExitStack() as stack:
            for _ in range(count):
                transport, client = await loop.create_connection(lambda: Client(self), "127.0.0.1", self.port)
                stack.callback(transport.close)
                clients.append(client)
            yield clients


class Client(asyncio.Protocol):
    """One kept-alive connection."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.began = asyncio.Event()
        """Set by the first bytes of an answer's body."""
        self._endpoint = endpoint
        self._parser = httptools.HttpResponseParser(self)
        self._body: list[bytes] = []
        self._stream = False
        self._ended = asyncio.Event()
        self._broken = False
        headers = {"host": f"127.0.0.1:{endpoint.port}", "content-type": "application/json"}
        lines = "".join(f"{name}: {value}\r\n" for name, value in (headers | endpoint.headers).items())
        self._head = f"POST {endpoint.path} HTTP/1.1\r\n{lines}".encode()

    async def ask(self, question: Request) -> None:
        """Raises unless the answer is right."""
        self._body, self._stream = [], question.stream
        self._endpoint.requests += 1
        if not self._broken:
            self.began.clear()
            self._ended.clear()
            head, body = self._head, question.body
            if self._endpoint.keys:
                head += f"authorization: Bearer {next(self._endpoint.keys)}\r\n".encode()
            self._transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
            await self._ended.wait()
        if self._broken:
            raise BenchError(f"a connection was cut, after {b''.join(self._body)[-300:]!r}")
        question.check(self._parser.get_status_code(), b"".join(self._body))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._broken = True
        self._ended.set()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, piece: bytes) -> None:
        self._body.append(piece)
        self.began.set()
        if self._stream:
            self._endpoint.events += piece.count(b"data:")

    def on_message_complete(self) -> None:
        self._ended.set()
