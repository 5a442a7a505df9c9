import json
import threading

import pytest

from tests.support.cast import cast, requests_of, spawn
from tests.support.clients import APPROVED, chat, in_background, open_request, result, stubs, user
from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import call, calls, error, turn
from tests.support.servers import eventually


def spawner(gateway, policy="default", **fields):
    return gateway.key(tools=["*", "spawn_subagent"], user_id=new_user(), policy=policy, **fields)


def test_only_a_childs_answer_returns_and_all_of_it_is_billed_and_audited(gateway, provider, api):
    key = spawner(gateway)
    cast(
        provider,
        parent=[turn("", spawn("child", tools=["list_tasks"])), turn("Two.")],
        child=[
            turn("Looking.", call("list_tasks"), call("py_read", {"do": "context"})),
            turn("There are two."),
        ],
    )
    reply = chat(gateway, key, "parent", stream_options={"include_usage": True})
    assert (reply.text, provider.results(), reply.usage["total_tokens"]) == ("Two.", ["There are two."], 60)
    first, _ = requests_of(provider, "child")
    assert [tool["function"]["name"] for tool in first["tools"]] == ["list_tasks"]
    assert [each["role"] for each in first["messages"]] == ["system", "user"]

    parent, *inner = gateway.run(reply.run_id)["tool_calls"]
    assert [(each["status"], each["parent_id"]) for each in inner] == [
        ("executed", parent["id"]),
        ("denied", parent["id"]),
    ]
    linked = [
        each["type"]
        for each in gateway.audit(run_id=reply.run_id)
        if each.get("parent_call_id") == parent["id"]
    ]
    assert (linked.count("model_call"), linked.count("function_executed")) == (2, 1)
    assert gateway.info(key)["spend"] == pytest.approx(4 * 70e-6)


def test_children_of_one_turn_run_together(gateway, provider):
    both = threading.Barrier(2, timeout=25)

    def after_the_other(exchange):
        both.wait()
        return turn("Met.")(exchange)

    cast(
        provider,
        parent=[turn("", spawn("a"), spawn("b")), turn("Done.")],
        a=[after_the_other],
        b=[after_the_other],
    )
    chat(gateway, spawner(gateway), "parent")
    assert provider.results() == ["Met.", "Met."]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ([error(500, "Down.")], "Down."),
        ([turn("Half an", finish="length")], "cut short"),
        ([turn("")], "no answer"),
    ],
)
def test_a_childs_failure_is_a_failure(gateway, provider, script, words):
    cast(provider, parent=[turn("", spawn("child")), turn("It failed.")], child=script)
    reply = chat(gateway, spawner(gateway), "parent")
    assert words in json.loads(provider.results()[0])["error"]
    assert gateway.run(reply.run_id)["tool_calls"][0]["status"] == "errored"


def test_a_child_has_no_tool_that_its_parent_lacks(gateway, provider):
    cast(
        provider,
        parent=[turn("", spawn("a", tools=["spawn_subagent", "list_tasks"])), turn("Done.")],
        a=[turn("", spawn("b", tools=["add_task"]), spawn("c")), turn("Back.")],
        c=[turn("", spawn("too deep")), turn("Leaf.")],
    )
    chat(gateway, spawner(gateway), "parent")
    refused, leaf = (each["content"] for each in requests_of(provider, "a")[-1]["messages"][-2:])
    assert ("no server tool 'add_task'" in refused, leaf) == (True, "Leaf.")
    deepest = requests_of(provider, "c")[-1]
    assert [tool["function"]["name"] for tool in deepest["tools"]] == ["list_tasks"]
    assert "There is no tool" in deepest["messages"][-1]["content"]


def test_fan_out_is_capped(gateway, provider):
    cast(
        provider, parent=[turn("", *(spawn("child") for _ in range(10))), turn("Done.")], child=[turn("Hi.")]
    )
    chat(gateway, spawner(gateway), "parent")
    assert provider.results()[:8] == ["Hi."] * 8
    assert ["limits.subagents" in each for each in provider.results()[8:]] == [True, True]


@on_both_stores
def test_a_childs_delete_is_confirmed_by_the_parents_client_across_a_restart(own_gateway, provider, api):
    gateway = own_gateway()
    key = spawner(gateway)
    cast(
        provider,
        parent=[turn("", spawn("deleter"), spawn("reader")), turn("Both are done.")],
        deleter=[calls("delete_task", {"id": 7}), turn("Deleted.")],
        reader=[turn("Read.")],
    )
    tools = stubs(gateway, key)
    asking = chat(gateway, key, "parent", tools=tools)
    assert (asking.named_calls, api.requests) == ([("delete_task", '{"id":7}')], [])
    gateway.kill()
    gateway.start()
    messages = [user("parent"), asking.message, result(asking.calls[0], APPROVED)]
    assert chat(gateway, key, messages, tools=tools).text == "Both are done."
    assert ([each.target for each in api.requests], provider.results()) == (
        ["/tasks/7"],
        ["Deleted.", "Read."],
    )
    assert len(requests_of(provider, "reader")) == 1


def test_children_are_cancelled_with_their_parent(gateway, provider, api):
    key, release = spawner(gateway, "open"), threading.Event()

    def slowly(exchange):
        release.wait(60)
        return calls("add_task", {"title": "late"})(exchange)

    cast(provider, parent=[turn("", spawn("child"))], child=[slowly])
    run_id = in_background(gateway, key, "parent")
    eventually(lambda: requests_of(provider, "child"))
    gateway.post(f"/v1/runs/{run_id}/cancel", key)
    run = gateway.run_once(run_id, "cancelled")
    release.set()
    assert ([each["name"] for each in run["tool_calls"]], api.requests) == (["spawn_subagent"], [])


def test_labels_flow_into_a_child_and_back_out(own_gateway, provider, api):
    tools = {
        "read_web": {"tier": "read", "python": "handlers:act", "labels": ["untrusted"]},
        "py_write": {"tier": "write", "python": "handlers:act"},
    }
    gateway = own_gateway(tools=tools, approvals={"hold": 0})
    read, write = calls("read_web", {"do": "context"}), calls("py_write", {"do": "context"})
    cast(
        provider,
        clean=[turn("", spawn("writer")), turn("Done.")],
        into=[read, turn("", spawn("writer"))],
        out=[turn("", spawn("reader")), write],
        writer=[write, turn("Written.")],
        reader=[read, turn("Read.")],
    )
    statuses = {
        name: gateway.run(chat(gateway, spawner(gateway, "contain-injection"), name).run_id)["status"]
        for name in ("clean", "into", "out")
    }
    assert statuses == {"clean": "completed", "into": "waiting", "out": "waiting"}


def test_two_children_that_make_one_call_share_its_approval_and_the_run_goes_on(own_gateway, provider, api):
    gateway = own_gateway(approvals={"hold": 0})
    key, deleter = spawner(gateway, "contain-injection"), [calls("delete_task", {"id": 7}), turn("Gone.")]
    parent = [turn("", spawn("a"), spawn("b")), calls("add_task", {"title": "x"}), turn("Done.")]
    cast(provider, parent=parent, a=deleter, b=deleter)
    run_id = chat(gateway, key, "parent").run_id
    [approval] = gateway.pending(key)
    gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True)
    gateway.run_once(run_id, "completed")
    assert [each.method for each in api.requests] == ["DELETE", "POST"]


def test_one_childs_approval_outlasts_a_client_that_leaves_during_anothers_write(
    gateway, provider, api, tmp_path
):
    key, latch = spawner(gateway, "contain-injection"), tmp_path / "latch"
    writes = turn("", call("py_write", {"do": "block", "path": str(latch)}), call("add_task", {"title": "x"}))
    parent = [turn("", spawn("a"), spawn("b")), turn("Done.")]
    cast(provider, parent=parent, a=[calls("delete_task", {"id": 1}), turn("A")], b=[writes, turn("B")])
    with open_request(gateway, key, "parent"):
        eventually((tmp_path / "latch.began").exists)
    [approval] = gateway.pending(key)
    eventually(lambda: any(line.get("run_id") == approval["run_id"] for line in gateway.log_lines()))
    latch.touch()
    gateway.run_once(approval["run_id"], "waiting")
    gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True)
    assert gateway.run_once(approval["run_id"], "completed")["output_text"] == "Done."


def test_a_cancel_waits_for_no_child_while_another_awaits_approval(gateway, provider):
    key, release = spawner(gateway, "contain-injection"), threading.Event()
    slow = [calls("add_task", {"title": "x"}), lambda _: release.wait(100)]
    cast(provider, parent=[turn("", spawn("a"), spawn("b"))], a=[calls("delete_task", {"id": 1})], b=slow)
    run_id = in_background(gateway, key, "parent")
    eventually(lambda: len(requests_of(provider, "b")) == 2)
    gateway.post(f"/v1/runs/{run_id}/cancel", key)
    gateway.run_once(run_id, "cancelled")
    release.set()
    assert (len(requests_of(provider, "b")), gateway.pending(key)) == (2, [])
