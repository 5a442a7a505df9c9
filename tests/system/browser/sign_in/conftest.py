"""A gateway on another site than its operators' issuer, as far as a browser's cookies go."""

import socket
from contextlib import ExitStack

import pytest

from tests.console.operators import ADA
from tests.support.fixtures import standard_config
from tests.support.gateway import Gateway
from tests.system.interop.identity_provider import IdentityProvider
from tests.system.interop.oauth_peers import AuthorizationServer, Notes


@pytest.fixture(scope="session")
def _public_gateway(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("sign_in")
    with ExitStack() as stack:
        issuer = stack.enter_context(IdentityProvider(tmp_path_factory.mktemp("issuer")))
        notes = stack.enter_context(Notes(stack.enter_context(AuthorizationServer(directory))))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        public_url = f"http://localhost:{port}"
        config = standard_config(directory, *_peers) | {
            "public_url": public_url,
            "console": issuer.console(public_url, ADA),
            "approvals": {"hold": 0},
            "egress": {"allow": ["127.0.0.1/32"]},
            "mcp_servers": {"notes": {"url": notes.url, "auth": "oauth"}},
        }
        gateway = Gateway(directory, config)
        gateway.port = port
        yield stack.enter_context(gateway)


@pytest.fixture
def gateway(_public_gateway, provider, api):
    with _public_gateway.without_crashes():
        yield _public_gateway


@pytest.fixture
def public_url(gateway):
    return gateway.config["public_url"]
