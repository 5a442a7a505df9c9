"""What a supervisor and its workers share: a channel to each worker, and a folder for metrics."""

import asyncio
import fcntl
import os
import pickle
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

from msgspec import Struct

from wispgate.config import Config
from wispgate.core.errors import SetupError

METRICS_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_LENGTH_BYTES = 4


class UseConfig(Struct, frozen=True):
    """Start with this config or, later, change to it. The worker answers with a `ConfigResult`."""

    config: Config


class ConfigResult(Struct, frozen=True):
    error: str | None = None


class RecordReload(Struct, frozen=True):
    error: str | None


class Drain(Struct, frozen=True):
    force: bool


Message = UseConfig | ConfigResult | RecordReload | Drain


class Channel:
    """Carries pickled messages over a socket pair that only the supervisor and one worker hold."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    @classmethod
    async def open(cls, end: socket.socket) -> Self:
        return cls(*await asyncio.open_unix_connection(sock=end))

    def send(self, message: Message) -> None:
        """Send without waiting. Do nothing if the other side is gone."""
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(_LENGTH_BYTES) + data)

    async def receive(self) -> Message | None:
        """Return the next message, or None once the other side is gone."""
        try:
            length = int.from_bytes(await self._reader.readexactly(_LENGTH_BYTES))
            message: Message = pickle.loads(await self._reader.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        return message

    def close(self) -> None:
        self._writer.close()


def create_metrics_folder() -> str:
    try:
        return tempfile.mkdtemp(prefix="wispgate-metrics-")
    except OSError as error:
        raise SetupError(f"--workers needs a temporary directory: {error.strerror}. Set TMPDIR.") from None


@contextmanager
def using_metrics_folder(folder: str) -> Iterator[None]:
    """Hold the folder. The last process to leave removes it: the supervisor, unless that was killed."""
    Path(folder).mkdir(mode=0o700, exist_ok=True)  # A cleaner of temporary files may have removed it.
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    try:
        yield
    finally:
        # Let go first, or two that leave together might each see the other.
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        os.close(descriptor)
