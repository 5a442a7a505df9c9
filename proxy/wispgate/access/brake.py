"""Slows the guessing of credentials, without locking out those who share the guesser's address."""

import time
from collections import Counter

from wispgate.core.errors import GatewayError
from wispgate.core.units import MINUTE

_MOST_REMEMBERED = 100_000


class Brake:
    """Counts in memory, since strangers must not be able to write to the store."""

    def __init__(self) -> None:
        self._failures: Counter[str] = Counter()
        self._until = 0.0
        self._familiar: set[tuple[str, str]] = set()

    def failed(self, address: str, most: int) -> None:
        self.refuse_past(address, most)
        if len(self._failures) < _MOST_REMEMBERED or address in self._failures:
            self._failures[address] += 1

    def admit_guessable(self, address: str, hashed: str, most: int) -> None:
        """While the brake is on, a lucky guess gets the same answer as any other."""
        if (address, hashed) not in self._familiar:
            self.refuse_past(address, most)
            if len(self._familiar) >= _MOST_REMEMBERED:
                self._familiar.clear()
            self._familiar.add((address, hashed))

    def refuse_past(self, address: str, most: int) -> None:
        now = time.monotonic()
        if now >= self._until:
            self._failures, self._until = Counter(), now + MINUTE
        if self._failures[address] >= most:
            message = "Too many unknown credentials came from this address (limits.auth_failures_per_minute)."
            wait = {"retry-after": str(int(self._until - now) + 1)}
            raise GatewayError(429, "too_many_auth_failures", message, headers=wait)
