import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from tests.support.fixtures import PROVIDER_KEY
from tests.support.gateway import MASTER_KEY, Gateway


class Host(Gateway):
    """One of the programs in hosts.py, with the gateway's routes under `url`."""

    def __init__(self, directory, config, factory):
        super().__init__(directory, config)
        self.factory = factory

    def start(self):
        self.write_config()
        shutil.copy(Path(__file__).with_name("hosts.py"), self.directory)
        dropped = ("WISPGATE_", "PYTHONDONTWRITEBYTECODE")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(dropped)}
        with socket.create_server(("127.0.0.1", 0)) as listener, self._log.open("a") as log:
            self.origin, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}", listener.fileno()
            self.process = subprocess.Popen(
                [
                    sys.executable,
                    "-um",
                    "uvicorn",
                    "--factory",
                    f"hosts:{self.factory}",
                    f"--fd={descriptor}",
                ],
                cwd=self.directory,
                env=environment,
                stdout=log,
                stderr=log,
                pass_fds=[descriptor],
            )
        self.url = self.origin if self.factory == "alone" else f"{self.origin}/team/ai"
        self.http = httpx.Client(base_url=self.url, timeout=100)
        return self


@pytest.fixture(scope="module")
def start_host(tmp_path_factory, _peers):
    def start(factory):
        model = {"base_url": f"{_peers[0].url}/v1", "api_key": PROVIDER_KEY}
        config = {
            "models": {"chat": model},
            "approvals": {"hold": 0},
            "agents": {"waiter": {"model": "chat", "tools": ["menu"]}},
        }
        return stack.enter_context(Host(tmp_path_factory.mktemp("host"), config, factory))

    with ExitStack() as stack:
        yield start


@pytest.fixture(scope="module")
def starlette(start_host):
    return start_host("in_starlette")


@pytest.fixture(scope="module")
def litestar(start_host):
    return start_host("in_litestar")


@pytest.fixture
def config(tmp_path):
    """The path of one, for an app in this process."""
    settings = {
        "master_key": MASTER_KEY,
        "models": {"demo": {"provider": "mock"}},
        "tools": {"taken": {"tier": "read", "http": {"url": "http://127.0.0.1/"}}},
    }
    (tmp_path / "wispgate.yaml").write_text(json.dumps(settings))
    return tmp_path / "wispgate.yaml"
