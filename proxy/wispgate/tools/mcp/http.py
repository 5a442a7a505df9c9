"""The two HTTP transports, Streamable HTTP and the older HTTP+SSE, with checks on their responses."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import anyio
import httpx2
import msgspec
from mcp import MCPError
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._per_request_error import PerRequestError  # The SDK has no public equivalent.
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from msgspec import Struct

from wispgate.config import McpServerConfig
from wispgate.core.units import MIB
from wispgate.oauth.discovery import parse_challenge
from wispgate.tools.mcp.session import WrongTransportError
from wispgate.tools.mcp.transport import (
    BadResponseError,
    NotAcceptedError,
    ReadPacer,
    RejectedError,
    SessionLostError,
)
from wispgate.wire.json import replace_lone_surrogates

# Idle connections go before most servers drop them: a write lost that way has no known outcome.
_POOL = httpx2.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=1.5)
_ENDPOINT_TIMEOUT = 10
_MAX_REDIRECTS = 3
_OUR_REQUESTS = ("initialize", "tools/list", "tools/call")
_SESSION_ERROR = re.compile("session|initiali[sz]ed", re.IGNORECASE)
_DRAIN_SECONDS = 0.05
# An event is usually three lines.
_LINES_PER_SECOND = 6000
_BYTES_PER_SECOND = 50 * MIB
_SLICE_BYTES = 16 * 1024
_ssl_context = cache(httpx2.create_ssl_context)

_BodyFilter = Callable[[AsyncIterator[bytes], int], AsyncIterator[bytes]]


class HttpTransports:
    """The two HTTP transports of one session. Try `streamable` first, then `sse`."""

    def __init__(self, server: McpServerConfig, token: Callable[[], str], max_bytes: int) -> None:
        self._server = server
        self._token = token
        self._max_bytes = max_bytes
        self._may_have_sse = False
        self._throttle = ReadPacer()

    @asynccontextmanager
    async def streamable(self, on_exit: Callable[[], None]) -> AsyncIterator[Any]:
        async def note_refusal(response: httpx2.Response) -> None:
            request = response.request
            # A server with only the HTTP+SSE transport refuses `initialize` in this way.
            if request.method == "POST" and response.status_code in (400, 404, 405):
                self._may_have_sse |= _parse_message(request.content).method == "initialize"
            # All users share a connection of a revision without sessions, so it must not keep one by cookie.
            if request.headers.get("mcp-protocol-version") in MODERN_PROTOCOL_VERSIONS:
                http.cookies.clear()

        http = self._client(httpx2.AsyncClient, note_refusal, partial(_check_response, self._max_bytes))
        transport = streamable_http_client(
            self._server.url,
            http_client=http,
            max_sse_event_size=self._max_bytes,
            keep_open_on_network_error=True,
        )
        async with http, transport as streams:
            yield streams

    @asynccontextmanager
    async def sse(self, on_exit: Callable[[], None]) -> AsyncIterator[Any]:
        """Open the transport of revision 2024-11-05. The SDK posts only to the origin of `url`."""
        if not self._may_have_sse:
            raise WrongTransportError
        transport = sse_client(
            self._server.url,
            httpx_client_factory=lambda *_, **__: self._client(
                _SseClient, partial(_check_sse_response, self._max_bytes)
            ),
            max_sse_event_size=self._max_bytes,
        )
        async with AsyncExitStack() as stack:
            try:
                # The SDK waits for ever on a stream that names no endpoint, or one on another origin.
                async with asyncio.timeout(_ENDPOINT_TIMEOUT):
                    read, write = await stack.enter_async_context(transport)
            except TimeoutError:
                raise NotAcceptedError(
                    "it refused a POST, and its event stream named no endpoint on the origin of its `url`"
                ) from None
            except (httpx2.HTTPStatusError, ExceptionGroup):
                raise WrongTransportError from None
            yield await stack.enter_async_context(_watch_for_end(read, on_exit)), write

    def _client(self, client_class: type[httpx2.AsyncClient], *response_hooks: Any) -> httpx2.AsyncClient:
        response_hooks = (self._throttle_events, *response_hooks)
        http = client_class(
            headers={"user-agent": "wispgate", "accept-encoding": "identity"},
            timeout=httpx2.Timeout(None, connect=10),
            limits=_POOL,
            verify=_ssl_context(),
            event_hooks={"request": [self._authorize], "response": list(response_hooks)},
        )
        http.headers.update(self._server.headers)
        return http

    async def _throttle_events(self, response: httpx2.Response) -> None:
        if response.headers.get("content-type", "").lower().startswith("text/event-stream"):
            _filter_body(response, self._throttle_lines, self._max_bytes)

    async def _throttle_lines(self, chunks: AsyncIterator[bytes], max_line: int) -> AsyncIterator[bytes]:
        """Pass events on at a bounded rate, since the SDK parses each and starts a task for it.

        Whole lines are passed, in order to repair a split emoji, for which the SDK would refuse the message.
        """
        partial_line = bytearray()
        async for received in chunks:
            for start in range(0, len(received), _SLICE_BYTES):
                chunk = received[start : start + _SLICE_BYTES]
                lines = max(chunk.count(b"\n"), chunk.count(b"\r"))
                await self._throttle.charge(lines / _LINES_PER_SECOND + len(chunk) / _BYTES_PER_SECOND)
                end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
                if end or len(partial_line) > max_line:  # The SDK refuses a line that is too long.
                    yield replace_lone_surrogates(bytes(partial_line) + chunk[:end])
                    partial_line.clear()
                partial_line += chunk[end:]
        yield bytes(partial_line)

    async def _authorize(self, request: httpx2.Request) -> None:
        if token := self._token():
            request.headers["authorization"] = f"Bearer {token}"


def root_cause(error: BaseException) -> BaseException:
    """Unwrap the transport's own error from the SDK's exception."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MCPError) and isinstance(error.data, BadResponseError):
        return error.data
    if isinstance(error, MCPError | PerRequestError) and error.__cause__:
        return root_cause(error.__cause__)
    return error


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
        raise BadResponseError(f"it answered with a redirect ({response.status_code}) that is not followed")


class _RpcError(Struct):
    code: int
    message: str


class _RpcMessage(Struct):
    method: str | None = None
    error: _RpcError | None = None


async def _check_response(max_bytes: int, response: httpx2.Response) -> None:
    """Bound a response's body. For a failure, raise an error that says if the server may have acted."""
    status = response.status_code
    request = response.request
    content_type = response.headers.get("content-type", "").lower()
    if response.is_success and content_type.startswith("text/event-stream"):
        _drain_on_close(response)
        return  # The SDK bounds each event.
    _filter_body(response, _bound_size, max_bytes)
    is_mcp = response.is_success and content_type.startswith("application/json")
    # A GET resumes a call that was taken, so its refusal says nothing of that call.
    if is_mcp or response.is_redirect or request.method != "POST":
        return
    _raise_if_credential_rejected(response)
    # The SDK's probe for the newest revision is expected to fail, in whatever way an older server likes.
    if _parse_message(request.content).method not in _OUR_REQUESTS and status not in (502, 504):
        return
    has_error = response.is_error and "json" in content_type
    error = _parse_message(await response.aread()).error if has_error else None
    if _says_session_is_lost(status, error) and "mcp-session-id" in request.headers:
        raise SessionLostError(f"it does not know its own session ({status})")
    if not response.is_client_error:
        raise BadResponseError(f"it answered with status {status} and no result")
    if not error:
        raise NotAcceptedError(f"it answered with status {status}")


async def _check_sse_response(max_bytes: int, response: httpx2.Response) -> None:
    """Check a response on the HTTP+SSE transport, where a GET opens the session and a POST delivers."""
    status = response.status_code
    is_get = response.request.method == "GET"
    if is_get and response.is_success:
        return  # The SDK bounds each event.
    _filter_body(response, _bound_size, max_bytes)
    _raise_if_credential_rejected(response)
    if is_get or response.is_success or response.is_redirect:
        return
    if not response.is_client_error:
        raise BadResponseError(f"it answered with status {status} and no result")
    error = _parse_message(await response.aread()).error
    if _says_session_is_lost(status, error):
        raise SessionLostError(f"it does not know its own session ({status})")
    if error:
        raise MCPError(error.code, error.message)
    raise NotAcceptedError(f"it answered with status {status}")


@asynccontextmanager
async def _watch_for_end(messages: Any, on_end: Callable[[], None]) -> AsyncIterator[Any]:
    """Yield a stream of the same messages, and call `on_end` if the server ends them."""
    sender, receiver = anyio.create_memory_object_stream[Any]()

    async def forward() -> None:
        with sender:
            try:
                async for message in messages:
                    await sender.send(message)
            except (anyio.BrokenResourceError, anyio.ClosedResourceError):
                return
            on_end()

    with receiver:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(forward)
            yield receiver
            tasks.cancel_scope.cancel()


def _raise_if_credential_rejected(response: httpx2.Response) -> None:
    status = response.status_code
    if status in (401, 403):
        challenge = parse_challenge(status, response.headers)
        if status == 401 or challenge.insufficient_scope:
            token = response.request.headers.get("authorization", "").removeprefix("Bearer ")
            raise RejectedError(status, challenge, token)


def _says_session_is_lost(status: int, error: _RpcError | None) -> bool:
    # The specification says 404, and the reference servers say 400.
    return status == 404 or (status == 400 and (not error or bool(_SESSION_ERROR.search(error.message))))


def _parse_message(body: bytes) -> _RpcMessage:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(body, type=_RpcMessage)
    return _RpcMessage()


@dataclass(slots=True)
class _Body(httpx2.AsyncByteStream):
    """Stands in for a response's own stream."""

    chunks: AsyncIterator[bytes]
    close: Callable[[], Awaitable[None]]

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self.chunks

    async def aclose(self) -> None:
        await self.close()


def _filter_body(response: httpx2.Response, apply: _BodyFilter, max_bytes: int) -> None:
    """Pass a body through a filter. It is decompressed first, so that a limit is on the full size."""
    original = httpx2.Response(response.status_code, headers=response.headers, stream=response.stream)
    response.headers.pop("content-encoding", None)
    response.stream = _Body(apply(original.aiter_bytes(), max_bytes), original.aclose)


async def _bound_size(chunks: AsyncIterator[bytes], max_bytes: int) -> AsyncIterator[bytes]:
    body = bytearray()
    async for chunk in chunks:
        if len(body) + len(chunk) > max_bytes:
            raise BadResponseError(f"its answer is larger than {max_bytes} bytes (limits.mcp_message)")
        body += chunk
    yield replace_lone_surrogates(bytes(body))


def _drain_on_close(response: httpx2.Response) -> None:
    """Have the body read to its end, so that its connection is reused. The SDK stops at a result."""
    stream = response.stream
    assert isinstance(stream, httpx2.AsyncByteStream)
    chunks = aiter(stream)

    async def read() -> AsyncIterator[bytes]:
        # A generator of its own, so that a reader which closes it leaves `chunks` open.
        async for chunk in chunks:
            yield chunk

    async def drain() -> None:
        try:
            with anyio.move_on_after(_DRAIN_SECONDS), suppress(httpx2.RequestError):
                async for _ in chunks:
                    pass
        finally:
            await stream.aclose()

    response.stream = _Body(read(), drain)
