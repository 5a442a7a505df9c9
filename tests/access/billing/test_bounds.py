"""Requests and streams whose size is not what it seems."""

import json
import threading

import pytest

from tests.support.clients import chat, function, user
from tests.support.fixtures import PROVIDER_KEY
from tests.support.providers.provider import chunk, stream, text, turn
from tests.support.servers import eventually


def send(gateway, key, body):
    headers = {"authorization": f"Bearer {key}"}
    return gateway.http.stream("POST", "/v1/chat/completions", content=body, headers=headers)


def leave_after_the_answer(gateway, key, body):
    with send(gateway, key, body) as response:
        assert response.status_code == 200
        next(line for line in response.iter_lines() if "The answer" in line)


def model_calls(gateway, key):
    key_id = gateway.info(key)["token_id"]
    return [record for record in gateway.audit(type="model_call") if record["key_id"] == key_id]


def padded(words, spaces, **fields):
    """Valid JSON, with white space in an image part, and a tool whose name needs an alias."""
    parts = [{"type": "text", "text": words}, {"type": "image_url", "image_url": {"url": "data:,"}}]
    body = {"model": "chat", "messages": [user(parts)], "tools": [function("tasks.list")], **fields}
    return json.dumps(body).replace('{"url"', "{" + " " * spaces + '"url"')


def with_window(own_gateway, provider, tokens):
    model = {"base_url": f"{provider.url}/v1", "api_key": PROVIDER_KEY, "max_input_tokens": tokens}
    return own_gateway(models={"chat": model | {"price": {"input": 2, "output": 10}}})


@pytest.fixture
def pause():
    over = threading.Event()
    yield lambda _: over.wait(3)
    over.set()


def test_white_space_in_an_image_does_not_shrink_the_reservation(gateway, provider):
    provider.otherwise = turn("Hi", usage={"prompt_tokens": 100_000, "completion_tokens": 5})
    key = gateway.key(max_budget=0.01)
    with send(gateway, key, padded("word " * 100_000, 505_000, max_tokens=16)) as response:
        response.read()
    assert (response.status_code, gateway.info(key)["spend"]) == (402, 0)


def test_white_space_in_an_image_does_not_leave_a_call_unrecorded(gateway, provider, pause):
    provider.will(stream(text("The answer"), pause))
    key = gateway.key(max_budget=1)
    leave_after_the_answer(gateway, key, padded("Hi", 10_000, stream=True))
    [record] = eventually(lambda: model_calls(gateway, key))
    assert record["cost"] == gateway.info(key)["spend"] > 0


def test_an_escape_in_a_parts_type_does_not_hide_its_text(gateway, provider):
    provider.otherwise = turn("Hi")
    key = gateway.key(tpm_limit=1000)
    body = json.dumps({"model": "chat", "messages": [user([{"type": "text", "text": "word " * 100_000}])]})
    for spelling in (body, body.replace('"type": "text"', r'"type": "te\u0078t"')):
        with send(gateway, key, spelling) as response:
            assert response.status_code == 413


def test_a_file_is_charged_when_the_client_leaves_before_the_count(own_gateway, provider, pause):
    gateway = with_window(own_gateway, provider, 128_000)
    provider.will(stream(text("The answer"), pause))
    key = gateway.key(max_budget=1)
    part = {"type": "file", "file": {"file_data": "data:application/pdf;base64," + "A" * 400_000}}
    body = json.dumps({"model": "chat", "stream": True, "messages": [user([part])]})
    leave_after_the_answer(gateway, key, body)
    [record] = eventually(lambda: model_calls(gateway, key))
    assert record["usage"]["prompt_tokens"] >= 100_000


def test_an_early_count_does_not_stand_for_a_stream_that_was_left(gateway, provider, pause):
    early = chunk({"role": "assistant"}, usage={"prompt_tokens": 10, "completion_tokens": 1})
    provider.will(stream(early, text("word " * 2000), text("The answer"), pause))
    key = gateway.key(max_budget=1)
    body = json.dumps({"model": "chat", "stream": True, "messages": [user("Hi")]})
    leave_after_the_answer(gateway, key, body)
    [record] = eventually(lambda: model_calls(gateway, key))
    assert record["usage"]["completion_tokens"] >= 2000


def test_max_input_tokens_does_not_lower_what_text_reserves(own_gateway, provider):
    gateway = with_window(own_gateway, provider, 2000)
    provider.otherwise = turn("Hi", usage={"prompt_tokens": 100_000, "completion_tokens": 5})
    key = gateway.key(max_budget=0.01)
    chat(gateway, key, "word " * 100_000)
    assert gateway.info(key)["spend"] <= 0.01


def test_a_request_that_a_new_connection_lost_is_not_sent_again(own_gateway, provider):
    gateway = own_gateway()
    provider.will(lambda exchange: exchange.cut())
    key = gateway.key(max_budget=1)
    chat(gateway, key, "Hi", stream=False)
    assert len(provider.requests) == len(model_calls(gateway, key)) == 1
