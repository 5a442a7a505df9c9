"""One gateway in front of a provider of each API, and the real SDKs in front of it."""

from contextlib import ExitStack

import pytest

from tests.api.inference.models import models
from tests.support.fixtures import new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.mcp_server import McpServer
from tests.support.sdks import CLIENTS


@pytest.fixture(scope="module")
def _notes():
    with McpServer() as server:
        yield server


@pytest.fixture
def notes(_notes):
    """The MCP server of that name. Its `echo` writes, and its `give` reads."""
    _notes.calls = []
    return _notes


@pytest.fixture(scope="module")
def _gateways(request, tmp_path_factory, _peers, _other_providers, _notes):
    running = {}

    def on(store):
        if store not in running:
            directory = tmp_path_factory.mktemp("apis")
            notes = {
                "url": _notes.url,
                "allow": ["echo", "give"],
                "tiers": {"echo": "write", "give": "read"},
                "labels": {"*": ["untrusted", "private"]},
            }
            config = standard_config(directory, *_peers) | {
                "models": models(_peers[0], *_other_providers),
                "profiles": {"house": {"extends": "mistral", "renamed": {"seed": "house_seed"}}},
                # So that one test's failures never change the next one's route.
                "routing": {"allowed_fails": 10**6},
                "approvals": {"hold": 0},
                "mcp_servers": {"notes": notes},
            }
            if store == "redis":
                config["store"] = request.getfixturevalue("_shared_redis").removesuffix("/0") + "/3"
            running[store] = gateway = stack.enter_context(Gateway(directory, config))
            assert [each["state"] for each in gateway.get("/admin/mcp").json()["data"]] == ["ready"]
        return running[store]

    with ExitStack() as stack:
        yield on


@pytest.fixture
def gateway(_gateways, store_kind, provider, claude, gpt, api):
    gateway = _gateways(store_kind)
    with gateway.without_crashes():
        yield gateway


@pytest.fixture
def plain_key(gateway):
    """Has no server tools."""
    return gateway.key(user_id=new_user())


@pytest.fixture(params=["chat", "messages", "responses", "unstored"])
def speaks(request):
    """The client's API. `unstored` is Responses with `store: false`, which can take the relay."""
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def connect(gateway):
    """Begins a conversation with a model, or with the one that leads to a provider."""

    def begin(speaks, to, key, **options):
        model = to if isinstance(to, str) else f"via-{to.api}"
        return stack.enter_context(CLIENTS[speaks](gateway.url, key, model, **options))

    with ExitStack() as stack:
        yield begin
