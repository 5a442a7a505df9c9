import pytest
from msgspec.structs import replace

from wispgate.config import ModelConfig, Price
from wispgate.config.schema.builtin_profiles import PROVIDERS
from wispgate.core.caller import Caller, Grant
from wispgate.providers.routing import ModelRouter


def one_model(params):
    return f"model_list: [{{model_name: m, litellm_params: {{{params}}}}}]"


def test_a_typical_file_is_honoured(load):
    config = load(
        """
        model_list:
          - model_name: chat
            litellm_params:
              model: openai/gpt-4o
              api_base: https://example.com/v1/
              api_key: os.environ/KEY
              organization: org-1
              extra_headers: {X-Team: a}
              timeout: 30
              temperature: 0.2
              extra_body: {top_a: 1}
              input_cost_per_token: 0.0000025
            model_info: {mode: chat, output_cost_per_token: 1e-5, supports_vision: true}
          - {model_name: groq/*, litellm_params: {model: groq/*, api_key: k}}
        litellm_settings: {request_timeout: 600}
        router_settings: {model_group_alias: {gpt-4: chat}}
        general_settings: {master_key: os.environ/MASTER, max_request_size_mb: 2}
        tools: {t: {tier: read, python: m:f}}
        """,
        KEY="sk-provider-1",
        MASTER="sk-0123456789abcdef",
    )
    settings = config.settings
    chat = ModelConfig(
        provider="openai",
        model="gpt-4o",
        base_url="https://example.com/v1",
        api_key="sk-provider-1",
        headers={"X-Team": "a", "OpenAI-Organization": "org-1"},
        params={"temperature": 0.2, "top_a": 1},
        profile=replace(
            PROVIDERS["openai-compatible"],
            base_url="https://api.openai.com/v1",
            key_variables=["OPENAI_API_KEY"],
        ),
        timeout=30,
        vision=True,
        price=Price(input=2.5, output=10),
    )
    assert settings.models["chat"] == settings.models["gpt-4"] == chat
    assert settings.models["groq/*"].model == "*"
    assert (settings.limits.provider_silence, settings.limits.request_body) == (600, 2 << 20)
    assert (settings.master_key, list(settings.tools), config.warnings) == ("sk-0123456789abcdef", ["t"], ())


@pytest.mark.parametrize(
    ("params", "model", "url"),
    [
        ("model: gpt-4o", "gpt-4o", "https://api.openai.com/v1"),
        ("model: claude-x", "claude-x", "https://api.anthropic.com/v1"),
        ("model: anthropic/c, api_base: http://h/a/v1/messages", "c", "http://h/a/v1"),
        ("model: gemini/g, api_base: http://h/v1beta", "g", "http://h/v1beta/openai"),
        ("model: together_ai/org/m", "org/m", "https://api.together.ai/v1"),
        ("model: ollama_chat/q, api_base: http://h:11434", "q", "http://h:11434/v1"),
        ("model: org/m, custom_llm_provider: hosted_vllm, api_base: http://h/v1", "org/m", "http://h/v1"),
        ("model: cerebras/m", "m", "https://api.cerebras.ai/v1"),
        ("model: lm_studio/m, api_base: http://h/v1", "m", "http://h/v1"),
        ("model: azure/d, api_base: https://h/", "d", "https://h/openai/v1"),
        (
            "model: azure/d, api_base: https://h/, api_version: 2024-10-21",
            "d",
            "https://h/openai/deployments/d?api-version=2024-10-21",
        ),
    ],
)
def test_a_prefix_picks_the_endpoint(load, params, model, url):
    served = load(one_model(params)).settings.models["m"]
    assert (served.model, served.base_url) == (model, url)


def test_conventional_variables_apply_as_in_litellm(load):
    config = load(one_model("model: openai/x"), OPENAI_API_BASE="http://h/v1", OPENAI_API_KEY="sk-1")
    assert (config.settings.models["m"].base_url, config.settings.models["m"].api_key) == (
        "http://h/v1",
        "sk-1",
    )


def test_a_prefix_may_name_a_profile_of_the_files_own(load):
    text = one_model("model: nebius/m") + "\nprofiles: {nebius: {base_url: 'http://h/v1', schemas: plain}}"
    served = load(text).settings.models["m"]
    assert (served.base_url, served.profile.schemas) == ("http://h/v1", "plain")


def test_thinking_cache_writes_embeddings_and_responses_are_honoured(load):
    config = load("""
        model_list:
          - model_name: claude
            litellm_params:
              model: anthropic/c
              api_key: k
              thinking: {type: enabled, budget_tokens: 2048}
              input_cost_per_token: 3e-6
              output_cost_per_token: 15e-6
            model_info: {cache_creation_input_token_cost: 3.75e-6}
          - model_name: vectors
            litellm_params: {model: ollama/e, dimensions: 256, input_cost_per_token: 2e-8}
            model_info: {mode: embedding}
          - {model_name: a, litellm_params: {model: openai/responses/gpt-5.5, api_key: k}}
          - model_name: b
            litellm_params: {model: openai/gpt-5.5, api_key: k}
            model_info: {mode: responses}
    """)
    claude, vectors, *others = config.settings.models.values()
    assert claude.params == {"thinking": {"type": "enabled", "budget_tokens": 2048}}
    assert claude.price == Price(input=3, output=15, cache_write=3.75)
    assert (vectors.params, vectors.price) == ({"dimensions": 256}, Price(input=0.02, output=0))
    assert [(each.model, each.profile.apis) for each in others] == [("gpt-5.5", ["responses"])] * 2
    assert config.warnings == ()


def with_info(info, params="model: ollama/m"):
    return f"model_list: [{{model_name: m, litellm_params: {{{params}}}, model_info: {{{info}}}}}]"


@pytest.mark.parametrize(
    ("info", "window", "output"),
    [
        ("max_input_tokens: 128000, max_output_tokens: 16384, max_tokens: 1000", 128_000, 16_384),
        ("max_input_tokens: 128000, max_tokens: 8192", 128_000, 8192),
        ("max_tokens: 8192", None, 8192),
    ],
)
def test_token_limits_are_honoured(load, info, window, output):
    config = load(with_info(info))
    model = config.settings.models["m"]
    assert (model.max_input_tokens, model.profile.output_limit, config.warnings) == (window, output, ())


@pytest.mark.parametrize("info", ["max_input_tokens: 128000, max_tokens: 128000", "max_output_tokens: 0"])
def test_a_limit_that_is_not_the_outputs_leaves_the_default(load, info):
    model = load(with_info(info)).settings.models["m"]
    assert (model.max_output_tokens, model.profile.max_output_tokens) == (None, 4096)


@pytest.mark.parametrize(
    ("written", "meant"),
    [("azure/gpt-5", "gpt-5"), ("azure/eu/gpt-5", "gpt-5"), ("gpt-5", "gpt-5"), ("org/m", "org/m")],
)
def test_a_base_model_is_carried_without_its_prefix(load, written, meant):
    config = load(with_info(f"base_model: {written}", "model: azure/d, api_base: https://h, api_key: k"))
    assert (config.settings.models["m"].base_model, config.warnings) == (meant, ())


ANY_PROVIDER = """
    model_list:
      - {model_name: "*", litellm_params: {model: "*", timeout: 7, api_key: k, tags: [a]}}
      - {model_name: groq/*, litellm_params: {model: groq/*, api_key: own}}
"""


def test_a_bare_wildcard_serves_each_provider_that_has_a_variable_with_its_own_key(load):
    variables = {"OPENAI_API_KEY": "o", "ANTHROPIC_API_KEY": "a", "GROQ_API_KEY": "g", "AZURE_API_KEY": "z"}
    config = load(ANY_PROVIDER, OLLAMA_API_BASE="http://h:11434", **variables)

    def served(name):
        model = (
            ModelRouter(config.settings.models)
            .find(Caller("key", "k", Grant(models=("*",))), name)[0][0]
            .model
        )
        return model.provider, model.model, model.api_key, model.timeout

    assert served("openai/gpt-6") == served("gpt-6") == ("openai", "gpt-6", "o", 7)
    assert served("anthropic/claude-x") == served("claude-x") == ("anthropic", "claude-x", "a", 7)
    assert served("ollama_chat/q") == ("ollama", "q", "", 7)
    assert served("groq/llama") == ("groq", "llama", "own", None)
    assert not {"mistral/*", "azure/*", "*"} & config.settings.models.keys()
    assert [warning.rpartition("litellm_params.")[2] for warning in config.warnings] == [
        "api_key: this key is ignored; each provider gets the key in its own variable",
        "tags: this LiteLLM setting is ignored",
    ]


@pytest.mark.parametrize("key", ["api_base", "base_url"])
def test_a_bare_wildcard_with_an_address_sends_no_providers_key_there(load, key):
    text = f'model_list: [{{model_name: "*", litellm_params: {{model: "*", {key}: "https://h/v1"}}}}]'
    models = load(text, GROQ_API_KEY="g", OPENAI_API_KEY="o").settings.models
    assert [(name, each.base_url, each.api_key) for name, each in models.items()] == [
        ("*", "https://h/v1", "")
    ]


@pytest.mark.parametrize("key", ["headers", "extra_headers"])
def test_a_bare_wildcards_headers_do_not_go_to_every_provider(load, key):
    params = f'{{model: "*", {key}: {{X-Api-Key: secret}}, organization: org}}'
    config = load(
        f'model_list: [{{model_name: "*", litellm_params: {params}}}]', GROQ_API_KEY="g", OPENAI_API_KEY="o"
    )
    groq, openai = (config.settings.models[name].headers for name in ("groq/*", "openai/*"))
    assert (groq, list(openai.values())) == ({}, ["org"])
    [warning] = config.warnings
    assert f"{key}: these are ignored" in warning


def test_a_bare_wildcards_extra_body_does_not_go_to_every_provider(load):
    params = '{model: "*", temperature: 0, extra_body: {user_token: secret}}'
    config = load(f'model_list: [{{model_name: "*", litellm_params: {params}}}]', GROQ_API_KEY="g")
    assert config.settings.models["groq/*"].params == {"temperature": 0}
    [warning] = config.warnings
    assert "extra_body: this is ignored" in warning


def test_a_mistake_in_a_providers_variable_names_the_variable(load_error):
    message = load_error(ANY_PROVIDER, OLLAMA_API_BASE="localhost:11434")
    assert "model_list[0] (from $OLLAMA_API_BASE): " in message


def test_a_bare_wildcard_without_any_variable_says_what_to_set(load):
    [warning] = load(ANY_PROVIDER).warnings
    assert "skipped: no other provider's variable is set, such as OPENAI_API_KEY" in warning


def test_a_file_that_loses_every_model_is_refused_with_the_reasons(load_error, load):
    message = load_error(one_model("model: sagemaker/x"))
    assert "model_list: none of these models can be served" in message and "known for sagemaker" in message
    assert list(
        load(one_model("model: sagemaker/x") + "\nmodels: {n: {provider: mock}}").settings.models
    ) == ["n"]


@pytest.mark.parametrize(
    ("model", "mode", "kind"),
    [
        ("openai/gpt-image-2", "", "image generation"),
        ("dall-e-3", "", "image generation"),
        ("groq/whisper-large-v3", "", "audio transcription"),
        ("openai/gpt-4o-mini-tts", "", "audio speech"),
        ("openai/mine", "audio_speech", "audio speech"),
        ("openai/whisper-7b", "chat", None),
        ("openai/gpt-audio", "", None),
        ("gemini/gemini-3-pro-image", "image_generation", None),
    ],
)
def test_a_model_for_a_route_that_is_lacking_is_skipped_with_a_warning(load, model, mode, kind):
    text = with_info(f"mode: {mode or 'null'}", f"model: {model}, api_key: k")
    config = load(text + "\nmodels: {n: {provider: mock}}")
    assert ("m" in config.settings.models) == (kind is None)
    assert any(f"skipped: it is a model for {kind}," in each for each in config.warnings) == bool(kind)


def test_a_reformatted_api_version_is_refused(load_error):
    message = load_error(one_model("model: azure/d, api_base: https://h, api_version: 21/10/2024"))
    assert "api_version: expected a version such as 2024-10-21" in message


def test_a_mock_response_is_a_scripted_model(load):
    model = load(one_model("model: bedrock/x, mock_response: Hello")).settings.models["m"]
    assert (model.provider, model.script[0].steps[0].say) == ("mock", "Hello")


def test_includes_credentials_and_declared_variables_combine(load, write):
    write(
        "more/models.yaml",
        "include: [../wispgate.yaml]\n" + one_model("model: xai/x, litellm_credential_name: c"),
    )
    models = load(
        """
        include: [more/models.yaml]
        environment_variables: {KEY: declared, OTHER: os.environ/UNSET}
        credential_list: [{credential_name: c, credential_values: {api_key: os.environ/KEY}}]
        model_list: [{model_name: first, litellm_params: {model: ollama/q}}]
        """,
        KEY="shell",
    ).settings.models
    assert (list(models), models["m"].api_key) == (["first", "m"], "declared")


def test_a_mistake_is_reported_in_litellms_words_and_its_own_file(load_error, write):
    write("models.yaml", "\n#\n" + one_model("model: openai/x, api_base: example.com"))
    message = load_error("include: [models.yaml]")
    assert message.startswith("models.yaml:2: model_list[0].litellm_params.api_base: expected a URL")


def test_each_ignored_setting_gets_one_warning(load):
    warnings = load("""
        model_list:
          - {model_name: a, litellm_params: {model: ollama/a, rpm: 1, input_cost_per_token: 1}}
          - {model_name: b, litellm_params: {model: ollama/b, rpm: 2}}
        general_settings: {database_url: os.environ/UNSET}
        router_settings: {context_window_fallbacks: [{a: [b]}]}
        vector_store_registry: [a]
    """).warnings
    assert sorted(warning.split()[1].rstrip(":") for warning in warnings) == [
        "general_settings.database_url",
        "model_list[0].litellm_params.input_cost_per_token",
        "model_list[0].litellm_params.rpm",
        "router_settings.context_window_fallbacks",
        "vector_store_registry",
    ]


def test_a_skipped_deployment_says_what_is_served_instead(load):
    config = load("""
        model_list:
          - {model_name: a, litellm_params: {model: bedrock/x, aws_secret_access_key: os.environ/UNSET}}
          - {model_name: a, litellm_params: {model: ollama/first}}
          - {model_name: a, litellm_params: {model: ollama/second}}
          - {model_name: b, litellm_params: {model: vertex_ai/x}}
    """)
    assert [deployment.model for deployment in config.settings.deployments] == ["first", "second"]
    assert [warning.partition("skipped: ")[2] for warning in config.warnings] == [
        "no OpenAI-compatible endpoint is known for bedrock; a is served by model_list[1], model_list[2]",
        "no OpenAI-compatible endpoint is known for vertex_ai; b is not served",
    ]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("general_settings: {allowed_ips: []}", "general_settings.allowed_ips"),
        ("general_settings: {custom_auth: auth.check}", "general_settings.custom_auth"),
        ("general_settings: {enable_jwt_auth: yes}", "general_settings.enable_jwt_auth"),
        ("litellm_settings: {max_budget: 10}", "litellm_settings.max_budget"),
        ("litellm_settings: {max_internal_user_budget: 0}", "litellm_settings.max_internal_user_budget"),
        ("litellm_settings: {callbacks: [otel, presidio]}", "litellm_settings.callbacks"),
        ("litellm_settings: {callbacks: hooks.instance}", "litellm_settings.callbacks"),
        (
            "litellm_settings: {default_team_settings: [max_budget: 1]}",
            "litellm_settings.default_team_settings",
        ),
        ("model_list:\nguardrails: [guardrail_name: pii]", "guardrails"),
        ("model_list:\npolicies: {base: {}}", "policies"),
        (one_model("model: ollama/x, max_budget: 1"), "model_list[0].litellm_params.max_budget"),
        (
            "model_list: [{model_name: m, litellm_params: {model: ollama/x}, model_info: {team_id: t}}]",
            "model_list[0].model_info.team_id",
        ),
    ],
)
def test_a_safeguard_that_would_be_lost_stops_start_up(load_error, text, key):
    assert f" {key}: Wispgate can't enforce this" in load_error(text)


def test_a_safeguard_that_is_switched_off_is_only_a_warning(load):
    config = load("""
        guardrails: []
        general_settings: {enable_jwt_auth: no, enforce_user_param: False, custom_auth: null}
        litellm_settings: {max_budget: 0, callbacks: [otel], default_team_settings: [team_id: t]}
    """)
    assert len(config.warnings) == 6


def test_a_master_key_that_is_named_must_be_set(load_error, load):
    text = "general_settings: {master_key: os.environ/MASTER}"
    assert "the variable MASTER is not set" in load_error(text)
    assert "(from $MASTER): this is empty" in load_error(text, MASTER="")
    assert load("model_list:", LITELLM_MASTER_KEY="sk-1").settings.master_key == "sk-1"


def test_our_own_keys_stay_strict_beside_litellms(load_error):
    assert "did you mean policies?" in load_error("model_list:\npolices: ./policies")
    assert "keep one of the two" in load_error(
        one_model("model: ollama/x") + "\nmodels: {m: {provider: mock}}"
    )
