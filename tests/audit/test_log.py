import hashlib
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import chat
from tests.support.fixtures import on_both_stores
from tests.support.providers.provider import DONE, calls, chunk, stream, text, turn
from tests.support.servers import eventually
from wispgate.audit.chain import Chain
from wispgate.audit.verification import verify_store
from wispgate.store import open_store


@on_both_stores
def test_records_are_filtered_and_paged_oldest_first(gateway, key, provider):
    # Arguments that look like another record's fields must not make it match.
    provider.will(calls("list_tasks", {"type": "model_call"}), turn("Finished."))
    run_id = chat(gateway, key, "Go.").run_id
    records = gateway.audit(run_id=run_id)
    assert [each["id"] for each in records] == sorted({each["id"] for each in records})
    assert gateway.audit(run_id=run_id, type="model_call") == [records[0], records[-1]]

    first = gateway.get("/admin/audit", run_id=run_id, limit=4).json()
    rest = gateway.get("/admin/audit", run_id=run_id, after=first["next"]).json()
    assert (len(first["data"]), first["data"] + rest["data"]) == (4, records)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(gateway.get, "/admin/audit", after=rest["next"], wait=20)
        gateway.key()
        assert [each["type"] for each in waiting.result().json()["data"]] == ["key_created"]


def test_a_long_result_is_kept_as_a_hash_and_its_beginning(gateway, key, provider):
    provider.will(calls("py_read", {"do": "repeat", "text": "€", "times": 40_000}), turn("Finished."))
    [record] = gateway.audit(run_id=chat(gateway, key, "Go.").run_id, type="function_executed")
    assert record["result"] == "€" * (4096 // 3)
    assert record["result_sha256"] == hashlib.sha256("€".encode() * 40_000).hexdigest()
    assert provider.results() == [
        "€" * 32_000 + "\n[Trimmed: these are the first 32000 of 40000 characters.]"
    ]


def test_a_malformed_stream_is_recorded(gateway, key, provider):
    provider.will(stream(text("ok"), b"data: {oops\n\n", chunk(finish="stop"), DONE))
    assert gateway.audit(run_id=chat(gateway, key, "Hi").run_id)[0]["type"] == "stream_malformed"


@pytest.mark.anyio
async def test_records_are_stored_and_sealed_before_the_gateway_stops(own_gateway, provider, tmp_path):
    gateway = own_gateway()
    provider.will(turn("Hi."))
    chat(gateway, gateway.key(), "Hi")
    gateway.stop()
    store = await open_store("", tmp_path / "data")
    report = await verify_store(store, Chain(gateway.config["secret_key"]))
    await store.close()
    assert (report.ok, report.verified, report.unsealed) == (True, 2, 0)


def test_without_a_record_no_tool_runs(own_gateway, own_redis, provider, api):
    gateway = own_gateway(store=own_redis.url)
    key = gateway.key(tools=["*"], policy="open")
    provider.will(lambda exchange: (own_redis.kill(), calls("delete_task", {"id": 1})(exchange)))
    reply = chat(gateway, key, "Go.", stream=False)
    assert (reply.status, reply.error["code"], api.requests) == (503, "store_unavailable", [])
    assert gateway.http.get("/health/readiness").status_code == 503


def test_the_log_can_be_read_on_a_full_disk_and_what_waited_is_written_afterwards(own_gateway):
    gateway = own_gateway()
    key, pid = gateway.key(), gateway.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    assert gateway.get("/admin/audit", key).status_code == 403
    for order in ("asc", "desc"):
        page = gateway.get("/admin/audit", order=order).raise_for_status().json()
        assert [each["type"] for each in page["data"]] == ["key_created"]
    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    assert len(eventually(lambda: gateway.audit(type="request_refused"))) == 1
