"""Streams of the Messages and Responses APIs that go wrong, at the provider's end or the client's."""

import json

import httpx
import pytest

from tests.api.inference.samples import BEEP, each_api, model_calls
from tests.support.clients import user
from tests.support.fixtures import PROVIDER_KEY
from tests.support.providers.provider import call, turn
from tests.support.providers.scripted import named_event, stream
from tests.support.servers import eventually

new_providers = pytest.mark.parametrize("upstream", ["messages", "responses"], indirect=True)
new_routes = pytest.mark.parametrize("speaks", ["messages", "unstored", "responses"])
DELETE = call("delete_task", {"id": 22})


def edited(answer, edit):
    """The answer, with `edit` between its list of events and the wire."""

    def play(exchange):
        written = []
        exchange.write = written.append
        answer(exchange)
        del exchange.write
        for piece in [*edit(written[:-1]), b""]:
            piece(exchange) if callable(piece) else exchange.write(piece)

    return play


def up_to(marker, *then):
    return lambda events: [*events[: [marker in each for each in events].index(True) + 1], *then]


def raw_stream(gateway, key, speaks, model):
    path, body = "/v1/responses", {"input": "Hi", "store": speaks == "responses"}
    if speaks == "messages":
        path, body = "/v1/messages", {"messages": [user("Hi")], "max_tokens": 100}
    body |= {"model": model, "stream": True}
    return gateway.http.stream("POST", path, json=body, headers={"x-api-key": key})


@new_providers
@each_api
def test_a_clean_end_before_the_last_event_is_no_success(connect, plain_key, speaks, upstream):
    upstream.will(edited(upstream.turn("The total is 100"), up_to(b'" is"')))
    client = connect(speaks, upstream, plain_key, stream=True)
    assert (client.refusal().status, client.streamed_text) == (200, "The total is")


@new_providers
@each_api
def test_an_error_as_the_first_event_gets_a_real_status(connect, plain_key, speaks, upstream):
    failure = {
        "messages": {"error": {"type": "rate_limit_error", "message": "Slow down."}},
        "responses": {"code": "rate_limit_exceeded", "message": "Slow down.", "sequence_number": 0},
    }
    upstream.will(stream(named_event({"type": "error"} | failure[upstream.api])))
    refused = connect(speaks, upstream, plain_key, stream=True).refusal()
    assert (refused.status, "Slow down." in refused.message) == (429, True)


@new_providers
@new_routes
def test_an_error_event_is_scrubbed_and_followed_by_a_cut(gateway, plain_key, speaks, upstream):
    def quoting_the_key(events):
        return [each.replace(b"It broke.", b"It broke for " + PROVIDER_KEY.encode()) for each in events]

    upstream.will(edited(upstream.breaks("Half"), quoting_the_key))
    lines = []
    with (
        raw_stream(gateway, plain_key, speaks, f"via-{upstream.api}") as response,
        pytest.raises((httpx.RemoteProtocolError, httpx.ReadError)),
    ):
        lines.extend(response.iter_lines())
    assert ("It broke for" in str(lines), PROVIDER_KEY in str(lines)) == (True, False)


@new_providers
@pytest.mark.parametrize("speaks", ["chat", "messages", "unstored"])
def test_framing_and_events_from_the_future_break_nothing(connect, plain_key, speaks, upstream):
    def roughly(events):
        events = [events[0], b": hi\n\n", *events[1:]]
        if speaks == "chat":
            events.insert(2, named_event({"type": "brand_new", "delta": 5, "index": "a"}))
        whole = b"".join(events).replace(b"data: ", b"data:").replace(b"\n", b"\r\n")
        return [whole[at : at + 37] for at in range(0, len(whole), 37)]

    upstream.will(edited(upstream.turn("Hello there.", call("beep", {"times": 2})), roughly))
    answer = connect(speaks, upstream, plain_key, stream=True, functions=[BEEP]).say("Hi")
    assert (answer.text, answer.named_calls) == ("Hello there.", [("beep", {"times": 2})])


@new_providers
def test_no_tool_runs_from_a_round_that_did_not_end(connect, open_key, upstream, api):
    upstream.will(edited(upstream.turn("", DELETE), up_to(b"22}")))
    assert connect("chat", upstream, open_key, stream=True).refusal().message
    assert api.requests == []


@pytest.mark.parametrize("lost", [b"22}", b'"input_json_delta"'], ids=["the end", "all"])
def test_arguments_cut_off_by_the_cap_are_never_completed(connect, open_key, claude, api, lost):
    cut_off = claude.turn("", call("slow_post", {"id": 22}), finish="length")
    claude.will(edited(cut_off, lambda events: [each for each in events if lost not in each]))
    claude.otherwise = claude.turn("Sorry.")
    answer = connect("chat", claude, open_key, stream=True).say("Go.")
    assert (answer.calls, api.requests) == ([], [])


def test_cut_off_arguments_do_not_reach_a_messages_client_as_a_whole_call(gateway, plain_key, provider):
    provider.will(turn("", call("beep", '{"times": 2')))
    tools = [{"name": "beep", "input_schema": BEEP["parameters"]}]
    fields = {"model": "via-chat", "max_tokens": 100, "messages": [user("Hi")], "tools": tools}
    answer = gateway.post("/v1/messages", plain_key, **fields)
    assert answer.status_code == 502 or answer.json()["stop_reason"] == "max_tokens", answer.text


@new_providers
@new_routes
def test_a_client_that_leaves_stops_the_provider_and_is_billed(gateway, plain_key, speaks, upstream):
    left = []
    upstream.will(edited(upstream.turn("One two"), up_to(b'"One"', lambda it: left.append(it.peer_leaves()))))
    with raw_stream(gateway, plain_key, speaks, f"via-{upstream.api}") as response:
        next(line for line in response.iter_lines() if '"One"' in line)
    assert (eventually(lambda: left), model_calls(gateway, plain_key)[0]["cost"] > 0) == ([True], True)


@new_routes
def test_half_an_emoji_breaks_nothing(gateway, plain_key, speaks, upstream):
    upstream.will(upstream.turn("ok \ud83d"))
    path, body = "/v1/responses", {"input": "cut \ud83d", "store": speaks == "responses"}
    if speaks == "messages":
        path, body = "/v1/messages", {"messages": [user("cut \ud83d")], "max_tokens": 100}
    content = json.dumps(body | {"model": f"via-{upstream.api}"})
    answer = gateway.http.post(path, content=content, headers={"x-api-key": plain_key})
    assert (answer.status_code, "ok " in answer.text) == (200, True)
    assert upstream.seen.said == [("user", "cut \ufffd")]
