"""What a route's handler is given: the state of its request, and the gateway's services."""

import hmac
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import TYPE_CHECKING, Any

from litestar.di import NamedDependency
from litestar.params import SkipValidation
from msgspec.structs import replace

from wispgate.access.auth.authenticator import Authenticator, AuthFailureLimiter, Identity
from wispgate.access.auth.issuers import Issuers
from wispgate.access.auth.keys import Keys
from wispgate.access.auth.sessions import Sessions, SessionSecret
from wispgate.access.billing.ledger import Ledger
from wispgate.agents.agent import Agent
from wispgate.agents.hooks import Hooks
from wispgate.api.http.fairness import RequestMemory, Sender
from wispgate.audit import AuditLog
from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import Problem
from wispgate.core.sanitize import Secrets
from wispgate.core.units import MIB
from wispgate.policy import Policy
from wispgate.providers.model_client import ModelClient
from wispgate.runs.service import Runs
from wispgate.store import Store
from wispgate.tools.catalogue import Catalogue

if TYPE_CHECKING:
    from wispgate.api.http.admission import Admission
    from wispgate.oauth.connections import Connections
    from wispgate.oauth.openid import OpenId

CSRF_HEADER = b"x-wispgate-csrf"
SCOPE_KEY = "wispgate.context"


@dataclass(frozen=True, slots=True, kw_only=True)
class Services:
    """The services for one config. A reload builds new ones, and a request keeps those that it began with."""

    settings: Settings
    policies: Mapping[str, Policy]
    secrets: Secrets
    store: Store
    audit_log: AuditLog
    keys: Keys
    issuers: Issuers
    authenticator: Authenticator
    sessions: Sessions
    auth_limiter: AuthFailureLimiter
    admission: "Admission"
    request_memory: RequestMemory
    ledger: Ledger
    models: ModelClient
    catalogue: Catalogue
    connections: "Connections | None"
    """None if nothing in the config needs them."""
    open_id: "OpenId | None"
    """The issuer at which operators sign in, if there is one."""
    agents: Mapping[str, Agent]
    hooks: Hooks
    runs: Runs


@dataclass(slots=True)
class RequestContext:
    """What is known about one request so far. Its log line is written from this."""

    services: Services
    id: str
    arrived: float
    scope: Any
    headers: dict[bytes, bytes]
    server_send: Callable[[dict[str, Any]], Awaitable[None]]
    response_headers: list[tuple[bytes, bytes]]
    """These are added to whatever response is sent."""
    speaks_anthropic: bool
    is_draining: bool
    status: int = 499
    """It stays 499 if the client leaves before any response."""
    identity: Identity | None = None
    model: str | None = None
    run_id: str | None = None
    problem: Problem | None = None
    sender: Sender = Sender("")  # noqa: RUF009
    body: bytes | None = None
    """The body, if it was read before the request reached its route."""
    _held_memory: dict[Sender, int] = field(default_factory=dict)

    @property
    def caller(self) -> Caller:
        assert self.identity, "a public route has no caller"
        return self.identity.caller

    @property
    def reader(self) -> Identity:
        """The identity that runs are shown to, which decides their approval links and reasoning."""
        assert self.identity, "a public route shows no run"
        return self.identity

    @property
    def client_ip(self) -> str:
        return _find_client_ip(self.scope, self.services.settings.trusted_proxies)

    @property
    def credential(self) -> str:
        """The bearer token, else `x-api-key`, else the console's session if its CSRF header matches."""
        scheme, _, bearer = self.header(b"authorization").partition(" ")
        explicit = bearer.strip() if scheme.lower() == "bearer" else self.header(b"x-api-key").strip()
        return explicit or self._session_with_csrf()

    @property
    def session(self) -> SessionSecret | None:
        """The console's cookie, which counts only from the gateway's own pages."""
        secret = self.cookie(self.services.sessions.cookie_name)
        return SessionSecret(secret) if secret and self.is_same_origin else None

    @property
    def is_same_origin(self) -> bool:
        """True unless a browser reports another origin or site.

        A browser names no origin on a plain GET, and no site over plain HTTP.
        """
        is_own = b"origin" not in self.headers or self._is_own_origin(self.header(b"origin"))
        return is_own and self.header(b"sec-fetch-site") in ("", "same-origin")

    @property
    def is_from_configured_origin(self) -> bool:
        """True if the request comes from the gateway's own pages, or from one of `cors_origins`."""
        origin = self.header(b"origin")
        return self._is_own_origin(origin) or origin in self.services.settings.cors_origins

    def header(self, name: bytes) -> str:
        return self.headers.get(name, b"").decode("latin-1")

    def cookie(self, name: str) -> str:
        pairs = (pair.strip().partition("=") for pair in self.header(b"cookie").split(";"))
        return next((value for key, _, value in pairs if key == name), "")

    def record_identity(self, identity: Identity) -> None:
        self.identity = identity

    def record_sender(self, sender: Sender) -> None:
        self.sender = sender

    def record_body(self, body: bytes) -> None:
        self.body = body

    def record_run(self, run_id: str) -> None:
        self.run_id = run_id

    def record_problem(self, problem: Problem) -> None:
        self.problem = problem

    def use_model(self, name: str) -> None:
        """Record the requested model. If that is an agent, narrow the caller to the agent's tools."""
        self.model = name
        if self.identity and name in self.services.agents:
            narrowed = self.services.authenticator.as_agent(self.caller, name)
            self.identity = replace(self.identity, caller=narrowed)

    def hold_memory(self, size: int) -> None:
        """Count `size` bytes against the sender's share until `release_memory`, or raise a 429."""
        self.services.request_memory.take(self.sender, size, self.services.settings.limits)
        self._held_memory[self.sender] = self._held_memory.get(self.sender, 0) + size

    def release_memory(self) -> None:
        memory = self.services.request_memory
        total = 0
        while self._held_memory:
            sender, size = self._held_memory.popitem()
            memory.release(sender, size)
            total += size
        if self.problem or self.status != 200 or total >= MIB:
            memory.collect_after(total)

    def add_headers(self, headers: Mapping[str, str]) -> None:
        self.response_headers += [(name.encode(), value.encode()) for name, value in headers.items()]

    def drop_headers(self, names: Container[str]) -> None:
        self.response_headers = [pair for pair in self.response_headers if pair[0].decode() not in names]

    def send(self, message: dict[str, Any]) -> Awaitable[None]:
        """Send an ASGI message. The start of the response gets `response_headers` added."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], *self.response_headers]
            self.response_headers.clear()  # They would cost each open stream a kilobyte.
        return self.server_send(message)

    def _is_own_origin(self, origin: str) -> bool:
        public_origin = self.services.settings.public_origin
        return origin == public_origin or origin.partition("://")[2] == self.header(b"host")

    def _session_with_csrf(self) -> str:
        secret = self.session
        csrf = self.headers.get(CSRF_HEADER, b"")
        return secret if secret and hmac.compare_digest(csrf, secret.csrf.encode()) else ""


Context = NamedDependency[SkipValidation[RequestContext]]
"""The type of a handler's `context` parameter, which Litestar injects."""


def context_for(scope: Any) -> RequestContext:
    context: RequestContext = scope[SCOPE_KEY]
    return context


def _find_client_ip(scope: Any, trusted_proxies: Sequence[str]) -> str:
    """Return the client's address, believing X-Forwarded-For only from trusted proxies.

    For IPv6, return its /64 network, since one visitor usually has all of it.
    """
    peer: str = (scope.get("client") or ("",))[0]
    if not trusted_proxies and ":" not in peer:
        return peer
    trusted = _parse_networks(*trusted_proxies)
    forwarded = b",".join(value for name, value in scope["headers"] if name == b"x-forwarded-for")
    hops = forwarded.decode("latin-1").split(",")
    address = _parse_address(peer)
    # Each proxy appends its own peer. Left of the first untrusted one, anyone could have written anything.
    while address and hops and any(address in network for network in trusted):
        if not (previous := _parse_address(hops.pop())):
            break
        address = previous
    return str(IPv6Network((int(address), 64), strict=False) if isinstance(address, IPv6Address) else address)


@cache
def _parse_networks(*texts: str) -> list[IPv4Network | IPv6Network]:
    return list(map(ip_network, texts))


def _parse_address(text: str) -> IPv4Address | IPv6Address | None:
    """Parse an address, without the port that some proxies add."""
    host = text.strip()
    if host.startswith("["):
        host = host[1:].partition("]")[0]
    elif host.count(":") == 1:
        host = host.partition(":")[0]
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
