"""One gateway for the tests that can share it, and a page that is signed in to its console."""

import pytest

from tests.system.browser.console.console import Console
from tests.system.browser.console.shop import open_shop


@pytest.fixture(scope="session")
def _shop(tmp_path_factory, _peers):
    directory = tmp_path_factory.mktemp("console")
    with open_shop(directory, *_peers) as shop:
        yield shop


@pytest.fixture
def gateway(_shop, provider, api):
    gateway, _ = _shop
    with gateway.without_crashes():
        yield gateway
        for approval in gateway.pending():
            gateway.post(f"/v1/runs/{approval['run_id']}/cancel")


@pytest.fixture
def console(page, gateway):
    return Console(page, gateway)
