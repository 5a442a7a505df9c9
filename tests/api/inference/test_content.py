"""Images, structured output and the other parts of a request, from each API to each."""

import json

import pytest

from tests.api.inference.samples import BEEP, each_api, some_pairs
from tests.support.mcp_server import PIXEL
from tests.support.providers.provider import call

INLINE, LINKED = f"data:image/png;base64,{PIXEL}", "https://example.com/cat.jpg"
SCHEMA = {
    "type": "object",
    "properties": {"jam": {"type": "string"}},
    "required": ["jam"],
    "additionalProperties": False,
}


def test_images_keep_their_place_among_the_text(connect, plain_key, speaks, upstream):
    upstream.will(upstream.turn("Cats."))
    client = connect(speaks, upstream, plain_key)
    parts = [client.text("This"), client.image(INLINE), client.text("or this?"), client.image(LINKED)]
    assert client.say(parts).text == "Cats."
    assert upstream.seen.said == [
        ("user", "This"),
        ("image", INLINE),
        ("user", "or this?"),
        ("image", LINKED),
    ]


@pytest.mark.parametrize("speaks", ["messages", "responses", "unstored"])
def test_an_image_in_a_result_reaches_the_model(connect, plain_key, speaks, upstream):
    upstream.will(upstream.turn("", call("beep"), call("beep")), upstream.turn("A pixel."))
    client = connect(speaks, upstream, plain_key, functions=[BEEP])
    assert (
        client.give(client.say("Look."), [client.text("Here."), client.image(INLINE)], "Dark.").text
        == "A pixel."
    )
    assert ("image", INLINE) in upstream.seen.said
    assert [result[:5] for result in upstream.seen.results] == ["Here.", "Dark."]


def test_a_schema_for_the_output_reaches_the_provider(connect, plain_key, speaks, upstream):
    upstream.will(upstream.turn('{"jam": "apricot"}'))
    answer = connect(speaks, upstream, plain_key, schema=SCHEMA, effort="low").say("Which jam?")
    assert (json.loads(answer.text), upstream.seen.schema) == ({"jam": "apricot"}, SCHEMA)
    assert upstream.seen.effort == "low"


@some_pairs
def test_under_a_schema_a_runs_text_is_only_its_last_rounds(connect, open_key, speaks, upstream, streamed):
    upstream.will(upstream.turn("Looking.", call("list_tasks")), upstream.turn('{"jam": "none"}'))
    answer = connect(speaks, upstream, open_key, schema=SCHEMA, stream=streamed).say("Which jam?")
    assert (json.loads(answer.text), upstream.seen.schema) == ({"jam": "none"}, SCHEMA)


@each_api
@pytest.mark.parametrize("name", ["beep", None])
def test_a_forced_tool_stays_forced(connect, plain_key, speaks, upstream, name):
    upstream.will(upstream.turn("", call("beep")))
    assert connect(speaks, upstream, plain_key, functions=[BEEP], force=name).say("Go.").calls
    named, any_tool = {
        "chat": ({"type": "function", "function": {"name": "beep"}}, "required"),
        "messages": ({"type": "tool", "name": "beep"}, {"type": "any"}),
        "responses": ({"type": "function", "name": "beep"}, "required"),
    }[upstream.api]
    assert upstream.last["tool_choice"] == (named if name else any_tool)


@some_pairs
def test_a_run_forces_a_tool_only_in_its_first_round(connect, open_key, speaks, upstream):
    upstream.will(upstream.turn("", call("list_tasks")), upstream.turn("Two."))
    assert connect(speaks, upstream, open_key, functions=[BEEP], force=None).say("Go.").text == "Two."
    first, second = (each.json.get("tool_choice", "auto") for each in upstream.requests)
    assert (first in ("required", {"type": "any"}), second in ("auto", {"type": "auto"})) == (True, True)


@each_api
def test_one_call_at_a_time_and_sampling_are_asked_for_in_the_providers_words(
    connect, plain_key, speaks, upstream
):
    serial = {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}}
    words = {
        "chat": {"parallel_tool_calls": False},
        "responses": {"parallel_tool_calls": False},
        "messages": serial,
    }
    upstream.will(upstream.turn("Hello."))
    sampling = {"temperature": 0.25, "top_p": 0.5}
    connect(speaks, upstream, plain_key, functions=[BEEP], extra_body=sampling, **words[speaks]).say("Hi")
    assert upstream.last.items() >= (sampling | words[upstream.api]).items()


def test_stop_sequences_are_translated_both_ways(connect, plain_key, provider, claude):
    provider.will(provider.turn("One"))
    claude.will(claude.turn("One"))
    connect("chat", claude, plain_key, stop="END").say("Count.")
    connect("messages", provider, plain_key, stop_sequences=["END"]).say("Count.")
    assert (claude.last["stop_sequences"], provider.last["stop"]) == (["END"], ["END"])


@some_pairs
def test_a_filtered_answer_says_so(connect, plain_key, speaks, upstream, streamed):
    upstream.will(upstream.turn("First you", finish="content_filter"))
    answer = connect(speaks, upstream, plain_key, stream=streamed).say("How?")
    assert (answer.text, answer.finish) == ("First you", "content_filter")


@pytest.mark.parametrize("speaks", ["chat", "unstored"])
def test_a_name_that_the_provider_would_refuse_goes_under_an_alias(
    connect, plain_key, speaks, upstream, streamed
):
    upstream.will(
        lambda exchange: upstream.turn("", call(*upstream.seen.tools))(exchange), upstream.turn("Done.")
    )
    client = connect(speaks, upstream, plain_key, stream=streamed, functions=[BEEP | {"name": "ui.beep/é"}])
    first = client.say("Beep.")
    assert (first.named_calls, client.give(first, "ok").text) == ([("ui.beep/é", {})], "Done.")


def test_a_loose_chat_history_is_put_as_anthropic_wants_it(connect, plain_key, claude):
    first, second = call("beep", {"times": 1}, id="functions.beep:0"), call("beep", "", id="functions.beep:1")
    claude.will(claude.turn("Done."))
    client = connect("chat", claude, plain_key, functions=[{"name": "beep"}])
    answer = client.send(
        {"role": "developer", "content": "Be brief."},
        {"role": "user", "content": [client.text(""), client.text("Beep.")]},
        {"role": "assistant", "content": ""},
        {"role": "user", "content": "Well?"},
        {"role": "assistant", "content": "", "tool_calls": [first, second]},
        {"role": "tool", "tool_call_id": second["id"], "content": "second"},
        {"role": "tool", "tool_call_id": first["id"], "content": "first"},
        {"role": "user", "content": "Thanks."},
    )
    assert (answer.text, claude.last["max_tokens"] > 0) == ("Done.", True)
    assert claude.seen.said == [
        *(("system", "Be brief."), ("user", "Beep."), ("user", "Well?")),
        *(("call", "beep", {"times": 1}), ("call", "beep", {})),
        *(("result", "first"), ("result", "second"), ("user", "Thanks.")),
    ]


def test_an_empty_result_is_no_empty_block(connect, plain_key, speaks, claude):
    claude.will(claude.turn("", call("beep")), claude.turn("Done."))
    client = connect(speaks, claude, plain_key, functions=[BEEP])
    assert client.give(client.say("Beep."), "").text == "Done."


@pytest.mark.parametrize("upstream", ["chat", "responses"], indirect=True)
def test_a_failed_result_is_not_passed_off_as_a_good_one(connect, plain_key, upstream):
    upstream.will(upstream.turn("", call("beep")), upstream.turn("Sorry."))
    client = connect("messages", upstream, plain_key, functions=[BEEP])
    [made] = client.say("Beep.").calls
    client.say([{"type": "tool_result", "tool_use_id": made.id, "content": "No speaker.", "is_error": True}])
    [result] = upstream.seen.results
    assert "No speaker." in result
    assert "error" in result.lower() or "is_error" in client.dropped
