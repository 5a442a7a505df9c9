"""Reads whose size a caller controls are made in steps, and still give everything."""

import asyncio

import pytest
import redis

from wispgate.store import Append, Delete, Put, StoreFullError

pytestmark = pytest.mark.anyio

MIB = 2**20
KEYS = [f"photo\0\1{n}" for n in range(9)]


async def fill(store):
    for n, key in enumerate(KEYS):
        value = bytes([n]) * MIB
        await store.commit(Put(key, value, indexes={"i": key}), Append("log", value))


def numbers(found):
    return [each and each.value[0] for each in found]


async def test_a_large_read_gives_all_or_stops_at_max_bytes(store):
    await fill(store)
    assert numbers(await store.get_many([*KEYS[:5], "absent", *KEYS[5:]])) == [
        0,
        1,
        2,
        3,
        4,
        None,
        5,
        6,
        7,
        8,
    ]
    assert numbers(await store.scan("i")) == numbers(await store.read("log")) == list(range(9))
    assert numbers(await store.scan("i", reverse=True, limit=6)) == [8, 7, 6, 5, 4, 3]
    assert numbers(await store.scan("i", max_bytes=1)) == [0]
    assert numbers(await store.scan("i", max_bytes=5 * MIB + 1)) == [0, 1, 2, 3, 4, 5]
    assert numbers(await store.read("log", after=2, max_bytes=2 * MIB)) == [2, 3]


async def test_a_read_of_many_items_gives_all(store):
    keys = [f"{n:04}" for n in range(2100)]
    await store.commit(
        *(Put(key, b"", indexes={"i": key}) for key in keys), *(Append("log", b"") for _ in keys)
    )
    assert [record.key for record in await store.get_many(keys)] == keys
    assert [record.key for record in await store.scan("i", limit=5000)] == keys
    assert [entry.position for entry in await store.read("log", limit=2050)] == list(range(1, 2051))


async def test_a_small_read_does_not_wait_for_a_large_one(store):
    await fill(store)
    for large in (store.get_many(KEYS), store.scan("i"), store.read("log")):
        reading = asyncio.create_task(large)
        await asyncio.sleep(0)
        await store.get("absent")
        assert not reading.done()
        assert len(await reading) == 9


async def test_no_reply_fills_the_memory_of_redis(connect, own_redis):
    store = await connect(own_redis.url)
    await fill(store)
    with redis.Redis.from_url(own_redis.url) as admin:
        admin.config_set("client-output-buffer-limit", "normal 6mb 0 0")
    for found in await asyncio.gather(store.get_many(KEYS), store.scan("i"), store.read("log")):
        assert len(found) == 9


async def test_a_full_redis_takes_a_removal_that_is_batched_with_a_write(connect, own_redis):
    store = await connect(own_redis.url)
    await store.commit(Put("a", b""))
    with redis.Redis.from_url(own_redis.url) as admin:
        admin.config_set("maxmemory", 1)
    commits = store.commit(Put("b", b"")), store.commit(Delete("a"), durable=True)
    refused, removed = await asyncio.gather(*commits, return_exceptions=True)
    assert (type(refused), removed, await store.get("a")) == (StoreFullError, [0], None)
