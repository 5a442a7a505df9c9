"""Builds the Litestar app that has every route behind one guard."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from litestar import Litestar, get
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.plugins import PluginProtocol
from litestar.types import ControllerRouterHandler, Scope

from wispgate.api import jwks, monitoring
from wispgate.api.admin import audit, erasure, keys, usage
from wispgate.api.http.auth import CALLERS, guard
from wispgate.api.http.context import RequestContext, context_for
from wispgate.api.http.errors import respond_to_error
from wispgate.api.inference import listings
from wispgate.api.inference import routes as inference
from wispgate.api.inference.responses import routes as responses
from wispgate.api.mcp import routes as mcp
from wispgate.api.openapi import build_document
from wispgate.api.runs import approvals, events
from wispgate.api.runs import routes as runs
from wispgate.api.user import connections, memory, oauth_pages, tokens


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
            *jwks.ROUTES,
            describe_routes,
            *monitoring.ROUTES,
            *pages,
        ],
        guards=[guard],
        dependencies={"context": Provide(_provide_context)},
        exception_handlers={Exception: respond_to_error},
        logging_config=None,
        openapi_config=openapi,
    )


@get("/openapi.json", opt=CALLERS)
async def describe_routes() -> dict[str, Any]:
    return _openapi_document()


@cache
def _openapi_document() -> dict[str, Any]:
    return build_document(build_routes)


async def _provide_context(scope: Scope) -> RequestContext:
    return context_for(scope)
