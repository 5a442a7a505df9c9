"""After an erasure, nothing of the user's is in any file that the gateway keeps."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import redis

from tests.support.clients import assistant, chat, in_background, user
from tests.support.folders import bytes_in
from tests.support.providers.provider import call, calls, turn
from tests.support.redis_server import RedisServer
from tests.support.servers import eventually

PLANTED = "zqx"
"""In everything that the erased user brings. No hex digest or id can hold it."""


def test_a_planted_word_is_in_no_byte_of_the_data_folder(own_gateway, provider, tmp_path):
    data = tmp_path / "data"
    agents = {
        "filed": {"model": "chat", "memory_dir": str(data / "memory")},
        "stored": {"model": "chat", "memory": True},
    }
    gateway = own_gateway("--workers", "2", agents=agents, audit={"max_size": 4000})
    name, tools = f"{PLANTED}-name", ["*", "write_file", "kv_set"]
    minter = gateway.key(tools=tools, can_mint=True, policy="open", user_id=name, per_user={"max_budget": 9})
    token = gateway.token(minter, user=name, claims={"city": f"{PLANTED}-city"})
    key = gateway.key(tools=tools, user_id=name, key_alias=f"{PLANTED}-laptop", can_approve=True)
    bob = gateway.key(tools=tools, user_id="bob", policy="operator")
    provider.otherwise = turn("Done.")

    writes = (
        call("add_task", {"title": f"{PLANTED}-argument"}),
        call("write_file", {"path": f"{PLANTED}.md", "content": f"{PLANTED}-file " * 2000}),
        call("kv_set", {"key": f"{PLANTED}-key", "value": f"{PLANTED}-value"}),
    )
    provider.will(turn("", *writes), calls("read_file", {"path": f"{PLANTED}.md"}), turn(f"{PLANTED}-reply"))
    assert chat(gateway, token, f"{PLANTED}-prompt").status == 200
    for agent in agents:
        for credential in (token, key):
            assert chat(gateway, credential, f"{PLANTED}-memory", model=agent).status == 200
    for asker, words in ((key, f"{PLANTED}-own"), (bob, "barley")):
        provider.will(calls("delete_task", {"id": 1}))
        run_id = in_background(gateway, asker, words)
        gateway.run_once(run_id, "waiting")
        [approval] = gateway.pending(asker)
        reason = f"{PLANTED}-reason"
        gateway.post(f"/v1/approvals/{approval['id']}", key, approve=False, reason=reason).raise_for_status()
        gateway.run_once(run_id, "completed")
    # The next turn of someone who was refused stores the rounds before it again, with the reason.
    provider.will(calls("delete_task", {"id": 2}))
    with ThreadPoolExecutor() as pool:
        refused = pool.submit(chat, gateway, bob, "rye")
        [approval] = eventually(lambda: gateway.pending(bob))
        gateway.post(f"/v1/approvals/{approval['id']}", key, approve=False, reason=reason).raise_for_status()
    later = chat(gateway, bob, [user("rye"), assistant(refused.result().text), user("Why?")])
    assert reason in provider.results()[0]
    eventually(lambda: (data / "audit").exists() and b"zqx-argument" in bytes_in(data / "audit"))
    for each in ("name", "city", "laptop", "file", "value", "prompt", "reply", "memory", "own", "reason"):
        assert f"{PLANTED}-{each}".encode() in bytes_in(data)

    erased = json.loads(gateway.cli("erase", name, "--yes", "--json").stdout)
    assert (erased["keys"], erased.get("remains")) == (1, None)
    left = bytes_in(data)
    for trace in (f"{PLANTED}-", f"{PLANTED}.md", name.encode().hex()):
        at = left.find(trace.encode())
        assert at < 0, left[max(at - 300, 0) : at + 100]
    report = gateway.post("/admin/audit/verify", archives=True).json()
    assert (report["ok"], report["after"], report["erased"] > 10) == (True, 0, True)
    assert gateway.run(run_id)["messages"][0]["content"] == "barley"
    assert "rejected" in gateway.run(later.run_id)["messages"][2]["content"]
    assert chat(gateway, gateway.token(minter, user="cy"), "Hello").status == 200


def test_a_user_who_has_filled_redis_is_erased_with_a_call_under_way(own_gateway, provider, tmp_path):
    (tmp_path / "redis").mkdir()
    with RedisServer(tmp_path / "redis") as server, redis.Redis.from_url(server.url) as client:
        gateway = own_gateway(store=server.url)
        key = gateway.key(tools=["*"], user_id="ada", key_alias=f"{PLANTED}-laptop")
        relayed = gateway.key(user_id="ada")
        erased = threading.Event()
        provider.will(turn("Done."), lambda exchange: erased.wait(30) and turn("Late.")(exchange))
        assert chat(gateway, key, f"{PLANTED}-prompt " * 500_000).text == "Done."
        with ThreadPoolExecutor() as pool:
            pool.submit(chat, gateway, relayed, "Hi")
            eventually(lambda: len(provider.requests) == 2)
            client.config_set("maxmemory", client.info()["used_memory"] - 2**20)
            answer = gateway.post("/admin/erase", user="ada")
            erased.set()
        assert (answer.status_code, answer.json().get("keys")) == (200, 2)
        rows = gateway.get("/admin/usage", group_by="key,user")
        assert sum(row["calls"] for row in rows.json()["data"] if row["user"] is None) == 2
        assert PLANTED not in rows.text
