"""Serves the pages and the files that they load. All are public: what they show comes from the API."""

import gzip
from hashlib import sha256
from pathlib import Path

from litestar import Response, route
from litestar.params import FromPath
from litestar.types import Scope

from wispgate.api.http.auth import ANYONE
from wispgate.api.http.context import Context, RequestContext
from wispgate.config import Settings
from wispgate.core.errors import GatewayError

_FOLDER = Path(__file__).with_name("static").resolve()
# Not from `mimetypes`, whose answers depend on the machine.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".ts": "text/plain",
    ".json": "application/json",
    ".svg": "image/svg+xml",
    ".png": "image/png",
    ".ico": "image/x-icon",
    ".woff2": "font/woff2",
}
_HEADERS = {
    "cache-control": "no-cache",
    "content-security-policy": (
        "default-src 'self'; object-src 'none'; frame-src 'none'; frame-ancestors 'none'; base-uri 'none'; "
        "form-action 'self'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
_ANY_ORIGIN_HEADERS = {"access-control-allow-origin": "*", "cross-origin-resource-policy": "cross-origin"}


def file_route(path: str) -> route:
    return route(path, http_method=["GET", "HEAD"], opt=ANYONE, sync_to_thread=True)


@file_route("/console")
def console_page(context: Context) -> Response[bytes]:
    require_console(context.services.settings)
    if has_trailing_slash(context.scope, if_unknown=True):
        return serve_file(context, "index.html")
    return redirect("console/")


@file_route("/console/static/{name:path}")
def static_file(context: Context, name: FromPath[str]) -> Response[bytes]:
    return serve_file(context, name.removeprefix("/"))


@file_route("/wispgate.js")
def client(context: Context) -> Response[bytes]:
    return serve_file(context, "wispgate.js", _ANY_ORIGIN_HEADERS)


@file_route("/wispgate.d.ts")
def client_types(context: Context) -> Response[bytes]:
    return serve_file(context, "wispgate.d.ts", _ANY_ORIGIN_HEADERS)


def require_console(settings: Settings) -> None:
    if not settings.console.enabled:
        raise GatewayError(404, "console_disabled", "The console is switched off (console.enabled).")


def has_trailing_slash(scope: Scope, *, if_unknown: bool = False) -> bool:
    """Look for the slash that the router drops, since a page's relative addresses depend on it."""
    path = scope.get("raw_path")
    return path.partition(b"?")[0].endswith(b"/") if path else if_unknown


def redirect(location: str) -> Response[bytes]:
    return Response(b"", status_code=307, headers={"location": location}, media_type="text/plain")


def serve_file(
    context: RequestContext, name: str, extra_headers: dict[str, str] | None = None
) -> Response[bytes]:
    try:
        path = (_FOLDER / name).resolve()
        media_type = _MEDIA_TYPES[path.relative_to(_FOLDER).suffix]
        content = path.read_bytes()
    except (OSError, ValueError, KeyError):
        raise GatewayError(404, "file_not_found", "There is no such file.") from None
    # A content hash, so that replicas agree. A proxy that compresses may hand it back with `W/` in front.
    tag = f'"{sha256(content).hexdigest()[:32]}"'
    headers = _HEADERS | {"etag": tag, "vary": "accept-encoding"} | (extra_headers or {})
    if tag in context.header(b"if-none-match"):
        return Response(b"", status_code=304, headers=headers, media_type=media_type)
    if "gzip" in context.header(b"accept-encoding"):
        content = gzip.compress(content)
        headers |= {"content-encoding": "gzip", "etag": f"W/{tag}"}
    return Response(content, headers=headers, media_type=media_type)


ROUTES = (console_page, static_file, client, client_types)
