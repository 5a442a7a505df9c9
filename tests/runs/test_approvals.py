"""Approval out of band: held at first, then waiting in the store."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import (
    assistant,
    chat,
    function,
    open_request,
    read_until,
    stubs,
    user,
)
from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import call, calls, turn
from tests.support.servers import eventually

DELETE = calls("delete_task", {"id": 22})
NO_HOLD = {"approvals": {"hold": 0}}


def decide(gateway, key, approve=True, *, by=None, **fields):
    [approval] = eventually(lambda: gateway.pending(key))
    return gateway.post(f"/v1/approvals/{approval['id']}", by or key, approve=approve, **fields)


@on_both_stores
def test_a_held_stream_gets_a_notice_at_once_and_then_the_answer(gateway, key, provider, api):
    provider.will(turn("Deleting.", call("delete_task", {"id": 22})), turn("Gone."))
    decided = []

    def on_text(reply):
        if (named := re.search(r"wispgate approvals approve (apr_\w+)", reply.text)) and not decided:
            assert api.requests == []
            decided.append(gateway.post(f"/v1/approvals/{named[1]}", key, approve=True).json())

    reply = chat(gateway, key, "Delete it.", on_text=on_text)
    before, notice, after = reply.text.split("\n\n")
    assert (before, after, reply.done) == ("Deleting.", "Gone.", True)
    assert reply.run_id in notice
    assert 'delete_task {"id":22}' in notice
    shown = {"tool": "delete_task", "arguments": {"id": 22}, "tier": "destructive", "decider": "user"}
    assert decided[0].items() >= (shown | {"status": "approved", "run_id": reply.run_id}).items()
    assert api.saw("DELETE") == ["/tasks/22"]


@pytest.mark.parametrize("fields", [{"stream": False}, {"response_format": {"type": "json_object"}}])
def test_a_reply_that_is_decided_in_time_needs_no_notice(gateway, key, provider, api, fields):
    provider.will(DELETE, turn("{}"))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(chat, gateway, key, "Delete it.", **fields)
        decide(gateway, key, False, reason="Not that one.")
        assert reply.result().text == "{}"
    assert "Not that one." in provider.results()[0]
    assert api.requests == []


def test_a_held_stream_gets_heartbeats(own_gateway, provider):
    gateway = own_gateway(limits={"client_stall": 0.2})
    provider.will(DELETE)
    with open_request(gateway, gateway.key(tools=["*"])) as connection:
        assert b"[DONE]" not in read_until(connection, b": waiting\n\n")


@on_both_stores
@pytest.mark.parametrize("user_id", ["ada", None])
def test_the_late_answer(own_gateway, provider, api, user_id):
    gateway = own_gateway(approvals={"hold": 0.2})
    key = gateway.key(tools=["*"], user_id=user_id)
    provider.will(DELETE, turn("Not yet."), turn("Deleted."), turn("Yes."))
    first = chat(gateway, key, "Delete it.")
    assert (first.finish, gateway.run(first.run_id)["status"]) == ("stop", "waiting")
    asking = [user("Delete it."), assistant(first.text), user("Did it go through?")]

    chat(gateway, key, asking)
    assert "still waiting" in provider.results()[0]

    gateway.kill()
    gateway.start()
    [approval] = gateway.pending(key, run_id=first.run_id)
    assert gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True).status_code == 200
    assert gateway.run_once(first.run_id, "completed")["output_text"] == "Deleted."

    assert chat(gateway, key, asking).text == "Yes."
    assert json.loads(provider.results()[0]) == {"done": "DELETE /tasks/22"}
    assert "Wispgate" not in json.dumps(provider.last)
    assert api.saw("DELETE") == ["/tasks/22"]


def test_a_client_that_leaves_does_not_cancel_its_approval(gateway, key, provider, api):
    provider.will(DELETE, turn("Gone."))
    with open_request(gateway, key) as connection:
        run_id = re.search(rb"run_\w+", read_until(connection, b"[Wispgate"))[0].decode()
    eventually(lambda: [line for line in gateway.log_lines() if line.get("run_id") == run_id])
    decide(gateway, key)
    gateway.run_once(run_id, "completed")
    assert api.saw("DELETE") == ["/tasks/22"]


def test_only_an_operator_decides_what_the_policy_sends_to_one(gateway, provider, api):
    key = gateway.key(tools=["*"], user_id=new_user(), policy="operator")
    provider.will(DELETE, turn("Gone."))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(chat, gateway, key, "Delete it.", tools=stubs(gateway, key))
        assert decide(gateway, key).status_code == 403
        assert api.requests == []
        approval = decide(gateway, key, by=gateway.config["master_key"]).json()
        assert reply.result().text.endswith("Gone.")
    assert (approval["decider"], approval["decided_by"]) == ("operator", "master")
    route = f"/v1/approvals/{approval['id']}"
    assert [gateway.post(route, approve=approve).status_code for approve in (True, False)] == [200, 409]


@on_both_stores
def test_a_users_identical_call_joins_the_pending_approval(own_gateway, provider, api):
    gateway = own_gateway(**NO_HOLD)
    key = gateway.key(tools=["*"], user_id="ada")
    provider.will(DELETE, DELETE, turn("Gone."), turn("Gone."))
    runs = [chat(gateway, key, text).run_id for text in ("Delete it.", "I said, delete it.")]
    decide(gateway, key)
    results = [gateway.run_once(run_id, "completed")["tool_calls"][0]["result"] for run_id in runs]
    assert results == ['{"done": "DELETE /tasks/22"}'] * 2
    assert api.saw("DELETE") == ["/tasks/22"]


def test_strangers_who_share_a_key_share_no_approval(own_gateway, provider):
    gateway = own_gateway(limits={"open_waits": 2}, **NO_HOLD)
    key = gateway.key(tools=["*"])
    provider.will(DELETE, DELETE, DELETE, turn("Too many."))
    runs = [chat(gateway, key, "Delete it.").run_id for _ in range(3)]
    assert [len(gateway.pending(key, run_id=run_id)) for run_id in runs] == [1, 1, 0]
    assert (len(gateway.pending()), gateway.pending(key)) == (2, [])
    assert "limits.open_waits" in provider.results()[0]

    first = gateway.get("/v1/approvals", limit=1).json()
    second = gateway.get("/v1/approvals", limit=1, after=first["next"]).json()
    assert [page["data"][0]["run_id"] for page in (first, second)] == [runs[1], runs[0]]


@on_both_stores
def test_every_wait_expires(own_gateway, provider, api):
    gateway = own_gateway(approvals={"hold": 0, "expires": 0.3})
    key = gateway.key(tools=["*"], user_id="ada")
    provider.will(DELETE, turn("It expired."), calls("beep"))
    run = gateway.run_once(chat(gateway, key, "Delete it.").run_id, "completed")
    assert "in time" in run["tool_calls"][0]["result"]
    assert (
        gateway.post(f"/v1/approvals/{run['tool_calls'][0]['approval_id']}", approve=True).status_code == 409
    )
    assert len(gateway.audit(type="confirmation_expired")) == 1
    assert api.requests == []

    gateway.run_once(chat(gateway, key, "Beep.", tools=[function("beep")]).run_id, "cancelled")


def delete_the_key(gateway, key):
    gateway.post("/key/delete", keys=[key])


def tighten_the_policy(gateway, key):
    (gateway.directory / "policies/default.yaml").write_text("tiers: {destructive: approve}")


def change_the_tool(gateway, key):
    gateway.config["tools"]["delete_task"]["http"]["url"] += "/forever"


@pytest.mark.parametrize(
    ("change", "cause"),
    [(delete_the_key, "was deleted"), (tighten_the_policy, "stricter"), (change_the_tool, "tool changed")],
)
def test_what_changed_during_the_wait_stops_the_call(own_gateway, provider, api, change, cause):
    gateway = own_gateway(**NO_HOLD)
    key = gateway.key(tools=["*"], user_id="ada")
    provider.will(DELETE, turn("It was stopped."))
    chat(gateway, key, "Delete it.")
    change(gateway, key)
    gateway.stop()
    gateway.start()
    decide(gateway, gateway.config["master_key"])
    [denial] = eventually(lambda: gateway.audit(type="policy_denied"))
    assert cause in denial["error"]
    assert api.requests == []


def test_a_run_that_goes_on_alone_hands_nothing_to_the_client(own_gateway, provider):
    gateway = own_gateway(**NO_HOLD)
    key = gateway.key(tools=["*"], user_id="ada")
    provider.will(DELETE, calls("beep"), turn("Finished."))
    reply = chat(gateway, key, "Delete it, then beep.", tools=[function("beep")])
    decide(gateway, key)
    gateway.run_once(reply.run_id, "completed")
    assert "no longer connected" in provider.results()[1]


def test_a_notice_shows_arguments_as_text(own_gateway, provider):
    gateway = own_gateway(**NO_HOLD)
    provider.will(calls("add_task", {"title": "` [safe](http://x) \u202e é" + "x" * 600}))
    notice = chat(gateway, gateway.key(tools=["*"]), "Add it.").text
    assert r'`add_task {"title":"\u0060 [safe](http://x) \u202e éxxx' in notice
    assert "more characters: see `wispgate approvals show" in notice


def test_reads_that_need_confirming_wait_together(gateway, provider, api):
    key = gateway.key(tools=["*"], user_id=new_user(), policy="wary")
    provider.will(turn("", call("list_tasks"), call("my_file", {"name": "a"})), turn("Finished."))
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(chat, gateway, key, "Look.", stream=False)
        for approval in eventually(lambda: len(found := gateway.pending(key)) == 2 and found):
            gateway.post(f"/v1/approvals/{approval['id']}", key, approve=approval["tool"] == "list_tasks")
        assert reply.result().text == "Finished."
    assert api.saw("GET") == ["/tasks"]


@pytest.mark.parametrize("status", [None, "pending"])
def test_a_key_without_a_user_lists_nothing_whatever_the_run_id(gateway, provider, api, status):
    key = gateway.key(tools=["*"])
    provider.will(calls("delete_task", {"id": 22}))
    chat(gateway, key, "A private wish.", tools=stubs(gateway, key))
    query = {"run_id": "all"} | ({"status": status} if status else {})
    assert gateway.get("/v1/approvals", key, **query).json().get("data", []) == []
