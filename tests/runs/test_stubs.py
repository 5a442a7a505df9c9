"""Confirmation in the client's own dialog."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import (
    APPROVED,
    BrowserAgent,
    chat,
    function,
    result,
    stubs,
    user,
)
from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import call, calls, turn
from tests.support.servers import eventually


class Dialog:
    """A delete that has been handed to the client."""

    def __init__(self, gateway, key, provider):
        provider.will(calls("delete_task", '{"id": 7, "id": 22}'), turn("Finished."))
        self.gateway, self.key, self.tools = gateway, key, stubs(gateway, key)
        self.reply = chat(gateway, key, "Delete it.", tools=self.tools)
        assert self.reply.named_calls == [("delete_task", '{"id":22}')]

    def answer(self, content, key=None, **fields):
        messages = [user("Delete it."), self.reply.message, result(self.reply.calls[0], content)]
        return chat(self.gateway, key or self.key, messages, tools=self.tools, **fields)


@pytest.fixture
def dialog(gateway, key, provider):
    return Dialog(gateway, key, provider)


@pytest.mark.parametrize(
    "answer",
    [
        "The user declined.",
        {"error": "no"},
        {"approved": False},
        {"approved": "true"},
        {"approved": 1},
        "true",
        "",
    ],
)
def test_anything_but_approved_true_rejects(dialog, provider, api, answer):
    assert dialog.answer(answer).text == "Finished."
    assert api.requests == []
    assert "rejected this call, so it did not run" in json.loads(provider.results()[0])["error"]


def test_a_tampered_echo_runs_the_stored_arguments(dialog, provider, api):
    dialog.reply.calls[0]["function"] = {"name": "add_task", "arguments": '{"id": 11, "title": "x"}'}
    dialog.answer(APPROVED)
    assert [(each.method, each.target) for each in api.requests] == [("DELETE", "/tasks/22")]
    assert provider.last["messages"][1]["tool_calls"][0]["function"]["name"] == "delete_task"


@on_both_stores
def test_eight_approvals_at_once_run_the_tool_once_and_all_get_the_reply(dialog, provider, api):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda n: dialog.answer(APPROVED, stream=n % 2 == 0), range(8)))
    assert [(reply.status, reply.text) for reply in replies] == [(200, "Finished.")] * 8
    assert api.saw("DELETE") == ["/tasks/22"]
    assert len(provider.requests) == 2


@on_both_stores
def test_eight_approvals_over_two_processes_run_the_tool_once(own_gateway, provider, api):
    first, second = own_gateway(), own_gateway()
    dialog = Dialog(first, first.key(tools=["*"]), provider)
    messages = [user("Delete it."), dialog.reply.message, result(dialog.reply.calls[0], APPROVED)]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda gateway: chat(gateway, dialog.key, messages), [first, second] * 4))
    assert [reply.text for reply in replies] == ["Finished."] * 8
    assert (api.saw("DELETE"), len(provider.requests)) == (["/tasks/22"], 2)


def test_the_first_decision_stands(dialog, api):
    dialog.answer("No.")
    assert dialog.answer(APPROVED).text == "Finished."
    assert api.requests == []


@on_both_stores
@pytest.mark.parametrize("user_id", ["someone-else", None])
def test_another_caller_can_neither_approve_nor_see(gateway, dialog, api, user_id):
    other, run_id = gateway.key(tools=["*"], user_id=user_id), dialog.reply.run_id
    [approval] = gateway.pending(dialog.key)

    assert dialog.answer(APPROVED, other).status == 404
    assert gateway.post(f"/v1/approvals/{approval['id']}", other, approve=True).status_code == 404
    assert gateway.get(f"/v1/approvals/{approval['id']}", other).status_code == 404
    assert gateway.get(f"/v1/runs/{run_id}", other).status_code == 404
    assert gateway.pending(other) == gateway.pending(other, run_id=run_id) == []
    assert (api.requests, gateway.pending(dialog.key)) == ([], [approval])


def test_another_key_of_the_same_user_can_approve(gateway, provider, api):
    first, second = (gateway.key(tools=["*"], user_id=name) for name in [new_user()] * 2)
    Dialog(gateway, first, provider).answer(APPROVED, second)
    assert api.saw("DELETE") == ["/tasks/22"]


def test_a_decision_made_elsewhere_beats_the_open_dialog(gateway, dialog, api):
    [approval] = gateway.pending(dialog.key)
    gateway.post(f"/v1/approvals/{approval['id']}", approve=False)
    gateway.run_once(dialog.reply.run_id, "completed")
    assert dialog.answer(APPROVED).text == "Finished."
    assert api.requests == []


def test_confirmations_come_one_at_a_time_and_before_the_clients_own_calls(gateway, key, provider, api):
    mixed = [
        call("beep"),
        call("delete_task", {"id": 1}),
        call("list_tasks"),
        call("add_task", {"title": "x"}),
    ]
    provider.will(turn("", *mixed, call("beep")), turn("Finished."))
    agent = BrowserAgent(gateway, key, confirm=lambda name, _: name == "delete_task")
    agent.register_server_tools()
    agent.register("beep", lambda _: "beeped")

    assert agent.run("Go.") == "Finished."
    handed = [[name for name, _ in reply.named_calls] for reply in agent.replies]
    assert handed == [["delete_task"], ["add_task"], ["beep", "beep"], []]
    assert [each.method for each in api.requests] == ["DELETE", "GET"]
    answered = [message["tool_call_id"] for message in provider.last["messages"][2:]]
    assert answered[:4] == [each["id"] for each in mixed]


def test_a_missing_result_is_named_and_nothing_is_lost(gateway, key, provider):
    provider.will(turn("", call("beep"), call("beep")), turn("Finished."))
    reply = chat(gateway, key, "Go.", tools=[function("beep")])
    messages = [user("Go."), reply.message, result(reply.calls[0], "one")]
    refused = chat(gateway, key, messages)
    assert refused.status == 400
    assert reply.calls[1]["id"] in refused.error["message"]
    assert chat(gateway, key, [*messages, result(reply.calls[1], "two")]).text == "Finished."


def test_a_server_tools_name_without_the_marker_is_refused(gateway, key):
    reply = chat(gateway, key, "Hi", tools=[function("delete_task")])
    assert reply.status == 400
    assert "GET /v1/tools" in reply.error["message"]


def test_a_stub_is_refused_without_the_grant(gateway, key):
    reply = chat(gateway, gateway.key(), "Hi", tools=stubs(gateway, key))
    assert (reply.status, reply.error["code"]) == (403, "tool_not_granted")


def test_a_result_for_a_call_that_was_never_handed_out_is_refused(gateway, dialog, api):
    dialog.reply.calls[0]["id"] += "0"
    assert dialog.answer(APPROVED).status == 404
    assert api.requests == []


def test_one_confirmation_does_not_set_an_abandoned_run_writing(own_gateway, provider, api):
    gateway = own_gateway()
    gateway.kill()
    (gateway.directory / "policies" / "mixed.yaml").write_text("tiers: {write: allow}\n")
    gateway.start()
    key = gateway.key(tools=["*"], user_id="ada", policy="mixed")
    tools = stubs(gateway, key)
    replace = turn("", call("delete_task", {"id": 22}), call("add_task", {"title": "Call Bob"}))
    provider.will(replace, replace)
    provider.otherwise = turn("Replaced.")
    abandoned = chat(gateway, key, "Replace 22.", tools=tools)  # The page is reloaded with the dialog open.
    again = chat(gateway, key, "Replace task 22.", tools=tools)
    chat(
        gateway, key, [user("Replace task 22."), again.message, result(again.calls[0], APPROVED)], tools=tools
    )
    eventually(lambda: gateway.run(abandoned.run_id)["status"] in ("completed", "cancelled"))
    assert (api.saw("DELETE"), api.saw("POST")) == (["/tasks/22"], ["/tasks"])
