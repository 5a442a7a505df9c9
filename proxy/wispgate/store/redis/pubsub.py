"""Tells other processes which logs have grown, over Redis pub/sub."""

import asyncio
import secrets

from msgspec import msgpack

from wispgate.store.base import LogWaiters
from wispgate.store.redis.connection import RedisPool

QUIET_SECONDS = 5.0


class PubSub:
    """Publishes and receives appends. A message only wakes a reader, so losing one only delays it."""

    def __init__(self, redis: RedisPool, waiters: LogWaiters) -> None:
        self._redis = redis
        self._waiters = waiters
        self._sender = secrets.token_hex(8)
        self._is_wanted = asyncio.Event()

    def subscribe(self) -> None:
        """Let `listen` subscribe. It holds off until now, so a process that never waits is sent nothing."""
        self._is_wanted.set()

    def message_for(self, logs: set[str]) -> bytes:
        """Build the message that commit.lua publishes for these logs."""
        return msgpack.encode((self._sender, logs)) if logs else b""

    async def listen(self) -> None:
        """Wake waiters until the subscription breaks, which raises `StoreDownError`."""
        await self._is_wanted.wait()
        async with self._redis.connection() as connection:
            await connection.send_command("SUBSCRIBE", "wispgate:news")
            pinged = False
            while True:
                message = await connection.read_response(timeout=QUIET_SECONDS)
                match message:
                    case [b"message", _, body]:
                        sender, logs = msgpack.decode(body, type=tuple[str, list[str]])
                        if sender != self._sender:
                            self._waiters.wake(logs)
                    case [b"subscribe", *_]:
                        self._waiters.wake_all()  # for whatever happened while we weren't listening
                    case None if pinged:
                        raise TimeoutError("The subscription has gone silent.")
                    case None:
                        await connection.send_command("PING")
                pinged = message is None
