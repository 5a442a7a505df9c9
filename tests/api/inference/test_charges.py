"""A call is charged what its provider bills: on each API, streamed or whole, relayed or in a run."""

import pytest

from tests.api.inference.samples import model_calls, spend
from tests.support.clients import chat, user
from tests.support.fixtures import PROVIDER_KEY, standard_config
from tests.support.gateway import Gateway
from tests.support.providers import messages_provider, responses_provider
from tests.support.providers.provider import DONE, OPENING, chunk, stream, text

PRICE = {"input": 2, "output": 10}
COUNTS = {"prompt_tokens": 100, "completion_tokens": 100}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(scope="module")
def _gateway(tmp_path_factory, _peers, _other_providers):
    directory = tmp_path_factory.mktemp("charges")
    urls = {each.api: f"{each.url}/v1" for each in (_peers[0], *_other_providers)}

    def any_model(provider, api, **settings):
        place = {"provider": provider, "base_url": urls[api], "api_key": PROVIDER_KEY}
        return place | {"profile": {"apis": [api]}} | settings

    on_chat = ("openai", "gemini", "openrouter", "xai", "venice", "moonshot", "ollama", "openai-compatible")
    models = {f"{name}/*": any_model(name, "chat") for name in on_chat}
    models |= {
        f"responses-{name}/*": any_model(name, "responses") for name in ("openai", "openrouter", "xai")
    }
    models |= {
        "anthropic/*": any_model("anthropic", "messages"),
        "priced-anthropic/*": any_model("anthropic", "messages", price=PRICE),
        "priced-openrouter/*": any_model("openrouter", "chat", price=PRICE),
        "fast/*": any_model("anthropic", "messages", params={"speed": "fast"}),
    }
    with Gateway(directory, standard_config(directory, *_peers) | {"models": models}) as gateway:
        yield gateway


@pytest.fixture
def gateway(_gateway, provider, claude, gpt):
    with _gateway.without_crashes():
        yield _gateway


@pytest.fixture(params=["relay", "run"])
def new_key(request, gateway):
    return lambda **limits: gateway.key(tools=["list_tasks"] if request.param == "run" else [], **limits)


@pytest.fixture
def charged(gateway, new_key, streamed):
    """Makes one call, and gives its cost and where that came from."""

    def call(model, **fields):
        key = new_key()
        reply = chat(gateway, key, "Hi", model=model, stream=streamed, **fields)
        assert (reply.status, reply.error) == (200, None)
        [record] = model_calls(gateway, key)
        assert spend(gateway, key) == record.get("cost", 0)
        return record.get("cost"), record.get("price_source")

    return call


def completion(usage, *, beside=None, in_choice=None, in_message=None):
    """A chat answer with more fields: beside its usage, in its last choice, or in its message."""

    def play(exchange):
        ending = {"index": 0, "finish_reason": "stop"} | (in_choice or {})
        rest = {"usage": usage} | (beside or {})
        if exchange.received.json.get("stream"):
            last = [chunk(choices=[ending | {"delta": {}}]), *[chunk(choices=[], **rest)] * bool(usage)]
            return stream(OPENING, text("Hi"), chunk(in_message), *last, DONE)(exchange)
        message = {"role": "assistant", "content": "Hi"} | (in_message or {})
        return exchange.reply({"id": "chatcmpl-1", "choices": [ending | {"message": message}]} | rest)

    return play


def response(usage, *items, **fields):
    def play(exchange):
        whole = {"id": "resp_1", "status": "completed", "output": items, "usage": usage} | fields
        if not exchange.received.json.get("stream"):
            return exchange.reply(whole)
        events = [{"type": "response.output_item.done", "item": item} for item in items]
        events.append({"type": "response.completed", "response": whole})
        return stream(*map(responses_provider.named_event, events))(exchange)

    return play


def tokens(given, written, **fields):
    return {"input_tokens": given, "output_tokens": written} | fields


@pytest.mark.parametrize(
    ("model", "answer", "due"),
    [
        pytest.param(
            "openai/gpt-audio",
            completion(COUNTS | {"prompt_tokens": 10_000, "prompt_tokens_details": {"audio_tokens": 10_000}}),
            (0.321, "list"),
            id="audio in",
        ),
        pytest.param(
            "openai/gpt-audio",
            completion(COUNTS | {"completion_tokens_details": {"audio_tokens": 100}}),
            (0.00665, "list"),
            id="audio out",
        ),
        pytest.param(
            "gemini/gemini-3.1-flash-image-preview",
            completion({"completion_tokens": 1120, "completion_tokens_details": {"image_tokens": 1120}}),
            (0.0672, "list"),
            id="image out",
        ),
        pytest.param(
            "gemini/gemini-3.1-flash-image-preview",
            completion({"completion_tokens": 1120}, in_message={"images": [IMAGE]}),
            (0.0672, "list"),
            id="image out, not counted apart",
        ),
        pytest.param(
            "openai/gpt-5.4",
            completion(COUNTS, beside={"service_tier": "priority"}),
            (0.0035, "list"),
            id="priority",
        ),
        pytest.param(
            "openai/gpt-5.4",
            completion(COUNTS, beside={"service_tier": "flex"}),
            (0.000875, "list"),
            id="flex",
        ),
        pytest.param(
            "openai/gpt-5.4",
            completion(COUNTS, beside={"service_tier": "new"}),
            (0.00175, "assumed"),
            id="unlisted tier",
        ),
        pytest.param(
            "moonshot/kimi-k3",
            completion(None, in_choice={"usage": COUNTS | {"cached_tokens": 50}}),
            (0.001665, "list"),
            id="usage in the last choice",
        ),
        pytest.param(
            "openrouter/openai/gpt-5.4",
            completion(COUNTS | {"cost": 0.05, "cost_details": {"upstream_inference_cost": 0.05}}),
            (0.05, "provider"),
            id="reported",
        ),
        pytest.param(
            "openrouter/openrouter/auto",
            completion(
                COUNTS | {"cost": 0.002, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.04}}
            ),
            (0.042, "provider"),
            id="reported, with the vendor's own bill",
        ),
        pytest.param(
            "xai/grok-4.7",
            completion(COUNTS | {"cost_in_usd_ticks": 123_000_000}),
            (0.0123, "provider"),
            id="ticks",
        ),
        pytest.param(
            "venice/any",
            completion(COUNTS, beside={"cost": {"usd": 0.01, "diem": 0.02}}),
            (0.03, "provider"),
            id="two balances",
        ),
        pytest.param(
            "openai-compatible/any",
            completion(COUNTS | {"cost": 7}),
            (None, None),
            id="reported in an unknown unit",
        ),
        pytest.param(
            "priced-openrouter/any", completion(COUNTS | {"cost": 0.05}), (0.0012, "config"), id="configured"
        ),
    ],
)
def test_a_chat_answer_costs_what_is_due(charged, provider, model, answer, due):
    provider.will(answer)
    assert charged(model) == due


SEARCH = responses_provider.SEARCH
LONG_WRITES = {
    "cache_write_tokens": 1000,
    "cache_write_tokens_details": {"ttl_12h_tokens": 600, "ttl_30m_tokens": 400},
}


@pytest.mark.parametrize(
    ("model", "answer", "due"),
    [
        pytest.param(
            "openai/gpt-6.2-sol",
            response(tokens(250, 100), service_tier="priority"),
            (0.003, "list"),
            id="priority",
        ),
        pytest.param(
            "openai/gpt-6.2-sol",
            response(tokens(1000, 0, input_tokens_details=LONG_WRITES)),
            (0.004, "list"),
            id="12-hour writes",
        ),
        pytest.param(
            "openai/gpt-6.2-sol",
            response(
                tokens(250, 100),
                SEARCH,
                SEARCH,
                SEARCH | {"action": {"type": "open_page"}},
                {"type": "file_search_call"},
            ),
            (0.024, "list"),
            id="searches",
        ),
        pytest.param(
            "openai/gpt-6.2-sol",
            response(tokens(250, 100), {"type": "image_generation_call"}),
            (0.0015, "assumed"),
            id="unlisted fee",
        ),
        pytest.param("openrouter/any", response(tokens(1, 1, cost=0.05)), (0.05, "provider"), id="reported"),
        pytest.param(
            "xai/grok-4.7", response(tokens(1, 1, cost_in_usd_ticks=10**8)), (0.01, "provider"), id="ticks"
        ),
    ],
)
def test_a_response_costs_what_is_due(charged, gpt, model, answer, due):
    gpt.will(answer)
    assert charged(f"responses-{model}") == due


def fell_back(category):
    hop = {"from": {"model": "claude-fable-5"}, "to": {"model": "claude-opus-5"}}
    steps = [tokens(1000, 0, type="message"), tokens(100, 10, type="fallback_message", model="claude-opus-5")]
    block = {"type": "fallback", "trigger": {"type": "refusal", "category": category}} | hop
    return message(tokens(100, 10, iterations=steps), block)


def message(usage, *blocks, **ending):
    def play(exchange):
        end = {"stop_reason": "end_turn"} | ending
        if not exchange.received.json.get("stream"):
            return exchange.reply({"id": "msg_1", "content": blocks, "usage": usage} | end)
        events = [{"type": "message_start", "message": {"id": "msg_1", "usage": tokens(1, 0)}}]
        for index, block in enumerate(blocks):
            events.append({"type": "content_block_start", "index": index, "content_block": block})
            events.append({"type": "content_block_stop", "index": index})
        events += [{"type": "message_delta", "delta": end, "usage": usage}, {"type": "message_stop"}]
        return stream(*map(messages_provider.named_event, events))(exchange)

    return play


SEARCHED = message(tokens(50, 5, server_tool_use={"web_search_requests": 5}))
COMPACTED = [tokens(10_000, 1000, type="compaction"), tokens(50, 5, type="message")]
ADVISED = [tokens(50, 5, type="message"), tokens(1000, 100, type="advisor_message", model="claude-fable-5")]
HOUR = {"cache_creation_input_tokens": 1000, "cache_creation": {"ephemeral_1h_input_tokens": 600}}


@pytest.mark.parametrize(
    ("model", "answer", "due"),
    [
        pytest.param("anthropic/claude-sonnet-5-6", SEARCHED, (0.05015, "list"), id="searches"),
        pytest.param(
            "priced-anthropic/claude-opus-5",
            SEARCHED,
            (0.05015, "config"),
            id="searches, at a configured price",
        ),
        pytest.param(
            "anthropic/claude-sonnet-5-6",
            message(tokens(50, 5, **HOUR)),
            (0.00355, "list"),
            id="1-hour writes",
        ),
        pytest.param(
            "anthropic/claude-opus-5-5", message(tokens(50, 5, speed="fast")), (0.0006, "list"), id="fast"
        ),
        pytest.param(
            "anthropic/claude-sonnet-5-6",
            message(tokens(50, 5, inference_geo="us")),
            (0.000165, "list"),
            id="US",
        ),
        pytest.param(
            "anthropic/claude-sonnet-5-6",
            message(tokens(50, 5, iterations=COMPACTED)),
            (0.03015, "list"),
            id="compaction",
        ),
        pytest.param(
            "anthropic/claude-sonnet-5-6",
            message(tokens(50, 5, iterations=ADVISED)),
            (0.01515, "list"),
            id="advisor",
        ),
        pytest.param(
            "anthropic/claude-fable-5",
            fell_back("bio"),
            (0.01075, "list"),
            id="billed refusal, then fallback",
        ),
        pytest.param(
            "anthropic/claude-fable-5",
            fell_back("cyber"),
            (0.00075, "list"),
            id="free refusal, then fallback",
        ),
        pytest.param(
            "anthropic/claude-fable-5",
            message(tokens(1000, 0), stop_reason="refusal", stop_details={"category": "cyber"}),
            (0, "list"),
            id="free refusal",
        ),
    ],
)
def test_a_message_costs_what_is_due(charged, claude, model, answer, due):
    claude.will(answer)
    assert charged(model) == due


def test_an_unlisted_version_works_under_a_budget_and_its_cost_is_called_an_estimate(gateway, claude):
    key = gateway.key(max_budget=1)
    claude.will(claude.turn("Hello."))
    assert chat(gateway, key, "Hi", model="anthropic/claude-opus-4-9").text == "Hello."
    [record] = model_calls(gateway, key)
    total = gateway.get("/admin/usage", key_id=record["key_id"]).json()["total"]
    assert total["cost"] == total["estimated_cost"] == 0.000175
    [warning] = (line for line in gateway.log_lines() if line.get("model") == "claude-opus-4-9")
    assert warning["priced_as"] == "claude-opus-4-8"


def test_a_local_model_works_under_a_budget_with_any_file(gateway, provider):
    key = gateway.key(max_budget=0.01)
    provider.will(provider.turn("Hello."))
    file = {"type": "file", "file": {"file_id": "f"}}
    assert chat(gateway, key, [user([file])], model="ollama/qwen3").text == "Hello."
    assert spend(gateway, key) == 0


def cap_of(exchange):
    request = exchange.received.json
    return next(
        request[name]
        for name in ("max_tokens", "max_completion_tokens", "max_output_tokens")
        if name in request
    )


def tier_of(exchange):
    """As in a project whose default is priority."""
    return exchange.received.json.get("service_tier", "priority")


def at_priority(exchange):
    written = {"cache_write_tokens": 4000}
    usage = tokens(4000, cap_of(exchange), input_tokens_details=written)
    return response(usage, service_tier=tier_of(exchange))(exchange)


def for_12_hours(exchange):
    written = {"cache_write_tokens": 4000, "cache_write_tokens_details": {"ttl_12h_tokens": 4000}}
    usage = tokens(4000, cap_of(exchange), input_tokens_details=written)
    return response(usage, service_tier=tier_of(exchange))(exchange)


def all_image(exchange):
    usage = {
        "completion_tokens": (cap := cap_of(exchange)),
        "completion_tokens_details": {"image_tokens": cap},
    }
    return completion(usage | {"prompt_tokens": 4000})(exchange)


def fast_in_the_us(exchange):
    return message(tokens(4000, cap_of(exchange), speed="fast", inference_geo="us"))(exchange)


@pytest.mark.parametrize(
    ("model", "answer", "fields"),
    [
        ("responses-openai/gpt-6.2-sol", at_priority, {}),
        ("responses-openai/gpt-6.2-sol", for_12_hours, {"prompt_cache_options": {"ttl": "12h"}}),
        ("gemini/gemini-3.1-flash-image-preview", all_image, {}),
        ("fast/claude-opus-5-5", fast_in_the_us, {}),
    ],
    ids=["priority by default", "12-hour writes", "images out", "fast by the config"],
)
def test_a_budget_holds_at_the_dearest_rates(gateway, provider, claude, gpt, model, answer, fields):
    provider.otherwise = claude.otherwise = gpt.otherwise = answer
    gpt.allowed, claude.allowed = set(fields), {"speed"}
    key = gateway.key(max_budget=0.1)
    # A cap that the client asks for is kept whole if the budget seems to hold it.
    caps = range(5000, 0, -250)
    statuses = [chat(gateway, key, "x" * 4000, model=model, max_tokens=cap, **fields).status for cap in caps]
    assert (statuses[0], statuses[-1]) == (200, 402)
    assert 0.05 < spend(gateway, key, statuses.count(200)) <= 0.1


@pytest.mark.parametrize(("ttl", "status"), [(None, 200), ("5m", 200), ("1h", 402)])
def test_the_hours_rate_is_reserved_only_if_the_request_asks_for_it(gateway, claude, ttl, status):
    claude.otherwise = claude.turn("Hello.")
    mark = {"type": "ephemeral"} | ({"ttl": ttl} if ttl else {})
    body = {
        "max_tokens": 16,
        "messages": [user([{"type": "text", "text": "é" * 5000, "cache_control": mark}])],
    }
    reply = gateway.post(
        "/v1/messages", gateway.key(max_budget=0.03), model="anthropic/claude-sonnet-5-6", **body
    )
    assert reply.status_code == status


def thinks_past_the_cap(exchange):
    """As xAI does on both of its APIs: the cap limits only the visible reply."""
    if "input" in exchange.received.json:
        return response(tokens(1300, 5100, output_tokens_details={"reasoning_tokens": 5000}))(exchange)
    return completion({"prompt_tokens": 1300, "completion_tokens": 100, "total_tokens": 6400})(exchange)


@pytest.mark.parametrize("model", ["xai/grok-4.7", "responses-xai/grok-4.7"])
def test_a_budget_holds_though_the_cap_leaves_reasoning_out(gateway, new_key, provider, gpt, model):
    provider.otherwise = gpt.otherwise = thinks_past_the_cap
    small = chat(gateway, new_key(max_budget=0.01), "Hi", model=model)
    assert (small.status, provider.requests, gpt.requests) == (402, [], [])
    assert ("reasoning" in small.error["message"], "spent" in small.error["message"]) == (True, False)

    key = new_key(max_budget=1)
    statuses = [chat(gateway, key, "Hi", model=model).status for _ in range(25)]
    assert (statuses[:15], statuses[-1]) == ([200] * 15, 402)
    assert spend(gateway, key, statuses.count(200)) <= 1


def test_a_grok_that_does_not_reason_fits_a_small_budget(gateway, provider):
    provider.otherwise = provider.turn("Hello.")
    key = gateway.key(max_budget=0.01)
    assert chat(gateway, key, "Hi", model="xai/grok-4.20-0309-non-reasoning").text == "Hello."
    assert chat(gateway, key, "Hi", model="xai/grok-4.3", reasoning_effort="none").text == "Hello."


def test_reasoning_that_was_asked_for_gets_room_or_a_refusal(gateway, provider):
    provider.otherwise = provider.turn("Hello.")
    asked = {"model": "priced-openrouter/any", "reasoning_effort": "high"}
    refused = chat(gateway, gateway.key(max_budget=0.005), "Hi", **asked)
    assert (refused.status, "reasoning" in refused.error["message"], provider.requests) == (402, True, [])
    assert chat(gateway, gateway.key(max_budget=0.03), "Hi", **asked).status == 200
    assert 2900 < provider.last["max_tokens"] < 3000


def test_a_model_that_searches_the_web_is_refused_under_a_budget(gateway):
    reply = chat(gateway, gateway.key(max_budget=1), "Hi", model="openrouter/openai/gpt-5.4:online")
    assert (reply.status, "`:online`" in reply.error["message"]) == (400, True)
