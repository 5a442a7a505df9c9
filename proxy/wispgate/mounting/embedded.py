"""The ASGI app that `create_app` returns. It needs no lifespan from its host, and no particular path."""

import asyncio
from contextvars import Context, ContextVar
from typing import Any, Self

import structlog

from wispgate.api.http.errors import encode_problem
from wispgate.api.http.middleware import AsgiApp, speaks_anthropic
from wispgate.app import App, open_app
from wispgate.config import Config
from wispgate.core.errors import GatewayError, Problem, SetupError
from wispgate.core.sanitize import Secrets
from wispgate.log_scrubber import scrub_line

# The scope's other keys are the host's, and a Litestar host keeps its state under the same ones as we do.
_SERVER_SCOPE_KEYS = (
    "type", "asgi", "http_version", "method", "scheme", "raw_path", "query_string", "headers", "client",
    "server",
)  # fmt: skip
_CLIENT_LEFT = 499
_NOT_STARTED = Problem(503, "not_started", "The gateway could not start. Its log has the cause.")

log = structlog.get_logger()

_log_secrets: ContextVar[Secrets | None] = ContextVar("wispgate_log_secrets", default=None)
"""Set only in the gateway's own tasks, so that the host's log lines stay as they are."""


class EmbeddedApp:
    """Starts the gateway with a lifespan, with `async with` or with a request, and passes requests to it."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._lifetime: Lifetime | None = None

    async def __aenter__(self) -> Self:
        await self._current_lifetime().wait_until_started()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._lifetime and not self._lifetime.is_over:
            await self._lifetime.stop()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            await self._handle_request(_inner_scope(scope), receive, send)
        elif scope["type"] == "lifespan":
            await self._handle_lifespan(receive, send)
        else:
            await send({"type": "websocket.close"})

    def _current_lifetime(self) -> "Lifetime":
        if self._lifetime is None or self._lifetime.is_over:
            self._lifetime = Lifetime(self._config)
        return self._lifetime

    async def _handle_lifespan(self, receive: Any, send: Any) -> None:
        await receive()
        lifetime = self._current_lifetime()
        try:
            await lifetime.wait_until_started()
        except Exception as error:
            # If it were raised, the server would conclude that we have no lifespan, and carry on.
            cause = lifetime.secrets.scrub(str(error) or repr(error))
            await send({"type": "lifespan.startup.failed", "message": cause})
            return
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.__aexit__()
        await send({"type": "lifespan.shutdown.complete"})

    async def _handle_request(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        lifetime = self._current_lifetime()
        token = _log_secrets.set(lifetime.secrets)
        try:
            app = await lifetime.wait_until_started()
        except (SetupError, GatewayError) as error:
            log.error("not started", cause=str(error))
            is_anthropic = speaks_anthropic(scope["path"], dict(scope["headers"]))
            await _respond(send, _NOT_STARTED.status, encode_problem(_NOT_STARTED, is_anthropic))
        else:
            await _serve(app.asgi, scope, receive, send)
        finally:
            _log_secrets.reset(token)


class Lifetime:
    """Runs the gateway once, from its start to its stop.

    It has a task of its own, since the request that starts it may leave at any time.
    """

    def __init__(self, config: Config) -> None:
        self.secrets = Secrets(config.secrets)
        self._app: App | None = None
        self._started_or_failed = asyncio.Event()
        self._stopping = asyncio.Event()
        # An empty context, or every background task would inherit that request's.
        self._task = asyncio.create_task(self._run(config), context=Context())
        self._task.add_done_callback(lambda _: self._started_or_failed.set())

    @property
    def is_over(self) -> bool:
        return self._task.done() or self._task.get_loop().is_closed()

    async def wait_until_started(self) -> App:
        if self._task.get_loop() is not asyncio.get_running_loop():
            raise RuntimeError("This app is running on another event loop. Call create_app for each loop.")
        await self._started_or_failed.wait()
        if self._app is None:
            self._task.result()
        assert self._app
        return self._app

    async def stop(self) -> None:
        self._stopping.set()
        await asyncio.shield(self._task)

    async def _run(self, config: Config) -> None:
        _install_log_scrubber()
        _log_secrets.set(self.secrets)
        for warning in config.warnings:
            log.warning("config", message=warning)
        async with open_app(config, self.secrets) as app:
            self._app = app
            self._started_or_failed.set()
            await self._stopping.wait()
            app.start_draining()
            grace = config.settings.shutdown.grace
            await asyncio.gather(app.runs.drain(grace), app.hold_keeper.drain(grace))


def _inner_scope(scope: Any) -> dict[str, Any]:
    """Copy the scope without the mount's prefix. Starlette names it in `root_path`, and Litestar cuts it."""
    path = scope["path"]
    prefix = scope.get("root_path", "").rstrip("/")
    if f"{path}/".startswith(f"{prefix}/"):
        path = path.removeprefix(prefix)
    kept = {key: scope[key] for key in _SERVER_SCOPE_KEYS if key in scope}
    return kept | {"path": path or "/", "root_path": ""}


async def _serve(app: AsgiApp, scope: dict[str, Any], receive: Any, send: Any) -> None:
    has_responded = False

    async def send_and_note(message: Any) -> None:
        nonlocal has_responded
        has_responded = True
        await send(message)

    await app(scope, receive, send_and_note)
    if not has_responded:
        # Nobody will read this, but middleware takes no response at all for a crash.
        await _respond(send, _CLIENT_LEFT, b"")


async def _respond(send: Any, status: int, body: bytes) -> None:
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def _install_log_scrubber() -> None:
    """Put a processor first in the host's structlog chain. Outside the gateway's tasks it does nothing.

    This is the one change to the host's logging. Tools log through the host's own loggers, so there is no
    other way to keep the gateway's secrets out of their lines.
    """
    processors = structlog.get_config()["processors"]
    if _scrub_gateway_line in processors:
        return
    if isinstance(processors, list):
        processors.insert(0, _scrub_gateway_line)  # In place, which reaches cached loggers too.
    else:
        structlog.configure(processors=[_scrub_gateway_line, *processors])


def _scrub_gateway_line(logger: Any, level: str, line: Any) -> Any:
    secrets = _log_secrets.get()
    return scrub_line(secrets, logger, level, line) if secrets else line
