"""Gives free pages back to the disk, and rids the files of deleted data, without holding up other writers."""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import BaseFileLock, Timeout

from wispgate.core.errors import StoreDownError
from wispgate.store.sqlite import rebuild
from wispgate.store.sqlite.file import INCREMENTAL, LOCK_SECONDS, upkeep_lock
from wispgate.store.sqlite.writer import Writer

KEPT_FREE_BYTES = 4 * 2**20
"""Free pages are soon used again, so a file with no more than this, or a tenth of its size, is left alone."""
CHECKPOINT_SECONDS = 10.0

_PAGES_PER_STEP = 512
_PAUSE_SECONDS = 0.005
_SIZES = """
    SELECT freelist_count * page_size, page_count * page_size, auto_vacuum
    FROM pragma_freelist_count, pragma_page_count, pragma_page_size, pragma_auto_vacuum
"""

T = TypeVar("T")


class Upkeep:
    def __init__(self, path: Path, writer: Writer, query: Callable[[str], list[tuple[int, ...]]]) -> None:
        self._path = path
        self._writer = writer
        self._query = query
        self.is_closing = False

    async def tidy(self) -> None:
        """Remove what an interrupted rebuild left, and shrink the file if much of it is free."""
        if self._query(rebuild.LEFTOVERS):
            with suppress(Timeout, OSError), upkeep_lock(self._path).acquire(blocking=False):
                await self._discard()
            return
        [(free, size, mode)] = self._query(_SIZES)
        if mode == INCREMENTAL and free > max(KEPT_FREE_BYTES, size // 10):
            await self._shrink()
            await self._empty_log()

    async def scrub(self, spare_bytes: int) -> list[str]:
        """Implements `Store.scrub`. Nothing is rebuilt unless the disk would still have `spare_bytes`."""
        remains = []
        lock = await self._lock()
        try:
            await self._discard()
            [(free, size, mode)] = self._query(_SIZES)
            if shutil.disk_usage(self._path).free + free >= size - free + spare_bytes:
                for table in rebuild.TABLES:
                    await self._rebuild(table)
            else:
                remains.append(
                    "Traces in SQLite's file: the disk has no room for a copy. Free space, and repeat."
                )
        finally:
            lock.release()
        if mode == INCREMENTAL:
            await self._shrink()
        else:
            remains.append("SQLite's free pages: the file is not compacted yet. Restart, and repeat.")
        deadline = time.monotonic() + CHECKPOINT_SECONDS
        while not await self._empty_log():
            if time.monotonic() > deadline:
                return [*remains, "SQLite's write-ahead log: another program is reading it. Repeat later."]
            await asyncio.sleep(0.1)
        return remains

    async def _lock(self) -> BaseFileLock:
        lock = upkeep_lock(self._path)
        while True:
            with suppress(Timeout):
                lock.acquire(blocking=False)
                return lock
            await self._pause()

    async def _rebuild(self, table: str) -> None:
        await self._step(partial(rebuild.start, table=table))
        after = None
        while after := await self._step(partial(rebuild.copy_step, table=table, after=after)):
            pass
        await self._writer.run(partial(rebuild.swap, table=table), wait=LOCK_SECONDS)
        await self._discard()

    async def _discard(self) -> None:
        while await self._step(rebuild.discard_step):
            pass

    async def _shrink(self) -> None:
        """Bounded by what is free now, since other writers go on freeing pages."""
        [(pages,)] = self._query("PRAGMA freelist_count")
        for _ in range(0, pages, _PAGES_PER_STEP):
            await self._writer.run(_release_pages, wait=LOCK_SECONDS)
            await self._pause()

    async def _empty_log(self) -> bool:
        """False if a reader still needs the write-ahead log."""
        return await self._writer.run(_checkpoint, wait=0.1)

    async def _step(self, work: Callable[[sqlite3.Connection], T]) -> T:
        async with self._writer.transaction(durable=False) as db:
            result = await self._writer.on_thread(partial(work, db))
        await self._pause()
        return result

    async def _pause(self) -> None:
        """Lets other processes have the write lock."""
        if self.is_closing:
            raise StoreDownError
        await asyncio.sleep(_PAUSE_SECONDS)


def _release_pages(db: sqlite3.Connection) -> None:
    db.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")  # `execute` would free only one


def _checkpoint(db: sqlite3.Connection) -> bool:
    [(is_busy, _, _)] = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
    return not is_busy
