"""A gateway that names today's models of every built-in provider, and sets nothing else about them."""

import pytest

from tests.api.inference.current_models.vendor import MODELS, Vendor
from tests.support.fixtures import PROVIDER_KEY, new_user, standard_config
from tests.support.gateway import Gateway, written_out
from wispgate.config.schema.builtin_profiles import PROVIDERS

PROMPT = "You keep the user's task list. " * 200


@pytest.fixture(scope="module")
def _vendor():
    vendor = Vendor()
    yield vendor
    vendor.close()


@pytest.fixture
def vendor(_vendor):
    """Every provider at once. A test that expects refusals takes them out of `faults`."""
    _vendor.reset()
    yield _vendor
    assert _vendor.faults == []


@pytest.fixture(scope="module")
def _current_gateway(tmp_path_factory, _peers, _vendor):
    def at(provider, **settings):
        url = _vendor.url if provider == "anthropic" else f"{_vendor.url}/{provider}/v1"
        # The name `openai` means plain chat at any host but OpenAI's, so its profile is copied.
        provider = "like-openai" if provider == "openai" else provider
        price = {"input": 2, "output": 10, "cached_input": 0.2, "cache_write": 2.5}
        return {"provider": provider, "base_url": url, "api_key": PROVIDER_KEY, "price": price} | settings

    models = {f"{provider}/*": at(provider) for provider in PROVIDERS if provider != "mock"}
    models |= {f"lenient/{name}": model | {"drop_params": True} for name, model in models.items()}
    dated = f"{_vendor.url}/azure/deployments/production?api-version=2025-04-01-preview"
    models |= {
        "dated-azure": at("azure", base_url=dated, base_model="gpt-6.3-astra"),
        "proxied/*": at("openai") | {"provider": "openai"},
        "tuned": at("anthropic", model="claude-opus-5-6", params={"temperature": 0.3}),
        "limited": at("openai", model="gpt-4.1", max_output_tokens=8192),
    }
    directory = tmp_path_factory.mktemp("current")
    config = standard_config(directory, *_peers)
    read = config["tools"]["list_tasks"]
    config["tools"] |= {f"many_{number}": read for number in range(140)}
    config |= {
        "models": models,
        "profiles": {"like-openai": written_out(PROVIDERS["openai"])},
        "agents": {
            f"agent-{number}": {"model": name, "system_prompt": PROMPT, "tools": ["*_task*"], "memory": True}
            for number, name in enumerate(MODELS)
        },
    }
    with Gateway(directory, config) as gateway:
        yield gateway


@pytest.fixture
def gateway(_current_gateway, vendor, api):
    with _current_gateway.without_crashes():
        yield _current_gateway


@pytest.fixture
def user_key(gateway):
    """Has server tools, a user and a budget."""
    return gateway.key(tools=["*_task*"], user_id=new_user(), policy="open", max_budget=20)


@pytest.fixture(params=["chat", "messages", "responses"])
def speaks(request):
    return request.param
