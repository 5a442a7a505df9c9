"""A store's estimates of its size, against what it really holds."""

import random
import shutil
import sqlite3
import time
from contextlib import closing

import pytest
import redis

from wispgate.store import Append, Delete, Put, Reserve

pytestmark = pytest.mark.anyio


def used_bytes(url, directory):
    if url:
        with redis.Redis.from_url(url) as client:
            memory = client.info("memory")
            return memory["used_memory_dataset"] + sum(
                sum(tables.values()) for name, tables in client.memory_stats().items() if name[:3] == "db."
            )
    with closing(sqlite3.connect(directory / "wispgate.db")) as db:
        return db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
async def test_a_footprint_is_close_to_the_real_growth(connect, own_redis, tmp_path, kind):
    url = own_redis.url if kind == "redis" else ""
    store = await connect(url)
    rng = random.Random(1)
    later = time.time() + 3600

    def put(size, indexes=0, expires_at=None):
        name = rng.randbytes(16).hex()
        places = {f"index/{n}/someone": name for n in range(indexes)}
        return Put(f"message/{name}", bytes(size), expires_at=expires_at, indexes=places)

    shapes = {
        "small records": [put(40) for _ in range(4000)],
        "indexed records": [put(40, 3, later) for _ in range(2000)],
        "records of half a page": [put(2100, 1, later) for _ in range(500)],
        "large records": [put(140_000) for _ in range(30)],
        "small entries": [Append("small", bytes(30), later) for _ in range(8000)],
        "large entries": [Append("large", bytes(5000), later) for _ in range(500)],
    }
    await store.commit(put(0, 3, later))
    ratios = {}
    for shape, changes in shapes.items():
        before = used_bytes(url, tmp_path)
        for start in range(0, len(changes), 500):
            await store.commit(*changes[start : start + 500])
        ratios[shape] = round(store.footprint(changes) / (used_bytes(url, tmp_path) - before), 2)
    assert all(0.8 < ratio < 1.35 for ratio in ratios.values()), ratios
    assert store.footprint([Delete("a"), Reserve("m", 1)]) == 0


async def test_the_capacity_of_redis_is_its_limit_or_else_its_machine(connect, own_redis):
    with redis.Redis.from_url(own_redis.url) as admin:
        admin.config_set("maxmemory", 0)
        assert await (await connect(own_redis.url)).capacity() == admin.info()["total_system_memory"]
        admin.config_set("maxmemory", 2**28)
        assert await (await connect(own_redis.url)).capacity() == 2**28
        admin.execute_command("ACL", "SETUSER", "default", "-info")
        assert await (await connect(own_redis.url)).capacity() is None


async def test_the_capacity_of_sqlite_is_its_file_and_the_free_disk(connect, tmp_path):
    capacity = await (await connect()).capacity()
    assert capacity == pytest.approx(shutil.disk_usage(tmp_path).free, rel=0.1)
