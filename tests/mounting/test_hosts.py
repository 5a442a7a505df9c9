import asyncio
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection

import anthropic
import httpx
import openai
import pytest
import structlog
import uvicorn

import wispgate
from tests.support.fixtures import PROVIDER_KEY, new_user
from tests.support.gateway import MASTER_KEY
from tests.support.providers.provider import OPENING, breaks, calls, text, turn
from tests.support.providers.scripted import stream
from tests.support.servers import eventually

HI = {"model": "chat", "messages": [{"role": "user", "content": "Hi"}]}
AS_MASTER = {"authorization": f"Bearer {MASTER_KEY}"}


@pytest.fixture(params=["starlette", "litestar"])
def host(request):
    return request.getfixturevalue(request.param)


def test_requests_that_come_at_once_start_it_without_a_lifespan(host):
    with ThreadPoolExecutor(8) as pool:
        keys = list(pool.map(lambda _: host.key(), range(8)))
    assert {host.get("/v1/models/chat", key).json()["id"] for key in keys} == {"chat"}
    assert host.get("/health/readiness").status_code == 200
    assert host.get("/v1/nothing").json()["error"]["code"] == "unknown_route"


def test_errors_have_the_shape_of_the_api_called(host):
    assert host.post("/v1/messages", "sk-unknown").json()["type"] == "error"
    assert host.post("/v1/chat/completions", "sk-unknown").json().keys() == {"error"}


def test_the_pages_and_an_operators_session_work_under_the_prefix(host):
    with httpx.Client(base_url=host.url, follow_redirects=True, timeout=100) as browser:
        for path, page in [("/console", "/console/"), ("/approval/", "/approval")]:
            assert browser.get(path).raise_for_status().url == host.url + page
        csrf = browser.post("/console/session", json={"master_key": MASTER_KEY}).json()["csrf"]
        assert browser.get("/admin/audit/export", params={"csrf": csrf}).status_code == 200
        assert browser.get("/wispgate.js", headers={"origin": "https://example.com"}).status_code == 200


def test_both_sdks_work_under_the_prefix(host, provider):
    provider.will(turn("One."), turn("Two."))
    with openai.OpenAI(base_url=f"{host.url}/v1", api_key=MASTER_KEY) as client:
        assert client.chat.completions.create(**HI).choices[0].message.content == "One."
    with (
        anthropic.Anthropic(base_url=host.url, api_key=MASTER_KEY) as client,
        client.messages.stream(max_tokens=9, **HI) as reply,
    ):
        assert reply.get_final_text() == "Two."


def test_a_stream_is_not_held_back_and_ends_when_its_client_leaves(host, provider):
    left = threading.Event()
    provider.will(stream(OPENING, text("Once"), lambda exchange: exchange.peer_leaves(100) and left.set()))
    with host.http.stream(
        "POST", "/v1/chat/completions", json=HI | {"stream": True}, headers=AS_MASTER
    ) as reply:
        assert any("Once" in line for line in reply.iter_lines())
    assert left.wait(60)


def test_a_stream_that_fails_is_cut(host, provider):
    provider.will(breaks("Half"))
    lines = []
    with (
        host.http.stream(
            "POST", "/v1/chat/completions", json=HI | {"stream": True}, headers=AS_MASTER
        ) as reply,
        pytest.raises(httpx.RemoteProtocolError),
    ):
        lines.extend(reply.iter_lines())
    assert "It broke." in "".join(lines)


def test_behind_middleware_a_client_that_leaves_early_is_no_crash(starlette, provider):
    left, body = threading.Event(), json.dumps(HI | {"stream": True})
    provider.will(lambda exchange: exchange.peer_leaves(100) and left.set())
    with closing(HTTPConnection(starlette.origin.removeprefix("http://"))) as connection:
        connection.request("POST", "/behind/v1/chat/completions", body, AS_MASTER)
        eventually(lambda: provider.requests, 60)
    assert left.wait(60)
    eventually(lambda: "status=499" in starlette.log, 60)
    starlette.get("/v1/models").raise_for_status()
    assert "No response returned" not in starlette.log


def test_the_mcp_endpoint_is_there_too(litestar):
    headers = {
        "authorization": f"Bearer {litestar.key(tools=['menu'])}",
        "accept": "application/json, text/event-stream",
    }
    reply = litestar.http.post(
        "/mcp", json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers=headers
    )
    assert '"name":"menu"' in reply.text


def test_the_host_keeps_its_routes_and_its_log_gets_no_secret(starlette, provider):
    assert starlette.http.get(f"{starlette.origin}/").text == "Ours."
    provider.will(calls("leak", {"secret": PROVIDER_KEY}), turn("Done."))
    key = starlette.key(tools=["leak"], user_id=new_user())
    starlette.post("/v1/chat/completions", key, **HI).raise_for_status()
    assert "leaking" in starlette.log
    assert PROVIDER_KEY not in starlette.log


@pytest.mark.parametrize("factory", ["alone", "in_lifespan"])
def test_with_a_lifespan_it_finishes_its_runs_before_it_stops(start_host, provider, factory):
    host = start_host(factory)

    def once_stopping(exchange):
        eventually(lambda: "Waiting for application shutdown" in host.log, 60)
        calls("menu", {"meal": "lunch"})(exchange)

    provider.will(once_stopping, turn("Done."))
    host.post("/v1/chat/completions", background=True, **HI | {"model": "waiter"}).raise_for_status()
    host.process.terminate()
    host.process.wait(100)
    assert provider.results() == ['{"LUNCH":"soup"}']
    assert "Application shutdown complete" in host.log


async def status_of_models(app):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://host") as http:
        return (
            await http.post("/v1/chat/completions", json=HI | {"model": "demo"}, headers=AS_MASTER)
        ).status_code


def test_a_start_that_fails_is_a_503_and_is_tried_again_on_any_loop(config):
    app = wispgate.create_app(config)
    (obstacle := config.parent / ".wispgate/wispgate.db").mkdir()
    assert asyncio.run(status_of_models(app)) == 503
    obstacle.rmdir()
    assert [asyncio.run(status_of_models(app)) for _ in range(2)] == [200, 200]


def test_a_start_that_fails_stops_a_server_of_its_own(config):
    app = wispgate.create_app(config)
    (config.parent / ".wispgate/wispgate.db").mkdir()
    server = uvicorn.Server(uvicorn.Config(app, port=0, ws="none", log_config=None))
    with suppress(SystemExit):
        asyncio.run(server.serve())
    assert not server.started


def test_a_policy_may_name_a_given_tool(config):
    (config.parent / "policies").mkdir()
    (config.parent / "policies/own.yaml").write_text(
        "rules: [{tool: given, then: deny}, {tool: givn, then: deny}]"
    )
    config.write_text(json.dumps(json.loads(config.read_text()) | {"policies": "policies"}))
    app = wispgate.create_app(config, tools=[wispgate.tool(tier="read", name="given")(lambda: 0)])
    with structlog.testing.capture_logs() as lines:
        asyncio.run(status_of_models(app))
    [warning] = [line["message"] for line in lines if line["event"] == "config"]
    assert "no tool matches givn; did you mean given?" in warning


def test_importing_the_package_stays_light():
    program = "import sys, wispgate; wispgate.tool(tier='read')(print); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert not {"asyncio", "click", "httpx", "litestar", "msgspec", "structlog"} & {*imported.stdout.split()}
