from importlib.resources import files
from shutil import copytree

import pytest
from ruamel.yaml import YAML

from tests.support.gateway import Gateway
from tests.system.browser.conftest import browser, new_page, page  # noqa: F401
from tests.system.manual.pages import find, pass_examples
from tests.system.manual.terminal import Terminal


def pytest_configure(config):
    config.addinivalue_line("markers", "examples: the blocks of the manual that a test runs")


def pytest_generate_tests(metafunc):
    pass_examples(metafunc)


@pytest.fixture(scope="session")
def starter(tmp_path_factory):
    """The project that `wispgate init` writes, served, with the manual's own policy."""
    directory = copytree(files("wispgate.cli") / "starter", tmp_path_factory.mktemp("manual") / "project")
    (directory / "policies").mkdir()
    (directory / "policies/support.yaml").write_text(find("policies.md", "# policies/support.yaml").text)
    (directory / "policies/stricter.yaml").write_text("tiers: {destructive: deny}")
    (directory / "policies/trial.yaml").write_text("{report_only: true, rules: [{then: deny}]}")
    config = YAML(typ="safe").load(directory / "wispgate.yaml")
    signal = {"name": "wait_for_signal", "arguments": {"name": "paid"}}
    config["models"]["payee"] = {"provider": "mock", "script": [{"steps": [{"calls": [signal]}] * 2}]}
    config["models"] |= {name: {"provider": "mock"} for name in ("gpt-6.2-sol", "claude")}
    config["models"]["demo"]["price"] = {"input": 1, "output": 1}
    config["tools"]["refund"] = {"tier": "write", "python": "tasks:add_task"}
    with Gateway(directory, config | {"policies": "policies", "approvals": {"hold": 0}}) as gateway:
        yield gateway


@pytest.fixture
def terminal(starter):
    """In the starter's folder."""
    return Terminal(starter.directory, GATEWAY=starter.url)
