"""How the gateway reaches an MCP server: kept connections, TLS, proxies, and the corners of HTTP."""

import gzip
import json
import threading
import time
from contextlib import closing

import pytest

from tests.support.fixtures import new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.mcp_server import text, tool
from tests.support.one_call import use
from tests.support.servers import Muttering, Proxy, Server, eventually, raw

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"
TARGET = "/a%2Fb/mcp?signature=x%2Fy%7E%40"
UNKNOWN = "may or may not have taken effect"
LONGER_THAN_KEPT = 1.6

_RESULTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "plain", "version": "1"},
    },
    "tools/list": {"tools": [tool("write")]},
    "tools/call": text("Written."),
}


def result_for(exchange):
    asked = exchange.received.json
    return json.dumps({"jsonrpc": "2.0", "id": asked["id"], "result": _RESULTS[asked["method"]]}).encode()


def whole(exchange):
    exchange.reply(result_for(exchange), headers={"mcp-session-id": "one"})


def unended(exchange):
    exchange.open_stream()
    exchange.write(b"data: %b\n\n" % result_for(exchange))


def streamed(exchange):
    unended(exchange)
    exchange.write(b"")


class PlainServer(Server):
    """Of revision 2025-11-25. Each of `plays` answers one call."""

    plays = ()

    @property
    def calls(self):
        return [each for each in self.requests if b'"tools/call"' in each.body]

    def will(self, *plays):
        self.requests, self.plays = [], list(plays)

    def answer(self, exchange):
        method = exchange.received.json["method"] if exchange.command == "POST" else None
        if method == "tools/call" and self.plays:
            self.plays.pop(0)(exchange)
        elif method in _RESULTS:
            whole(exchange)
        else:
            exchange.reply(b"", 202 if method == "notifications/initialized" else 405)


@pytest.fixture(scope="module")
def server():
    with closing(PlainServer()) as server:
        yield server


@pytest.fixture(scope="module")
def _plainly_brokering(tmp_path_factory, _peers, server):
    directory = tmp_path_factory.mktemp("plain")
    config = standard_config(directory, *_peers) | {"mcp_servers": {"plain": {"url": server.url + TARGET}}}
    with Gateway(directory, config) as gateway:
        yield gateway


@pytest.fixture
def write(_plainly_brokering, provider):
    """Makes a write, and gives what the model is told."""
    with _plainly_brokering.without_crashes():
        yield writer(_plainly_brokering, provider)


def writer(gateway, provider):
    key = gateway.key(tools=["plain__*"], user_id=new_user(), policy="open")
    return lambda: use(gateway, provider, key, "plain__write")


@pytest.mark.parametrize("play", [whole, streamed])
def test_a_connection_serves_one_call_after_another(write, server, play):
    server.will(*[play] * 8)
    assert [write() for _ in range(8)] == ["Written."] * 8
    assert len({each.port for each in server.calls}) <= 4  # A busy machine may let some fall idle.


def test_an_idle_connection_is_given_up_before_a_server_would_drop_it(write, server):
    server.will()
    write()
    time.sleep(LONGER_THAN_KEPT)
    write()
    assert len({each.port for each in server.calls}) == 2


def test_a_stream_that_stays_open_after_its_result_is_closed(write, server):
    was_closed = threading.Event()
    server.will(lambda exchange: (unended(exchange), exchange.peer_leaves() and was_closed.set()))
    assert write() == "Written."
    assert was_closed.wait(15)


def test_what_a_server_says_on_an_idle_connection_answers_no_write(write, server):
    server.will(muttering := Muttering(whole))
    write()
    muttering.go_on()
    assert (write(), len(server.calls)) == ("Written.", 2)


@pytest.mark.parametrize(
    "play",
    [
        lambda exchange: exchange.cut(),
        lambda exchange: exchange.cut(reset=True),
        raw(b"SSH-2.0-OpenSSH\r\n\r\n"),
        raw(HEAD + b"content-length: 999\r\n\r\n{"),
        raw(HEAD + b"content-encoding: gzip\r\n\r\n{}"),
        raw(HEAD + b"transfer-encoding: chunked\r\n\r\nzz\r\n"),
        raw(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n"),
    ],
    ids=["closed", "reset", "not HTTP", "cut short", "not gzip", "a bad chunk", "no body"],
)
def test_a_write_on_a_kept_connection_that_breaks_is_not_sent_again(write, server, play):
    server.will(whole, play)
    before, broken, after = write(), write(), write()
    assert (before, after, len(server.calls)) == ("Written.", "Written.", 3)
    assert UNKNOWN in broken


def compressed(padding):
    return lambda exchange: exchange.reply(
        gzip.compress(result_for(exchange) + b" " * padding), headers={"content-encoding": "gzip"}
    )


@pytest.mark.parametrize(
    "play",
    [
        compressed(0),
        lambda exchange: (unended(exchange), exchange.cut()),
        lambda exchange: raw(HEAD + b"\r\n" + result_for(exchange))(exchange),
        lambda exchange: exchange.reply(result_for(exchange), headers={"link": "x" * 20_000}),
    ],
    ids=["compressed unasked", "cut after its result", "ended by closing", "with a long header"],
)
def test_an_unusual_answer_is_read(write, server, play):
    server.will(play)
    assert write() == "Written."


@pytest.mark.parametrize("as_stream", [False, True])
def test_half_of_an_emoji_costs_only_that_character(write, server, as_stream):
    def play(exchange):
        answer = result_for(exchange).replace(b"Written.", rb"\ud83d\ude00\ud83d")
        if not as_stream:
            return exchange.reply(answer)
        exchange.open_stream()
        before, middle, after = answer.partition(rb"\ude")
        for piece in (b"data: " + before, middle, after + b"\n\n", b""):
            exchange.write(piece)
        return None

    server.will(play)
    assert write() == "\U0001f600\ufffd"


def test_a_compressed_answer_is_bounded_by_its_full_size(write, server):
    server.will(compressed(17 << 20))
    assert "limits.mcp_message" in write()


def test_a_url_is_sent_as_it_was_written_and_a_redirect_is_followed_within_its_origin(write, server):
    server.will(lambda exchange: exchange.reply(b"", 307, {"location": "/moved"}))
    assert write() == "Written."
    assert [each.target for each in server.calls] == [TARGET, "/moved"]


def test_a_redirect_to_another_origin_is_not_followed(write, server):
    with closing(PlainServer()) as other:
        server.will(lambda exchange: exchange.reply(b"", 307, {"location": other.url}))
        assert "not followed" in write()
    assert other.requests == []


def test_a_write_that_finds_no_server_is_known_not_to_have_run(own_gateway, provider):
    with closing(PlainServer()) as server:
        write = writer(own_gateway(mcp_servers={"plain": {"url": server.url}}), provider)
        assert write() == "Written."
    time.sleep(LONGER_THAN_KEPT)
    told = write()
    assert "can't be reached" in told and UNKNOWN not in told


def test_a_server_is_reached_through_a_proxys_tunnel_and_told_when_its_session_ends(
    own_gateway, provider, monkeypatch, tmp_path
):
    with closing(PlainServer()) as server, closing(Proxy()) as proxy:
        server.use_tls(tmp_path)
        with monkeypatch.context() as environment:
            environment.setenv("SSL_CERT_FILE", server.pem)
            environment.setenv("no_proxy", "")
            environment.setenv("http_proxy", "")
            environment.setenv("https_proxy", proxy.url)
            environment.setattr("httpx._client.get_environment_proxies", dict)  # The test's own go direct.
            gateway = own_gateway(mcp_servers={"plain": {"url": server.url}})
        assert writer(gateway, provider)() == "Written."
        gateway.stop()
        eventually(lambda: server.requests[-1].method == "DELETE")
    assert {(each.method, f"https://{each.target}") for each in proxy.requests} == {("CONNECT", server.url)}


def test_a_server_with_an_unknown_certificate_is_sent_nothing(own_gateway, tmp_path):
    with closing(PlainServer()) as server:
        server.use_tls(tmp_path)
        listed = own_gateway(mcp_servers={"plain": {"url": server.url}}).get("/admin/mcp")
    assert "certificate is not trusted" in listed.text and server.requests == []
