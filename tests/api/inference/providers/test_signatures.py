"""Signed reasoning goes back intact to the provider that signed it, and to no other."""

import pytest

from tests.api.inference.samples import BEEP, THOUGHT, each_api, stub_functions
from tests.support.clients import chat, function, result, user
from tests.support.fixtures import new_user
from tests.support.providers import messages_provider, responses_rules
from tests.support.providers.messages_rules import REDACTED
from tests.support.providers.provider import DONE, USAGE, call, chunk, signed_by_gemini, stream, turn, whole

SIGNED = [messages_provider.thinking(THOUGHT), REDACTED]
DETAIL = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}

shown_or_withheld = pytest.mark.parametrize(
    ("hidden", "streamed"), [(False, False), (False, True), (True, True)]
)


def thinks_and_calls(name, arguments=None):
    return messages_provider.turn("On it.", call(name, arguments), thought=THOUGHT, before=[REDACTED])


def forgetful_round_trip(gateway, key, model, **fields):
    """As Forgewisp goes about it: of a call, it echoes only the id, the name and the arguments."""
    fields |= {"model": model, "tools": [function(**BEEP)]}
    first = chat(gateway, key, "Beep.", **fields)
    assert first.calls, first.raw
    second = chat(gateway, key, [user("Beep."), first.message, result(first.calls[0], "ok")], **fields)
    assert second.text == "Done.", second.raw


def reasoning_items(gpt):
    items = [item for item in gpt.last["input"] if item.get("type") == "reasoning"]
    return [item["encrypted_content"] == responses_rules.encrypted(item["id"]) for item in items]


@each_api
def test_thinking_goes_back_in_a_hidden_round(connect, open_key, claude, speaks, streamed):
    claude.will(thinks_and_calls("list_tasks"), claude.turn("Two."))
    connect(speaks, claude, open_key, stream=streamed, effort="high").say("How many?")
    assert claude.last["messages"][1]["content"][:2] == SIGNED


@each_api
def test_encrypted_reasoning_goes_back_in_a_hidden_round(connect, open_key, gpt, speaks, streamed):
    gpt.will(gpt.turn("", call("list_tasks"), thought=THOUGHT), gpt.turn("Two."))
    connect(speaks, gpt, open_key, stream=streamed, effort="high").say("How many?")
    assert reasoning_items(gpt) == [True]


@shown_or_withheld
def test_thinking_survives_a_clients_call(gateway, connect, claude, speaks, streamed, hidden):
    claude.will(thinks_and_calls("beep"), claude.turn("Done."))
    key = gateway.key(hide_reasoning=hidden)
    client = connect(speaks, claude, key, stream=streamed, effort="high", functions=[BEEP])
    assert client.give(client.say("Beep."), "ok").text == "Done."
    assert (claude.last["messages"][1]["content"][:2], len(claude.seen.thoughts)) == (SIGNED, 2)


@shown_or_withheld
def test_encrypted_reasoning_survives_a_clients_call(gateway, connect, gpt, speaks, streamed, hidden):
    gpt.will(gpt.turn("", call("beep"), thought=THOUGHT), gpt.turn("Done."))
    key = gateway.key(hide_reasoning=hidden)
    client = connect(speaks, gpt, key, stream=streamed, effort="high", functions=[BEEP])
    assert (client.give(client.say("Beep."), "ok").text, reasoning_items(gpt)) == ("Done.", [True])


@each_api
def test_thinking_survives_a_confirmation(gateway, connect, key, claude, api, speaks):
    claude.will(thinks_and_calls("delete_task", {"id": 22}), claude.turn("Done."))
    stubs = {} if speaks == "responses" else {"functions": stub_functions(gateway, key)}
    client = connect(speaks, claude, key, stream=True, effort="high", **stubs)
    assert (client.decide(client.say("Delete it."), True).text, api.saw("DELETE")) == ("Done.", ["/tasks/22"])
    assert (claude.last["messages"][1]["content"][:2], len(claude.seen.thoughts)) == (SIGNED, 2)


@pytest.mark.parametrize("model", ["via-messages", "budgeted"])
def test_thinking_is_restored_for_a_client_that_drops_it(gateway, plain_key, claude, streamed, model):
    claude.will(thinks_and_calls("beep"), claude.turn("Done."))
    forgetful_round_trip(gateway, plain_key, model, stream=streamed, reasoning_effort="low")
    assert claude.last["messages"][1]["content"][:2] == SIGNED


def test_geminis_signature_is_restored_for_a_client_that_drops_it(gateway, either_key, provider, streamed):
    made = signed_by_gemini(call("beep", {"times": 2}))
    provider.will(turn("", made), turn("Done."))
    forgetful_round_trip(gateway, either_key, "gemini", stream=streamed)
    assert provider.last["messages"][1]["tool_calls"][0]["extra_content"] == made["extra_content"]


def test_deepseeks_reasoning_is_restored_for_a_client_that_drops_it(gateway, either_key, provider, streamed):
    provider.will(turn("", call("beep"), thought=THOUGHT), turn("Done."))
    forgetful_round_trip(gateway, either_key, "deepseek", stream=streamed)
    assert provider.last["messages"][1]["reasoning_content"] == THOUGHT


@pytest.mark.parametrize("speaks", ["messages", "responses", "unstored"])
def test_geminis_signature_survives_another_apis_client(connect, plain_key, provider, speaks, streamed):
    made = signed_by_gemini(call("beep"))
    provider.will(turn("", made), turn("Done."))
    client = connect(speaks, "gemini", plain_key, stream=streamed, functions=[BEEP])
    assert client.give(client.say("Beep."), "ok").text == "Done."
    assert provider.last["messages"][1]["tool_calls"][0]["extra_content"] == made["extra_content"]


def test_openrouters_details_are_joined_and_sent_back(gateway, either_key, provider, streamed):
    made, joined = call("beep"), DETAIL | {"text": "Let me see.", "signature": "c2ln"}
    pieces = [{"text": "Let me"}, {"text": " see."}, {"text": "", "signature": "c2ln"}]
    in_pieces = stream(
        *(chunk({"reasoning": piece["text"], "reasoning_details": [DETAIL | piece]}) for piece in pieces),
        *(chunk({"tool_calls": [made | {"index": 0}]}), chunk(finish="tool_calls", usage=USAGE), DONE),
    )
    message = {
        "role": "assistant",
        "reasoning": "Let me see.",
        "reasoning_details": [joined],
        "tool_calls": [made],
    }
    at_once = whole(message, "tool_calls")
    provider.will(lambda it: (in_pieces if it.received.json.get("stream") else at_once)(it), turn("Done."))
    forgetful_round_trip(gateway, either_key, "openrouter", stream=streamed, reasoning_effort="low")
    assert provider.last["messages"][1]["reasoning_details"] == [joined]


@pytest.mark.parametrize("upstream", ["messages", "responses"], indirect=True)
def test_a_conversation_can_move_to_a_provider_that_signed_none_of_it(
    gateway, connect, speaks, upstream, provider, claude, gpt
):
    """The fakes refuse a signature that is empty or another's."""
    other = gpt if upstream is claude else claude
    client = connect(speaks, provider, gateway.key(user_id=new_user()), effort="low", functions=[BEEP])
    provider.will(provider.turn("One.", thought="Unsigned."))
    other.will(other.turn("", call("beep"), thought="Foreign."), other.turn("Two.", thought="Foreign."))
    upstream.will(upstream.turn("Three."))
    client.say("Count.")
    client.give(client.say("Next.", model=f"via-{other.api}"), "ok", model=f"via-{other.api}")
    assert client.say("Next.", model=f"via-{upstream.api}").text == "Three."
    assert (upstream.seen.thoughts, upstream.seen.results) == ([], ["ok"])
    assert [each[1] for each in upstream.seen.said if each[0] == "assistant"] == ["One.", "Two."]
