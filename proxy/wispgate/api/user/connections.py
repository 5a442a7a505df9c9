"""Routes that list, begin, confirm and revoke a user's OAuth connections."""

import re
import time
from functools import partial
from typing import TYPE_CHECKING, Any

from litestar import delete, get, post
from litestar.params import FromPath
from msgspec import Struct

from wispgate.api.http.auth import CALLERS, OPERATOR
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import Context, RequestContext
from wispgate.config import OPENROUTER, Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, bad_request, not_found
from wispgate.core.globs import may_match
from wispgate.core.tool import Consent
from wispgate.core.units import iso_time
from wispgate.oauth.codes import STEP_TTL

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections
    from wispgate.oauth.grants import OAuthGrant

# Only the user's own machine, or whoever forwarded a link could have its code sent to them.
_LOOPBACK = re.compile(r"http://(127\.0\.0\.1|\[::1\]):[0-9]{1,5}(/[A-Za-z0-9/_-]{0,200})?")


class NewConnection(Struct, forbid_unknown_fields=True):
    name: str
    return_to: str | None = None
    """For a program on the user's machine: where their browser takes the `code`, or an `error`."""


class Confirmation(Struct, forbid_unknown_fields=True):
    code: str


@get("/v1/connections", opt=CALLERS)
async def list_connections(context: Context) -> dict[str, Any]:
    """List all that this credential's user has connected, or could connect."""
    settings = context.services.settings
    names = _allowed_names(settings, context.caller) if context.caller.user_id is not None else []
    grants = [await _require_connection(context, name).grants.find(context.caller, name) for name in names]
    return {"data": list(map(partial(_connection_to_json, settings), names, grants))}


@post_json("/v1/connections", NewConnection, CALLERS)
async def begin_connection(context: Context, payload: Body[NewConnection]) -> dict[str, Any]:
    """Return the link at which the user signs in."""
    flows = _require_connection(context, payload.name).flows
    until = time.time() + STEP_TTL
    if payload.return_to is not None and not _LOOPBACK.fullmatch(payload.return_to):
        raise bad_request("`return_to` must be like http://127.0.0.1:PORT/PATH.", "return_to")
    destination = {"origin": _trusted_origin(context), "return_to": payload.return_to}
    link = await flows.begin(context.caller, Consent(payload.name), until, **destination)
    return {"name": payload.name, "link": link, "expires_at": iso_time(until)}


@post_json("/v1/connections/confirm", Confirmation, CALLERS)
async def confirm_connection(context: Context, payload: Body[Confirmation]) -> dict[str, Any]:
    """Make the grant usable, and wake the runs that wait for it."""
    if not (grant := await context.services.runs.confirm_connection(context.caller, payload.code.strip())):
        raise GatewayError(409, "code_used", "This code has been used already.")
    return _connection_to_json(context.services.settings, grant.name, grant)


@delete("/v1/connections/{name:str}", opt=CALLERS, status_code=200)
async def revoke_connection(context: Context, name: FromPath[str]) -> dict[str, Any]:
    """Delete the grant, whether or not the authorization server agrees to revoke it."""
    if (at_issuer := await _require_connection(context, name).grants.revoke(context.caller, name)) is None:
        raise not_found("connection", name)
    return _connection_to_json(context.services.settings, name, None) | {"revoked_at_issuer": at_issuer}


@post("/admin/connections/reseal", opt=OPERATOR, status_code=200)
async def reseal_connections(context: Context) -> dict[str, Any]:
    """Encrypt every stored token again, under the current `secret_key`."""
    from wispgate.oauth.vault import Vault  # cryptography is slow to import

    return dict(await Vault(context.services.store, context.services.settings).reseal())


def _allowed_names(settings: Settings, caller: Caller) -> list[str]:
    """Return the connections that serve a model or a tool of this caller's."""
    grant = caller.grant

    def may_use(model: str) -> bool:
        prefix, wildcard, _ = model.partition("*")
        return any(may_match(glob, prefix) for glob in grant.models) if wildcard else grant.has_model(model)

    has_model = any(
        member.auth and may_use(name) for name, model in settings.models.items() for member in model.pool
    )
    return [
        name
        for name in settings.connections
        if (has_model if name == OPENROUTER else grant.may_connect(f"{name}__"))
    ]


def _require_connection(context: RequestContext, name: str) -> "Connections":
    services = context.services
    if not (services.connections and name in _allowed_names(services.settings, context.caller)):
        raise not_found("connection", name)
    if context.caller.user_id is None:
        raise GatewayError(
            403, "user_needed", "Connections belong to a user, and this credential names none."
        )
    return services.connections


def _trusted_origin(context: RequestContext) -> str | None:
    """Return the origin if the operator named it. By forging `Host`, a script can pass any other as ours."""
    origin = context.header(b"origin")
    settings = context.services.settings
    is_configured = origin in (settings.public_origin, *settings.cors_origins)
    return origin if origin and context.caller.grant.has_origin(origin, by_default=is_configured) else None


def _connection_to_json(settings: Settings, name: str, grant: "OAuthGrant | None") -> dict[str, Any]:
    return {
        "name": name,
        "description": settings.connections[name].description,
        "connected": grant is not None,
        "connected_at": grant and iso_time(grant.created_at),
        "scopes": grant.tokens.scopes if grant else [],
    }


ROUTES = [list_connections, begin_connection, confirm_connection, revoke_connection, reseal_connections]
