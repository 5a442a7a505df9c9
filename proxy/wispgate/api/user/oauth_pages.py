"""The public routes of an OAuth sign-in, for the user's browser and the authorization server."""

from base64 import b64encode
from functools import partial
from hashlib import sha256
from html import escape
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlencode

from litestar import Response, get
from litestar.params import FromPath, FromQuery, QueryParameter

from wispgate.api.http.auth import ANYONE
from wispgate.api.http.context import Context, RequestContext, Services
from wispgate.core.errors import GatewayError

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections

_PAGE = """<!doctype html><html lang="en">
<meta name="viewport" content="width=device-width, initial-scale=1"><title>{title}</title>
<link rel="icon" href="{files}/logo.svg">
<link rel="stylesheet" href="{files}/base.css"><link rel="stylesheet" href="{files}/solo.css">
<body class="solo"><header><img src="{files}/logo.svg" alt="">Wispgate</header>
<main class="card"><h1>{title}</h1>{body}</main>"""
_SCRIPT = (
    'const {dataset:{name,origin},textContent:code}=document.querySelector("code");'
    'if(origin)opener?.postMessage({type:"wispgate:connection",name,code},origin)'
)
_SCRIPT_HASH = b64encode(sha256(_SCRIPT.encode()).digest()).decode()
# No Cross-Origin-Opener-Policy, which would cut a pop-up off from the page that waits for its code.
_HEADERS = {
    "cache-control": "no-store",
    "content-security-policy": (
        f"default-src 'none'; style-src 'self'; img-src 'self'; script-src 'sha256-{_SCRIPT_HASH}'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
_page_route = partial(get, opt=ANYONE, media_type="text/html", also={303: None, "default": "text/html"})


@_page_route("/oauth/connect")
async def open_link(context: Context, ticket: FromQuery[str] = "") -> Response[str]:
    """Send the browser on to the authorization server."""
    try:
        return _redirect(await _require_connections(context.services).flows.open(ticket))
    except GatewayError as error:
        return _failure_page(context, error)


@_page_route("/oauth/callback")
async def come_back(
    context: Context,
    returned_state: Annotated[str, QueryParameter(name="state")] = "",
    code: FromQuery[str] = "",
    iss: FromQuery[str | None] = None,
    error: FromQuery[str | None] = None,
) -> Response[str]:
    """Show the code that confirms the grant, and hand it to the page or program that asked."""
    return await _finish_sign_in(context, returned_state, code, iss, error)


@_page_route("/oauth/callback/{returned_state:str}")
async def come_back_from_openrouter(
    context: Context, returned_state: FromPath[str], code: FromQuery[str] = ""
) -> Response[str]:
    """Finish a sign-in at OpenRouter, which has no `state` parameter."""
    return await _finish_sign_in(context, returned_state, code, None, None, root="../..")


@get("/client-metadata.json", opt=ANYONE)
async def describe_client(context: Context) -> dict[str, Any]:
    """Return the gateway's client ID metadata document."""
    return _require_connections(context.services).registry.document


async def _finish_sign_in(
    context: RequestContext, state: str, code: str, issuer: str | None, error: str | None, root: str = ".."
) -> Response[str]:
    from wispgate.oauth.connections import SignInFailedError  # cryptography is slow to import

    try:
        flows = _require_connections(context.services).flows
        link, our_code = await flows.handle_callback(state, code, issuer, error)
    except GatewayError as failure:
        if isinstance(failure, SignInFailedError) and failure.link.return_to:
            return _redirect(f"{failure.link.return_to}?{urlencode({'error': str(failure)})}")
        return _failure_page(context, failure, root)
    if link.return_to:
        return _redirect(f"{link.return_to}?code={our_code}")
    name = escape(link.name)
    origin = escape(link.origin or "")
    return _page(
        f"One more step to connect {link.name}",
        "<p>Paste this code where you got the link. It works once, within ten minutes.</p>"
        f'<code class="ticket" data-name="{name}" data-origin="{origin}">{our_code}</code>'
        '<p class="caution"><strong>If someone else sent you the link, stop here.</strong> '
        f"With this code, they could use your {name} account.</p><script>{_SCRIPT}</script>",
        root=root,
    )


def _require_connections(services: Services) -> "Connections":
    if not (services.connections and services.settings.connections):
        raise GatewayError(404, "connection_not_found", "This gateway has nothing to sign in to.")
    return services.connections


def _redirect(url: str) -> Response[str]:
    return Response("", status_code=303, headers=_HEADERS | {"location": url})


def _failure_page(context: RequestContext, error: GatewayError, root: str = "..") -> Response[str]:
    context.record_problem(error.problem)
    return _page("Nothing was connected", f"<p>{escape(str(error))}</p>", error.problem.status, root)


def _page(title: str, body: str, status: int = 200, root: str = "..") -> Response[str]:
    """Render a page. `root` is the relative path to the gateway, which may be mounted anywhere."""
    page = _PAGE.format(title=escape(title), body=body, files=f"{root}/console/static")
    return Response(page, status_code=status, headers=_HEADERS, media_type="text/html")


ROUTES = [open_link, come_back, come_back_from_openrouter, describe_client]
