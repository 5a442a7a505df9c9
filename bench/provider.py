"""The mock provider: `python -m bench.provider PORT`. It answers with `max_tokens` words, or a tool call."""

import asyncio
import sys
import time
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread
from typing import Any, cast

import httptools
import msgspec
import uvloop

from bench import answers

_WHOLE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%b"
# The last header is `proxy_buffering off` for this response alone.
_STREAM = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n"
    b"x-accel-buffering: no\r\n\r\n"
)


class _Message(msgspec.Struct):
    content: str | list[Any] | None = None


class _Request(msgspec.Struct):
    messages: list[msgspec.Raw]
    max_tokens: int = 0
    max_completion_tokens: int = 0
    stream: bool = False


class Pacer:
    """Sends the streams' chunks in turn, evenly spaced. The loop's own timers would bunch them up."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._waiting = loop, SimpleQueue[Callable[[], None]]()
        self.later = self._waiting.put
        Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        while send := self._waiting.get():
            time.sleep(answers.CHUNK_SECONDS / (self._waiting.qsize() + 1))
            self._loop.call_soon_threadsafe(send)


class Provider(asyncio.Protocol):
    def __init__(self, held: list["Provider"], pacer: Pacer) -> None:
        self._held, self._pacer = held, pacer
        self._parser = httptools.HttpRequestParser(self)
        self._body: list[bytes] = []
        self._unsent: list[bytes] = []
        self._chunks = answers.chunks

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, url: bytes) -> None:
        self._chunks = answers.message_events if url.endswith(b"/messages") else answers.chunks

    def on_body(self, piece: bytes) -> None:
        self._body.append(piece)

    def on_message_complete(self) -> None:
        body, self._body = b"".join(self._body), []
        if body:
            self._answer(msgspec.json.decode(body, type=_Request))
        else:
            self._transport.write(_WHOLE % (2, b"{}"))  # a health check

    def _answer(self, request: _Request) -> None:
        prompt = msgspec.json.decode(request.messages[-1], type=_Message).content
        length = request.max_tokens or request.max_completion_tokens
        while prompt == answers.RELEASE and self._held:
            self._held.pop().send_chunk()
        if request.stream:
            self._unsent = self._chunks(length)[::-1]
            self._transport.write(_STREAM)
            self.send_chunk(then_hold=prompt == answers.HOLD)
        else:
            asked = answers.CALL.fullmatch(str(prompt))
            answer = answers.tool_call(**asked.groupdict()) if asked else answers.whole(length)
            self._transport.write(_WHOLE % (len(answer), answer))

    def send_chunk(self, *, then_hold: bool = False) -> None:
        if self._transport.is_closing():
            return
        chunk = self._unsent.pop()
        self._transport.write(b"%x\r\n%b\r\n%b" % (len(chunk), chunk, b"" if self._unsent else b"0\r\n\r\n"))
        if then_hold:
            self._held.append(self)
        elif self._unsent:
            self._pacer.later(self.send_chunk)


async def serve(port: int) -> None:
    held: list[Provider] = []
    loop = asyncio.get_running_loop()
    pacer = Pacer(loop)
    server = await loop.create_server(lambda: Provider(held, pacer), "127.0.0.1", port, backlog=2048)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
