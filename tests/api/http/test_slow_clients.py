"""Clients that send slowly, send too much, or send nothing hold only a little, for a while."""

import json
import resource
import select
import socket
import time
from contextlib import ExitStack, suppress

import psutil
import pytest

from tests.support.clients import chat, open_request, read_until, user
from tests.support.gateway import Gateway
from tests.support.servers import eventually

BODY_LIMIT = 1_000_000
HEALTH = b"GET /health/liveness HTTP/1.1\r\nHost: test\r\n\r\n"


def _gateway(directory, **limits):
    models = {"chat": {"provider": "mock", "script": [{"when": "x", "steps": [{"say": "Hello."}]}]}}
    return Gateway(directory, {"models": models, "limits": {"request_body": BODY_LIMIT} | limits})


@pytest.fixture(scope="module")
def impatient(tmp_path_factory):
    with _gateway(tmp_path_factory.mktemp("impatient"), request_read=0.5) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def cramped(tmp_path_factory):
    limits = {"request_memory": 7 * BODY_LIMIT, "idle_connections": 20}
    with _gateway(tmp_path_factory.mktemp("cramped"), **limits) as gateway:
        yield gateway


def connect(gateway, data=b""):
    connection = socket.create_connection(("127.0.0.1", gateway.port), timeout=20)
    connection.sendall(data)
    return connection


def head(key, length, path="/v1/chat/completions", more=""):
    framing = f"Content-Length: {length}" if length else "Transfer-Encoding: chunked"
    headers = f"Host: test\r\nAuthorization: Bearer {key}\r\n{framing}\r\n{more}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n".encode()


def until_closed(connection):
    data = b""
    with connection, suppress(ConnectionError):
        while piece := connection.recv(65536):
            data += piece
    return data


def test_a_connection_that_stops_before_its_request_is_whole_is_closed(impatient):
    refused_upload = head("unknown", 1000) + b"{"
    starts = [b"", b"\r\n", b"POST /v1/chat/comp", HEALTH + b"GET / HTTP/1.1\r\nHost: te", refused_upload]
    connections = [connect(impatient, start) for start in starts]
    assert [until_closed(each)[:12] for each in connections] == [
        b"",
        b"",
        b"",
        b"HTTP/1.1 200",
        b"HTTP/1.1 401",
    ]


def test_a_stalled_body_gets_a_408_on_every_route(impatient):
    key = impatient.key(can_mint=True)
    paths = ["/v1/chat/completions", "/v1/messages", "/v1/responses", "/v1/embeddings", "/v1/tokens", "/mcp"]
    connections = [connect(impatient, head(key, size, path) + b"1") for path in paths for size in (100, None)]
    for answer in map(until_closed, connections):
        assert answer.startswith(b"HTTP/1.1 408")
        assert b"limits.request_read" in answer


@pytest.mark.parametrize("part", ["headers", "body"])
def test_a_byte_now_and_then_does_not_keep_a_request_open(impatient, part):
    start = head(impatient.key(), BODY_LIMIT) if part == "body" else b"GET / HTTP/1.1\r\nX: "
    with connect(impatient, start) as connection, pytest.raises(ConnectionError):
        for _ in range(400):
            connection.sendall(b"x")
            time.sleep(0.05)


def test_a_steady_upload_may_take_longer_than_the_limit_and_its_connection_is_kept(impatient):
    body = json.dumps({"model": "chat", "messages": [user("x" * 200_000)]}).encode()
    with connect(impatient, head(impatient.key(), len(body))) as connection:
        for start in range(0, len(body), 5000):
            connection.sendall(body[start : start + 5000])
            time.sleep(0.02)
        assert read_until(connection, b"Hello.").startswith(b"HTTP/1.1 200")
        until_closed(connect(impatient))  # The limit has passed once more.
        connection.sendall(HEALTH)
        read_until(connection, b"alive")


@pytest.mark.parametrize(
    "data",
    [
        b"GET /health/liveness HTTP/1.1\r\nX: " + b"x" * 70_000 + b"\r\n\r\n",
        b"GET /health/liveness HTTP/1.1\r\n" + b"X: y\r\n" * 12_000,
        b"GET /" + b"x" * 70_000,
    ],
    ids=["one header", "many headers", "address"],
)
def test_endless_headers_are_refused(cramped, data):
    assert until_closed(connect(cramped, data)).startswith(b"HTTP/1.1 431")


def test_endless_trailers_and_pipelines_are_cut(cramped):
    with connect(cramped, head(cramped.key(), None) + b"0\r\n") as trailers, pytest.raises(ConnectionError):
        for _ in range(5000):
            trailers.sendall(b"X: y\r\n" * 1000)
    assert until_closed(connect(cramped, HEALTH * 500)).count(b"alive") < 500
    with connect(cramped, HEALTH * 3 + b"GET /nowhere HTTP/1.1\r\n\r\n") as few:
        assert read_until(few, b"unknown_route").count(b"alive") == 3


def test_the_oldest_idle_connections_make_way_for_new_ones(cramped):
    with ExitStack() as stack:
        oldest, *_, newest = (stack.enter_context(connect(cramped)) for _ in range(40))
        assert until_closed(oldest) == b""
        newest.sendall(HEALTH)
        read_until(newest, b"alive")


def test_a_client_that_reads_only_after_its_upload_gets_the_refusal(cramped):
    size = 20 * BODY_LIMIT  # More than the kernel's buffers take.
    request = head(cramped.key(), size, more="Connection: close\r\n") + b" " * size
    assert until_closed(connect(cramped, request)).startswith(b"HTTP/1.1 413")


def test_connections_without_a_request_leave_descriptors_for_the_others(tmp_path):
    with _gateway(tmp_path) as gateway, ExitStack() as stack:
        key = gateway.key()
        resource.prlimit(gateway.process.pid, resource.RLIMIT_NOFILE, (400, 400))
        first = stack.enter_context(connect(gateway, b"GET /"))

        def has_noticed_the_limit():
            stack.enter_context(connect(gateway, b"GET /"))
            return select.select([first], [], [], 0)[0]

        eventually(has_noticed_the_limit)
        for start in [b"", b"GET /"] * 300:
            stack.enter_context(connect(gateway, start))
        with open_request(gateway, key, "x") as request:
            assert read_until(request, b"[DONE]").startswith(b"HTTP/1.1 200")


def _open_uploads(stack, gateway, key):
    """Opens uploads of the largest size until one is refused, and gives how many weren't."""
    for count in range(10):
        connection = stack.enter_context(
            connect(gateway, head(key, BODY_LIMIT, more="Expect: 100-continue\r\n"))
        )
        answer = read_until(connection, b"\r\n\r\n")
        if not answer.startswith(b"HTTP/1.1 100"):
            assert answer.startswith(b"HTTP/1.1 429")
            assert b"retry-after: 1" in answer
            return count
    return None


def test_open_uploads_take_only_a_share_of_memory_and_give_it_back(cramped):
    minter, other_key = cramped.key(can_mint=True), cramped.key()
    greedy, neighbour = (cramped.token(minter, user=name) for name in ("greedy", "neighbour"))
    with ExitStack() as stack:
        assert _open_uploads(stack, cramped, greedy) == 2
        assert chat(cramped, neighbour, "x" * 100_000).text == "Hello."
        assert chat(cramped, other_key, "x" * 900_000).text == "Hello."

    def share_of_a_key():
        with ExitStack() as stack:
            return _open_uploads(stack, cramped, other_key)

    eventually(lambda: share_of_a_key() == 3)


def test_a_body_of_undeclared_length_counts_too(cramped):
    key = cramped.key()
    with ExitStack() as stack:
        assert _open_uploads(stack, cramped, key) == 3
        chunk = b"%x\r\n%b\r\n" % (900_000, b" " * 900_000)
        read_until(stack.enter_context(connect(cramped, head(key, None) + chunk)), b"limits.request_memory")


def test_the_bodies_of_refused_requests_do_not_pile_up(cramped):
    key, process = cramped.key(models=["other"]), psutil.Process(cramped.process.pid)
    before = peak = process.memory_info().rss
    for _ in range(150):
        assert chat(cramped, key, "x" * 900_000).status == 403
        peak = max(peak, process.memory_info().rss)
    assert peak - before < 60 * BODY_LIMIT


H2C = "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
HELLO = json.dumps({"model": "chat", "messages": [user("x")]}).encode()


@pytest.mark.parametrize("framing", ["length", "chunked", "after the headers"])
def test_an_offer_to_upgrade_is_declined_and_the_request_is_served(cramped, framing):
    key = cramped.key()
    if framing == "chunked":
        connection = connect(cramped, head(key, 0, more=H2C) + b"%x\r\n%b\r\n0\r\n\r\n" % (len(HELLO), HELLO))
    elif framing == "length":
        connection = connect(cramped, head(key, len(HELLO), more=H2C) + HELLO)
    else:
        connection = connect(cramped, head(key, len(HELLO), more=H2C + "Expect: 100-continue\r\n"))
        read_until(connection, b"100 Continue")
        connection.sendall(HELLO)
    connection.sendall(HEALTH.replace(b"Host", b"Connection: Upgrade, close\r\nUpgrade: h2c\r\nHost"))
    replies = until_closed(connection)
    assert replies.count(b"HTTP/1.1 200") == 2, replies
    assert b"Hello." in replies
