"""Concurrent commits travel as one script call, and concurrent reads as one pipeline."""

from collections.abc import Sequence
from typing import Any, Self

from msgspec import msgpack

from wispgate.store.base import Change, Check, Delete, Entry, Reading, Record, StoreFullError, Trim
from wispgate.store.batches import Batches
from wispgate.store.engine import Commit, Engine, Outcome
from wispgate.store.redis import layout, scripts
from wispgate.store.redis.footprint import footprint
from wispgate.store.redis.link import Command, Link, parse_info
from wispgate.store.redis.news import News
from wispgate.store.redis.startup import connect

POLL_SECONDS = 5.0
RESUBSCRIBE_SECONDS = 0.5
NEARLY_FULL = 0.9


class RedisStore(Engine):
    def __init__(self, link: Link, *, has_info: bool) -> None:
        super().__init__()
        self._link = link
        self._reads: Batches[Command, Any] = Batches(link.pipeline)
        self._has_info = has_info
        self._probes: Batches[None, bool] = Batches(self._takes_writes)
        self._news = News(link, self._waiters)
        self._repeat(self._news.listen, every=RESUBSCRIBE_SECONDS)
        self._repeat(self._poll, every=POLL_SECONDS)

    @classmethod
    async def open(cls, url: str) -> Self:
        link, has_info = await connect(url)
        return cls(link, has_info=has_info)

    async def get_many(self, keys: Sequence[str]) -> list[Record | None]:
        found = zip(keys, await self._strings(layout.RECORD, keys), strict=True)
        return [layout.decode_record(key, stored) if stored else None for key, stored in found]

    async def scan(
        self,
        index: str,
        *,
        after: str | None = None,
        before: str | None = None,
        limit: int = 100,
        reverse: bool = False,
    ) -> list[Record]:
        if limit <= 0:
            return []
        low, high = layout.rank_range(after, before)
        span = (high, low, limit, "reverse") if reverse else (low, high, limit, "forward")
        found = await self._ask("EVAL", scripts.SCAN, 0, layout.INDEX + index, *span)
        return [
            layout.decode_record(key.decode().removeprefix(layout.RECORD), stored) for key, stored in found
        ]

    async def readings(self, meters: Sequence[str]) -> list[Reading]:
        return [layout.decode_reading(stored) for stored in await self._strings(layout.METER, meters)]

    async def has_room(self) -> bool:
        if not self._has_info:
            return await self._probes.submit(None)
        memory = parse_info(await self._ask("INFO", "memory"))
        ceiling = int(memory.get("maxmemory", 0))
        return not ceiling or int(memory["used_memory"]) < ceiling * NEARLY_FULL

    def footprint(self, changes: Sequence[Change]) -> int:
        return sum(map(footprint, changes))

    async def _measure_capacity(self) -> int | None:
        if not self._has_info:
            return None
        memory = parse_info(await self._ask("INFO", "memory"))
        return int(memory.get("maxmemory", 0)) or int(memory.get("total_system_memory", 0)) or None

    async def _takes_writes(self, askers: list[None]) -> list[bool]:
        """Without INFO, only a Redis that is already full can be told."""
        try:
            await self._link.call("EVAL", scripts.PROBE, 0)
        except StoreFullError:
            return [False] * len(askers)
        return [True] * len(askers)

    async def _entries(self, log: str, after: int, limit: int) -> list[Entry]:
        if self._waiters:
            self._news.wanted.set()
        found = await self._ask("ZRANGE", layout.LOG + log, after + 1, "+inf", "BYSCORE", "LIMIT", 0, limit)
        return list(map(layout.decode_entry, found))

    async def _apply(self, commits: list[Commit]) -> list[Outcome]:
        values: list[bytes] = []
        batch = [[layout.encode_change(change, values) for change in commit.changes] for commit in commits]
        news = self._news.about({log for commit in commits for log in commit.logs})
        # A full Redis still takes removals, or there would be no way to make room.
        removals = all(isinstance(c, Delete | Trim | Check) for commit in commits for c in commit.changes)
        script = scripts.COMMIT_REMOVALS if removals else scripts.COMMIT
        replies = await self._link.call("EVAL", script, 0, msgpack.encode(batch), news, *values)
        return [layout.decode_outcome(reply) for reply in replies]

    async def _sweep(self, limit: int) -> bool:
        swept: int = await self._link.call("EVAL", scripts.SWEEP, 0, limit)
        return swept == limit

    async def _disconnect(self) -> None:
        await self._reads.close()
        await self._probes.close()
        await self._link.close()

    async def _poll(self) -> None:
        """The safety net under the news."""
        self._waiters.wake_all()

    async def _strings(self, prefix: str, names: Sequence[str]) -> list[bytes | None]:
        return await self._ask("MGET", *(prefix + name for name in names)) if names else []

    async def _ask(self, *command: str | bytes | int) -> Any:
        # Encoded here, so that text which can't be encoded fails its caller and not the whole pipeline.
        encoded = tuple(part.encode() if isinstance(part, str) else part for part in command)
        return await self._reads.submit(encoded)
