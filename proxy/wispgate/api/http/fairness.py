"""Shares one process fairly among senders: its turns, its CPU time and its memory."""

import asyncio
import gc
import time
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from wispgate.config import LimitsConfig
from wispgate.core.errors import GatewayError
from wispgate.core.units import KIB, MIB
from wispgate.wire import json


class Sender(NamedTuple):
    """Whose share a request uses. The process is shared first among keys, then among each key's users.

    Unlike `Caller.payer`, it is known before authentication, and a user has a share under each of their keys.
    """

    key: str
    """Empty for a stranger, whose `user` is then their address."""
    user: str = ""
    """Empty for a key without a user."""


# Seconds over which the queue's pace is measured. A burst that is over sooner is never judged too long.
_PACE_WINDOW = 1.0
# One long stall makes the pace look like zero, so this many requests may always wait.
MIN_QUEUE_LENGTH = 16
_PAUSE_SECONDS = 0.002


class FairQueue:
    """Starts one request in each turn of the event loop, and takes its senders in rotation.

    A turn lasts as long as the work that is ready in it. An idle process therefore starts requests at once,
    and a busy one only as fast as it finishes them. Nothing has to be told how fast the machine is.
    """

    def __init__(self, is_paused: Callable[[], bool] = lambda: False) -> None:
        self._is_paused = is_paused
        self._waiting: dict[str, dict[str, deque[asyncio.Future[None]]]] = {}
        """By key, then by user. The first of each goes next."""
        self._lengths = Counter[str]()
        self._length = 0
        self._is_turn_taken = False
        self._backlog_since = 0.0
        self._started = deque[float]()
        """When waiting requests were started, within the last `_PACE_WINDOW`."""

    def would_wait_over(self, sender: Sender, seconds: float) -> bool:
        """Predict, from the recent pace, whether a new request of this sender's would wait that long."""
        if not self._length or time.monotonic() - self._backlog_since < _PACE_WINDOW:
            return False
        self._forget_old_starts()
        users = self._waiting.get(sender.key, {})
        ahead_in_key = min(self._lengths[sender.key], (len(users.get(sender.user, ())) + 1) * len(users))
        ahead = min(self._length, (ahead_in_key + 1) * len(self._waiting))
        return ahead > max(MIN_QUEUE_LENGTH, len(self._started) / _PACE_WINDOW * seconds)

    async def wait_for_turn(self, sender: Sender) -> None:
        loop = asyncio.get_running_loop()
        if not self._is_turn_taken:
            self._is_turn_taken = True
            loop.call_soon(self._start_next)
            if not self._is_paused():
                return
        if not self._length:
            self._backlog_since = time.monotonic()
        turn = loop.create_future()
        self._waiting.setdefault(sender.key, {}).setdefault(sender.user, deque()).append(turn)
        self._lengths[sender.key] += 1
        self._length += 1
        await turn

    def _start_next(self) -> None:
        if not self._length:
            self._is_turn_taken = False
            return
        if self._is_paused():
            asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self._start_next)
            return
        turn = self._pop()
        if not turn.cancelled():
            turn.set_result(None)
        self._started.append(time.monotonic())
        self._forget_old_starts()
        asyncio.get_running_loop().call_soon(self._start_next)

    def _forget_old_starts(self) -> None:
        window_start = time.monotonic() - _PACE_WINDOW
        while self._started and self._started[0] < window_start:
            self._started.popleft()

    def _pop(self) -> asyncio.Future[None]:
        """Take the next request, and move its user and its key to the back."""
        key = next(iter(self._waiting))
        users = self._waiting.pop(key)
        user = next(iter(users))
        turns = users.pop(user)
        turn = turns.popleft()
        self._length -= 1
        self._lengths[key] -= 1
        if turns:
            users[user] = turns
        if users:
            self._waiting[key] = users
        else:
            del self._lengths[key]
        return turn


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
class _Debt:
    """The waiting that one sender owes for their stalls."""

    paid_at: float = 0.0
    """When the sender will have waited out all of their stalls."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    arrivals: deque[float] = field(default_factory=deque)
    """When each waiting request arrived, oldest first."""

    @property
    def delay(self) -> float:
        return self.paid_at - _FREE_SECONDS - time.monotonic()


class Throttle:
    """Spaces out the requests of a sender who stalls the event loop.

    The queues take senders in rotation by request, which is fair only while requests cost about the same. One
    with thousands of messages can take as long as a thousand small ones, and can't be interrupted.
    """

    def __init__(self) -> None:
        self._debts: dict[Sender, _Debt] = {}
        self._last_sender: Sender | None = None
        self._shared_until = 0.0
        self._next_sweep = 0.0

    def note_request(self, sender: Sender) -> None:
        """Note a sender's request, to know whether the process has several senders."""
        if self._last_sender not in (sender, None):
            self._shared_until = time.monotonic() + _ALONE_AFTER_SECONDS
        self._last_sender = sender

    def charge(self, sender: Sender, seconds: float) -> None:
        """Count a stall that has just ended."""
        now = time.monotonic()
        debt = self._debt_for(sender)
        weight = _WEIGHT if now < self._shared_until else _WEIGHT_ALONE
        debt.paid_at = max(debt.paid_at + seconds, now) + (weight - 1) * seconds

    def is_tracking(self, sender: Sender) -> bool:
        """Return whether the sender has lately sent a large body or caused a stall."""
        return sender in self._debts

    def is_backed_up(self, sender: Sender, seconds: float) -> bool:
        """Return whether many of the sender's requests are waiting, and one has waited that long."""
        debt = self._debts.get(sender)
        if not debt or len(debt.arrivals) < MIN_QUEUE_LENGTH:
            return False
        return debt.arrivals[0] < time.monotonic() - seconds

    async def wait_for_turn(
        self, sender: Sender, body: bytes, client_left: Callable[[], Awaitable[object]]
    ) -> None:
        """Wait until the sender's earlier requests have started, and their stalls are waited out.

        Raise a 499 if `client_left` has finished by then.
        """
        head_start = _head_start(body)
        known = self._debts.get(sender)
        if head_start < _MIN_HEAD_START and not (known and known.delay > 0):
            return
        debt = self._debt_for(sender)
        arrived = time.monotonic()
        debt.arrivals.append(arrived)
        left = asyncio.ensure_future(client_left())
        try:
            await debt.turn.acquire()
            try:
                while (delay := debt.delay) > 0 and not left.done():
                    await asyncio.wait([left], timeout=delay)
                    head_start = max(head_start, _HEAD_START_AFTER_DELAY)
                if left.done():
                    head_start = 0
                    raise GatewayError(499, "client_left", "The client left while its request was waiting.")
            finally:
                asyncio.get_running_loop().call_later(head_start, debt.turn.release)
        finally:
            left.cancel()
            debt.arrivals.remove(arrived)

    def _debt_for(self, sender: Sender) -> _Debt:
        if (now := time.monotonic()) >= self._next_sweep:
            self._next_sweep = now + 1
            self._debts = {
                owner: debt
                for owner, debt in self._debts.items()
                if debt.paid_at > now or debt.arrivals or debt.turn.locked()
            }
        return self._debts.setdefault(sender, _Debt())


def _head_start(body: bytes) -> float:
    """Return the time that a large body gets before the sender's next one.

    Its slow step may come only after a wait for the store, in which all the others would start uncharged.
    """
    if len(body) < LARGE_BODY:
        return 0
    values = max(0, json.count_values(body) - _FREE_VALUES)
    return len(body) * _SECONDS_PER_BYTE + min(values * _SECONDS_PER_VALUE, _MAX_SECONDS_FOR_VALUES)


_MAX_UNCOLLECTED = 16 * MIB
# The pause after a collection, in multiples of its length, so that callers can't keep the process collecting.
_COLLECTION_PAUSE_FACTOR = 10


class RequestMemory:
    """Shares out the memory that open requests take.

    A key may hold as much as it leaves free, and a user as much as their key could still take. So one key
    holds at most half of the memory and one user a third, which leaves room for the others.
    """

    def __init__(self) -> None:
        self._total = 0
        self._uncollected = 0
        self._collection: asyncio.TimerHandle | None = None
        self._next_collection = 0.0
        self._held: dict[Sender | str, int] = {}
        """By sender, and by key."""

    def take(self, sender: Sender, size: int, limits: LimitsConfig) -> None:
        """Count `size` more bytes as the sender's, or raise a 429."""
        free = max(limits.request_memory, 4 * limits.request_body) - self._total - size
        free_for_key = free - self._held.get(sender.key, 0) - size
        free_for_user = free_for_key - self._held.get(sender, 0) - size
        if (free_for_user if sender.user else free_for_key) < 0:
            message = (
                "Too many requests, or too large ones, are open at once (limits.request_memory). "
                "Try again when some have ended."
            )
            raise GatewayError(429, "request_memory_limit", message, headers={"retry-after": "1"})
        self._add(sender, size)

    def release(self, sender: Sender, size: int) -> None:
        self._add(sender, -size)

    def collect_after(self, size: int) -> None:
        """Note an ended request that may be left in a reference cycle, and now and then free them all.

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
        started = time.thread_time()
        gc.collect()
        self._next_collection = time.monotonic() + _COLLECTION_PAUSE_FACTOR * (time.thread_time() - started)

    def _add(self, sender: Sender, size: int) -> None:
        self._total += size
        for holder in (sender, sender.key):
            if held := self._held.pop(holder, 0) + size:
                self._held[holder] = held
