"""The address that a request came from, as far as it can be trusted."""

from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any

from wispgate.api.http.context import visit_of


def address_of(scope: Any) -> str:
    """For IPv6, the /64 network, since one visitor usually has all of it."""
    peer = (scope.get("client") or ("",))[0]
    trusted = _networks(*visit_of(scope).gateway.config.settings.trusted_proxies)
    if not trusted and ":" not in peer:
        return str(peer)
    forwarded = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for")
    hops, address = forwarded.decode("latin-1").split(","), _parse(peer)
    # Each proxy appends whom it heard from. Left of the first stranger, anyone could have written anything.
    while address and hops and any(address in network for network in trusted):
        if not (previous := _parse(hops.pop())):
            break
        address = previous
    return str(IPv6Network((int(address), 64), strict=False) if isinstance(address, IPv6Address) else address)


@cache
def _networks(*texts: str) -> list[IPv4Network | IPv6Network]:
    return list(map(ip_network, texts))


def _parse(text: str) -> IPv4Address | IPv6Address | None:
    """Some proxies add the port."""
    host = text.strip()
    if host.startswith("["):
        host = host[1:].partition("]")[0]
    elif host.count(":") == 1:
        host = host.partition(":")[0]
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
