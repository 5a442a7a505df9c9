"""Clients that leave, or stop reading."""

import queue
import sys
import threading

import psutil
import pytest

from tests.support.clients import (
    chat,
    function,
    open_request,
    read_until,
)
from tests.support.fixtures import patient
from tests.support.providers.provider import call, calls, chunk, stream, text, turn
from tests.support.servers import eventually

PHASES = {
    "before the provider's headers": lambda watch: watch,
    "before its first event": lambda watch: stream(b": thinking\n\n", watch),
    "in the text": lambda watch: stream(text("Half"), watch),
    "in a call's arguments": lambda watch: stream(chunk({"tool_calls": [call("list_tasks", "{")]}), watch),
}


def leave_and_watch(gateway, key, script, **fields):
    """Whether the peer that `script` makes wait sees its connection close."""
    reached, closed = threading.Event(), queue.Queue()

    def watch(exchange):
        reached.set()
        closed.put(exchange.peer_leaves())

    script(watch)
    with open_request(gateway, key, **fields):
        assert reached.wait(20)
    return closed.get(timeout=30)


@pytest.mark.parametrize("phase", PHASES)
def test_leaving_a_stream_closes_the_providers_connection(gateway, either_key, provider, phase):
    assert leave_and_watch(gateway, either_key, lambda watch: provider.will(PHASES[phase](watch)))
    key_id = gateway.get("/key/info?key=" + either_key).json()["info"]["token_id"]
    [record] = eventually(lambda: gateway.audit(key_id=key_id, type="model_call"))
    assert (record["usage"]["estimated"], record["cost"] > 0) == (True, True)


def test_leaving_an_unstreamed_call_that_has_no_price_closes_its_connection(gateway, either_key, provider):
    assert leave_and_watch(gateway, either_key, provider.will, stream=False, model="any/unpriced")


def test_leaving_in_a_later_round_closes_the_providers_connection(gateway, key, provider):
    assert leave_and_watch(gateway, key, lambda watch: provider.will(calls("list_tasks"), watch))


def test_leaving_cancels_a_read(gateway, key, provider, api):
    provider.will(calls("list_tasks"))
    assert leave_and_watch(gateway, key, lambda watch: api.handlers.update(GET=watch))
    run_id = "run_" + api.requests[0].headers["idempotency-key"].split("_")[1]
    gateway.run_once(run_id, "cancelled")
    assert gateway.audit(run_id=run_id)[-1]["type"] == "function_errored"
    assert len(provider.requests) == 1


def test_leaving_tells_a_blocking_read(gateway, key, provider, tmp_path):
    provider.will(calls("py_read", {"do": "block", "path": str(tmp_path / "flag")}))
    with open_request(gateway, key):
        eventually((tmp_path / "flag.began").exists)
    eventually((tmp_path / "flag.cancelled").exists)


@pytest.mark.parametrize("tools", [[], ["*"]])
def test_a_client_that_stops_reading_holds_the_provider_back_and_is_dropped(own_gateway, provider, tools):
    gateway = own_gateway(limits={"client_stall": 1, "run_bytes": "1GiB"})
    key, process = gateway.key(tools=tools), psutil.Process(gateway.process.pid)
    piece, sent, ended = text("x" * 4000), [0], threading.Event()

    def flood(exchange):
        try:
            for sent[0] in range(75_000):  # 300 MB
                exchange.write(piece)
        finally:
            ended.set()

    provider.will(turn("Warm."), stream(text("Start"), flood))
    chat(gateway, key, "Warm up.")
    before = peak = process.memory_info().rss
    with open_request(gateway, key) as connection:
        read_until(connection, b"Start")
        while not ended.wait(0.05):
            peak = max(peak, process.memory_info().rss)
    # The kernel's socket buffers take some megabytes, and a run keeps what it has passed to them.
    taken = sent[0] * len(piece)
    assert taken < 75e6
    assert peak - before < 10e6 + (4 * taken if tools else 0)


def test_a_run_whose_client_left_while_held_finishes_when_approved(gateway, key, provider, api):
    provider.will(turn("", call("delete_task", {"id": 22}), call("refresh_page")), turn("Deleted."))
    with open_request(gateway, key, "Delete it.", tools=[function("refresh_page")]) as connection:
        read_until(connection, b"approvals approve")
    [approval] = gateway.pending(key)
    eventually(lambda: approval["run_id"] in gateway.log)
    gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True)
    eventually(lambda: gateway.run(approval["run_id"])["status"] == "completed", 4)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has TCP_USER_TIMEOUT.")
@pytest.mark.parametrize("streamed", [True, False])
def test_a_client_that_stops_reading_loses_its_socket(own_gateway, provider, streamed):
    gateway = own_gateway(limits={"client_stall": 1})
    key, process = gateway.key(), psutil.Process(gateway.process.pid)
    big = text("x" * 4000)
    provider.will(stream(text("Start"), *[big] * 5000) if streamed else turn("Start" + "x" * 12_000_000))
    with open_request(gateway, key, stream=streamed) as connection:
        read_until(connection, b"Start")
        port = connection.getsockname()[1]
        eventually(lambda: "/v1/chat/completions" in gateway.log)
        eventually(lambda: not [c for c in process.net_connections() if c.raddr and c.raddr.port == port])


def test_an_approval_survives_a_client_that_leaves_during_a_sibling_read(
    own_gateway, provider, api, tmp_path
):
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "ask.yaml").write_text("rules: [{tool: my_file, then: confirm}]\n")
    gateway = own_gateway(policies=str(tmp_path / "own"))
    key = patient(gateway, "ask")
    block = {"do": "block", "path": str(tmp_path / "flag")}
    provider.will(turn("", call("my_file", {"name": "a"}), call("py_read", block)))
    provider.otherwise = turn("Done.")
    with open_request(gateway, key):
        [approval] = eventually(lambda: gateway.pending(key))
        eventually((tmp_path / "flag.began").exists)
    eventually((tmp_path / "flag.cancelled").exists)
    (tmp_path / "flag").touch()
    gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True)
    gateway.run_once(approval["run_id"], "completed")
    assert len(api.saw("GET")) == 1
