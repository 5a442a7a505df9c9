"""Write transactions that never make the event loop wait for a lock or for the disk.

A batch's statements run on the loop, where they only change pages in memory; COMMIT runs on a thread.
Were the statements on the thread too, each would have to win the GIL back, and behind a busy loop that
takes milliseconds a statement.
"""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import TypeVar

from wispgate.core.errors import StoreDownError
from wispgate.store.base import StoreFullError
from wispgate.store.sqlite.file import LOCK_SECONDS, is_busy, is_full

T = TypeVar("T")


class Writer:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._turn = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "wispgate-sqlite")

    @asynccontextmanager
    async def transaction(self, *, durable: bool) -> AsyncIterator[sqlite3.Connection]:
        try:
            async with self._turn:
                await self._begin(durable)
                try:
                    yield self._db
                    await self.on_thread(self._db.commit)
                except Exception:  # Only closing cancels a transaction, and `close` rolls it back.
                    await self.on_thread(self._db.rollback)
                    raise
        except sqlite3.Error as error:
            raise (StoreFullError if is_full(error) else StoreDownError) from error

    async def run(self, work: Callable[[sqlite3.Connection], T], *, wait: float) -> T:
        """Do work that can't be inside a transaction, on the thread. It waits `wait` seconds for a lock."""

        def waiting() -> T:
            self._db.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}")
            try:
                return work(self._db)
            finally:
                self._db.execute("PRAGMA busy_timeout = 0")

        try:
            async with self._turn:
                return await self.on_thread(waiting)
        except sqlite3.Error as error:
            raise (StoreFullError if is_full(error) else StoreDownError) from error

    async def on_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def close(self) -> None:
        await self.on_thread(self._db.close)  # the last connection to close checkpoints
        self._thread.shutdown(wait=False)

    async def _begin(self, durable: bool) -> None:
        self._db.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                self._db.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if not is_busy(error) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.002)
