"""The parts of the gateway that routes use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from wispgate.access.auth.authenticator import Authenticator, AuthFailureLimiter
from wispgate.access.auth.issuers import Issuers
from wispgate.access.auth.keys import Keys
from wispgate.access.auth.sessions import Sessions
from wispgate.access.billing.ledger import Ledger
from wispgate.agents.agent import Agent
from wispgate.agents.hooks import Hooks
from wispgate.api.http.fairness import RequestMemory
from wispgate.audit import AuditLog
from wispgate.config import Settings
from wispgate.core.sanitize import Secrets
from wispgate.policy import Policy
from wispgate.providers.model_client import ModelClient
from wispgate.runs.service import Runs
from wispgate.store import Store
from wispgate.tools.catalogue import Catalogue

if TYPE_CHECKING:
    from wispgate.api.http.admission import Admission
    from wispgate.oauth.connections import Connections
    from wispgate.oauth.openid import OpenId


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
