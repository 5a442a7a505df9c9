"""A gateway for agent libraries to talk to, with a provider of each API behind it."""

import pytest

from tests.support.fixtures import model_for_each_api, standard_config
from tests.support.gateway import Gateway
from tests.support.mcp_server import McpServer
from tests.support.servers import ToolApi

# Coding agents choose what to send by the model's name, so each of these leads to a fake of the API given.
_NAMES = {
    "chat": ("claude-opus-5-6", "claude-haiku-4-5", "gpt-6.3-astra", "gpt-5.5"),
    "messages": ("claude-sonnet-5-6", "gpt-6.2-sol"),
    "responses": ("claude-haiku-5-5", "gpt-6.1-sol"),
}


@pytest.fixture(scope="module")
def _serving(tmp_path_factory, _peers, _other_providers):
    directory = tmp_path_factory.mktemp("libraries")
    with McpServer() as notes:
        models = model_for_each_api(_peers[0], *_other_providers)
        models |= {name: models[f"via-{api}"] for api, names in _NAMES.items() for name in names}
        config = standard_config(directory, *_peers) | {
            "models": models,
            "approvals": {"hold": 0},
            "mcp_servers": {"notes": {"url": notes.url, "tiers": {"*": "write"}}},
        }
        with Gateway(directory, config) as gateway:
            assert [each["state"] for each in gateway.get("/admin/mcp").json()["data"]] == ["ready"]
            yield gateway, notes


@pytest.fixture
def gateway(_serving, api):
    return _serving[0]


@pytest.fixture
def install(gateway, tmp_path):
    """Sets up a coding agent with a key and a model."""
    outside = ToolApi()
    yield lambda program, key, model: program(tmp_path, gateway, key, model, outside)
    outside.close()


@pytest.fixture
def notes(_serving):
    _serving[1].calls = []
    return _serving[1]
