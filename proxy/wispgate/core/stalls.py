"""Detects tasks that block the event loop, so that the time can be charged to the caller responsible."""

import sys
import threading
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from time import perf_counter, thread_time
from typing import Any, TypeVar

T = TypeVar("T")

# Far above an ordinary request's longest step, and above one tick of Windows's clock.
_MIN_STALL_SECONDS = 0.02
# On a shared core, a step holds the others up for longer than its CPU time.
_MAX_SLOWDOWN = 4
# Reading the CPU clock is a system call, so the steps that start within this time share one reading.
_SAMPLE_SECONDS = 0.001

on_stall: ContextVar[Callable[[float], None] | None] = ContextVar("on_stall", default=None)
"""Receives the seconds of each stall. It is set for a request, whose tasks inherit it."""


class _ThreadClocks(threading.local):
    sample = (float("-inf"), 0.0)
    """The wall clock and this thread's CPU clock, as last read together."""


_clocks = _ThreadClocks()


class StallTimer(Coroutine[Any, Any, T], Generator[Any, Any, T]):
    """Wraps a task's coroutine, and reports each long step between two suspensions to `on_stall`."""

    __slots__ = ("_coroutine",)

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def send(self, value: Any = None) -> Any:
        began = perf_counter()
        sampled_at, cpu_sample = _clocks.sample
        if began - sampled_at > _SAMPLE_SECONDS:
            sampled_at, cpu_sample = _clocks.sample = (began, thread_time())
        modules = len(sys.modules)
        try:
            return self._coroutine.send(value)
        finally:
            # An import is slow only once, and is not the fault of the request that first needs it.
            if (took := perf_counter() - began) > _MIN_STALL_SECONDS and len(sys.modules) == modules:
                # Other steps may have used all the time between the sample and this one's start.
                _report(took, thread_time() - cpu_sample - (began - sampled_at))

    __next__ = send

    def throw(self, *error: Any) -> Any:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, Any, T]:
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # anyio and debuggers inspect a task's coroutine.


def _report(seconds: float, cpu_seconds: float) -> None:
    """Report a long step only if it used the CPU, so that nobody is blamed when the whole process pauses."""
    if cpu_seconds > _MIN_STALL_SECONDS and (report := on_stall.get()):
        report(min(seconds, _MAX_SLOWDOWN * cpu_seconds))
