"""Signs operators in to the console, with the master key or through OpenID Connect, and out again.

Until it has succeeded, an OpenID Connect sign-in lives only in the browser's cookie: strangers must not be
able to write to the store.
"""

import hmac
import time
from math import ceil
from secrets import token_urlsafe
from typing import TYPE_CHECKING, Annotated, Any, Literal
from urllib.parse import urlsplit

from litestar import Response, delete, get
from litestar.datastructures import Cookie
from litestar.params import FromQuery, QueryParameter
from msgspec import Struct

from wispgate.access.auth.keys import hash_secret
from wispgate.access.auth.sessions import Sessions, SessionSecret, operator_email
from wispgate.api.http.auth import ANYONE
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import Context, RequestContext, Services
from wispgate.console.files import require_console
from wispgate.core.errors import GatewayError
from wispgate.core.sanitize import escape_unprintable
from wispgate.oauth.codes import STEP_TTL

if TYPE_CHECKING:
    from wispgate.oauth.openid import OpenId, SignInAttempt

_NOT_ALLOWED = "operator_not_allowed"


class SignIn(Struct, forbid_unknown_fields=True):
    master_key: str


@get("/console/session", opt=ANYONE)
async def show_session(context: Context) -> dict[str, Any]:
    require_console(context.services.settings)
    return await _session_to_json(context, context.session)


@post_json("/console/session", SignIn, ANYONE)
async def sign_in(context: Context, payload: Body[SignIn]) -> dict[str, Any]:
    require_console(context.services.settings)
    _require_same_origin(context)
    settings = context.services.settings
    limiter = context.services.auth_limiter
    max_failures = settings.limits.auth_failures_per_minute
    hashed = hash_secret(payload.master_key.strip())
    if not hmac.compare_digest(hashed, hash_secret(settings.master_key)):
        limiter.record_failure(context.client_ip, max_failures)
        raise GatewayError(401, "invalid_api_key", "This is not the master key.")
    limiter.check_guessable(context.client_ip, hashed, max_failures)
    return await _session_to_json(context, await _begin_session(context, None))


@delete("/console/session", opt=ANYONE, status_code=200)
async def sign_out(context: Context) -> dict[str, Any]:
    """End the session. This needs no CSRF header, since a cross-origin DELETE always names its origin."""
    require_console(context.services.settings)
    _require_same_origin(context)
    sessions = context.services.sessions
    if secret := context.session:
        await sessions.sign_out(secret)
    _set_cookie(context, sessions.cookie_name, "", 0)
    return await _session_to_json(context, None)


async def _begin_session(context: RequestContext, operator: str | None) -> SessionSecret:
    sessions = context.services.sessions
    if replaced := context.session:
        await sessions.sign_out(replaced)  # Or signing out would leave it alive.
    secret = await sessions.sign_in(operator, address=context.client_ip)
    _set_cookie(context, sessions.cookie_name, secret, context.services.settings.console.session)
    return secret


def _require_same_origin(context: RequestContext) -> None:
    if not context.is_same_origin:
        raise GatewayError(403, "origin_not_allowed", "Only the gateway's own pages may do this.")


def _set_cookie(
    context: RequestContext, name: str, value: str, ttl: float, same_site: Literal["strict", "lax"] = "strict"
) -> None:
    # The browser's origin comes first: a tunnel may have taken it round the TLS front end.
    address = context.header(b"origin") or context.services.settings.public_url
    is_https = address.startswith("https:") or context.scope.get("scheme") == "https"
    cookie = Cookie(name, value=value, max_age=ceil(ttl), secure=is_https, httponly=True, samesite=same_site)
    context.add_headers({"set-cookie": cookie.to_header(header="").strip()})


async def _session_to_json(context: RequestContext, secret: SessionSecret | None) -> dict[str, Any]:
    context.add_headers({"cache-control": "no-store", "x-content-type-options": "nosniff"})
    methods = ["master_key", "oidc"] if context.services.settings.console.oidc else ["master_key"]
    if secret and (caller := await context.services.sessions.caller_for(secret)):
        name = operator_email(caller) or "master key"
        return {"operator": {"name": name}, "csrf": secret.csrf, "methods": methods}
    return {"operator": None, "csrf": None, "methods": methods}


@get("/console/oidc", opt=ANYONE)
async def start_oidc(context: Context, moved: FromQuery[bool] = False) -> Response[str]:
    """Send the browser to the issuer."""
    issuer = _require_issuer(context.services)
    sessions = context.services.sessions
    public_url = context.services.settings.public_url
    # The cookie must be set where the issuer will send the browser. Only once: a proxy may rewrite `Host`.
    if not moved and context.header(b"host") != urlsplit(public_url).netloc:
        return _redirect(f"{public_url}/console/oidc?moved=true")
    seed = f"{int(time.time() + STEP_TTL)}.{token_urlsafe(32)}"
    try:
        url = await issuer.sign_in_url(_derive_attempt(sessions, seed))
    except GatewayError as error:
        return _redirect_after_failure(context, error)
    # Lax, or it would not come back with the browser from the issuer's site.
    _set_cookie(context, _oidc_cookie_name(sessions), seed, STEP_TTL, "lax")
    return _redirect(url)


@get("/console/oidc/callback", opt=ANYONE)
async def finish_oidc(
    context: Context,
    returned_state: Annotated[str, QueryParameter(name="state")] = "",
    code: FromQuery[str] = "",
    error: FromQuery[str] = "",
) -> Response[str]:
    """Take the issuer's answer, and send the browser to the console."""
    issuer = _require_issuer(context.services)
    sessions = context.services.sessions
    try:
        attempt = _resume_attempt(sessions, context.cookie(_oidc_cookie_name(sessions)), returned_state)
        _set_cookie(context, _oidc_cookie_name(sessions), "", 0, "lax")
        if error or not code:
            cause = escape_unprintable(error[:40]) or "and no error"
            raise _sign_in_error(f"The issuer sent no code ({cause}).")
        await _begin_session(context, await _identify_operator(context, issuer, attempt, code))
    except GatewayError as failure:
        return _redirect_after_failure(context, failure)
    return _redirect_to_console(context)


async def _identify_operator(
    context: RequestContext, issuer: "OpenId", attempt: "SignInAttempt", code: str
) -> str:
    """Exchange the code, and return the e-mail address if it is an operator's."""
    services = context.services
    max_failures = services.settings.limits.auth_failures_per_minute
    # Each try costs a request in the gateway's name, which the issuer may ration.
    services.auth_limiter.check(context.client_ip, max_failures)
    try:
        person = await issuer.identify(attempt, code)
    except GatewayError:
        services.auth_limiter.record_failure(context.client_ip, max_failures)
        raise
    if not (address := person.verified_address):
        message = f"The issuer gave no verified e-mail address in ASCII for {person.sub[:255]!r}."
        if person.verification is None:
            message += " It must send `email_verified` or, if it is Entra, the optional claim `xms_edov`."
        raise GatewayError(403, _NOT_ALLOWED, message)
    if not services.sessions.is_operator(address):
        raise GatewayError(403, _NOT_ALLOWED, f"{address[:254]!r} is not among console.oidc.operators.")
    return address


def _derive_attempt(sessions: Sessions, seed: str) -> "SignInAttempt":
    """Derive the attempt's secrets from the seed, so that any replica can finish what another began."""
    from wispgate.oauth.openid import SignInAttempt  # authlib is slow to import

    return SignInAttempt(*(sessions.keyed_hash(f"{purpose} {seed}") for purpose in SignInAttempt._fields))


def _resume_attempt(sessions: Sessions, seed: str, state: str) -> "SignInAttempt":
    """Return the attempt in the browser's cookie, if `state` belongs to it and it has not expired."""
    attempt = _derive_attempt(sessions, seed)
    if not (seed and hmac.compare_digest(state.encode(errors="replace"), attempt.state.encode())):
        raise _sign_in_error("This browser did not begin this sign-in, or has begun another since.")
    # Only we can make a seed's state, so its deadline is ours too.
    if time.time() > int(seed.partition(".")[0]):
        raise _sign_in_error("The sign-in took more than ten minutes.")
    return attempt


def _require_issuer(services: Services) -> "OpenId":
    require_console(services.settings)
    if not services.open_id:
        raise GatewayError(404, "oidc_not_configured", "This gateway has no single sign-on (console.oidc).")
    return services.open_id


def _oidc_cookie_name(sessions: Sessions) -> str:
    return f"{sessions.cookie_name}-oidc"


def _sign_in_error(cause: str) -> GatewayError:
    return GatewayError(400, "sign_in_failed", cause)


def _redirect_after_failure(context: RequestContext, error: GatewayError) -> Response[str]:
    """Return to the sign-in page. The cause goes to the request's log line, and not to a stranger."""
    context.record_problem(error.problem)
    reason = "not_allowed" if error.problem.code == _NOT_ALLOWED else "failed"
    return _redirect_to_console(context, f"#/sign-in?error={reason}")


def _redirect_to_console(context: RequestContext, fragment: str = "") -> Response[str]:
    return _redirect(f"{context.services.settings.public_url}/console/{fragment}")


def _redirect(url: str) -> Response[str]:
    headers = {"location": url, "cache-control": "no-store", "referrer-policy": "no-referrer"}
    return Response("", status_code=303, headers=headers)


ROUTES = (show_session, sign_in, sign_out, start_oidc, finish_oidc)
