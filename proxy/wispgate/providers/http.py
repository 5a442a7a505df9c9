"""Sends one request to a provider over HTTP."""

from collections.abc import Awaitable
from contextlib import suppress
from typing import Protocol
from urllib.parse import urlencode

import aiohttp

from wispgate.config import ModelConfig
from wispgate.core.errors import GatewayError
from wispgate.core.units import KIB
from wispgate.net.exchange import BROKEN, Exchange
from wispgate.net.pool import Destination, Pool
from wispgate.wire.failures import provider_failure, read_error_body

_MAX_ERROR = 64 * KIB


class Answer(Protocol):
    """A provider's successful response."""

    is_json: bool

    def read(self) -> Awaitable[bytes]:
        """The next bytes to arrive; none at the end. Raises one of `BROKEN`."""


class Request(Answer, Protocol):
    """A model call's request, whose answer one task can begin to read and another finish."""

    is_sent: bool
    status: int
    """0 until the answer's headers have come."""

    async def open(self) -> None:
        """Sends the request, unless that is done, and waits for its answer to begin."""

    async def finish(self) -> None:
        """Waits briefly for the answer's last bytes, so that the connection can be used again."""

    def close(self) -> None: ...


class _Request(Exchange):
    """Entering gives the answer, and a connection that breaks meanwhile becomes a `GatewayError`."""

    __slots__ = ("_request", "is_json", "status")

    _request: tuple[Destination, dict[str, str], bytes]

    def __init__(self, silence: float) -> None:
        super().__init__(silence)
        self.status = 0
        self.is_json = False

    async def open(self) -> None:
        if self.status:
            return
        head = await (self.read_head() if self.is_sent else self.send(*self._request))
        self.status = head.code
        if head.code != 200:
            retry_after = head.headers.get("retry-after")
            raise read_error_body(head.code, await self._error_body(), retry_after, self._request[2])
        del self._request  # A stream may stay open for long.
        self.is_json = head.headers.get("content-type", "").startswith("application/json")

    async def __aenter__(self) -> Answer:
        try:
            await self.open()
        except BaseException as error:
            await self.__aexit__(type(error), error, None)
            raise
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        try:
            if not error:
                await self.finish()
        finally:
            self.close()
        if isinstance(error, BROKEN):
            raise connection_failure(error, self._silence) from None

    async def _error_body(self) -> bytes:
        text = b""
        with suppress(*BROKEN):
            while len(text) < _MAX_ERROR and (piece := await self.read()):
                text += piece
        return text


class Post(_Request):
    __slots__ = ()

    def __init__(
        self, pool: Pool, model: ModelConfig, path: str, body: bytes, headers: dict[str, str], silence: float
    ) -> None:
        super().__init__(silence)
        base, mark, query = model.base_url.partition("?")
        destination = pool.destination(f"{base}{path}{mark}{query}", silence)
        self._request = destination, request_headers(model, headers), body


class Get(_Request):
    __slots__ = ()

    def __init__(
        self, pool: Pool, model: ModelConfig, path: str, query: dict[str, str], silence: float
    ) -> None:
        super().__init__(silence)
        base, _, own_query = model.base_url.partition("?")
        whole_query = "&".join(filter(None, (own_query, urlencode(query))))
        destination = pool.get_destination(f"{base}{path}?{whole_query}".removesuffix("?"), silence)
        self._request = destination, request_headers(model, {}), b""


def request_headers(model: ModelConfig, of_client: dict[str, str]) -> dict[str, str]:
    headers = {"content-type": "application/json"} | model.profile.headers | of_client
    if model.api_key:
        header = model.profile.key_header
        headers[header] = f"Bearer {model.api_key}" if header == "authorization" else model.api_key
    return headers | {name.lower(): value for name, value in model.headers.items()}


def connection_failure(error: Exception, silence: float) -> GatewayError:
    """Describes one of `BROKEN` in our own words, since aiohttp's quote the URL."""
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        cause = (
            "its certificate is not trusted" if isinstance(error, aiohttp.ClientSSLError) else "no connection"
        )
        message = f"The provider can't be reached: {cause}. Is the model's `base_url` right?"
        return provider_failure("provider_unreachable", message)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        message = f"The provider can't be reached: the proxy answered {error.status}. Check HTTPS_PROXY."
        return provider_failure("provider_unreachable", message)
    if isinstance(error, TimeoutError):
        message = f"The provider sent nothing for {silence:g} s (`timeout`, or limits.provider_silence)."
        return provider_failure("provider_timeout", message, 504)
    return provider_failure("provider_connection_lost", "The connection to the provider broke.")
