"""The public key with which a tool's API checks who calls."""

from typing import Any

from litestar import get
from litestar.datastructures import CacheControlHeader

from wispgate.api.http.auth import ANYONE
from wispgate.api.http.context import TheVisit


@get("/.well-known/jwks.json", opt=ANYONE, cache_control=CacheControlHeader(public=True, max_age=60))
async def signing_keys(visit: TheVisit) -> dict[str, list[dict[str, Any]]]:
    """Empty unless a tool has `auth: signed`."""
    signer = visit.gateway.catalogue.signer
    return {"keys": [signer.public_key] if signer else []}


ROUTES = [signing_keys]
