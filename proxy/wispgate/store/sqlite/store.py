"""Implements the store on SQLite. Reads run on the event loop, since in WAL mode they wait for nobody."""

import asyncio
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

from wispgate.core.errors import StoreDownError
from wispgate.store.base import Commit, Outcome, Store, within_budget
from wispgate.store.changes import Amend, Append, Change, Entry, Put, Reading, Record
from wispgate.store.sqlite import maintenance
from wispgate.store.sqlite.connection import WriteConnection, open_file
from wispgate.store.sqlite.transaction import Transaction

POLL_SECONDS = 0.05
TIDY_SECONDS = 2.0
SPARE_BYTES = 128 * 2**20

_NOT_EXPIRED = "(expires_at IS NULL OR expires_at > ?)"

PAGE_BYTES = 4096
ROW_BYTES = 16
"""The size of a row's or index entry's header, row id and pointer."""
INDEX_FILL = 0.85
"""How full an index's pages are when its entries arrive in no order."""

_MAX_LOCAL = PAGE_BYTES - 35
_MIN_LOCAL = (PAGE_BYTES - 12) * 32 // 255 - 23
_OVERFLOW_PAYLOAD = PAGE_BYTES - 4


class SqliteStore(Store):
    def __init__(self, path: Path, writer: sqlite3.Connection, reader: sqlite3.Connection) -> None:
        super().__init__()
        self._path = path
        self._writer = WriteConnection(writer)
        self._reader = reader
        self._polled_serial = self._last_serial()
        self._maintenance = maintenance.Maintenance(path, self._writer, self._query)
        self._tasks.repeat("store polling", self._poll_for_appends, every=POLL_SECONDS, retry_seconds=0)
        self._tasks.repeat("store maintenance", self._maintenance.tidy, every=TIDY_SECONDS)

    @classmethod
    async def open(cls, url: str, data_dir: Path) -> Self:
        path = data_dir / "wispgate.db"
        return cls(path, *await asyncio.to_thread(open_file, path))

    async def require_replicas(self) -> None:
        """Do nothing, since a file has no replicas."""

    async def close(self) -> None:
        self._maintenance.stop()
        await super().close()

    async def readings(self, meters: Sequence[str]) -> list[Reading]:
        query = f"SELECT used, reserved FROM meters WHERE name = ? AND {_NOT_EXPIRED}"
        now = time.time()
        with self._snapshot(len(meters)):
            rows = [self._query(query, name, now) for name in meters]
        return [Reading(*found[0]) if found else Reading() for found in rows]

    async def has_room(self) -> bool:
        query = "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size"
        [(reusable,)] = self._query(query)
        try:
            return shutil.disk_usage(self._path).free + int(reusable) >= SPARE_BYTES
        except OSError as error:
            raise StoreDownError from error

    def footprint(self, changes: Sequence[Change]) -> int:
        return sum(map(change_footprint, changes))

    async def _measure_capacity(self) -> int | None:
        try:
            return self._path.stat().st_size + shutil.disk_usage(self._path).free
        except OSError as error:
            raise StoreDownError from error

    async def _get_step(self, keys: Sequence[str], budget: int) -> list[Record | None]:
        query = f"SELECT key, value, version FROM records WHERE key = ? AND {_NOT_EXPIRED}"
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
            WHERE index_name = ? AND {_NOT_EXPIRED}
                {"" if after is None else "AND rank > ?"} {"" if before is None else "AND rank < ?"}
            ORDER BY rank {order}, key {order} LIMIT ?
        """
        bounds = [bound for bound in (after, before) if bound is not None]
        rows = self._query_values(budget, query, index, time.time(), *bounds, limit)
        return [Record(*row[:3]) for row in rows], rows[-1][3] if rows else ""

    async def _read_step(self, log: str, after: int, limit: int, budget: int) -> list[Entry]:
        query = f"""
            SELECT position, value FROM entries
            WHERE log = (SELECT id FROM logs WHERE name = ? AND {_NOT_EXPIRED}) AND position > ?
            ORDER BY position LIMIT ?
        """
        return [Entry(*row) for row in self._query_values(budget, query, log, time.time(), after, limit)]

    async def _scrub(self) -> list[str]:
        return await self._maintenance.scrub(SPARE_BYTES)

    async def _apply(self, commits: list[Commit]) -> list[Outcome]:
        async with self._writer.transaction(durable=any(commit.durable for commit in commits)) as db:
            return Transaction(db).apply(commits)

    async def _sweep(self, limit: int) -> bool:
        now = time.time()
        if not self._query(maintenance.ANY_EXPIRED, now, now, now):
            return False
        async with self._writer.transaction(durable=False) as db:
            # On the thread, since values may be large.
            await self._writer.on_thread(lambda: maintenance.remove_expired(db, now, limit))
        return bool(self._query(maintenance.ANY_EXPIRED, now, now, now))

    async def _disconnect(self) -> None:
        self._reader.close()
        await self._writer.close()

    async def _poll_for_appends(self) -> None:
        """Wake the readers of logs that another process appended to, with one query for all of them."""
        serial = self._last_serial()
        if self._waiters and serial != self._polled_serial:
            query = "SELECT name FROM logs WHERE id IN (SELECT log FROM entries WHERE id > ?)"
            self._waiters.wake(name for (name,) in self._query(query, self._polled_serial))
        self._polled_serial = serial

    def _last_serial(self) -> int:
        return int(self._query("SELECT last FROM serial")[0][0])

    @contextmanager
    def _snapshot(self, queries: int) -> Iterator[None]:
        """Make several queries see the same state of the database."""
        if queries == 1:
            yield
            return
        self._query("BEGIN")
        try:
            yield
        finally:
            self._query("COMMIT")

    def _query_values(self, budget: int, query: str, *parameters: object) -> list[Any]:
        """Return rows whose second column is a value, up to the one that uses up the budget."""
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


def change_footprint(change: Change) -> int:
    """Estimate the bytes that a change takes in the database file, following `schema.sql`."""
    if type(change) is Append or type(change) is Amend:
        return _row_bytes(len(change.value)) + _index_entry_bytes(0)
    if type(change) is not Put:
        return 0
    key_bytes = len(change.key.encode())
    size = _row_bytes(key_bytes + len(change.value)) + _index_entry_bytes(key_bytes)
    if change.expires_at is not None:
        size += _index_entry_bytes(0)
    for index, rank in change.indexes.items():
        size += 2 * _index_entry_bytes(len(index.encode()) + len(rank.encode()))
    return size


def _row_bytes(length: int) -> int:
    """Return a row's share of a page full of such rows, plus the pages that it overflows into."""
    size = length + ROW_BYTES
    local = size
    if size > _MAX_LOCAL:
        local = _MIN_LOCAL + (size - _MIN_LOCAL) % _OVERFLOW_PAYLOAD
        if local > _MAX_LOCAL:
            local = _MIN_LOCAL
    overflow_pages = -(-(size - local) // _OVERFLOW_PAYLOAD)
    return PAGE_BYTES // (_MAX_LOCAL // local) + overflow_pages * PAGE_BYTES


def _index_entry_bytes(length: int) -> int:
    return int((length + ROW_BYTES) / INDEX_FILL)
