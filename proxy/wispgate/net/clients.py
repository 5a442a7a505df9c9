"""Holds the two outbound clients. Neither keeps cookies or follows redirects, since users share them."""

from functools import cached_property
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import TYPE_CHECKING

from wispgate.net.pool import ConnectionPool

if TYPE_CHECKING:
    import httpx


class HttpClients:
    @cached_property
    def providers(self) -> ConnectionPool:
        return ConnectionPool()

    @cached_property
    def tools(self) -> "httpx.AsyncClient":
        import httpx

        # Idle connections go before most servers drop them: a write lost that way has no known outcome.
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=20, keepalive_expiry=1.5)
        no_cookies = CookieJar(DefaultCookiePolicy(allowed_domains=[]))
        headers = {"user-agent": "wispgate"}
        return httpx.AsyncClient(limits=limits, timeout=None, cookies=no_cookies, headers=headers)

    async def close(self) -> None:
        if "providers" in vars(self):
            await self.providers.close()
        if "tools" in vars(self):
            await self.tools.aclose()
