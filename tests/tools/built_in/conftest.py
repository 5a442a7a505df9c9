"""One gateway with every built-in tool, and a replica of it that lets code run for an hour."""

import json
from dataclasses import dataclass

import pytest

from tests.support.clients import chat, user
from tests.support.fixtures import new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.providers.provider import calls, turn
from wispgate.config.schema.built_ins import BUILT_IN_TOOLS

QUOTA = {"max_count": 5, "max_size": 50_000, "max_total": 100_000}
WARY = """
tiers: {write: allow}
rules: [{tool: add_task, when: "'untrusted' in run.labels", then: deny}]
"""


def _gateway(directory, peers, max_time, **settings):
    config = standard_config(directory, *peers) | settings
    (directory / "policies" / "tainted.yaml").write_text(WARY)
    config["tool_sets"] = {"storage": ["files", "kv"], "office": ["storage", "list_tasks"]}
    config["built_in"] = dict.fromkeys(("files", "kv", "plans"), QUOTA) | {
        "web_fetch": {"max_size": 100_000, "allow": ["127.0.0.1:*"]},
        "web_search": {"provider": "brave", "base_url": peers[1].url, "api_key": "brave-key-5d1c09e7b3a2"},
        "run_python": {"max_time": max_time, "max_memory": "16MiB", "max_state": "64KiB"},
    }
    return Gateway(directory, config)


@pytest.fixture(scope="module")
def _built_in_gateway(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("built_in")
    with _gateway(directory, _peers, 2, data_dir=str(directory / "data")) as gateway:
        yield gateway


@pytest.fixture(scope="module")
def replica(tmp_path_factory, _peers, _built_in_gateway):
    data_dir = _built_in_gateway.config["data_dir"]
    with _gateway(tmp_path_factory.mktemp("replica"), _peers, "1h", data_dir=data_dir) as gateway:
        yield gateway


@pytest.fixture
def gateway(_built_in_gateway, provider, api):
    seen = len(_built_in_gateway.log)
    yield _built_in_gateway
    news = _built_in_gateway.log[seen:]
    assert '"level":"error"' not in news and "tool raised" not in news, news[-3000:]


@dataclass
class Model:
    """Calls tools as a model would, each in a request of its own."""

    gateway: Gateway
    provider: object
    key: str

    def __call__(self, tool, /, **arguments):
        return self.in_turn((tool, arguments))[0]

    def in_turn(self, *steps):
        self.provider.will(*(calls(*step) for step in steps), turn("Done."))
        reply = chat(self.gateway, self.key, [user(f"Request {new_user()}")], stream=False, timeout=100)
        assert reply.text == "Done.", reply.raw
        return [json.loads(result) for result in self.provider.results()]


@pytest.fixture
def model_with(gateway, provider):
    return lambda credential, on=gateway: Model(on, provider, credential)


@pytest.fixture
def new_key(gateway):
    def new_key(**fields):
        usual = {"tools": ["*", *BUILT_IN_TOOLS], "user_id": new_user(), "policy": "open"}
        return gateway.key(**{name: value for name, value in (usual | fields).items() if value is not None})

    return new_key


@pytest.fixture
def use(model_with, new_key):
    return model_with(new_key())
