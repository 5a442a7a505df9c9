import pytest

from wispgate.config import RoutingConfig


def test_a_deployment_takes_the_keys_that_it_leaves_out_from_its_entry(load):
    config = load(
        """
        models:
          m:
            model: big
            timeout: 9
            vision: true
            profile: {schemas: plain, call_ids: max-40}
            deployments:
              - {provider: groq, weight: 3, vision: false, profile: {call_ids: any}}
              - {provider: anthropic, model: claude, weight: 0}
        """,
        GROQ_API_KEY="groq-key-1",
        ANTHROPIC_API_KEY="claude-key-1",
    )
    pool = config.settings.models["m"].pool
    assert [(each.model, each.api_key, each.weight, each.timeout, each.vision) for each in pool] == [
        ("big", "groq-key-1", 3, 9, False),
        ("claude", "claude-key-1", 0, 9, True),
    ]
    assert [(each.profile.schemas, each.profile.call_ids, each.profile.apis) for each in pool] == [
        ("plain", "any", ["chat"]),
        ("plain", "max-40", ["messages"]),
    ]
    assert ([each.deployments for each in pool], config.warnings) == ([[], []], ())


def test_a_key_that_is_inherited_by_another_provider_gets_a_warning(load):
    [warning] = load("models: {m: {provider: xai, api_key: k, deployments: [{}, {provider: groq}]}}").warnings
    assert "models.m.deployments[1]: groq is sent the key for xai" in warning


def test_top_level_defaults_fill_what_a_model_leaves_out(load):
    models = load("""
        routing: {retries: 2, cooldown: 1m}
        drop_params: true
        models:
          a: {provider: mock, deployments: [{}, {drop_params: false}]}
          b: {provider: mock, routing: {retries: 0, backoff: 0}, drop_params: false}
    """).settings.models
    assert models["a"].routing == RoutingConfig(retries=2, cooldown=60)
    assert models["b"].routing == RoutingConfig(retries=0, backoff=0, cooldown=60)
    assert [each.drop_params for each in (*models["a"].pool, models["b"])] == [True, False, False]


def test_a_fallback_may_be_served_by_a_wildcard(load):
    models = load("""
        models:
          a: {provider: mock, fallbacks: [local/x, b, local/x]}
          b: {provider: mock}
          local/*: {provider: mock, fallbacks: [local/small]}
    """).settings.models
    assert (models["a"].fallbacks, models["local/*"].fallbacks) == (["local/x", "b"], ["local/small"])


def test_every_deployments_credentials_are_secrets(load):
    config = load("""
        profiles: {acme: {headers: {X-Auth: profile-secret-1}}}
        models:
          m:
            provider: acme
            deployments:
              - {base_url: "https://a", api_key: first-key-1}
              - base_url: https://b?sig=query-2
                api_key: second-key-2
                profile: {headers: {X-Key: own-secret-3}}
    """)
    assert config.secrets == {"profile-secret-1", "first-key-1", "query-2", "second-key-2", "own-secret-3"}


def test_users_sign_in_for_any_deployment(load, load_error):
    text = "models: {m: {provider: openrouter, deployments: [{api_key: k}, {auth: oauth}%s]}}"
    assert "public_url: with `auth: oauth`" in load_error(text % "")
    text += "\npublic_url: https://ai.test"
    assert list(load(text % "").settings.connections) == ["openrouter"]
    assert "give them one base_url" in load_error(text % ", {auth: oauth, base_url: 'https://h'}")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("fallbacks: [othre]", "fallbacks[0]: unknown model; did you mean other?"),
        ("fallbacks: [other, m]", "fallbacks[1]: a model can't fall back to itself"),
        ("fallbacks: [any/]", "fallbacks[0]: unknown model"),
        ("fallbacks: [any/*]", "fallbacks[0]: a fallback is one model"),
        ("deployments: [{deployments: [{}]}]", "deployments[0].deployments: this belongs to the model"),
        ("deployments: [{fallbacks: [other]}]", "deployments[0].fallbacks: this belongs to the model"),
        ("deployments: [{routing: {retries: 1}}]", "deployments[0].routing: this belongs to the model"),
        ("deployments: [{provider: mock}, {}]", "deployments[1].base_url: the provider openai-compatible"),
        ("base_url: h, deployments: [{}]", "base_url: expected a URL"),
        ("deployments: [{weight: -1}]", "deployments[0].weight: expected a number that is zero or more"),
        ("profile: {extends: groq}", "profile.extends: a model names its profile with `provider`"),
        ("deployments: [{profile: {apis: []}}]", "deployments[0].profile.apis: this is empty"),
    ],
)
def test_a_mistake_in_routing_points_at_where_it_was_written(load_error, fields, message):
    text = f"models:\n  m: {{{fields}}}\n  other: {{provider: mock}}\n  any/*: {{provider: mock}}"
    assert load_error(text).startswith(f"wispgate.yaml:2: models.m.{message}")
