"""The two ways to a server: Streamable HTTP, and a program's standard streams."""

import os
import ssl
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from typing import Any

import anyio
import httpx2
import structlog
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from wispgate.config import McpServerConfig
from wispgate.tools.mcp.answers import examine

# Idle connections go before most servers drop them: a write lost that way has no known outcome.
_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=1.5)
_LONGEST_LINE = 2000

log = structlog.get_logger()


@asynccontextmanager
async def over_http(server: McpServerConfig, token: Callable[[], str], most_bytes: int) -> AsyncIterator[Any]:
    async def authorize(request: httpx2.Request) -> None:
        if token():
            request.headers["authorization"] = f"Bearer {token()}"

    http = httpx2.AsyncClient(
        headers={"user-agent": "wispgate", "accept-encoding": "identity"},
        timeout=httpx2.Timeout(None, connect=10),
        limits=_POOL,
        verify=_certificates(),
        event_hooks={"request": [authorize], "response": [partial(examine, most_bytes)]},
    )
    http.headers.update(server.headers)
    transport = streamable_http_client(
        server.url, http_client=http, max_sse_event_size=most_bytes, keep_open_on_network_error=True
    )
    async with http, transport as streams:
        yield streams


@asynccontextmanager
async def over_stdio(name: str, server: McpServerConfig, on_exit: Callable[[], None]) -> AsyncIterator[Any]:
    """The SDK gives the program only a few harmless variables besides `env`."""
    program = StdioServerParameters(
        command=server.command, args=[*server.args], env=server.env, cwd=server.cwd
    )
    passing_on, passed_on = anyio.create_memory_object_stream[Any]()

    async def pass_on(messages: Any) -> None:
        with passing_on:
            try:
                async for message in messages:
                    await passing_on.send(message)
            except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                return
            on_exit()

    reading, writing = os.pipe()
    threading.Thread(target=_log_lines, args=(name, reading), daemon=True).start()
    with os.fdopen(writing, "w") as errors, passed_on:
        async with stdio_client(program, errors) as (read, write), anyio.create_task_group() as tasks:
            tasks.start_soon(pass_on, read)
            yield passed_on, write
            tasks.cancel_scope.cancel()


def _log_lines(name: str, descriptor: int) -> None:
    with os.fdopen(descriptor, errors="replace") as lines:
        while line := lines.readline(_LONGEST_LINE * 100):
            # A long one is left out whole, since half a secret would not be recognised.
            text = line.rstrip() if len(line) <= _LONGEST_LINE else f"({len(line)} characters)"
            log.info("mcp stderr", server=name, message=text)


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
