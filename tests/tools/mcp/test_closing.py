import asyncio
import socket

import pytest

from wispgate.config import McpServerConfig, Settings
from wispgate.core.sanitize import Secrets
from wispgate.tools.mcp.client import McpDeps
from wispgate.tools.mcp.servers import McpServers


@pytest.mark.anyio
async def test_closing_as_a_listing_starts_leaves_no_session():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/mcp"
        settings = Settings(mcp_servers={"silent": McpServerConfig(url=url)})
        servers = McpServers(McpDeps(None, Secrets(()), settings, None, None))
        servers.configure(settings, None)
        before = asyncio.all_tasks()
        servers.warm_up()
        await servers.close()
        assert asyncio.all_tasks() == before
