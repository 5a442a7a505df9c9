"""CORS, health and the log line."""

import pytest

from tests.support.clients import chat
from tests.support.fixtures import ORIGIN
from tests.support.providers.provider import calls, error, turn
from tests.support.servers import eventually


def lines_of(gateway, response):
    request_id = response.headers["x-request-id"]
    return eventually(lambda: [line for line in gateway.log_lines() if line.get("id") == request_id])


def test_a_preflight_gets_the_headers_it_asks_for(gateway):
    asked = "authorization,content-type,x-stainless-new-thing"
    headers = {
        "origin": ORIGIN,
        "access-control-request-method": "POST",
        "access-control-request-headers": asked,
    }
    response = gateway.http.options("/v1/chat/completions", headers=headers)
    assert response.status_code == 204
    assert response.headers["access-control-allow-origin"] == ORIGIN
    assert response.headers["access-control-allow-headers"] == asked


def test_replies_and_errors_carry_cors_headers(gateway, key, provider):
    provider.will(turn("Hi."))
    headers = {"origin": ORIGIN}
    replies = [
        chat(gateway, each, messages, headers=headers)
        for each, messages in [(key, "Hi"), (key, []), ("x", "Hi")]
    ]
    replies.append(gateway.http.get("/nowhere", headers=headers))
    assert [each.headers["access-control-allow-origin"] for each in replies] == [ORIGIN] * 4
    assert "x-wispgate-run-id" in replies[0].headers["access-control-expose-headers"]


@pytest.mark.parametrize("origin", [f"{ORIGIN}.evil.example", "http://app.example.com", "null"])
def test_another_origin_is_refused_and_the_log_names_the_setting(gateway, key, provider, origin):
    reply = chat(gateway, key, "Hi", headers={"origin": origin})
    assert (reply.status, "access-control-allow-origin" in reply.headers) == (403, False)
    assert "cors_origins" in lines_of(gateway, reply)[0]["error"]


@pytest.mark.parametrize("probe", ["liveness", "liveliness", "readiness"])
def test_probes_need_no_key(gateway, probe):
    assert gateway.http.get(f"/health/{probe}").status_code == 200


def test_a_request_leaves_one_log_line_without_its_content(gateway, provider):
    provider.will(turn("private-answer"))
    reply = chat(gateway, gateway.key(user_id="ada\n", tools=["*"]), "private-question")
    [line] = lines_of(gateway, reply)
    known = {
        "path": "/v1/chat/completions",
        "status": 200,
        "model": "chat",
        "user": "ada\n",
        "run_id": reply.run_id,
    }
    assert line.items() >= known.items()
    assert "private-" not in gateway.log + str(gateway.audit(run_id=reply.run_id))


def test_a_failure_in_a_stream_is_not_a_refused_request(gateway, open_key, provider):
    provider.will(calls("add_task", {"title": "Milk"}), error(500))
    reply = chat(gateway, open_key, "Add milk.")
    eventually(lambda: reply.run_id in gateway.log)
    key_id = gateway.get("/key/info?key=" + open_key).json()["info"]["token_id"]
    assert gateway.audit(key_id=key_id, type="request_refused") == []
