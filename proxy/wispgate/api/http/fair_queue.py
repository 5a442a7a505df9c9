"""A queue that starts one request in each turn of the event loop, and takes its senders in rotation.

A turn lasts as long as the work that is ready in it. An idle process therefore starts requests at once, and a
busy one starts them only as fast as it finishes them. Nothing has to be told how fast the machine is.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

# Seconds over which the queue's pace is measured. A burst that is over sooner is never judged too long.
_PACE_WINDOW = 1.0
# One long stall makes the pace look like zero, so this many requests may always wait.
MIN_LENGTH = 16
_PAUSE_SECONDS = 0.002


class Sender(NamedTuple):
    """Whose request it is, for sharing the process fairly: first among keys, then among each key's users."""

    key: str
    user: str = ""
    """Empty for a key without a user."""


class FairQueue:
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
        """Predicts, from the recent pace, whether a new request of this sender's would wait that long."""
        if not self._length or time.monotonic() - self._backlog_since < _PACE_WINDOW:
            return False
        self._forget_old_starts()
        users = self._waiting.get(sender.key, {})
        ahead_in_key = min(self._lengths[sender.key], (len(users.get(sender.user, ())) + 1) * len(users))
        ahead = min(self._length, (ahead_in_key + 1) * len(self._waiting))
        return ahead > max(MIN_LENGTH, len(self._started) / _PACE_WINDOW * seconds)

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
        """Takes the next request, and moves its user and its key to the back."""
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
