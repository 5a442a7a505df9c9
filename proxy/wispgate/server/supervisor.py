"""Keeps several workers serving one socket, all on the last config that was good."""

import asyncio
import os
import socket
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Self

import structlog

from wispgate.config import Config
from wispgate.core.background import BackgroundTasks
from wispgate.core.errors import SetupError
from wispgate.server import ipc
from wispgate.server.ipc import Channel, ConfigResult, Drain, RecordReload, UseConfig
from wispgate.server.process import StopSignal, wait_for_first

# -P keeps the working directory off the import path, as it is for the `wispgate` command.
_WORKER_COMMAND = (sys.executable, "-P", "-m", "wispgate.server.worker")
_MIN_RESTART_PAUSE = 0.1
_MAX_RESTART_PAUSE = 10.0
_STEADY_SECONDS = 30
"""A worker that served for this long wasn't in a crash loop."""
_RELOAD_SECONDS = 60
_CLOSING_SECONDS = 10
"""What a worker gets to write its records, once it has drained."""

log = structlog.get_logger()


class WorkerProcess:
    """A worker, as its supervisor sees it."""

    def __init__(self, process: asyncio.subprocess.Process, channel: Channel) -> None:
        self.process = process
        self.channel = channel
        self.is_serving = False
        self._lock = asyncio.Lock()

    @classmethod
    async def spawn(cls, listener: socket.socket, metrics_dir: str) -> Self:
        ours, theirs = socket.socketpair()
        channel = await Channel.open(ours)
        shared = (listener.fileno(), theirs.fileno())
        try:
            with theirs:
                process = await asyncio.create_subprocess_exec(
                    *_WORKER_COMMAND,
                    *map(str, shared),
                    pass_fds=shared,
                    env=os.environ | {ipc.METRICS_FOLDER_VARIABLE: metrics_dir},
                    start_new_session=True,  # Ctrl-C is for the supervisor alone
                )
        except OSError as error:
            channel.close()
            raise SetupError(f"Can't start a worker: {error.strerror}.") from None
        return cls(process, channel)

    async def use_config(self, config: Config) -> None:
        """Start it, or change its config. Raise `SetupError` if it refuses or dies."""
        async with self._lock:
            self.channel.send(UseConfig(config))
            answer = await self.channel.receive()
        if not isinstance(answer, ConfigResult):
            status = await self.process.wait()
            raise SetupError(f"A worker ended with status {status} as it loaded {config.path}.")
        if answer.error:
            raise SetupError(answer.error)
        self.is_serving = True

    async def reap(self) -> int:
        """Kill it if it still runs, and return its exit status."""
        self.is_serving = False
        self.kill()
        status = await self.process.wait()
        self.channel.close()
        return status

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()


class Supervisor:
    """Starts the workers, replaces those that end, and passes on reloads and the order to drain."""

    def __init__(self, config: Config, listener: socket.socket, metrics_dir: str, stop: StopSignal) -> None:
        self.config = config
        self._listener = listener
        self._metrics_dir = metrics_dir
        self._stop = stop
        self._workers: list[WorkerProcess] = []
        self._restarters = BackgroundTasks()
        self._has_started = False

    async def start(self, count: int) -> None:
        """Start the workers, and wait until all serve or a stop is requested. Raise the first failure."""
        for _ in range(count):
            self._workers.append(await WorkerProcess.spawn(self._listener, self._metrics_dir))
        await wait_for_first(self._configure_all(), self._stop.requested.wait())
        if not self._stop.requested.is_set():
            self._has_started = True
            for slot in range(count):
                self._restarters.repeat("worker supervision", partial(self._keep_running, slot), every=0)

    async def reload(self, config: Config) -> None:
        """Reload one worker first, so that a config which fails, or crashes it, reaches no other."""
        while not (first := self._find_serving()):
            await asyncio.sleep(_MIN_RESTART_PAUSE)
        await _reload_worker(first, config)
        self.config = config
        others = [worker for worker in self._workers if worker is not first]
        await asyncio.gather(*(_reload_or_drain(worker, config) for worker in others))

    def record_reload(self, error: str | None) -> None:
        if worker := self._find_serving():
            worker.channel.send(RecordReload(error))

    async def close(self) -> None:
        if not self._has_started:
            self._stop.forced.set()  # It never said that it was listening, so there is nothing to drain.
        await self._restarters.close()
        # While this copy is open, the system goes on taking connections that nobody will answer.
        self._listener.close()
        shutdown = self.config.settings.shutdown
        self._broadcast(Drain(force=False))
        timeout = shutdown.delay + shutdown.grace
        await wait_for_first(self._wait_for_exits(), self._stop.forced.wait(), timeout=timeout)
        self._broadcast(Drain(force=True))
        await wait_for_first(self._wait_for_exits(), timeout=_CLOSING_SECONDS)
        for worker in self._workers:
            if worker.is_serving and worker.process.returncode is None:
                log.error("worker killed", worker=worker.process.pid, cause="It didn't stop in time.")
            await worker.reap()

    async def _configure_all(self) -> None:
        await asyncio.gather(*(worker.use_config(self.config) for worker in self._workers))

    async def _keep_running(self, slot: int) -> None:
        """Replace the worker in this slot whenever it ends, more slowly while that keeps happening."""
        pause = _MIN_RESTART_PAUSE
        while True:
            worker = self._workers[slot]
            since = time.monotonic()
            await worker.process.wait()
            status = await worker.reap()
            if time.monotonic() - since > _STEADY_SECONDS:
                pause = _MIN_RESTART_PAUSE
            log.error("worker ended", worker=worker.process.pid, status=status, next_try_in=pause)
            while True:
                await asyncio.sleep(pause)
                pause = min(pause * 2, _MAX_RESTART_PAUSE)
                try:
                    await self._replace(slot)
                    break
                except SetupError as error:
                    log.error("worker not replaced", cause=str(error), next_try_in=pause)

    async def _replace(self, slot: int) -> None:
        worker = self._workers[slot] = await WorkerProcess.spawn(self._listener, self._metrics_dir)
        try:
            await worker.use_config(self.config)
        except SetupError:
            await worker.reap()
            raise
        log.info("worker replaced", worker=worker.process.pid)

    def _find_serving(self) -> WorkerProcess | None:
        return next((worker for worker in self._workers if worker.is_serving), None)

    def _broadcast(self, drain: Drain) -> None:
        for worker in self._workers:
            worker.channel.send(drain)

    async def _wait_for_exits(self) -> None:
        for worker in self._workers:
            await worker.process.wait()


async def _reload_worker(worker: WorkerProcess, config: Config) -> None:
    # One that is stuck must not wake up later with a config of its own.
    deadline = asyncio.get_running_loop().call_later(_RELOAD_SECONDS, worker.kill)
    try:
        await worker.use_config(config)
    finally:
        deadline.cancel()


async def _reload_or_drain(worker: WorkerProcess, config: Config) -> None:
    try:
        await _reload_worker(worker, config)
    except SetupError as error:
        # It mustn't go on under an old policy. Its replacement starts with the new one.
        if worker.process.returncode is None:
            log.error("worker out of step", worker=worker.process.pid, cause=str(error))
            worker.channel.send(Drain(force=False))


@asynccontextmanager
async def open_supervisor(
    config: Config, listener: socket.socket, count: int, stop: StopSignal
) -> AsyncIterator[Supervisor]:
    """Start `count` workers. Leaving drains them."""
    folder = ipc.create_metrics_folder()
    with ipc.using_metrics_folder(folder):
        supervisor = Supervisor(config, listener, folder, stop)
        try:
            await supervisor.start(count)
            yield supervisor
        finally:
            await supervisor.close()
