"""Implements the store on Redis. Concurrent commits are sent as one script, and reads as one pipeline."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Self

from msgspec import msgpack
from redis.asyncio.connection import AbstractConnection

from wispgate.core.background import BackgroundTasks
from wispgate.core.errors import SetupError, StoreDownError
from wispgate.store.base import Commit, Outcome, Store
from wispgate.store.batches import MAX_BYTES, Batcher
from wispgate.store.changes import (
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
from wispgate.store.redis import layout, server
from wispgate.store.redis.connection import Command, RedisPool, exchange, parse_info
from wispgate.store.redis.pubsub import PubSub
from wispgate.store.redis.replicas import Replicas

POLL_SECONDS = 5.0
RESUBSCRIBE_SECONDS = 0.5
REPLICAS_SECONDS = 1.0
NEARLY_FULL = 0.9
SMALL_READ_BYTES = 256 * 2**10
"""Larger reads take turns on a connection of their own, so that small ones never queue behind them."""
LARGE_READ_SECONDS = 4.0


class RedisStore(Store):
    def __init__(self, redis: RedisPool, *, has_info: bool) -> None:
        super().__init__()
        self._redis = redis
        self._reads: Batcher[Command, Any] = Batcher(redis.pipeline)
        self._large_reads: Batcher[Command, Any] = Batcher(
            lambda commands: redis.pipeline(commands, extra_seconds=LARGE_READ_SECONDS)
        )
        self._has_info = has_info
        self._probes: Batcher[None, bool] = Batcher(self._probe_writes)
        self._pubsub = PubSub(redis, self._waiters)
        self._replicas = Replicas(redis, has_info=has_info)
        self._replications = BackgroundTasks()
        self._tasks.repeat("store pub/sub", self._pubsub.listen, every=RESUBSCRIBE_SECONDS, retry_seconds=0)
        self._tasks.repeat("store polling", self._poll, every=POLL_SECONDS)

    @classmethod
    async def open(cls, url: str, data_dir: Path) -> Self:
        redis, has_info = await server.connect(url)
        store = cls(redis, has_info=has_info)
        try:
            await store._replicas.refresh()
        except StoreDownError as error:
            await store.close()
            raise SetupError(f"store: the Redis at {redis.address} stopped answering.") from error
        store._tasks.repeat("store replica count", store._replicas.refresh, every=REPLICAS_SECONDS)
        return store

    async def get(self, key: str) -> Record | None:
        [stored] = await self._get_strings(layout.RECORD, [key])
        return layout.decode_record(key, stored) if stored else None

    async def require_replicas(self) -> None:
        if self._replicas.count:
            await self.commit(durable=True)

    async def readings(self, meters: Sequence[str]) -> list[Reading]:
        return [layout.decode_reading(stored) for stored in await self._get_strings(layout.METER, meters)]

    async def has_room(self) -> bool:
        if not self._has_info:
            return await self._probes.submit(None)
        memory = parse_info(await self._query("INFO", "memory"))
        max_memory = int(memory.get("maxmemory", 0))
        return not max_memory or int(memory["used_memory"]) < max_memory * NEARLY_FULL

    def footprint(self, changes: Sequence[Change]) -> int:
        return sum(map(layout.change_footprint, changes))

    async def _measure_capacity(self) -> int | None:
        if not self._has_info:
            return None
        memory = parse_info(await self._query("INFO", "memory"))
        return int(memory.get("maxmemory", 0)) or int(memory.get("total_system_memory", 0)) or None

    async def _probe_writes(self, requests: list[None]) -> list[bool]:
        """Test whether Redis accepts a write. Without INFO, only a Redis that is already full is detected."""
        try:
            await self._redis.call("EVAL", layout.PROBE_SCRIPT, 0)
        except StoreFullError:
            return [False] * len(requests)
        return [True] * len(requests)

    async def _get_step(self, keys: Sequence[str], budget: int) -> list[Record | None]:
        found = await self._bounded_read(layout.GET_SCRIPT, budget, *(layout.RECORD + key for key in keys))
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
        found = await self._bounded_read(layout.SCAN_SCRIPT, budget, layout.INDEX + index, *span)
        for member, stored in found:
            rank, key = layout.decode_index_member(member)
            records.append(layout.decode_record(key, stored))
        return records, rank

    async def _read_step(self, log: str, after: int, limit: int, budget: int) -> list[Entry]:
        if self._waiters:
            self._pubsub.subscribe()
        found = await self._bounded_read(layout.READ_SCRIPT, budget, layout.LOG + log, after, limit)
        return list(map(layout.decode_entry, found))

    async def _bounded_read(self, script: bytes, budget: int, *arguments: str | int) -> Any:
        """Run a read script in the shared pipeline or, if its result is large, in the one for large reads."""
        found = await self._query("EVAL", script, 0, budget, SMALL_READ_BYTES, *arguments)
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
        message = self._pubsub.message_for({log for commit in commits for log in commit.logs})
        script = layout.COMMIT_REMOVALS_SCRIPT if all(map(_only_removes, commits)) else layout.COMMIT_SCRIPT
        command: Command = ("EVAL", script, 0, msgpack.encode(batch), message, *values)
        replies = await (self._send_durable(command, durable) if durable else self._redis.call(*command))
        return [layout.decode_outcome(reply) for reply in replies[: len(commits)]]

    async def _send_durable(self, command: Command, commits: list[Commit]) -> Any:
        """Send a batch, and start waiting for the replicas to acknowledge it.

        WAIT covers only its own connection's writes, so this connection stays to wait while later batches use
        others.
        """
        async with AsyncExitStack() as borrowed:
            connection = await borrowed.enter_async_context(self._redis.connection())
            replies, *replica_replies = await exchange(connection, [command, *self._replicas.queries])
            if needed := self._replicas.needed(replica_replies):
                waiting = self._wait_for_replicas(borrowed.pop_all(), connection, needed)
                replication = self._replications.start("store replication", waiting)
                for commit in commits:
                    commit.replication = replication
            return replies

    async def _wait_for_replicas(
        self, borrowed: AsyncExitStack, connection: AbstractConnection, needed: int
    ) -> StoreDownError | None:
        try:
            async with borrowed:
                return await self._replicas.wait(connection, needed)
        except StoreDownError as error:
            return error

    async def _scrub(self) -> list[str]:
        # Redis removes some expired keys only when they are next looked at, which SCAN does.
        cursor = b"0"
        while True:
            cursor, _ = await self._redis.call("SCAN", cursor, "MATCH", "wispgate:*", "COUNT", 1000)
            if cursor == b"0":
                break
        unreached = await server.rewrite_files(self._redis, has_info=self._has_info)
        if self._replicas.count:
            unreached.append("The files of Redis's replicas. Run BGREWRITEAOF and BGSAVE on each.")
        return unreached

    async def _sweep(self, limit: int) -> bool:
        swept: int = await self._redis.call("EVAL", layout.SWEEP_SCRIPT, 0, limit)
        return swept == limit

    async def _disconnect(self) -> None:
        await self._replications.wait()
        for batcher in (self._reads, self._large_reads, self._probes):
            await batcher.close()
        await self._redis.close()

    async def _poll(self) -> None:
        """Wake every reader, in case a pub/sub message was lost."""
        self._waiters.wake_all()

    async def _get_strings(self, prefix: str, names: Sequence[str]) -> list[bytes | None]:
        return await self._query("MGET", *(prefix + name for name in names)) if names else []

    async def _query(self, *command: str | bytes | int) -> Any:
        # Encoded here, so that text which can't be encoded fails its caller and not the whole pipeline.
        encoded = tuple(part.encode() if isinstance(part, str) else part for part in command)
        return await self._reads.submit(encoded)


def _only_removes(commit: Commit) -> bool:
    """True if a commit only frees space. It may also refund the meter of its user's storage quota."""
    return all(
        isinstance(change, Delete | Trim | Check) or (type(change) is Settle and not change.used)
        for change in commit.changes
    )
