"""Each client API against each provider API, streamed and whole."""

import json

import pytest

from tests.api.inference.samples import BEEP, COST, THOUGHT, kinds, spend, stub_functions
from tests.support.fixtures import PROVIDER_KEY
from tests.support.providers.provider import call

TASKS = [{"id": 11, "title": "Buy milk"}, {"id": 22, "title": "Call Ada"}]


@pytest.fixture
def begin(connect, speaks, upstream, streamed):
    return lambda key, **options: connect(speaks, upstream, key, stream=streamed, **options)


def test_text(gateway, plain_key, upstream, begin):
    upstream.will(upstream.turn("Grüezi, Ada. 👋"), upstream.turn("It goes on and", finish="length"))
    client = begin(plain_key, system="Be brief.", cap=300)
    first = client.say("Hi")
    assert (first.text, first.reasoning, first.finish, first.usage) == (
        "Grüezi, Ada. 👋",
        "",
        "stop",
        (10, 5),
    )
    assert client.streamed_text == first.text * client.stream
    assert client.headers["x-wispgate-model"] == f"via-{upstream.api}"

    second = client.say("And then?")
    assert (second.text, second.finish) == ("It goes on and", "length")
    assert upstream.seen.said == [
        ("system", "Be brief."),
        ("user", "Hi"),
        ("assistant", "Grüezi, Ada. 👋"),
        ("user", "And then?"),
    ]
    assert (upstream.last["model"], upstream.seen.cap) == ("real", 300)
    headers = str(upstream.requests[-1].headers)
    assert (PROVIDER_KEY in headers, plain_key in headers) == (True, False)
    assert spend(gateway, plain_key, 2) == 2 * COST


def test_a_client_tool(plain_key, upstream, begin):
    upstream.will(upstream.turn("Beeping.", call("beep", {"times": 2}), call("beep")), upstream.turn("Done."))
    client = begin(plain_key, functions=[BEEP])
    first = client.say("Beep.")
    assert (first.text, first.finish) == ("Beeping.", "tool_calls")
    assert first.named_calls == [("beep", {"times": 2}), ("beep", {})]
    assert upstream.seen.tools == {"beep": BEEP["parameters"]}

    second = client.give(first, "twice", "once")
    assert (second.text, second.finish, second.usage) == ("Done.", "stop", (10, 5))
    assert upstream.seen.said == [
        ("user", "Beep."),
        ("assistant", "Beeping."),
        ("call", "beep", {"times": 2}),
        ("call", "beep", {}),
        ("result", "twice"),
        ("result", "once"),
    ]


def test_a_server_tool(gateway, open_key, upstream, api, begin):
    upstream.will(upstream.turn("Looking.", call("list_tasks")), *map(upstream.turn, ["Two.", "Call Ada."]))
    client = begin(open_key)
    first = client.say("How many?")
    assert (first.text.split(), first.calls, first.finish) == (["Looking.", "Two."], [], "stop")
    assert (first.usage, api.saw("GET")) == ((20, 10), ["/tasks"])
    assert gateway.run(client.run_id)["status"] == "completed"
    if client.api == "responses":
        assert kinds(first) == ["message", "mcp_call", "message"]
        item = first.raw.output[1]
        assert (item.server_label, item.name, item.status) == ("wispgate", "list_tasks", "completed")
        assert (json.loads(item.arguments), json.loads(item.output), item.error) == ({}, TASKS, None)

    assert client.say("The second one?").text == "Call Ada."
    [result] = upstream.seen.results
    assert (json.loads(result), "list_tasks" in upstream.seen.tools) == (TASKS, True)
    assert upstream.seen.said == [
        ("user", "How many?"),
        ("assistant", "Looking."),
        ("call", "list_tasks", {}),
        ("result", result),
        ("assistant", "Two."),
        ("user", "The second one?"),
    ]


@pytest.mark.parametrize("approve", [True, False], ids=["approved", "rejected"])
def test_an_approval(gateway, key, speaks, upstream, api, begin, approve):
    upstream.will(upstream.turn("", call("delete_task", {"id": 22})), upstream.turn("Finished."))
    client = begin(
        key, **{"functions": stub_functions(gateway, key)} if speaks in ("chat", "messages") else {}
    )
    first = client.say("Delete it.")
    assert client.confirmation(first)[:2] == ("delete_task", {"id": 22})
    assert (first.text, api.requests, len(gateway.pending(key))) == ("", [], 1)

    second = client.decide(first, approve)
    assert (second.text, second.finish, second.usage) == ("Finished.", "stop", (10, 5))
    assert (api.saw("DELETE"), gateway.pending(key)) == (["/tasks/22"] * approve, [])
    [result] = upstream.seen.results
    assert upstream.seen.said == [
        ("user", "Delete it."),
        ("call", "delete_task", {"id": 22}),
        ("result", result),
    ]
    assert ("DELETE /tasks/22" if approve else "rejected") in result
    if client.api == "responses" and approve:
        assert kinds(second) == ["mcp_call", "message"]
        assert second.raw.output[0].approval_request_id == client.confirmation(first).id


def test_reasoning(plain_key, upstream, begin):
    upstream.will(upstream.turn("Apricot.", thought=THOUGHT), upstream.turn("Yes."))
    client = begin(plain_key, effort="high")
    first = client.say("Which jam?")
    assert (first.text, first.reasoning, upstream.seen.effort) == ("Apricot.", THOUGHT, "high")
    assert client.say("Sure?").text == "Yes."
    assert upstream.seen.said == [("user", "Which jam?"), ("assistant", "Apricot."), ("user", "Sure?")]


def test_an_error(gateway, plain_key, upstream, begin):
    upstream.will(
        upstream.error(400, "The prompt is too long."),
        upstream.error(429, "Slow down.", {"retry-after": "17"}),
        upstream.error(401, f"The key {PROVIDER_KEY[:14]} is wrong."),
    )
    client = begin(plain_key)
    refused = client.refusal()
    assert (refused.status, refused.error["type"]) == (400, "invalid_request_error")
    assert "The prompt is too long." in refused.message
    refused = client.refusal()
    assert (refused.status, client.headers["retry-after"], "Slow down." in refused.message) == (
        429,
        "17",
        True,
    )
    refused = client.refusal()
    assert (refused.status, PROVIDER_KEY[:14] in refused.message) == (502, False)
    assert (len(upstream.requests), spend(gateway, plain_key, 3)) == (3, 0)


@pytest.mark.parametrize("streamed", [True])
def test_an_error_after_output_is_an_event(plain_key, upstream, begin):
    upstream.will(upstream.breaks("Half of"))
    client = begin(plain_key)
    refused = client.refusal()
    assert (refused.status, client.streamed_text, "It broke." in refused.message) == (200, "Half of", True)
