"""Reads the entries of `built_in.web_fetch.allow`: a host or a network, and perhaps a port."""

import re
from typing import Literal, NamedTuple

from wispgate.config.addresses import parse_host

# As in a URL, an IPv6 address needs brackets before a port.
_WITH_PORT = re.compile(r"(?:\[(?P<ipv6>[^]]*)\]|(?P<host>[^:]*))(?::(?P<port>\*|[0-9]{1,5}))?")


class Destination(NamedTuple):
    host: str
    """A name in lower case, or a network."""
    port: int | Literal["*"] | None
    """None stands for the scheme's default port."""

    def has_port(self, scheme: str, port: int | None) -> bool:
        """True if it covers a URL with this scheme and port."""
        default = 443 if scheme == "https" else 80
        return self.port == "*" or (self.port or default) == (port or default)


def parse_destination(text: str) -> Destination:
    """Raises `ValueError` with the fix."""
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
