"""Runs the process's event loop, and handles its signals."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_LEFTOVER_SECONDS = 1


class StopSignal:
    """Whether the process was asked to drain, and whether it was then told not to wait for that."""

    def __init__(self) -> None:
        self.requested = asyncio.Event()
        self.forced = asyncio.Event()

    def escalate(self) -> None:
        """Request a stop or, the second time, force it."""
        (self.forced if self.requested.is_set() else self.requested).set()


def run(main: Coroutine[Any, Any, None]) -> None:
    """Run `main` like `asyncio.run`, but don't wait for a tool that ignores being cancelled."""
    if sys.platform == "win32":
        loop = asyncio.new_event_loop()
    else:
        import uvloop

        loop = uvloop.new_event_loop()
    try:
        loop.run_until_complete(main)
    finally:
        if leftovers := asyncio.all_tasks(loop):
            for task in leftovers:
                task.cancel()
            loop.run_until_complete(asyncio.wait(leftovers, timeout=_LEFTOVER_SECONDS))
        # All is written. If a tool's thread now holds up the exit, one more signal ends it.
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)


async def wait_for_first(*waits: Awaitable[object], timeout: float | None = None) -> None:
    """Wait for one of these or for the time to pass, and cancel the rest."""
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    try:
        done, _ = await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    for task in done:
        task.result()


def on_stop_signals(action: Callable[[], None]) -> None:
    for number in _STOP_SIGNALS:
        _on_signal(number, action)


def on_hangup(action: Callable[[], None]) -> None:
    if sys.platform != "win32":
        _on_signal(signal.SIGHUP, action)


def ignore_hangups() -> None:
    """Ignore SIGHUP, so that asking for a reload can't kill a process that is still starting."""
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, signal.SIG_IGN)


def _on_signal(number: int, action: Callable[[], None]) -> None:
    # Windows has no `add_signal_handler`.
    loop = asyncio.get_running_loop()
    signal.signal(number, lambda *_: loop.call_soon_threadsafe(action))
