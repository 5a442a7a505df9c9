"""Spans, as a collector receives them."""

import secrets
import threading
from contextlib import closing

import pytest

from tests.support.clients import chat
from tests.support.fixtures import PROVIDER_KEY, SERVICE_TOKEN, new_user, standard_config
from tests.support.gateway import MASTER_KEY, Gateway
from tests.support.providers.provider import call, calls, error, stream, text, turn
from tests.support.servers import eventually
from tests.telemetry.collector import Collector

PARENT = "00f067aa0ba902b7"
COLLECTOR_KEY = "c0llect-5e8a1d7f3b92"


@pytest.fixture(scope="module")
def collector():
    with closing(Collector()) as collector:
        yield collector


@pytest.fixture(scope="module")
def traced(tmp_path_factory, _peers, collector):
    directory = tmp_path_factory.mktemp("traced")
    config = standard_config(directory, *_peers) | {"approvals": {"hold": 0}}
    with (directory / ".env").open("a") as variables:
        variables.write(f"OTEL_EXPORTER_OTLP_ENDPOINT={collector.url}\nOTEL_BSP_SCHEDULE_DELAY=20\n")
        variables.write(f"OTEL_EXPORTER_OTLP_HEADERS=x-team={COLLECTOR_KEY}\nOTEL_SERVICE_NAME=edge\n")
    with Gateway(directory, config) as gateway:
        yield gateway


def new_trace(flags="01"):
    trace = secrets.token_hex(16)
    return trace, {"traceparent": f"00-{trace}-{PARENT}-{flags}"}


@pytest.mark.parametrize("streamed", [True, False])
def test_a_request_continues_its_trace_with_a_span_for_the_model(traced, collector, provider, streamed):
    trace, headers = new_trace()
    provider.will(turn("Hello."))
    fields = {"top_p": 1, "max_tokens": 50, "response_format": {"type": "json_object"}}
    reply = chat(traced, MASTER_KEY, "Hi", model="any/small", stream=streamed, headers=headers, **fields)
    model, server = collector.trace(trace, 2)

    assert (server.name, server.kind, server.parent) == ("POST /v1/chat/completions", "SERVER", PARENT)
    assert server.resource["service.name"] == "edge"
    assert server.attributes == {
        "http.request.method": "POST",
        "http.route": "/v1/chat/completions",
        "http.response.status_code": 200,
        "url.scheme": "http",
        "wispgate.request.id": reply.headers["x-request-id"],
    }
    assert (model.name, model.kind, model.parent) == ("chat small", "CLIENT", server.id)
    assert (model.attributes.pop("gen_ai.response.time_to_first_chunk", 0) > 0) == streamed
    assert model.attributes.pop("gen_ai.request.stream", False) == streamed
    assert model.attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai-compatible",
        "gen_ai.request.model": "small",
        "gen_ai.request.max_tokens": 50,
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.top_p": 1.0,
        "gen_ai.output.type": "json",
        "gen_ai.response.id": "chatcmpl-1",
        "gen_ai.response.model": "real",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "server.address": "127.0.0.1",
        "server.port": int(provider.url.rpartition(":")[2]),
        "wispgate.model": "any/*",
        "wispgate.outcome": "ok",
    }


def test_a_run_has_a_span_for_each_step_and_no_content(traced, collector, provider):
    trace, headers = new_trace()
    key = traced.key(tools=["*"], user_id="zebra")
    asked = call("py_read", {"do": "repeat", "text": "zebra", "times": 2}), call("py_read", {"do": "raise"})
    provider.will(turn("zebra", *asked), error(400, f"zebra {COLLECTOR_KEY}", code="zebra"))
    reply = chat(traced, key, "zebra", headers=headers, stop=["zebra"], top_k="zebra", seed=2**63)
    traced.get("/v1/runs/zebra", key, q="zebra")
    eventually(lambda: any(span.name == "GET /v1/runs/{run_id}" for span in collector.spans))
    first, *tools, second, server = collector.trace(trace, 5)

    assert {span.parent for span in (first, *tools, second)} == {server.id}
    assert {span.attributes["wispgate.run.id"] for span in (first, *tools, server)} == {reply.run_id}
    assert {(span.name, span.kind) for span in tools} == {("execute_tool py_read", "INTERNAL")}
    assert {span.attributes.get("error.type") for span in tools} == {None, "errored"}
    started = traced.audit(run_id=reply.run_id, type="function_started")
    assert {span.attributes["gen_ai.tool.call.id"] for span in tools} == {each["call_id"] for each in started}
    assert (first.has_failed, second.has_failed, second.attributes["error.type"]) == (False, True, "rejected")
    sent = b"".join(request.body for request in collector.requests)
    assert not any(word.encode() in sent for word in ("zebra", key, MASTER_KEY, PROVIDER_KEY, SERVICE_TOKEN))
    assert collector.requests[-1].headers["x-team"] == COLLECTOR_KEY
    assert COLLECTOR_KEY not in reply.raw


def test_a_sync_tools_own_span_is_under_its_call(traced, collector, provider):
    trace, headers = new_trace()
    provider.will(calls("py_read", {"do": "trace"}), turn("Done."))
    chat(traced, traced.key(tools=["*"]), "Go.", headers=headers)
    spans = {span.name: span for span in collector.trace(trace, 5)}
    assert spans["own"].parent == spans["execute_tool py_read"].id


def test_a_run_that_waited_goes_on_in_the_same_trace(traced, collector, provider):
    trace, headers = new_trace()
    key = traced.key(tools=["*"], user_id=new_user())
    provider.will(calls("add_task", {"title": "Milk"}), turn("Added."))
    chat(traced, key, "Add it.", headers=headers)
    [approval] = traced.pending(key)
    traced.post(f"/v1/approvals/{approval['id']}", key, approve=True)
    _, server, *later = collector.trace(trace, 4)
    assert [(s.name, s.parent) for s in later] == [
        ("execute_tool add_task", server.id),
        ("chat real", server.id),
    ]


def test_a_stream_that_breaks_fails_its_spans_but_a_refusal_does_not(traced, collector, provider):
    (broken, headers), (refused, others) = new_trace(), new_trace()
    provider.will(stream(text("Half"), end=False))
    assert chat(traced, MASTER_KEY, "Hi", headers=headers).status == 200
    chat(traced, "sk-nope", "Hi", headers=others)
    assert [span.has_failed for span in collector.trace(broken, 2)] == [True, True]
    [server] = collector.trace(refused, 1)
    assert (server.has_failed, server.attributes["wispgate.error.code"]) == (False, "invalid_api_key")


def test_probes_and_unsampled_traces_are_left_out_and_a_bad_parent_is_ignored(traced, collector):
    (probed, headers), (unsampled, others) = new_trace(), new_trace("00")
    traced.http.get("/health/liveness", headers=headers)
    traced.http.get("/v1/models", headers=others)
    traced.http.request("PROPFIND", "/nowhere", headers={"traceparent": "nonsense"})
    [span] = eventually(lambda: [span for span in collector.spans if span.name == "HTTP"])
    assert (span.parent, span.attributes["http.request.method"]) == ("", "_OTHER")
    assert not {probed, unsampled} & {span.trace for span in collector.spans}


def test_spans_are_flushed_at_shutdown(own_gateway, collector, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{collector.url}/v1/traces")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    gateway, (trace, headers) = own_gateway(), new_trace()
    gateway.http.get("/v1/models", headers=headers)
    gateway.stop()
    [span] = (span for span in collector.spans if span.trace == trace)
    assert span.resource["service.name"] == "wispgate"


def test_a_hung_collector_holds_up_neither_replies_nor_shutdown(own_gateway, provider, monkeypatch):
    with closing(Collector()) as hung:
        over = threading.Event()
        hung.answer = lambda exchange: over.wait(100)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", hung.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "100")
        monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "1")
        gateway = own_gateway()
        gateway.get("/v1/models")
        eventually(lambda: hung.requests)
        provider.will(turn("Hello."))
        assert chat(gateway, MASTER_KEY, "Hi").text == "Hello."
        gateway.stop()
        over.set()
    assert "traces lost" in gateway.log
