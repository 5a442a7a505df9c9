"""Finds out whose work holds up the event loop."""

import sys
from collections.abc import Callable, Coroutine, Generator
from contextvars import ContextVar
from time import perf_counter, thread_time
from typing import Any, TypeVar

T = TypeVar("T")

# Far above an ordinary request's longest step, and above one tick of Windows's clock.
_MIN_STALL_SECONDS = 0.02
# On a shared core, a step holds the others up for longer than its CPU time.
_MAX_SLOWDOWN = 4

on_stall: ContextVar[Callable[[float], None] | None] = ContextVar("on_stall", default=None)
"""Is told the seconds of each stall. It is set for a request, and the tasks that it starts inherit it."""


class Timed(Coroutine[Any, Any, T], Generator[Any, Any, T]):
    """Wraps a task's coroutine, and reports each long step between two suspensions to `on_stall`."""

    __slots__ = ("_coroutine",)

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._coroutine = coroutine

    def send(self, value: Any = None) -> Any:
        began = perf_counter()
        cpu_before = thread_time()
        modules = len(sys.modules)
        try:
            return self._coroutine.send(value)
        finally:
            # An import is slow only once, and is not the fault of the request that first needs it.
            if (took := perf_counter() - began) > _MIN_STALL_SECONDS and len(sys.modules) == modules:
                _report(took, thread_time() - cpu_before)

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
    """Goes by CPU time, so that nobody is blamed for a pause of the whole process."""
    if cpu_seconds > _MIN_STALL_SECONDS and (report := on_stall.get()):
        report(min(seconds, _MAX_SLOWDOWN * cpu_seconds))
