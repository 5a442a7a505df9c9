"""The built-in tools that wait."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.clients import (
    BrowserAgent,
    assistant,
    chat,
    events,
    function,
    in_background,
    result,
    user,
)
from tests.support.fixtures import on_both_stores, patient
from tests.support.providers.provider import call, calls, error, turn
from tests.support.servers import eventually


def signal(gateway, key, run_id, name, body):
    headers = {"authorization": f"Bearer {key}"}
    return gateway.http.post(f"/v1/runs/{run_id}/signals/{name}", content=body, headers=headers)


def test_a_built_in_tool_is_granted_only_by_its_name(gateway):
    def built_in(credential):
        names = {tool["name"] for tool in gateway.get("/v1/tools", credential).json()["data"]}
        return names & {"ask_user", "wait_for_signal", "sleep"}

    by_glob, by_name = (gateway.key(tools=tools, can_mint=True) for tools in (["*"], ["sleep"]))
    assert built_in(by_glob) == built_in(gateway.token(by_glob, user="ada", tools=["sleep"])) == set()
    assert built_in(by_name) == built_in(gateway.token(by_name, user="ada")) == {"sleep"}


@on_both_stores
def test_a_plain_chat_client_answers_a_question_with_its_next_message(gateway, patient_key, provider, api):
    provider.will(
        calls("ask_user", {"question": "Which one?"}),
        calls("ask_user", {"question": "Really?"}),
        calls("delete_task", {"id": 22}),
        turn("Deleted."),
        turn("Task 22."),
    )
    agent = BrowserAgent(gateway, patient_key)
    assert agent.run("Delete a task.").endswith("The assistant asks: Which one?")
    assert agent.run("The second.").endswith("The assistant asks: Really?")
    assert agent.run("Yes.") == "Deleted."
    assert len({reply.run_id for reply in agent.replies}) == 1
    answers = [{"answer": each, "from": "user"} for each in ("The second.", "Yes.")]
    assert list(map(json.loads, provider.results()[:2])) == answers

    agent.run("Which did you delete?")
    roles = [message["role"] for message in provider.last["messages"]]
    assert roles == ["user", *["assistant", "tool"] * 3, "assistant", "user"]
    assert api.saw("DELETE") == ["/tasks/22"]


def test_a_repeated_answer_repeats_no_write(gateway, patient_key, provider, api):
    provider.will(calls("ask_user", {"question": "What?"}), calls("add_task", {"title": "Milk"}), error(500))
    provider.otherwise = turn("Added.")
    answered = [user("Add one."), assistant(chat(gateway, patient_key, "Add one.").text), user("Milk.")]
    assert chat(gateway, patient_key, answered, stream=False).status == 502
    assert (chat(gateway, patient_key, answered, stream=False).text, api.saw("POST")) == (
        "Added.",
        ["/tasks"],
    )


def test_only_its_user_answers_a_question(gateway, patient_key, key, provider):
    provider.will(calls("ask_user", {"question": "What?"}), turn("Who are you?"), turn("Thanks."))
    asked = chat(gateway, patient_key, "Go.")
    assert chat(gateway, key, [user("Go."), assistant(asked.text), user("Mine.")]).run_id != asked.run_id
    assert signal(gateway, key, asked.run_id, "answer", '"Mine."').status_code == 404
    [wait] = gateway.run(asked.run_id)["waits"]
    assert (wait["kind"], wait["question"], wait["signal"]) == ("question", "What?", "answer")
    assert signal(gateway, patient_key, asked.run_id, "answer", '"This."').status_code == 202
    assert gateway.run_once(asked.run_id, "completed")["output_text"] == "Thanks."


@on_both_stores
def test_a_signal_reaches_a_run_after_a_restart_and_says_who_sent_it(own_gateway, provider):
    gateway = own_gateway(approvals={"hold": 0})
    key = gateway.key(tools=["wait_for_signal"], user_id="ada")
    provider.will(calls("wait_for_signal", {"name": "paid"}), turn("Shipped."))
    reply = chat(gateway, key, "Ship it once it is paid.")
    assert reply.text.endswith("Waiting for the signal `paid`.")
    gateway.kill()
    assert gateway.cli("runs", "signal", reply.run_id, "paid", '{"amount": 5}').stdout == "Sent.\n"
    gateway.start().run_once(reply.run_id, "completed")
    assert json.loads(provider.results()[0]) == {"from": "operator", "data": {"amount": 5}}
    assert signal(gateway, key, reply.run_id, "paid", "1").json()["error"]["code"] == "run_ended"


def test_an_early_signal_is_kept_and_taken_once(gateway, patient_key, provider):
    waits = [call("wait_for_signal", {"name": "b", "timeout_seconds": 0.5}) for _ in range(2)]
    provider.will(calls("wait_for_signal", {"name": "a"}), turn("", *waits), turn("Done."))
    run_id = in_background(gateway, patient_key)
    assert [signal(gateway, patient_key, run_id, "b", each).status_code for each in "12"] == [202, 409]
    signal(gateway, patient_key, run_id, "a", "")
    gateway.run_once(run_id, "completed")
    first, *rest = provider.results()
    assert json.loads(first) == {"from": "user", "data": None}
    assert sorted(rest) == ['{"error":"The signal did not come in time."}', '{"from":"user","data":1}']


@pytest.mark.parametrize(
    ("name", "body", "status"),
    [("a b", "1", 400), ("a", "{", 400), ("a", f'"{"x" * 70_000}"', 413)],
    ids=["name", "JSON", "size"],
)
def test_a_bad_signal_is_refused(gateway, patient_key, provider, name, body, status):
    provider.will(calls("wait_for_signal", {"name": "a"}))
    run_id = gateway.run_once(in_background(gateway, patient_key), "waiting")["id"]
    assert signal(gateway, patient_key, run_id, name, body).status_code == status


def test_a_sleep_within_the_hold_is_part_of_one_reply(gateway, patient_key, provider):
    provider.will(calls("sleep", {"seconds": 0.3}), calls("sleep", {"seconds": 10**9}), turn("Awake."))
    reply = chat(gateway, patient_key, "Nap.")
    assert (reply.text, gateway.run(reply.run_id)["duration_ms"] >= 300) == ("Awake.", True)
    assert "greater than the maximum of 86400" in provider.results()[1]


def test_waits_are_capped_and_expire(own_gateway, provider):
    gateway = own_gateway(limits={"open_waits": 1}, approvals={"expires": 3})
    key = gateway.key(tools=["ask_user"], user_id="ada")
    provider.will(calls("ask_user", {"question": "One?"}), calls("ask_user", {"question": "Two?"}))
    provider.otherwise = turn("Never mind.")
    first, second = chat(gateway, key, "One."), chat(gateway, key, "Two.")
    assert "limits.open_waits" in gateway.run(second.run_id)["tool_calls"][0]["result"]
    assert "did not answer in time" in gateway.run_once(first.run_id, "completed")["tool_calls"][0]["result"]


def test_the_same_words_after_a_delivered_question_and_answer_begin_a_new_run(gateway, provider, api):
    key = patient(gateway)
    ask = calls("ask_user", {"question": "Which one?"})
    provider.will(ask, calls("delete_task", {"id": 22}), turn("Deleted."), ask)
    agent = BrowserAgent(gateway, key)
    agent.run("Delete a task.")
    assert agent.run("The second.") == "Deleted."
    assert BrowserAgent(gateway, key).run("Delete a task.").endswith("Which one?")


def test_an_answer_counts_after_another_wait_of_its_round_has_ended(gateway, provider):
    key = patient(gateway)
    provider.will(turn("", call("ask_user", {"question": "Which?"}), call("sleep", {"seconds": 0.3})))
    provider.otherwise = turn("Fine.")
    asked = chat(gateway, key, "Go.")
    eventually(lambda: len(gateway.run(asked.run_id)["waits"]) == 1)
    assert chat(gateway, key, [user("Go."), assistant(asked.text), user("That.")]).run_id == asked.run_id


def test_a_clients_result_is_not_lost_to_a_signal_sent_beside_it(own_gateway, provider):
    gateway = own_gateway(approvals={"hold": 1})
    key, tools = patient(gateway), [function("pick")]
    provider.otherwise = lambda exchange: (
        turn("Got it.") if exchange.received.json["messages"][-1]["role"] == "tool" else calls("pick")
    )(exchange)
    for number in range(40):
        handed = chat(gateway, key, f"Go {number}.", tools=tools)
        answered = [user(f"Go {number}."), handed.message, result(handed.calls[0], "x")]
        with ThreadPoolExecutor() as pool:
            pool.submit(gateway.post, f"/v1/runs/{handed.run_id}/signals/note", key)
            time.sleep(number % 10 / 2000)
            reply = chat(gateway, key, answered, tools=tools)
        assert (reply.status, reply.finish, reply.text) == (200, "stop", "Got it."), number


def test_a_runs_messages_last_as_long_as_its_waits(own_gateway, provider):
    gateway = own_gateway(runs={"lease": 1, "retention": "2s"}, approvals={"expires": 1})
    provider.will(*[calls("sleep", {"seconds": 1})] * 3, turn("Awake."))
    key = patient(gateway)
    last = list(events(gateway, key, in_background(gateway, key)))[-1]
    assert (last["status"], last["error"]) == ("completed", None)
