"""What /metrics counts, and who may read it."""

import asyncio
import json

import httpx
import pytest
import uvicorn

from tests.support.clients import chat, open_request, read_until, user
from tests.support.fixtures import new_user
from tests.support.gateway import MASTER_KEY, SECRET_KEY
from tests.support.providers.provider import USAGE, call, calls, error, stream, text, turn
from tests.support.servers import eventually
from tests.telemetry.scrapes import Scrape, growth
from wispgate.app import open_app
from wispgate.config import load_config

CHAT = "/v1/chat/completions"
TOKEN = "scrape-6d1f0b83a7c2e945"


@pytest.mark.parametrize("streamed", [True, False])
def test_a_reply_is_counted_with_its_tokens_and_cost(gateway, provider, either_key, streamed):
    details = {
        "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 3},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    provider.will(turn("Hello there.", usage=USAGE | details))
    grew = growth(gateway)
    chat(gateway, either_key, "Hi", stream=streamed)
    eventually(lambda: grew("requests_total", route=CHAT, status="200") == 1)
    assert grew("request_duration_seconds_bucket", route=CHAT, le="300.0") == 1
    assert grew("model_calls_total", model="chat", outcome="ok") == 1
    assert grew("model_call_duration_seconds_sum", model="chat") > 0
    assert grew("model_time_to_first_chunk_seconds_count", model="chat") == int(streamed)
    assert [grew("tokens_total", model="chat", type=kind) for kind in ("input", "output")] == [10, 5]
    assert (grew("cached_tokens_total"), grew("reasoning_tokens_total")) == (4, 2)
    assert grew("cache_write_tokens_total") == 3
    assert grew("cost_usd_total", model="chat") == pytest.approx(gateway.info(either_key)["spend"])


@pytest.mark.parametrize(
    ("answer", "outcome", "status"),
    [
        (error(429), "rate_limited", "429"),
        (error(400), "rejected", "400"),
        (error(401), "key_refused", "502"),
        (error(500), "error", "502"),
        (lambda exchange: exchange.peer_leaves(), "timeout", "504"),
        (stream(text("Half"), end=False), "error", "200"),
    ],
)
def test_a_providers_failure_is_counted_by_its_kind(gateway, provider, answer, outcome, status):
    provider.will(answer)
    grew, model = growth(gateway), "impatient" if outcome == "timeout" else "chat"
    chat(gateway, MASTER_KEY, "Hi", model=model)
    eventually(lambda: grew("requests_total", route=CHAT, status=status) == 1)
    assert grew("model_calls_total", model=model, outcome=outcome) == 1
    assert (grew("request_failures_total", code="provider_error"), grew("refusals_total")) == (1, 0)


def test_a_call_is_under_way_until_its_client_leaves(gateway, provider):
    provider.will(stream(text("Half"), lambda exchange: exchange.peer_leaves()))
    grew = growth(gateway)
    with open_request(gateway, MASTER_KEY) as connection:
        read_until(connection, b"Half")
        assert (grew("model_calls_in_flight", model="chat"), grew("requests_in_flight")) == (1, 1)
    eventually(lambda: grew("requests_in_flight") == 0)
    assert (grew("model_calls_total", outcome="cancelled"), grew("model_calls_in_flight")) == (1, 0)


def test_a_tool_is_under_way_until_its_client_leaves(gateway, provider, key, tmp_path):
    provider.will(calls("py_read", {"do": "block", "path": str(tmp_path / "never")}))
    grew = growth(gateway)
    with open_request(gateway, key):
        eventually(lambda: grew("tool_calls_in_flight", tool="py_read") == 1)
    eventually(lambda: grew("tool_calls_total", tool="py_read", outcome="cancelled") == 1)
    assert grew("tool_calls_in_flight") == 0


def test_tool_calls_are_counted_by_outcome(gateway, provider):
    key = gateway.key(tools=["*"], user_id=new_user(), policy="closed")
    asked = {
        "executed": call("list_tasks"),
        "errored": call("py_read", {"do": "refuse"}),
        "invalid": call("add_task"),
        "denied": call("delete_task", {"id": 1}),
    }
    provider.will(turn("", *asked.values()), turn("Done."))
    grew = growth(gateway)
    chat(gateway, key, "Go.")
    for outcome, each in asked.items():
        assert grew("tool_calls_total", tool=each["function"]["name"], outcome=outcome) == 1
    assert (grew("tool_calls_total"), grew("tool_duration_seconds_count")) == (4, 2)


def test_a_rejected_call_is_counted_under_its_tool(gateway, provider, key):
    provider.will(calls("add_task", {"title": "Milk"}), turn("Then not."))
    grew = growth(gateway)
    with open_request(gateway, key) as connection:
        [approval] = eventually(lambda: gateway.pending(key))
        gateway.post(f"/v1/approvals/{approval['id']}", key, approve=False)
        read_until(connection, b"[DONE]")
    assert grew("tool_calls_total", tool="add_task", outcome="rejected") == 1


def test_no_client_model_or_provider_can_add_a_label(gateway, provider, open_key):
    grew = growth(gateway)
    gateway.get("/zebra")
    gateway.get("/v1/runs/zebra")
    gateway.get("/v1/models", "zebra")
    gateway.http.request("PROPFIND", "/v1/models")
    chat(gateway, open_key, "Hi", model="zebra")
    provider.will(error(400, code="zebra"))
    chat(gateway, MASTER_KEY, "Hi", model="any/zebra")
    # After a write, a provider's error is put in other words.
    provider.will(turn("", call("zebra"), call("add_task", {"title": "Milk"})), error(503, code="zebra"))
    assert chat(gateway, open_key, "Hi", stream=False).status == 502

    assert not any(word in Scrape(gateway).text for word in ("zebra", "PROPFIND"))
    assert grew("requests_total", route="none", status="404") == 1
    assert grew("requests_total", route="/v1/runs/{run_id}", status="404") == 1
    assert grew("model_calls_total", model="any/*") == 1
    assert grew("tool_calls_total", tool="(unknown)", outcome="denied") == 1
    for code in ("unknown_route", "run_not_found", "invalid_api_key", "model_not_found"):
        assert grew("refusals_total", code=code) == 1


def test_the_token_opens_only_metrics_and_is_a_secret_under_the_brake(own_gateway, provider):
    gateway = own_gateway(
        metrics={"token": TOKEN}, limits={"auth_failures_per_minute": 3}, trusted_proxies=["127.0.0.1"]
    )
    assert gateway.get("/metrics", TOKEN).headers["content-type"].startswith("text/plain; version=0.0.4")
    assert gateway.http.get("/metrics").status_code == 401
    assert gateway.get("/v1/models", TOKEN).status_code == 401
    provider.will(error(400, f"I know {TOKEN}."))
    assert TOKEN not in chat(gateway, MASTER_KEY, "Hi").raw + gateway.log

    def from_elsewhere(token):
        headers = {"authorization": f"Bearer {token}", "x-forwarded-for": "192.0.2.7"}
        return gateway.http.get("/metrics", headers=headers).status_code

    assert [*map(from_elsewhere, ["a", "b", "c", "d", TOKEN])] == [401, 401, 401, 429, 429]
    assert gateway.get("/metrics", TOKEN).status_code == 200


@pytest.mark.anyio
async def test_counters_survive_a_reload_that_makes_them_public(tmp_path):
    def config(**more):
        keys = {"master_key": MASTER_KEY, "secret_key": SECRET_KEY}
        (tmp_path / "wispgate.yaml").write_text(
            json.dumps(keys | {"models": {"kept": {"provider": "mock"}}} | more)
        )
        return load_config(tmp_path / "wispgate.yaml")

    async with open_app(config()) as app:
        options = uvicorn.Config(app.asgi, port=0, lifespan="off", ws="none", log_config=None)
        server, listener = uvicorn.Server(options), options.bind_socket()
        listener.listen()
        serving = asyncio.create_task(server.serve([listener]))
        async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
            body, headers = (
                {"model": "kept", "messages": [user("Hi")]},
                {"authorization": f"Bearer {MASTER_KEY}"},
            )
            await client.post(CHAT, json=body, headers=headers)
            before = await client.get("/metrics")
            app.reload(config(metrics={"public": True}))
            after = await client.get("/metrics")
        server.should_exit = True
        await serving
    assert before.status_code == 401
    assert 'wispgate_model_calls_total{model="kept",outcome="ok"} 1.0' in after.text
