"""A worker process, as its supervisor sees it."""

import asyncio
import os
import socket
import sys
from contextlib import suppress
from typing import Self

from wispgate.config import Config
from wispgate.core.errors import SetupError
from wispgate.server import metrics_folder
from wispgate.server.channel import Channel, Outcome, Use

# -P keeps the working directory off the import path, as it is for the `wispgate` command.
_COMMAND = (sys.executable, "-P", "-m", "wispgate.server.worker")


class Child:
    def __init__(self, process: asyncio.subprocess.Process, channel: Channel) -> None:
        self.process, self.channel = process, channel
        self.serving = False
        self._turn = asyncio.Lock()

    @classmethod
    async def spawn(cls, listener: socket.socket, metrics_dir: str) -> Self:
        ours, theirs = socket.socketpair()
        channel = await Channel.over(ours)
        shared = (listener.fileno(), theirs.fileno())
        try:
            with theirs:
                process = await asyncio.create_subprocess_exec(
                    *_COMMAND,
                    *map(str, shared),
                    pass_fds=shared,
                    env=os.environ | {metrics_folder.VARIABLE: metrics_dir},
                    start_new_session=True,  # Ctrl-C is for the supervisor alone
                )
        except OSError as error:
            channel.close()
            raise SetupError(f"Can't start a worker: {error.strerror}.") from None
        return cls(process, channel)

    async def use(self, config: Config) -> None:
        """Start it, or change its config. Raises `SetupError` if it refuses or dies."""
        async with self._turn:
            self.channel.send(Use(config))
            answer = await self.channel.receive()
        if not isinstance(answer, Outcome):
            status = await self.process.wait()
            raise SetupError(f"A worker ended with status {status} as it loaded {config.path}.")
        if answer.error:
            raise SetupError(answer.error)
        self.serving = True

    async def end(self) -> int:
        """Kill it if it still runs, and give its exit status."""
        self.serving = False
        self.kill()
        status = await self.process.wait()
        self.channel.close()
        return status

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()
