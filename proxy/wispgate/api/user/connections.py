"""A user's connections: listing, beginning, confirming and revoking them."""

import re
import time
from functools import partial
from typing import TYPE_CHECKING, Any

from litestar import delete, get, post
from litestar.params import FromPath
from msgspec import Struct

from wispgate.api.http.auth import CALLERS, OPERATOR
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import TheVisit, Visit
from wispgate.config import OPENROUTER
from wispgate.core.errors import GatewayError, bad_request, not_found
from wispgate.core.globs import may_match
from wispgate.core.tool import Consent
from wispgate.core.units import iso_time
from wispgate.oauth.codes import STEP_LIFE, unknown_code
from wispgate.runs.gate import consent

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections
    from wispgate.oauth.grants import Grant

# Only the user's own machine, or whoever forwarded a link could have its code sent to them.
_LOOPBACK = re.compile(r"http://(127\.0\.0\.1|\[::1\]):[0-9]{1,5}(/[A-Za-z0-9/_-]{0,200})?")


class NewConnection(Struct, forbid_unknown_fields=True):
    name: str
    return_to: str | None = None
    """For a program on the user's machine: where their browser takes the `code`, or an `error`."""


class Confirmation(Struct, forbid_unknown_fields=True):
    code: str


@get("/v1/connections", opt=CALLERS)
async def list_connections(visit: TheVisit) -> dict[str, Any]:
    """All that this credential's user has connected, or could."""
    names = _names(visit) if visit.caller.user_id is not None else []
    grants = [await _of(visit, name).grants.find(visit.caller, name) for name in names]
    return {"data": list(map(partial(_shown, visit), names, grants))}


@post_json("/v1/connections", NewConnection, CALLERS)
async def begin_connection(visit: TheVisit, wanted: Body[NewConnection]) -> dict[str, Any]:
    """Gives the link at which the user signs in."""
    flows, until = _of(visit, wanted.name).flows, time.time() + STEP_LIFE
    if wanted.return_to is not None and not _LOOPBACK.fullmatch(wanted.return_to):
        raise bad_request("`return_to` must be like http://127.0.0.1:PORT/PATH.", "return_to")
    about = {"origin": _trusted_origin(visit), "return_to": wanted.return_to}
    link = await flows.begin(visit.caller, Consent(wanted.name), until, **about)
    return {"name": wanted.name, "link": link, "expires_at": iso_time(until)}


@post_json("/v1/connections/confirm", Confirmation, CALLERS)
async def confirm_connection(visit: TheVisit, wanted: Body[Confirmation]) -> dict[str, Any]:
    """Makes the grant usable, and wakes the runs that wait for it."""
    if not (grant := await confirm(visit, wanted.code.strip())):
        raise GatewayError(409, "code_used", "This code has been used already.")
    visit.gateway.runner.nudge()
    return _shown(visit, grant.name, grant)


@delete("/v1/connections/{name:str}", opt=CALLERS, status_code=200)
async def revoke_connection(visit: TheVisit, name: FromPath[str]) -> dict[str, Any]:
    """The gateway forgets the grant, whether or not the authorization server agrees to revoke it."""
    if (at_issuer := await _of(visit, name).grants.revoke(visit.caller, name)) is None:
        raise not_found("connection", name)
    return _shown(visit, name, None) | {"revoked_at_issuer": at_issuer}


@post("/admin/connections/reseal", opt=OPERATOR, status_code=200)
async def reseal_connections(visit: TheVisit) -> dict[str, Any]:
    """Seals every stored token under today's `secret_key`."""
    from wispgate.oauth.vault import Vault  # cryptography is slow to import

    return dict(await Vault(visit.gateway.store, visit.gateway.config.settings).reseal())


async def confirm(visit: Visit, code: str, wake_in: float = 0) -> "Grant | None":
    """None if this user has used the code already."""
    gateway = visit.gateway
    if not gateway.connections:
        raise unknown_code()
    waking = partial(consent.waking, gateway.config.settings, visit.caller, wake_in)
    return await gateway.connections.flows.confirm(visit.caller, code, waking)


def _names(visit: Visit) -> list[str]:
    settings, grant = visit.gateway.config.settings, visit.caller.grant

    def may_use(model: str) -> bool:
        prefix, wildcard, _ = model.partition("*")
        return any(may_match(glob, prefix) for glob in grant.models) if wildcard else grant.has_model(model)

    has_model = any(
        each.auth and may_use(name) for name, model in settings.models.items() for each in model.pool
    )
    return [
        name
        for name in settings.connections
        if (has_model if name == OPENROUTER else grant.may_connect(f"{name}__"))
    ]


def _of(visit: Visit, name: str) -> "Connections":
    if not (visit.gateway.connections and name in _names(visit)):
        raise not_found("connection", name)
    if visit.caller.user_id is None:
        raise GatewayError(
            403, "user_needed", "Connections belong to a user, and this credential names none."
        )
    return visit.gateway.connections


def _trusted_origin(visit: Visit) -> str | None:
    """One that the operator named. A script can pass any other for the gateway's own, by forging `Host`."""
    origin, settings = visit.header(b"origin"), visit.gateway.config.settings
    is_configured = origin in (settings.public_origin, *settings.cors_origins)
    return origin if origin and visit.caller.grant.has_origin(origin, by_default=is_configured) else None


def _shown(visit: Visit, name: str, grant: "Grant | None") -> dict[str, Any]:
    return {
        "name": name,
        "description": visit.gateway.config.settings.connections[name].description,
        "connected": grant is not None,
        "connected_at": grant and iso_time(grant.created_at),
        "scopes": grant.tokens.scopes if grant else [],
    }


ROUTES = [list_connections, begin_connection, confirm_connection, revoke_connection, reseal_connections]
