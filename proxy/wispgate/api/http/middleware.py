"""The outermost ASGI app. It gives each request an id, CORS headers, a turn in the queue and one log line."""

import random
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

import structlog

from wispgate import audit, telemetry
from wispgate.access.auth.keys import Keys
from wispgate.api.http.admission import OVERLOADED
from wispgate.api.http.context import SCOPE_KEY, RequestContext, Services
from wispgate.api.http.errors import send_problem
from wispgate.core import sanitize
from wispgate.core.errors import GatewayError, Problem
from wispgate.core.stalls import StallTimer
from wispgate.core.units import MINUTE
from wispgate.store import StoreDownError

AsgiApp = Callable[[Any, Any, Any], Coroutine[Any, Any, None]]

_MAX_AUDITED_REFUSALS_PER_MINUTE = 60
_ANTHROPIC_PATHS = ("/v1/messages", "/messages")
_PUBLIC_FILES = ("/wispgate.js", "/wispgate.d.ts")
_ORIGIN_CACHE_SECONDS = 5
_EXPOSED_HEADERS = (
    b"x-request-id, x-wispgate-run-id, x-wispgate-model, x-wispgate-dropped, retry-after, x-should-retry, "
    b"x-ratelimit-limit-requests, x-ratelimit-remaining-requests, x-ratelimit-reset-requests, "
    b"x-ratelimit-limit-tokens, x-ratelimit-remaining-tokens, x-ratelimit-reset-tokens"
)

log = structlog.get_logger()


class RequestMiddleware:
    """Wraps the routes, and sees every request from its arrival to its end."""

    def __init__(self, routes: AsgiApp, current_services: Callable[[], Services]) -> None:
        self._routes = routes
        self._current_services = current_services
        self._cors = Cors()
        self._is_draining = False
        self._minute = 0
        self._refusals_by_key = Counter[str]()

    def start_draining(self) -> None:
        """Fail readiness checks from now on. Other requests are still served."""
        self._is_draining = True

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return
        services = self._current_services()
        request_id = f"req_{random.getrandbits(64):016x}"
        headers = dict(scope["headers"])
        context = scope[SCOPE_KEY] = RequestContext(
            services=services,
            id=request_id,
            arrived=time.time(),
            scope=scope,
            headers=headers,
            server_send=send,
            response_headers=[(b"x-request-id", request_id.encode())],
            speaks_anthropic=speaks_anthropic(scope["path"], headers),
            is_draining=self._is_draining,
        )
        span = telemetry.RequestSpan(scope, headers)
        try:
            if headers.get(b"origin") and await self._cors.admit(context):
                await context.send({"type": "http.response.start", "status": 204, "headers": []})
                await send({"type": "http.response.body"})
            else:
                await services.admission.admit(context, receive)
                await StallTimer(self._routes(scope, receive, context.send))
        except GatewayError as refusal:
            await send_problem(context, refusal.problem)
        finally:
            context.release_memory()
            span.end(context.status, context.problem, request_id, context.run_id)
            _log_request(context)
            if context.problem and 400 <= context.status < 500:
                self._audit_refusal(context, context.problem)
            del scope[SCOPE_KEY]  # A reference cycle would leave each request to the garbage collector.

    def _audit_refusal(self, context: RequestContext, problem: Problem) -> None:
        """Add a refusal to the audit log, but not a stranger's, nor a flood: those could fill the store."""
        if not context.identity or problem.source != "gateway":
            return
        if (minute := int(context.arrived // MINUTE)) > self._minute:
            self._minute = minute
            self._refusals_by_key.clear()
        caller = context.caller
        self._refusals_by_key[caller.key_id] += 1
        if self._refusals_by_key[caller.key_id] <= _MAX_AUDITED_REFUSALS_PER_MINUTE:
            path = context.scope["path"][:200]
            error = context.services.secrets.scrub(problem.message)
            facts = {"path": path, "status": context.status, "model": context.model, "error": error}
            context.services.audit_log.add(audit.record("request_refused", caller, **facts))


def speaks_anthropic(path: str, headers: dict[bytes, bytes]) -> bool:
    """Return whether the client expects Anthropic's shapes, and not OpenAI's."""
    return path.startswith(_ANTHROPIC_PATHS) or b"anthropic-version" in headers


def _log_request(context: RequestContext) -> None:
    caller = context.identity and context.identity.caller
    problem = context.problem
    if problem and problem.code == OVERLOADED and not caller:
        return  # A line for each would add to the overload. The metrics count them.
    secrets = context.services.secrets
    path = context.scope["path"][:200]  # Without the query, where /key/info takes a key.
    if sanitize.LINK_SECRET_PREFIX in path:  # Some apps escape a link's `#`.
        path = secrets.scrub(path)
    optional = {
        "key_id": caller and caller.key_id,
        "user": caller and caller.user_id,
        "model": context.model,
        "run_id": context.run_id,
        "error": problem and secrets.scrub(problem.message),
    }
    log.info(
        "request",
        id=context.id,
        method=context.scope["method"],
        path=path,
        status=context.status,
        ms=round((time.time() - context.arrived) * 1000, 1),
        **{name: value for name, value in optional.items() if value},
    )


class Cors:
    """Decides which web pages may reach the gateway at all. `auth` then checks the credential's origins."""

    def __init__(self) -> None:
        self._key_origins: dict[str, float] = {}
        """The origins that some key names, each with the time at which to check it again."""

    async def admit(self, context: RequestContext) -> bool:
        """Add the CORS headers, or raise a 403. Return True for a preflight, which needs no route."""
        if context.scope["path"].removesuffix("/") in _PUBLIC_FILES:  # A Litestar host adds the slash.
            return False
        origin = context.header(b"origin")
        services = context.services
        is_configured = context.is_from_configured_origin or origin in services.issuers.origins
        if not (is_configured or await self._is_named_by_a_key(services.keys, origin)):
            message = (
                f"The origin {origin[:200]} is not allowed. To allow it, add it to `cors_origins` in the "
                "config, or to the key's `origins`."
            )
            raise GatewayError(403, "origin_not_allowed", message)

        headers = context.response_headers
        headers += [(b"access-control-allow-origin", context.headers[b"origin"]), (b"vary", b"origin")]
        if context.scope["method"] != "OPTIONS":
            headers.append((b"access-control-expose-headers", _EXPOSED_HEADERS))
            return False
        headers += [
            (b"access-control-allow-methods", b"GET, POST, DELETE"),
            # Echoed, because SDKs keep adding headers of their own.
            (b"access-control-allow-headers", context.headers.get(b"access-control-request-headers", b"")),
            (b"access-control-max-age", b"7200"),
        ]
        return True

    async def _is_named_by_a_key(self, keys: Keys, origin: str) -> bool:
        if self._key_origins.get(origin, 0) < time.monotonic():
            was_known = origin in self._key_origins
            try:
                if not await keys.any_has_origin(origin):
                    self._key_origins.pop(origin, None)
                    return False
            except StoreDownError:
                # A known origin stays allowed, so that its pages can read the 503.
                if not was_known:
                    raise
            self._key_origins[origin] = time.monotonic() + _ORIGIN_CACHE_SECONDS
        return True
