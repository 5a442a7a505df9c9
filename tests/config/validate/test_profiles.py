import json
import re

import pytest

from tests.support.gateway import written_out
from wispgate.config.schema.builtin_profiles import PROVIDERS
from wispgate.core.profile import Profile

NEWER = "max_completion_tokens"


@pytest.fixture
def model(load):
    def model(fields, profiles="", **environ):
        return load(f"profiles: {{{profiles}}}\nmodels: {{m: {{{fields}}}}}", **environ).settings.models["m"]

    return model


def test_each_layer_overrides_only_the_keys_that_it_gives(model):
    mine = model(
        "provider: Mine, profile: {stream_options: true, call_ids: null}",
        "mistral: {call_ids: max-40, schemas: plain}, mine: {extends: mistral, schemas: any}",
    )
    profile = mine.profile
    assert (profile.stream_options, profile.schemas, profile.call_ids) == (True, "any", "max-40")
    assert (profile.max_tokens_field, mine.base_url) == ("max_tokens", "https://api.mistral.ai/v1")
    assert mine.provider == "mistral"


def test_a_new_profile_starts_from_plain_chat(model):
    mine = model(
        "provider: acme",
        "acme: {base_url: 'https://acme.test', api_path: /v2, key_variables: [ACME], key_header: X-Key}",
        ACME="k-1",
    )
    assert (mine.provider, mine.base_url, mine.api_key) == (
        "openai-compatible",
        "https://acme.test/v2",
        "k-1",
    )
    assert (mine.profile.key_header, mine.profile.apis) == ("x-key", ["chat"])


def test_an_override_holds_under_litellms_prefix_too(model):
    assert model("provider: together_ai", "together: {schemas: plain}").profile.schemas == "plain"


def test_a_profiles_headers_add_to_those_below(model):
    claude = model("provider: anthropic, profile: {headers: {X-Team: a}}")
    assert claude.profile.headers == {"anthropic-version": "2023-06-01", "x-team": "a"}


@pytest.mark.parametrize(
    ("fields", "profiles", "key"),
    [
        ("provider: a", "a: {extends: groq}", "groq-1"),
        ("provider: a", "a: {extends: groq, base_url: 'https://h'}", ""),
        ("provider: groq, base_url: 'https://h'", "groq: {key_variables: [OWN]}", ""),
        ("provider: groq, profile: {base_url: 'https://h'}", "", ""),
        ("provider: a", "a: {extends: groq, base_url: 'https://h', key_variables: [OWN]}", "own-1"),
        ("provider: a, base_url: 'https://h'", "a: {key_variables: [OWN]}", "own-1"),
        ("provider: a, base_url: 'https://other'", "a: {base_url: 'https://h', key_variables: [OWN]}", ""),
        (
            "provider: b",
            "a: {base_url: 'https://h', key_variables: [OWN]}, b: {extends: a, base_url: 'https://other'}",
            "",
        ),
    ],
)
def test_a_key_variable_stays_with_the_address_that_it_was_named_for(model, fields, profiles, key):
    assert model(fields, profiles, GROQ_API_KEY="groq-1", OWN="own-1").api_key == key


@pytest.mark.parametrize(
    ("fields", "apis", "cap", "call_ids"),
    [
        ("provider: openai", "chat responses", NEWER, "max-40"),
        ("provider: openai, base_url: 'https://eu.api.openai.com/v1'", "chat responses", NEWER, "max-40"),
        ("provider: openai, base_url: 'https://h/v1'", "chat", None, "any"),
        (
            "provider: openai, base_url: 'https://h/v1', profile: {apis: [responses]}",
            "responses",
            None,
            "any",
        ),
        ("base_url: 'https://api.openai.com/v1'", "chat", NEWER, "max-40"),
        ("provider: azure, base_url: 'https://h'", "chat responses", NEWER, "max-40"),
        ("provider: azure, base_url: 'https://h?api-version=2024-10-21'", "chat", NEWER, "max-40"),
        ("provider: azure, base_url: 'https://h?api-version=2024-06-01'", "chat", "max_tokens", "max-40"),
        ("provider: anthropic, base_url: 'https://h'", "messages", None, "any"),
        ("provider: openai, reasoning: {mode: tag-based}", "chat", NEWER, "max-40"),
    ],
)
def test_what_is_assumed_depends_on_the_address(model, fields, apis, cap, call_ids):
    profile = model(fields).profile
    assert (profile.apis, profile.max_tokens_field, profile.call_ids) == (apis.split(), cap, call_ids)


def test_a_models_own_profile_replaces_only_the_keys_that_it_gives(model):
    assert model("provider: mock, profile: {max_output_tokens: 9}").profile == Profile(max_output_tokens=9)


def test_claude_thinks_by_budget_up_to_version_4_5():
    older = [
        "3-7-sonnet-latest",
        "sonnet-4-20250514",
        "opus-4-0",
        "opus-4-1@20250805",
        "haiku-4-5",
        "opus-4-5-20251101",
    ]
    newer = ["opus-4-6", "sonnet-4-6-20260217", "opus-4-10", "sonnet-5", "haiku-5-5", "fable-5-1"]
    pattern = PROVIDERS["anthropic"].budget_thinkers
    assert [name for name in older + newer if re.search(pattern, f"claude-{name}")] == older


@pytest.mark.parametrize(
    ("profiles", "message"),
    [
        ("a: {extends: b}, b: {extends: a}", "b.extends: these profiles extend each other in a circle"),
        ("a: {extends: a}", "a.extends: these profiles extend each other"),
        ("groq: {extends: a}, a: {extends: groq}", "a.extends: these profiles extend each other"),
        ("together: {extends: together_ai}", "together.extends: these profiles extend each other"),
        ("openai-compatible: {extends: a}, a: {}", "a: these profiles extend each other"),
        ("a: {extends: grok}", "a.extends: unknown provider; did you mean groq?"),
        ("a: {}, A: {}", "A: this name is already used"),
        ("a: {budget_thinkers: (}", "a.budget_thinkers: this is not a regular expression"),
        ("a: {models: [{efforts: []}]}", "a.models[0].match: a rule needs the globs"),
        ("a: {models: [{match: [x], effort: []}]}", "a.models[0].effort: unknown key; did you mean efforts?"),
        ("a: {models: [{match: [x], headers: {a: b}}]}", "a.models[0].headers: this belongs to the whole"),
        ("a: {shuts_down: soon}", "a.shuts_down: expected a day"),
        ("a: {apis: []}", "a.apis: this is empty"),
        ("a: {apis: [message]}", "a.apis[0]: unknown value; did you mean messages?"),
        ("a: {base_url: acme.test}", "a.base_url: expected a URL"),
        ("a: {api_path: v1}", "a.api_path: expected a path"),
        ("a: {key_header: 'x key'}", "a.key_header: expected a header's name"),
        ("a: {headers: {X-A: é}}", "a.headers.X-A: this goes in an HTTP header"),
        ("a: {renamed: {seed: }}", "a.renamed.seed: this is empty"),
    ],
)
def test_a_mistake_in_a_profile_is_found_though_no_model_uses_it(load_error, profiles, message):
    assert load_error(f"profiles: {{{profiles}}}").startswith(f"wispgate.yaml:1: profiles.{message}")


def test_the_configs_rules_and_keys_win_over_the_built_in_rules(model):
    rules = "openai: {output_limit: 900, models: [{match: [GPT-6.2-*], efforts: [high]}]}"
    profile = model("provider: openai, api_key: k, model: gpt-6.2-sol", rules).effective_profile
    assert (profile.efforts, profile.output_limit, profile.reasons_by_default) == (["high"], 900, True)
    own = model(
        "provider: openai, api_key: k, model: gpt-6.2-sol, profile: {efforts: []}", rules
    ).effective_profile
    assert own.efforts == []


@pytest.mark.parametrize(
    ("provider", "unknown", "newest"),
    [
        ("openai", "gpt-6.10-astra", "gpt-6.3-astra"),
        ("openai", "gpt-10", "gpt-6.3-astra"),
        ("openai", "ft:gpt-4.1:acme::x1", "gpt-4.1"),
        ("anthropic", "claude-sonnet-5-7", "claude-sonnet-5-6"),
        ("anthropic", "claude-sonnet-6", "claude-sonnet-5-6"),
        ("anthropic", "claude-opus-6-5", "claude-opus-5-6"),
        ("anthropic", "claude-haiku-6", "claude-haiku-5-5"),
        ("anthropic", "claude-opus-5-20270101", "claude-opus-5"),
        ("gemini", "models/gemini-5-neon", "gemini-4-neon"),
        ("xai", "grok-5", "grok-4.7"),
        ("moonshot", "kimi-k4", "kimi-k3"),
    ],
)
def test_an_unknown_model_gets_the_ways_of_its_newest_sibling(provider, unknown, newest):
    assert PROVIDERS[provider].for_model(unknown) == PROVIDERS[provider].for_model(newest)
    assert PROVIDERS[provider].for_model(unknown) != PROVIDERS[provider].for_model("something-else")


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_built_in_rules_are_valid_as_a_config(load, provider):
    written = written_out(PROVIDERS[provider])
    config = load(json.dumps({"profiles": {"copy": written}, "models": {"m": {"provider": "mock"}}}))
    assert config.settings.profiles["copy"].models == PROVIDERS[provider].models


def test_a_model_that_is_known_to_be_ending_brings_a_warning(load):
    text = "models: {gpt-4o: {provider: openai}, gpt-6.2-sol: {provider: openai}}"
    [warning] = load(text, OPENAI_API_KEY="k").warnings
    assert "models.gpt-4o" in warning and "down on 2027-01-14" in warning
