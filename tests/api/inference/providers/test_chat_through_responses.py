"""What is ordinary in a chat request also works on a model that is reached through Responses."""

import pytest

from tests.support.providers.responses_items import items
from tests.support.providers.responses_rules import encrypted

HI = {"role": "user", "content": "Hi"}


def function(name):
    return {"type": "function", "function": {"name": name}}


@pytest.fixture
def chat(gateway, either_key, gpt):
    gpt.otherwise = gpt.turn("Hello.")

    def ask(*messages, **fields):
        request = {"model": "via-responses", "messages": messages or [HI], **fields}
        return gateway.post("/v1/chat/completions", either_key, **request).raise_for_status()

    return ask


def test_fields_for_openais_logs_are_dropped_and_named(chat, gpt):
    answer = chat(store=True, metadata={"page": "7"}, n=1, logprobs=False, top_logprobs=0)
    assert (answer.headers["x-wispgate-dropped"], gpt.last["store"]) == ("store, metadata", False)


def test_fields_that_both_apis_have_are_sent(chat, gpt):
    same = {"moderation": {"model": "omni-moderation-latest"}, "prompt_cache_options": {"mode": "explicit"}}
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}}
    chat({"role": "user", "content": [{"type": "text", "text": "Hi", **mark}]}, **same)
    assert gpt.last.items() >= same.items()
    assert gpt.last["input"][0]["content"] == [{"type": "input_text", "text": "Hi", **mark}]


def test_speakers_keep_their_names_and_empty_turns_go(chat, gpt):
    system = {"role": "system", "name": "rules", "content": "Be brief."}
    chat(system, HI | {"name": "ada"}, {"role": "assistant", "content": ""}, HI | {"name": "bob"})
    assert gpt.seen.said == [("system", "Be brief."), ("user", "ada: Hi"), ("user", "bob: Hi")]


def test_allowed_tools_are_translated(chat, gpt):
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [function("b")]}}
    chat(tools=[function("a"), function("b")], tool_choice=choice)
    allowed = [{"type": "function", "name": "b"}]
    assert gpt.last["tool_choice"] == {"type": "allowed_tools", "mode": "required", "tools": allowed}


def test_allowed_tools_are_translated_for_chat_too(gateway, plain_key, provider):
    provider.will(provider.turn("Hello."))
    tools = [{"type": "function", "name": name} for name in "ab"]
    choice = {"type": "allowed_tools", "mode": "auto", "tools": tools[1:]}
    gateway.post("/v1/responses", plain_key, model="via-chat", input="Hi", tools=tools, tool_choice=choice)
    assert provider.last["tool_choice"]["allowed_tools"] == {"mode": "auto", "tools": [function("b")]}


def test_reasoning_that_ran_into_the_cap_is_not_sent_back(gateway, plain_key, gpt):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": encrypted("rs_1")}
    gpt.will(items(thought, status="incomplete"), gpt.turn("Hello."))
    first = gateway.post("/v1/responses", plain_key, model="via-responses", input="Hi").json()
    gateway.post(
        "/v1/responses", plain_key, model="via-responses", input="Go on", previous_response_id=first["id"]
    )
    assert (gpt.seen.said, gpt.seen.thoughts) == ([("user", "Hi"), ("user", "Go on")], [])


def test_a_run_keeps_the_phase_but_not_reasoning_that_is_only_an_id(gateway, open_key, gpt):
    text = [{"type": "output_text", "text": "Looking.", "annotations": []}]
    gpt.will(
        items(
            {"type": "reasoning", "id": "rs_1", "summary": []},
            {"type": "message", "id": "msg_1", "role": "assistant", "phase": "commentary", "content": text},
            {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "list_tasks", "arguments": "{}"},
        ),
        gpt.turn("Two."),
    )
    gateway.post("/v1/chat/completions", open_key, model="via-responses", messages=[HI]).raise_for_status()
    _, said, made, _ = gpt.last["input"]
    assert (said["phase"], "id" in said, "id" in made) == ("commentary", False, False)
