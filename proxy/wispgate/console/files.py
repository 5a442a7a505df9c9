"""The pages, and the files that they load. All are public: what they show comes from the API."""

import gzip
from hashlib import sha256
from pathlib import Path

from litestar import Response, route
from litestar.params import FromPath
from litestar.types import Scope

from wispgate.api.http.auth import ANYONE
from wispgate.api.http.context import TheVisit, Visit
from wispgate.core.errors import GatewayError

_FOLDER = Path(__file__).with_name("static").resolve()
# Not from `mimetypes`, whose answers depend on the machine.
_TYPES = {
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
_FOR_ANY_ORIGIN = {"access-control-allow-origin": "*", "cross-origin-resource-policy": "cross-origin"}


def readable(path: str) -> route:
    return route(path, http_method=["GET", "HEAD"], opt=ANYONE, sync_to_thread=True)


@readable("/console")
def console_page(visit: TheVisit, scope: Scope) -> Response[bytes]:
    require_console(visit)
    return serve(visit, "index.html") if ends_in_slash(scope, if_unknown=True) else moved("console/")


@readable("/console/static/{name:path}")
def static_file(visit: TheVisit, name: FromPath[str]) -> Response[bytes]:
    return serve(visit, name.removeprefix("/"))


@readable("/wispgate.js")
def client(visit: TheVisit) -> Response[bytes]:
    return serve(visit, "wispgate.js", _FOR_ANY_ORIGIN)


@readable("/wispgate.d.ts")
def client_types(visit: TheVisit) -> Response[bytes]:
    return serve(visit, "wispgate.d.ts", _FOR_ANY_ORIGIN)


def require_console(visit: Visit) -> None:
    if not visit.gateway.config.settings.console.enabled:
        raise GatewayError(404, "console_disabled", "The console is switched off (console.enabled).")


def ends_in_slash(scope: Scope, *, if_unknown: bool = False) -> bool:
    """The router drops it, but a page's relative addresses depend on it."""
    path = scope.get("raw_path")
    return path.partition(b"?")[0].endswith(b"/") if path else if_unknown


def moved(location: str) -> Response[bytes]:
    return Response(b"", status_code=307, headers={"location": location}, media_type="text/plain")


def serve(visit: Visit, name: str, extra: dict[str, str] | None = None) -> Response[bytes]:
    try:
        path = (_FOLDER / name).resolve()
        media_type = _TYPES[path.relative_to(_FOLDER).suffix]
        content = path.read_bytes()
    except (OSError, ValueError, KeyError):
        raise GatewayError(404, "file_not_found", "There is no such file.") from None
    # Of the content, so that replicas agree. A proxy that compresses may hand it back with `W/` in front.
    tag = f'"{sha256(content).hexdigest()[:32]}"'
    headers = _HEADERS | {"etag": tag, "vary": "accept-encoding"} | (extra or {})
    if tag in visit.header(b"if-none-match"):
        return Response(b"", status_code=304, headers=headers, media_type=media_type)
    if "gzip" in visit.header(b"accept-encoding"):
        content, headers["content-encoding"], headers["etag"] = gzip.compress(content), "gzip", f"W/{tag}"
    return Response(content, headers=headers, media_type=media_type)


ROUTES = (console_page, static_file, client, client_types)
