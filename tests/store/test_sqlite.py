"""What only the SQLite store has: a file, a disk and a write lock."""

import asyncio
import resource
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.store.patience import until
from wispgate.core.errors import SetupError
from wispgate.store import FORMAT, Append, Entry, Put, Reserve, StoreDownError, StoreFullError, open_store

pytestmark = pytest.mark.anyio


@pytest.fixture
def db(tmp_path):
    with closing(sqlite3.connect(tmp_path / "wispgate.db", isolation_level=None)) as db:
        yield db


async def test_the_directory_and_files_are_private(tmp_path):
    store = await open_store("", tmp_path / "data")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
    await store.close()
    assert modes == {"data": 0o700, "wispgate.db": 0o600, "wispgate.db-wal": 0o600, "wispgate.db-shm": 0o600}


def test_redis_is_not_imported():
    script = "import sys, wispgate.store; sys.exit('redis' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


async def test_many_may_create_the_file_at_once(connect):
    stores = await asyncio.gather(*(connect() for _ in range(6)))
    assert [await store.commit(Append("log", b"")) for store in stores] == [[n] for n in range(1, 7)]


async def test_a_newer_format_is_refused(connect, db):
    db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(SetupError, match="Upgrade Wispgate"):
        await connect()


async def test_a_file_that_is_no_database_is_refused_and_left_alone(connect, tmp_path):
    (tmp_path / "wispgate.db").write_text("notes\n" * 100)
    with pytest.raises(SetupError, match=r"wispgate\.db: file is not a database"):
        await connect()
    assert (tmp_path / "wispgate.db").read_text() == "notes\n" * 100


async def test_a_directory_that_cannot_be_made_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match="Set data_dir"):
        await open_store("", tmp_path / "file" / "data")


async def test_the_loop_and_reads_go_on_while_a_commit_waits_for_the_lock(connect, db):
    store = await connect()
    db.execute("BEGIN IMMEDIATE")
    commit = asyncio.create_task(store.commit(Append("log", b"")))
    await asyncio.sleep(0.05)
    assert await store.read("log") == []
    db.execute("ROLLBACK")
    assert await commit == [1]


async def test_a_lock_that_is_never_released_is_an_outage(connect, db, monkeypatch):
    monkeypatch.setattr("wispgate.store.sqlite.connection.LOCK_SECONDS", 0.05)
    store = await connect()
    db.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreDownError):
        await store.commit(Append("log", b""))
    db.execute("ROLLBACK")
    assert await store.commit(Append("log", b"")) == [1]


async def test_a_write_that_the_disk_refuses_is_undone_and_the_store_recovers(connect):
    store = await connect()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**22, limits[1]))
    try:
        with pytest.raises(StoreFullError):
            await store.commit(Append("log", b"lost"), Put("big", bytes(2**23)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    await store.commit(Append("log", b"kept"))
    assert await store.read("log") == [Entry(1, b"kept")]


async def test_callers_hear_of_an_outage_even_if_it_cannot_be_logged(connect, monkeypatch):
    def refuse(*_, **__):
        raise OSError("No space left on device")

    store = await connect()
    monkeypatch.setattr("wispgate.store.batches.log", SimpleNamespace(error=refuse))
    store._writer._db.execute("PRAGMA max_page_count = 1")
    with pytest.raises(StoreFullError):
        await asyncio.wait_for(store.commit(Put("big", bytes(2**20))), 20)
    with pytest.raises(OSError, match="No space"):
        await store._commits._task
    store._writer._db.execute("PRAGMA max_page_count = 10000")
    assert await store.commit(Append("log", b"kept"), Put("big", bytes(2**20)))


async def test_a_nearly_full_disk_has_no_room(connect, monkeypatch):
    store = await connect()
    assert await store.has_room()
    monkeypatch.setattr("wispgate.store.sqlite.store.SPARE_BYTES", 2**60)
    assert not await store.has_room()


async def test_only_a_batch_with_a_durable_commit_is_synced(connect):
    store = await connect()
    writer = store._writer._db
    await asyncio.gather(store.commit(Put("a", b"")), store.commit(Put("b", b""), durable=True))
    assert writer.execute("PRAGMA synchronous").fetchall() == [(2,)]
    await store.commit(Put("a", b""))
    assert writer.execute("PRAGMA synchronous").fetchall() == [(1,)]


async def test_what_has_expired_leaves_the_file(quick_sweeps, connect, db):
    store = await connect()
    await store.commit(*(Append("long", b"") for _ in range(500)), Append("long", b"", expires_at=1))
    for name, expires_at in [*((str(n), 1) for n in range(250)), ("long", None)]:
        put = Put(name, b"", expires_at=expires_at, indexes={"i": name})
        await store.commit(put, Append(name, b"kept", expires_at), Reserve(name, 1, expires_at=expires_at))
    tables = ["records", "places", "logs", "entries", "meters"]
    await until(lambda: all(len(db.execute(f"SELECT * FROM {table}").fetchall()) == 1 for table in tables))
    assert await store.read("long") == [Entry(1, b"kept")]
