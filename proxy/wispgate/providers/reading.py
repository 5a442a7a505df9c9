"""Feeds a provider's answer to its reader as it arrives."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from wispgate.core.items import Delta
from wispgate.net.exchange import BROKEN
from wispgate.providers import http
from wispgate.wire import sse
from wispgate.wire.answer import Reader

Emit = Callable[[list[Delta]], Awaitable[None]]
"""Takes each part of the answer as it arrives. The provider isn't read until it returns."""


class Outlet(Protocol):
    emit: Emit
    """It may change between two parts."""


async def read_events(answer: http.Answer, reader: Reader, outlet: Outlet, most: int) -> None:
    events = sse.EventReader(most)
    while not reader.done:
        try:
            piece = await answer.read()
        except BROKEN:
            if reader.finished:
                return
            raise
        if events.is_between_events and (plain := reader.read_plain_frame(piece, most)):
            await outlet.emit([plain])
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
                await outlet.emit(deltas)


async def read_all(answer: http.Answer, most: int, limit: str = "provider_event") -> bytes:
    pieces, size = [], 0
    while piece := await answer.read():
        pieces.append(piece)
        if (size := size + len(piece)) > most:
            raise sse.event_too_large(most, limit)
    return b"".join(pieces)
