"""Health checks for load balancers and container runtimes, and metrics for Prometheus."""

from litestar import Response, get

from wispgate.api.http.auth import ANYONE, SCRAPERS
from wispgate.api.http.context import Context
from wispgate.core.errors import GatewayError
from wispgate.telemetry.scrape import render_metrics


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


ROUTES = [show_metrics, liveness, readiness]
