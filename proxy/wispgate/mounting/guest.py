"""The ASGI app that `create_app` gives. It asks nothing of its host: no lifespan, and no particular path."""

from typing import Any, Self

import structlog

from wispgate.api.http.middleware import Edge, speaks_anthropic
from wispgate.config import Config
from wispgate.core.errors import GatewayError, Problem, SetupError
from wispgate.mounting import logs
from wispgate.mounting.lifetime import Lifetime
from wispgate.wire import errors, json

# The rest is the host's own, and a Litestar host keeps its state under the same keys as our routes do.
_SERVERS_KEYS = (
    "type", "asgi", "http_version", "method", "scheme", "raw_path", "query_string", "headers", "client",
    "server",
)  # fmt: skip
_CLIENT_LEFT = 499
_NOT_STARTED = Problem(503, "not_started", "The gateway could not start. Its log has the cause.")

log = structlog.get_logger()


class Guest:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._lifetime: Lifetime | None = None

    async def __aenter__(self) -> Self:
        await self._alive().started()
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._lifetime and not self._lifetime.is_over:
            await self._lifetime.stop()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "http":
            await self._request(_own(scope), receive, send)
        elif scope["type"] == "lifespan":
            await self._lifespan(receive, send)
        else:
            await send({"type": "websocket.close"})

    def _alive(self) -> Lifetime:
        if self._lifetime is None or self._lifetime.is_over:
            self._lifetime = Lifetime(self._config)
        return self._lifetime

    async def _lifespan(self, receive: Any, send: Any) -> None:
        await receive()
        lifetime = self._alive()
        try:
            await lifetime.started()
        except Exception as error:
            # If it were raised, the server would conclude that we have no lifespan, and carry on.
            cause = lifetime.scrubber.secrets.scrub(str(error) or repr(error))
            await send({"type": "lifespan.startup.failed", "message": cause})
            return
        await send({"type": "lifespan.startup.complete"})
        await receive()
        await self.__aexit__()
        await send({"type": "lifespan.shutdown.complete"})

    async def _request(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        lifetime = self._alive()
        token = logs.scrubber.set(lifetime.scrubber)
        try:
            try:
                app = await lifetime.started()
            except (SetupError, GatewayError) as error:
                log.error("not started", cause=str(error))
                is_anthropic = speaks_anthropic(scope["path"], dict(scope["headers"]))
                shape = errors.for_anthropic if is_anthropic else errors.for_openai
                await _respond(send, _NOT_STARTED.status, json.encode(shape(_NOT_STARTED)))
            else:
                await _serve(app.edge, scope, receive, send)
        finally:
            logs.scrubber.reset(token)


def _own(scope: Any) -> dict[str, Any]:
    """Starlette and uvicorn name the prefix in `root_path`. Litestar has cut it off already."""
    path, prefix = scope["path"], scope.get("root_path", "").rstrip("/")
    if f"{path}/".startswith(f"{prefix}/"):
        path = path.removeprefix(prefix)
    return {key: scope[key] for key in _SERVERS_KEYS if key in scope} | {"path": path or "/", "root_path": ""}


async def _serve(edge: Edge, scope: dict[str, Any], receive: Any, send: Any) -> None:
    has_answered = False

    async def answer(message: Any) -> None:
        nonlocal has_answered
        has_answered = True
        await send(message)

    await edge(scope, receive, answer)
    if not has_answered:
        # Nobody will read this, but middleware takes no response at all for a crash.
        await _respond(send, _CLIENT_LEFT, b"")


async def _respond(send: Any, status: int, body: bytes) -> None:
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
