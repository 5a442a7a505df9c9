"""Durable commits reach Redis's replicas before they return."""

import asyncio

import pytest
import redis

from tests.store.patience import FOREVER, until
from tests.support.redis_replica import primary_and_replica
from wispgate.core.errors import SetupError
from wispgate.store import NotReplicatedError, Put

pytestmark = pytest.mark.anyio

ACK = "wispgate.store.redis.replicas.ACK_SECONDS"


@pytest.fixture
def pair(tmp_path):
    with primary_and_replica(tmp_path) as pair:
        yield pair


async def refuses(store, monkeypatch):
    with (
        monkeypatch.context() as patch,
        pytest.raises(NotReplicatedError, match="0 of the store's 1 replicas"),
    ):
        patch.setattr(ACK, 0.05)
        await store.commit(Put("refused", b""), durable=True)


async def test_only_durable_commits_wait_for_a_replica_that_lags(connect, pair, monkeypatch):
    primary, replica = pair
    monkeypatch.setattr("wispgate.store.redis.store.REPLICAS_SECONDS", FOREVER)
    monkeypatch.setattr(ACK, 20)
    store = await connect(primary.url)
    await asyncio.to_thread(replica.attach)
    replica.hold()
    durable = asyncio.create_task(store.commit(Put("intent", b""), durable=True))
    await asyncio.sleep(0.05)
    await store.commit(Put("other", b""))
    assert await store.get("intent") and not durable.done()
    await refuses(store, monkeypatch)
    replica.release()
    await durable
    replica.promote()
    assert await (await connect(replica.url)).get("intent")


async def test_a_disconnected_replica_counts_until_it_is_forgotten(connect, pair, monkeypatch):
    primary, replica = pair
    replica.attach()
    await connect(primary.url)
    replica.cut()
    with redis.Redis.from_url(primary.url) as admin:
        await until(lambda: admin.info()["connected_slaves"] == 0)
    restarted, fixed = await connect(primary.url), await connect(f"{primary.url}?replicas=1")
    await refuses(restarted, monkeypatch)
    assert await (await connect(f"{primary.url}?replicas=0")).commit(Put("a", b""), durable=True)
    monkeypatch.setattr("wispgate.store.redis.replicas.FORGET_SECONDS", 0.01)
    assert await restarted.commit(Put("a", b""), durable=True)
    await refuses(fixed, monkeypatch)


async def test_a_promoted_replica_does_not_wait_for_itself(connect, pair):
    primary, replica = pair
    replica.attach()
    await (await connect(primary.url)).commit(Put("a", b""), durable=True)
    replica.promote()
    assert await (await connect(replica.url)).commit(Put("a", b""), durable=True)


async def test_an_account_without_info_finds_the_replica_too(connect, pair, monkeypatch):
    primary, replica = pair
    monkeypatch.setattr("wispgate.store.redis.replicas._COUNTING_SECONDS", 1)
    replica.attach()
    with redis.Redis.from_url(primary.url) as admin:
        admin.set("warm", 1)
        admin.wait(1, 10_000)
        admin.execute_command("ACL", "SETUSER", "limited", "on", ">pw", "~*", "&*", "+@all", "-@dangerous")
    store = await connect(primary.url.replace("//", "//limited:pw@"))
    replica.hold()
    await refuses(store, monkeypatch)


async def test_without_replicas_nothing_waits(connect, own_redis):
    store = await connect(own_redis.url)
    with redis.Redis.from_url(own_redis.url) as admin:
        await store.require_replicas()
        assert not admin.exists("wispgate:version")
        await store.commit(Put("a", b""), durable=True)
        assert "cmdstat_wait" not in admin.info("commandstats")
    with pytest.raises(SetupError, match="valid Redis URL"):
        await connect(f"{own_redis.url}?replicas=all")
