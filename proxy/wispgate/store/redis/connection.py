"""Sends commands to Redis, each at most once.

This uses redis-py's connections and not its client, which sends a command again when the reply is lost.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

from redis.asyncio.connection import AbstractConnection, ConnectionPool, SSLConnection, parse_url
from redis.exceptions import OutOfMemoryError, RedisError, ResponseError

from wispgate.core.errors import StoreDownError
from wispgate.store.changes import StoreFullError

TIMEOUT_SECONDS = 2.0
_TICK_SECONDS = 0.1
_MIN_BYTES_PER_SECOND = 8 * 2**20

Command = tuple[str | bytes | int, ...]


class RedisPool:
    """A pool of connections that reports every failure as `StoreDownError` or `StoreFullError`."""

    def __init__(self, url: str) -> None:
        options: dict[str, Any] = {**parse_url(url)}
        replicas = options.pop("replicas", None)
        self.replicas = None if replicas is None else int(replicas)
        """The number of replicas, if the URL fixes it."""
        if (self.replicas or 0) < 0:
            raise ValueError("replicas is negative")
        options.update(protocol=2, decode_responses=False, socket_timeout=None, socket_read_size=2**20)
        self._pool = ConnectionPool(**options)
        self._pool.connection_class(**self._pool.connection_kwargs)  # refuses an unknown option now
        self.uses_tls = self._pool.connection_class is SSLConnection
        self.address: str = options.get("path") or "{}:{}".format(
            options.get("host", "localhost"), options.get("port", 6379)
        )

    async def call(self, *command: str | bytes | int) -> Any:
        return (await self.pipeline([command]))[0]

    async def call_if_allowed(self, *command: str | bytes | int) -> Any:
        """Send a command, and return None if Redis refuses it, as an ACL or a managed service may."""
        try:
            return await self.call(*command)
        except StoreDownError as error:
            if isinstance(error.__cause__, ResponseError):
                return None
            raise

    async def pipeline(self, commands: Sequence[Command], *, extra_seconds: float = 0) -> list[Any]:
        async with self.connection() as connection:
            return await exchange(connection, commands, extra_seconds=extra_seconds)

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[AbstractConnection]:
        """Borrow a connection. One that Redis closed while idle is replaced before anything is sent."""
        try:
            async with TickTimeout(TIMEOUT_SECONDS):
                connection = await self._pool.get_connection()  # type: ignore[no-untyped-call]
            try:
                yield connection
            except BaseException:
                await connection.disconnect(nowait=True)  # or the next user would read our replies
                raise
            finally:
                await self._pool.release(connection)
        except OutOfMemoryError as error:
            raise StoreFullError from error
        except (RedisError, OSError) as error:
            raise StoreDownError from error

    async def close(self) -> None:
        with suppress(RedisError, OSError):
            await self._pool.disconnect()


async def exchange(
    connection: AbstractConnection, commands: Sequence[Command], *, extra_seconds: float = 0
) -> list[Any]:
    """Send commands and read their replies. The first reply may take `extra_seconds` longer than usual."""
    packed = connection.pack_commands(commands)
    send_seconds = sum(map(len, packed)) / _MIN_BYTES_PER_SECOND
    async with TickTimeout(TIMEOUT_SECONDS + send_seconds + extra_seconds) as timeout:
        await connection.send_packed_command(packed, check_health=False)
        replies = [await connection.read_response()]
        for _ in commands[1:]:
            timeout.restart(TIMEOUT_SECONDS)  # a Redis that answers isn't stalled
            replies.append(await connection.read_response())
        return replies


def parse_info(report: bytes) -> dict[str, str]:
    return dict(line.split(":", 1) for line in report.decode(errors="replace").splitlines() if ":" in line)


class TickTimeout:
    """A timeout counted in ticks of the event loop, so this process's own work doesn't use it up.

    While the loop is busy, Redis's answer may be waiting unread.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds_left = seconds
        self._timeout = asyncio.timeout(None)
        self._loop = asyncio.get_running_loop()

    async def __aenter__(self) -> Self:
        await self._timeout.__aenter__()
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        self._timer.cancel()
        await self._timeout.__aexit__(*exc_info)

    def restart(self, seconds: float) -> None:
        self._seconds_left = seconds

    def _tick(self) -> None:
        self._seconds_left -= _TICK_SECONDS
        if self._seconds_left > 0:
            self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
        else:
            self._timeout.reschedule(0)
