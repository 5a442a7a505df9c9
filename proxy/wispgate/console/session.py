"""Signing in to the console with the master key, and out again."""

import hmac
from math import ceil
from typing import Any, Literal

from litestar import delete, get
from litestar.datastructures import Cookie
from litestar.types import Scope
from msgspec import Struct

from wispgate.access.keys import hash_of
from wispgate.access.sessions import SessionSecret, address_in
from wispgate.api.http.auth import ANYONE
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.client_ip import address_of
from wispgate.api.http.context import TheVisit, Visit
from wispgate.console.files import require_console
from wispgate.core.errors import GatewayError


class SignIn(Struct, forbid_unknown_fields=True):
    master_key: str


@get("/console/session", opt=ANYONE)
async def show_session(visit: TheVisit) -> dict[str, Any]:
    require_console(visit)
    return await _shown(visit, visit.session)


@post_json("/console/session", SignIn, ANYONE)
async def sign_in(visit: TheVisit, scope: Scope, wanted: Body[SignIn]) -> dict[str, Any]:
    require_console(visit)
    require_own_page(visit)
    brake, settings, address = visit.gateway.brake, visit.gateway.config.settings, address_of(scope)
    hashed, most = hash_of(wanted.master_key.strip()), settings.limits.auth_failures_per_minute
    if not hmac.compare_digest(hashed, hash_of(settings.master_key)):
        brake.failed(address, most)
        raise GatewayError(401, "invalid_api_key", "This is not the master key.")
    brake.admit_guessable(address, hashed, most)
    return await _shown(visit, await begin(visit, scope, None))


@delete("/console/session", opt=ANYONE, status_code=200)
async def sign_out(visit: TheVisit, scope: Scope) -> dict[str, Any]:
    """Needs no CSRF header: no page of another origin can send a DELETE without naming that origin."""
    require_console(visit)
    require_own_page(visit)
    sessions = visit.gateway.callers.sessions
    if secret := visit.session:
        await sessions.end(secret)
    set_cookie(visit, scope, sessions.cookie_name, "", 0)
    return await _shown(visit, None)


async def begin(visit: Visit, scope: Scope, operator: str | None) -> SessionSecret:
    sessions = visit.gateway.callers.sessions
    if replaced := visit.session:
        await sessions.end(replaced)  # Or signing out would leave it alive.
    secret = await sessions.begin(operator, address=address_of(scope))
    set_cookie(visit, scope, sessions.cookie_name, secret, visit.gateway.config.settings.console.session)
    return secret


def require_own_page(visit: Visit) -> None:
    if not visit.is_same_origin:
        raise GatewayError(403, "origin_not_allowed", "Only the gateway's own pages may do this.")


def set_cookie(
    visit: Visit,
    scope: Scope,
    name: str,
    value: str,
    life: float,
    same_site: Literal["strict", "lax"] = "strict",
) -> None:
    # A browser's word comes first: it may have come round the TLS front end, by a tunnel.
    address = visit.header(b"origin") or visit.gateway.config.settings.public_url
    is_https = address.startswith("https:") or scope.get("scheme") == "https"
    cookie = Cookie(name, value=value, max_age=ceil(life), secure=is_https, httponly=True, samesite=same_site)
    visit.add_headers({"set-cookie": cookie.to_header(header="").strip()})


async def _shown(visit: Visit, secret: SessionSecret | None) -> dict[str, Any]:
    visit.add_headers({"cache-control": "no-store", "x-content-type-options": "nosniff"})
    methods = ["master_key", "oidc"] if visit.gateway.config.settings.console.oidc else ["master_key"]
    if secret and (caller := await visit.gateway.callers.sessions.caller_of(secret)):
        return {
            "operator": {"name": address_in(caller) or "master key"},
            "csrf": secret.csrf,
            "methods": methods,
        }
    return {"operator": None, "csrf": None, "methods": methods}


ROUTES = (show_session, sign_in, sign_out)
