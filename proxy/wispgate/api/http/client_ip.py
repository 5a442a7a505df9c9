"""Finds the address that a request came from, believing X-Forwarded-For only from trusted proxies."""

from collections.abc import Sequence
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any


def client_ip_for(scope: Any, trusted_proxies: Sequence[str]) -> str:
    """Return the client's address or, for IPv6, its /64 network, since one visitor usually has all of it."""
    peer: str = (scope.get("client") or ("",))[0]
    if not trusted_proxies and ":" not in peer:
        return peer
    trusted = _parse_networks(*trusted_proxies)
    forwarded = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for")
    hops = forwarded.decode("latin-1").split(",")
    address = _parse_address(peer)
    # Each proxy appends its own peer. Left of the first untrusted one, anyone could have written anything.
    while address and hops and any(address in network for network in trusted):
        if not (previous := _parse_address(hops.pop())):
            break
        address = previous
    return str(IPv6Network((int(address), 64), strict=False) if isinstance(address, IPv6Address) else address)


@cache
def _parse_networks(*texts: str) -> list[IPv4Network | IPv6Network]:
    return list(map(ip_network, texts))


def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Parse an address, without the port that some proxies add."""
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
