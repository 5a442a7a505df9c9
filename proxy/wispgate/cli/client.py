"""A client of the gateway's API, whatever carries its requests."""

import asyncio
import json
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any
from uuid import uuid4

import click
import httpx

from wispgate.core.printable import printable

_NO_HURRY = httpx.Timeout(None, connect=10)
_RECONNECT_PAUSES = (0, 0.5, 1, 2, 4)


class RefusedError(click.ClickException):
    def __init__(self, message: str, code: str | None, status: int | None = None) -> None:
        super().__init__(printable(message))
        self.code = code
        self.status = status


class Client:
    def __init__(self, http: httpx.AsyncClient) -> None:
        self._http = http

    async def get(self, path: str, **query: Any) -> Any:
        return await self._send("GET", path, params={k: v for k, v in query.items() if v is not None})

    async def get_all(self, path: str, page_size: int, *, most: int = sys.maxsize, **query: Any) -> list[Any]:
        """The items of a listing whose pages each name the `next`."""
        found: list[Any] = []
        after = None
        while len(found) < most:
            page = await self.get(path, after=after, limit=min(page_size, most - len(found)), **query)
            found += page["data"]
            if not (after := page["next"]):
                break
        return found

    async def get_patiently(self, path: str) -> Any:
        """For an answer that waits on other servers."""
        return await self._send("GET", path, timeout=_NO_HURRY)

    async def post(self, path: str, **body: Any) -> Any:
        return await self._send("POST", path, json=body)

    async def post_json(self, path: str, value: Any) -> Any:
        return await self._send("POST", path, json=value)

    async def post_json_text(self, path: str, text: str) -> Any:
        return await self._send("POST", path, content=text.encode(errors="replace"))

    async def post_patiently(self, path: str, **body: Any) -> Any:
        """For work that takes as long as the store is large."""
        return await self._send("POST", path, json=body, timeout=_NO_HURRY)

    @asynccontextmanager
    async def attending(self, chat: dict[str, Any]) -> AsyncIterator[tuple[str, str | None]]:
        """Gives a new run's id, and why it failed if it did so at once. Leaving is a client's leaving."""
        # This makes it a run, and keeps the same words said twice from being taken for a retry.
        headers = {"idempotency-key": str(uuid4())}
        with self._explaining():
            request = self._http.build_request(
                "POST",
                "/v1/chat/completions",
                json=chat | {"stream": True},
                headers=headers,
                timeout=_NO_HURRY,
            )
            response = await self._http.send(request, stream=True)
            run_id = response.headers.get("x-wispgate-run-id")
            if not (run_id and response.is_success):
                await response.aread()
        if not run_id:
            raise self._refusal(response)
        reading = asyncio.create_task(_discard(response))
        try:
            yield run_id, None if response.is_success else self._refusal(response).message
        finally:
            reading.cancel()
            await asyncio.wait([reading])
            await response.aclose()

    async def follow(self, path: str) -> AsyncGenerator[dict[str, Any]]:
        """A run's events, to its end. A connection that breaks is taken up where it left off."""
        last, pauses = "0", iter(_RECONNECT_PAUSES)
        while True:
            try:
                async with self._http.stream("GET", path, headers={"last-event-id": last}) as response:
                    if response.status_code != 200:
                        await response.aread()
                        raise self._refusal(response)
                    async for event_id, event in _events(response):
                        if "type" not in event:
                            raise RefusedError(event["error"]["message"], event["error"].get("code"))
                        last, pauses = event_id, iter(_RECONNECT_PAUSES)
                        yield event
                        if event["type"] == "ended":
                            return
                raise httpx.ReadError("its stream ended early")
            except httpx.HTTPError as failure:
                if (pause := next(pauses, None)) is None:
                    raise self._no_answer(failure) from None
                await asyncio.sleep(pause)

    async def _send(self, method: str, path: str, **request: Any) -> Any:
        with self._explaining():
            response = await self._http.request(method, path, **request)
        if response.is_success and response.headers.get("content-type") == "application/jsonl":
            return response.content
        is_ours = response.is_success and "x-request-id" in response.headers
        if is_ours and isinstance(answer := _json_of(response), dict):
            return answer
        raise self._refusal(response)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, httpx.InvalidURL) as failure:
            raise _failure(f"An argument can't be sent: {failure}.") from None
        except httpx.HTTPError as failure:
            raise self._no_answer(failure) from None

    @property
    def _address(self) -> httpx.URL:
        return self._http.base_url.copy_with(userinfo=b"")

    def _no_answer(self, failure: httpx.HTTPError) -> click.ClickException:
        cause = str(failure).rstrip(".") or type(failure).__name__
        return _failure(f"No answer from {self._address}: {cause}. Is the gateway running there?")

    def _refusal(self, response: httpx.Response) -> click.ClickException:
        match _json_of(response):
            case {"error": {"message": str(message)} as error} if response.is_error:
                return RefusedError(message, error.get("code"), response.status_code)
        status = response.status_code
        return _failure(f"{self._address} answered {status}, and not as Wispgate does. Check --url.")


async def _discard(response: httpx.Response) -> None:
    """A reply that nobody reads holds its run back."""
    with suppress(httpx.HTTPError):
        async for _ in response.aiter_bytes():
            pass


async def _events(response: httpx.Response) -> AsyncIterator[tuple[str, dict[str, Any]]]:
    """Each with its id. Not by `aiter_lines`, which also splits at the U+2028 that JSON may hold."""
    rest, event_id = b"", "0"
    async for piece in response.aiter_bytes():
        *lines, rest = (rest + piece).split(b"\n")
        for line in lines:
            if line.startswith(b"id: "):
                event_id = line.removeprefix(b"id: ").decode()
            elif line.startswith(b"data: "):
                yield event_id, json.loads(line.removeprefix(b"data: "))


def _json_of(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        return None


def _failure(message: str) -> click.ClickException:
    return click.ClickException(printable(message))
