from math import ceil

import pytest
from genai_prices import Usage as ListedUsage
from genai_prices import calc_price
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given
from hypothesis import strategies as st

from wispgate.access.billing.cost_estimate import CostCeiling, CostEstimate
from wispgate.access.billing.prices import price_table_for
from wispgate.access.billing.rates import Charge
from wispgate.config import ModelConfig, Price
from wispgate.config.schema.builtin_profiles import PROVIDERS
from wispgate.core.usage import Usage
from wispgate.wire.billing import read_reported_cost

SOME = Usage(1000, 100)
CURRENT = {
    "openai": "gpt-6.2-sol",
    "azure": "gpt-6.2-sol",
    "anthropic": "claude-sonnet-5-6",
    "gemini": "gemini-4-neon",
    "openrouter": "anthropic/claude-sonnet-5.6",
    "groq": "openai/gpt-oss-120b",
    "mistral": "mistral-large-latest",
    "deepseek": "deepseek-flash",
    "xai": "grok-4.7",
    "together": "moonshotai/Kimi-K3",
    "cerebras": "gpt-oss-120b",
    "moonshot": "kimi-k3",
}


def price_table(provider, model, **settings):
    settings = {"base_url": PROVIDERS[provider].base_url} | settings
    return price_table_for(ModelConfig(provider=provider, model=model, **settings), has_budget=True)


@pytest.mark.parametrize("input_tokens", [1000, 200_000, 200_001])
@pytest.mark.parametrize(
    ("provider", "listed_as", "base_url", "model"),
    [
        ("anthropic", "anthropic", "", "claude-sonnet-4-5"),
        ("xai", "x-ai", "", "grok-4.7"),
        ("openrouter", "openrouter", "", "openai/gpt-5.4"),
        ("openai-compatible", "openai", "https://api.openai.com/v1", "gpt-5.4-mini"),
        ("openai", "groq", "https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
    ],
)
def test_a_listed_price_costs_what_the_catalogue_says(provider, listed_as, base_url, model, input_tokens):
    usage = ListedUsage(input_tokens=input_tokens, output_tokens=300, cache_read_tokens=200)
    expected = calc_price(usage, model, provider_id=listed_as).total_price * 10**9
    charge = price_table(provider, model, base_url=base_url).charge(Usage(input_tokens, 300, cached=200))
    assert charge == Charge(expected, "list")


@pytest.mark.parametrize(("provider", "model"), CURRENT.items())
def test_each_hosted_provider_is_found_in_the_list(provider, model):
    charge = price_table(provider, model).charge(SOME)
    assert (charge.source, charge.amount > 0) == ("list", True)


@pytest.mark.parametrize("provider", CURRENT)
def test_text_on_every_listed_model_costs_what_genai_prices_calculates(provider):
    listed_as = {"gemini": "google", "xai": "x-ai", "moonshot": "moonshotai"}.get(provider, provider)
    entries = get_snapshot().find_provider(None, listed_as, None).models
    priced = [(entry.id, found) for entry in entries if (found := price_table(provider, entry.id))]
    compared = 0
    for name, found in priced:
        for size in (1003, 100_000, 100_001, 300_007):
            charge = found.charge(Usage(size, 77, cached=300, reasoning=11, cache_write=200))
            if charge.source == "list":
                usage = ListedUsage(
                    input_tokens=size,
                    output_tokens=77,
                    cache_read_tokens=300,
                    cache_write_tokens=200,
                    output_reasoning_tokens=11,
                )
                at = getattr(found, "fallback", found).at
                due = calc_price(usage, name, provider_id=listed_as, genai_request_timestamp=at).total_price
                assert charge.amount == ceil(due * 10**9), name
                compared += 1
    assert compared > 2 * len(entries)


def test_a_deployment_is_priced_by_its_base_model():
    assert price_table("azure", "prod") is None
    assert price_table("azure", "prod", base_model="gpt-6.2-sol").charge(SOME) == Charge(3_000_000, "list")


def test_a_listed_embedding_model_has_a_price():
    assert price_table("openai", "text-embedding-3-small").charge(Usage(1000)) == Charge(20_000, "list")


@pytest.mark.parametrize(
    ("provider", "model", "sibling"),
    [
        ("anthropic", "claude-mythos-5", "claude-mythos-5-2"),
        ("anthropic", "claude-opus-4-9", "claude-opus-4-8"),
        ("openai", "gpt-6.15-terra-2027-01-05", "gpt-6.1-terra"),
        ("azure", "gpt-6.15-terra", "gpt-6.1-terra"),
        ("xai", "grok-4.65-latest", "grok-4.6"),
        ("openrouter", "openai/gpt-5.4:nitro", "openai/gpt-5.4"),
    ],
)
def test_an_unlisted_version_is_charged_as_its_nearest_sibling_and_says_so(provider, model, sibling):
    assert price_table(provider, model).charge(SOME) == Charge(
        price_table(provider, sibling).charge(SOME).amount, "assumed"
    )


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai-compatible", "gpt-5.4"),
        ("groq", "openai/gpt-oss-999b"),
        ("openai", "gpt-6-nova"),
        ("ollama", "gpt-oss:120b-cloud"),
    ],
)
def test_a_model_does_not_borrow_the_price_of_another_host_size_or_family(provider, model):
    assert price_table(provider, model, base_url="https://llm.example/v1") is None


@pytest.mark.parametrize("provider", ["ollama", "vllm", "llama.cpp"])
def test_a_self_hosted_model_is_free_unless_it_has_a_price(provider):
    assert price_table(provider, "gpt-oss-120b").charge(SOME) == Charge(0, "local")
    assert price_table(provider, "x", price=Price(input=1, output=2)).charge(SOME) == Charge(
        1_200_000, "config"
    )


def test_a_model_with_only_a_reported_price_is_guessed_at_only_under_a_budget():
    assert price_table_for(ModelConfig(provider="venice", model="gpt-5.4")).charge(SOME) is None
    assert price_table("venice", "gpt-5.4").charge(SOME) == Charge(15_000_000, "assumed")


def test_a_fee_for_each_request_is_charged_and_reserved_but_not_for_a_refusal():
    sonar = price_table("openai-compatible", "sonar", base_url="https://api.perplexity.ai")
    due = calc_price(
        ListedUsage(input_tokens=1, output_tokens=0), "sonar", provider_id="perplexity"
    ).total_price
    rates = sonar.highest_rates(1, {})
    assert sonar.charge(Usage(1)).amount == due * 10**9 == (rates.request + rates.input) // 1000 > 10**6
    assert sonar.charge(Usage()).amount == 0


@pytest.mark.parametrize("cost", [-1, "0.5", True, 1e300, None, {}, {"usd": 0, "diem": 0}, {"usd": "1"}])
def test_a_cost_that_makes_no_sense_is_not_believed(cost):
    assert read_reported_cost({"cost": cost}) is None


@given(st.lists(st.integers(0, 400_000), min_size=11, max_size=11), st.sampled_from(["default", "priority"]))
def test_any_counts_are_priced_within_the_highest_rates(counts, tier):
    """Even parts that exceed their whole, which genai-prices itself refuses."""
    given, output, cached, reasoning, stored, stored_long, *media = counts
    names = ["input_audio", "input_image", "input_video", "output_audio", "output_image"]
    units = {f"{name}_tokens": count for name, count in zip(names, media, strict=True)}
    usage = Usage(given, output, cached, reasoning, False, stored, stored_long, units, {"service_tier": tier})
    for provider in ("openai", "gemini", "anthropic"):
        seller = get_snapshot().find_provider(None, provider.replace("gemini", "google"), None)
        for entry in seller.models[given % 7 :: 7]:
            if priced := price_table(provider, entry.id):
                rates = priced.highest_rates(given, {} if provider == "openai" else usage.conditions)
                dearest = max(
                    rates.input,
                    rates.cache_write,
                    rates.cache_write_long,
                    rates.input_audio,
                    rates.input_image,
                )
                most = given * dearest + output * rates.output + rates.request
                assert 0 <= priced.charge(usage).amount <= -(-most // 1000), entry.id


def estimate(fixed=0, per_token=10**7, cap=32_000, **fields):
    sizes = {"likely_input": 1, "max_input": 1, "choices": 1}
    about = {"model": "m", "run_id": None, "is_request": True, "price_table": None, "is_client_cap": False}
    return CostEstimate(**sizes, **about | fields, ceiling=CostCeiling(fixed, per_token), cap=cap)


@given(
    made=st.builds(
        estimate,
        fixed=st.integers(0, 10**13),
        per_token=st.sampled_from([0, 37_500, 2_500_000, 600_000_000]),
        cap=st.integers(1, 10**5),
        is_client_cap=st.booleans(),
        min_cap=st.sampled_from([16, 1024]),
        thinking_room=st.sampled_from([0, 4096]),
    ),
    unspent=st.integers(-(10**6), 10**10),
    reserved=st.integers(0, 10**9),
)
def test_a_fitted_cap_never_costs_more_than_is_free(made, unspent, reserved):
    if (cap := made.fit(unspent, reserved)) is not None:
        assert min(made.min_cap, made.cap) <= cap <= made.cap
        assert made.worst_cost(cap) <= unspent - reserved
    assert (made.fit(unspent, 0) is None) == (made.min_cost > unspent)


def test_room_to_think_comes_before_room_for_a_second_call():
    plain, thinker, three_cents = estimate(), estimate(thinking_room=4096), 3 * 10**7
    assert (plain.fit(three_cents, 0), thinker.fit(three_cents, 0)) == (1500, 3000)
    assert (plain.fit(three_cents, 10**7), thinker.fit(three_cents, 10**7)) == (1000, None)


def test_a_search_models_price_is_marked_as_leaving_out_its_fee():
    assert price_table("openai", "gpt-5-search-api").charge(Usage(100, 10)).source == "assumed"
