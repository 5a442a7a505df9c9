"""Serves the task manager until Ctrl-C: a gateway, the page with its back end, and a notes service."""

import json
import os
import secrets
import shutil
import socket
import sys
import threading
import time
import webbrowser
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
import uvicorn
from ruamel.yaml import YAML
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from wispgate.core.sanitize import escape_unprintable
from wispgate.demo import notes, site
from wispgate.demo.gateway import GatewayProcess, http_client, temporary_gateway
from wispgate.demo.models import RealModel
from wispgate.demo.screen import Screen

_PROJECT = Path(__file__).with_name("project")
# Each load of the page gets a new token, so the key that mints them has a budget too.
_TOKEN_BUDGET = 0.5
_TOTAL_BUDGET = 2.0


def run(screen: Screen, model: RealModel | None) -> None:
    with ExitStack() as stack:
        with screen.spinner("Starting the task manager"):
            gateway, page = _start(stack, model)
        # From here on, Ctrl-C is how it is meant to end.
        with suppress(KeyboardInterrupt):
            _announce(screen, gateway, page, model)
            if screen.is_interactive and _has_desktop():
                # Some browsers don't return until they are closed.
                threading.Thread(target=webbrowser.open, args=(page,), daemon=True).start()
            while gateway.process.poll() is None:
                time.sleep(0.2)
            raise click.ClickException(f"The demo's gateway stopped, with status {gateway.process.poll()}.")


def _start(stack: ExitStack, model: RealModel | None) -> tuple[GatewayProcess, str]:
    """Start all three servers, and return the gateway and the page's URL."""
    site_listener = stack.enter_context(_listen())
    notes_listener = stack.enter_context(_listen())
    page = _url_for(site_listener)
    notes_url = _url_for(notes_listener)
    # The gateway's config has to name its address, for sign-ins to come back to.
    with _listen() as reserved:
        url = _url_for(reserved)
        port = reserved.getsockname()[1]
    tasks_token = secrets.token_urlsafe(32)
    variables = {
        "DEMO_GATEWAY": url,
        "DEMO_SITE": page,
        "DEMO_NOTES": notes_url,
        "DEMO_TASKS_TOKEN": tasks_token,
    }

    # Entered first and so left last, once the gateway has closed its connections to them.
    servers = stack.enter_context(ExitStack())
    gateway = stack.enter_context(temporary_gateway(partial(_write_project, model), port, variables))
    is_paid = bool(model and model.is_paid)
    minter = site.TokenMinter(
        url, _create_minting_key(gateway, page, is_paid), _TOKEN_BUDGET if is_paid else None
    )
    app = site.create_app(minter, tasks_token, model.name if model else None)
    servers.enter_context(_serve(app, site_listener, site.csp_directives(url)))
    app = notes.create_app(notes_url, f"{url}/oauth/callback")
    servers.enter_context(_serve(app, notes_listener, notes.csp_directives(url)))
    return gateway, page


def _write_project(model: RealModel | None, folder: Path) -> None:
    shutil.copytree(_PROJECT / "policies", folder / "policies", copy_function=shutil.copyfile)
    config = YAML(typ="safe").load(_PROJECT / "wispgate.yaml")
    if model:
        config["models"] = {"real": model.config}
        config["agents"]["assistant"]["model"] = "real"
    (folder / "wispgate.yaml").write_text(json.dumps(config, ensure_ascii=False), encoding="utf-8")


def _create_minting_key(gateway: GatewayProcess, page: str, is_paid: bool) -> str:
    body: dict[str, Any] = {
        "key_alias": "task-manager",
        "can_mint": True,
        "models": ["assistant"],
        "tools": ["*"],
        "policy": "tasks",
        "origins": [page],
        "max_budget": _TOTAL_BUDGET if is_paid else None,
        # A call reserves the most that it could cost, which for a costly model is a token's whole budget.
        "max_output_tokens": 4096,
    }
    with http_client(gateway.url, gateway.master_key) as operator:
        return str(operator.post("/key/generate", json=body).raise_for_status().json()["key"])


def _announce(screen: Screen, gateway: GatewayProcess, page: str, model: RealModel | None) -> None:
    fields = {"Page": page}
    if model:
        fields["Model"] = escape_unprintable(f"{model.name}, through {model.source}")
    else:
        fields["Model"] = "scripted. For a real one, set OPENAI_API_KEY or pass --model ollama."
    if model and model.is_paid:
        fields["Budget"] = f"${_TOTAL_BUDGET:.2f} in all"
    screen.fields("A task manager, in your browser", fields)
    console = {"Console": f"{gateway.url}/console/", "Master key": gateway.master_key}
    screen.fields("The operator's side: sign in with the master key", console)
    screen.remark("Ctrl-C stops the demo and deletes its data.")


def _has_desktop() -> bool:
    """Return True if a browser window can open. Otherwise Python would start a text browser."""
    variables = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
    return sys.platform in ("darwin", "win32") or any(map(os.getenv, variables))


def _listen() -> socket.socket:
    return socket.create_server(("127.0.0.1", 0))


def _url_for(listener: socket.socket) -> str:
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def _serve(app: ASGIApp, listener: socket.socket, csp_directives: str) -> Iterator[None]:
    """Serve an app from a thread. `csp_directives` extend its content security policy."""
    options = uvicorn.Config(
        _same_origin_only(app, _url_for(listener), csp_directives),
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


def _same_origin_only(app: ASGIApp, origin: str, csp_directives: str) -> ASGIApp:
    """Wrap an app so that it answers only its own pages, and sends security headers."""
    policy = f"default-src 'none'; base-uri 'none'; frame-ancestors 'none'; {csp_directives}"
    security_headers = {
        "content-security-policy": policy,
        "x-content-type-options": "nosniff",
        "cross-origin-resource-policy": "same-origin",
        "referrer-policy": "same-origin",
        "cache-control": "no-store",
    }

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(security_headers)
            await send(message)

        handler = app
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            # DNS rebinding points another site's name at 127.0.0.1, but then that name is in `Host`.
            if f"http://{headers.get('host')}" != origin or headers.get("origin", origin) != origin:
                handler = PlainTextResponse(f"This server answers only its own pages, at {origin}.", 403)
        await handler(scope, receive, send_with_headers)

    return guarded
