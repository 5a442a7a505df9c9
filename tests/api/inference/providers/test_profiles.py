"""Each provider gets a request in the form that it takes. The fake applies that provider's rules."""

import json

import pytest

from tests.api.inference.samples import BEEP, THOUGHT, each_api, model_calls
from tests.support.clients import chat, function, result, user
from tests.support.fixtures import PROVIDER_KEY
from tests.support.providers.provider import (
    DONE,
    OPENING,
    call,
    calls,
    chunk,
    error,
    signed_by_gemini,
    stream,
    text,
    turn,
)
from tests.support.providers.vendor_rules import UNSIGNED

POINT = {"type": "object", "properties": {"x": {"type": "number"}}, "required": ["x"]}
WITH_REFERENCES = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"Point": POINT},
    "type": "object",
    "properties": {"at": {"$ref": "#/$defs/Point"}, "tags": {"type": "array"}, "more": {"type": "object"}},
}


def tool_turn(*made, **fields):
    return [
        user("Go."),
        {"role": "assistant", "tool_calls": list(made), **fields},
        *(result(it, it["id"]) for it in made),
    ]


@pytest.mark.parametrize("model", ["mistral", "azure"])
def test_call_ids_are_mapped_together_with_their_results(gateway, either_key, provider, model):
    ids = ["toolu_" + "x" * 60 + end for end in "ab"]
    provider.will(turn("Done."))
    history = tool_turn(*(call("beep", id=each) for each in ids))
    assert chat(gateway, either_key, history, model=model).text == "Done."
    asked, *answers = provider.last["messages"][1:]
    assert [each["id"] for each in asked["tool_calls"]] == [each["tool_call_id"] for each in answers]
    assert provider.results() == ids


@each_api
def test_a_providers_own_ids_go_back_to_it(connect, open_key, provider, speaks):
    provider.will(turn("", call("beep", id="functions.beep:0")), turn("Done."))
    client = connect(speaks, provider, open_key, functions=[BEEP])
    assert client.give(client.say("Beep."), "ok").text == "Done."
    assert provider.last["messages"][2]["tool_call_id"] == "functions.beep:0"


def test_a_clients_call_works_on_mistral(connect, plain_key, provider, speaks, streamed):
    provider.will(turn("", call("beep", id="D681PevKs"), thought=THOUGHT), turn("Done."))
    client = connect(
        speaks, "mistral", plain_key, stream=streamed, functions=[BEEP], cap=100, system="Be brief."
    )
    assert (client.give(client.say("Beep."), "ok").text, provider.results()) == ("Done.", ["ok"])


@each_api
def test_gemini_gets_plain_schemas(connect, open_key, provider, speaks):
    provider.will(turn("Hello."))
    connect(speaks, "gemini", open_key, functions=[BEEP | {"parameters": WITH_REFERENCES}]).say("Hi")
    assert provider.seen.tools["beep"]["properties"]["at"] == POINT
    assert "py_read" in provider.seen.tools


def test_another_provider_gets_a_schema_as_it_is(gateway, either_key, provider):
    provider.will(turn("Hello."))
    chat(gateway, either_key, "Hi", model="via-chat", tools=[function("beep", parameters=WITH_REFERENCES)])
    assert provider.seen.tools["beep"] == WITH_REFERENCES


def test_a_call_that_gemini_did_not_make_gets_its_stand_in_signature(gateway, either_key, provider):
    provider.will(turn("Done."))
    assert chat(gateway, either_key, tool_turn(call("beep")), model="gemini").text == "Done."
    [sent] = provider.last["messages"][1]["tool_calls"]
    assert sent["extra_content"]["google"]["thought_signature"] in UNSIGNED


@pytest.mark.parametrize(("model", "back"), [("deepseek", [THOUGHT]), ("groq", []), ("mistral", [])])
def test_a_tool_turns_reasoning_goes_back_only_where_it_is_wanted(
    gateway, open_key, plain_key, provider, model, back
):
    provider.will(turn("", call("list_tasks"), thought=THOUGHT), turn("Two."), turn("Done."))
    assert (chat(gateway, open_key, "How many?", model=model).text, provider.seen.thoughts) == ("Two.", back)
    echoed = tool_turn(call("beep"), reasoning_content=THOUGHT)
    assert (chat(gateway, plain_key, echoed, model=model).text, provider.seen.thoughts) == ("Done.", back)


@each_api
@pytest.mark.parametrize(
    ("model", "field"),
    [("mistral", "max_tokens"), ("deepseek", "max_tokens"), ("azure", "max_completion_tokens")],
)
def test_the_cap_goes_in_the_field_that_the_provider_honours(
    connect, plain_key, provider, speaks, model, field
):
    provider.will(turn("Hello."))
    connect(speaks, model, plain_key, cap=77).say("Hi")
    assert {name: value for name, value in provider.last.items() if name.startswith("max_")} == {field: 77}


def test_azure_gets_its_own_key_header_and_the_newer_cap(gateway, plain_key, provider):
    provider.will(turn("Hello."))
    chat(gateway, plain_key, "Hi", model="azure", max_tokens=77)
    headers = provider.requests[-1].headers
    assert (headers["api-key"], "authorization" in headers) == (PROVIDER_KEY, False)
    assert (provider.last["max_completion_tokens"], "max_tokens" in provider.last) == (77, False)


@each_api
def test_usage_is_estimated_where_it_may_not_be_asked_for(gateway, connect, plain_key, provider, speaks):
    provider.will(stream(OPENING, text("Hello there."), chunk(finish="stop"), DONE))
    answer = connect(speaks, "uncounted", plain_key, stream=True).say("Hi")
    assert ("stream_options" in provider.last, min(answer.usage) > 0) == (False, True)
    assert model_calls(gateway, plain_key)[0]["usage"]["estimated"]


@pytest.mark.parametrize(("model", "role"), [("deepseek", "system"), ("azure", "developer")])
def test_a_developer_message_goes_under_a_role_that_the_provider_has(
    gateway, plain_key, provider, model, role
):
    provider.will(turn("Hello."))
    chat(gateway, plain_key, [{"role": "developer", "content": "Be brief."}, user("Hi")], model=model)
    assert provider.last["messages"][0] == {"role": role, "content": "Be brief."}


def test_a_profile_from_the_config_adds_to_the_one_that_it_extends(gateway, plain_key, provider):
    provider.will(turn("Done."))
    assert chat(gateway, plain_key, tool_turn(call("beep")), model="house", seed=7).text == "Done."
    assert (provider.last["house_seed"], "seed" in provider.last) == (7, False)


def test_groqs_tool_use_failed_is_invalid_arguments_and_no_outage(gateway, open_key, provider, api):
    attempt = json.dumps({"name": "delete_task", "arguments": {"id": "twenty-two"}})
    failed = error(400, "Tool call validation failed.", code="tool_use_failed", failed_generation=attempt)
    provider.will(failed, calls("delete_task", {"id": 22}), turn("Gone."))
    assert (chat(gateway, open_key, "Delete it.", model="groq").text, api.saw("DELETE")) == (
        "Gone.",
        ["/tasks/22"],
    )


@pytest.mark.parametrize("model", ["deepseek-then-mistral", "mistral-then-gemini", "gemini-then-mistral"])
def test_the_profile_is_applied_anew_on_a_fallback(gateway, open_key, provider, model):
    made = call("list_tasks", id="D681PevKs" if model.startswith("mistral") else "call_0_a-b")
    made = signed_by_gemini(made) if model.startswith("gemini") else made
    provider.will(turn("", made, thought=THOUGHT), error(503), turn("Two."))
    assert chat(gateway, open_key, "How many?", model=model, max_completion_tokens=77).text == "Two."
    first, _, second = model.split("-")
    assert [each.target.split("/")[1] for each in provider.requests] == [first, first, second]
    assert (provider.seen.cap, len(provider.results())) == (77, 1)
