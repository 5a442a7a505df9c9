"""A time limit on Redis that isn't used up by this process's own work."""

import asyncio
from typing import Any, Self

_TICK_SECONDS = 0.1


class Patience:
    """Counts ticks of the event loop: while that is busy, an answer may be waiting unread."""

    def __init__(self, seconds: float) -> None:
        self.seconds_left = seconds
        self._timeout = asyncio.timeout(None)
        self._loop = asyncio.get_running_loop()

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
        return self

    async def __aexit__(self, *failure: Any) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(*failure)

    def _tick(self) -> None:
        self.seconds_left -= _TICK_SECONDS
        if self.seconds_left > 0:
            self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
        else:
            self._timeout.reschedule(0)
