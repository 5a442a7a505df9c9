"""The SDK logs whole messages, so a host app must not get its records of the gateway's sessions."""

import logging

import pytest
from mcp import Client

from tests.support.mcp_server import McpServer
from wispgate.config import McpServerConfig
from wispgate.tools.mcp.http import HttpTransports
from wispgate.tools.mcp.session import Session


@pytest.mark.anyio
async def test_only_the_hosts_own_use_of_the_sdk_is_logged(caplog):
    def client_logs():
        return " ".join(r.getMessage() for r in caplog.records if r.name.startswith("mcp.client"))

    caplog.set_level(logging.DEBUG)
    with McpServer() as server:
        transports = HttpTransports(McpServerConfig(url=server.url), lambda: "", 100_000)
        session = Session([(transports.streamable, "auto")], 30, None, lambda: None)
        async with session.use(None) as ours:
            await ours.call_tool("echo", {"text": "the gateway's"})
        async with Client(server.url) as hosts:
            await hosts.call_tool("echo", {"text": "the host's"})
        session.close()
        await session.task
    assert "the host's" in client_logs()
    assert "the gateway's" not in client_logs()
    for name in ("client", "mcp.client", "mcp.client.streamable_http"):
        assert (logging.getLogger(name).level, logging.getLogger(name).filters) == (logging.NOTSET, [])
