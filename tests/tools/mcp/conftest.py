"""One gateway in front of a server of each kind."""

from contextlib import ExitStack

import pytest

from tests.support.fixtures import new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.mcp_server import STDIO, McpServer, SseServer

# Not `outbound`, or the leak guard would ask before most reads.
READS = {
    "tiers": {"echo": "destructive", "book": "write", "*": "read"},
    "labels": {"*": ["untrusted", "private"]},
}


@pytest.fixture(scope="module")
def _brokering(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("broker")
    with ExitStack() as stack:
        servers = {
            "new": stack.enter_context(McpServer()),
            "old": stack.enter_context(McpServer(legacy=True)),
            "sse": stack.enter_context(SseServer()),
        }
        config = standard_config(directory, *_peers) | {"approvals": {"hold": 1}}
        config["models"]["seeing"] = config["models"]["chat"] | {"vision": True}
        config["mcp_servers"] = {
            name: {"url": server.url, "headers": {"X-Key": "${TASKS_TOKEN}"}, **READS}
            for name, server in servers.items()
        }
        config["mcp_servers"]["local"] = STDIO | READS | {"env": {"SERVER_TOKEN": "${SERVICE_TOKEN}"}}
        gateway = stack.enter_context(Gateway(directory, config))
        assert {each["state"] for each in gateway.get("/admin/mcp").json()["data"]} == {"ready"}
        yield gateway, servers


@pytest.fixture
def gateway(_brokering, provider, api):
    gateway, _ = _brokering
    with gateway.without_crashes():
        yield gateway


@pytest.fixture
def servers(_brokering):
    for server in _brokering[1].values():
        server.calls, server.intercept = [], None
        server.cancelled.clear()
    return _brokering[1]


@pytest.fixture
def key(gateway, servers):
    return gateway.key(tools=["*"], user_id=new_user())


@pytest.fixture
def open_key(gateway, servers):
    return gateway.key(tools=["*"], user_id=new_user(), policy="open")
