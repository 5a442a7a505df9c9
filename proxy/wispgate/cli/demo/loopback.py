"""Serves the demo's own apps, to this machine and to their own pages alone."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send


def listen() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0))


def url_of(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def serving(app: ASGIApp, listener: socket.socket, allowed_content: str) -> Iterator[None]:
    """`allowed_content` is what its pages may do, as directives of a content security policy."""
    options = uvicorn.Config(
        _guarded(app, url_of(listener), allowed_content),
        ws="none",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(options)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()


def _guarded(app: ASGIApp, origin: str, allowed_content: str) -> ASGIApp:
    policy = f"default-src 'none'; base-uri 'none'; frame-ancestors 'none'; {allowed_content}"
    added = {
        "content-security-policy": policy,
        "x-content-type-options": "nosniff",
        "cross-origin-resource-policy": "same-origin",
        "referrer-policy": "same-origin",
        "cache-control": "no-store",
    }

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(added)
            await send(message)

        answer = app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            # Any site can point a name of its own at 127.0.0.1, but then that name is in `Host`.
            if f"http://{headers.get('host')}" != origin or headers.get("origin", origin) != origin:
                answer = PlainTextResponse(f"This server answers only its own pages, at {origin}.", 403)
        await answer(scope, receive, send_with_headers)

    return guarded
