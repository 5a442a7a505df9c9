"""How commands call the gateway's API: `with_client` hands one a `Client` over one of the `transports`.

`--help` imports this module, so httpx and asyncio are imported where they are used.
"""

from __future__ import annotations

import json
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from wispgate.cli.options import combine, config_option
from wispgate.cli.terminal import CommandError

if TYPE_CHECKING:
    import httpx

_RECONNECT_DELAYS = (0, 0.5, 1, 2, 4)
_NO_READ_TIMEOUT = (10, None, None, None)  # To connect, read, write and get a pooled connection.

AsyncCommand = Callable[..., Awaitable[None]]

client_options = combine(
    config_option,
    click.option("--url", envvar="WISPGATE_URL", help="A running gateway. Default: use the config's store."),
    click.option("--key", help="The credential to call with. Default: the master key."),
)


def with_client(command: AsyncCommand, **needs: Any) -> Callable[..., None]:
    """Add `client_options` to an async command, and pass it a `Client` as its first argument."""
    return client_options(wraps(command)(partial(run_with_client, command, **needs)))


with_tools_client = partial(with_client, needs_tools=True)
"""Without --url, this reads the whole config, and so needs its secrets."""

with_agents_client = partial(with_client, needs_agents=True)
"""Without --url, this reads the whole config if it has agents, whose memories may be outside the store."""


def run_with_client(
    command: AsyncCommand,
    config_path: Path,
    url: str | None,
    key: str | None,
    needs_tools: bool = False,
    needs_agents: bool = False,
    **arguments: Any,
) -> None:
    """Run `command` against the gateway at `url`, or else against one that is built in this process."""
    import asyncio

    from wispgate.cli.client.transports import in_process_client, remote_client
    from wispgate.config.load import may_have_agents

    async def run() -> None:
        has_agents = needs_agents and url is None and config_path.exists() and may_have_agents(config_path)
        async with (
            in_process_client(key, config_path, needs_tools or has_agents)
            if url is None
            else remote_client(url, key, config_path)
        ) as http:
            await command(Client(http), **arguments)

    asyncio.run(run())


class ApiError(CommandError):
    """An error response from the gateway."""

    def __init__(self, message: str, code: str | None, status: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status = status


class Client:
    """Calls the API, and raises every failure as a `CommandError`."""

    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http
        self._address = http.base_url.copy_with(userinfo=b"")

    async def get(self, path: str, *, slow: bool = False, **query: Any) -> Any:
        params = {name: value for name, value in query.items() if value is not None}
        return await self.request("GET", path, slow=slow, params=params)

    async def post(self, path: str, *, slow: bool = False, **body: Any) -> Any:
        return await self.request("POST", path, slow=slow, json=body)

    async def request(self, method: str, path: str, *, slow: bool = False, **options: Any) -> Any:
        """Send a request with these httpx options, and return its JSON object, or the bytes of JSON Lines.

        `slow` lifts the read timeout, for a route that waits on other servers or walks the whole store.
        """
        timeout = _NO_READ_TIMEOUT if slow else self._http.timeout
        with self._translate_errors():
            response = await self._http.request(method, path, timeout=timeout, **options)
        if response.is_success and response.headers.get("content-type") == "application/jsonl":
            return response.content
        body = json_or_none(response.content)
        if response.is_success and "x-request-id" in response.headers and isinstance(body, dict):
            return body
        raise self._response_error(response)

    async def get_all(
        self, path: str, page_size: int, *, limit: int = sys.maxsize, **query: Any
    ) -> list[Any]:
        """Return the items of a paginated listing, following each page's `next` cursor."""
        items: list[Any] = []
        after = None
        while len(items) < limit:
            page = await self.get(path, after=after, limit=min(page_size, limit - len(items)), **query)
            items += page["data"]
            if not (after := page["next"]):
                break
        return items

    @asynccontextmanager
    async def start_run(self, model: str, messages: list[Any]) -> AsyncIterator[tuple[str, str | None]]:
        """Start a run, and yield its id and its error if it failed at once. Exiting disconnects from it."""
        import asyncio
        from uuid import uuid4

        body = {"model": model, "messages": messages, "stream": True}
        # An idempotency key makes it a run, and keeps a repeated message from being taken for a retry.
        headers = {"idempotency-key": str(uuid4())}
        with self._translate_errors():
            request = self._http.build_request(
                "POST", "/v1/chat/completions", json=body, headers=headers, timeout=_NO_READ_TIMEOUT
            )
            response = await self._http.send(request, stream=True)
            run_id = response.headers.get("x-wispgate-run-id")
            if not (run_id and response.is_success):
                await response.aread()
        if not run_id:
            raise self._response_error(response)
        draining = asyncio.create_task(_drain(response))
        try:
            yield run_id, None if response.is_success else self._response_error(response).message
        finally:
            draining.cancel()
            await asyncio.gather(draining, return_exceptions=True)
            await response.aclose()

    async def follow_events(self, path: str) -> AsyncGenerator[dict[str, Any]]:
        """Yield a run's events until it ends, resuming a broken connection where it left off."""
        import asyncio

        import httpx

        last_id = "0"
        delays = iter(_RECONNECT_DELAYS)
        while True:
            try:
                async with self._http.stream("GET", path, headers={"last-event-id": last_id}) as response:
                    if response.status_code != 200:
                        await response.aread()
                        raise self._response_error(response)
                    async for event_id, event in _read_events(response):
                        if "type" not in event:
                            raise ApiError(event["error"]["message"], event["error"].get("code"))
                        last_id = event_id
                        delays = iter(_RECONNECT_DELAYS)
                        yield event
                        if event["type"] == "ended":
                            return
                raise httpx.ReadError("its stream ended early")
            except httpx.HTTPError as error:
                if (delay := next(delays, None)) is None:
                    raise self._connection_error(error) from None
                await asyncio.sleep(delay)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        import httpx

        try:
            yield
        except (ValueError, httpx.InvalidURL) as error:
            raise CommandError(f"An argument can't be sent: {error}.") from None
        except httpx.HTTPError as error:
            raise self._connection_error(error) from None

    def _connection_error(self, error: httpx.HTTPError) -> CommandError:
        cause = str(error).rstrip(".") or type(error).__name__
        return CommandError(f"No answer from {self._address}: {cause}. Is the gateway running there?")

    def _response_error(self, response: httpx.Response) -> CommandError:
        match json_or_none(response.content):
            case {"error": {"message": str(message)} as error} if response.is_error:
                return ApiError(message, error.get("code"), response.status_code)
        status = response.status_code
        return CommandError(f"{self._address} answered {status}, and not as Wispgate does. Check --url.")


async def _drain(response: httpx.Response) -> None:
    """Read and discard a reply, since backpressure would otherwise stall its run."""
    async for _ in response.aiter_bytes():
        pass


async def _read_events(response: httpx.Response) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    """Yield each SSE event with its id. `aiter_lines` would also split at a U+2028 inside JSON."""
    partial_line = b""
    event_id = "0"
    async for chunk in response.aiter_bytes():
        *lines, partial_line = (partial_line + chunk).split(b"\n")
        for line in lines:
            if line.startswith(b"id: "):
                event_id = line.removeprefix(b"id: ").decode()
            elif line.startswith(b"data: "):
                yield event_id, json.loads(line.removeprefix(b"data: "))


def json_or_none(data: bytes) -> Any:
    try:
        return json.loads(data)
    except ValueError:
        return None
