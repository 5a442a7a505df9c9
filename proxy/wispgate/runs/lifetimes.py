"""How long each kind of stored record is kept, when the processes that share a store may disagree.

Each serving process publishes its own settings, and applies the longest that any has published. So one
replica with a mistaken or outdated config can't delete what the others keep.
"""

import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
import structlog

from wispgate.access import shares
from wispgate.config import Settings
from wispgate.core.ids import digest
from wispgate.core.units import DAY, MINUTE
from wispgate.runs.gate import signals
from wispgate.runs.journal import messages, storage
from wispgate.store import ConflictError, Delete, Put, Record, Store, StoreDownError, StoreFullError

GONE_SECONDS = 10 * MINUTE
"""How long another process must be seen to stay silent before its settings stop counting."""

_RENEW_SECONDS = 30
_INDEX = "lifetimes"
_MAX_PROCESSES = 1000

Lifetimes = dict[str, float | None]
"""Seconds by kind of receipt. None is for ever."""

_decode = msgspec.json.Decoder(Lifetimes).decode

log = structlog.get_logger()


class Agreement:
    """One process's part in agreeing on lifetimes."""

    def __init__(self, store: Store, configured: Callable[[], Settings], name: str) -> None:
        """`name` stays the same over a restart, so that a process doesn't wait for its own old settings."""
        self._store = store
        self.configured = configured
        self._key = f"lifetimes/{digest(name)}"
        self._published: Lifetimes = {}
        self._renew_at = 0.0
        # Timed by this process, so that neither an outage nor a wrong clock makes another seem gone.
        self._first_seen: dict[int, float] = {}
        self._held_back: list[str] = []

    async def lifetimes(self) -> dict[str, float]:
        """Return the lifetime that now applies to each kind, leaving out those that are kept for ever."""
        own = _lifetimes_in(self.configured())
        try:
            await self._publish(own)
            others = await self._of_others()
        except StoreDownError:
            self._first_seen.clear()
            raise
        agreed = {}
        for kind in own:
            wanted = [each[kind] for each in (own, *others) if kind in each]
            if None not in wanted:
                agreed[kind] = max(filter(None, wanted))
        held_back = [kind for kind in own if agreed.get(kind) != own[kind]]
        if held_back and held_back != self._held_back:
            log.warning("retention_held_back", kinds=held_back, cause="another replica keeps these longer")
        self._held_back = held_back
        return agreed

    async def _publish(self, own: Lifetimes) -> None:
        if own == self._published and time.monotonic() < self._renew_at:
            return
        put = Put(self._key, msgspec.json.encode(own), None, time.time() + 7 * DAY, {_INDEX: self._key})
        with suppress(StoreFullError):  # Retention is what makes room.
            await self._store.commit(put)
        self._published = own
        self._renew_at = time.monotonic() + _RENEW_SECONDS

    async def _of_others(self) -> list[Lifetimes]:
        records = [
            each for each in await self._store.scan(_INDEX, limit=_MAX_PROCESSES) if each.key != self._key
        ]
        now = time.monotonic()
        self._first_seen = {each.version: self._first_seen.get(each.version, now) for each in records}
        return [_decode(each.value) for each in records if not await self._remove_if_gone(each, now)]

    async def _remove_if_gone(self, record: Record, now: float) -> bool:
        if now - self._first_seen[record.version] > GONE_SECONDS:
            with suppress(ConflictError):
                await self._store.commit(Delete(record.key, record.version))
                return True
        return False


def _lifetimes_in(settings: Settings) -> Lifetimes:
    lifetimes: Lifetimes = {
        storage.KIND: settings.runs.retention,
        messages.KIND: messages.lifetime(settings),
        signals.KIND: signals.lifetime(settings),
        shares.USAGE_KIND: shares.VISITORS_USAGE_SECONDS,
        **{f"memory/{name}": agent.memory_retention for name, agent in settings.agents.items()},
    }
    return {kind: seconds and float(seconds) for kind, seconds in lifetimes.items()}
