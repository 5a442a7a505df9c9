"""Signs and sends one HTTP request to a provider."""

from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import Protocol
from urllib.parse import urlencode

import aiohttp

from wispgate.config import ModelConfig
from wispgate.core.errors import GatewayError
from wispgate.core.units import KIB
from wispgate.net.pool import CONNECTION_ERRORS, Endpoint, HttpExchange
from wispgate.providers.signing import RequestSigner
from wispgate.wire import sse
from wispgate.wire.provider_errors import provider_failure, read_error_body

_MAX_ERROR_BYTES = 64 * KIB


class ProviderRequest(Protocol):
    """A model call's request, over HTTP or to the mock. One task may begin to read it and another finish."""

    is_sent: bool
    status: int
    """0 until the response's headers have come."""
    is_json: bool

    async def open(self) -> None:
        """Send the request, unless that is done, and wait for a successful response to begin."""

    def read(self) -> Awaitable[bytes]:
        """Return the next bytes to arrive, and none at the end. Raises one of `CONNECTION_ERRORS`."""

    async def finish(self) -> None:
        """Wait briefly for the response's last bytes, so that the connection can be reused."""

    def close(self) -> None: ...


class HttpRequest(HttpExchange):
    """A `ProviderRequest` over HTTP."""

    def __init__(
        self, endpoint: Endpoint, signer: RequestSigner, headers: dict[str, str], body: bytes = b""
    ) -> None:
        super().__init__(endpoint.timeout)
        self._endpoint = endpoint
        self._signer = signer
        self._headers = headers
        self._body = body
        self.status = 0
        self.is_json = False

    async def open(self) -> None:
        if self.status:
            return
        if self.is_sent:
            head = await self.read_head()
        else:
            endpoint = self._endpoint
            headers = await self._signer.sign(endpoint.method, endpoint.url, self._headers, self._body)
            head = await self.send(endpoint, headers, self._body)
        self.status = head.code
        if head.code != 200:
            retry_after = head.headers.get("retry-after")
            raise read_error_body(head.code, await self._read_error(), retry_after, self._body)
        del self._body, self._headers  # A stream may stay open for long.
        self.is_json = head.headers.get("content-type", "").startswith("application/json")

    async def fetch(self, max_bytes: int) -> bytes:
        """Send the request and return its whole response. A broken connection becomes a `GatewayError`."""
        body = bytearray()
        try:
            await self.open()
            while piece := await self.read():
                body += piece
                if len(body) > max_bytes:
                    raise sse.event_too_large(max_bytes, "provider_event")
            return bytes(body)
        except CONNECTION_ERRORS as error:
            raise connection_failure(error, self._idle_timeout) from None
        finally:
            self.close()

    async def _read_error(self) -> bytes:
        body = b""
        with suppress(*CONNECTION_ERRORS):
            while len(body) < _MAX_ERROR_BYTES and (piece := await self.read()):
                body += piece
        return body


def url_for(model: ModelConfig, path: str, query: Mapping[str, str] | None = None) -> str:
    """Put a path and a query into the model's `base_url`, which may have a query of its own."""
    base, mark, base_query = model.base_url.partition("?")
    if query:
        return f"{base}{path}?{'&'.join(filter(None, (base_query, urlencode(query))))}"
    return f"{base}{path}{mark}{base_query}"


def headers_for(
    model: ModelConfig, client_headers: dict[str, str], required: dict[str, str]
) -> dict[str, str]:
    """Return a request's headers before signing: the model's override the client's, and those the profile's.

    Each `required` value, such as a beta flag, is added to its header's comma-separated list.
    """
    headers = {"content-type": "application/json", **model.profile.headers, **client_headers}
    for name, value in model.headers.items():
        headers[name.lower()] = value
    for name, value in required.items():
        values = filter(None, map(str.strip, [*headers.get(name, "").split(","), value]))
        headers[name] = ",".join(dict.fromkeys(values))
    return headers


def connection_failure(error: Exception, timeout: float) -> GatewayError:
    """Describe one of `CONNECTION_ERRORS` in our own words, since aiohttp's quote the URL."""
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        is_untrusted = isinstance(error, aiohttp.ClientSSLError)
        cause = "its certificate is not trusted" if is_untrusted else "no connection"
        message = f"The provider can't be reached: {cause}. Is the model's `base_url` right?"
        return provider_failure("provider_unreachable", message)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        message = f"The provider can't be reached: the proxy answered {error.status}. Check HTTPS_PROXY."
        return provider_failure("provider_unreachable", message)
    if isinstance(error, TimeoutError):
        message = f"The provider sent nothing for {timeout:g} s (`timeout`, or limits.provider_silence)."
        return provider_failure("provider_timeout", message, 504)
    return provider_failure("provider_connection_lost", "The connection to the provider broke.")
