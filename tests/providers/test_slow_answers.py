"""A model that is silent for long."""

import threading

import anthropic
import openai
import pytest

from tests.support.clients import chat, open_request, read_until
from tests.support.fixtures import new_user
from tests.support.providers.provider import error, turn
from tests.support.sdks import CLIENTS
from wispgate.config import LimitsConfig

either_way = pytest.mark.parametrize("tools", [[], ["list_tasks"]], ids=["relay", "run"])


def after(event, answer):
    return lambda exchange: event.wait(20) and answer(exchange)


def test_by_default_the_gateway_waits_as_long_as_the_sdks():
    assert LimitsConfig().provider_silence >= max(openai.DEFAULT_TIMEOUT.read, anthropic.DEFAULT_TIMEOUT.read)


@either_way
def test_a_silent_stream_gets_heartbeats_and_can_still_fall_back(own_gateway, provider, tools):
    model = {"base_url": f"{provider.url}/v1"}
    models = {"chat": model | {"fallbacks": ["spare"]}, "spare": model}
    gateway = own_gateway(models=models, limits={"stream_headers": 0.05})
    heard = threading.Event()
    provider.will(after(heard, error(500)), turn("Hello."))
    with open_request(gateway, gateway.key(tools=tools, user_id=new_user())) as connection:
        read_until(connection, b"\r\n:")
        heard.set()
        read_until(connection, b"Hello.")
    assert [each.json["model"] for each in provider.requests] == ["chat", "spare"]


@pytest.mark.parametrize("speaks", ["chat", "messages", "unstored", "responses"])
def test_each_sdk_reads_a_stream_that_began_with_heartbeats(own_gateway, provider, speaks):
    gateway = own_gateway(limits={"stream_headers": 0.01})
    with CLIENTS[speaks](gateway.url, gateway.key(user_id=new_user()), "chat", stream=True) as client:
        has_headers = threading.Event()
        client._http.event_hooks["response"].append(lambda _: has_headers.set())
        provider.will(after(has_headers, turn("Hello.")), after(has_headers, error(400, "No good.")))
        assert client.say("Hi").text == "Hello."
        has_headers.clear()
        refusal = client.refusal()
        assert (refusal.status, refusal.message) == (200, "No good.")


@either_way
def test_the_operators_timeout_still_ends_an_unstreamed_call_with_504(own_gateway, provider, tools):
    gateway = own_gateway(limits={"stream_headers": 0.01, "provider_silence": 0.3})
    provider.will(lambda exchange: exchange.peer_leaves())
    reply = chat(gateway, gateway.key(tools=tools, user_id=new_user()), "Hi", stream=False)
    assert (reply.status, reply.error["code"]) == (504, "provider_timeout")
