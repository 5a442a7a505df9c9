"""Makes durable commits wait until Redis's replicas have them, so that a failover can't undo one.

Any replica may be promoted, so all must acknowledge, including one that has lost its connection. Their
number is kept in Redis, where it outlasts a gateway's restart. It falls by one when a replica is promoted,
and to the number connected once some have been missing for `FORGET_SECONDS`.
"""

import time
from contextlib import suppress

import msgspec
import structlog
from msgspec import Struct
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ResponseError

from wispgate.store.changes import NotReplicatedError, StoreFullError
from wispgate.store.redis.connection import Command, RedisPool, exchange, parse_info
from wispgate.store.redis.layout import REPLICAS_KEY

ACK_SECONDS = 2.0
FORGET_SECONDS = 300.0
"""By default, Sentinel doesn't promote a replica that has been disconnected for this long."""

_COUNTING_SECONDS = 0.25
_MORE_THAN_EXIST = 1000

log = structlog.get_logger()


class _Expected(Struct, frozen=True):
    """The stored number of replicas that must acknowledge a durable commit."""

    count: int = 0
    history: str = ""
    """The primary's replication id. A promoted replica reports it as its second one."""
    missing_since: float | None = None


class Replicas:
    """Counts the replicas, and waits for their acknowledgements."""

    def __init__(self, redis: RedisPool, *, has_info: bool) -> None:
        self._redis = redis
        self._has_info = has_info
        self._configured_count = redis.replicas
        self._is_failing = False
        self.count = self._configured_count or 0
        """The number of replicas that must acknowledge, as last seen."""
        self.queries: list[Command] = []
        """Commands to send with a durable commit, so that a replica counts from the moment it is online."""
        if self._configured_count is None:
            self.queries.append(("GET", REPLICAS_KEY))
            if has_info:
                self.queries.append(("INFO", "replication"))

    async def refresh(self) -> None:
        """Count the replicas, and store their number if it has changed."""
        if self._configured_count is not None:
            return
        replies = await self._redis.pipeline(self.queries)
        stored, info = _parse(replies)
        online = _count_online(info) if self._has_info else await self._count_by_waiting()
        expected = _expected_now(stored, info, online)
        self.count = expected.count
        if expected == stored:
            return
        with suppress(StoreFullError):
            await self._redis.call("SET", REPLICAS_KEY, msgspec.json.encode(expected))
            if expected.count < stored.count:
                log.warning("store_replica_forgotten", before=stored.count, now=expected.count)

    def needed(self, replies: list[bytes | None]) -> int:
        """Return the number of acknowledgements to wait for, given the replies to `queries`."""
        if self._configured_count is None:
            stored, info = _parse(replies)
            expected = _expected_now(stored, info, _count_online(info)) if self._has_info else stored
            self.count = expected.count
        return self.count

    async def wait(self, connection: AbstractConnection, needed: int) -> NotReplicatedError | None:
        """Wait for the replicas to acknowledge this connection's writes. Return the failure, if any."""
        command = ("WAIT", needed, int(ACK_SECONDS * 1000))
        fix = f"Mend Redis's replica. If it is gone for good, DEL {REPLICAS_KEY} in Redis."
        try:
            [acknowledged] = await exchange(connection, [command], extra_seconds=ACK_SECONDS)
        except ResponseError as error:
            acknowledged = 0
            fix = f"Let the account use WAIT, or end the store's URL with ?replicas=0. Redis said: {error}"
        was_failing = self._is_failing
        self._is_failing = acknowledged < needed
        if not self._is_failing:
            return None
        if not was_failing:
            log.error("store_not_replicated", acknowledged=acknowledged, replicas=needed, fix=fix)
        return NotReplicatedError(acknowledged, needed)

    async def _count_by_waiting(self) -> int:
        """Count the replicas with WAIT, the only way without INFO. It sees only those that keep up."""
        count = await self._redis.call_if_allowed("WAIT", _MORE_THAN_EXIST, int(_COUNTING_SECONDS * 1000))
        return int(count or 0)


def _parse(replies: list[bytes | None]) -> tuple[_Expected, dict[str, str]]:
    stored, *report = replies
    expected = msgspec.json.decode(stored, type=_Expected) if stored else _Expected()
    return expected, parse_info(report[0] or b"") if report else {}


def _count_online(info: dict[str, str]) -> int:
    """Count the replicas that are online. One receiving its first copy, like `redis-cli --rdb`, is not."""
    return sum(name.startswith("slave") and "state=online" in value for name, value in info.items())


def _expected_now(stored: _Expected, info: dict[str, str], online: int) -> _Expected:
    """Work out how many replicas to expect now, allowing for a promotion and for missing ones."""
    count = stored.count
    missing_since = stored.missing_since
    if stored.history and stored.history == info.get("master_replid2"):
        count -= 1  # This primary was one of them.
        missing_since = None
    history = info.get("master_replid", "")
    now = time.time()
    if online < count and now - (missing_since or now) < FORGET_SECONDS:
        return _Expected(count, history, missing_since or now)
    return _Expected(online, history) if online else _Expected()
