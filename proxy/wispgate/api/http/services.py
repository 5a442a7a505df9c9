"""The parts of the gateway that routes use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from wispgate.access.brake import Brake
from wispgate.access.callers import Callers
from wispgate.access.issuers import Issuers
from wispgate.access.keys import Keys
from wispgate.access.ledger import Ledger
from wispgate.access.sessions import Sessions
from wispgate.agents.agent import Agent
from wispgate.agents.hooks import Hooks
from wispgate.api.http.fairness import RequestMemory
from wispgate.audit import AuditLog
from wispgate.config import Settings
from wispgate.core.secrets import Secrets
from wispgate.policy import Policy
from wispgate.providers.call import Models
from wispgate.runs.approvals.approvals import Approvals
from wispgate.runs.engine.scheduler import Runner
from wispgate.runs.intake.intake import Intake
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
    authenticator: Callers
    sessions: Sessions
    auth_limiter: Brake
    admission: "Admission"
    request_memory: RequestMemory
    ledger: Ledger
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
