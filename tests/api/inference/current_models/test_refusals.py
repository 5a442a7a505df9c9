"""A model that its profile doesn't know yet: what a refusal leads to, and what is remembered of it."""

from itertools import count

import pytest

from tests.api.inference.samples import BEEP, model_calls
from tests.support.clients import chat, function, user
from tests.support.providers.provider import error

_numbers = count()


@pytest.fixture
def model():
    """One of which the gateway has learned nothing, with `drop_params`."""
    return f"lenient/openai-compatible/new-{next(_numbers)}"


def refusal(body, status=400):
    return lambda exchange: exchange.reply(body, status)


def unsupported(field):
    message = f"Unsupported parameter: '{field}' is not supported with this model."
    return error(400, message, param=field, code="unsupported_parameter")


GEMINI = 'Invalid JSON payload received. Unknown name "seed": Cannot find field.'
MISTRAL = {"type": "extra_forbidden", "loc": ["body", "user"], "msg": "Extra inputs are not permitted"}
CEREBRAS = {"message": "body.metadata: property 'body.metadata' is unsupported", "param": "validation_error"}
VENICE = {
    "error": "Invalid request parameters",
    "details": {"_errors": ["Unrecognized key(s) in object: 'seed'"]},
}


@pytest.mark.parametrize(
    ("field", "value", "answer"),
    [
        ("temperature", 0.7, unsupported("temperature")),
        ("temperature", 0.7, error(400, "`temperature` is deprecated for this model.")),
        ("seed", 7, refusal([{"error": {"code": 400, "message": GEMINI}}])),
        ("user", "ada", refusal({"object": "error", "message": {"detail": [MISTRAL]}}, 422)),
        ("metadata", {"a": "b"}, refusal(CEREBRAS, 422)),
        ("seed", 7, refusal(VENICE)),
        (
            "presence_penalty",
            1,
            refusal({"error": "Model grok-9 does not support parameter presencePenalty."}),
        ),
        ("reasoning_effort", "high", error(400, '"tiny" does not support thinking')),
    ],
)
def test_an_unsupported_field_is_dropped_named_and_remembered(
    gateway, plain_key, vendor, model, field, value, answer
):
    vendor.will(answer)
    for _ in range(2):
        reply = chat(gateway, plain_key, "Hi", model=model, top_p=0.5, **{field: value})
        assert (reply.status, reply.headers["x-wispgate-dropped"]) == (200, field)
    assert [field in each.json for each in vendor.requests] == [True, False, False]
    assert vendor.last["top_p"] == 0.5


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("temperature", 9, "Invalid 'temperature': decimal above maximum value. Expected a value <= 2."),
        ("temperature", 0.7, "Unsupported value: 'temperature' does not support 0.7 with this model."),
        ("top_p", 0.5, "`top_p` is not supported when thinking is on."),
        ("reasoning_effort", "minimal", "Thinking level MINIMAL is not supported for this model"),
        ("seed", "is unsupported", "Invalid parameter 'seed': is unsupported"),
    ],
)
def test_one_callers_bad_value_costs_no_other_caller_the_field(
    gateway, plain_key, vendor, model, field, value, message
):
    vendor.will(error(400, message))
    assert (
        chat(gateway, plain_key, "Hi", model=model, **{field: value}).headers["x-wispgate-dropped"] == field
    )
    good = "high" if field == "reasoning_effort" else 1
    chat(gateway, plain_key, "Hi", model=model, **{field: good})
    assert vendor.last[field] == good


def test_nothing_is_remembered_of_a_remedy_that_did_not_help(gateway, plain_key, vendor, model):
    vendor.will(unsupported("seed"), unsupported("seed"))
    assert chat(gateway, plain_key, "Hi", model=model, seed=1).status == 400
    assert (chat(gateway, plain_key, "Hi", model=model, seed=1).status, vendor.last["seed"]) == (200, 1)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("max_tokens", 50),
        ("tools", [function("beep")]),
        ("response_format", {"type": "json_object"}),
        ("store", False),
    ],
)
def test_a_cap_tools_a_format_and_store_are_never_dropped(gateway, plain_key, vendor, model, field, value):
    vendor.will(unsupported(field))
    reply = chat(gateway, plain_key, "Hi", model=model, temperature=0.5, **{field: value})
    assert (reply.status, len(vendor.requests)) == (400, 1)


@pytest.mark.parametrize(
    "message",
    ["property 'store' is unsupported, did you mean 'stop'?", "Expected role 'user' after role 'tool'"],
)
def test_a_field_that_a_refusal_only_mentions_stays(gateway, plain_key, vendor, model, message):
    vendor.will(error(400, message))
    reply = chat(gateway, plain_key, "Hi", model=model, stop=["x"], user="ada", store=False)
    assert (reply.status, len(vendor.requests)) == (400, 1)


def test_without_drop_params_the_refusal_names_that_setting(gateway, plain_key, vendor, model):
    vendor.will(unsupported("temperature"))
    reply = chat(gateway, plain_key, "Hi", model=model.removeprefix("lenient/"), temperature=0.5)
    assert (reply.status, len(vendor.requests)) == (400, 1)
    assert "drop_params: true" in reply.error["message"]


def test_a_call_that_is_tried_again_is_one_request_and_charged_once(gateway, vendor, model):
    key = gateway.key(max_budget=5, rpm_limit=1)
    vendor.will(unsupported("seed"), unsupported("temperature"))
    assert chat(gateway, key, "Hi", model=model, seed=1, temperature=0.5).status == 200
    assert [bool(each["cost"]) for each in model_calls(gateway, key, 3)] == [False, False, True]


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens is too large: 32000. This model supports at most 8192 completion tokens.",
        "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "`max_tokens` must be less than or equal to `8192`",
        "max_tokens=32000 cannot be greater than max_model_len=8192.",
        "'max_tokens' is too large: 32000. Your request has 100 input tokens (32000 > 8292 - 100).",
        "This model's maximum context length is 9092 tokens. However, you requested 32000 output tokens "
        "and your prompt contains 900 input tokens.",
        "input length and `max_tokens` exceed context limit: 900 + 32000 > 9092",
    ],
)
def test_a_cap_is_lowered_to_the_limit_that_a_refusal_states(gateway, plain_key, vendor, model, message):
    vendor.will(error(400, message))
    reply = chat(gateway, plain_key, "Hi", model=model.removeprefix("lenient/"), max_tokens=32_000)
    assert (reply.status, vendor.last["max_tokens"]) == (200, 8192)


@pytest.mark.parametrize("name", ["proxied/gpt-6.3-astra", "azure/production"])
def test_a_model_whose_name_hides_it_is_found_to_need_responses(connect, user_key, vendor, name):
    client = connect("chat", name, user_key, functions=[BEEP])
    assert client.say("What is on my list?").text.startswith("Answer")
    assert "use /v1/responses" in vendor.take_faults()[-1]
    del vendor.requests[:]
    client.say("And on my list now?")
    assert vendor.apis == ["responses", "responses"]


def test_thinking_that_a_provider_will_not_read_is_left_out(connect, plain_key, vendor):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "from-another-account"}
    said = {"role": "assistant", "content": [thought, {"type": "text", "text": "Hello."}]}
    answer = connect("messages", "anthropic/claude-sonnet-5", plain_key).send(user("Hi"), said, user("So?"))
    assert (answer.text, vendor.seen.thoughts, len(vendor.seen.said)) == ("Answer 2.", [], 3)
    assert len(vendor.take_faults()) == 1


def test_a_clients_stream_option_never_costs_the_gateway_its_usage(gateway, plain_key, vendor, model):
    vendor.will(error(400, "Unknown parameter: 'stream_options.extra'.", param="stream_options.extra"))
    reply = chat(gateway, plain_key, "Hi", model=model, stream_options={"extra": True})
    assert (reply.status, vendor.last["stream_options"]) == (200, {"include_usage": True})


@pytest.mark.parametrize(
    "words",
    ["'max_completion_tokens' instead", "System message must be at the beginning", "Expected last role"],
)
def test_words_that_a_refusal_quotes_change_nothing_for_other_callers(
    gateway, plain_key, vendor, model, words
):
    def answer(exchange):
        if effort := exchange.received.json.get("reasoning_effort"):
            column = len(exchange.received.body)
            return error(400, f"reasoning_effort: unknown variant `{effort}` at column {column}")(exchange)
        return vendor.says("Fine.")(exchange)

    vendor.otherwise = answer
    history = [user("Hi"), {"role": "system", "content": "Late."}, {"role": "assistant", "content": "{"}]
    for fields in ({"reasoning_effort": words}, {}):
        assert chat(gateway, plain_key, history, model=model, max_tokens=50, **fields).text == "Fine."
        assert (vendor.last["messages"], vendor.last["max_tokens"]) == (history, 50)


def test_a_field_refused_while_reasoning_is_kept_for_a_request_without_it(gateway, plain_key, vendor, model):
    vendor.will(unsupported("top_p"))
    for fields in ({"reasoning_effort": "high"}, {"reasoning_effort": "low"}, {}):
        assert chat(gateway, plain_key, "Hi", model=model, top_p=0.5, **fields).status == 200
    assert ["top_p" in each.json for each in vendor.requests] == [True, False, False, True]
