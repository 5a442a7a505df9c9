"""The audit log of real gateways."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import anyio
import httpx

from tests.support.clients import chat
from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from wispgate.store import Put, open_store


@on_both_stores
def test_a_user_reads_their_own_tool_records_and_nobody_elses(gateway, key, provider):
    user = new_user()
    mine, also_mine = (gateway.key(tools=["*"], user_id=user) for _ in range(2))
    shared, runs = gateway.key(tools=["*"]), {}
    for each in (mine, key, shared):
        provider.will(calls("list_tasks", {}), turn("Finished."))
        runs[each] = chat(gateway, each, "Go.").run_id

    def own(credential, **query):
        return gateway.get("/v1/audit", credential, **query).raise_for_status().json()["data"]

    expected = [each for each in gateway.audit(run_id=runs[mine]) if each["type"] != "model_call"]
    assert own(mine) == own(also_mine) == expected
    assert own(mine, type="function_executed") == own(mine, after=expected[-2]["id"]) == expected[-1:]
    assert own(mine, run_id=runs[key]) == own(shared) == own(shared, run_id=runs[shared]) == []
    assert gateway.get("/v1/audit", mine, type="executed").status_code == 400


def test_the_tool_and_the_model_see_what_the_log_does_not(gateway, key, provider):
    text = json.dumps({"token": "t0ps3cret", "said": "hunter2"})
    provider.will(
        calls("py_read", {"do": "repeat", "text": text, "times": 1, "password": "hunter2"}), turn("Ok.")
    )
    records = gateway.audit(run_id=chat(gateway, key, "Go.").run_id)
    assert provider.results() == [text]
    assert records[-2]["result"] == '{"token": "[redacted]", "said": "[redacted]"}'
    assert records[1]["args"]["password"] == "[redacted]"
    assert "t0ps3cret" not in gateway.get("/admin/audit/export").raise_for_status().text


@on_both_stores
def test_replicas_that_are_killed_as_they_write_leave_one_whole_chain(own_gateway, tmp_path):
    settings = {"audit": {"max_size": "4KiB", "archive_dir": "../archives"}}
    doomed, survivor = own_gateway(**settings), own_gateway(**settings)
    acknowledged = []

    async def roll_up():
        store = await open_store(doomed.config.get("store", ""), tmp_path / "data")
        await store.commit(Put("usage-cursor", b"1000000"))
        await store.close()

    def write(gateway):
        with suppress(httpx.TransportError):
            for n in range(25):
                gateway.key(key_alias=f"{gateway.port}-{n}")
                acknowledged.append(f'"{gateway.port}-{n}"')
                gateway.post("/admin/audit/checkpoint").raise_for_status()

    anyio.run(roll_up)
    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, gateway) for gateway in (doomed, survivor)]
        eventually(lambda: len(acknowledged) > 20)
        doomed.process.kill()
        for writer in writers:
            writer.result()
    kept = survivor.post("/admin/audit/checkpoint").json()
    survivor.key()
    eventually(lambda: survivor.audit()[0]["id"] > 1)

    def verified():
        report = survivor.post("/admin/audit/verify", archives=True, checkpoints=[kept]).json()
        assert (report["faults"], report["after"]) == ([], 0)
        return report["verified"] == kept["id"] + 1

    eventually(verified)
    everything = survivor.get("/admin/audit/export").text
    everything += "".join(path.read_text() for path in (tmp_path / "archives").glob("*.jsonl"))
    assert [alias for alias in acknowledged if alias not in everything] == []
