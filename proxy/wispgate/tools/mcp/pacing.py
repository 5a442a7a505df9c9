"""Bounds how fast a server's output is taken in, so that a flood leaves time for everyone else."""

import asyncio
import time

_BURST_SECONDS = 0.5


class Pacer:
    """Slows a reader down. The server then blocks on its full pipe or socket, and nothing piles up here."""

    def __init__(self) -> None:
        self._free_at = 0.0

    async def charge(self, seconds: float) -> None:
        """Counts work as taking this long, and sleeps once the reader is ahead of the clock."""
        now = time.monotonic()
        self._free_at = max(self._free_at, now - _BURST_SECONDS) + seconds
        await asyncio.sleep(max(0, self._free_at - now))


class RateLimit:
    """Admits `limit` things in each period of `seconds`."""

    def __init__(self, limit: int, seconds: float) -> None:
        self._limit = limit
        self._seconds = seconds
        self._period_ends = 0.0
        self._count = 0

    def admit(self) -> bool:
        if (now := time.monotonic()) >= self._period_ends:
            self._period_ends = now + self._seconds
            self._count = 0
        self._count += 1
        return self._count <= self._limit
