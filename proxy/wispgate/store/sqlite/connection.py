"""Opens the database file, and writes to it without making the event loop wait for a lock or the disk.

A batch's statements run on the loop, where they only change pages in memory; COMMIT runs on a thread.
Were the statements on the thread too, each would have to win the GIL back, and behind a busy loop that
takes milliseconds a statement.
"""

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import TypeVar

import structlog
from filelock import BaseFileLock, FileLock

from wispgate.core.errors import SetupError, StoreDownError
from wispgate.store.base import FORMAT, refuse_newer_format
from wispgate.store.changes import StoreFullError

T = TypeVar("T")

LOCK_SECONDS = 5.0
INCREMENTAL = 2
"""The `auto_vacuum` mode in which free pages can be given back a few at a time."""

log = structlog.get_logger()

_WRITER_SETTINGS = """
    PRAGMA foreign_keys = ON;
    PRAGMA fullfsync = ON;  -- on macOS a plain fsync stops at the drive's cache
    PRAGMA cache_spill = OFF;  -- only COMMIT writes to the disk
    PRAGMA secure_delete = ON;  -- a freed page is zeroed
    PRAGMA temp_store = MEMORY;
    PRAGMA journal_size_limit = 16777216;
"""


def open_file(path: Path) -> tuple[sqlite3.Connection, sqlite3.Connection]:
    """Return a connection for writing, which never waits for a lock, and one for reading. This blocks."""
    try:
        _create_private(path)
        with ExitStack() as on_failure:
            writer = _connect(path)
            on_failure.callback(writer.close)
            _prepare(writer, path)
            reader = _connect(path)
            on_failure.callback(reader.close)
            reader.executescript("SELECT * FROM serial; PRAGMA query_only = ON; PRAGMA busy_timeout = 50;")
            writer.execute("PRAGMA busy_timeout = 0")
            on_failure.pop_all()
            return writer, reader
    except (OSError, sqlite3.OperationalError) as error:
        raise SetupError(
            f"Can't write to {path}: {error}. Set data_dir to a local directory that this user can "
            "write to, with free space, and that no other program has locked."
        ) from error
    except sqlite3.DatabaseError as error:
        raise SetupError(
            f"Can't read {path}: {error}. Restore it from a backup, or move it away to start afresh."
        ) from error


class WriteConnection:
    """Owns the write connection, and runs one transaction on it at a time."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._lock = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "wispgate-sqlite")

    @asynccontextmanager
    async def transaction(self, *, durable: bool) -> AsyncIterator[sqlite3.Connection]:
        try:
            async with self._lock:
                await self._begin(durable)
                try:
                    yield self._db
                    await self.on_thread(self._db.commit)
                except Exception:  # Only closing cancels a transaction, and `close` rolls it back.
                    await self.on_thread(self._db.rollback)
                    raise
        except sqlite3.Error as error:
            raise (StoreFullError if _is_full(error) else StoreDownError) from error

    async def run(self, work: Callable[[sqlite3.Connection], T], *, wait: float) -> T:
        """Run work on the thread, outside any transaction. It waits up to `wait` seconds for a lock."""

        def run_with_timeout() -> T:
            self._db.execute(f"PRAGMA busy_timeout = {int(wait * 1000)}")
            try:
                return work(self._db)
            finally:
                self._db.execute("PRAGMA busy_timeout = 0")

        try:
            async with self._lock:
                return await self.on_thread(run_with_timeout)
        except sqlite3.Error as error:
            raise (StoreFullError if _is_full(error) else StoreDownError) from error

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
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
            await asyncio.sleep(0.002)


def maintenance_lock(path: Path) -> BaseFileLock:
    """Return the file lock that lets one process at a time compact or rebuild the database."""
    return FileLock(f"{path}-lock", mode=0o600)


def _is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorname.startswith("SQLITE_BUSY")


def _is_full(error: sqlite3.Error) -> bool:
    """True if the disk may be full. Under a quota or file size limit, SQLite reports only a failed write."""
    names = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
    return getattr(error, "sqlite_errorname", None) in names


def _create_private(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Never open an existing file: closing it would drop the locks that this process holds on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)


def _prepare(writer: sqlite3.Connection, path: Path) -> None:
    [(stored_format,)] = writer.execute("PRAGMA user_version")
    refuse_newer_format(stored_format, str(path))
    _switch_to_wal(writer)
    _allow_shrinking(writer, path)
    writer.executescript(_WRITER_SETTINGS)
    # Only for a new file, since a rebuild renames indexes.
    schema = "" if stored_format else files(__package__).joinpath("schema.sql").read_text()
    # Done on every start, which proves that the file can be written.
    writer.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {FORMAT}; COMMIT;")


def _allow_shrinking(writer: sqlite3.Connection, path: Path) -> None:
    """Convert a file that was made without `auto_vacuum`. Only a full VACUUM can, so it is done at start.

    It comes before the writer's settings, under which the whole copy would be held in memory.
    """
    query = "SELECT auto_vacuum FROM pragma_auto_vacuum"
    if writer.execute(query).fetchall() == [(INCREMENTAL,)]:
        return
    with maintenance_lock(path):
        if writer.execute(query).fetchall() == [(INCREMENTAL,)]:
            return
        try:
            writer.executescript(f"PRAGMA auto_vacuum = {INCREMENTAL}; VACUUM;")
        except sqlite3.OperationalError as error:
            fix = "Leave free twice the size of its data, on its disk and in SQLITE_TMPDIR, and restart."
            log.warning("store_not_compacted", path=str(path), cause=str(error), fix=fix)
        writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _switch_to_wal(writer: sqlite3.Connection) -> None:
    """Turn on WAL mode. This retries, since SQLite refuses at once if another process is switching too."""
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            if writer.execute("PRAGMA page_count").fetchall() == [(0,)]:
                writer.execute(f"PRAGMA auto_vacuum = {INCREMENTAL}")  # before the first page is written
            writer.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
