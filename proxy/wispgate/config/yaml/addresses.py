"""Validates and normalizes URLs, origins, hosts and headers.

A function that takes text raises ValueError with the fix. No message quotes the value: it may be a secret.
"""

import re
from collections.abc import Callable
from ipaddress import ip_address, ip_network
from typing import Literal, NamedTuple
from urllib.parse import SplitResult, urlsplit

from wispgate.config.yaml.node import Node

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST_NAME = re.compile(r"([a-z0-9_-]+\.)*[a-z_][a-z0-9_-]*")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
# As in a URL, an IPv6 address needs brackets before a port.
_WITH_PORT = re.compile(r"(?:\[(?P<ipv6>[^]]*)\]|(?P<host>[^:]*))(?::(?P<port>\*|[0-9]{1,5}))?")


def parse_base_url(text: str) -> SplitResult:
    url = _split_url(text, "https://api.example.com/v1")
    return url._replace(path=url.path.rstrip("/").removesuffix("/chat/completions").rstrip("/"))


def parse_http_url(text: str) -> SplitResult:
    return _split_url(text, "https://app.example.com/hooks")


def parse_public_url(text: str) -> str:
    url = _split_url(text, "https://ai.example.com")
    if url.query or "@" in url.netloc:
        raise ValueError("links are built on this address, so leave out the query and any password")
    return url.geturl().rstrip("/")


def parse_store_url(text: str) -> str:
    if text.startswith("unix:///"):
        return text
    return _split_url(text, "redis://localhost:6379/0; leave it out for SQLite", ("redis", "rediss")).geturl()


def parse_origin(text: str) -> str:
    """Return the origin as a browser writes it in `Origin`."""
    if "*" in text:
        raise ValueError("an origin can't hold a wildcard; list each one, such as https://app.example.com")
    # Any scheme will do: extensions and desktop shells have their own.
    url = _split_url(text.strip(), "https://app.example.com", schemes=())
    if url.path.strip("/") or url.query or "@" in url.netloc:
        raise ValueError("an origin is a scheme, a host and perhaps a port; remove the rest")
    if not url.netloc.isascii():
        raise ValueError("browsers send an international host name in its xn-- form; write that")
    host = url.netloc.lower().removesuffix(f":{_DEFAULT_PORTS.get(url.scheme, '')}")
    return f"{url.scheme}://{host}"


def parse_network(text: str) -> str:
    try:
        return str(ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError("expected an address or a network, such as 10.0.0.5 or 10.0.0.0/8") from None


def parse_host(text: str) -> str:
    """Normalize a host name, an IP address or a network."""
    name = text.strip().lower().removesuffix(".")
    if _HOST_NAME.fullmatch(name):
        return name
    try:
        return parse_network(name)
    except ValueError:
        raise ValueError(
            "expected a host or a network, such as login.example.com or 10.0.0.0/8, with no scheme, port or *"
        ) from None


class Destination(NamedTuple):
    """An entry of `built_in.web_fetch.allow`: a host or a network, with an optional port."""

    host: str
    """A name in lower case, or a network."""
    port: int | Literal["*"] | None
    """None stands for the scheme's default port."""

    def has_port(self, scheme: str, port: int | None) -> bool:
        """True if it covers a URL with this scheme and port."""
        default = 443 if scheme == "https" else 80
        return self.port == "*" or (self.port or default) == (port or default)


def parse_destination(text: str) -> Destination:
    parts = _WITH_PORT.fullmatch(text.strip())
    try:
        host = parse_host((parts["ipv6"] or parts["host"] or "") if parts else text)
    except ValueError:
        raise ValueError(
            "expected a host or a network, perhaps with a port, such as wiki.internal, 10.0.0.0/8:8080 "
            "or '[fd00::1]:*'"
        ) from None
    port = parts["port"] if parts else None
    if port is None:
        return Destination(host, None)
    if port == "*":
        return Destination(host, "*")
    if not 0 < int(port) < 2**16:
        raise ValueError("a port is a number from 1 to 65535, or * for any")
    return Destination(host, int(port))


def check_key_source(text: str, *, loopback: bool = True) -> None:
    """Require HTTPS for a URL that serves signing keys: whoever can alter them can sign in as anyone."""
    example = "https://auth.example.com, with no password"
    url = _split_url(text, example)
    if "@" in url.netloc or not all((url.hostname or "").split(".")):
        raise ValueError(f"expected a URL such as {example}")
    if url.scheme == "http" and not (loopback and is_loopback(text)):
        raise ValueError("use https; plain http is accepted only for an issuer on localhost")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_each(node: Node, parse: Callable[[str], str]) -> list[str]:
    """Parse a list's items, and drop duplicates."""
    return list(dict.fromkeys(item.parse(parse) for item in node.items()))


def check_headers(headers: Node, warnings: list[str]) -> None:
    seen = set()
    for name, value in headers.entries().items():
        if not _HEADER_NAME.fullmatch(name):
            raise headers.error(f"the header name on line {value.line} may hold only letters, digits and -")
        if name.lower() in seen:
            raise value.error("this header is already set in another letter case; keep one of the two")
        if not value.is_set:
            raise value.error("this header has no value; give it one or remove it")
        if value.stripped().lower() in ("", "bearer", "basic", "token"):
            warnings.append(value.warning("this header's value is blank; is its variable empty?"))
        seen.add(name.lower())
        check_header_value(value)


def check_header_name(node: Node) -> None:
    if not _HEADER_NAME.fullmatch(node.stripped()):
        raise node.error("expected a header's name, such as x-api-key")


def check_header_value(node: Node) -> None:
    text = node.stripped()
    if not (text.isascii() and text.isprintable()):
        raise node.error("this goes in an HTTP header; remove its line break or non-ASCII character")


def _split_url(text: str, example: str, schemes: tuple[str, ...] = ("http", "https")) -> SplitResult:
    try:
        url = urlsplit(text)
        valid = url.scheme and url.hostname and url.port != 0 and (not schemes or url.scheme in schemes)
    except ValueError:
        valid = False
    if not valid or url.fragment or " " in text or not text.isprintable():
        raise ValueError(f"expected a URL such as {example}")
    return url
