"""Wraps every request: its id, CORS, its turn, and its one log line."""

import random
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

import structlog

from wispgate import audit, telemetry
from wispgate.api.http.admission import OVERLOADED
from wispgate.api.http.context import Gateway, Visit
from wispgate.api.http.cors import Cors
from wispgate.api.http.errors import send_problem
from wispgate.core import link_secrets
from wispgate.core.errors import GatewayError, Problem
from wispgate.core.stalls import Timed
from wispgate.core.units import MINUTE

Asgi = Callable[[Any, Any, Any], Coroutine[Any, Any, None]]

_REFUSALS_A_MINUTE = 60
_MESSAGES = ("/v1/messages", "/messages")

log = structlog.get_logger()


class Edge:
    def __init__(self, routes: Asgi, gateway: Gateway) -> None:
        self._routes, self.gateway = routes, gateway
        self._cors = Cors()
        self._minute, self._refusals = 0, Counter[str]()
        self.draining = False
        """Set when the process has been told to stop."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "http":
            return
        scope["wispgate.draining"] = self.draining
        visit = Visit(
            self.gateway, f"req_{random.getrandbits(64):016x}", time.time(), dict(scope["headers"]), send
        )
        visit.response_headers.append((b"x-request-id", visit.id.encode()))
        visit.speaks_anthropic = speaks_anthropic(scope["path"], visit.headers)
        scope["wispgate.visit"] = visit
        watch = telemetry.RequestWatch(scope, visit.headers)
        try:
            origin = visit.headers.get(b"origin")
            if origin and await self._cors.admit(visit, scope["method"], scope["path"]) == "preflight":
                await visit.send({"type": "http.response.start", "status": 204, "headers": []})
                await send({"type": "http.response.body"})
            else:
                await visit.gateway.admission.admit(visit, scope, receive)
                await Timed(self._routes(scope, receive, visit.send))
        except GatewayError as refusal:
            await send_problem(visit, refusal.problem)
        finally:
            visit.release_memory()
            watch.end(visit.status, visit.problem, visit.id, visit.run_id)
            _log(visit, scope)
            if visit.problem and 400 <= visit.status < 500:
                self._audit_refusal(visit, visit.problem, scope["path"][:200])
            del scope["wispgate.visit"]  # A cycle would leave each request to the collector.

    def _audit_refusal(self, visit: Visit, problem: Problem, path: str) -> None:
        """Strangers' refusals, and a flood of anyone's, stay in the log: they could fill the store."""
        if not visit.identity or problem.source != "gateway":
            return
        if (minute := int(visit.arrived // MINUTE)) > self._minute:
            self._minute, self._refusals = minute, Counter()
        self._refusals[visit.caller.key_id] += 1
        if self._refusals[visit.caller.key_id] <= _REFUSALS_A_MINUTE:
            error = visit.gateway.secrets.scrub(problem.message)
            facts = {"path": path, "status": visit.status, "model": visit.model, "error": error}
            visit.gateway.audit_log.add(audit.record("request_refused", visit.caller, **facts))


def speaks_anthropic(path: str, headers: dict[bytes, bytes]) -> bool:
    return path.startswith(_MESSAGES) or b"anthropic-version" in headers


def _log(visit: Visit, scope: Any) -> None:
    caller = visit.identity and visit.identity.caller
    problem, scrub = visit.problem, visit.gateway.secrets.scrub
    if problem and problem.code == OVERLOADED and not caller:
        return  # A line for each would add to the overload. The metrics count them.
    # Without the query, where /key/info takes a key.
    path = scope["path"][:200]
    path = scrub(path) if link_secrets.PREFIX in path else path  # Some apps escape a link's `#`.
    line = {"id": visit.id, "method": scope["method"], "path": path, "status": visit.status}
    line["ms"] = round((time.time() - visit.arrived) * 1000, 1)
    known = {
        "key_id": caller and caller.key_id,
        "user": caller and caller.user_id,
        "model": visit.model,
        "run_id": visit.run_id,
        "error": problem and scrub(problem.message),
    }
    log.info("request", **line, **{name: value for name, value in known.items() if value})
