"""Publishes the public key with which a tool's API verifies the gateway's signed calls."""

from typing import Any

from litestar import get
from litestar.datastructures import CacheControlHeader

from wispgate.api.http.auth import ANYONE
from wispgate.api.http.context import Context


@get("/.well-known/jwks.json", opt=ANYONE, cache_control=CacheControlHeader(public=True, max_age=60))
async def signing_keys(context: Context) -> dict[str, list[dict[str, Any]]]:
    """Return the key set, which is empty unless a tool has `auth: signed`."""
    signer = context.services.catalogue.signer
    return {"keys": [signer.public_key] if signer else []}


ROUTES = [signing_keys]
