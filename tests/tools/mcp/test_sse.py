"""Servers that have only the HTTP+SSE transport. test_calls.py has what is the same on every transport."""

import json
from contextlib import closing

import pytest
from starlette.responses import Response

from tests.support.clients import in_background
from tests.support.fixtures import standard_config
from tests.support.gateway import Gateway
from tests.support.mcp_server import SseServer, text, tool
from tests.support.one_call import use
from tests.support.providers.provider import calls
from tests.support.servers import Server, eventually

UNKNOWN = "may or may not have taken effect"


class Unreliable(SseServer):
    """Its tool `vanish` ends the stream before it answers, and `flood` answers with too much."""

    async def _run(self, context, params, arguments):
        if params.name == "vanish":
            self.hang_up()
        return (
            text("x" * 30_000) if params.name == "flood" else await super()._run(context, params, arguments)
        )

    def answer_next_call_with(self, *responses):
        """Returns a list that collects the URL of each call."""
        seen, left = [], list(responses)

        async def intercept(request):
            if b"tools/call" in await request.body():
                seen.append(str(request.url))
                return left.pop(0) if left else None
            return None

        self.intercept = intercept
        return seen


@pytest.fixture(scope="module")
def _brokering(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("sse")
    with Unreliable() as server:
        server.definitions += [tool("vanish"), tool("flood")]
        config = standard_config(directory, *_peers) | {"limits": {"mcp_message": 20_000}}
        config["mcp_servers"] = {
            "s": {"url": server.url, "headers": {"X-Key": "k"}, "tiers": {"hang": "read"}}
        }
        with Gateway(directory, config) as gateway:
            assert gateway.get("/admin/mcp").json()["data"][0]["state"] == "ready"
            yield gateway, {"s": server}


@pytest.fixture
def server(servers):
    return servers["s"]


@pytest.fixture
def call(gateway, provider, open_key):
    return lambda name: use(gateway, provider, open_key, f"s__{name}")


def test_configured_headers_go_with_each_message(call):
    assert json.loads(call("whoami"))["headers"]["x-key"] == "k"


@pytest.mark.parametrize("name", ["vanish", "flood"])
def test_a_write_whose_answer_is_lost_or_too_large_is_not_sent_again(call, server, name):
    assert UNKNOWN in call(name)
    assert call("echo") == "{}"
    assert [called for called, _ in server.calls] == [name, "echo"]


@pytest.mark.parametrize(
    "response",
    [
        Response(status_code=500),
        Response(status_code=504),
        Response(status_code=303, headers={"location": "/elsewhere"}),
        Response(" " * 30_000, 202),
    ],
    ids=["500", "504", "303", "huge"],
)
def test_a_write_whose_delivery_fails_is_not_sent_again_and_costs_no_other_call(call, server, response):
    seen = server.answer_next_call_with(response)
    assert UNKNOWN in call("echo") and len(seen) == 1
    assert call("echo") == "{}"
    assert seen[0] == seen[1]


@pytest.mark.parametrize("status", [400, 404])
def test_a_forgotten_session_is_replaced(call, server, status):
    seen = server.answer_next_call_with(Response("Could not find session", status))
    assert call("echo") == "{}"
    assert len(set(seen)) == 2 and len(server.calls) == 1


def test_a_redirect_is_followed_only_within_the_origin(call, server):
    [endpoint] = (server.answer_next_call_with(), call("echo"))[0]
    server.answer_next_call_with(Response(status_code=307, headers={"location": endpoint}))
    assert call("echo") == "{}"
    with closing(Server()) as other:
        server.answer_next_call_with(Response(status_code=307, headers={"location": other.url}))
        assert "not followed" in call("echo")
    assert other.requests == []


def test_cancelling_a_run_cancels_its_read_on_the_server(gateway, provider, server, key):
    provider.will(calls("s__hang"))
    run_id = in_background(gateway, key)
    eventually(lambda: server.calls)
    gateway.post(f"/v1/runs/{run_id}/cancel", key)
    assert server.cancelled.wait(15)


class Refusing(Server):
    """Refuses each POST with the status that its path names. `get` answers the rest."""

    def __init__(self, get):
        super().__init__()
        self._get = get

    def answer(self, exchange):
        if exchange.command == "POST":
            exchange.reply(b"", int(exchange.path[1:]))
        else:
            self._get(exchange)


def errors(gateway):
    return {each["name"]: each["error"] for each in gateway.get("/admin/mcp").json()["data"]}


def test_a_server_with_neither_transport_is_reported_by_its_answer_to_the_post(own_gateway):
    def get(exchange):
        exchange.reply({}, 200 if exchange.path == "/405" else 500)

    with closing(Refusing(get)) as server:
        statuses = ("404", "405", "429", "500")
        found = errors(own_gateway(mcp_servers={each: {"url": f"{server.url}/{each}"} for each in statuses}))
    assert [f"status {status}" in found[status] for status in statuses] == [True] * 4
    assert {each.target for each in server.requests if each.method == "GET"} == {"/404", "/405"}


def test_an_endpoint_on_another_origin_is_sent_nothing(own_gateway):
    def get(exchange):
        exchange.open_stream()
        exchange.write(f"event: endpoint\ndata: {other.url}/messages\n\n".encode())
        exchange.peer_leaves()

    with closing(Server()) as other, closing(Refusing(get)) as server:
        found = errors(own_gateway(mcp_servers={"s": {"url": f"{server.url}/405"}}))
    assert "no endpoint on the origin of its `url`" in found["s"] and other.requests == []
