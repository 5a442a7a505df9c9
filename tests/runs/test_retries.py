"""Repeated requests, and processes that die, repeat no work."""

import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support.clients import (
    APPROVED,
    BrowserAgent,
    chat,
    function,
    open_request,
    read_until,
    result,
    stubs,
    user,
)
from tests.support.fixtures import on_both_stores
from tests.support.providers.provider import DONE, call, calls, chunk, error, stream, text, turn
from tests.support.servers import eventually

ADD = calls("add_task", {"title": "Milk"})


def held_back(release, answer):
    return lambda exchange: release.wait(20) and answer(exchange)


@on_both_stores
def test_identical_requests_follow_the_unfinished_run(gateway, open_key, provider, api):
    release, following = threading.Event(), threading.Barrier(5, timeout=20)
    provider.will(turn("Adding.", call("add_task", {"title": "Milk"})), held_back(release, turn("Added.")))

    def on_text(reply):
        if not release.is_set():
            following.wait()
            release.wait(20)

    with ThreadPoolExecutor(4) as pool:
        replies = [pool.submit(chat, gateway, open_key, "Add milk.", on_text=on_text) for _ in range(4)]
        following.wait()
        release.set()
        assert [reply.result().text for reply in replies] == ["Adding.\n\nAdded."] * 4
    assert (api.saw("POST"), len(provider.requests)) == (["/tasks"], 2)


def test_the_same_request_after_its_reply_is_a_new_wish(gateway, open_key, provider, api):
    provider.will(ADD, turn("Added."), ADD, turn("Added again."))
    assert [chat(gateway, open_key, "Add milk.").text for _ in range(2)] == ["Added.", "Added again."]
    assert len(api.saw("POST")) == 2


@on_both_stores
def test_a_write_outlives_its_client_and_the_retry_gets_the_answer(gateway, open_key, provider, api):
    release = threading.Event()
    api.handlers["POST"] = held_back(release, lambda exchange: exchange.reply("stored"))
    provider.will(ADD, turn("Added."))
    with open_request(gateway, open_key, "Add milk.") as connection:
        run_id = read_until(connection, b"data:").partition(b"run-id: ")[2][:28].decode()
        eventually(lambda: api.requests)
    eventually(lambda: run_id in gateway.log)
    release.set()
    assert gateway.run_once(run_id, "cancelled")["tool_calls"][0]["status"] == "executed"
    assert len(provider.requests) == 1

    reply = chat(gateway, open_key, "Add milk.")
    assert (reply.text, reply.run_id, api.saw("POST")) == ("Added.", run_id, ["/tasks"])


@pytest.mark.parametrize("status", [429, 500, 503])
def test_after_a_write_no_failure_invites_a_retry(gateway, open_key, provider, api, status):
    provider.will(ADD, error(status, headers={"retry-after": "0"}))
    client = openai.OpenAI(base_url=gateway.url, api_key=open_key, max_retries=3)
    with pytest.raises(openai.InternalServerError, match="already started a write") as failure:
        client.chat.completions.create(model="chat", messages=[user("Add milk.")])
    assert (failure.value.status_code, failure.value.response.headers["x-should-retry"]) == (502, "false")
    assert (api.saw("POST"), len(provider.requests)) == (["/tasks"], 2)


@on_both_stores
def test_a_stream_cut_after_a_write_is_finished_by_the_retry(gateway, open_key, provider, api):
    provider.will(turn("Adding.", call("add_task", {"title": "Milk"})), stream(text("Half a"), end=False))
    provider.will(turn("Added."))
    agent = BrowserAgent(gateway, open_key)
    assert agent.run("Add milk.") == "Adding.\n\nAdded."
    assert [reply.cut for reply in agent.replies] == [True, False]
    assert api.saw("POST") == ["/tasks"]


def test_a_continuation_that_met_a_rate_limit_can_be_sent_again(gateway, key, provider):
    provider.will(calls("beep"), error(429), turn("Finished."))
    reply = chat(gateway, key, "Beep.", tools=[function("beep")])
    messages = [user("Beep."), reply.message, result(reply.calls[0], "beeped")]
    replies = [chat(gateway, key, messages) for _ in range(3)]
    assert [(each.status, each.text) for each in replies] == [
        (429, ""),
        (200, "Finished."),
        (200, "Finished."),
    ]


def test_a_lost_hand_over_is_replayed_with_the_same_ids(gateway, key, provider):
    provider.will(calls("beep"))
    first, second = (chat(gateway, key, "Beep.", tools=[function("beep")]) for _ in range(2))
    assert first.calls == second.calls != []


@on_both_stores
def test_a_write_cut_off_by_a_crash_is_unknown_and_not_repeated(own_gateway, provider, api):
    gateway = own_gateway(runs={"lease": 1})
    key = gateway.key(tools=["*"], user_id="ada", policy="open")
    api.handlers["POST"] = lambda exchange: exchange.peer_leaves()
    provider.will(ADD, turn("I can't tell."))
    with open_request(gateway, key, "Add milk."):
        eventually(lambda: api.requests)
        gateway.kill()
    gateway.start()

    assert chat(gateway, key, "Add milk.").text == "I can't tell."
    assert "may or may not have taken effect" in provider.results()[0]
    assert (len(gateway.audit(type="function_outcome_unknown")), api.saw("POST")) == (1, ["/tasks"])


@on_both_stores
def test_a_run_that_outlasts_its_lease_keeps_it(own_gateway, provider):
    gateway, _ = own_gateway(runs={"lease": 1.5}), own_gateway(runs={"lease": 1.5})
    provider.will(
        stream(text("Slow"), lambda _: threading.Event().wait(3), text("ly."), chunk(finish="stop"), DONE)
    )
    assert chat(gateway, gateway.key(tools=["*"]), "Hi").text == "Slowly."


def test_a_failed_continuation_can_be_corrected(gateway, key, provider):
    def answer(exchange):
        too_long = len(exchange.received.body) > 50_000
        (error(400, "Too long.", code="context_length_exceeded") if too_long else turn("Read."))(exchange)

    provider.will(calls("read_page"))
    provider.otherwise = answer
    tools = [function("read_page")]
    reply = chat(gateway, key, "Read it.", tools=tools)
    before = [user("Read it."), reply.message]
    assert chat(gateway, key, [*before, result(reply.calls[0], "x" * 60_000)], tools=tools).status == 400
    second = chat(gateway, key, [*before, result(reply.calls[0], "shorter")], tools=tools)
    assert (second.status, second.text) == (200, "Read.")


def test_a_fork_that_answers_a_call_first_does_not_take_over_the_conversation(gateway, key, provider):
    tools = [function("spawn"), function("wait")]
    provider.will(calls("list_tasks"), calls("spawn"), turn("From the fork."), calls("wait"), turn("Done."))
    first = chat(gateway, key, "Delegate.", tools=tools)
    shared = [user("Delegate."), first.message]
    fork = [*shared, result(first.calls[0], "aborted"), user("You are the fork.")]
    assert chat(gateway, key, fork, tools=tools).text == "From the fork."

    def seen():
        return [message.get("content") or message["role"] for message in provider.last["messages"]]

    listed = seen()[:3]  # The hidden round, which both share.
    original = [*shared, result(first.calls[0], "spawned")]
    second = chat(gateway, key, original, tools=tools)
    assert [each["function"]["name"] for each in second.calls] == ["wait"]
    assert seen() == [*listed, "assistant", "spawned"]

    original += [second.message, result(second.calls[0], "waited")]
    assert chat(gateway, key, original, tools=tools).text == "Done."
    assert seen() == [*listed, "assistant", "spawned", "assistant", "waited"]
    # The fork's own retry still finds its reply.
    assert chat(gateway, key, fork, tools=tools).text == "From the fork."


def test_a_failed_continuation_can_go_to_another_model(gateway, key, provider):
    provider.will(calls("beep"), error(503), turn("Finished."))
    reply = chat(gateway, key, "Beep.", tools=[function("beep")])
    messages = [user("Beep."), reply.message, result(reply.calls[0], "beeped")]
    assert chat(gateway, key, messages).status == 503
    second = chat(gateway, key, messages, model="any/other")
    assert (second.chunks[0]["model"], provider.last["model"]) == ("any/other", "other")


def test_no_dialog_opens_for_a_call_that_has_already_run(gateway, key, provider, api):
    tools = stubs(gateway, key)
    provider.will(calls("delete_task", {"id": 22}), error(500))
    provider.otherwise = turn("Deleted.")
    reply = chat(gateway, key, "Delete it.", tools=tools)
    answered = [user("Delete it."), reply.message, result(reply.calls[0], APPROVED)]
    assert (chat(gateway, key, answered, tools=tools).status, api.saw("DELETE")) == (502, ["/tasks/22"])
    assert chat(gateway, key, "Delete it.", tools=tools).calls != reply.calls
