"""Probes for load balancers and container runtimes."""

from litestar import get
from litestar.types import Scope

from wispgate.api.http.auth import ANYONE
from wispgate.api.http.context import TheVisit
from wispgate.core.errors import GatewayError


@get(["/health/liveness", "/health/liveliness"], opt=ANYONE)
async def liveness() -> dict[str, str]:
    return {"status": "alive"}


@get("/health/readiness", opt=ANYONE)
async def readiness(visit: TheVisit, scope: Scope) -> dict[str, str]:
    """503 while the store doesn't answer, and once the process has been told to stop."""
    if scope.get("wispgate.draining"):
        raise GatewayError(503, "draining", "This process is shutting down.")
    has_room = await visit.gateway.store.has_room()
    return {"status": "ready", "store": "ok" if has_room else "nearly full"}


ROUTES = [liveness, readiness]
