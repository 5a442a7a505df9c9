"""Providers' errors, in their own forms: which are outages, and what each client is told."""

import json

import pytest

from tests.support.clients import chat
from tests.support.fixtures import new_user
from tests.support.providers.provider import call, error, event, turn
from tests.support.providers.scripted import stream
from wispgate.providers.routing import is_outage
from wispgate.wire.errors import to_anthropic_error
from wispgate.wire.provider_errors import read_error_body

NO_CREDIT = "Your credit balance is too low to access the Anthropic API. Please go to Plans & Billing."
QUOTA = "You exceeded your current quota, please check your plan and billing details."
FLAGGED = 'This model requires moderation on OpenAI. Your input was flagged for "violence".'
TOO_LONG = (
    "This model's maximum context length is 128000 tokens. However, your messages resulted in 130512 tokens."
)


def said(message, **fields):
    return {"error": {"message": message, **fields}}


def via_openrouter(status, raw):
    metadata = {"raw": raw if isinstance(raw, str) else json.dumps(raw), "provider_name": "Upstream"}
    return said("Provider returned error", code=status, metadata=metadata)


def problem(status, body, request=b""):
    return read_error_body(status, json.dumps(body).encode(), None, request).problem


BILLING = {
    "anthropic": (400, said(NO_CREDIT, type="invalid_request_error")),
    "anthropic's limit": (400, said("You have reached your specified workspace API usage limits.")),
    "anthropic's tier": (429, said("Capped.", details={"error_code": "enforced_spend_limit_reached"})),
    "anthropic in a stream": (None, said("Pay up.", type="billing_error")),
    "openai": (429, said(QUOTA, type="insufficient_quota", code="insufficient_quota")),
    "openai prepaid": (429, said("You have no credits remaining.", code="credit_balance_exhausted")),
    "openai's hard limit": (400, said("Hard limit reached.", code="billing_hard_limit_reached")),
    "openrouter": (402, said("This request requires more credits, or fewer max_tokens.", code=402)),
    "openrouter's key": (403, said("Key limit exceeded (total limit).", code=403)),
    "behind openrouter": (400, via_openrouter(400, said(NO_CREDIT))),
    "behind litellm": (
        400,
        said(f"litellm.BadRequestError: AnthropicException - {json.dumps(said(NO_CREDIT))}"),
    ),
    "xai": (
        429,
        {"code": "Exhausted", "error": "Your team 1 has either used all available credits or more."},
    ),
    "gemini": (400, [said("Gemini API free tier is not available in your country. Please enable billing.")]),
    "moonshot": (429, said("Your account org-1 is suspended.", type="exceeded_current_quota_error")),
    "groq": (400, said("Spend alert reached.", code="blocked_api_access")),
}
MODERATION = {
    "openrouter": (403, said(FLAGGED, code=403, metadata={"reasons": ["violence"], "flagged_input": "x"})),
    "openrouter's guardrail": (403, said("Request blocked.", code=403, metadata={"patterns": ["x"]})),
    "openrouter's typed": (403, said("Declined.", code=403, metadata={"error_type": "refusal"})),
    "openrouter in a stream": (None, said("Declined.", type="permission_error", error_type="refusal")),
    "xai": (403, {"code": "permission-denied", "error": "Content violates usage guidelines."}),
    "azure in a stream": (None, said("The response was filtered.", code="content_filter")),
    "openai in a stream": (None, said("This content was flagged.", code="bio_policy")),
    "anthropic in a stream": (None, said("Output blocked by content filtering policy", type="api_error")),
}
OVERFLOWS = {
    "openai": (400, said(TOO_LONG, code="context_length_exceeded"), (130512, 128000)),
    "openai's responses": (None, said("Your input exceeds the context window of this model."), None),
    "anthropic": (400, said("prompt is too long: 213462 tokens > 200000 maximum"), (213462, 200000)),
    "gemini": (
        400,
        [said("The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).")],
        (1196265, 1048575),
    ),
    "xai": (
        400,
        {"error": "This model's maximum prompt length is 131072 but the request contains 537812 tokens."},
        (537812, 131072),
    ),
    "mistral": (
        400,
        {"message": "Prompt contains 40000 tokens, too large for model with 32768 maximum context length"},
        (40000, 32768),
    ),
    "groq": (400, said("Please reduce the length of the messages or completion."), None),
    "together": (
        400,
        said("The input (9000 tokens) is longer than the model's context length (8192 tokens)."),
        (9000, 8192),
    ),
    "llama.cpp": (
        400,
        said("request (5000 tokens) exceeds the available context size (4096 tokens)", code=400),
        (5000, 4096),
    ),
    "ollama": (500, {"error": "the input length exceeds the context length"}, None),
    "behind openrouter": (400, via_openrouter(400, said(TOO_LONG)), (130512, 128000)),
}


@pytest.mark.parametrize("name", BILLING)
def test_a_billing_error_is_an_outage_told_in_our_words(name):
    found = problem(*BILLING[name])
    assert (found.status, found.code, is_outage(found)) == (502, "provider_billing", True)
    assert found.message.startswith("The provider is not serving the gateway's account")


@pytest.mark.parametrize("name", MODERATION)
def test_a_moderation_refusal_is_passed_on_and_is_no_outage(name):
    found = problem(*MODERATION[name])
    assert (found.status, is_outage(found)) == (400, False)
    assert json.dumps(found.message) in json.dumps(MODERATION[name][1])


@pytest.mark.parametrize("name", OVERFLOWS)
def test_an_overflow_has_openais_code_and_anthropics_words(name):
    status, body, counts = OVERFLOWS[name]
    found = problem(status, body)
    assert (found.status, found.code) == (400, "context_length_exceeded")
    rest = "{} tokens > {} maximum".format(*counts) if counts else found.message
    assert to_anthropic_error(found)["error"]["message"] == f"prompt is too long: {rest}"


def test_geminis_rate_limit_stays_one_without_its_words_on_billing():
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "14s"}]
    found = problem(429, [said(QUOTA, code=429, status="RESOURCE_EXHAUSTED", details=details)])
    assert (found.status, found.headers, "billing" in found.message) == (429, {"retry-after": "14"}, False)


@pytest.mark.parametrize(
    ("advice", "headers"), [(" Please retry in 12.3s.", {"retry-after": "12.3"}), ("", {})]
)
def test_geminis_rate_limit_needs_no_retry_info(advice, headers):
    found = problem(429, [said(QUOTA + advice, code=429, status="RESOURCE_EXHAUSTED")])
    assert (found.status, found.code, found.headers) == (429, "rate_limit_exceeded", headers)


def test_geminis_empty_account_is_no_rate_limit():
    body = [said("Your prepayment credits are depleted.", code=429, status="RESOURCE_EXHAUSTED")]
    assert problem(429, body).code == "provider_billing"


@pytest.mark.parametrize(
    "message",
    [
        "'max_tokens' is too large: 32000. This model's maximum context length is 32768 tokens and your "
        "request has 900 input tokens (32000 > 32768 - 900).",
        "This model's maximum context length is 32768 tokens. However, you requested 32000 output tokens and "
        "your prompt contains at least 900 input tokens, for a total of at least 32900 tokens.",
        "This model's maximum context length is 32768 tokens. However, you requested 32900 tokens (850 in "
        "the messages, 50 in the functions, and 32000 in the completion).",
        "This endpoint's maximum context length is 32768 tokens. However, you requested about 32900 tokens "
        "(800 of text input, 100 of tool input, 32000 in the output).",
        "`inputs` tokens + `max_new_tokens` must be <= 32768. Given: 900 `inputs` tokens and 32000 "
        "`max_new_tokens`",
    ],
)
def test_a_cap_that_does_not_fit_beside_a_short_prompt_is_named_as_the_cause(message):
    told = to_anthropic_error(problem(400, said(message)))["error"]["message"]
    assert told == "input length and `max_tokens` exceed context limit: 900 + 32000 > 32768"


def test_a_prompt_that_leaves_no_useful_room_is_too_long_whatever_the_cap():
    message = "maximum context length is 32768 tokens (32500 in the messages, 1000 in the completion), 33500"
    told = to_anthropic_error(problem(400, said(message)))["error"]["message"]
    assert told == "prompt is too long: 33500 tokens > 32768 maximum"


@pytest.mark.parametrize("words", ["insufficient funds", "Incorrect API key provided"])
def test_a_clients_words_in_an_error_are_no_outage(gateway, plain_key, provider, claude, words):
    claude.allowed = {words}
    claude.will(claude.error(400, f"{words}: Extra inputs are not permitted"))
    body = {"max_tokens": 10, "messages": [{"role": "user", "content": "Hi"}], words: 1}
    reply = gateway.post("/v1/messages", plain_key, model="messages-then-chat", **body)
    assert (reply.status_code, len(claude.requests), provider.requests) == (400, 1, [])


@pytest.mark.parametrize(
    ("name", "sent"),
    [
        ("insufficient funds", rb'{"a": {"INSUFFICIENT\u0020fund\u0073": 1}}'),
        ("insufficient funds", rb'{"a": {"insufficient\u0020funds": 1e999}}'),
        ("in\u017fufficient funds", '{"in\u017fufficient funds": 1}'.encode()),
    ],
)
def test_no_spelling_hides_that_words_are_the_clients(name, sent):
    assert not is_outage(problem(400, said(f"{name}: Extra inputs are not permitted"), sent))


@pytest.mark.parametrize(
    ("status", "message", "words"),
    [
        (403, "Project `secret` does not have access to model `requires moderation`", "requires moderation"),
        (403, "Content violates usage guidelines. Team: secret", "content violates usage guidelines"),
        (400, "Incorrect API key provided: secret", "incorrect API key provided"),
        (400, f"{NO_CREDIT} (secret)", NO_CREDIT),
    ],
)
def test_a_clients_words_neither_unmask_an_error_nor_reach_a_fallback(
    gateway, plain_key, provider, status, message, words
):
    provider.will(error(status, message))
    reply = chat(gateway, plain_key, words, model="first")
    assert (reply.status, "secret" in reply.raw, len(provider.requests)) == (400, False, 1)


def test_a_clients_words_in_an_error_under_200_are_no_outage(connect, plain_key, upstream):
    refusal = said("insufficient funds: Extra inputs are not permitted", type="invalid_request_error")
    upstream.will(stream(event(refusal)))
    client = connect("chat", upstream, plain_key, stream=True, system="insufficient funds")
    assert client.refusal().status == 400


def test_a_conversation_that_mentions_an_overflow_can_still_have_one():
    sent = json.dumps({"input": TOO_LONG}).encode()
    assert problem(400, said(TOO_LONG), sent).code == "context_length_exceeded"


@pytest.mark.parametrize(
    "body",
    [
        [said("API key not valid.", details=[{"reason": "API_KEY_INVALID"}])],
        {"code": "invalid-argument", "error": "Incorrect API key provided: xa***3f."},
    ],
)
def test_a_bad_key_under_400_is_an_outage_that_quotes_no_key(body):
    found = problem(400, body)
    assert (found.code, is_outage(found), "xa***" in found.message) == ("provider_key_refused", True, False)


def test_xais_refusal_loses_the_ids_of_the_account():
    message = "Content violates usage guidelines. Team: 1a-2b, API key ID: 3c-4d, Failed check: BIO"
    assert problem(403, {"error": message}).message == "Content violates usage guidelines. Failed check: BIO"


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "Unsupported parameter: 'temperature' is not supported with this model."),
        (400, f"Invalid value: '{NO_CREDIT}'. Supported values are: 'low' and 'high'."),
        (429, "Tokens per minute exceeded. Please reduce the length of the messages."),
    ],
)
def test_any_other_refusal_keeps_its_status_words_and_param(status, message):
    found = problem(status, said(message, param="temperature", code="own"))
    assert (found.status, found.message, found.param, found.code) == (status, message, "temperature", "own")


@pytest.mark.parametrize(
    ("raw", "param"), [("No top_k here.", None), (said("No top_k here.", param="top_k"), "top_k")]
)
def test_openrouters_wrapped_error_shows_its_cause(raw, param):
    found = problem(400, via_openrouter(400, raw))
    assert (found.message, found.param) == ("Provider returned error: No top_k here.", param)


def test_an_empty_account_falls_back_and_its_words_reach_no_client(
    gateway, either_key, provider, claude, streamed
):
    claude.will(*[claude.error(400, NO_CREDIT)] * 2)
    provider.will(turn("Hello."))
    assert chat(gateway, either_key, "Hi", model="messages-then-chat", stream=streamed).text == "Hello."
    reply = chat(gateway, either_key, "Hi", model="via-messages", stream=streamed)
    assert (reply.status, reply.error["code"], "credit" in reply.raw) == (502, "provider_billing", False)


def test_a_flagged_prompt_goes_to_no_fallback(connect, either_key, provider, speaks, streamed):
    provider.will(lambda exchange: exchange.reply(MODERATION["openrouter"][1], 403))
    refusal = connect(speaks, "first", either_key, stream=streamed).refusal()
    assert (refusal.status, refusal.message, len(provider.requests)) == (400, FLAGGED, 1)


def assert_is_overflow(error, speaks):
    if speaks == "messages":
        wanted = ("invalid_request_error", "prompt is too long: 130512 tokens > 128000 maximum")
        assert (error["type"], error["message"]) == wanted
    else:
        assert error["code"] == "context_length_exceeded"


def test_an_overflow_reaches_each_client_in_its_own_form(connect, either_key, upstream, speaks, streamed):
    words = OVERFLOWS["anthropic"][1]["error"]["message"].replace("213462", "130512").replace("200", "128")
    upstream.will(upstream.error(400, words if upstream.api == "messages" else TOO_LONG))
    refusal = connect(speaks, upstream, either_key, stream=streamed).refusal()
    assert refusal.status == 400
    assert_is_overflow(refusal.error, speaks)


def test_an_overflow_under_200_goes_to_no_fallback(connect, plain_key, provider, speaks):
    provider.will(stream(event(said(TOO_LONG))))
    refusal = connect(speaks, "first", plain_key, stream=True).refusal()
    assert (refusal.status, len(provider.requests)) == (400, 1)
    assert_is_overflow(refusal.error, speaks)


@pytest.mark.parametrize("speaks", ["chat", "messages", "responses"])
def test_an_overflow_in_a_later_round_ends_the_stream_in_the_clients_form(gateway, connect, provider, speaks):
    provider.will(turn("Looking.", call("list_tasks")), error(400, TOO_LONG))
    client = connect(speaks, provider, gateway.key(tools=["list_tasks"], user_id=new_user()), stream=True)
    # OpenAI sends this code in `response.failed`, though its SDK's types lack it.
    client.sdk._strict_response_validation = speaks != "responses"
    refusal = client.refusal()
    assert refusal.status == 200
    assert_is_overflow(refusal.error, speaks)
    if speaks == "responses":
        assert client.events[-1].response.error.code == "context_length_exceeded"
