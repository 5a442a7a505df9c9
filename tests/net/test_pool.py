"""How the gateway reaches a provider: TLS, proxies, and the corners of HTTP."""

import json
import socket
import threading
import time
from base64 import b64encode
from contextlib import closing, suppress

import httpx
import pytest

from tests.support.clients import chat
from tests.support.gateway import Gateway
from tests.support.providers.provider import Provider, turn
from tests.support.servers import Muttering, Proxy, Server, raw
from wispgate.net.pool import ConnectionPool

ANSWER = json.dumps({"choices": [{"message": {"content": "Hi."}, "finish_reason": "stop"}]}).encode()
HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n"


def basic(password):
    return f"Basic {b64encode(password.encode()).decode()}"


@pytest.fixture
def secure(tmp_path):
    with closing(Provider()) as provider:
        provider.use_tls(tmp_path)
        yield provider


def test_a_proxy_carries_requests_and_sees_inside_only_the_plain_ones(
    own_gateway, secure, provider, monkeypatch
):
    with closing(Proxy(ANSWER)) as proxy:
        with monkeypatch.context() as environment:
            environment.setenv("SSL_CERT_FILE", secure.pem)
            environment.setattr(Gateway, "preloaded", False)  # aiohttp reads that when it is imported.
            environment.setenv("no_proxy", provider.url.removeprefix("http://"))
            for name in ("http_proxy", "https_proxy"):
                environment.setenv(name, proxy.url.replace("//", "//ann:open@"))
            models = {
                "secure": {"base_url": f"{secure.url}/v1", "api_key": "sk-inside-the-tunnel"},
                "plain": {"base_url": proxy.url.replace("//", "//bob:sesame@") + "/v1?a=b"},
                "direct": {"base_url": f"{provider.url}/v1"},
            }
            environment.setattr("httpx._client.get_environment_proxies", dict)  # The test's own go direct.
            gateway = own_gateway(models=models)
        secure.will(turn("Hi."), turn("Hi."))
        provider.will(turn("Hi."))
        key = gateway.key()
        names = ("secure", "secure", "plain", "plain", "direct")
        assert [chat(gateway, key, "Hi", model=name, stream=False).text for name in names] == ["Hi."] * 5
        gateway.kill()
    tunnel, *plain = proxy.requests
    assert (tunnel.method, tunnel.target) == ("CONNECT", secure.url.removeprefix("https://"))
    assert "authorization" not in tunnel.headers
    assert {each.headers["proxy-authorization"] for each in proxy.requests} == {basic("ann:open")}
    assert [(each.target, each.headers["authorization"]) for each in plain] == [
        (f"{proxy.url}/v1/chat/completions?a=b", basic("bob:sesame"))
    ] * 2
    assert not any("proxy-authorization" in each.headers for each in secure.requests + provider.requests)


class RefusingProxy(Server):
    def answer(self, exchange):
        exchange.reply(b"", 403)


@pytest.mark.parametrize("scheme", ["http://", ""], ids=["as a URL", "as a bare host"])
def test_a_proxy_that_refuses_a_tunnel_is_named_and_nothing_is_charged(
    own_gateway, secure, monkeypatch, scheme
):
    with closing(RefusingProxy()) as proxy:
        with monkeypatch.context() as environment:
            environment.setenv("no_proxy", "")
            environment.setenv("https_proxy", proxy.url.replace("http://", scheme))
            environment.setattr("httpx._client.get_environment_proxies", dict)
            model = {"base_url": f"{secure.url}/v1", "price": {"input": 1000, "output": 1000}}
            gateway = own_gateway(models={"chat": model})
        key = gateway.key(max_budget=100)
        reply = chat(gateway, key, "Hi")
    assert "the proxy answered 403" in reply.error["message"]
    assert gateway.info(key)["spend"] == 0


def test_an_unknown_certificate_is_refused_before_anything_is_sent(own_gateway, secure):
    gateway = own_gateway(models={"chat": {"base_url": f"{secure.url}/v1"}})
    reply = chat(gateway, gateway.key(), "Hi")
    assert "certificate is not trusted" in reply.error["message"]
    assert secure.requests == []


@pytest.mark.parametrize(
    "answer",
    [
        HEAD + b"\r\n" + ANSWER,
        b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n" + HEAD + b"\r\n" + ANSWER,
    ],
    ids=["ended by closing", "after an interim answer"],
)
def test_an_unusual_answer_is_read(gateway, either_key, provider, answer):
    provider.will(raw(answer))
    assert chat(gateway, either_key, "Hi", stream=False).text == "Hi."


@pytest.mark.parametrize(
    "answer",
    [
        b"SSH-2.0-OpenSSH\r\n\r\n",
        HEAD + b"content-length: 999\r\n\r\n" + ANSWER,
        HEAD + b"content-encoding: gzip\r\n\r\n" + ANSWER,
        HEAD + b"transfer-encoding: chunked\r\n\r\nzz\r\n",
        b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n",
        b"HTTP/1.1 307 Moved\r\nlocation: /v1/chat/completions\r\n\r\n",
    ],
    ids=["not HTTP", "cut short", "not gzip", "a bad chunk", "no body", "a redirect"],
)
def test_a_broken_answer_is_the_providers_failure(gateway, either_key, provider, answer):
    provider.will(raw(answer))
    assert (chat(gateway, either_key, "Hi", stream=False).status, len(provider.requests)) == (502, 1)


def test_a_bad_chunk_after_good_ones_ends_the_stream_as_broken(gateway, either_key, provider):
    has_begun = threading.Event()

    def play(exchange):
        exchange.open_stream()
        exchange.write(b'data: {"choices": [{"index": 0, "delta": {"content": "Hi"}}]}\n\n')
        has_begun.wait(15)
        exchange.wfile.write(b"zz\r\n")
        exchange.peer_leaves()

    provider.will(play)
    request = {"model": "chat", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    headers, received = {"x-api-key": either_key}, ""
    with (
        suppress(httpx.RemoteProtocolError),  # A failed stream is left unfinished.
        gateway.http.stream("POST", "/v1/chat/completions", json=request, headers=headers) as reply,
    ):
        for piece in reply.iter_text():
            if '"Hi"' in (received := received + piece):
                has_begun.set()
    assert "The connection to the provider broke." in received


def test_a_connection_serves_one_request_after_another(own_gateway, provider):
    gateway = own_gateway()
    provider.will(turn("One."), turn("Two."), turn("Three."))
    texts = [chat(gateway, gateway.key(), "Hi", stream=each).text for each in (False, False, True)]
    assert (texts, len({each.port for each in provider.requests})) == (["One.", "Two.", "Three."], 1)


@pytest.mark.parametrize(("after", "status", "sent"), [(0, 200, 3), (2.1, 502, 2)], ids=["at once", "later"])
def test_a_request_is_sent_again_only_if_its_kept_connection_closes_at_once(
    gateway, either_key, provider, after, status, sent
):
    provider.will(turn("One."), lambda exchange: (time.sleep(after), exchange.cut()), turn("Two."))
    for _ in range(2):
        reply = chat(gateway, either_key, "Hi", stream=False)
    assert (reply.status, len(provider.requests)) == (status, sent)


def test_what_a_provider_says_on_an_idle_connection_answers_no_request(own_gateway, provider):
    gateway = own_gateway()
    provider.will(muttering := Muttering(turn("One.")), turn("Two."))
    chat(gateway, gateway.key(), "Hi", stream=False)
    muttering.go_on()
    assert chat(gateway, gateway.key(), "Hi", stream=False).text == "Two."


def test_the_rest_of_a_request_is_not_sent_after_it_was_given_up(own_gateway):
    size, received = 12_000_000, 0  # More than the sockets hold.
    with socket.create_server(("127.0.0.1", 0)) as stalled:
        url = f"http://127.0.0.1:{stalled.getsockname()[1]}"
        gateway = own_gateway(models={"chat": {"base_url": url, "timeout": 0.3}})
        assert chat(gateway, gateway.key(), "x" * size, stream=False).status == 504
        with stalled.accept()[0] as connection, suppress(ConnectionResetError):
            while piece := connection.recv(1 << 20):
                received += len(piece)
    assert 0 < received < size


@pytest.mark.anyio
async def test_connections_to_providers_have_tcp_keepalive(provider):
    pool = ConnectionPool()
    connection, _ = await pool.post_endpoint(provider.url, 5).connect()
    assert connection.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
    connection.close()
    await pool.close()
