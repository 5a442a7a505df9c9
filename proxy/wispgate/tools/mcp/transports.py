"""The two HTTP transports: Streamable HTTP, and the older HTTP+SSE."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import cache, partial
from typing import Any

import anyio
import httpx2
from mcp import MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._per_request_error import PerRequestError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from wispgate.config import McpServerConfig
from wispgate.tools.mcp.answers import BadAnswerError, NotTakenError, examine, examine_sse, suggests_sse
from wispgate.tools.mcp.bodies import EventStream
from wispgate.tools.mcp.pacing import Pacer
from wispgate.tools.mcp.session import WrongTransportError

# Idle connections go before most servers drop them: a write lost that way has no known outcome.
_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=1.5)
_ENDPOINT_TIMEOUT = 10
_MAX_REDIRECTS = 3


class Http:
    """The two HTTP transports of one session. Try `streamable` first, then `sse`."""

    def __init__(self, server: McpServerConfig, token: Callable[[], str], most_bytes: int) -> None:
        self._server = server
        self._token = token
        self._most_bytes = most_bytes
        self._may_have_sse = False
        self._pacer = Pacer()

    @asynccontextmanager
    async def streamable(self, on_exit: Callable[[], None]) -> AsyncIterator[Any]:
        async def note_refusal(response: httpx2.Response) -> None:
            self._may_have_sse |= response.request.method == "POST" and suggests_sse(response)
            # All users share a connection of a revision without sessions, so it must not keep one by cookie.
            if response.request.headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS:
                http.cookies.clear()

        http = self._client(httpx2.AsyncClient, note_refusal, partial(examine, self._most_bytes))
        transport = streamable_http_client(
            self._server.url,
            http_client=http,
            max_sse_event_size=self._most_bytes,
            keep_open_on_network_error=True,
        )
        async with http, transport as streams:
            yield streams

    @asynccontextmanager
    async def sse(self, on_exit: Callable[[], None]) -> AsyncIterator[Any]:
        """Opens the transport of revision 2024-11-05. The SDK posts only to the origin of `url`."""
        if not self._may_have_sse:
            raise WrongTransportError
        transport = sse_client(
            self._server.url,
            httpx_client_factory=lambda *_, **__: self._client(
                _SseClient, partial(examine_sse, self._most_bytes)
            ),
            max_sse_event_size=self._most_bytes,
        )
        async with AsyncExitStack() as stack:
            try:
                # The SDK waits for ever on a stream that names no endpoint, or one on another origin.
                async with asyncio.timeout(_ENDPOINT_TIMEOUT):
                    read, write = await stack.enter_async_context(transport)
            except TimeoutError:
                raise NotTakenError(
                    "it refused a POST, and its event stream named no endpoint on the origin of its `url`"
                ) from None
            except (httpx2.HTTPStatusError, ExceptionGroup):
                raise WrongTransportError from None
            yield await stack.enter_async_context(_watching_for_end(read, on_exit)), write

    def _client(self, kind: type[httpx2.AsyncClient], *response_hooks: Any) -> httpx2.AsyncClient:
        response_hooks = (self._pace, *response_hooks)
        http = kind(
            headers={"user-agent": "wispgate", "accept-encoding": "identity"},
            timeout=httpx2.Timeout(None, connect=10),
            limits=_POOL,
            verify=_certificates(),
            event_hooks={"request": [self._authorize], "response": list(response_hooks)},
        )
        http.headers.update(self._server.headers)
        return http

    async def _pace(self, response: httpx2.Response) -> None:
        if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            response.stream = EventStream(response, self._pacer, self._most_bytes)

    async def _authorize(self, request: httpx2.Request) -> None:
        if token := self._token():
            request.headers["authorization"] = f"Bearer {token}"


class _SseClient(httpx2.AsyncClient):
    """Makes a failed POST fail its own call, with its cause.

    After any other kind of error, the SDK stops sending and leaves the session's calls waiting.
    """

    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        if request.method != "POST":
            return await super().send(request, **options)
        try:
            return await self._deliver(request)
        except (httpx2.RequestError, MCPError) as error:
            raise PerRequestError from error

    async def _deliver(self, request: httpx2.Request) -> httpx2.Response:
        origin = request.url.scheme, request.url.netloc
        for _ in range(_MAX_REDIRECTS + 1):
            response = await super().send(request, follow_redirects=False)
            if response.is_success:
                return response
            moved = response.next_request
            if not moved or moved.method != "POST" or (moved.url.scheme, moved.url.netloc) != origin:
                break
            request = moved
        raise BadAnswerError(f"it answered with a redirect ({response.status_code}) that is not followed")


@asynccontextmanager
async def _watching_for_end(messages: Any, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """Yields a stream of the same messages, and calls `on_end` if the server ends them."""
    passing_on, passed_on = anyio.create_memory_object_stream[Any]()

    async def pass_on() -> None:
        with passing_on:
            try:
                async for message in messages:
                    await passing_on.send(message)
            except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                return
            on_end()

    with passed_on:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(pass_on)
            yield passed_on
            tasks.cancel_scope.cancel()


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
