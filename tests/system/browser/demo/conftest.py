"""One demo with the scripted model. Each page is a user of its own, with tasks of their own."""

from contextlib import closing

import pytest

from tests.support.demo import Demo
from tests.system.browser.client.network import Tap
from tests.system.browser.demo.visitor import Visitor


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    with Demo(tmp_path_factory.mktemp("demo")) as demo:
        yield demo
        assert demo.press_ctrl_c() == (0, "")


@pytest.fixture
def tap():
    with closing(Tap()) as tap:
        yield tap


@pytest.fixture
def new_visitor(demo, tap, new_page):
    """All that visitors and their pop-ups send or receive is searched for secrets afterwards."""

    def visit(**options):
        return Visitor(new_page(proxy={"server": tap.url, "bypass": "<-loopback>"}, **options), demo.page)

    yield visit
    assert tap.carried("Bearer wgt-")
    secrets = [demo.master_key, "Bearer sk-", "notes-access-", "notes-refresh-"]
    assert list(filter(tap.carried, secrets)) == []


@pytest.fixture
def visitor(new_visitor):
    return new_visitor()
