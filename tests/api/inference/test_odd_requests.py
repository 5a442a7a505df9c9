"""Requests that real clients make, and ones that would get round a limit."""

import threading

import pytest

from tests.support.clients import chat, function, user
from tests.support.fixtures import new_user
from tests.support.providers.provider import DONE, call, calls, chunk, stream, text, turn

MESSAGES = {"messages": [user("Hi")], "max_tokens": 2000}


def respond(gateway, key, **fields):
    return gateway.post("/v1/responses", key, **{"model": "via-chat", "input": "Hi"} | fields)


def test_an_answer_that_names_no_server_widens_nothing(gateway, open_key, provider, api):
    made = call("add_task", {"title": "a"}), call("add_task", {"title": "b"}), call("delete_task", {"id": 1})
    provider.will(turn("", *made), turn("Nothing ran."))
    pick = {
        "type": "mcp",
        "server_label": "wispgate",
        "allowed_tools": ["add_task"],
        "require_approval": "always",
    }
    response = respond(gateway, open_key, tools=[pick]).json()
    for _ in range(2):
        no = {
            "type": "mcp_approval_response",
            "approval_request_id": response["output"][-1]["id"],
            "approve": False,
        }
        response = respond(gateway, open_key, previous_response_id=response["id"], input=[no]).json()
    assert (api.requests, response["output"][-1]["type"], set(provider.seen.tools)) == (
        [],
        "message",
        {"add_task"},
    )


def test_a_choice_among_only_server_tools_is_translated(gateway, key, plain_key, provider):
    provider.will(*[turn("Hello.")] * 3)
    respond(gateway, key, tool_choice="none", parallel_tool_calls=False)
    gateway.post("/v1/messages", key, model="via-chat", tool_choice={"type": "any"}, **MESSAGES)
    respond(gateway, plain_key, tool_choice="auto", parallel_tool_calls=False)
    sent = [
        (each.json.get("tool_choice"), each.json.get("parallel_tool_calls")) for each in provider.requests
    ]
    assert sent == [("none", False), ("required", None), (None, None)]


@pytest.mark.parametrize("route", ["responses", "messages", "chat/completions"])
def test_a_field_that_has_the_provider_search_needs_a_grant_in_any_api(gateway, plain_key, route):
    body = MESSAGES | {"model": "via-responses", "input": "Hi", "plugins": [{"id": "web"}]}
    assert gateway.post(f"/v1/{route}", plain_key, **body).status_code == 403


def test_what_references_add_is_bounded_for_the_whole_request(gateway, plain_key, provider):
    def doubling(levels):
        twice = [{"allOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(levels)]
        return {"$defs": dict(enumerate([*twice, {"description": "x" * 1000}])), "$ref": "#/$defs/0"}

    provider.will(turn("Hello."))
    tools = [function(f"f{number}", parameters=doubling(7)) for number in range(8)]
    assert [
        chat(gateway, plain_key, "Hi", model="gemini", tools=some).status for some in (tools[:1], tools)
    ] == [200, 400]


def test_claude_codes_own_fields_pass_a_budget_and_translation(gateway, provider):
    key, edits = gateway.key(max_budget=1), [{"type": "clear_thinking_20251015", "keep": "all"}]
    fields = MESSAGES | {"model": "via-chat", "metadata": {"user_id": "u" * 150}}
    provider.will(turn("Hello."))
    answer = gateway.post("/v1/messages", key, context_management={"edits": edits}, **fields)
    assert (answer.headers["x-wispgate-dropped"], len(provider.last["user"])) == ("context_management", 32)
    compacting = {"edits": [{"type": "compact_20260112"}]}
    assert gateway.post("/v1/messages", key, context_management=compacting, **fields).status_code == 400


def test_a_cap_with_no_room_to_think_leaves_thinking_out(gateway, plain_key, claude):
    claude.will(claude.turn("Hello."))
    reply = chat(gateway, plain_key, "Hi", model="budgeted", reasoning_effort="low", max_tokens=1000)
    assert (reply.headers["x-wispgate-dropped"], "thinking" in claude.last) == ("thinking", False)


def test_a_request_for_no_output_is_not_given_the_default_cap(gateway, claude):
    claude.will(claude.turn("H"))
    gateway.post(
        "/v1/messages", gateway.key(max_budget=1), model="via-messages", **MESSAGES | {"max_tokens": 0}
    )
    assert claude.last["max_tokens"] == 1


def test_a_response_whose_calls_were_answered_is_not_gone_on_from(gateway, plain_key, provider):
    provider.will(calls("beep"), turn("Beeped."))
    tools = [{"type": "function", "name": "beep"}]
    first = respond(gateway, plain_key, tools=tools).json()
    output = {"type": "function_call_output", "call_id": first["output"][0]["call_id"], "output": "ok"}
    respond(
        gateway, plain_key, previous_response_id=first["id"], input=[output], tools=tools
    ).raise_for_status()
    assert respond(gateway, plain_key, previous_response_id=first["id"]).status_code == 409


def test_a_readers_own_failure_takes_no_sequence_number(gateway, connect, provider):
    owner, go_on, finish = new_user(), threading.Event(), threading.Event()
    key, other = (gateway.key(user_id=owner) for _ in range(2))
    pieces = (
        text("One"),
        lambda _: go_on.wait(60),
        text(" two"),
        lambda _: finish.wait(60),
        chunk(finish="stop"),
    )
    provider.will(stream(*pieces, DONE))
    response_id = next(
        iter(
            connect("responses", provider, other).sdk.responses.create(
                model="via-chat", input="Hi", background=True, stream=True
            )
        )
    ).response.id
    seen = []
    with pytest.raises(Exception, match="blocked"):
        for event in connect("responses", provider, key).sdk.responses.retrieve(response_id, stream=True):
            seen.append(event.type)
            if event.type == "response.output_text.delta" and not go_on.is_set():
                gateway.post("/key/block", key=key)
                go_on.set()
    finish.set()
    again = [
        event.type
        for event in connect("responses", provider, other).sdk.responses.retrieve(response_id, stream=True)
    ]
    assert (again[: len(seen)], again[-1]) == (seen, "response.completed")
