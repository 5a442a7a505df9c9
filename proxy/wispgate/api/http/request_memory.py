"""Shares out the memory that open requests take."""

import asyncio
import gc
import time
from collections import Counter

from wispgate.api.http.fair_queue import Sender
from wispgate.core.errors import GatewayError
from wispgate.core.units import MIB

_RETRY = {"retry-after": "1"}
_MAX_UNCOLLECTED = 16 * MIB
# The pause after a collection, in multiples of its length, so that callers can't keep the process collecting.
_PAUSE_FACTOR = 10


class RequestMemory:
    """A key may hold as much as it leaves free, and a user as much as their key could still take.

    So one key holds at most half of the memory and one user a third, which leaves room for the others.
    """

    def __init__(self) -> None:
        self._total = 0
        self._uncollected = 0
        self._collection: asyncio.TimerHandle | None = None
        self._next_collection = 0.0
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

    def collect_after(self, size: int) -> None:
        """Notes an ended request that may be left in a reference cycle, and now and then frees them all.

        An exception's traceback makes such a cycle. Python's collector counts objects and not bytes, so by
        itself it would let gigabytes of refused bodies pile up.
        """
        self._uncollected += size
        if self._uncollected >= _MAX_UNCOLLECTED and not self._collection:
            delay = max(0, self._next_collection - time.monotonic())
            self._collection = asyncio.get_running_loop().call_later(delay, self._collect)

    def _collect(self) -> None:
        self._uncollected = 0
        self._collection = None
        began = time.thread_time()
        gc.collect()
        self._next_collection = time.monotonic() + _PAUSE_FACTOR * (time.thread_time() - began)

    def _add(self, sender: Sender, size: int) -> None:
        self._total += size
        for holder in (sender, sender.key):
            self._held[holder] += size
            if not self._held[holder]:
                del self._held[holder]
