"""Feeds a provider's answer to its reader as it arrives."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from wispgate.core.messages import Delta
from wispgate.net.exchange import BROKEN
from wispgate.providers import http
from wispgate.wire import sse
from wispgate.wire.answer import Reader

Emit = Callable[[list[Delta]], Awaitable[None]]
"""Takes each part of the answer as it arrives. The provider isn't read until it returns."""


class Outlet(Protocol):
    emit: Emit
    """It may change between two parts."""


class Feed:
    """Reads one answer. If `pump` is cancelled or times out, calling it again goes on from there."""

    def __init__(
        self, answer: http.Answer, reader: Reader, max_size: int, limit: str, *, keeps_text: bool
    ) -> None:
        """`max_size` bounds an event or a whole answer, and `limit` names that setting."""
        self._answer = answer
        self._reader = reader
        self._max_size = max_size
        self._limit = limit
        self._events = sse.EventReader(max_size)
        self._body = bytearray()
        self.text = bytearray() if keeps_text else None
        """The text and reasoning so far, from which to bound the output if no count comes."""
        self.text_length = 0
        """The same in characters, as `Reader.output_size` counts."""
        self.was_cut = False
        """Whether the connection broke after the answer had finished, which may have lost its count."""

    async def pump(self, outlet: Outlet, *, is_stream: bool) -> None:
        if is_stream:
            await self._pump_events(outlet)
            return
        while piece := await self._answer.read():
            self._body += piece
            if len(self._body) > self._max_size:
                raise sse.event_too_large(self._max_size, self._limit)
        body = bytes(self._body)
        self._body.clear()
        await outlet.emit(self._kept(self._reader.read_whole(body)))

    async def _pump_events(self, outlet: Outlet) -> None:
        answer, reader, events = self._answer, self._reader, self._events
        while not reader.done:
            try:
                piece = await answer.read()
            except BROKEN:
                if reader.finished:
                    self.was_cut = True
                    return
                raise
            if events.is_between_events and (plain := reader.read_plain_frame(piece, self._max_size)):
                await outlet.emit([plain] if self.text is None else self._kept([plain]))
                continue
            if not piece:
                return
            deltas: list[Delta] = []
            try:
                for event in events.feed(piece):
                    if delta := reader.read_event(event):
                        deltas.append(delta)
            finally:
                # What came before an error is delivered, however the stream was split.
                if deltas:
                    await outlet.emit(self._kept(deltas))

    def _kept(self, deltas: list[Delta]) -> list[Delta]:
        if self.text is not None:
            for delta in deltas:
                said = delta.reasoning + delta.text
                self.text += said.encode(errors="replace")
                self.text_length += len(said)
        return deltas


async def read_all(answer: http.Answer, most: int) -> bytes:
    pieces, size = [], 0
    while piece := await answer.read():
        pieces.append(piece)
        if (size := size + len(piece)) > most:
            raise sse.event_too_large(most, "provider_event")
    return b"".join(pieces)
