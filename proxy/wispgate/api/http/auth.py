"""Who may use a route. Each route declares it, and one that doesn't is closed."""

from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import ASGIRouteHandler, BaseRouteHandler

from wispgate.access.callers import Identity
from wispgate.access.sessions import SessionSecret
from wispgate.api.http.client_ip import address_of
from wispgate.api.http.context import CSRF_HEADER, Visit, visit_of
from wispgate.api.http.scrapers import is_scraper
from wispgate.core import workers
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError

ANYONE = {"access": "anyone"}
CALLERS = {"access": "callers"}
MINTERS = {"access": "minters"}
OPERATOR = {"access": "operator"}
SCRAPERS = {"access": "scrapers"}

_GUESSES = ("invalid_api_key", "invalid_token")
# Counted beside the body, so that one caller's open streams are bounded in number too.
_BYTES_PER_REQUEST = 8000
_DOWNLOAD = "/admin/audit/export"


async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    access = handler.opt.get("access")
    if access == "anyone" or (access == "scrapers" and is_scraper(connection.scope)):
        return
    visit = visit_of(connection.scope)
    if connection.scope["path"] == _DOWNLOAD:  # A link can't send a header.
        visit.headers.setdefault(CSRF_HEADER, connection.query_params.get("csrf", "").encode())
    visit.identity = await _identify(visit, connection.scope)
    visit.gateway.admission.remember(visit)
    visit.hold_memory(_BYTES_PER_REQUEST)
    _require_access(visit.caller, access)
    workers.current_caller.set(visit.caller)
    origin = visit.header(b"origin")
    if origin and not visit.caller.grant.has_origin(origin, by_default=visit.is_from_configured_origin):
        message = f"This credential was not granted the origin {origin[:200]}. Add it to its `origins`."
        raise GatewayError(403, "origin_not_granted", message)


class model_route(ASGIRouteHandler):
    """Litestar's `asgi`, without the copy of the handler that it makes for each request's guard."""

    async def authorize_connection(self, connection: ASGIConnection[Any, Any, Any, Any]) -> None:
        await guard(connection, self)


async def _identify(visit: Visit, scope: Any) -> Identity:
    gateway, credential = visit.gateway, visit.credential
    most = gateway.config.settings.limits.auth_failures_per_minute
    try:
        identity = await gateway.callers.identify(credential)
    except GatewayError as error:
        if error.problem.code in _GUESSES:
            gateway.brake.failed(address_of(scope), most)
        raise
    if identity.guessable:
        gateway.brake.admit_guessable(address_of(scope), identity.hash, most)
    if isinstance(credential, SessionSecret):
        # A shared cache keeps off what was asked for with `Authorization`, but not with a cookie.
        visit.add_headers({"cache-control": "no-store"})
    return identity


def _require_access(caller: Caller, access: str | None) -> None:
    if access == "minters":
        if not (caller.kind == "public" or caller.grant.can_mint):
            message = "Only a key that has `can_mint`, or a public one, can mint tokens."
            raise GatewayError(403, "minting_not_granted", message)
    elif caller.kind == "public":
        message = "A public key only mints tokens. Get one from POST /v1/tokens, and send that."
        raise GatewayError(403, "token_needed", message)
    elif not (access == "callers" or (access in ("operator", "scrapers") and caller.kind == "master")):
        raise GatewayError(403, "master_key_needed", "This route needs the master key.")
