"""Rounds, and what the gate tells the model."""

import json
import threading

import openai
import pytest

from tests.support.clients import chat, function, user
from tests.support.fixtures import new_user
from tests.support.providers.provider import DONE, call, calls, chunk, error, stream, turn


@pytest.mark.parametrize(
    ("name", "arguments", "cause", "record"),
    [
        ("delete_task", {"id": "22"}, "$.id: '22' is not of type 'integer'", "validation_failed"),
        ("delete_task", {}, "'id' is a required property", "validation_failed"),
        ("delete_task", '{"id": 22', "not a JSON object", "validation_failed"),
        ("delete_task", "[22]", "not a JSON object", "validation_failed"),
        ("delete_task", '{"id": 22, "x": ' + "[" * 200 + "]" * 200 + "}", "levels deep", "validation_failed"),
        ("delete_task", {"id": 22}, "refuses destructive tools", "policy_denied"),
        ("py_read", {"do": "context"}, "no tool 'py_read'", "policy_denied"),
        ("made_up", {}, "no tool 'made_up'", "policy_denied"),
    ],
)
def test_a_refused_call_is_explained_and_the_loop_goes_on(
    gateway, provider, api, name, arguments, cause, record
):
    key = gateway.key(tools=["*_task"], user_id=new_user(), policy="closed")
    provider.will(calls(name, arguments), turn("Sorry."))
    reply = chat(gateway, key, "Go.")
    assert (reply.text, api.requests) == ("Sorry.", [])
    assert cause in json.loads(provider.results()[0])["error"]
    types = [each["type"] for each in gateway.audit(run_id=reply.run_id, function=name)]
    assert (types[0], types[-1]) == ("function_requested", record)


def test_the_model_is_offered_the_granted_tools_beside_the_clients(gateway, provider):
    key = gateway.key(tools=["*_task"])
    provider.will(turn("Hi."))
    chat(gateway, key, "Hi", tools=[function("beep")], user="mallory")
    assert [tool["function"]["name"] for tool in provider.last["tools"]] == [
        "add_task",
        "delete_task",
        "beep",
    ]


def test_the_master_key_gets_no_server_tools(gateway, provider):
    provider.will(turn("Hi."))
    assert "x-wispgate-run-id" not in chat(gateway, gateway.config["master_key"], "Hi").headers
    assert "tools" not in provider.last


def test_reads_run_together_and_writes_alone_in_order(gateway, open_key, provider, api):
    both, steps = threading.Barrier(2, timeout=10), []

    def read(exchange):
        both.wait()
        exchange.reply(steps.append("read"))

    def write(exchange):
        steps.append(exchange.received.json["title"])
        threading.Event().wait(0.05)
        exchange.reply(steps.append("done"))

    api.handlers |= {"GET": read, "POST": write}
    reads = [call("list_tasks") for _ in range(4)]
    writes = [call("add_task", {"title": title}) for title in "ab"]
    provider.will(turn("", *reads[:2], *writes, *reads[2:]), turn("Finished."))
    chat(gateway, open_key, "Go.")
    assert steps == ["read", "read", "a", "done", "b", "done", "read", "read"]


@pytest.mark.parametrize("obeys", [True, False])
def test_the_last_round_may_call_no_tool(gateway, key, provider, api, obeys):
    provider.will(*(calls("list_tasks") for _ in range(9)), turn("Enough.") if obeys else calls("list_tasks"))
    reply = chat(gateway, key, "Go.", stream=False, tool_choice="required")
    assert [each.json["tool_choice"] for each in provider.requests] == ["required", *["auto"] * 8, "none"]
    assert (reply.status, reply.text, len(api.requests)) == ((200, "Enough.", 9) if obeys else (502, "", 9))
    assert len(gateway.audit(run_id=reply.run_id, type="max_tool_rounds_reached")) == 1


@pytest.mark.parametrize("finish", ["length", "content_filter"])
def test_no_call_of_a_turn_that_was_cut_short_runs(gateway, open_key, provider, api, finish):
    provider.will(turn("So", call("delete_task", {"id": 2}), finish=finish))
    reply = chat(gateway, open_key, "Go.")
    assert (reply.text, reply.finish, reply.calls, api.requests) == ("So", finish, [], [])


@pytest.mark.parametrize("rest", [[], [b"data: {oops\n\n", chunk(finish="tool_calls"), DONE]])
def test_no_call_of_a_damaged_stream_runs(gateway, open_key, provider, api, rest):
    provider.will(stream(chunk({"tool_calls": [call("delete_task", {"id": 2})]}), *rest))
    reply = chat(gateway, open_key, "Go.")
    assert (reply.cut, api.requests, gateway.run(reply.run_id)["status"]) == (True, [], "failed")
    assert gateway.audit(run_id=reply.run_id)[-1]["type"] == "run_failed"


def test_too_many_calls_in_a_round_are_refused(gateway, key, provider, api):
    provider.will(turn("", *(call("list_tasks") for _ in range(65))))
    assert "limits.calls_per_round" in chat(gateway, key, "Go.", stream=False).error["message"]
    assert api.requests == []


def test_a_call_that_the_provider_refuses_is_the_models_mistake(gateway, key, provider):
    provider.will(error(400, "missing property 'id'", code="tool_use_failed"), turn("Sorry."))
    assert chat(gateway, key, "Go.").text == "Sorry."
    assert "missing property 'id'" in provider.last["messages"][-1]["content"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_structured_reply_holds_only_the_last_rounds_text(gateway, key, provider, stream):
    provider.will(turn("Let me look.", call("list_tasks")), turn('{"count": 2}'))
    reply = chat(gateway, key, "Count.", stream=stream, response_format={"type": "json_object"})
    assert reply.text == '{"count": 2}'


def test_after_an_unknown_outcome_writes_need_confirming(own_gateway, provider, api):
    gateway = own_gateway(approvals={"hold": 0})
    api.handlers["POST"] = lambda exchange: exchange.cut()
    provider.will(*(calls("add_task", {"title": "Milk"}) for _ in range(2)))
    chat(gateway, gateway.key(tools=["*"], policy="open"), "Add milk.")
    assert "may or may not have taken effect" in provider.results()[0]
    assert ("unknown outcome" in gateway.pending()[0]["reason"], api.saw("POST")) == (True, ["/tasks"])


def test_a_tool_can_suspend_and_is_resumed_with_its_state(gateway, open_key, provider):
    provider.will(calls("py_nap", {"seconds": 0.2}), turn("Awake."))
    assert chat(gateway, open_key, "Nap.").text == "Awake."
    assert provider.results() == ['{"remembered":[1,"two"]}']


def test_the_bytes_of_a_run_and_of_a_user_are_capped(own_gateway, provider):
    gateway = own_gateway(limits={"run_bytes": 5000, "user_bytes_per_day": 6000})
    key = gateway.key(tools=["*"], user_id="ada")
    provider.otherwise = turn("Hi.")
    too_long = chat(gateway, key, "x" * 7000)
    assert (too_long.status, provider.requests) == (413, [])
    *_, one_more = replies = [chat(gateway, key, letter * 2500) for letter in "abc"]
    assert (replies[0].status, one_more.status) == (200, 429)
    assert "limits.run_bytes" in too_long.error["message"]
    assert "limits.user_bytes_per_day" in one_more.error["message"]
    assert chat(gateway, gateway.key(tools=["*"], user_id="bob"), "Hi").text == "Hi."


@pytest.mark.parametrize("finish", ["abort", "insufficient_system_resource"])
def test_a_call_in_an_aborted_turn_does_not_run(gateway, open_key, provider, api, finish):
    opening = {"index": 0, "id": "x1", "type": "function", "function": {"name": "slow_post", "arguments": ""}}
    provider.will(stream(chunk({"tool_calls": [opening]}), chunk(finish=finish), DONE))
    provider.otherwise = turn("Done.")
    chat(gateway, open_key, "Go.")
    assert [(each.method, each.body) for each in api.requests] == []


def test_a_refusal_stays_a_refusal_in_a_run(gateway, key, provider):
    message = {"role": "assistant", "content": None, "refusal": "I can't."}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    provider.will(lambda exchange: exchange.reply({"id": "c", "choices": [choice]}))
    client = openai.OpenAI(base_url=gateway.url, api_key=key)
    answer = client.chat.completions.create(
        model="chat", messages=[user("Hi")], response_format={"type": "json_object"}
    )
    assert (answer.choices[0].message.refusal, answer.choices[0].message.content) == ("I can't.", None)
