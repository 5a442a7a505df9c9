"""What was deleted leaves the store's files, and SQLite's file shrinks."""

import asyncio
import random
import re
import sqlite3
import time
from contextlib import closing
from importlib.resources import files

import pytest
import redis

from tests.store.patience import until
from tests.support.folders import bytes_in
from tests.support.redis_server import RedisServer
from wispgate.store import Amend, Append, Delete, Put, Reading, Settle, StoreDownError, Trim
from wispgate.store.sqlite import maintenance

pytestmark = pytest.mark.anyio

MIB = 2**20


@pytest.fixture
def quick_tidying(monkeypatch, quick_sweeps):
    monkeypatch.setattr("wispgate.store.sqlite.store.TIDY_SECONDS", 0.02)


def connect_to(directory):
    return closing(sqlite3.connect(directory / "wispgate.db", isolation_level=None))


def size_of(directory):
    return sum(path.stat().st_size for path in directory.glob("wispgate.db*"))


def tables_in(directory):
    with connect_to(directory) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return sorted(db.execute("SELECT type, tbl_name FROM sqlite_master"))


async def test_no_copy_of_a_deleted_row_is_left_in_sqlite(connect, tmp_path):
    """Rows that are replaced at random get moved between pages, and leave copies that no deletion zeroes."""
    store, rng = await connect(), random.Random(1)
    await connect()  # as another worker, which keeps the write-ahead log open
    for _ in range(30):
        words = {n: f"<user{n % 100}>" for n in rng.sample(range(2000), 300)}
        await store.commit(
            *(
                Put(str(n), word.encode() * rng.randrange(1, 60), indexes={word: str(n)})
                for n, word in words.items()
            )
        )
    await store.commit(Put("large", b"<user0>" * 9000, expires_at=time.time()), Append("log", b"<user1>"))
    await store.commit(*(Delete(str(n)) for n in range(2000) if n % 100 < 50), Amend("log", 1, b""))
    assert await store.scrub() == []
    assert {int(n) for n in re.findall(rb"<user(\d+)>", bytes_in(tmp_path))} == set(range(50, 100))


async def test_writes_during_a_scrub_are_all_kept(connect, tmp_path, monkeypatch):
    monkeypatch.setattr(maintenance, "ROWS_PER_STEP", 25)
    store, other, rng = await connect(), await connect(), random.Random(2)
    schema = tables_in(tmp_path)
    records = {f"{n:03}": b"first" for n in range(200)}
    entries = dict.fromkeys(range(1, 201), b"first")
    await store.commit(*(Put(key, value, indexes={"i": key}) for key, value in records.items()))
    await store.commit(*(Append("log", value) for value in entries.values()))
    scrubs, turns = asyncio.gather(store.scrub(), other.scrub()), 0
    while not scrubs.done():
        turns += 1
        put, gone = (f"{n:03}" for n in rng.sample(range(250), 2))
        value, amended, oldest = b"%d" % turns, rng.choice(list(entries)), min(entries)
        changes = Put(put, value, indexes={"i": put}), Delete(gone), Amend("log", amended, value)
        writer = rng.choice([store, other])
        *_, last = await writer.commit(*changes, Trim("log", oldest), Settle("m", 0, 1), Append("log", value))
        records[put] = entries[amended] = entries[last] = value
        records.pop(gone, None)
        del entries[oldest]
        await asyncio.sleep(0.003)
    assert (await scrubs, turns > 10) == ([[], []], True)
    reopened = await connect()
    assert {each.key: each.value for each in await reopened.scan("i", limit=999)} == records
    assert {each.position: each.value for each in await reopened.read("log")} == entries
    assert await reopened.readings(["m"]) == [Reading(turns, 0)]
    assert tables_in(tmp_path) == schema
    await reopened.commit(*map(Delete, records))
    with connect_to(tmp_path) as db:
        assert db.execute("SELECT * FROM places").fetchall() == []


async def test_a_scrub_keeps_the_indexes_that_an_earlier_release_has_added_again(connect, tmp_path):
    store = await connect()
    schema = tables_in(tmp_path)
    await store.scrub()
    with connect_to(tmp_path) as db:
        db.executescript(files("wispgate.store.sqlite").joinpath("schema.sql").read_text())
    await store.scrub()
    assert tables_in(tmp_path) == schema


@pytest.mark.parametrize("step", ["copy_step", "swap"])
async def test_an_interrupted_scrub_loses_nothing_and_is_cleared_away(
    quick_tidying, connect, tmp_path, monkeypatch, step
):
    store, real = await connect(), getattr(maintenance, step)
    schema = tables_in(tmp_path)
    await store.commit(Put("a", b"kept", indexes={"i": "a"}))

    def fail_after(*arguments, **options):
        real(*arguments, **options)
        raise sqlite3.OperationalError("disk I/O error")

    monkeypatch.setattr(maintenance, step, fail_after)
    with pytest.raises(StoreDownError):
        await store.scrub()
    await until(lambda: tables_in(tmp_path) == schema)
    assert [record.value for record in await store.scan("i")] == [b"kept"]


async def test_a_scrub_says_what_it_could_not_reach(connect, tmp_path, monkeypatch):
    monkeypatch.setattr("wispgate.store.sqlite.maintenance.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("wispgate.store.sqlite.store.SPARE_BYTES", 2**60)
    store = await connect()
    with connect_to(tmp_path) as backup:
        backup.executescript("BEGIN; SELECT * FROM serial;")
        await store.commit(Put("a", b""))
        no_room, being_read = await store.scrub()
    assert "no room" in no_room and "write-ahead log" in being_read


async def test_sqlite_gives_back_the_space_of_what_has_expired(quick_tidying, connect, tmp_path):
    store = await connect()
    await store.commit(*(Put(str(n), bytes(MIB)) for n in range(12)), Put("kept", b"kept"))
    assert size_of(tmp_path) > 12 * MIB
    await store.commit(*(Put(str(n), bytes(MIB), expires_at=time.time()) for n in range(12)))
    await until(lambda: size_of(tmp_path) < 5 * MIB)
    assert (await store.get("kept")).value == b"kept"


async def test_a_file_made_without_auto_vacuum_shrinks_too(connect, tmp_path):
    with connect_to(tmp_path) as db:
        schema = files("wispgate.store.sqlite").joinpath("schema.sql").read_text()
        db.executescript(
            f"PRAGMA journal_mode = WAL; PRAGMA secure_delete = FAST; {schema} PRAGMA user_version = 1"
        )
        rows = [(1, "gone", b"quinoa" * MIB), (2, "later", b"barley" * MIB), (3, "kept", b"kept")]
        db.executemany("INSERT INTO records VALUES (?, ?, NULL, ?)", rows)
        db.executescript("UPDATE serial SET last = 3; DELETE FROM records WHERE key = 'gone'")
    assert b"quinoa" in bytes_in(tmp_path)
    store, *_ = await asyncio.gather(connect(), connect(), connect())
    await store.commit(Delete("later"))
    assert await store.scrub() == []
    assert size_of(tmp_path) < MIB
    assert not re.search(b"quinoa|barley", bytes_in(tmp_path))
    assert (await store.get("kept")).value == b"kept"


async def test_redis_rewrites_its_files_or_the_scrub_names_them(connect, tmp_path):
    with RedisServer(tmp_path, "--rdbcompression", "no") as server, redis.Redis.from_url(server.url) as admin:
        store = await connect(server.url)
        admin.execute_command(
            "ACL", "SETUSER", "limited", "on", ">pw", "~*", "&*", "+@all", "-@dangerous", "+info"
        )
        limited = await connect(server.url.replace("//", "//limited:pw@"))
        await store.commit(
            Put("a", b"quinoa"), Put("b", b"barley"), Append("log", b"quinoa", time.time() + 0.05)
        )
        admin.save()
        await store.commit(Delete("a"))
        await asyncio.sleep(0.06)
        log, snapshot = await limited.scrub()
        assert "BGREWRITEAOF" in log and "BGSAVE" in snapshot
        assert b"quinoa" in bytes_in(tmp_path)
        admin.bgsave()  # one that is under way must not count
        assert await store.scrub() == []
        assert (b"quinoa" in bytes_in(tmp_path), b"barley" in bytes_in(tmp_path)) == (False, True)
