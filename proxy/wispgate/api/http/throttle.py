"""Spaces out the requests of a sender who stalls the process.

The queues take senders in rotation by request, which is fair only while requests cost about the same. One
with thousands of messages can take as long as a thousand small ones, and can't be interrupted.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from wispgate.api.http.fair_queue import MIN_LENGTH, Sender
from wispgate.core.errors import GatewayError
from wispgate.core.units import KIB
from wispgate.wire import json

LARGE_BODY = 32 * KIB

# A stall counts for this many times its length, so a sender's stalls take a third of the time at most.
_WEIGHT = 3
# With nobody else to make room for, this leaves time for health checks and newcomers.
_WEIGHT_ALONE = 1.1
_ALONE_AFTER_SECONDS = 10
# So that one large request, or a garbage collection, delays nothing.
_FREE_SECONDS = 0.3
# See `_head_start`. An ordinary conversation is below the minimum, and so waits for no other.
_MIN_HEAD_START = 0.005
_HEAD_START_AFTER_DELAY = 0.05
_SECONDS_PER_BYTE = 4e-9
_SECONDS_PER_VALUE = 4e-6
_FREE_VALUES = 10_000
_MAX_SECONDS_FOR_VALUES = 0.4


@dataclass(slots=True)
class _Account:
    paid_at: float = 0.0
    """When the sender will have waited out all of their stalls."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    arrivals: deque[float] = field(default_factory=deque)
    """Of the requests that are waiting, oldest first."""

    @property
    def delay(self) -> float:
        return self.paid_at - _FREE_SECONDS - time.monotonic()


class Throttle:
    def __init__(self) -> None:
        self._accounts: dict[Sender, _Account] = {}
        """Only for senders who have lately sent a large body or caused a stall."""
        self._last_sender: Sender | None = None
        self._shared_until = 0.0
        self._next_sweep = 0.0

    def saw(self, sender: Sender) -> None:
        """Notes a sender's request, to know whether the process has several senders."""
        if self._last_sender not in (sender, None):
            self._shared_until = time.monotonic() + _ALONE_AFTER_SECONDS
        self._last_sender = sender

    def charge(self, sender: Sender, seconds: float) -> None:
        """Counts a stall that has just ended."""
        now = time.monotonic()
        account = self._account(sender)
        weight = _WEIGHT if now < self._shared_until else _WEIGHT_ALONE
        account.paid_at = max(account.paid_at + seconds, now) + (weight - 1) * seconds

    def is_backed_up(self, sender: Sender, seconds: float) -> bool:
        """Whether many of the sender's requests are waiting, and one has waited that long."""
        account = self._accounts.get(sender)
        if not account or len(account.arrivals) < MIN_LENGTH:
            return False
        return account.arrivals[0] < time.monotonic() - seconds

    async def wait_for_turn(
        self, sender: Sender, body: bytes, client_left: Callable[[], Awaitable[object]]
    ) -> None:
        """Returns when the sender's earlier requests have started, and their stalls are waited out.

        Raises a 499 if `client_left` has finished by then.
        """
        head_start = _head_start(body)
        known = self._accounts.get(sender)
        if head_start < _MIN_HEAD_START and not (known and known.delay > 0):
            return
        account = self._account(sender)
        account.arrivals.append(arrived := time.monotonic())
        left = asyncio.ensure_future(client_left())
        try:
            await account.turn.acquire()
            try:
                while (delay := account.delay) > 0 and not left.done():
                    await asyncio.wait([left], timeout=delay)
                    head_start = max(head_start, _HEAD_START_AFTER_DELAY)
                if left.done():
                    head_start = 0
                    raise GatewayError(499, "client_left", "The client left while its request was waiting.")
            finally:
                asyncio.get_running_loop().call_later(head_start, account.turn.release)
        finally:
            left.cancel()
            account.arrivals.remove(arrived)

    def _account(self, sender: Sender) -> _Account:
        if (now := time.monotonic()) >= self._next_sweep:
            self._next_sweep = now + 1
            self._accounts = {
                owner: each
                for owner, each in self._accounts.items()
                if each.paid_at > now or each.arrivals or each.turn.locked()
            }
        return self._accounts.setdefault(sender, _Account())


def _head_start(body: bytes) -> float:
    """Returns the time that a large body gets before the sender's next one.

    Its slow step may come only after a wait for the store, in which all the others would start uncharged.
    """
    if len(body) < LARGE_BODY:
        return 0
    values = max(0, json.count_values(body) - _FREE_VALUES)
    return len(body) * _SECONDS_PER_BYTE + min(values * _SECONDS_PER_VALUE, _MAX_SECONDS_FOR_VALUES)
