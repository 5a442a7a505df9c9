"""A gateway with a task list's tools, between a fake provider and the tools' API."""

import itertools
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.gateway import Gateway
from tests.support.providers.messages_provider import MessagesProvider
from tests.support.providers.provider import Provider
from tests.support.providers.responses_provider import ResponsesProvider
from tests.support.servers import ToolApi

PROVIDER_KEY = "sk-provider-7be02f41c9d35a867be02f41"
API_TOKEN = "tasks-token/51c8e0a7d94b+36f251c8e0a7"
SERVICE_TOKEN = "service-token-c3a95e17f0b2d486"
ORIGIN = "https://app.example.com"
POLICIES = {
    "open": "{write: allow, destructive: allow}",
    "operator": "{write: approve, destructive: approve}",
    "closed": "{write: deny, destructive: deny}",
    "wary": "{read: confirm}",
}

_users = itertools.count(1)


def standard_config(directory, provider, api):
    for module in ("handlers.py", "hooks.py"):
        shutil.copy(Path(__file__).with_name(module), directory)
    (directory / ".env").write_text(f"SERVICE_TOKEN={SERVICE_TOKEN}\nTASKS_TOKEN={API_TOKEN}\n")
    (directory / "policies").mkdir()
    for name, tiers in POLICIES.items():
        (directory / "policies" / f"{name}.yaml").write_text(f"tiers: {tiers}\n")

    def http(tier, method, path, **properties):
        parameters = {"type": "object", "properties": properties, "required": list(properties)}
        request = {
            "method": method,
            "url": api.url + path,
            "headers": {"Authorization": "Bearer ${TASKS_TOKEN}"},
        }
        return {"description": f"{method} tasks.", "tier": tier, "parameters": parameters, "http": request}

    model = {"base_url": f"{provider.url}/v1", "api_key": PROVIDER_KEY, "model": "real"}
    return {
        "cors_origins": [ORIGIN],
        "policies": "policies",
        "limits": {"auth_failures_per_minute": 10_000},
        "models": {
            "chat": model | {"price": {"input": 2, "output": 10}},
            "impatient": model | {"timeout": 0.3, "price": {"input": 2, "output": 10}},
            "any/*": model | {"model": "*", "params": {"temperature": 0.5}},
        },
        "tools": {
            "list_tasks": http("read", "GET", "/tasks"),
            "add_task": http("write", "POST", "/tasks", title={"type": "string"}),
            "delete_task": http("destructive", "DELETE", "/tasks/{id}", id={"type": "integer", "minimum": 1}),
            "my_file": http("read", "GET", "/users/{user.id}/files/{name}", name={"type": "string"}),
            "slow_post": http("write", "POST", "/slow") | {"timeout": 0.3},
            "py_read": {"tier": "read", "python": "handlers:act"},
            "py_write": {"tier": "write", "python": "handlers:act"},
            "py_stubborn": {"tier": "read", "python": "handlers:stubborn", "timeout": 0.2},
            "py_nap": {"tier": "write", "python": "handlers:nap"},
        },
    }


def model_for_each_api(provider, claude, gpt):
    """`via-chat`, `via-messages` and `via-responses`, all at $2 and $10 a million tokens."""
    shared = {"api_key": PROVIDER_KEY, "model": "real", "price": {"input": 2, "output": 10}}
    return {
        "via-chat": shared | {"base_url": f"{provider.url}/v1"},
        "via-messages": shared | {"base_url": claude.url, "provider": "anthropic"},
        "via-responses": shared | {"base_url": f"{gpt.url}/v1", "profile": {"apis": ["responses"]}},
    }


@pytest.fixture(scope="session")
def _peers():
    peers = Provider(), ToolApi()
    yield peers
    for peer in peers:
        peer.close()


@pytest.fixture
def provider(_peers):
    _peers[0].reset()
    yield _peers[0]
    assert _peers[0].faults == []


@pytest.fixture(scope="session")
def _other_providers():
    providers = MessagesProvider(), ResponsesProvider()
    yield providers
    for each in providers:
        each.close()


@pytest.fixture
def claude(_other_providers):
    """A provider of the Messages API."""
    _other_providers[0].reset()
    yield _other_providers[0]
    assert _other_providers[0].faults == []


@pytest.fixture
def gpt(_other_providers):
    """A provider of the Responses API."""
    _other_providers[1].reset()
    yield _other_providers[1]
    assert _other_providers[1].faults == []


@pytest.fixture(params=["chat", "messages", "responses"], ids="to-{}".format)
def upstream(request, provider, claude, gpt):
    """The provider of one API."""
    return {each.api: each for each in (provider, claude, gpt)}[request.param]


@pytest.fixture
def api(_peers):
    _peers[1].reset()
    return _peers[1]


@pytest.fixture(scope="session")
def _shared_gateways(request, tmp_path_factory, _peers):
    running = {}

    def on(store):
        if store not in running:
            directory = tmp_path_factory.mktemp("gateway")
            config = standard_config(directory, *_peers)
            if store == "redis":
                config["store"] = request.getfixturevalue("_shared_redis").removesuffix("/0") + "/1"
            running[store] = stack.enter_context(Gateway(directory, config))
        return running[store]

    with ExitStack() as stack:
        yield on


@pytest.fixture
def store_kind():
    """Tests that depend on the store are marked `on_both_stores`, which replaces this."""
    return "sqlite"


on_both_stores = pytest.mark.parametrize("store_kind", ["sqlite", "redis"])


@pytest.fixture
def gateway(_shared_gateways, store_kind, provider, api):
    """Shared with other tests, so each test has its own keys and users."""
    gateway = _shared_gateways(store_kind)
    with gateway.without_crashes():
        yield gateway


@pytest.fixture
def own_gateway(request, tmp_path, store_kind, provider, api):
    """Starts a gateway with these settings, which the test may stop or change. Several share one store."""
    numbers = itertools.count()
    store = {"store": request.getfixturevalue("redis_url")} if store_kind == "redis" else {}

    def start(*options, **settings):
        directory = tmp_path / f"gateway{next(numbers)}"
        directory.mkdir()
        config = standard_config(directory, provider, api) | {"data_dir": str(tmp_path / "data")} | store
        return stack.enter_context(Gateway(directory, config | settings, *options))

    with ExitStack() as stack:
        yield start


def new_user():
    return f"user-{next(_users)}"


@pytest.fixture
def key(gateway):
    """Has every tool, and a user of its own."""
    return gateway.key(tools=["*"], user_id=new_user())


@pytest.fixture
def open_key(gateway):
    """Like `key`, but its writes need no confirmation."""
    return gateway.key(tools=["*"], user_id=new_user(), policy="open")


@pytest.fixture(params=["relay", "run"])
def either_key(request, gateway):
    """One key whose requests take the relay, then one whose requests are runs."""
    return gateway.key(user_id=new_user(), tools=["list_tasks"] if request.param == "run" else [])


def patient(gateway, policy="open"):
    """A key that has the built-in tools too."""
    return gateway.key(tools=["*", "ask_user", "wait_for_signal", "sleep"], user_id=new_user(), policy=policy)


@pytest.fixture
def patient_key(gateway):
    return patient(gateway)
