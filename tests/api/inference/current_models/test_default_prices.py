"""Today's models under small budgets, with no `price` in the config."""

import pytest

from tests.api.inference.current_models.conftest import PROMPT
from tests.api.inference.current_models.vendor import MODELS, Vendor, agent_on
from tests.support.clients import chat
from tests.support.fixtures import PROVIDER_KEY, new_user, standard_config
from tests.support.gateway import Gateway, written_out
from tests.support.providers.provider import error, turn
from tests.support.servers import eventually
from wispgate.config.schema.builtin_profiles import PROVIDERS

# The others stand for models that haven't been released.
SOLD = [name for name in MODELS if name not in ("openai/gpt-7.1-vega", "anthropic/claude-opus-6-1")]
ASTRA = "openai/gpt-6.3-astra"
FABLE = "openrouter/anthropic/claude-fable-5.1"


def at_venice(name, input, output, **more):
    pricing = {"input": {"usd": input, "diem": input}, "output": {"usd": output, "diem": output}}
    return {"id": name, "model_spec": {"pricing": pricing | more, "availableContextTokens": 128_000}}


def at_openrouter(name, prompt, completion, **more):
    pricing = {"prompt": prompt, "completion": completion}
    return {"id": name, "context_length": 128_000, "pricing": pricing | more}


LISTS = {
    "/venice/v1/models": [
        at_venice("llama-3.3-70b", 0.7, 2.8),
        at_venice("claude-sonnet-5", 3, 15, cache_input={"usd": 0.3}, cache_write={"usd": 3.75}),
        at_venice(
            "long",
            1,
            1,
            extended={"context_token_threshold": 9000, "input": {"usd": 2}, "output": {"usd": 4}},
        ),
        at_venice("broken", "NaN", None),
    ],
    "/openrouter/v1/models": [
        at_openrouter("acme/new", "0.0000002", "0.0000008"),
        at_openrouter(
            "acme/long", "0.000001", "0.000004", overrides=[{"min_prompt_tokens": 9000, "prompt": "0.000003"}]
        ),
        at_openrouter("openrouter/auto", "-1", "-1"),
    ],
}


class PublishingVendor(Vendor):
    def answer(self, exchange):
        if exchange.command == "GET" and exchange.path in LISTS:
            self.requests.remove(exchange.received)
            return exchange.reply({"data": LISTS[exchange.path]})
        return super().answer(exchange)


@pytest.fixture(scope="module")
def _vendor():
    vendor = PublishingVendor()
    yield vendor
    vendor.close()


@pytest.fixture(scope="module")
def models(_vendor):
    def at(provider, **settings):
        url = _vendor.url if provider == "anthropic" else f"{_vendor.url}/{provider}/v1"
        return {"provider": provider, "base_url": url, "api_key": PROVIDER_KEY} | settings

    dated = f"{_vendor.url}/azure/deployments/production?api-version=2025-04-01-preview"
    return {f"{provider}/*": at(provider) for provider in PROVIDERS if provider != "mock"} | {
        # The name `openai` means plain chat at any host but OpenAI's.
        "openai/*": at("openai", profile=written_out(PROVIDERS["openai"])),
        "dated-azure": at("azure", base_url=dated, base_model="gpt-6.3-astra"),
    }


@pytest.fixture(scope="module")
def _current_gateway(tmp_path_factory, _peers, models):
    directory = tmp_path_factory.mktemp("default-prices")
    agent = {"system_prompt": PROMPT, "tools": ["*_task*"], "memory": True}
    agents = {agent_on(name): agent | {"model": name} for name in SOLD}
    config = standard_config(directory, *_peers) | {"models": models, "agents": agents}
    with Gateway(directory, config) as gateway:
        yield gateway


def words(size):
    return "word " * (size // 5)


def only_call(gateway, key):
    key_id = gateway.info(key)["token_id"]
    [record] = eventually(lambda: gateway.audit(type="model_call", key_id=key_id))
    return record


@pytest.mark.parametrize("model", SOLD)
def test_an_agent_holds_a_conversation_on_one_dollar(gateway, connect, model):
    key = gateway.key(tools=["*_task*"], user_id=new_user(), policy="open", max_budget=1)
    client = connect("chat", agent_on(model), key, stream=True)
    said = ["My dog is called Biscuit.", "What is on my list?", "Thanks.", "And on my list now?"]
    assert [client.say(each).text for each in said] == ["Answer 1.", "Answer 3.", "Answer 4.", "Answer 6."]


@pytest.mark.parametrize(
    ("alias", "listed"),
    [
        ("xai/grok-4.20-reasoning", "xai/grok-4.20"),
        ("xai/grok-4.20-non-reasoning-latest", "xai/grok-4.20"),
        ("gemini/models/gemini-3.8-flash", "gemini/gemini-3.8-flash"),
    ],
)
def test_another_name_for_a_model_has_its_list_price(gateway, alias, listed):
    records = []
    for model in (alias, listed):
        key = gateway.key(max_budget=1)
        assert chat(gateway, key, "Hi", model=model).status == 200
        records.append(only_call(gateway, key))
    assert {(each["cost"], each["price_source"]) for each in records} == {(records[1]["cost"], "list")}


@pytest.mark.parametrize(
    ("model", "rates", "source"),
    [
        ("venice/llama-3.3-70b", (0.7, 2.8), "list"),
        ("venice/long", (2, 4), "list"),
        ("openrouter/acme/new:nitro", (0.2, 0.8), "list"),
        ("openrouter/acme/long", (3, 4), "list"),
        ("openrouter/qwen/qwen9:free", (0, 0), "list"),
        ("venice/broken", (10, 50), "assumed"),
        ("openrouter/openrouter/auto", (10, 50), "assumed"),
    ],
)
def test_a_stream_with_no_reported_cost_is_charged_at_the_providers_rates(
    gateway, vendor, model, rates, source
):
    vendor.will(turn(words(2000), usage={"prompt_tokens": 40_000, "completion_tokens": 500}))
    key = gateway.key(max_budget=1)
    chat(gateway, key, words(40_000), model=model)
    record = only_call(gateway, key)
    usage = record["usage"]
    due = (usage["prompt_tokens"] * rates[0] + usage["completion_tokens"] * rates[1]) / 10**6
    assert (record["cost"], record["price_source"]) == (pytest.approx(due), source)


@pytest.mark.parametrize("model", ["venice/llama-3.3-70b", "openrouter/qwen/qwen9:free"])
def test_a_long_prompt_to_a_cheap_model_fits_a_small_budget(gateway, model):
    assert chat(gateway, gateway.key(max_budget=0.1), words(90_000), model=model).status == 200


@pytest.mark.parametrize("model", ["xai/grok-4.20-multi-agent", "venice/llama-3.3-70b:enable_web_search=on"])
def test_a_model_whose_cost_has_no_bound_is_refused(gateway, vendor, model):
    reply = chat(gateway, gateway.key(max_budget=100), "Hi", model=model)
    assert (reply.status, "no bound" in reply.error["message"], vendor.requests) == (400, True, [])


def test_pro_mode_is_refused(gateway, vendor):
    body = {"model": ASTRA, "input": "Hi", "store": False, "reasoning": {"mode": "pro"}}
    reply = gateway.post("/v1/responses", gateway.key(max_budget=1), **body)
    assert (reply.status_code, reply.json()["error"]["param"], vendor.requests) == (400, "reasoning.mode", [])


@pytest.mark.parametrize("model", [ASTRA, "azure/gpt-6.3-astra"])
@pytest.mark.parametrize(("budget", "tier"), [(1, "default"), (20, None)])
def test_the_standard_tier_is_asked_for_if_priority_does_not_fit(gateway, vendor, model, budget, tier):
    assert chat(gateway, gateway.key(max_budget=budget), words(60_000), model=model).status == 200
    assert vendor.last.get("service_tier") == tier


@pytest.mark.parametrize(
    ("budget", "added"), [(1, {"max_price": {"prompt": 10, "completion": 50}}), (20, {})]
)
def test_openrouter_is_held_to_its_list_price_if_twice_that_does_not_fit(gateway, vendor, budget, added):
    key = gateway.key(max_budget=budget)
    assert chat(gateway, key, words(60_000), model=FABLE, provider={"zdr": True}).status == 200
    assert vendor.last["provider"] == {"zdr": True} | added


def test_a_tier_that_the_client_left_to_the_project_is_reserved_as_priority(gateway):
    reply = chat(gateway, gateway.key(max_budget=1), words(60_000), model=ASTRA, service_tier="auto")
    assert (reply.status, "`service_tier: default`" in reply.error["message"]) == (402, True)


@pytest.mark.parametrize(
    ("model", "field", "refusal"),
    [
        ("dated-azure", "service_tier", error(400, "Unrecognized request argument supplied: service_tier")),
        (FABLE, "provider", error(404, "No endpoints found that satisfy the max price for this request")),
    ],
    ids=["tier", "price"],
)
def test_if_the_provider_refuses_the_standard_rate_the_dearer_is_reserved(
    gateway, vendor, model, field, refusal
):
    vendor.will(refusal)
    assert chat(gateway, gateway.key(max_budget=1), "Hi", model=model).status == 200
    assert [field in each.json for each in vendor.requests] == [True, False]
    vendor.will(refusal)
    reply = chat(gateway, gateway.key(max_budget=1), words(60_000), model=model)
    assert (reply.status, "`price`" in reply.error["message"]) == (402, True)
