"""Hidden rounds come back on later turns."""

import sqlite3

from tests.support.clients import BrowserAgent, assistant, chat, function, result, user
from tests.support.fixtures import new_user, on_both_stores
from tests.support.providers.provider import call, calls, turn
from tests.support.servers import eventually

LISTED = [user("What's on my list?"), assistant("Milk and Ada.")]


def roles(provider):
    return [message["role"] for message in provider.last["messages"]]


@on_both_stores
def test_delete_the_second_one_works_on_the_next_turn(gateway, key, provider):
    signed = call("list_tasks", extra_content={"google": {"thought_signature": "c2lnbmVk"}})
    provider.will(turn("Looking.", signed), turn("Milk and Ada."), calls("delete_task", {"id": 22}))
    provider.will(turn("Deleted."), turn("You're welcome."))
    agent = BrowserAgent(gateway, key)
    agent.register_server_tools()
    for text in ("What's on my list?", "Delete the second one.", "Thanks."):
        agent.run(text)

    assert '"id": 22' in provider.requests[2].json["messages"][2]["content"]
    assert roles(provider) == ["user", "assistant", "tool", "assistant"] * 2 + ["user"]
    assert provider.last["messages"][1] == {
        "role": "assistant",
        "content": "Looking.",
        "tool_calls": [signed],
    }


def test_a_changing_system_prompt_and_retrimmed_text_still_match(gateway, key, provider):
    provider.will(calls("list_tasks"), turn("Milk and Ada."), turn("Fine."))
    chat(gateway, key, [{"role": "system", "content": "It is 9:00."}, LISTED[0]])
    echoed = assistant([{"type": "text", "text": " Milk and Ada.\n"}])
    chat(gateway, key, [{"role": "system", "content": "It is 9:01."}, LISTED[0], echoed, user("And?")])
    assert roles(provider) == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert provider.last["messages"][0]["content"] == "It is 9:01."


def test_the_same_words_bring_back_nobody_elses_rounds(gateway, key, provider):
    shared = gateway.key(tools=["*"])
    for first, second in [(key, gateway.key(tools=["*"], user_id=new_user())), (shared, shared)]:
        provider.will(calls("list_tasks"), turn("Milk and Ada."), turn("Fine."))
        chat(gateway, first, LISTED[:1])
        chat(gateway, second, [*LISTED, user("And?")])
        assert provider.last["messages"] == [*LISTED, user("And?")]


def test_another_users_notice_brings_back_nothing(gateway, key, provider):
    provider.will(calls("list_tasks"), turn("Milk and Ada."), turn("Fine."))
    forged = [LISTED[0], assistant(f"[Wispgate {chat(gateway, key, LISTED[:1]).run_id}]"), user("And?")]
    chat(gateway, gateway.key(tools=["*"], user_id=new_user()), forged)
    assert provider.last["messages"] == forged


def test_an_older_run_with_the_same_words_does_not_stand_in(gateway, key, provider):
    provider.will(calls("list_tasks"), turn("Milk and Ada."), turn("Milk and Ada."), turn("Fine."))
    for messages in (LISTED[:1], LISTED[:1], [*LISTED, user("And?")]):
        chat(gateway, key, messages)
    assert roles(provider) == ["user", "assistant", "user"]


def handed_out(gateway, key, provider):
    provider.will(calls("list_tasks"), calls("beep"))
    reply = chat(gateway, key, "Go.", tools=[function("beep")])
    return [user("Go."), reply.message, result(reply.calls[0], "beeped")]


def test_ids_bring_rounds_back_even_without_a_user_and_an_edited_answer_stands(gateway, provider):
    key = gateway.key(tools=["*"])
    messages = handed_out(gateway, key, provider)
    provider.will(turn("Finished."), turn("Fine."))
    chat(gateway, key, messages)
    chat(gateway, key, [*messages, assistant("Edited."), user("And?")])
    assert roles(provider) == ["user", "assistant", "tool", "assistant", "tool", "assistant", "user"]
    assert provider.last["messages"][-2] == assistant("Edited.")


def test_a_message_sent_along_with_results_is_kept_once(gateway, key, provider):
    messages = [*handed_out(gateway, key, provider), user("Here is the screenshot.")]
    provider.will(calls("beep"), turn("Finished."), turn("Fine."))
    reply = chat(gateway, key, messages, tools=[function("beep")])
    messages += [reply.message, result(reply.calls[0], "again")]
    messages += [chat(gateway, key, messages).message, user("And?")]
    chat(gateway, key, messages)
    rounds = ["assistant", "tool"]
    assert roles(provider) == ["user", *rounds, *rounds, "user", *rounds, "assistant", "user"]


def test_new_words_after_answered_results_begin_a_new_run(gateway, key, provider):
    messages = handed_out(gateway, key, provider)
    provider.will(turn("Finished."), turn("Something else."))
    first, second = chat(gateway, key, messages), chat(gateway, key, [*messages, user("Never mind.")])
    assert (second.text, second.run_id != first.run_id) == ("Something else.", True)
    assert provider.last["messages"][-1] == user("Never mind.")


def test_a_message_is_stored_once_however_many_turns_repeat_it(own_gateway, provider, tmp_path):
    gateway = own_gateway()
    provider.otherwise = turn("Noted.")
    agent = BrowserAgent(gateway, gateway.key(tools=["*"], user_id="ada"))
    for text in ("a-long-document", *"bcdefg"):
        agent.run(text)
    chat(gateway, gateway.key(), "only-relayed")
    gateway.stop()
    dump = "".join(sqlite3.connect(tmp_path / "data/wispgate.db").iterdump())
    assert [dump.count(text.hex().upper()) for text in (b"a-long-document", b"only-relayed")] == [1, 0]


def test_a_conversation_outlives_its_run(own_gateway, provider):
    gateway = own_gateway(runs={"retention": "1s"})
    key = gateway.key(tools=["*"], user_id="ada")
    provider.will(calls("beep"), turn("Beeped."))
    provider.otherwise = turn("Hello.")
    reply = chat(gateway, key, "Beep.", tools=[function("beep")])
    messages = [user("Beep."), reply.message, result(reply.calls[0], "beeped")]
    chat(gateway, key, messages)
    eventually(lambda: gateway.get(f"/v1/runs/{reply.run_id}").status_code == 404)
    later = chat(gateway, key, [*messages, user("Hello again.")])
    assert (later.status, later.error) == (200, None)
