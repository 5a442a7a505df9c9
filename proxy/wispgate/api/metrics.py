"""GET /metrics."""

from litestar import Response, get

from wispgate.api.http.auth import SCRAPERS
from wispgate.telemetry.scrape import scrape


@get("/metrics", opt=SCRAPERS, media_type="text/plain")
async def show_metrics() -> Response[bytes]:
    """In Prometheus's text format. Takes the master key or `metrics.token`."""
    return Response(await scrape(), media_type="text/plain; version=0.0.4")


ROUTES = [show_metrics]
