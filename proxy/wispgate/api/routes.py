"""Builds the Litestar app that has every route behind one guard.

The routes about the gateway itself are here too: its health, metrics, public key and OpenAPI document.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from litestar import Litestar, Response, get
from litestar.datastructures import CacheControlHeader
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.plugins import PluginProtocol
from litestar.types import ControllerRouterHandler, Scope

from wispgate.api.admin import audit, erasure, keys, usage
from wispgate.api.http.auth import ANYONE, CALLERS, SCRAPERS, guard
from wispgate.api.http.context import Context, RequestContext, context_for
from wispgate.api.http.errors import respond_to_error
from wispgate.api.inference import listings
from wispgate.api.inference import routes as inference
from wispgate.api.inference.responses import routes as responses
from wispgate.api.mcp import routes as mcp
from wispgate.api.openapi import build_document
from wispgate.api.runs import approvals, events
from wispgate.api.runs import routes as runs
from wispgate.api.user import connections, memory, oauth_pages, tokens
from wispgate.core.errors import GatewayError
from wispgate.telemetry.scrape import render_metrics


class _Litestar(Litestar):
    @staticmethod
    def _get_default_plugins(plugins: list[PluginProtocol]) -> list[PluginProtocol]:
        """Add no plugins. Those for pydantic and attrs would import them, and no route uses either.

        Litestar has no public switch for this. If it renames the method, start-up only gets slower.
        """
        return plugins


def build_routes(
    openapi: OpenAPIConfig | None = None, *, pages: Sequence[ControllerRouterHandler] = ()
) -> Litestar:
    """Build the app. `pages` are the console's routes, which are no part of the API's description."""
    return _Litestar(
        [
            *inference.ROUTES,
            *responses.ROUTES,
            *listings.ROUTES,
            *approvals.ROUTES,
            *runs.ROUTES,
            *erasure.ROUTES,
            *events.ROUTES,
            *keys.ROUTES,
            *tokens.ROUTES,
            *usage.ROUTES,
            *audit.ROUTES,
            *connections.ROUTES,
            *oauth_pages.ROUTES,
            *mcp.ROUTES,
            *memory.ROUTES,
            signing_keys,
            describe_routes,
            show_metrics,
            liveness,
            readiness,
            *pages,
        ],
        guards=[guard],
        dependencies={"context": Provide(_provide_context)},
        exception_handlers={Exception: respond_to_error},
        logging_config=None,
        openapi_config=openapi,
    )


@get(["/health/liveness", "/health/liveliness"], opt=ANYONE)
async def liveness() -> dict[str, str]:
    return {"status": "alive"}


@get("/health/readiness", opt=ANYONE)
async def readiness(context: Context) -> dict[str, str]:
    """Answer 503 while the store is down, and once the process is shutting down."""
    if context.is_draining:
        raise GatewayError(503, "draining", "This process is shutting down.")
    has_room = await context.services.store.has_room()
    return {"status": "ready", "store": "ok" if has_room else "nearly full"}


@get("/metrics", opt=SCRAPERS, media_type="text/plain")
async def show_metrics() -> Response[bytes]:
    """Return the metrics in Prometheus's text format. This takes the master key or `metrics.token`."""
    return Response(await render_metrics(), media_type="text/plain; version=0.0.4")


@get("/.well-known/jwks.json", opt=ANYONE, cache_control=CacheControlHeader(public=True, max_age=60))
async def signing_keys(context: Context) -> dict[str, list[dict[str, Any]]]:
    """Return the public key with which an API verifies signed calls, if a tool has `auth: signed`."""
    signer = context.services.catalogue.signer
    return {"keys": [signer.public_key] if signer else []}


@get("/openapi.json", opt=CALLERS)
async def describe_routes() -> dict[str, Any]:
    return _openapi_document()


@cache
def _openapi_document() -> dict[str, Any]:
    return build_document(build_routes)


async def _provide_context(scope: Scope) -> RequestContext:
    return context_for(scope)
