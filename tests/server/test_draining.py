import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx

from tests.server.observing import (
    TWO_WORKERS,
    alone_and_with_workers,
    held_stream,
    logged,
    refuses_connections,
    workers,
)
from tests.support.clients import chat, open_request
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually


def stored_types(gateway):
    """Read from the store, with no gateway running."""
    return gateway.cli("audit", "--json").stdout


def test_streams_and_runs_finish_while_new_connections_are_refused(own_gateway, provider, tmp_path):
    gateway = own_gateway()
    provider.will(calls("py_write", {"do": "block", "path": str(tmp_path / "write")}))
    # Its client leaves, so that only the run itself can keep the process alive.
    with open_request(gateway, gateway.key(tools=["*"], policy="open")):
        eventually((tmp_path / "write.began").exists)

    with held_stream(gateway, provider, gateway.key()) as finish:
        gateway.process.terminate()
        eventually(lambda: refuses_connections(gateway))
        reply = finish()
    assert (reply.text, reply.done) == ("Before and after", True)

    provider.otherwise = turn("Written.")
    (tmp_path / "write").touch()
    assert gateway.process.wait(30) == 0
    assert "function_executed" in stored_types(gateway)


def test_a_stream_that_outlasts_the_grace_is_cut_and_recorded(own_gateway, provider):
    gateway = own_gateway(shutdown={"grace": 0.2})
    with held_stream(gateway, provider, gateway.key()) as finish:
        gateway.process.terminate()
        assert gateway.process.wait(30) == 0
        reply = finish()
    assert (reply.text, reply.cut, reply.done) == ("Before", True, False)
    assert "model_call" in stored_types(gateway)
    assert '"level":"error"' not in gateway.log


@alone_and_with_workers
def test_requests_are_served_through_the_delay_until_a_second_signal(own_gateway, provider, options):
    gateway = own_gateway(*options, shutdown={"delay": "10m", "grace": "10m"})
    key, children = gateway.key(), workers(gateway)
    with held_stream(gateway, provider, key) as finish:
        # As systemd does it. For a worker, this and the supervisor's word are one signal.
        for pid in [gateway.process.pid, *(child.pid for child in children)]:
            os.kill(pid, signal.SIGTERM)
        eventually(lambda: len(logged(gateway, "draining")) == max(len(children), 1))
        assert httpx.get(f"{gateway.url}/health/readiness").status_code == 503
        provider.will(turn("Still here."))
        reply = chat(gateway, key, "Hi")
        assert (reply.text, reply.headers["connection"]) == ("Still here.", "close")

        gateway.process.send_signal(signal.SIGINT)
        assert gateway.process.wait(30) == 0
        assert finish().cut


def test_a_tool_that_ignores_cancellation_does_not_hold_up_the_exit(own_gateway, provider):
    tools = {"stubborn": {"tier": "read", "python": "handlers:stubborn"}}
    gateway = own_gateway(shutdown={"grace": 0.1}, tools=tools)
    provider.will(calls("stubborn"))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(chat, gateway, gateway.key(tools=["*"]), "Hi")
        eventually(lambda: gateway.audit(type="function_started"))
        gateway.process.terminate()
        assert gateway.process.wait(20) == 0  # the tool holds out for 30 s


def test_workers_finish_their_streams_while_new_connections_are_refused(own_gateway, provider):
    gateway = own_gateway(*TWO_WORKERS)
    with held_stream(gateway, provider, gateway.key()) as finish:
        gateway.process.terminate()
        eventually(lambda: refuses_connections(gateway))
        assert finish().done
    assert gateway.process.wait(30) == 0
    assert '"level":"error"' not in gateway.log
