"""Which web pages may reach the gateway at all. The guard then checks the credential's own origins."""

import time
from contextlib import suppress
from typing import Literal

from wispgate.access.keys import Keys
from wispgate.api.http.context import Visit
from wispgate.core.errors import GatewayError
from wispgate.store import StoreDownError

_RATE_LIMITS = [
    f"x-ratelimit-{fact}-{of}" for of in ("requests", "tokens") for fact in ("limit", "remaining", "reset")
]
_EXPOSED = ", ".join(
    [
        "x-request-id",
        "x-wispgate-run-id",
        "x-wispgate-model",
        "x-wispgate-dropped",
        "retry-after",
        "x-should-retry",
        *_RATE_LIMITS,
    ]
).encode()
_CACHE_SECONDS = 5
_PUBLIC_FILES = ("/wispgate.js", "/wispgate.d.ts")


class Cors:
    def __init__(self) -> None:
        self._of_keys: dict[str, float] = {}
        """Origins that some key names, each with when to look again."""

    async def admit(self, visit: Visit, method: str, path: str) -> Literal["request", "preflight"]:
        """Give the response its CORS headers, or refuse the origin."""
        if path.removesuffix("/") in _PUBLIC_FILES:  # A Litestar host adds the slash.
            return "request"
        origin, gateway = visit.header(b"origin"), visit.gateway
        is_known = visit.is_from_configured_origin or origin in gateway.issuers.origins
        if not (is_known or await self._some_key_has(gateway.keys, origin)):
            message = (
                f"The origin {origin[:200]} is not allowed. To allow it, add it to `cors_origins` in the "
                "config, or to the key's `origins`."
            )
            raise GatewayError(403, "origin_not_allowed", message)

        visit.response_headers += [
            (b"access-control-allow-origin", visit.headers[b"origin"]),
            (b"vary", b"origin"),
        ]
        if method != "OPTIONS":
            visit.response_headers.append((b"access-control-expose-headers", _EXPOSED))
            return "request"
        visit.response_headers += [
            (b"access-control-allow-methods", b"GET, POST, DELETE"),
            # Echoed, because SDKs keep adding headers of their own.
            (b"access-control-allow-headers", visit.headers.get(b"access-control-request-headers", b"")),
            (b"access-control-max-age", b"7200"),
        ]
        return "preflight"

    async def _some_key_has(self, keys: Keys, origin: str) -> bool:
        if self._of_keys.get(origin, 0) < time.monotonic():
            # While the store is down, what was known stands, so that pages can read the 503.
            with suppress(*[StoreDownError] if origin in self._of_keys else []):
                if not await keys.any_has_origin(origin):
                    self._of_keys.pop(origin, None)
                    return False
            self._of_keys[origin] = time.monotonic() + _CACHE_SECONDS
        return True
