"""What a supervisor and its worker say to each other, over a socket pair that only they hold."""

import asyncio
import pickle
import socket
from dataclasses import dataclass
from typing import Self

from wispgate.config import Config

_LENGTH_BYTES = 4


@dataclass(frozen=True)
class Use:
    """Start with this config or, later, change to it. The worker answers with an `Outcome`."""

    config: Config


@dataclass(frozen=True)
class Outcome:
    error: str | None = None


@dataclass(frozen=True)
class RecordReload:
    error: str | None


@dataclass(frozen=True)
class Drain:
    hurry: bool


Message = Use | Outcome | RecordReload | Drain


class Channel:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def over(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end))

    def send(self, message: Message) -> None:
        """Never waits, and does nothing if the other side is gone."""
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)

    async def receive(self) -> Message | None:
        """None once the other side is gone."""
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            message: Message = pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        return message

    def close(self) -> None:
        self._writer.close()
