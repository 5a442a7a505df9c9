"""Bad requests get a 4xx that names the cause, and never reach a provider."""

import json
import socket

import pytest

from tests.support.clients import chat, read_until, user
from tests.support.providers.provider import turn


def body(**fields):
    return json.dumps({"model": "chat", "messages": [user("Hi")], **fields}).encode()


def nested(depth):
    return body(x=0).replace(b"0}", b"[" * depth + b"]" * depth + b"}")


BAD = {
    "empty": (b"", "not a usable JSON object"),
    "cut off": (body()[:-5], "truncated"),
    "a list": (b"[]", "Expected `object`, got `array`"),
    "not UTF-8": (body().replace(b"Hi", b"\xff"), "UTF-8"),
    "no model": (b'{"messages": []}', "needs `model`"),
    "no messages": (b'{"model": "chat"}', "needs `messages`"),
    "empty messages": (body(messages=[]), "`messages` is not valid"),
    "a number for a model": (body(model=4), "`model` is not valid: Expected `str`, got `int`"),
    "text for messages": (body(messages="Hi"), "`messages` is not valid: Expected `array`"),
    "an unknown role": (body(messages=[user("a"), {"role": "robot"}]), "`messages[1].role` is not valid"),
    "a number for content": (body(messages=[user(5)]), "`messages[0].content` is not valid"),
    "text for stream": (body(stream="true"), "`stream` is not valid"),
    "a tool without a name": (body(tools=[{"function": {}}]), "`tools[0].function` is not valid"),
    "a negative cap": (body(max_tokens=-1), "`max_tokens` is not valid"),
    "a destination": (body(api_base="http://127.0.0.1:1"), "`api_base` can't be set by a request"),
    "a key": (body(api_key="sk-mine"), "`api_key` can't be set by a request"),
    "one level too deep": (nested(128), "more than 128 levels deep"),
    "far too deep": (nested(1_000_000), "more than 128 levels deep"),
}


def post(gateway, key, content, path="/v1/chat/completions"):
    return gateway.http.post(path, content=content, headers={"authorization": f"Bearer {key}"})


@pytest.mark.parametrize("case", BAD)
def test_a_bad_body_is_a_400_that_names_the_cause(gateway, either_key, provider, case):
    response = post(gateway, either_key, BAD[case][0])
    assert (response.status_code, provider.requests) == (400, [])
    assert BAD[case][1] in response.json()["error"]["message"]


def test_a_body_at_the_depth_limit_or_full_of_quoted_brackets_passes(gateway, either_key, provider):
    provider.otherwise = turn("Hi.")
    assert post(gateway, either_key, nested(127), "/chat/completions").status_code == 200
    assert chat(gateway, either_key, '\\"[{' * 500 + "\\").text == "Hi."


def test_an_oversized_body_is_refused_before_it_is_sent(gateway, key):
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=10) as connection:
        head = f"Host: test\r\nAuthorization: Bearer {key}\r\nContent-Length: {32 * 2**20 + 1}"
        connection.sendall(f"POST /v1/chat/completions HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert read_until(connection, b"limits.request_body").startswith(b"HTTP/1.1 413")


def test_an_oversized_body_without_a_length_is_refused(gateway, key):
    assert post(gateway, key, (b" " * 2**20 for _ in range(33))).status_code == 413


@pytest.mark.parametrize(
    "fields", [{"n": 2}, {"functions": [{"name": "a"}]}, {"tools": [{"type": "custom"}]}]
)
def test_what_a_run_cannot_honour_is_refused_by_name(gateway, key, fields):
    reply = chat(gateway, key, "Hi", **fields)
    assert (reply.status, reply.error["param"]) == (400, "n" if "n" in fields else "tools")


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("GET", "/v1/chat/completions", 405, "Use POST"),
        ("POST", "/v1/models", 405, "Method Not Allowed"),
        ("GET", "/v2/nothing", 404, "no such route"),
        ("GET", "/key/info", 400, "'key'"),
        ("GET", "/admin/audit?limit=0", 400, "`limit`"),
        ("GET", "/admin/audit?type=nonsense", 400, "function_executed"),
        ("GET", "/v1/approvals?status=open", 400, "`status`"),
        ("POST", "/v1/approvals/apr_1", 400, "`approve`"),
        ("GET", "/v1/runs/%00%ff", 404, "no run"),
    ],
)
def test_other_routes_answer_in_the_same_shape(gateway, method, path, status, cause):
    headers = {"authorization": f"Bearer {gateway.config['master_key']}"}
    response = gateway.http.request(method, path, headers=headers)
    assert response.status_code == status
    assert cause in response.json()["error"]["message"]


def test_a_number_out_of_range_is_no_crash_in_the_relay(own_gateway, provider):
    gateway = own_gateway()
    provider.otherwise = turn("Hello.")
    body = json.dumps(
        {"model": "chat", "messages": [user("Hi")], "stream": True, "stream_options": {"x": 0.5}}
    )
    headers = {"authorization": f"Bearer {gateway.key()}"}
    response = gateway.http.post(
        "/v1/chat/completions", content=body.replace("0.5", "1e999"), headers=headers
    )
    assert response.status_code == 400
