"""A gateway, and pages on another origin whose traffic is searched for secrets after each test."""

import socket
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import tests.system.browser.checks  # noqa: F401  It sets how long `expect` waits.
from tests.support.fixtures import API_TOKEN, PROVIDER_KEY, standard_config
from tests.support.gateway import MASTER_KEY, Gateway
from tests.support.mcp_server import McpServer
from tests.system.browser.client.network import Site, Tap
from tests.system.browser.client.tab import Tab
from tests.system.interop.oauth_peers import AuthorizationServer, Notes


@pytest.fixture(scope="session")
def site():
    with closing(Site(Path(__file__).parent)) as server:
        yield server


@pytest.fixture(scope="session")
def _serving(tmp_path_factory, _peers, site):
    directory = tmp_path_factory.mktemp("client")
    with ExitStack() as stack:
        authority = stack.enter_context(AuthorizationServer(directory))
        notes, hotel = stack.enter_context(Notes(authority)), stack.enter_context(McpServer())
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        config = standard_config(directory, *_peers) | {
            "cors_origins": [site.url],
            "public_url": f"http://127.0.0.1:{port}",
            "egress": {"allow": ["127.0.0.1/32"]},
            # So that every wait outlasts the gateway's own hold.
            "approvals": {"hold": 0},
            "agents": {"lister": {"model": "chat", "tools": ["list_tasks"]}},
            "mcp_servers": {
                "notes": {
                    "url": notes.url,
                    "auth": "oauth",
                    "tiers": {"*": "read"},
                    "labels": {"*": ["private"]},
                },
                "hotel": {"url": hotel.url, "tiers": {"*": "read"}, "labels": {"*": ["private"]}},
            },
        }
        gateway = Gateway(directory, config)
        gateway.port = port
        yield stack.enter_context(gateway), authority


@pytest.fixture
def gateway(_serving, provider, api):
    gateway = _serving[0]
    with gateway.without_crashes():
        yield gateway


@pytest.fixture
def authority(_serving):
    return _serving[1]


@pytest.fixture
def leaks(authority):
    """Gives the secrets that crossed a tap."""

    def through(tap):
        tokens = [
            each
            for kind in ("access_token", "refresh_token", "client_secret")
            for each in authority.issued(kind)
        ]
        return [each for each in (PROVIDER_KEY, API_TOKEN, MASTER_KEY, *tokens) if each and tap.carried(each)]

    return through


@pytest.fixture
def tap(leaks):
    with closing(Tap()) as tap:
        yield tap
    assert leaks(tap) == []


@pytest.fixture
def new_tab(gateway, site, tap, new_page):
    def open_tab(at=gateway, of=site, through=tap, **options):
        proxy = {"proxy": {"server": through.url, "bypass": "<-loopback>"}} if through else {}
        return Tab(new_page(**proxy), at, of, **options)

    return open_tab


@pytest.fixture
def tab(new_tab):
    return new_tab()
