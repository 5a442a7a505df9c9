"""Keeps several workers serving one socket, all on the last config that was good."""

import asyncio
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import structlog

from wispgate.config import Config
from wispgate.core.errors import SetupError
from wispgate.server import metrics_folder
from wispgate.server.channel import Drain, RecordReload
from wispgate.server.child import Child
from wispgate.server.process import Stop, first_of

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 10.0
_STEADY_SECONDS = 30
"""A worker that served for this long wasn't in a crash loop."""
_RELOAD_SECONDS = 60
_CLOSING_SECONDS = 10
"""What a worker gets to write its records, once it has drained."""

log = structlog.get_logger()


class Supervisor:
    def __init__(self, config: Config, listener: socket.socket, metrics_dir: str, stop: Stop) -> None:
        self.config, self._listener, self._metrics_dir, self._stop = config, listener, metrics_dir, stop
        self._children: list[Child] = []
        self._keepers: list[asyncio.Task[None]] = []

    async def start(self, count: int) -> None:
        """Returns when all serve or a stop is asked for. The first mistake is raised."""
        for _ in range(count):
            self._children.append(await Child.spawn(self._listener, self._metrics_dir))
        await first_of(self._all_serve(), self._stop.asked.wait())
        if not self._stop.asked.is_set():
            self._keepers = [asyncio.create_task(self._keep(place)) for place in range(count)]

    async def reload(self, config: Config) -> None:
        """One worker tries it first, so that a config which fails, or kills, reaches no other."""
        while not (first := self._one_that_serves()):
            await asyncio.sleep(_SHORTEST_PAUSE)
        await _change(first, config)
        self.config = config
        others = [child for child in self._children if child is not first]
        await asyncio.gather(*(_follow(child, config) for child in others))

    def record_reload(self, error: str | None) -> None:
        if child := self._one_that_serves():
            child.channel.send(RecordReload(error))

    async def close(self) -> None:
        if not self._keepers:
            self._stop.hurried.set()  # it never said that it was listening, so there is nothing to drain
        for keeper in self._keepers:
            keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)
        # While this copy is open, the system goes on taking connections that nobody will answer.
        self._listener.close()
        shutdown = self.config.settings.shutdown
        self._order(Drain(hurry=False))
        await first_of(self._ended(), self._stop.hurried.wait(), timeout=shutdown.delay + shutdown.grace)
        self._order(Drain(hurry=True))
        await first_of(self._ended(), timeout=_CLOSING_SECONDS)
        for child in self._children:
            if child.serving and child.process.returncode is None:
                log.error("worker killed", worker=child.process.pid, cause="It didn't stop in time.")
            await child.end()

    async def _all_serve(self) -> None:
        await asyncio.gather(*(child.use(self.config) for child in self._children))

    async def _keep(self, place: int) -> None:
        """Replace the worker in this place whenever it ends, more slowly while that keeps happening."""
        pause = _SHORTEST_PAUSE
        while True:
            child, since = self._children[place], time.monotonic()
            await child.process.wait()
            status = await child.end()
            if time.monotonic() - since > _STEADY_SECONDS:
                pause = _SHORTEST_PAUSE
            log.error("worker ended", worker=child.process.pid, status=status, next_try_in=pause)
            while True:
                await asyncio.sleep(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
                try:
                    await self._replace(place)
                    break
                except SetupError as error:
                    log.error("worker not replaced", cause=str(error), next_try_in=pause)

    async def _replace(self, place: int) -> None:
        child = self._children[place] = await Child.spawn(self._listener, self._metrics_dir)
        try:
            await child.use(self.config)
        except SetupError:
            await child.end()
            raise
        log.info("worker replaced", worker=child.process.pid)

    def _one_that_serves(self) -> Child | None:
        return next((child for child in self._children if child.serving), None)

    def _order(self, drain: Drain) -> None:
        for child in self._children:
            child.channel.send(drain)

    async def _ended(self) -> None:
        for child in self._children:
            await child.process.wait()


async def _change(child: Child, config: Config) -> None:
    # One that is stuck must not wake up later with a config of its own.
    deadline = asyncio.get_running_loop().call_later(_RELOAD_SECONDS, child.kill)
    try:
        await child.use(config)
    finally:
        deadline.cancel()


async def _follow(child: Child, config: Config) -> None:
    try:
        await _change(child, config)
    except SetupError as error:
        # It mustn't go on under an old policy. Its replacement starts with the new one.
        if child.process.returncode is None:
            log.error("worker out of step", worker=child.process.pid, cause=str(error))
            child.channel.send(Drain(hurry=False))


@asynccontextmanager
async def open_supervisor(
    config: Config, listener: socket.socket, count: int, stop: Stop
) -> AsyncIterator[Supervisor]:
    """Leaving drains the workers."""
    folder = metrics_folder.create()
    with metrics_folder.using(folder):
        supervisor = Supervisor(config, listener, folder, stop)
        try:
            await supervisor.start(count)
            yield supervisor
        finally:
            await supervisor.close()
