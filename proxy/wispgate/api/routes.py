"""Every route, behind the one guard."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from litestar import Litestar, get
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.types import ControllerRouterHandler, Scope

from wispgate.api import (
    approvals,
    audit,
    connections,
    description,
    erasure,
    health,
    jwks,
    keys,
    listings,
    mcp,
    memory,
    metrics,
    models,
    run_events,
    runs,
    sign_in,
    tokens,
    usage,
)
from wispgate.api.access import CALLERS, guard
from wispgate.api.gateway import Visit, visit_of
from wispgate.api.problems import respond_to_error
from wispgate.api.responses import routes as responses


def build_routes(
    openapi: OpenAPIConfig | None = None, *, pages: Sequence[ControllerRouterHandler] = ()
) -> Litestar:
    """`pages` are the console's routes, which are no part of the API's description."""
    return Litestar(
        [
            *models.ROUTES,
            *responses.ROUTES,
            *listings.ROUTES,
            *approvals.ROUTES,
            *runs.ROUTES,
            *erasure.ROUTES,
            *run_events.ROUTES,
            *keys.ROUTES,
            *tokens.ROUTES,
            *usage.ROUTES,
            *audit.ROUTES,
            *connections.ROUTES,
            *sign_in.ROUTES,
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
