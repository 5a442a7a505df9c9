import queue
import threading
from concurrent.futures import ThreadPoolExecutor

from tests.support.clients import (
    APPROVED,
    chat,
    in_background,
    result,
    stubs,
    user,
)
from tests.support.fixtures import on_both_stores
from tests.support.providers.provider import call, calls, error, stream, text, turn
from tests.support.servers import eventually


def cancel(gateway, key, run_id):
    return gateway.post(f"/v1/runs/{run_id}/cancel", key)


@on_both_stores
def test_another_replica_cancels_a_model_call_and_the_clients_retry_does_not_revive_it(own_gateway, provider):
    here, there = own_gateway(), own_gateway()
    key, closed = here.key(tools=["*"], user_id="ada"), queue.Queue()
    provider.will(stream(text("Half"), lambda exchange: closed.put(exchange.peer_leaves())), turn("Anew."))
    reply = chat(here, key, "Hi", on_text=lambda reply: reply.error or cancel(there, key, reply.run_id))
    assert (reply.error["code"], reply.cut, closed.get(timeout=20)) == ("run_cancelled", True, True)
    assert there.run(reply.run_id)["status"] == "cancelled"
    assert (chat(there, key, "Hi").status, chat(there, key, "Hi").text) == (410, "Anew.")


@on_both_stores
def test_a_write_under_way_keeps_its_outcome_and_the_next_never_starts(gateway, open_key, provider, api):
    may_finish = threading.Event()
    api.handlers["POST"] = lambda exchange: may_finish.wait(20) and exchange.reply({"id": 1})
    provider.will(turn("", call("add_task", {"title": "Milk"}), call("delete_task", {"id": 22})))
    run_id = in_background(gateway, open_key)
    eventually(lambda: api.saw("POST"))
    assert cancel(gateway, open_key, run_id).status_code == 202
    may_finish.set()
    run = gateway.run_once(run_id, "cancelled")
    assert ([each["status"] for each in run["tool_calls"]], api.saw("DELETE")) == (
        ["executed", "rejected"],
        [],
    )
    assert {"run_cancelled", "function_executed"} <= {each["type"] for each in gateway.audit(run_id=run_id)}


def test_cancelling_withdraws_an_approval_for_good(gateway, key, open_key, provider, api):
    provider.will(calls("delete_task", {"id": 22}))
    tools = stubs(gateway, key)
    reply = chat(gateway, key, "Delete.", tools=tools)
    [approval] = gateway.pending(key)
    assert cancel(gateway, open_key, reply.run_id).status_code == 404
    assert gateway.cli("runs", "cancel", reply.run_id, "--url", gateway.url).returncode == 0
    gateway.run_once(reply.run_id, "cancelled")
    assert gateway.post(f"/v1/approvals/{approval['id']}", key, approve=True).status_code == 409
    answered = [user("Delete."), reply.message, result(reply.calls[0], APPROVED)]
    assert (chat(gateway, key, answered, tools=tools).status, api.requests) == (410, [])


def test_cancelling_what_has_ended_changes_nothing(gateway, key, provider):
    provider.will(turn("Hello."))
    assert cancel(gateway, key, chat(gateway, key, "Hi").run_id).json()["status"] == "completed"


@on_both_stores
def test_approve_and_reject_racing_on_two_replicas_give_one_outcome(own_gateway, provider, api):
    replicas = own_gateway(), own_gateway()
    key, approved = replicas[0].key(tools=["*"], user_id="ada"), []
    for number in range(1, 9):
        provider.will(calls("delete_task", {"id": number}), turn("Over."))
        run = replicas[0].run_once(in_background(replicas[0], key, f"Delete {number}."), "waiting")
        route = f"/v1/approvals/{run['waits'][0]['approval_id']}"
        with ThreadPoolExecutor() as pool:
            votes = [number % 2 == 0, number % 2 == 1]
            tries = [pool.submit(each.post, route, key, approve=votes.pop()) for each in replicas]
        [winner] = [each.result().json() for each in tries if each.result().status_code == 200]
        assert sorted(each.result().status_code for each in tries) == [200, 409]
        approved += [f"/tasks/{number}"] if winner["status"] == "approved" else []
        replicas[1].run_once(run["id"], "completed")
    assert api.saw("DELETE") == approved


def test_an_approval_given_after_a_full_restart_runs_once(own_gateway, own_redis, provider, api):
    gateway = own_gateway(store=own_redis.url)
    key = gateway.key(tools=["*"], user_id="ada")
    provider.will(calls("delete_task", {"id": 22}), turn("Deleted."))
    run = gateway.run_once(in_background(gateway, key), "waiting")
    gateway.kill()
    own_redis.restart()
    gateway.start().post(f"/v1/approvals/{run['waits'][0]['approval_id']}", key, approve=True)
    assert (gateway.run_once(run["id"], "completed")["output_text"], api.saw("DELETE")) == (
        "Deleted.",
        ["/tasks/22"],
    )


def test_cancel_holds_for_a_run_whose_client_has_just_left(gateway, open_key, provider, api):
    provider.will(
        calls("add_task", {"title": "Milk"}),
        stream(text("Next"), lambda exchange: exchange.peer_leaves()),
        calls("delete_task", {"id": 22}),
        turn("Done."),
    )
    seen = []

    def leave(reply):
        seen.append(reply.run_id)
        raise InterruptedError

    try:
        chat(gateway, open_key, "Tidy up.", on_text=leave)
    except InterruptedError:
        gateway.run_once(seen[0], "cancelled")
    assert gateway.post(f"/v1/runs/{seen[0]}/cancel", open_key).status_code == 200
    again = chat(gateway, open_key, "Tidy up.")
    assert (again.status, api.saw("DELETE")) == (410, [])


def test_cancel_holds_for_a_failed_run(gateway, open_key, provider, api):
    provider.will(error(400), calls("delete_task", {"id": 22}), turn("Done."))
    named = {"idempotency-key": "one"}
    run_id = chat(gateway, open_key, "Delete.", headers=named).run_id
    assert gateway.post(f"/v1/runs/{run_id}/cancel", open_key).status_code == 200
    chat(gateway, open_key, "Delete.", headers=named)
    assert api.saw("DELETE") == []


def test_cancelling_every_run_that_shares_an_approval_withdraws_it(gateway, key, provider):
    provider.otherwise = calls("delete_task", {"id": 22})
    runs = [gateway.run_once(in_background(gateway, key, words), "waiting") for words in ("One.", "Two.")]
    for run in runs:
        gateway.post(f"/v1/runs/{run['id']}/cancel", key)
        gateway.run_once(run["id"], "cancelled")
    assert gateway.pending(key) == []
