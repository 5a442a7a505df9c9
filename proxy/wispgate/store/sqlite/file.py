"""Creating and opening the database file. Everything here blocks."""

import sqlite3
import time
from contextlib import ExitStack, suppress
from importlib.resources import files
from pathlib import Path

import structlog
from filelock import BaseFileLock, FileLock

from wispgate.core.errors import SetupError
from wispgate.store.base import FORMAT
from wispgate.store.engine import refuse_newer_format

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
    """A connection to write with, which never waits for a lock, and one to read with."""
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


def upkeep_lock(path: Path) -> BaseFileLock:
    """The lock of the one process that is compacting or rebuilding the file."""
    return FileLock(f"{path}-lock", mode=0o600)


def is_busy(error: sqlite3.Error) -> bool:
    return error.sqlite_errorname.startswith("SQLITE_BUSY")


def is_full(error: sqlite3.Error) -> bool:
    """Under a quota or a limit on a file's size, SQLite reports only that a write failed."""
    names = ("SQLITE_FULL", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHMSIZE")
    return getattr(error, "sqlite_errorname", None) in names


def _create_private(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Never open one that exists: closing it would drop the locks that this process holds on it.
    with suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=LOCK_SECONDS, isolation_level=None, check_same_thread=False)


def _prepare(writer: sqlite3.Connection, path: Path) -> None:
    [(found,)] = writer.execute("PRAGMA user_version")
    refuse_newer_format(found, str(path))
    _switch_to_wal(writer)
    _allow_shrinking(writer, path)
    writer.executescript(_WRITER_SETTINGS)
    # Only for a new file, since a rebuild renames indexes.
    schema = "" if found else files(__package__).joinpath("schema.sql").read_text()
    # Done on every start, which proves that the file can be written.
    writer.executescript(f"BEGIN IMMEDIATE; {schema} PRAGMA user_version = {FORMAT}; COMMIT;")


def _allow_shrinking(writer: sqlite3.Connection, path: Path) -> None:
    """Convert a file that was made without `auto_vacuum`. Only a full VACUUM can, so it is done at start.

    It comes before the writer's settings, under which the whole copy would be held in memory.
    """
    query = "SELECT auto_vacuum FROM pragma_auto_vacuum"
    if writer.execute(query).fetchall() == [(INCREMENTAL,)]:
        return
    with upkeep_lock(path):
        if writer.execute(query).fetchall() == [(INCREMENTAL,)]:
            return
        try:
            writer.executescript(f"PRAGMA auto_vacuum = {INCREMENTAL}; VACUUM;")
        except sqlite3.OperationalError as error:
            fix = "Leave free twice the size of its data, on its disk and in SQLITE_TMPDIR, and restart."
            log.warning("store_not_compacted", path=str(path), cause=str(error), fix=fix)
        writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


def _switch_to_wal(writer: sqlite3.Connection) -> None:
    """When two processes switch at once, SQLite refuses one of them without waiting."""
    deadline = time.monotonic() + LOCK_SECONDS
    while True:
        try:
            if writer.execute("PRAGMA page_count").fetchall() == [(0,)]:
                writer.execute(f"PRAGMA auto_vacuum = {INCREMENTAL}")  # before the first page is written
            writer.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
