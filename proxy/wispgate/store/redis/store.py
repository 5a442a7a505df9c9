"""Concurrent commits travel as one script call, and concurrent reads as one pipeline."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any, Self

from msgspec import msgpack
from redis.asyncio.connection import AbstractConnection

from wispgate.core.errors import SetupError, StoreDownError
from wispgate.store.base import (
    NO_LIMIT,
    Change,
    Check,
    Delete,
    Entry,
    Reading,
    Record,
    Settle,
    StoreFullError,
    Trim,
)
from wispgate.store.batches import MAX_BYTES, Batches
from wispgate.store.engine import Commit, Engine, Outcome
from wispgate.store.redis import files, layout, scripts
from wispgate.store.redis.footprint import footprint
from wispgate.store.redis.link import Command, Link, exchange, parse_info
from wispgate.store.redis.news import News
from wispgate.store.redis.replicas import Replicas
from wispgate.store.redis.startup import connect

POLL_SECONDS = 5.0
RESUBSCRIBE_SECONDS = 0.5
REPLICAS_SECONDS = 1.0
NEARLY_FULL = 0.9
SMALL_READ_BYTES = 256 * 2**10
"""Larger reads take turns on a connection of their own, so that small ones never queue behind them."""
LARGE_READ_SECONDS = 4.0


class RedisStore(Engine):
    def __init__(self, link: Link, *, has_info: bool) -> None:
        super().__init__()
        self._link = link
        self._reads: Batches[Command, Any] = Batches(link.pipeline)
        self._large_reads: Batches[Command, Any] = Batches(
            lambda commands: link.pipeline(commands, extra_seconds=LARGE_READ_SECONDS)
        )
        self._has_info = has_info
        self._probes: Batches[None, bool] = Batches(self._takes_writes)
        self._news = News(link, self._waiters)
        self._replicas = Replicas(link, has_info=has_info)
        self._replications: set[asyncio.Task[StoreDownError | None]] = set()
        self._repeat(self._news.listen, every=RESUBSCRIBE_SECONDS)
        self._repeat(self._poll, every=POLL_SECONDS)

    @classmethod
    async def open(cls, url: str) -> Self:
        link, has_info = await connect(url)
        store = cls(link, has_info=has_info)
        try:
            await store._replicas.refresh()
        except StoreDownError as error:
            await store.close()
            raise SetupError(f"store: the Redis at {link.address} stopped answering.") from error
        store._repeat(store._replicas.refresh, every=REPLICAS_SECONDS)
        return store

    async def get(self, key: str) -> Record | None:
        [stored] = await self._strings(layout.RECORD, [key])
        return layout.decode_record(key, stored) if stored else None

    async def require_replicas(self) -> None:
        if self._replicas.count:
            await self.commit(durable=True)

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

    async def _get_step(self, keys: Sequence[str], budget: int) -> list[Record | None]:
        found = await self._bounded_read(scripts.GET, budget, *(layout.RECORD + key for key in keys))
        return [
            layout.decode_record(key, stored) if stored else None
            for key, stored in zip(keys, found, strict=False)
        ]

    async def _scan_step(
        self, index: str, after: str | None, before: str | None, limit: int, reverse: bool, budget: int
    ) -> tuple[list[Record], str]:
        low, high = layout.rank_range(after, before)
        span = (high, low, limit, "reverse") if reverse else (low, high, limit, "forward")
        records = []
        rank = ""
        for member, stored in await self._bounded_read(scripts.SCAN, budget, layout.INDEX + index, *span):
            rank, key = layout.decode_place(member)
            records.append(layout.decode_record(key, stored))
        return records, rank

    async def _read_step(self, log: str, after: int, limit: int, budget: int) -> list[Entry]:
        if self._waiters:
            self._news.wanted.set()
        found = await self._bounded_read(scripts.READ, budget, layout.LOG + log, after, limit)
        return list(map(layout.decode_entry, found))

    async def _bounded_read(self, script: bytes, budget: int, *arguments: str | int) -> Any:
        found = await self._ask("EVAL", script, 0, budget, SMALL_READ_BYTES, *arguments)
        if found is not None:
            return found
        return await self._large_reads.submit(("EVAL", script, 0, budget, NO_LIMIT, *arguments), MAX_BYTES)

    async def _apply(self, commits: list[Commit]) -> list[Outcome]:
        try:
            return await self._send(commits)
        except StoreFullError:
            # A full Redis still takes removals, or there would be no way to make room.
            removals = list(filter(_only_removes, commits))
            if not removals:
                raise
        outcomes = iter(await self._send(removals))
        return [next(outcomes) if _only_removes(commit) else StoreFullError() for commit in commits]

    async def _send(self, commits: list[Commit]) -> list[Outcome]:
        values: list[bytes] = []
        batch = [[layout.encode_change(change, values) for change in commit.changes] for commit in commits]
        durable = [commit for commit in commits if commit.durable]
        if durable:
            batch.append([("touch",)])
        news = self._news.about({log for commit in commits for log in commit.logs})
        script = scripts.COMMIT_REMOVALS if all(map(_only_removes, commits)) else scripts.COMMIT
        command: Command = ("EVAL", script, 0, msgpack.encode(batch), news, *values)
        if durable:
            replies = await self._send_durable(command, durable)
        else:
            replies = await self._link.call(*command)
        return [layout.decode_outcome(reply) for reply in replies[: len(commits)]]

    async def _send_durable(self, command: Command, commits: list[Commit]) -> Any:
        """WAIT concerns its own connection's writes. So that one stays to wait, and later batches go on."""
        async with AsyncExitStack() as lease:
            connection = await lease.enter_async_context(self._link.connection())
            replies, *answers = await exchange(connection, [command, *self._replicas.queries])
            if needed := self._replicas.needed(answers):
                replication = asyncio.create_task(self._replicate(lease.pop_all(), connection, needed))
                self._replications.add(replication)
                replication.add_done_callback(self._replications.discard)
                for commit in commits:
                    commit.replication = replication
            return replies

    async def _replicate(
        self, lease: AsyncExitStack, connection: AbstractConnection, needed: int
    ) -> StoreDownError | None:
        try:
            async with lease:
                return await self._replicas.wait(connection, needed)
        except StoreDownError as error:
            return error

    async def _scrub(self) -> list[str]:
        # Redis removes some expired keys only when they are next looked at, which SCAN does.
        cursor = b"0"
        while True:
            cursor, _ = await self._link.call("SCAN", cursor, "MATCH", "wispgate:*", "COUNT", 1000)
            if cursor == b"0":
                break
        remains = await files.rewrite(self._link, has_info=self._has_info)
        if self._replicas.count:
            remains.append("The files of Redis's replicas. Run BGREWRITEAOF and BGSAVE on each.")
        return remains

    async def _sweep(self, limit: int) -> bool:
        swept: int = await self._link.call("EVAL", scripts.SWEEP, 0, limit)
        return swept == limit

    async def _disconnect(self) -> None:
        await asyncio.gather(*self._replications)
        await self._reads.close()
        await self._large_reads.close()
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


def _only_removes(commit: Commit) -> bool:
    """A removal may come with a refund to the meter of its user's share."""
    return all(
        isinstance(change, Delete | Trim | Check) or (type(change) is Settle and not change.used)
        for change in commit.changes
    )
