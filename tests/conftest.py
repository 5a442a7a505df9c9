import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.gateway import Gateway
from tests.support.servers import make_certificate

SYSTEM = Path(__file__).with_name("system")

pytest_plugins = ["tests.support.redis_server", "tests.support.fixtures"]

# A shell's background job ignores Ctrl-C, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # As does nohup, with this.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session", autouse=True)
def _quick_starts(pytestconfig, tmp_path_factory):
    """Make the package tests' processes and clients cheaper. The system suites take no such short cut."""
    with pytest.MonkeyPatch.context() as patch:
        if pytestconfig.option.markexpr == "not system":
            patch.setattr(Gateway, "preloaded", True)
            # Loading the public authorities costs each HTTP client 40 ms, and these reach only loopback.
            patch.setenv("SSL_CERT_FILE", str(make_certificate(tmp_path_factory.mktemp("authority"))))
        yield


def pytest_ignore_collect(collection_path, config):
    """Skip importing the system suites when none of their tests can be chosen."""
    return (collection_path == SYSTEM and config.option.markexpr == "not system") or None


def pytest_itemcollected(item):
    if item.path.is_relative_to(SYSTEM):
        item.add_marker("system")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("WISPGATE_FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skipped, which CI forbids: {report.longrepr}"
    return report
