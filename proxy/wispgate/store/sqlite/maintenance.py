"""Removes expired rows, shrinks the file and erases traces of deleted data, without blocking other writers.

`secure_delete` zeroes a deleted row, but not the copies that SQLite left in other pages when it moved the
row. VACUUM removes those, but holds the write lock while it copies the whole file. So a scrub rebuilds each
table in new pages, in short transactions:

1. Create the table `fresh`, and triggers that repeat every change in it.
2. Copy the rows, a few at a time.
3. Swap the names, which makes the old table `stale`.
4. Empty `stale`, a few rows at a time, which zeroes its pages, and drop it.

After a crash at any step, the real table is intact, and `discard_step` removes the other.
"""

import asyncio
import secrets
import shutil
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from filelock import BaseFileLock, Timeout

from wispgate.core.errors import StoreDownError
from wispgate.store.base import within_budget
from wispgate.store.sqlite.connection import INCREMENTAL, LOCK_SECONDS, WriteConnection, maintenance_lock

T = TypeVar("T")
RowKey = tuple[object, ...]

KEPT_FREE_BYTES = 4 * 2**20
"""Free pages are soon used again, so a file with no more than this, or a tenth of its size, is left alone."""
CHECKPOINT_SECONDS = 10.0
ROWS_PER_STEP = 500

_PAGES_PER_STEP = 512
_PAUSE_SECONDS = 0.005
_SIZES = """
    SELECT freelist_count * page_size, page_count * page_size, auto_vacuum
    FROM pragma_freelist_count, pragma_page_count, pragma_page_size, pragma_auto_vacuum
"""

ANY_EXPIRED = """
    SELECT 1 FROM records WHERE expires_at <= ? UNION ALL
    SELECT 1 FROM meters WHERE expires_at <= ? UNION ALL
    SELECT 1 FROM logs WHERE expires_at <= ? LIMIT 1
"""

_EXPIRED = "WHERE expires_at <= :now ORDER BY expires_at LIMIT :limit"
_OLD_LOGS = f"(SELECT id FROM logs {_EXPIRED})"
_SWEEP_BY_SIZE = (
    (f"SELECT version, length(value) FROM records {_EXPIRED}", "DELETE FROM records WHERE version = ?"),
    (
        f"SELECT id, length(value) FROM entries WHERE log IN {_OLD_LOGS} LIMIT :limit",
        "DELETE FROM entries WHERE id = ?",
    ),
)
_SWEEP_BY_COUNT = (
    f"DELETE FROM meters WHERE name IN (SELECT name FROM meters {_EXPIRED})",
    f"DELETE FROM logs WHERE id IN {_OLD_LOGS} AND NOT EXISTS (SELECT * FROM entries WHERE log = logs.id)",
)

_TABLES = ("records", "places", "logs", "entries", "meters")
_LEFTOVERS = "SELECT name FROM sqlite_master WHERE name IN ('fresh', 'stale')"
_DROP_TRIGGERS = [f"DROP TRIGGER IF EXISTS fresh_{event}" for event in ("insert", "update", "delete")]


def remove_expired(db: sqlite3.Connection, now: float, limit: int) -> None:
    """Remove up to `limit` expired rows of each kind, fewer if large. A long log takes several calls."""
    bounds = {"now": now, "limit": limit}
    for query, delete in _SWEEP_BY_SIZE:
        rows = within_budget(db.execute(query, bounds).fetchall(), lambda row: row[1])
        db.executemany(delete, [row[:1] for row in rows])
    for statement in _SWEEP_BY_COUNT:
        db.execute(statement, bounds)


@dataclass
class Maintenance:
    """Compacts and scrubs the file in small steps, pausing between them for other writers."""

    _path: Path
    _writer: WriteConnection
    _query: Callable[[str], list[tuple[int, ...]]]
    _is_stopped: bool = False

    def stop(self) -> None:
        """Make work in progress raise `StoreDownError` at its next pause."""
        self._is_stopped = True

    async def tidy(self) -> None:
        """Remove what an interrupted rebuild left, and shrink the file if much of it is free."""
        if self._query(_LEFTOVERS):
            with suppress(Timeout, OSError), maintenance_lock(self._path).acquire(blocking=False):
                await self._discard_leftovers()
            return
        [(free, size, mode)] = self._query(_SIZES)
        if mode == INCREMENTAL and free > max(KEPT_FREE_BYTES, size // 10):
            await self._shrink()
            await self._truncate_wal()

    async def scrub(self, spare_bytes: int) -> list[str]:
        """Implement `Store.scrub`. Nothing is rebuilt unless the disk would still have `spare_bytes`."""
        unreached = []
        lock = await self._acquire_lock()
        try:
            await self._discard_leftovers()
            [(free, size, mode)] = self._query(_SIZES)
            if shutil.disk_usage(self._path).free + free >= size - free + spare_bytes:
                for table in _TABLES:
                    await self._rebuild(table)
            else:
                unreached.append(
                    "Traces in SQLite's file: the disk has no room for a copy. Free space, and repeat."
                )
        finally:
            lock.release()
        if mode == INCREMENTAL:
            await self._shrink()
        else:
            unreached.append("SQLite's free pages: the file is not compacted yet. Restart, and repeat.")
        deadline = time.monotonic() + CHECKPOINT_SECONDS
        while not await self._truncate_wal():
            if time.monotonic() > deadline:
                return [*unreached, "SQLite's write-ahead log: another program is reading it. Repeat later."]
            await asyncio.sleep(0.1)
        return unreached

    async def _acquire_lock(self) -> BaseFileLock:
        lock = maintenance_lock(self._path)
        while True:
            with suppress(Timeout):
                lock.acquire(blocking=False)
                return lock
            await self._pause()

    async def _rebuild(self, table: str) -> None:
        await self._step(partial(start_rebuild, table=table))
        after = None
        while after := await self._step(partial(copy_step, table=table, after=after)):
            pass
        await self._writer.run(partial(swap, table=table), wait=LOCK_SECONDS)
        await self._discard_leftovers()

    async def _discard_leftovers(self) -> None:
        while await self._step(discard_step):
            pass

    async def _shrink(self) -> None:
        """Return to the disk the pages that are free now, and not those that other writers go on freeing."""
        [(pages,)] = self._query("PRAGMA freelist_count")
        for _ in range(0, pages, _PAGES_PER_STEP):
            await self._writer.run(_release_pages, wait=LOCK_SECONDS)
            await self._pause()

    async def _truncate_wal(self) -> bool:
        """Checkpoint and truncate the write-ahead log. Return False if a reader still needs it."""
        checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)"
        [(is_busy, _, _)] = await self._writer.run(lambda db: db.execute(checkpoint).fetchall(), wait=0.1)
        return not is_busy

    async def _step(self, work: Callable[[sqlite3.Connection], T]) -> T:
        async with self._writer.transaction(durable=False) as db:
            result = await self._writer.on_thread(partial(work, db))
        await self._pause()
        return result

    async def _pause(self) -> None:
        """Let other processes take the write lock."""
        if self._is_stopped:
            raise StoreDownError
        await asyncio.sleep(_PAUSE_SECONDS)


def _release_pages(db: sqlite3.Connection) -> None:
    db.executescript(f"PRAGMA incremental_vacuum({_PAGES_PER_STEP})")  # `execute` would free only one


def start_rebuild(db: sqlite3.Connection, table: str) -> None:
    """Create `fresh` with the table's definition and indexes, and the triggers that keep it up to date."""
    query = "SELECT type, name, sql FROM sqlite_master WHERE tbl_name = ? AND sql NOTNULL ORDER BY type DESC"
    indexes = {}
    for kind, name, sql in db.execute(query, (table,)).fetchall():
        definition = sql[sql.index("(") :]
        if kind == "table":
            db.execute(f"CREATE TABLE fresh {definition}")
        elif kind == "index":
            # Keyed by definition, since an earlier release adds the index again under its first name.
            indexes[definition] = name.partition("__")[0]
    for definition, name in indexes.items():
        # An index can't be renamed, so each rebuild gives it a new name.
        db.execute(f"CREATE INDEX {name}__{secrets.token_hex(4)} ON fresh {definition}")
    copy = f"REPLACE INTO fresh VALUES ({', '.join(f'new.{name}' for name in _columns(db, table))})"
    same_row = " AND ".join(f"{name} = old.{name}" for name in _key_columns(db, table))
    actions = {"insert": copy, "update": copy, "delete": f"DELETE FROM fresh WHERE {same_row}"}
    for event, action in actions.items():
        db.execute(f"CREATE TRIGGER fresh_{event} AFTER {event} ON {table} BEGIN {action}; END")


def copy_step(db: sqlite3.Connection, table: str, after: RowKey | None) -> RowKey | None:
    """Copy the next rows. Return the last one's primary key, or None if there were no more."""
    if not (step := _next_rows(db, table, after)):
        return None
    condition, parameters, last = step
    db.execute(f"INSERT OR IGNORE INTO fresh SELECT * FROM {table} WHERE {condition}", parameters)
    return last


def swap(db: sqlite3.Connection, table: str) -> None:
    """Replace the table with `fresh`. Call it outside a transaction."""
    # These settings keep the foreign key of `places` from following `records` to its new name.
    db.executescript("PRAGMA foreign_keys = OFF; PRAGMA legacy_alter_table = ON;")
    try:
        with db:
            db.execute("BEGIN IMMEDIATE")
            for statement in _DROP_TRIGGERS:
                db.execute(statement)
            db.execute(f"ALTER TABLE {table} RENAME TO stale")
            db.execute(f"ALTER TABLE fresh RENAME TO {table}")
    finally:
        db.executescript("PRAGMA foreign_keys = ON; PRAGMA legacy_alter_table = OFF;")


def discard_step(db: sqlite3.Connection) -> bool:
    """Remove a part of `fresh` or `stale`. Return False if neither exists."""
    if not (found := db.execute(_LEFTOVERS).fetchall()):
        return False
    [table] = found[0]
    for statement in _DROP_TRIGGERS:
        db.execute(statement)
    if step := _next_rows(db, table, None):
        condition, parameters, _ = step
        db.execute(f"DELETE FROM {table} WHERE {condition}", parameters)
    else:
        db.execute(f"DROP TABLE {table}")
    return True


def _next_rows(db: sqlite3.Connection, table: str, after: RowKey | None) -> tuple[str, RowKey, RowKey] | None:
    """Return the condition that selects one step's rows, its parameters, and the last row's primary key."""
    names = _key_columns(db, table)
    key = ", ".join(names)
    placeholders = ", ".join("?" * len(names))
    later = f"({key}) > ({placeholders})" if after else "TRUE"
    size = "length(value)" if "value" in _columns(db, table) else "0"
    query = f"SELECT {size}, {key} FROM {table} WHERE {later} ORDER BY {key} LIMIT {ROWS_PER_STEP}"
    if not (rows := within_budget(db.execute(query, after or ()).fetchall(), lambda row: row[0])):
        return None
    last = rows[-1][1:]
    return f"{later} AND ({key}) <= ({placeholders})", (*(after or ()), *last), last


def _columns(db: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?) ORDER BY cid", (table,))]


def _key_columns(db: sqlite3.Connection, table: str) -> list[str]:
    query = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
    return [name for (name,) in db.execute(query, (table,))]
