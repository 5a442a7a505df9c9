"""What a provider can't be sent is refused by name, or dropped by name."""

import pytest

from tests.api.inference.samples import BEEP, model_calls
from tests.support.clients import user

AUDIO = {"type": "input_audio", "input_audio": {"data": "UklGRg==", "format": "wav"}}
SEARCH_RESULT = {
    "type": "search_result",
    "source": "a",
    "title": "b",
    "content": [{"type": "text", "text": "c"}],
}
HI = {"type": "text", "text": "Hi"}
MARKED = HI | {"cache_control": {"type": "ephemeral"}}

each_loss = pytest.mark.parametrize(
    ("speaks", "upstream", "name", "body"),
    [
        ("chat", "messages", "logit_bias", {"logit_bias": {"50256": -100}}),
        ("chat", "messages", "frequency_penalty", {"frequency_penalty": 0.5}),
        ("chat", "messages", "response_format", {"response_format": {"type": "json_object"}}),
        ("chat", "messages", "input_audio", {"messages": [user([HI, AUDIO])]}),
        ("chat", "messages", "brand_new", {"brand_new": 1}),
        ("chat", "responses", "stop", {"stop": ["END"]}),
        ("messages", "chat", "brand_new", {"brand_new": 1}),
        ("messages", "chat", "search_result", {"messages": [user([HI, SEARCH_RESULT])]}),
        ("messages", "responses", "top_k", {"top_k": 3}),
        ("responses", "chat", "brand_new", {"brand_new": 1}),
        ("responses", "messages", "top_logprobs", {"top_logprobs": 3}),
        ("unstored", "messages", "brand_new", {"brand_new": 1}),
    ],
    indirect=["upstream"],
)


@each_loss
def test_what_cannot_be_translated_is_refused_by_name(
    gateway, connect, either_key, speaks, upstream, name, body
):
    client = connect(speaks, upstream, either_key, extra_body=body)
    refused = client.refusal()
    assert (refused.status, name in refused.message, "drop_params" in refused.message) == (400, True, True)
    assert speaks == "messages" or refused.error["code"] == "untranslatable"
    assert (upstream.requests, gateway.info(either_key)["spend"]) == ([], 0)


@each_loss
def test_under_drop_params_it_is_left_out_and_named(
    gateway, connect, either_key, speaks, upstream, name, body
):
    upstream.will(upstream.turn("Hello."))
    client = connect(speaks, f"lenient-{upstream.api}", either_key, extra_body=body, stream=True)
    assert (client.say("Hi").text, upstream.seen.said) == ("Hello.", [("user", "Hi")])
    assert (name in client.dropped, name in upstream.last) == (True, False)
    [record] = model_calls(gateway, either_key)
    assert any(name in each for each in record["dropped"])


@pytest.mark.parametrize(
    ("speaks", "upstream", "name", "body"),
    [
        ("messages", "chat", "cache_control", {"system": [MARKED], "messages": [user([MARKED])]}),
        ("messages", "responses", "cache_control", {"messages": [user([MARKED])]}),
        ("chat", "messages", "prompt_cache_key", {"prompt_cache_key": "page-7"}),
        ("responses", "messages", "prompt_cache_key", {"prompt_cache_key": "page-7"}),
        (
            "chat",
            "messages",
            "detail",
            {
                "messages": [
                    user(
                        [
                            {
                                "type": "image_url",
                                "image_url": {"url": "https://example.com/a", "detail": "low"},
                            }
                        ]
                    )
                ]
            },
        ),
    ],
    indirect=["upstream"],
)
def test_a_mere_hint_is_dropped_and_named_without_drop_params(
    connect, plain_key, speaks, upstream, name, body
):
    upstream.will(upstream.turn("Hello."))
    client = connect(speaks, upstream, plain_key, extra_body=body)
    assert (client.say("Hi").text, name in client.dropped) == ("Hello.", True)
    assert name.encode() not in upstream.requests[-1].body


def test_fields_that_ask_for_nothing_are_no_loss(connect, plain_key, claude):
    claude.will(claude.turn("Hello."))
    defaults = {"n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "seed": None}
    assert (
        connect("chat", claude, plain_key, response_format={"type": "text"}, **defaults).say("Hi").text
        == "Hello."
    )


def test_a_field_that_the_profile_lists_as_unsupported_is_a_loss_too(connect, either_key, provider):
    refused = connect("chat", "choosy", either_key, seed=7).refusal()
    assert (refused.status, refused.error["code"], "seed" in refused.message) == (400, "untranslatable", True)
    provider.will(provider.turn("Hello."))
    client = connect("chat", "choosy-lenient", either_key, seed=7)
    assert (client.say("Hi").text, client.dropped, "seed" in provider.last) == ("Hello.", "seed", False)


@pytest.mark.parametrize("speaks", ["chat", "responses"])
def test_a_forced_tool_with_a_thinking_budget_is_refused_before_anthropic_sees_it(
    connect, plain_key, claude, speaks
):
    refused = connect(speaks, "budgeted", plain_key, functions=[BEEP], force="beep", effort="high").refusal()
    assert (refused.status, "tool_choice" in refused.message, claude.requests) == (400, True, [])


@pytest.mark.parametrize("field", [{"conversation": "conv_1"}, {"prompt": {"id": "pmpt_1"}}], ids=str)
def test_state_that_only_openai_holds_is_refused(connect, plain_key, gpt, field):
    refused = connect("responses", gpt, plain_key).refusal(**field)
    assert (refused.status, next(iter(field)) in refused.message, gpt.requests) == (400, True, [])


@pytest.mark.parametrize("field", ["api_base", "api_key", "fallbacks"])
def test_a_request_chooses_neither_address_nor_key_nor_fallback(connect, plain_key, speaks, upstream, field):
    value = {"api_base": upstream.url, "api_key": "sk-mine", "fallbacks": ["third"]}[field]
    refused = connect(speaks, f"lenient-{upstream.api}", plain_key).refusal(extra_body={field: value})
    assert (refused.status, field in refused.message, upstream.requests) == (400, True, [])
