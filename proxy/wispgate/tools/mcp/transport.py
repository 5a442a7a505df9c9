"""What the HTTP and stdio transports share: their errors, and backpressure on a server's output."""

import asyncio
import time
from dataclasses import dataclass

import httpx2

from wispgate.oauth.discovery import Challenge

_BURST_SECONDS = 0.5


# The SDK hides a response's status, but passes on a `RequestError` as the cause of that one call's failure.
class BadResponseError(httpx2.RequestError):
    """The response is unusable or too large, and the server may have acted on the request."""


class NotAcceptedError(httpx2.RequestError):
    """The server did not act on the request."""


class SessionLostError(NotAcceptedError):
    """The server no longer knows the session."""


class RejectedError(NotAcceptedError):
    """The server refused the credential."""

    def __init__(self, status: int, challenge: Challenge, token: str) -> None:
        super().__init__(f"it refused the gateway's credential ({status})")
        self.challenge = challenge
        self.token = token


@dataclass(slots=True)
class ReadPacer:
    """Slows a reader down. The server then blocks on its full pipe or socket, and nothing piles up here."""

    _free_at: float = 0

    async def charge(self, seconds: float) -> None:
        """Count work as taking this long, and sleep once the reader is ahead of the clock."""
        now = time.monotonic()
        self._free_at = max(self._free_at, now - _BURST_SECONDS) + seconds
        await asyncio.sleep(max(0, self._free_at - now))


@dataclass(slots=True)
class RateLimit:
    """Admits `limit` events in each period of `seconds`."""

    limit: int
    seconds: float
    _period_ends: float = 0
    _count: int = 0

    def admit(self) -> bool:
        if (now := time.monotonic()) >= self._period_ends:
            self._period_ends = now + self.seconds
            self._count = 0
        self._count += 1
        return self._count <= self.limit
