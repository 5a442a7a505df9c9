"""Shares out the memory that open requests take."""

from collections import Counter

from wispgate.api.fair_queue import Sender
from wispgate.core.errors import GatewayError

_RETRY = {"retry-after": "1"}


class RequestMemory:
    """A key may hold as much as it leaves free, and a user as much as their key could still take.

    So one key holds at most half of the memory and one user a third, which leaves room for the others.
    """

    def __init__(self) -> None:
        self._total = 0
        self._held = Counter[Sender | str]()
        """By sender, and by key."""

    def take(self, sender: Sender, size: int, limit: int) -> None:
        """Counts `size` more bytes as the sender's, or raises a 429."""
        free = limit - self._total - size
        free_for_key = free - self._held[sender.key] - size
        free_for_user = free_for_key - self._held[sender] - size
        if (free_for_user if sender.user else free_for_key) < 0:
            message = (
                "Too many requests, or too large ones, are open at once (limits.request_memory). "
                "Try again when some have ended."
            )
            raise GatewayError(429, "request_memory_limit", message, headers=_RETRY)
        self._add(sender, size)

    def release(self, sender: Sender, size: int) -> None:
        self._add(sender, -size)

    def _add(self, sender: Sender, size: int) -> None:
        self._total += size
        for holder in (sender, sender.key):
            self._held[holder] += size
            if not self._held[holder]:
                del self._held[holder]
