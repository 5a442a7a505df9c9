"""Signing in to the console through an OpenID Connect issuer.

Until it has succeeded, a sign-in lives only in the browser's cookie: strangers must not write to the store.
"""

import hmac
import time
from secrets import token_urlsafe
from typing import TYPE_CHECKING, Annotated
from urllib.parse import urlsplit

from litestar import Response, get
from litestar.params import FromQuery, QueryParameter
from litestar.types import Scope

from wispgate.api.http.auth import ANYONE
from wispgate.api.http.client_ip import address_of
from wispgate.api.http.context import TheVisit, Visit
from wispgate.console import session
from wispgate.console.files import require_console
from wispgate.core.errors import GatewayError
from wispgate.core.printable import printable
from wispgate.oauth.codes import STEP_LIFE

if TYPE_CHECKING:
    from wispgate.oauth.openid import Attempt, OpenId

_NOT_ALLOWED = "operator_not_allowed"


@get("/console/oidc", opt=ANYONE)
async def start(visit: TheVisit, scope: Scope, moved: FromQuery[bool] = False) -> Response[str]:
    issuer, public_url = _issuer(visit), visit.gateway.config.settings.public_url
    # The cookie must be set where the issuer will send the browser. Only once: a proxy may rewrite `Host`.
    if not moved and visit.header(b"host") != urlsplit(public_url).netloc:
        return _redirect(f"{public_url}/console/oidc?moved=true")
    seed = f"{int(time.time() + STEP_LIFE)}.{token_urlsafe(32)}"
    try:
        url = await issuer.sign_in_url(_attempt(visit, seed))
    except GatewayError as error:
        return _failure(visit, error)
    # Lax, or it would not come back with the browser from the issuer's site.
    session.set_cookie(visit, scope, _cookie_name(visit), seed, STEP_LIFE, "lax")
    return _redirect(url)


@get("/console/oidc/callback", opt=ANYONE)
async def come_back(
    visit: TheVisit,
    scope: Scope,
    returned_state: Annotated[str, QueryParameter(name="state")] = "",
    code: FromQuery[str] = "",
    error: FromQuery[str] = "",
) -> Response[str]:
    issuer = _issuer(visit)
    try:
        attempt = _attempt_answered_by(visit, returned_state)
        session.set_cookie(visit, scope, _cookie_name(visit), "", 0, "lax")
        if error or not code:
            raise _failed(f"The issuer sent no code ({printable(error[:40]) or 'and no error'}).")
        await session.begin(visit, scope, await _operator(visit, scope, issuer, attempt, code))
    except GatewayError as failure:
        return _failure(visit, failure)
    return _to_console(visit)


async def _operator(visit: Visit, scope: Scope, issuer: "OpenId", attempt: "Attempt", code: str) -> str:
    gateway, peer = visit.gateway, address_of(scope)
    most = gateway.config.settings.limits.auth_failures_per_minute
    # Each try costs a request in the gateway's name, which the issuer may ration.
    gateway.brake.refuse_past(peer, most)
    try:
        person = await issuer.person(attempt, code)
    except GatewayError:
        gateway.brake.failed(peer, most)
        raise
    if not (address := person.verified_address):
        message = f"The issuer gave no verified e-mail address in ASCII for {person.sub[:255]!r}."
        if person.verification is None:
            message += " It must send `email_verified` or, if it is Entra, the optional claim `xms_edov`."
        raise GatewayError(403, _NOT_ALLOWED, message)
    if not gateway.callers.sessions.is_operator(address):
        raise GatewayError(403, _NOT_ALLOWED, f"{address[:254]!r} is not among console.oidc.operators.")
    return address


def _attempt(visit: Visit, seed: str) -> "Attempt":
    """Derived, so that any replica can finish what another began."""
    from wispgate.oauth.openid import Attempt  # authlib is slow to import

    keyed = visit.gateway.callers.sessions.keyed
    return Attempt(*(keyed(f"{purpose} {seed}") for purpose in Attempt._fields))


def _attempt_answered_by(visit: Visit, state: str) -> "Attempt":
    seed = visit.cookie(_cookie_name(visit))
    attempt = _attempt(visit, seed)
    if not (seed and hmac.compare_digest(state.encode(errors="replace"), attempt.state.encode())):
        raise _failed("This browser did not begin this sign-in, or has begun another since.")
    # Only we can make a seed's state, so its deadline is ours too.
    if time.time() > int(seed.partition(".")[0]):
        raise _failed("The sign-in took more than ten minutes.")
    return attempt


def _issuer(visit: Visit) -> "OpenId":
    require_console(visit)
    if not visit.gateway.open_id:
        raise GatewayError(404, "oidc_not_configured", "This gateway has no single sign-on (console.oidc).")
    return visit.gateway.open_id


def _cookie_name(visit: Visit) -> str:
    return f"{visit.gateway.callers.sessions.cookie_name}-oidc"


def _failed(cause: str) -> GatewayError:
    return GatewayError(400, "sign_in_failed", cause)


def _failure(visit: Visit, error: GatewayError) -> Response[str]:
    """The cause goes to the request's log line, and not to a stranger."""
    visit.problem = error.problem
    word = "not_allowed" if error.problem.code == _NOT_ALLOWED else "failed"
    return _to_console(visit, f"#/sign-in?error={word}")


def _to_console(visit: Visit, place: str = "") -> Response[str]:
    return _redirect(f"{visit.gateway.config.settings.public_url}/console/{place}")


def _redirect(url: str) -> Response[str]:
    headers = {"location": url, "cache-control": "no-store", "referrer-policy": "no-referrer"}
    return Response("", status_code=303, headers=headers)


ROUTES = (start, come_back)
