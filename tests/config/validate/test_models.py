import pytest

from wispgate.config import Price


@pytest.fixture
def model(load):
    return lambda fields, **environ: load(f"models: {{m: {{{fields}}}}}", **environ).settings.models["m"]


def test_a_provider_gives_the_address_and_key(model):
    groq = model("provider: Groq", GROQ_API_KEY="gsk-1\n")
    assert (groq.provider, groq.model, groq.api_key) == ("groq", "m", "gsk-1")
    assert groq.base_url == "https://api.groq.com/openai/v1"


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1/", "sk-1"),
        ("http://api.openai.com/v1", ""),
        ("https://example.com/v1", ""),
    ],
)
def test_a_conventional_key_goes_only_to_its_provider(model, url, key):
    assert model(f"provider: openai, base_url: '{url}'", OPENAI_API_KEY="sk-1").api_key == key


def test_only_a_hosted_provider_without_a_key_gets_a_warning(load):
    [warning] = load("models: {a: {provider: openai}, b: {provider: ollama}}").warnings
    assert "models.a.api_key" in warning
    assert "OPENAI_API_KEY" in warning


@pytest.mark.parametrize(
    ("provider", "written", "resolved"),
    [
        ("openai-compatible", "http://h/v1/ ", "http://h/v1"),
        ("openai-compatible", "http://h/v1/chat/completions/", "http://h/v1"),
        ("openai-compatible", "http://h/v1/chat/completions?a=b/", "http://h/v1?a=b/"),
        ("openai", "http://h:8000/", "http://h:8000"),
        ("ollama", "http://h:11434", "http://h:11434/v1"),
        ("anthropic", "https://h", "https://h/v1"),
        ("anthropic", "https://h/v1/messages", "https://h/v1"),
        ("azure", "https://h/", "https://h/openai/v1"),
        ("azure", "https://h?api-version=1", "https://h/openai/deployments/m?api-version=1"),
    ],
)
def test_base_urls_have_one_spelling(model, provider, written, resolved):
    assert model(f"provider: {provider}, base_url: '{written}'").base_url == resolved


def test_azure_takes_its_key_in_a_header(model):
    azure = model("provider: azure, base_url: https://r.openai.azure.com", AZURE_API_KEY="k1")
    assert (azure.api_key, azure.profile.key_header) == ("k1", "api-key")


def test_names_keep_their_spelling_and_wildcards_default_to_a_star(load):
    models = load("""
        models:
          4.10: {provider: mock}
          a: {provider: mock, model: 007}
          openai/*: {provider: mock}
    """).settings.models
    assert {name: model.model for name, model in models.items()} == {
        "4.10": "4.10",
        "a": "007",
        "openai/*": "*",
    }


def test_a_price_may_be_tiny_or_free(model):
    assert model("provider: mock, price: {input: 1e-6, output: 0}").price == Price(input=0.000001, output=0)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("", "base_url: the provider openai-compatible has no address"),
        ("provider: opnai", "provider: unknown provider; did you mean openai?"),
        ("provider: openai, base_url: ''", "base_url: this is empty"),
        ("base_url: localhost:8000/v1", "base_url: expected a URL"),
        ("base_url: 'http://u:p@h', api_key: k", "base_url: a password here and a key"),
        ("provider: openai, apiKey: k", "apiKey: unknown key; did you mean api_key?"),
        ("provider: openai, api_key: “k”", "api_key: this goes in an HTTP header"),
        ('provider: openai, headers: {A: "x\\ny"}', "headers.A: this goes in an HTTP header"),
        ("provider: openai, model: gpt-*", "model: this may hold one *"),
        ("provider: openai, params: {stream: true}", "params.stream: each request sets this field"),
        ("price: {input: -1, output: 1}", "price.input: expected a number that is zero or more"),
        ("price: {input: 1, output: .inf}", "price.output: expected a number"),
        ("price: {input: 1}", "price.output: this key is required"),
        ("provider: openai, script: [steps: [say: a]]", "script: only a scripted model has a script"),
        ("provider: mock, script: [{when: (, steps: [say: a]}]", "script[0].when: this is not a regular"),
        ("provider: openai, auth: oauth", "auth: users can sign in only to OpenRouter; set `provider"),
        ("provider: openrouter, auth: oauth, api_key: k", "auth: each user's own key is sent; remove"),
        ("provider: openrouter, auth: oauth, headers: {authorization: k}", "auth: each user's own key"),
        ("provider: openrouter, auth: oauth, base_url: 'http://u:p@h'", "base_url: a password here"),
        (
            "provider: vllm, reasoning: {mode: tag-based, tag: <think>}",
            "reasoning.tag: expected the tag's name",
        ),
        ("provider: vllm, reasoning: {tag: thinking}", "reasoning.tag: only tag-based reasoning has a tag"),
        ("provider: anthropic, reasoning: {mode: tag-based}", "reasoning.mode: tags are read from the chat"),
        ("provider: openai, vision: maybe", "vision: unknown value; use one of: true, false"),
        ("provider: mock, script: [steps: []]", "script[0].steps: a scene needs at least one step"),
    ],
)
def test_a_mistake_in_a_model_has_its_full_path(load_error, fields, message):
    assert load_error(f"models:\n  gpt-4o: {{{fields}}}").startswith(
        f"wispgate.yaml:2: models.gpt-4o.{message}"
    )
