"""Reads run on the event loop, since in WAL mode they wait for nobody."""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from wispgate.core.errors import StoreDownError
from wispgate.store.base import Change, Entry, Reading, Record
from wispgate.store.engine import Commit, Engine, Outcome, within_budget
from wispgate.store.sqlite import expired, transaction
from wispgate.store.sqlite.file import open_file
from wispgate.store.sqlite.footprint import footprint
from wispgate.store.sqlite.upkeep import Upkeep
from wispgate.store.sqlite.writer import Writer

POLL_SECONDS = 0.05
TIDY_SECONDS = 2.0
SPARE_BYTES = 128 * 2**20

_LIVE = "(expires_at IS NULL OR expires_at > ?)"


class SqliteStore(Engine):
    def __init__(self, path: Path, writer: sqlite3.Connection, reader: sqlite3.Connection) -> None:
        super().__init__()
        self._path = path
        self._writer = Writer(writer)
        self._reader = reader
        self._announced = self._last_serial()
        self._repeat(self._announce_entries, every=POLL_SECONDS)
        self._upkeep = Upkeep(path, self._writer, self._query)
        self._repeat(self._upkeep.tidy, every=TIDY_SECONDS)

    @classmethod
    async def open(cls, path: Path) -> Self:
        return cls(path, *await asyncio.to_thread(open_file, path))

    async def require_replicas(self) -> None:
        """A file has none."""

    async def close(self) -> None:
        self._upkeep.is_closing = True
        await super().close()

    async def readings(self, meters: Sequence[str]) -> list[Reading]:
        query = f"SELECT used, reserved FROM meters WHERE name = ? AND {_LIVE}"
        now = time.time()
        with self._snapshot(len(meters)):
            rows = [self._query(query, name, now) for name in meters]
        return [Reading(*found[0]) if found else Reading() for found in rows]

    async def has_room(self) -> bool:
        [(reusable,)] = self._query(
            "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        )
        try:
            return shutil.disk_usage(self._path).free + int(reusable) >= SPARE_BYTES
        except OSError as error:
            raise StoreDownError from error

    def footprint(self, changes: Sequence[Change]) -> int:
        return sum(map(footprint, changes))

    async def _measure_capacity(self) -> int | None:
        try:
            return self._path.stat().st_size + shutil.disk_usage(self._path).free
        except OSError as error:
            raise StoreDownError from error

    async def _get_step(self, keys: Sequence[str], budget: int) -> list[Record | None]:
        query = f"SELECT key, value, version FROM records WHERE key = ? AND {_LIVE}"
        now = time.time()
        with self._snapshot(len(keys)):
            rows = (self._query(query, key, now) for key in keys)
            records = (Record(*found[0]) if found else None for found in rows)
            return within_budget(records, lambda record: len(record.value) if record else 0, budget)

    async def _scan_step(
        self, index: str, after: str | None, before: str | None, limit: int, reverse: bool, budget: int
    ) -> tuple[list[Record], str]:
        order = "DESC" if reverse else "ASC"
        query = f"""
            SELECT key, value, version, rank FROM places JOIN records USING (version)
            WHERE index_name = ? AND {_LIVE}
                {"" if after is None else "AND rank > ?"} {"" if before is None else "AND rank < ?"}
            ORDER BY rank {order}, key {order} LIMIT ?
        """
        bounds = [bound for bound in (after, before) if bound is not None]
        rows = self._query_values(budget, query, index, time.time(), *bounds, limit)
        return [Record(*row[:3]) for row in rows], rows[-1][3] if rows else ""

    async def _read_step(self, log: str, after: int, limit: int, budget: int) -> list[Entry]:
        query = f"""
            SELECT position, value FROM entries
            WHERE log = (SELECT id FROM logs WHERE name = ? AND {_LIVE}) AND position > ?
            ORDER BY position LIMIT ?
        """
        return [Entry(*row) for row in self._query_values(budget, query, log, time.time(), after, limit)]

    async def _scrub(self) -> list[str]:
        return await self._upkeep.scrub(SPARE_BYTES)

    async def _apply(self, commits: list[Commit]) -> list[Outcome]:
        async with self._writer.transaction(durable=any(commit.durable for commit in commits)) as db:
            return transaction.apply(db, commits)

    async def _sweep(self, limit: int) -> bool:
        now = time.time()
        if not self._query(expired.ANY, now, now, now):
            return False
        async with self._writer.transaction(durable=False) as db:
            await self._writer.on_thread(lambda: expired.remove(db, now, limit))  # values may be large
        return bool(self._query(expired.ANY, now, now, now))

    async def _disconnect(self) -> None:
        self._reader.close()
        await self._writer.close()

    async def _announce_entries(self) -> None:
        """Wake those who wait on a log that another process wrote to: one query, however many they are."""
        serial = self._last_serial()
        if self._waiters and serial != self._announced:
            query = "SELECT name FROM logs WHERE id IN (SELECT log FROM entries WHERE id > ?)"
            self._waiters.wake(name for (name,) in self._query(query, self._announced))
        self._announced = serial

    def _last_serial(self) -> int:
        return int(self._query("SELECT last FROM serial")[0][0])

    @contextmanager
    def _snapshot(self, queries: int) -> Iterator[None]:
        """Makes several queries see the same moment."""
        if queries == 1:
            yield
            return
        self._query("BEGIN")
        try:
            yield
        finally:
            self._query("COMMIT")

    def _query_values(self, budget: int, query: str, *parameters: object) -> list[Any]:
        """Rows whose second column is a value, up to the one that uses up the budget."""
        try:
            with closing(self._reader.execute(query, parameters)) as rows:
                return within_budget(rows, lambda row: len(row[1]), budget)
        except sqlite3.Error as error:
            raise StoreDownError from error

    def _query(self, query: str, *parameters: object) -> list[Any]:
        try:
            return self._reader.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise StoreDownError from error
