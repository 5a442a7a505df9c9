"""Background runs, their events, and `Idempotency-Key`."""

import re
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice

import httpx
import pytest

from tests.support.clients import (
    chat,
    events,
    function,
    in_background,
    open_request,
    read_until,
    result,
    user,
)
from tests.support.fixtures import new_user, on_both_stores, patient
from tests.support.providers.provider import DONE, calls, chunk, stream, text, turn
from tests.support.servers import eventually

WORDS = [f"word{number} " for number in range(12)]


def slowly(words):
    return [piece for word in words for piece in (text(word), lambda _: time.sleep(0.1))]


def run_id_in(response):
    return response.split(b"x-wispgate-run-id: ")[1][:28].decode()


def text_in(told):
    """As a client puts it together."""
    rounds = [""]
    for event in told:
        if event["type"] == "round":
            rounds.append("")
        rounds[-1] = "" if event.get("restarts_round") else rounds[-1] + event.get("text", "")
    return "".join(rounds)


def test_a_background_run_goes_on_when_its_client_leaves(gateway, provider):
    key, has_left = gateway.key(), threading.Event()
    provider.will(
        stream(text("Start"), lambda _: has_left.wait(20), *slowly([" and end."]), chunk(finish="stop"), DONE)
    )
    with open_request(gateway, key, background=True) as connection:
        run_id = run_id_in(read_until(connection, b"Start"))
    has_left.set()
    assert gateway.run_once(run_id, "completed")["output_text"] == "Start and end."
    assert "background" not in provider.last


@on_both_stores
def test_events_resume_on_any_replica_with_nothing_lost_or_doubled(own_gateway, provider):
    replicas = own_gateway(), own_gateway()
    key = replicas[0].key(tools=["*"])
    provider.will(calls("list_tasks"), stream(*slowly(WORDS), chunk(finish="stop"), DONE))
    with open_request(replicas[0], key, background=True) as connection:
        run_id = run_id_in(read_until(connection, b"\r\n\r\n"))
    told = []
    while not told or told[-1]["type"] != "ended":
        told += islice(events(replicas[len(told) // 3 % 2], key, run_id, told and told[-1]["event_id"]), 3)
    assert told == list(events(replicas[1], key, run_id))
    assert text_in(told) == told[-1]["output_text"] == "".join(WORDS)
    assert [event["status"] for event in told if event["type"] == "tool_call"] == ["started", "executed"]

    def status(last):
        headers = {"authorization": f"Bearer {key}", "last-event-id": str(last)}
        return replicas[0].http.get(f"/v1/runs/{run_id}/events", headers=headers).status_code

    assert [status(each) for each in (told[-1]["event_id"], 9999, -1, "x")] == [204, 400, 400, 400]
    assert replicas[0].get(f"/v1/runs/{run_id}/events", replicas[0].key()).status_code == 404


@on_both_stores
def test_events_survive_the_death_of_the_runs_owner(own_gateway, provider):
    owner = own_gateway(runs={"lease": 1})
    other, key = own_gateway(runs={"lease": 1}), owner.key()
    provider.will(stream(*slowly(WORDS * 9)), turn("Said again, whole."))
    with open_request(owner, key, background=True) as connection:
        run_id, told = run_id_in(read_until(connection, b"word0")), []
    with suppress(httpx.TransportError):
        for event in events(owner, key, run_id):
            told.append(event)
            if event["type"] == "delta":
                owner.process.kill()
    told += events(other, key, run_id, told[-1]["event_id"])
    assert text_in(told) == "Said again, whole."
    assert told == list(events(other, key, run_id))


def test_a_follower_is_dropped_when_its_key_is_blocked(gateway, patient_key, provider):
    provider.will(calls("wait_for_signal", {"name": "go"}))
    run_id = gateway.run_once(in_background(gateway, patient_key), "waiting")["id"]
    following = events(gateway, patient_key, run_id)
    next(event for event in following if event["type"] == "waiting")
    gateway.post("/key/block", key=patient_key)
    gateway.post(f"/v1/runs/{run_id}/signals/go")
    assert next(following)["error"]["code"] == "blocked_api_key"
    with pytest.raises(httpx.TransportError):
        next(following)


@on_both_stores
def test_an_idempotency_key_makes_one_run_however_often_it_is_sent(gateway, open_key, provider, api):
    provider.will(calls("add_task", {"title": "Milk"}), turn("Added."), turn("Again."))

    def send(said="Add milk.", name="first"):
        return chat(gateway, open_key, said, headers={"idempotency-key": name})

    with ThreadPoolExecutor(8) as pool:
        replies = [*pool.map(lambda _: send(), range(8)), send()]
    assert len({(reply.run_id, reply.text) for reply in replies}) == 1
    assert (replies[0].text, api.saw("POST")) == ("Added.", ["/tasks"])
    assert (send("Add eggs.").status, send("Add eggs.").error["code"]) == (422, "idempotency_key_reused")
    assert send(name="second").text == "Again."


def test_an_idempotency_key_is_one_users_and_needs_no_tools(gateway, provider):
    provider.otherwise = turn("Hello.")
    keys, headers = [gateway.key(user_id=new_user()) for _ in range(2)], {"idempotency-key": "1"}
    assert len({chat(gateway, each, "Hi", headers=headers).run_id for each in keys * 2}) == 2
    assert len(provider.requests) == 2
    assert "16 to 255" in chat(gateway, gateway.key(), "Hi", headers=headers).error["message"]


def test_an_idempotency_key_holds_for_a_continuation(gateway, key, provider):
    provider.will(calls("beep"), turn("Beeped."))
    reply, headers = (
        chat(gateway, key, "Beep.", tools=[function("beep")]),
        {"idempotency-key": str(uuid.uuid4())},
    )
    answers = [[user("Beep."), reply.message, result(reply.calls[0], each)] for each in ("a", "a", "b")]
    assert [chat(gateway, key, each, headers=headers).status for each in answers] == [200, 200, 422]


@on_both_stores
def test_runs_are_listed_to_their_user_by_status(gateway, patient_key, key, provider):
    provider.will(turn("One."), calls("ask_user", {"question": "Two?"}), turn("Three."), turn("Four."))
    one, two, three = (chat(gateway, patient_key, said).run_id for said in "123")
    shared = gateway.key(tools=["*"])
    chat(gateway, shared, "4")

    def listed(credential, **query):
        page = gateway.get("/v1/runs", credential, **query).json()
        return [run["id"] for run in page["data"]], page["next"]

    first_page, more = listed(patient_key, limit=2)
    assert (first_page, listed(patient_key, limit=2, after=more)) == ([three, two], ([one], None))
    assert (listed(patient_key, status="waiting")[0], listed(patient_key, status="running")[0]) == ([two], [])
    assert listed(key) == listed(shared) == ([], None)


def test_the_same_words_after_a_background_run_was_followed_to_its_end(gateway, open_key, provider, api):
    provider.will(*[calls("add_task", {"title": "Milk"}), turn("Added.")] * 2)
    first = in_background(gateway, open_key, "Add milk.")
    assert list(events(gateway, open_key, first))[-1]["status"] == "completed"
    second = in_background(gateway, open_key, "Add milk.")
    gateway.run_once(second, "completed")
    assert second != first


def test_a_journal_outlives_a_slow_write(own_gateway, provider, api):
    gateway = own_gateway(runs={"lease": 1, "retention": "1s"})
    key = patient(gateway)
    api.handlers["POST"] = lambda exchange: threading.Event().wait(3.6) or exchange.reply({"id": 1})
    provider.will(calls("add_task", {"title": "Milk"}), calls("wait_for_signal", {"name": "go"}))
    run = gateway.run_once(in_background(gateway, key), "waiting")
    assert run["tool_calls"][0]["status"] == "executed"


def test_an_idempotency_key_holds_for_its_day_though_the_journal_has_gone(own_gateway, provider, api):
    gateway = own_gateway(runs={"retention": "1s"})
    key, named = patient(gateway), {"idempotency-key": "one"}
    provider.will(*[calls("add_task", {"title": "Milk"}), turn("Added.")])
    run_id = chat(gateway, key, "Add milk.", headers=named).run_id
    eventually(lambda: gateway.get(f"/v1/runs/{run_id}").status_code == 404)
    assert (chat(gateway, key, "Add milk.", headers=named).status, api.saw("POST")) == (410, ["/tasks"])


def test_deep_arguments_break_no_listing(gateway, provider):
    key, statuses = patient(gateway), {}
    for depth in range(960, 990, 2):
        provider.will(calls("list_tasks", '{"a":' + "[" * depth + "]" * depth + "}"), turn("No."))
        run_id = chat(gateway, key, f"Go {depth}.").run_id
        statuses[depth] = [
            gateway.get(p).status_code for p in ("/v1/runs?limit=1", f"/admin/runs/{run_id}/export")
        ]
    assert {depth: each for depth, each in statuses.items() if each != [200, 200]} == {}


def live(gateway, key, run_id, after=0):
    """The status of one request for `?live=true`, and each event's id and type."""
    headers = {"authorization": f"Bearer {key}", "last-event-id": str(after)}
    answer = gateway.http.get(f"/v1/runs/{run_id}/events?live=true", headers=headers)
    return answer.status_code, re.findall(
        r'^(?:id: (\d+)\n)?data: {"type":"(\w+)"', answer.text, re.MULTILINE
    )


@on_both_stores
def test_a_live_stream_ends_at_a_wait_and_goes_on_at_another_replica(own_gateway, provider):
    first, second = own_gateway(), own_gateway()
    key = patient(first)
    provider.will(calls("ask_user", {"question": "Which?"}), turn("That one."))
    body = {"model": "chat", "messages": [user("Hi")], "stream": True, "background": True}
    headers = {"authorization": f"Bearer {key}", "prefer": "respond-async"}
    begun = first.http.post("/v1/chat/completions", json=body, headers=headers)
    assert begun.status_code == 202
    run_id = begun.json()["id"]

    last, kind = live(second, key, run_id)[1][-1]
    assert (kind, live(first, key, run_id, last), provider.last["stream"]) == ("waiting", (204, []), True)
    first.post(f"/v1/runs/{run_id}/signals/answer", key).raise_for_status()
    told = eventually(lambda: live(second, key, run_id, last)[1])
    assert told[-1][1] == "ended" and {kind for number, kind in told if not number} == {"delta"}
