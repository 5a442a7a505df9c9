"""What the routes work with."""

import hmac
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from litestar.di import NamedDependency
from litestar.params import SkipValidation
from msgspec.structs import replace

from wispgate.access.brake import Brake
from wispgate.access.callers import Callers, Identity
from wispgate.access.issuers import Issuers
from wispgate.access.keys import Keys
from wispgate.access.sessions import SessionSecret
from wispgate.agents.agent import Agent
from wispgate.agents.hooks import Hooks
from wispgate.api.http.fair_queue import Sender
from wispgate.api.http.request_memory import RequestMemory
from wispgate.audit import AuditLog
from wispgate.config import Config
from wispgate.core.caller import Caller
from wispgate.core.errors import Problem
from wispgate.core.secrets import Secrets
from wispgate.core.units import MIB
from wispgate.providers.call import Models
from wispgate.runs.approvals.approvals import Approvals
from wispgate.runs.approvals.links import Links
from wispgate.runs.engine.scheduler import Runner
from wispgate.runs.intake.intake import Intake
from wispgate.store import Store
from wispgate.tools.catalogue import Catalogue

if TYPE_CHECKING:
    from wispgate.api.http.admission import Admission
    from wispgate.oauth.connections import Connections
    from wispgate.oauth.openid import OpenId

CSRF_HEADER = b"x-wispgate-csrf"
_UNKNOWN_SENDER = Sender("")


@dataclass(frozen=True, slots=True, kw_only=True)
class Gateway:
    """Everything built from one config. A request sees one from start to end."""

    config: Config
    secrets: Secrets
    store: Store
    audit_log: AuditLog
    keys: Keys
    issuers: Issuers
    callers: Callers
    brake: Brake
    admission: "Admission"
    request_memory: RequestMemory
    models: Models
    catalogue: Catalogue
    connections: "Connections | None"
    """None if nothing in the config needs them."""
    open_id: "OpenId | None"
    """The issuer at which operators sign in, if there is one."""
    agents: Mapping[str, Agent]
    hooks: Hooks
    approvals: Approvals
    runner: Runner
    intake: Intake


@dataclass(slots=True)
class Visit:
    """One request, as far as it is known. Its log line is written from this."""

    gateway: Gateway
    id: str
    arrived: float
    headers: dict[bytes, bytes]
    server_send: Callable[[dict[str, Any]], Awaitable[None]]
    status: int = 499
    """Stays so if the client leaves before any response."""
    response_headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    """Added to whatever response is sent."""
    identity: Identity | None = None
    model: str | None = None
    run_id: str | None = None
    problem: Problem | None = None
    speaks_anthropic: bool = False
    sender: Sender = _UNKNOWN_SENDER
    is_new_work: bool = False
    body: bytes | None = None
    """Set if the body was read before the request reached its route."""
    held_memory: list[tuple[Sender, int]] = field(default_factory=list)

    @property
    def caller(self) -> Caller:
        assert self.identity, "a public route has no caller"
        return self.identity.caller

    @property
    def links(self) -> Links:
        assert self.identity, "a public route tells no run"
        return Links(self.gateway.config.settings, self.identity)

    @property
    def credential(self) -> str:
        scheme, _, credential = self.header(b"authorization").partition(" ")
        explicit = credential.strip() if scheme.lower() == "bearer" else self.header(b"x-api-key").strip()
        return explicit or self._proven_session()

    @property
    def session(self) -> SessionSecret | None:
        """The console's cookie, which counts only from the gateway's own pages."""
        secret = self.cookie(self.gateway.callers.sessions.cookie_name)
        return SessionSecret(secret) if secret and self.is_same_origin else None

    @property
    def is_same_origin(self) -> bool:
        """As far as a browser says. It names no origin on a plain GET, and no site over plain http."""
        is_own = b"origin" not in self.headers or self._is_own(self.header(b"origin"))
        return is_own and self.header(b"sec-fetch-site") in ("", "same-origin")

    @property
    def is_from_configured_origin(self) -> bool:
        """Whether it comes from the gateway's own pages, or one of `cors_origins`."""
        origin = self.header(b"origin")
        return self._is_own(origin) or origin in self.gateway.config.settings.cors_origins

    def use_model(self, name: str) -> None:
        """If that is an agent, the caller has from now on only the agent's tools."""
        self.model = name
        if self.identity and name in self.gateway.agents:
            self.identity = replace(self.identity, caller=self.gateway.callers.as_agent(self.caller, name))

    def hold_memory(self, size: int) -> None:
        """Counts that many bytes as the sender's, until `release_memory`."""
        limits = self.gateway.config.settings.limits
        self.gateway.request_memory.take(
            self.sender, size, max(limits.request_memory, 4 * limits.request_body)
        )
        self.held_memory.append((self.sender, size))

    def release_memory(self) -> None:
        memory = self.gateway.request_memory
        total = 0
        while self.held_memory:
            sender, size = self.held_memory.pop()
            memory.release(sender, size)
            total += size
        if self.problem or self.status != 200 or total >= MIB:
            memory.collect_after(total)

    def add_headers(self, headers: dict[str, str]) -> None:
        self.response_headers += [(name.encode(), value.encode()) for name, value in headers.items()]

    def send(self, message: dict[str, Any]) -> Awaitable[None]:
        """ASGI's `send`, which adds our headers."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self.response_headers]
            self.response_headers.clear()  # They would cost each open stream a kilobyte.
        return self.server_send(message)

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def cookie(self, name: str) -> str:
        pairs = (each.strip().partition("=") for each in self.header(b"cookie").split(";"))
        return next((value for key, _, value in pairs if key == name), "")

    def _is_own(self, origin: str) -> bool:
        public_origin = self.gateway.config.settings.public_origin
        return origin == public_origin or origin.partition("://")[2] == self.header(b"host")

    def _proven_session(self) -> str:
        secret, csrf = self.session, self.headers.get(CSRF_HEADER, b"")
        return secret if secret and hmac.compare_digest(csrf, secret.csrf.encode()) else ""


TheVisit = NamedDependency[SkipValidation[Visit]]
"""The type of a route's `visit` parameter."""


def visit_of(scope: Any) -> Visit:
    return cast(Visit, scope["wispgate.visit"])
