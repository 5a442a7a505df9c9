"""Every route, behind the one guard."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from litestar import Litestar, get
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.types import ControllerRouterHandler, Scope

from wispgate.api import health, jwks, metrics
from wispgate.api import openapi as description
from wispgate.api.admin import audit, erasure, keys, usage
from wispgate.api.http.auth import CALLERS, guard
from wispgate.api.http.context import Visit, visit_of
from wispgate.api.http.errors import respond_to_error
from wispgate.api.inference import listings
from wispgate.api.inference import routes as inference
from wispgate.api.inference.responses import routes as responses
from wispgate.api.mcp import routes as mcp
from wispgate.api.runs import approvals, events
from wispgate.api.runs import routes as runs
from wispgate.api.user import connections, memory, oauth_pages, tokens


def build_routes(
    openapi: OpenAPIConfig | None = None, *, pages: Sequence[ControllerRouterHandler] = ()
) -> Litestar:
    """`pages` are the console's routes, which are no part of the API's description."""
    return Litestar(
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
            *metrics.ROUTES,
            *health.ROUTES,
            *pages,
        ],
        guards=[guard],
        dependencies={"visit": Provide(_visit)},
        exception_handlers={Exception: respond_to_error},
        logging_config=None,
        openapi_config=openapi,
    )


@get("/openapi.json", opt=CALLERS)
async def describe_routes() -> dict[str, Any]:
    return _description()


@cache
def _description() -> dict[str, Any]:
    return description.describe(build_routes)


async def _visit(scope: Scope) -> Visit:
    return visit_of(scope)
