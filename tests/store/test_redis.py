"""What only the Redis store has: a server that may be wrong, full, stalled or gone."""

import asyncio
import time

import pytest
import redis
from structlog.testing import capture_logs

from tests.store.patience import FOREVER, follow, until
from tests.support.redis_server import RedisServer
from wispgate.core.errors import SetupError
from wispgate.store import (
    FORMAT,
    Amend,
    Append,
    Delete,
    Entry,
    Put,
    Reading,
    Reserve,
    Settle,
    StoreDownError,
    StoreFullError,
    Trim,
)

pytestmark = pytest.mark.anyio


@pytest.fixture
def admin(own_redis):
    with redis.Redis.from_url(own_redis.url, decode_responses=True) as client:
        yield client


async def test_a_newer_format_is_refused(connect, own_redis, admin):
    await connect(own_redis.url)
    assert admin.incr("wispgate:format") == FORMAT + 1
    with pytest.raises(SetupError, match="Upgrade Wispgate"):
        await connect(own_redis.url)


@pytest.mark.parametrize(
    ("options", "warnings"),
    [
        ("--maxmemory 1gb", []),
        ("--maxmemory-policy allkeys-lru", []),
        ("--maxmemory 1gb --maxmemory-policy volatile-lru", ["store_evicts"]),
        ("--appendonly no", ["store_not_durable"]),
        ("--appendfsync everysec", ["store_not_durable"]),
        # As managed services have it.
        ("--appendfsync everysec --rename-command CONFIG hidden", []),
        ("--appendonly no --user default on nopass ~* &* +@all -config", ["store_not_durable"]),
        ("--user default on nopass ~* &* +@all -config", []),
        ("--user default on nopass ~* &* +@all -@dangerous", ["store_unchecked"]),
        ("--appendonly no --user default on nopass ~* &* +@all -@dangerous +info", ["store_not_durable"]),
        ("--rename-command INFO hidden", ["store_unchecked"]),
    ],
)
async def test_a_redis_that_may_lose_data_is_used_with_a_warning(connect, tmp_path, options, warnings):
    with RedisServer(tmp_path, *options.split()) as server:
        with capture_logs() as lines:
            store = await connect(server.url)
        assert [line["event"] for line in lines] == warnings
        assert await store.commit(Append("log", b"")) == [1]


@pytest.mark.parametrize(
    ("url", "advice"),
    [
        ("redis://:hunter2@127.0.0.1:{port}", "Check the user and password"),
        ("redis://:right@127.0.0.1:{port}/99?client_name=hunter2", "database number"),
        ("redis://127.0.0.1:{port}?pasword=hunter2", "valid Redis URL"),
        ("redis://:hunter2/@127.0.0.1:{port}", "percent-encode"),
        ("unix://:hunter2@{directory}/absent.sock", "absent.sock can't be reached"),
        ("valkey://:hunter2@127.0.0.1:{port}", "give a redis://"),
    ],
)
async def test_a_wrong_url_is_explained_without_its_password(connect, tmp_path, url, advice):
    with RedisServer(tmp_path, "--requirepass", "right") as server:
        with pytest.raises(SetupError, match=advice) as refused:
            await connect(url.format(port=server.port, directory=tmp_path))
        assert "hunter2" not in str(refused.value)


@pytest.fixture
def limited_url(own_redis, admin):
    """An account with the ACL that docs/guides/deployment.md gives, less the commands that it adds back."""
    rules = ["on", ">secret", "~wispgate:*", "&wispgate:*", "+@all", "-@dangerous"]
    admin.execute_command("ACL", "SETUSER", "wispgate", *rules)
    return own_redis.url.replace("//", "//wispgate:secret@")


async def test_an_account_without_dangerous_commands_can_do_everything(
    quick_sweeps, connect, limited_url, admin, monkeypatch
):
    monkeypatch.setattr("wispgate.store.redis.store.POLL_SECONDS", FOREVER)
    store, other = await connect(limited_url), await connect(limited_url)
    waiter = asyncio.create_task(follow(store, "log"))
    await until(admin.pubsub_channels)
    brief = Put("brief", b"", expires_at=time.time() + 0.1, indexes={"j": "brief"})
    await other.commit(Put("a", b"1", indexes={"i": "a"}), brief, Append("log", b"news"), Reserve("m", 2))
    assert await waiter == [Entry(1, b"news")]
    for reverse in (False, True):
        assert [record.value for record in await store.scan("i", reverse=reverse)] == [b"1"]
    await store.commit(Delete("a", (await store.get("a")).version), Settle("m", 2, 1), Amend("log", 1, b""))
    await store.commit(Append("log", b"", time.time() + FOREVER), Trim("log", 1))
    assert (await store.readings(["m"]), await store.has_room()) == ([Reading(1, 0)], True)
    await until(lambda: not admin.exists("wispgate:index:j"))
    assert {refusal["object"] for refusal in admin.acl_log()} == {"info"}


async def test_without_info_a_full_or_dead_redis_is_still_noticed(connect, own_redis, limited_url, admin):
    store = await connect(limited_url)
    admin.config_set("maxmemory", 1)
    assert not await store.has_room()
    admin.config_set("maxmemory", 0)
    assert await store.has_room()
    own_redis.kill()
    with pytest.raises(StoreDownError):
        await store.has_room()


async def test_without_info_a_replica_is_still_refused(connect, limited_url, admin, tmp_path):
    with RedisServer(tmp_path / "primary") as primary:
        admin.replicaof("127.0.0.1", primary.port)
        with pytest.raises(SetupError, match="is a replica"):
            await connect(limited_url)


async def test_a_restart_while_idle_costs_no_commit(connect, own_redis):
    store = await connect(own_redis.url)
    await store.commit(Append("log", b"before"))
    await asyncio.to_thread(own_redis.restart)
    await store.commit(Append("log", b"after"))
    assert await store.read("log") == [Entry(1, b"before"), Entry(2, b"after")]


async def test_a_dead_redis_is_an_outage_until_it_returns(connect, own_redis):
    store = await connect(own_redis.url)
    own_redis.kill()
    for call in (store.commit(Append("log", b"")), store.get("a"), store.has_room()):
        with pytest.raises(StoreDownError):
            await call
    with pytest.raises(SetupError, match=f"127.0.0.1:{own_redis.port} can't be reached"):
        await connect(own_redis.url)
    await asyncio.to_thread(own_redis.start)
    assert await store.commit(Append("log", b"")) == [1]


async def test_a_stall_fails_queued_commits_and_resends_none(connect, own_redis, admin, monkeypatch):
    store = await connect(own_redis.url)
    await asyncio.gather(store.get("a"), store.commit(Delete("a")))
    with monkeypatch.context() as patch:
        patch.setattr("wispgate.store.redis.connection.TIMEOUT_SECONDS", 0.3)
        own_redis.freeze()
        sent = asyncio.create_task(store.commit(Append("log", b"sent")))
        await asyncio.sleep(0.05)
        queued = [asyncio.create_task(store.commit(Append("log", b"queued"))) for _ in range(600)]
        await asyncio.wait([sent])
        own_redis.thaw()
    outcomes = await asyncio.gather(sent, *queued, return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {StoreDownError}
    await until(lambda: admin.exists("wispgate:log:log"))
    assert await store.commit(Append("log", b"later")) == [2]


@pytest.mark.parametrize("is_connected", [True, False], ids=["on an open connection", "on a new one"])
async def test_a_busy_gateway_is_not_taken_for_a_stalled_redis(
    connect, own_redis, admin, monkeypatch, is_connected
):
    store = await connect(own_redis.url)
    if not is_connected:
        await asyncio.to_thread(admin.client_kill_filter, _type="normal")
    monkeypatch.setattr("wispgate.store.redis.connection.TIMEOUT_SECONDS", 1)
    commit = asyncio.create_task(store.commit(Append("log", bytes(2**20))))
    for _ in range(4):
        await asyncio.sleep(0)
        time.sleep(0.6)
    assert await commit == [1]


async def test_a_full_redis_refuses_whole_commits_but_takes_removals(connect, own_redis, admin):
    store = await connect(own_redis.url)
    await store.commit(Put("small", b""), Put("big", bytes(2**23)))
    assert await store.has_room()
    admin.config_set("maxmemory", 2**23)
    assert not await store.has_room()
    with pytest.raises(StoreFullError):
        await store.commit(Delete("small"), Reserve("m", 1))
    assert await store.get("small")
    assert await store.readings(["m"]) == [Reading()]
    await store.commit(Delete("big"))
    await until(lambda: admin.info("memory")["used_memory"] < 2**22)
    assert await store.commit(Reserve("m", 1)) == [1]


async def test_a_version_is_not_reused_after_redis_loses_its_data(connect, own_redis, admin):
    store = await connect(own_redis.url)
    before = await store.commit(Put("a", b""))
    admin.flushall()
    assert await store.commit(Put("a", b"")) > before


async def test_waiters_share_connections_and_hear_what_they_missed(connect, own_redis, admin, monkeypatch):
    monkeypatch.setattr("wispgate.store.redis.store.POLL_SECONDS", FOREVER)
    store, other = await connect(own_redis.url), await connect(own_redis.url)
    waiters = asyncio.gather(*(follow(store, "log") for _ in range(100)))
    await until(admin.pubsub_channels)
    await asyncio.sleep(0.1)
    assert len(admin.client_list()) < 10
    admin.client_kill_filter(_type="pubsub")
    await other.commit(Append("log", b"news"))
    assert await waiters == [[Entry(1, b"news")]] * 100


async def test_a_subscription_that_goes_silent_is_replaced(connect, own_redis, admin, monkeypatch):
    monkeypatch.setattr("wispgate.store.redis.pubsub.QUIET_SECONDS", 0.05)
    store = await connect(own_redis.url)
    await store.read("log", wait=0.01)
    await until(admin.pubsub_channels)
    first = {client["id"] for client in admin.client_list("pubsub")}
    own_redis.freeze()
    await asyncio.sleep(0.3)
    own_redis.thaw()
    await until(lambda: {client["id"] for client in admin.client_list("pubsub")} - first)


async def test_waiters_are_woken_without_pub_sub(connect, own_redis, admin, monkeypatch):
    monkeypatch.setattr("wispgate.store.redis.store.POLL_SECONDS", 0.1)
    admin.execute_command("ACL", "SETUSER", "default", "resetchannels")
    store, other = await connect(own_redis.url), await connect(own_redis.url)
    waiter = asyncio.create_task(follow(store, "log"))
    await asyncio.sleep(0.05)
    await other.commit(Append("log", b"news"))
    assert await waiter == [Entry(1, b"news")]


async def test_what_has_expired_or_been_deleted_leaves_no_key(quick_sweeps, connect, own_redis, admin):
    store = await connect(own_redis.url)
    soon = time.time() + 0.1
    puts = [Put(str(n), b"", expires_at=soon, indexes={"i": str(n), "j": str(n)}) for n in range(450)]
    await store.commit(*puts, Append("log", b"", soon), Reserve("m", 1, expires_at=soon))
    await store.commit(Put("deleted", b"", expires_at=soon + FOREVER, indexes={"k": ""}))
    await store.commit(Delete("deleted"))
    await until(lambda: admin.dbsize() == 2)
    assert sorted(admin.keys()) == ["wispgate:format", "wispgate:version"]
