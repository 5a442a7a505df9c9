"""Guards against SSRF: every URL that doesn't come from the config is fetched through here."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import httpx

from wispgate.config.yaml.addresses import Destination
from wispgate.core.units import MIB
from wispgate.net.clients import HttpClients

Address = IPv4Address | IPv6Address

_MAX_REDIRECTS = 3
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
# Python calls these global: protocol assignments, and Azure's address for the host of a machine.
_INTERNAL_NETWORKS = (IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32"))


class EgressError(Exception):
    """A refused or failed fetch. It names only the host and port, since a URL may hold a secret."""


@dataclass(frozen=True, slots=True)
class FetchResult:
    status: int
    headers: httpx.Headers
    body: bytes
    url: str
    """The final URL, after any redirects."""


async def _resolve(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return [str(info[4][0]) for info in found]


@dataclass(frozen=True, slots=True)
class EgressGuard:
    """Fetches only public https URLs, and dials the address that it checked, against DNS rebinding."""

    clients: HttpClients
    allow: Iterable[str] = ()
    """Host names and networks that may be private or plain http, on any port."""
    destinations: Iterable[Destination] = ()
    """More such hosts, each only on its own port."""
    setting: str = "egress.allow"
    """The list that a refusal tells the operator to add to."""
    configured: tuple[str, ...] = ()
    """URLs from the config, whose origins need no guard."""
    look_up: Callable[[str], Awaitable[list[str]]] = _resolve
    max_bytes: int = MIB
    timeout: float = 10
    headers_only: bool = False
    """Whether to leave the body unread, as one must where it may be an endless stream."""
    stays_on_origin: bool = False
    """Whether a redirect to another origin is returned, and not followed."""

    def trusting(self, *urls: str) -> "EgressGuard":
        return replace(self, configured=tuple(filter(None, urls)))

    async def check(self, text: str) -> list[Address]:
        """Return the addresses that may be dialled, or none if the config vouches for the host itself."""
        url = _parse_url(text)
        host = url.raw_host.decode()
        if _origin(url) in map(_origin, map(_parse_url, self.configured)):
            return []
        if url.userinfo:
            raise EgressError(f"The URL for {host} holds a password.")
        allowed = [entry.host for entry in self.destinations if entry.has_port(url.scheme, url.port)]
        allowed += self.allow
        if host.removesuffix(".") in allowed:
            return []
        try:
            async with asyncio.timeout(self.timeout):
                addresses = [_unmap_ipv4(ip_address(found)) for found in await self.look_up(host)]
        except (OSError, ValueError):
            addresses = []
        if not addresses:
            raise EgressError(f"The name {host} could not be resolved.")
        networks = [ip_network(entry) for entry in allowed if "/" in entry]
        for address in addresses:
            is_allowed = any(address in network for network in networks)
            if not (is_allowed or (url.scheme == "https" and _is_public(address))):
                fault = "is not a public address" if url.scheme == "https" else "is not https"
                origin = f"{url.scheme}://{url.netloc.decode()}"
                raise EgressError(f"{origin} {fault}. To allow it, add it to `{self.setting}`.")
        return addresses

    async def fetch(
        self, url: str, *, body: bytes | None = None, headers: Mapping[str, str] | None = None
    ) -> FetchResult:
        """Send a GET, which follows redirects, or with a body a POST, which doesn't."""
        host = _parse_url(url).host
        try:
            async with asyncio.timeout(self.timeout):
                for _ in range(_MAX_REDIRECTS + 1):
                    response = await self._send(url, body, headers or {})
                    if body is not None or response.status // 100 != 3 or "location" not in response.headers:
                        return response
                    target = _parse_url(url).join(response.headers["location"])
                    if self.stays_on_origin and _origin(target) != _origin(_parse_url(url)):
                        return response
                    url = str(target)
                    headers = None
        except TimeoutError:
            raise EgressError(f"{host} did not answer within {self.timeout:g} s.") from None
        # httpx lets a broken TLS record, and a redirect's unreadable name, through as they are.
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
            raise EgressError(f"The request to {host} failed ({type(error).__name__}).") from None
        raise EgressError(f"{host} redirected more than {_MAX_REDIRECTS} times.")

    async def _send(self, text: str, body: bytes | None, headers: Mapping[str, str]) -> FetchResult:
        url = _parse_url(text)
        addresses = await self.check(text)
        request = httpx.Request(
            "GET" if body is None else "POST",
            url,
            content=body,
            headers={"user-agent": "wispgate", "accept-encoding": "identity", **headers},
            extensions={"sni_hostname": url.raw_host.decode()},
        )
        if not addresses:
            return await self._read(await self.clients.tools.send(request, stream=True), url)
        # No pool: it would key connections by address, and use one for a name that it was not verified for.
        async with httpx.AsyncHTTPTransport(verify=_certificates()) as transport:
            for address in addresses:
                request.url = url.copy_with(host=str(address))
                request.extensions["timeout"] = {"connect": self.timeout / min(len(addresses), 4)}
                with suppress(httpx.ConnectError, httpx.ConnectTimeout):
                    return await self._read(await transport.handle_async_request(request), url)
        raise EgressError(f"{url.host} can't be reached, or its certificate is not trusted.")

    async def _read(self, response: httpx.Response, url: httpx.URL) -> FetchResult:
        body = bytearray()
        try:
            if self.headers_only:
                return FetchResult(response.status_code, response.headers, b"", str(url))
            # Raw, so that a small answer can't unpack into a large one.
            async for piece in response.aiter_raw():
                body += piece
                if len(body) > self.max_bytes:
                    raise EgressError(f"{url.host} answered with more than {self.max_bytes} bytes.")
        finally:
            await response.aclose()
        return FetchResult(response.status_code, response.headers, bytes(body), str(url))


def _parse_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, UnicodeError):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and (url.port is None or 0 < url.port < 2**16):
            return url
    raise EgressError("An address that was given is not an http or https URL.")


def _origin(url: httpx.URL) -> tuple[str, bytes]:
    return url.scheme, url.netloc


def _unmap_ipv4(address: Address) -> Address:
    return (isinstance(address, IPv6Address) and address.ipv4_mapped) or address


def _is_public(address: Address) -> bool:
    if isinstance(address, IPv4Address):
        is_internal = any(address in network for network in _INTERNAL_NETWORKS)
        return address.is_global and not (address.is_multicast or is_internal)
    if address in _NAT64:
        return _is_public(IPv4Address(address.packed[-4:]))
    return address in _GLOBAL_UNICAST and address.is_global and not (address.sixtofour or address.teredo)


@cache
def _certificates() -> ssl.SSLContext:
    return httpx.create_ssl_context()
