"""A mounted gateway leaves its host's process as it found it."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.gateway import MASTER_KEY
from tests.support.mcp_server import STDIO
from tests.telemetry.collector import Collector


@pytest.fixture
def collector():
    with closing(Collector()) as collector:
        yield collector


def test_the_hosts_loggers_imports_and_signals_are_unchanged(tmp_path, collector):
    config = {
        "master_key": MASTER_KEY,
        "models": {"demo": {"provider": "mock"}},
        "mcp_servers": {"local": STDIO | {"tiers": {"*": "read"}, "labels": {"*": []}}},
    }
    (tmp_path / "wispgate.yaml").write_text(json.dumps(config))
    host = subprocess.run(
        [sys.executable, Path(__file__).with_name("observant_host.py"), MASTER_KEY],
        cwd=tmp_path,
        env=os.environ | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url},
        capture_output=True,
        text=True,
    )
    assert host.returncode == 0, host.stderr
    report = json.loads(host.stdout)
    assert "echoed" in report["result"]
    assert collector.spans
    before, during, after = report["before"], report["during"], report["after"]

    # A processor keeps secrets out of what the gateway and its tools log. The host's lines pass it by.
    assert during["processors"].pop(0) == after["processors"].pop(0) == "_scrub_gateway_line"
    [own_line] = [line for line in host.stderr.splitlines() if "the host's own line" in line]
    assert MASTER_KEY in own_line
    # While an MCP session is open, a filter drops the SDK's records of that session, and only those.
    assert all(name == "client" or name.startswith("mcp.") for name in during["filtered"])
    assert "the host's own record" in host.stderr
    assert during | {"filtered": before["filtered"]} == after == before
