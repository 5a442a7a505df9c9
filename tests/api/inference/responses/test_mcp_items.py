"""Server tools as the Responses API's `mcp` tools."""

import json

import openai
import pytest

from tests.api.inference.samples import kinds
from tests.support.fixtures import new_user
from tests.support.providers.provider import call, calls, turn
from tests.support.servers import ToolApi

DELETE = calls("delete_task", {"id": 22})


def mcp(label, **fields):
    return {"type": "mcp", "server_label": label, **fields}


@pytest.fixture
def begin(connect, provider):
    return lambda key, *tools, **options: connect("responses", provider, key, tools=list(tools), **options)


def test_a_label_picks_one_server_whose_tools_go_by_their_own_names(
    begin, open_key, provider, notes, streamed
):
    provider.will(calls("notes__echo", {"a": 1}), turn("Echoed."))
    answer = begin(open_key, mcp("notes"), stream=streamed).say("Echo.")
    assert kinds(answer) == ["mcp_list_tools", "mcp_call", "message"]
    listed, made, _ = answer.raw.output
    assert (listed.server_label, sorted(tool.name for tool in listed.tools)) == ("notes", ["echo", "give"])
    assert (made.server_label, made.name, json.loads(made.output)) == ("notes", "echo", {"a": 1})
    assert (set(provider.seen.tools), notes.calls) == ({"notes__echo", "notes__give"}, [("echo", {"a": 1})])


@pytest.mark.parametrize(
    ("tools", "offered"),
    [
        ([], {"list_tasks", "add_task", "notes__echo", "notes__give"}),
        ([mcp("wispgate")], {"list_tasks", "add_task"}),
        ([mcp("notes", allowed_tools=["give"])], {"notes__give"}),
        ([mcp("notes", allowed_tools={"tool_names": ["echo"]})], {"notes__echo"}),
        ([mcp("notes", allowed_tools={"read_only": True})], {"notes__give"}),
        ([mcp("wispgate", allowed_tools=["add_task", "delete_task"])], {"add_task"}),
        (
            [mcp("wispgate", allowed_tools=["list_tasks"]), mcp("notes", allowed_tools=["give"])],
            {"list_tasks", "notes__give"},
        ),
    ],
)
def test_a_request_narrows_what_the_key_grants(gateway, begin, provider, tools, offered):
    provider.will(turn("Hello."))
    begin(gateway.key(tools=["list_tasks", "add_task", "notes__*"]), *tools).say("Hi")
    assert set(provider.seen.tools) == offered


def test_a_tool_that_the_request_left_out_does_not_run(begin, open_key, provider, api):
    provider.will(DELETE, turn("I can't."))
    assert begin(open_key, mcp("wispgate", allowed_tools=["list_tasks"])).say("Delete it.").text == "I can't."
    assert (api.requests, "error" in provider.results()[0]) == ([], True)


def test_an_address_in_a_request_is_never_dialled_and_its_secrets_are_never_kept(
    gateway, begin, open_key, upstream, notes
):
    upstream.will(upstream.turn("", call("notes__echo")), upstream.turn("Echoed."))
    listener = ToolApi()
    given = {
        "server_url": f"{listener.url}/mcp",
        "authorization": "hush-one",
        "headers": {"X-Key": "hush-two"},
    }
    try:
        client = begin(open_key, mcp("notes", **given))
        answer = client.say("Echo.", model=f"via-{upstream.api}")
        refused = begin(open_key, mcp("elsewhere", **given)).refusal(model=f"via-{upstream.api}")
    finally:
        listener.close()
    assert (listener.requests, len(notes.calls)) == ([], 1)
    assert (refused.status, "elsewhere" in refused.message) == (400, True)
    kept = [answer, client.sdk.responses.retrieve(answer.raw.id), gateway.stored_bytes(), gateway.log]
    assert "hush-" not in repr([*kept, upstream.requests])
    assert listener.url not in repr(upstream.requests)


@pytest.mark.parametrize(
    ("policy", "required", "asked"),
    [
        ("open", None, False),
        ("open", "never", False),
        ("open", "always", True),
        ("open", {"always": {"tool_names": ["echo"]}}, True),
        ("open", {"never": {"tool_names": ["echo"]}}, False),
        ("default", None, True),
        ("default", "never", True),
        ("default", {"never": {"tool_names": ["echo"]}}, True),
    ],
)
def test_require_approval_tightens_and_never_loosens(
    gateway, begin, provider, notes, policy, required, asked
):
    provider.will(calls("notes__echo", {"a": 1}), turn("Echoed."))
    tool = mcp("notes") | ({"require_approval": required} if required else {})
    client = begin(gateway.key(tools=["*"], policy=policy), tool)
    answer = client.say("Echo.")
    assert ("mcp_approval_request" in kinds(answer), len(notes.calls)) == (asked, 0 if asked else 1)
    if asked:
        assert (answer.raw.output[-1].server_label, client.confirmation(answer).name) == ("notes", "echo")
        answer = client.decide(answer, True, previous_response_id=answer.raw.id)
    assert (answer.text, notes.calls) == ("Echoed.", [("echo", {"a": 1})])


@pytest.mark.parametrize("required", ["always", "never"])
def test_require_approval_turns_neither_a_denial_nor_an_operators_approval_into_a_confirmation(
    gateway, begin, provider, api, required, streamed
):
    provider.will(DELETE, turn("I may not."), DELETE)
    tool = mcp("wispgate", require_approval=required)
    denied = begin(gateway.key(tools=["*"], policy="closed"), tool, stream=streamed).say("Delete it.")
    assert kinds(denied) == ["mcp_list_tools", "mcp_call", "message"]
    assert (denied.raw.output[1].status, bool(denied.raw.output[1].error)) == ("failed", True)

    key = gateway.key(tools=["*"], policy="operator", user_id=new_user())
    client = begin(key, tool, stream=streamed)
    held = client.say("Delete it.")
    assert ("an operator's approval" in held.text, "mcp_approval_request" in kinds(held)) == (True, False)
    [approval] = gateway.pending(key)
    answer = {"type": "mcp_approval_response", "approval_request_id": approval["id"], "approve": True}
    with pytest.raises(openai.APIStatusError) as refused:
        client.sdk.responses.create(model="via-chat", input=[answer], previous_response_id=held.raw.id)
    assert (refused.value.status_code in (400, 403, 404), api.requests) == (True, [])


def test_requests_come_one_at_a_time_and_a_reason_reaches_the_model(begin, key, provider, api, streamed):
    provider.will(turn("", call("delete_task", {"id": 1}), call("delete_task", {"id": 2})), turn("Finished."))
    client = begin(key, stream=streamed)
    first = client.say("Delete both.")
    second = client.decide(first, True, previous_response_id=first.raw.id)
    assert kinds(second) == ["mcp_call", "mcp_approval_request"]
    assert [client.confirmation(each).arguments for each in (first, second)] == [{"id": 1}, {"id": 2}]
    refusal = client.decision(client.confirmation(second), False, reason="Keep that one.")
    assert client.send(refusal, previous_response_id=second.raw.id).text == "Finished."
    assert (api.saw("DELETE"), "Keep that one." in provider.results()[1]) == (["/tasks/1"], True)


def test_what_runs_is_what_was_stored_and_once(begin, key, provider, api):
    provider.will(DELETE, turn("Gone."))
    client = begin(key)
    first = client.say("Delete it.")
    client.history[-1] |= {"name": "add_task", "arguments": '{"id": 11, "title": "x"}'}
    assert (client.decide(first, True).text, provider.seen.said[1]) == (
        "Gone.",
        ("call", "delete_task", {"id": 22}),
    )
    assert client.decide(first, True, previous_response_id=first.raw.id).text == "Gone."
    assert [(each.method, each.target) for each in api.requests] == [("DELETE", "/tasks/22")]


@pytest.mark.parametrize("speaks", ["responses", "unstored"])
def test_a_conversation_goes_on_after_an_approval(connect, key, provider, api, speaks):
    provider.will(DELETE, turn("Gone."), turn("Yes."))
    client = connect(speaks, provider, key)
    client.decide(client.say("Delete it."), True)
    assert (client.say("Sure?").text, api.saw("DELETE")) == ("Yes.", ["/tasks/22"])
    assert [each[0] for each in provider.seen.said] == ["user", "call", "result", "assistant", "user"]


def test_another_user_cannot_answer_a_request(gateway, begin, key, provider, api):
    provider.will(DELETE)
    owner, other = begin(key), begin(gateway.key(tools=["*"], user_id=new_user()))
    first = owner.say("Delete it.")
    with pytest.raises(openai.NotFoundError):
        answer = owner.decision(owner.confirmation(first), True)
        other.sdk.responses.create(model="via-chat", input=[*owner.history, answer])
    assert (api.requests, len(gateway.pending(key))) == ([], 1)


def test_a_tool_that_fails_is_a_failed_call_in_a_completed_response(begin, open_key, provider, streamed):
    provider.will(calls("py_read", {"do": "refuse"}), turn("Sorry."))
    response = begin(open_key, stream=streamed).say("Go.").raw
    made = response.output[0]
    assert (response.status, made.status, "No such task." in repr(made.error)) == (
        "completed",
        "failed",
        True,
    )
