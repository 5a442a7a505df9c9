"""Supervised background tasks: an unexpected exception is logged, and periodic work goes on."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, NoReturn

import structlog

from wispgate.core.errors import StoreDownError

log = structlog.get_logger()

Step = Callable[[], Awaitable[object]]

RETRY_SECONDS = 1.0
"""The shortest pause after a failure, so that a step with no interval can't spin."""


async def repeat(name: str, step: Step, *, every: float, retry_seconds: float | None = None) -> NoReturn:
    """Run `step` now, and again `every` seconds after it ends, until cancelled.

    A failure is logged as "NAME failed". Each kind is logged once, until "NAME resumed" marks a success.
    `retry_seconds` replaces `RETRY_SECONDS` for a step that must recover sooner.
    """
    logged_failures: set[type[Exception]] = set()
    while True:
        shortest_pause = RETRY_SECONDS if retry_seconds is None else retry_seconds
        try:
            await step()
        except StoreDownError:
            pass  # The store logs its own outages.
        except Exception as error:
            if type(error) not in logged_failures:
                _log_failure(name, error)
            logged_failures.add(type(error))
        else:
            if logged_failures:
                log.info(f"{name} resumed")
            logged_failures.clear()
            shortest_pause = 0
        await asyncio.sleep(max(every, shortest_pause))


class BackgroundTasks:
    """Owns the tasks that one part of the gateway runs between requests."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._cancelled: set[asyncio.Task[Any]] = set()

    def repeat(self, name: str, step: Step, *, every: float, retry_seconds: float | None = None) -> None:
        """Start a periodic task. See `repeat`."""

        async def cancellable_step() -> None:
            try:
                await step()
            finally:
                # A library may swallow a cancellation or turn it into an error. `close` would then hang.
                if asyncio.current_task() in self._cancelled:
                    raise asyncio.CancelledError

        self.start(name, repeat(name, cancellable_step, every=every, retry_seconds=retry_seconds))

    def start(self, name: str, work: Coroutine[Any, Any, object]) -> asyncio.Task[Any]:
        """Start a task that runs once, and log its failure if it fails."""
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(partial(self._on_done, name))
        return task

    async def wait(self) -> None:
        """Wait for the present tasks to end. Periodic ones end only when cancelled."""
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def close(self) -> None:
        """Cancel every task, and wait for each to clean up."""
        self._cancelled = set(self._tasks)
        for task in self._tasks:
            task.cancel()
        await self.wait()

    def _on_done(self, name: str, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, StoreDownError):
            _log_failure(name, error)


def _log_failure(name: str, error: BaseException) -> None:
    log.error(f"{name} failed", cause=f"{type(error).__name__}: {error}", exc_info=error)
