import threading
import time

import pytest

from tests.server.observing import held_stream
from tests.support.clients import chat
from tests.support.providers.provider import DONE, USAGE, chunk, stream, text, turn
from tests.support.servers import eventually
from tests.system.deploy.load import repeating

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def replica(project, stack, models):
    project.configure(models=models, shutdown={"grace": 0.2})
    stack.start_redis()
    return stack.start_gateway()


def test_a_rolling_restart_cuts_no_stream_and_fails_no_request(project, stack, provider, models):
    project.configure(models=models)
    stack.start_redis()
    replicas = [stack.start_gateway("gateway"), stack.start_gateway("gateway-2")]
    caddy = stack.start_caddy(*(replica.port for replica in replicas))
    key = stack.new_key(caddy)
    # Longer than the shutdown's delay, so that streams are open when a replica stops accepting.
    words = [piece for _ in range(10) for piece in (text("word "), lambda _: time.sleep(0.5))]
    slowly = stream(*words, chunk(finish="stop"), chunk(choices=[], usage=USAGE), DONE)
    provider.otherwise = lambda exchange: (slowly if exchange.received.json["stream"] else turn("Hello."))(
        exchange
    )

    with (
        repeating(lambda: chat(caddy, key, "Hi"), clients=12) as streams,
        repeating(lambda: chat(caddy, key, "Hi", stream=False), clients=4) as wholes,
    ):
        eventually(lambda: len(wholes) >= 20)
        for replica in replicas:
            replica.process.terminate()
            assert replica.process.wait(60) == 0
            after_the_signal = replica.log.partition('"draining"')[2]
            assert "/v1/chat/completions" in after_the_signal
            replica.start()
        for replica in replicas:
            eventually(lambda replica=replica: "/v1/chat/completions" in replica.log, 30)

    assert {(reply.status, reply.text, reply.done, reply.cut) for reply in streams} == {
        (200, "word " * 10, True, False)
    }
    assert {(reply.status, reply.text) for reply in wholes} == {(200, "Hello.")}
    assert len(provider.requests) == len(streams) + len(wholes)


def test_a_cut_stream_is_cut_for_the_client_too_and_no_replica_is_a_clear_error(stack, replica, provider):
    caddy = stack.start_caddy(replica.port)
    key = stack.new_key(caddy)
    with held_stream(caddy, provider, key) as finish:
        replica.process.terminate()
        assert replica.process.wait(30) == 0
        reply = finish()
    assert (reply.text, reply.cut) == ("Before", True)
    reply = chat(caddy, key, "Hi")
    assert reply.status in (502, 503)  # 503 once a health check has failed
    assert reply.error["code"] == "gateway_unavailable"


def test_a_client_that_leaves_stops_the_model(stack, replica, provider):
    caddy = stack.start_caddy(replica.port)
    left = threading.Event()
    provider.will(stream(text("Before"), lambda exchange: exchange.peer_leaves() and left.set(), end=False))
    body = {"model": "chat", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    with caddy.http.stream("POST", "/v1/chat/completions", json=body) as response:
        assert next(line for line in response.iter_lines() if "Before" in line)
    eventually(left.is_set)


def test_a_client_cannot_choose_its_forwarded_address(stack, api):
    caddy = stack.start_caddy(api.url.rpartition(":")[2])
    caddy.http.get("/echo", headers={"x-forwarded-for": "203.0.113.9"})
    [request] = [each for each in api.requests if each.target == "/echo"]
    assert (request.headers["x-forwarded-for"], request.headers["x-forwarded-proto"]) == (
        "127.0.0.1",
        "https",
    )
