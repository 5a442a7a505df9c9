"""Runs work that a caller's input can make slow in worker processes, under limits on time and memory.

A thread would not do, since it can't be stopped and native code keeps the interpreter's lock. The pools of
anyio and multiprocessing run the program's main script again, which a mounted gateway's host doesn't expect.
"""

import asyncio
import pickle
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar, TypeVarTuple
from weakref import WeakValueDictionary

from anyio.lowlevel import RunVar

from wispgate.core.caller import MASTER, Caller
from wispgate.core.units import MIB, MINUTE

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

DEFAULT_CPU_SECONDS = 10
DEFAULT_MEMORY = 512 * MIB
_QUICK_CPU_SECONDS = 1
_SLOTS_PER_QUEUE = 3
_IDLE_SECONDS = 5 * MINUTE
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from wispgate.core.worker_process import main; main()"

current_caller: ContextVar[Caller] = ContextVar("current_caller", default=MASTER)
"""The caller whose share of the slots this task uses. It is set for each request and each run."""


class WorkLimitError(Exception):
    """The worker process ended without a result. The message completes a sentence about the work."""


class _OutOfTimeError(WorkLimitError):
    pass


class FairSlots:
    """A semaphore shared fairly: one user holds at most half of the slots, and one key all but one."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._all = asyncio.Semaphore(count)
        self._by_user = WeakValueDictionary[str, asyncio.Semaphore]()
        self._by_key = WeakValueDictionary[str, asyncio.Semaphore]()

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        caller = current_caller.get()
        user = self._by_user.setdefault(caller.payer, asyncio.Semaphore(max(1, self._count // 2)))
        key = self._by_key.setdefault(caller.key_id, asyncio.Semaphore(max(1, self._count - 1)))
        # In this order, a backlog waits in its owner's queue and not ahead of everyone else.
        async with user, key, self._all:
            yield


class _Worker:
    """A worker process, and the thread that waits for its answers."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "wispgate-worker")
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C lets open requests finish, and they may need it.
        )

    async def run(self, request: bytes) -> tuple[Any, Exception | None]:
        return await asyncio.wrap_future(self._thread.submit(self._exchange, request))

    def stop(self) -> None:
        self.process.kill()
        self._thread.submit(self.process.__exit__, None, None, None)  # Closes its pipes, and reaps it.
        self._thread.shutdown(wait=False)

    def _exchange(self, request: bytes) -> Any:
        assert self.process.stdin and self.process.stdout
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            self.process.stdin.write(request)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        status = self.process.wait()
        if sys.platform != "win32" and status == -signal.SIGPROF:
            raise _OutOfTimeError("takes too long (limits.work_time)")
        raise WorkLimitError("takes too much memory (limits.work_memory), or ends its process")


@dataclass(slots=True)
class _Pool:
    """One event loop's limits, queues and idle workers."""

    cpu_seconds: float = DEFAULT_CPU_SECONDS
    memory: int = DEFAULT_MEMORY
    quick: FairSlots = field(default_factory=partial(FairSlots, _SLOTS_PER_QUEUE))
    slow: FairSlots = field(default_factory=partial(FairSlots, _SLOTS_PER_QUEUE))
    idle: dict[_Worker, asyncio.TimerHandle] = field(default_factory=dict)

    def acquire(self) -> _Worker:
        while self.idle:
            worker, timer = self.idle.popitem()
            timer.cancel()
            if worker.process.poll() is None:
                return worker
            worker.stop()
        return _Worker()

    def release(self, worker: _Worker) -> None:
        self.idle[worker] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.retire, worker)

    def retire(self, worker: _Worker) -> None:
        self.idle.pop(worker).cancel()
        worker.stop()


_pools = RunVar[_Pool]("worker_pool")


def _current_pool() -> _Pool:
    if _pools.get(None) is None:
        _pools.set(_Pool())
    return _pools.get()


def set_limits(cpu_seconds: float, memory: int) -> None:
    pool = _current_pool()
    pool.cpu_seconds = float(cpu_seconds)
    pool.memory = int(memory)


def time_limit() -> float:
    """Return the CPU seconds that one job may use."""
    return _current_pool().cpu_seconds


def stop_idle() -> None:
    pool = _current_pool()
    for worker in list(pool.idle):
        pool.retire(worker)


async def run(function: Callable[[*Ts], T], *arguments: *Ts) -> T:
    """Call a module-level function in a worker. Raises what it raises, or `WorkLimitError`.

    Work that needs more than a second starts again in a queue of its own, so that quick work never waits
    long. The function must therefore have no side effects.
    """
    pool = _current_pool()
    job = partial(function, *arguments)
    try:
        async with pool.quick.hold():
            return await run_once(job, min(_QUICK_CPU_SECONDS, pool.cpu_seconds), pool.memory)
    except _OutOfTimeError:
        if pool.cpu_seconds <= _QUICK_CPU_SECONDS:
            raise
    async with pool.slow.hold():
        return await run_once(job, pool.cpu_seconds, pool.memory)


async def run_once(job: Callable[[], T], cpu_seconds: float, memory: int | None) -> T:
    """Run a job in a worker without queueing, for work that has its own limits and its own `FairSlots`."""
    pool = _current_pool()
    request = pickle.dumps((job, cpu_seconds, memory))
    worker = pool.acquire()
    try:
        # CPU time is the real limit, so a busy machine refuses nothing. Windows has only this timeout.
        async with asyncio.timeout(20 + 5 * cpu_seconds):
            result, error = await worker.run(request)
    except BaseException as failure:
        worker.stop()
        if isinstance(failure, TimeoutError):
            raise _OutOfTimeError("takes too long (limits.work_time)") from None
        raise
    pool.release(worker)
    if error:
        raise error
    return result  # type: ignore[no-any-return]
