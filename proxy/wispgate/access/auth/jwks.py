"""Discovers, fetches and refreshes an issuer's public keys (JWKS)."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, TypeVar

import httpx
import msgspec
import structlog
from joserfc import jwk
from joserfc.errors import JoseError

from wispgate.config import IssuerConfig
from wispgate.config.yaml.addresses import check_key_source, is_loopback
from wispgate.core.background import BackgroundTasks
from wispgate.core.errors import GatewayError
from wispgate.net.clients import HttpClients
from wispgate.wire import json

T = TypeVar("T")

FRESH_FOR = 300
"""Seconds for which a withdrawn key may still be accepted."""
USABLE_FOR = 3600
"""Seconds for which the last keys are used while the issuer can't be reached."""
FETCH_FLOOR = 10
"""Seconds between fetches, since anyone can send a token that names an unknown key."""
FETCH_TIMEOUT = 5.0
_MAX_DOCUMENT_BYTES = 256 * 1024
_MIN_RSA_BITS = 2048

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class PublicKey:
    """A published key. Equality compares all of it, since an issuer may give a new key an old id."""

    published: dict[str, Any]
    key: jwk.Key = field(compare=False)


class _Discovery(msgspec.Struct):
    issuer: str
    jwks_uri: str


class _KeySet(msgspec.Struct):
    keys: list[dict[str, Any]]


class IssuerKeys:
    """Caches one issuer's keys, and fetches them again when they are stale or an id is unknown."""

    def __init__(self, name: str, config: IssuerConfig, clients: HttpClients) -> None:
        self._name = name
        self._config = config
        self._clients = clients
        self._tasks = BackgroundTasks()
        self._keys: list[PublicKey] = []
        self._fetched_at = self._tried_at = -math.inf
        self._failure = ""
        self._fetching: asyncio.Task[None] | None = None

    async def find(self, kid: str | None) -> list[PublicKey]:
        """Return the issuer's keys with this id. Raises a 503 if its keys can't be had."""
        age = monotonic() - self._fetched_at
        known = self._with_id(kid) if age < USABLE_FOR else []
        if known and age < FRESH_FOR:
            return known
        if not self._fetching and monotonic() - self._tried_at >= FETCH_FLOOR:
            self._fetching = self._tasks.start("JWKS refresh", self._refresh())
        # In an outage, users whose key we have don't wait for each new attempt to time out.
        if self._fetching and not (known and self._failure):
            await asyncio.shield(self._fetching)
        if monotonic() - self._fetched_at >= USABLE_FOR:
            message = f"The keys of issuers.{self._name} can't be fetched: {self._failure}."
            raise GatewayError(503, "issuer_unavailable", message, headers={"retry-after": str(FETCH_FLOOR)})
        return self._with_id(kid)

    def _with_id(self, kid: str | None) -> list[PublicKey]:
        if kid is None:
            # OpenID Connect lets only an issuer with one key leave the id out.
            return self._keys if len(self._keys) == 1 else []
        return [key for key in self._keys if key.published.get("kid") == kid]

    async def _refresh(self) -> None:
        try:
            async with asyncio.timeout(FETCH_TIMEOUT):
                url = self._config.jwks_url or await self._discover()
                key_set = await self._get(url, _KeySet, "its key set")
        except TimeoutError:
            self._fail(f"it didn't answer within {FETCH_TIMEOUT:g} s")
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            self._fail(f"the request failed ({type(error).__name__})")
        except ValueError as error:
            self._fail(str(error))
        else:
            self._keys = list(filter(None, map(import_signing_key, key_set.keys)))
            self._fetched_at = monotonic()
            self._failure = ""
            if not self._keys:
                log.warning("issuer publishes no usable signing key", issuer=self._name)
        finally:
            self._tried_at = monotonic()
            self._fetching = None

    def _fail(self, cause: str) -> None:
        self._failure = cause
        log.warning("issuer's keys not fetched", issuer=self._name, cause=cause)

    async def _discover(self) -> str:
        issuer = self._config.issuer
        url = f"{issuer.rstrip('/')}/.well-known/openid-configuration"
        document = await self._get(url, _Discovery, "its discovery document")
        if document.issuer != issuer:
            raise ValueError(f"its discovery document names another issuer, {document.issuer[:200]!r}")
        try:
            check_key_source(document.jwks_uri, loopback=is_loopback(issuer))
        except ValueError:
            raise ValueError("the `jwks_uri` in its discovery document is not an https URL") from None
        return document.jwks_uri

    async def _get(self, url: str, shape: type[T], what: str) -> T:
        # Uncompressed, so that the limit holds before the body is in memory.
        headers = {"accept": "application/json", "accept-encoding": "identity"}
        body = b""
        async with self._clients.tools.stream("GET", url, headers=headers) as response:
            if response.status_code != 200:
                raise ValueError(f"the request for {what} got status {response.status_code}")
            async for piece in response.aiter_raw():
                body += piece
                if len(body) > _MAX_DOCUMENT_BYTES:
                    raise ValueError(f"{what} is larger than {_MAX_DOCUMENT_BYTES} bytes")
        try:
            return json.decode(body, msgspec.json.Decoder(shape), max_depth=32)
        except ValueError as error:
            raise ValueError(f"{what} is malformed ({error})") from None


def import_signing_key(published: dict[str, Any]) -> PublicKey | None:
    """Import a public signing key. None for any other, which must not spoil the rest of its set."""
    # With `d`, the private half is published too, so anyone could sign.
    if published.get("kty") in ("RSA", "EC", "OKP") and "d" not in published:
        with suppress(JoseError, ValueError, TypeError, KeyError):
            key = jwk.import_key(published)
            key.check_use("sig")
            if not isinstance(key, jwk.RSAKey) or key.public_key.key_size >= _MIN_RSA_BITS:
                return PublicKey(published, key)
    return None
