"""Authenticates and authorises requests. Each route declares who may use it, and is closed if it doesn't."""

import hmac
from typing import Any

from litestar.connection import ASGIConnection
from litestar.handlers import ASGIRouteHandler, BaseRouteHandler

from wispgate.access.auth.authenticator import Identity
from wispgate.access.auth.keys import hash_secret
from wispgate.access.auth.sessions import SessionSecret
from wispgate.api.http.context import CSRF_HEADER, RequestContext, context_for
from wispgate.core import workers
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError

# A route passes one of these as its `opt`.
ANYONE = {"access": "anyone"}
CALLERS = {"access": "callers"}
MINTERS = {"access": "minters"}
OPERATOR = {"access": "operator"}
SCRAPERS = {"access": "scrapers"}

_WRONG_CREDENTIAL_CODES = ("invalid_api_key", "invalid_token")
# Counted beside the body, so that one caller's open streams are bounded in number too.
_BYTES_PER_REQUEST = 8000
_DOWNLOAD_PATH = "/admin/audit/export"


async def guard(connection: ASGIConnection[Any, Any, Any, Any], handler: BaseRouteHandler) -> None:
    """Identify the caller, and raise unless they may use this route from this origin."""
    access = handler.opt.get("access")
    context = context_for(connection.scope)
    if access == "anyone" or (access == "scrapers" and _is_scraper(context)):
        return
    if connection.scope["path"] == _DOWNLOAD_PATH:  # A link can't send a header.
        context.headers.setdefault(CSRF_HEADER, connection.query_params.get("csrf", "").encode())
    context.record_identity(await _authenticate(context))
    context.services.admission.remember_sender(context)
    caller = context.caller
    context.hold_memory(_BYTES_PER_REQUEST)
    _authorise(caller, access)
    workers.current_caller.set(caller)
    origin = context.header(b"origin")
    if origin and not caller.grant.has_origin(origin, by_default=context.is_from_configured_origin):
        message = f"This credential was not granted the origin {origin[:200]}. Add it to its `origins`."
        raise GatewayError(403, "origin_not_granted", message)


class model_route(ASGIRouteHandler):
    """A raw ASGI route. It is Litestar's `asgi`, without the handler copy made for each request's guard."""

    async def authorize_connection(self, connection: ASGIConnection[Any, Any, Any, Any]) -> None:
        await guard(connection, self)


def _is_scraper(context: RequestContext) -> bool:
    """Return whether the request may read metrics without being a caller.

    A wrong token goes on to be tried as a key, which is where its failure is counted.
    """
    settings = context.services.settings
    if settings.metrics.public:
        return True
    hashed = hash_secret(context.credential)
    if not (settings.metrics.token and hmac.compare_digest(hashed, hash_secret(settings.metrics.token))):
        return False
    max_failures = settings.limits.auth_failures_per_minute
    context.services.auth_limiter.check_guessable(context.client_ip, hashed, max_failures)
    return True


async def _authenticate(context: RequestContext) -> Identity:
    services = context.services
    credential = context.credential
    max_failures = services.settings.limits.auth_failures_per_minute
    try:
        identity = await services.authenticator.authenticate(credential)
    except GatewayError as error:
        if error.problem.code in _WRONG_CREDENTIAL_CODES:
            services.auth_limiter.record_failure(context.client_ip, max_failures)
        raise
    if identity.guessable:
        services.auth_limiter.check_guessable(context.client_ip, identity.hash, max_failures)
    if isinstance(credential, SessionSecret):
        # A shared cache skips responses to `Authorization`, but not those to a cookie.
        context.add_headers({"cache-control": "no-store"})
    return identity


def _authorise(caller: Caller, access: str | None) -> None:
    if access == "minters":
        if not (caller.kind == "public" or caller.grant.can_mint):
            message = "Only a key that has `can_mint`, or a public one, can mint tokens."
            raise GatewayError(403, "minting_not_granted", message)
    elif caller.kind == "public":
        message = "A public key only mints tokens. Get one from POST /v1/tokens, and send that."
        raise GatewayError(403, "token_needed", message)
    elif not (access == "callers" or (access in ("operator", "scrapers") and caller.kind == "master")):
        raise GatewayError(403, "master_key_needed", "This route needs the master key.")
