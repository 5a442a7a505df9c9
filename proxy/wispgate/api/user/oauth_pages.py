"""What a user's browser, and an authorization server, see of a sign-in. None of it takes a credential."""

from base64 import b64encode
from functools import partial
from hashlib import sha256
from html import escape
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlencode

from litestar import Response, get
from litestar.params import FromPath, FromQuery, QueryParameter

from wispgate.api.http.auth import ANYONE
from wispgate.api.http.context import TheVisit, Visit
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
async def open_link(visit: TheVisit, ticket: FromQuery[str] = "") -> Response[str]:
    """Sends the browser on to the authorization server."""
    try:
        return _redirect(await _connections(visit).flows.open(ticket))
    except GatewayError as error:
        return _failure(visit, error)


@_page_route("/oauth/callback")
async def come_back(
    visit: TheVisit,
    returned_state: Annotated[str, QueryParameter(name="state")] = "",
    code: FromQuery[str] = "",
    iss: FromQuery[str | None] = None,
    error: FromQuery[str | None] = None,
) -> Response[str]:
    """Shows the code that confirms the grant, and hands it to the page or program that asked."""
    return await _finish(visit, returned_state, code, iss, error)


@_page_route("/oauth/callback/{returned_state:str}")
async def come_back_from_openrouter(
    visit: TheVisit, returned_state: FromPath[str], code: FromQuery[str] = ""
) -> Response[str]:
    """OpenRouter has no `state` parameter."""
    return await _finish(visit, returned_state, code, None, None, root="../..")


@get("/client-metadata.json", opt=ANYONE)
async def describe_client(visit: TheVisit) -> dict[str, Any]:
    """The gateway's client ID metadata document."""
    return _connections(visit).registry.document


async def _finish(
    visit: Visit, state: str, code: str, issuer: str | None, error: str | None, root: str = ".."
) -> Response[str]:
    from wispgate.oauth.flows import SignInFailedError  # cryptography is slow to import

    try:
        link, ours = await _connections(visit).flows.come_back(state, code, issuer, error)
    except GatewayError as failure:
        if isinstance(failure, SignInFailedError) and failure.link.return_to:
            return _redirect(f"{failure.link.return_to}?{urlencode({'error': str(failure)})}")
        return _failure(visit, failure, root)
    if link.return_to:
        return _redirect(f"{link.return_to}?code={ours}")
    name = escape(link.name)
    return _page(
        f"One more step to connect {link.name}",
        "<p>Paste this code where you got the link. It works once, within ten minutes.</p>"
        f'<code class="ticket" data-name="{name}" data-origin="{escape(link.origin or "")}">{ours}</code>'
        '<p class="caution"><strong>If someone else sent you the link, stop here.</strong> '
        f"With this code, they could use your {name} account.</p><script>{_SCRIPT}</script>",
        root=root,
    )


def _connections(visit: Visit) -> "Connections":
    if not (visit.gateway.connections and visit.gateway.config.settings.connections):
        raise GatewayError(404, "connection_not_found", "This gateway has nothing to sign in to.")
    return visit.gateway.connections


def _redirect(url: str) -> Response[str]:
    return Response("", status_code=303, headers=_HEADERS | {"location": url})


def _failure(visit: Visit, error: GatewayError, root: str = "..") -> Response[str]:
    visit.problem = error.problem
    return _page("Nothing was connected", f"<p>{escape(str(error))}</p>", error.problem.status, root)


def _page(title: str, body: str, status: int = 200, root: str = "..") -> Response[str]:
    """`root` leads from the page's address to the gateway's, which may be mounted anywhere."""
    page = _PAGE.format(title=escape(title), body=body, files=f"{root}/console/static")
    return Response(page, status_code=status, headers=_HEADERS, media_type="text/html")


ROUTES = [open_link, come_back, come_back_from_openrouter, describe_client]
