"""The top level of wispgate.yaml (`Settings`), its small sections, and the loaded `Config`."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from wispgate.config.schema.agents import AgentConfig, HooksConfig
from wispgate.config.schema.built_ins import BuiltInsConfig
from wispgate.config.schema.limits import ApprovalsConfig, LimitsConfig, RunsConfig, ShutdownConfig
from wispgate.config.schema.models import ModelConfig, RoutingConfig
from wispgate.config.schema.tools import McpServerConfig, ToolConfig
from wispgate.config.yaml.convert import Duration, Section, Size, Verbatim
from wispgate.core.profile import Profile
from wispgate.core.units import DAY
from wispgate.core.usage_limits import UsageLimits
from wispgate.policy import Policy

OPENROUTER = "openrouter"
"""The name of the connection that models with `auth: oauth` use."""


class EgressConfig(Section, frozen=True):
    allow: list[str] = []
    """Private or plain `http` hosts and networks that a sign-in server or search provider may lead to.
    `web_fetch` has its own list. Once loaded: host names are in lower case."""


class WebhookConfig(Section, frozen=True):
    url: str
    """Where events are posted."""
    secret: str
    """The signing secret: `whsec_`, then random bytes in base64."""


class RedactConfig(Section, frozen=True):
    fields: list[str] = []
    """Globs of field names whose values are redacted."""
    patterns: list[Verbatim] = []
    """Python regular expressions whose matches are redacted."""
    defaults: bool = True
    """Whether the built-in names and patterns apply too."""
    timeout: Duration = Duration(0.25)
    """CPU time per value. A slower value is withheld."""


class AuditConfig(Section, frozen=True):
    retention: Duration = Duration(30 * DAY)
    """How long records stay in the store before [archiving](audit.md#retention)."""
    max_size: Size | None = None
    """Above this total, the oldest records are archived early. Default: 128MiB, or an eighth of the store if
    less."""
    archive_dir: str = ""
    """Where archives go. Must outlive the container. Default: `audit` in `data_dir`. Once loaded: absolute,
    or empty for the default."""
    redact: RedactConfig = RedactConfig()
    """What is [redacted](audit.md#redaction) before storing."""


class GrantConfig(Section, frozen=True):
    models: list[str]
    """Globs of allowed models and agents."""
    tools: list[str] = []
    """Globs and sets of allowed server tools."""
    policy: str = "default"
    """The [policy](policies.md) for tool calls."""
    origins: list[str] = []
    """The only sites that may use the tokens. Default: `cors_origins`."""
    max_output_tokens: int | None = None
    """The cap on each reply."""
    can_approve: bool = False
    """Whether users may [approve each other's calls](policies.md#approvers)."""
    hosted_tools: list[str] = []
    """Globs of allowed [provider-run tools](client-apis.md#tools-that-the-provider-runs)."""
    hide_reasoning: bool = False
    """Withholds models' [reasoning](providers.md#reasoning)."""


class IssuerConfig(Section, frozen=True, kw_only=True):
    issuer: str
    """The tokens' `iss`."""
    audience: str = ""
    """What `aud` must contain."""
    authorized_parties: list[str] = []
    """Allowed `azp` values (`client_id` in Cognito's access tokens). This or `audience` is required."""
    jwks_url: str = ""
    """The URL of its public keys. Default: discovered."""
    required_claims: dict[str, Any] = {}
    """Claims that must have these values."""
    grant: GrantConfig
    """What its users may do, as on [a key](keys.md)."""
    per_user: UsageLimits = UsageLimits()
    """[Budget and limits](budgets.md) for each user."""
    total: UsageLimits = UsageLimits()
    """Budget and limits for all its users together."""


class OidcConfig(Section, frozen=True, kw_only=True):
    issuer: str
    """The issuer's URL, exactly as in its discovery document. Plain `http` only on localhost."""
    client_id: str
    """The client that you registered."""
    client_secret: str = ""
    """Omit for a public client."""
    operators: list[str]
    """The e-mail addresses that may sign in, in ASCII. Once loaded: in lower case."""


class ConsoleConfig(Section, frozen=True):
    enabled: bool = True
    """Serves the console, and lets operators [sign in](console.md)."""
    session: Duration = Duration(DAY / 2)
    """How long a sign-in lasts."""
    oidc: OidcConfig | None = None
    """[Single sign-on](console.md#single-sign-on)."""


class MetricsConfig(Section, frozen=True):
    token: str = ""
    """A credential for `/metrics` only."""
    public: bool = False
    """Serves `/metrics` without a credential."""


class Settings(Section, frozen=True):
    master_key: str = ""
    """The operator's credential. Under 16 characters gets a warning.
    Default: `WISPGATE_MASTER_KEY`, else generated."""
    secret_key: str = ""
    """The root of all signing and sealing keys. Required with Redis. Default: `WISPGATE_SECRET_KEY`, else
    generated."""
    other_secret_keys: list[str] = []
    """Old or future values of `secret_key`, also accepted for [audit seals](audit.md#changing-the-key) and
    [stored OAuth tokens](connections.md#stored-tokens)."""
    data_dir: str = ".wispgate"
    """Holds the SQLite store, generated keys and a `.gitignore`."""
    store: str = ""
    """A `redis://`, `rediss://` or `unix://` URL. Default: `WISPGATE_STORE`, else SQLite."""
    public_url: str = ""
    """The gateway's external address. Required for `auth: oauth`, `console.oidc` and [links in
    notices](approvals.md#the-link-in-a-notice). Default: `WISPGATE_PUBLIC_URL`."""
    cors_origins: list[str] = []
    """Allowed browser origins, as a list or comma-separated. No wildcards. Default: `WISPGATE_CORS_ORIGINS`,
    else none."""
    trusted_proxies: list[str] = []
    """Addresses or networks whose `X-Forwarded-For` is trusted, as a list or comma-separated. Default:
    `WISPGATE_TRUSTED_PROXIES`, else none."""
    policies: str = ""
    """A directory of [policies](policies.md)."""
    drop_params: bool = False
    """The default `drop_params` of every model. Once loaded: this, `routing` and `profiles` have been merged
    into each model."""
    tool_sets: dict[str, list[str]] = {}
    """Your own [tool sets](built-in-tools.md#sets), by name. Once loaded: flattened, and with the built-in
    sets."""
    egress: EgressConfig = EgressConfig()
    """[The SSRF guard](connections.md#the-egress-guard)."""
    webhook: WebhookConfig | None = None
    """[The webhook](runs.md#the-webhook)."""
    metrics: MetricsConfig = MetricsConfig()
    """Who may read [metrics](observability.md), besides the master key."""

    # The other keys have tables of their own:
    models: dict[str, ModelConfig] = {}
    """[Models](#models), by the name that clients send."""
    routing: RoutingConfig = RoutingConfig()
    """[Retries and cool-downs](#routing), for every model."""
    profiles: dict[str, Profile] = {}
    """New or changed [profiles](#profiles), by name."""
    tools: dict[str, ToolConfig] = {}
    """[Server tools](#tools), by name."""
    built_in: BuiltInsConfig = BuiltInsConfig()
    """[Built-in tools](#built-in-tools)."""
    mcp_servers: dict[str, McpServerConfig] = {}
    """[MCP servers](#mcp-servers), by name."""
    agents: dict[str, AgentConfig] = {}
    """[Agents](#agents), by the name that clients send."""
    hooks: HooksConfig = HooksConfig()
    """[Hooks](#hooks), for all models and agents."""
    issuers: dict[str, IssuerConfig] = {}
    """[Issuers](#issuers) of sign-in tokens, by name."""
    console: ConsoleConfig = ConsoleConfig()
    """[Operator sign-in](#console)."""
    audit: AuditConfig = AuditConfig()
    """[Retention and redaction](#audit)."""
    approvals: ApprovalsConfig = ApprovalsConfig()
    """[Approval times](#limits)."""
    runs: RunsConfig = RunsConfig()
    """[Rounds, retention and leases](#limits)."""
    shutdown: ShutdownConfig = ShutdownConfig()
    """[Draining](#limits)."""
    limits: LimitsConfig = LimitsConfig()
    """[Sizes, times and counts](#limits)."""

    @property
    def public_origin(self) -> str:
        return "/".join(self.public_url.split("/")[:3])

    @property
    def has_links(self) -> bool:
        return bool(self.public_url) and self.approvals.links

    @property
    def deployments(self) -> list[ModelConfig]:
        return [deployment for model in self.models.values() for deployment in model.pool]

    @property
    def connections(self) -> dict[str, McpServerConfig]:
        """The services that users sign in to, by name. OpenRouter's entry has only a `url`."""
        servers = {name: server for name, server in self.mcp_servers.items() if server.auth == "oauth"}
        if url := next((model.base_url for model in self.deployments if model.auth), None):
            servers[OPENROUTER] = McpServerConfig(url=url, auth="oauth")
        return servers

    def expand_tool_sets(self, names: Iterable[str]) -> tuple[str, ...]:
        """Replace each tool set's name with its members."""
        return tuple(tool for name in names for tool in self.tool_sets.get(name, [name]))


class Config(Struct, frozen=True, kw_only=True):
    """A validated config file, with the policies and variables that it refers to."""

    path: Path
    settings: Settings
    data_dir: Path
    policies: Mapping[str, Policy]
    secrets: frozenset[str]
    """Values that must never leave the gateway."""
    warnings: tuple[str, ...]
    variables: dict[str, str] = {}
    """What `.env` and LiteLLM's `environment_variables` add to the environment. Loading exports nothing."""
    app_tools: dict[str, Any] = {}
    """The `Tool`s that a program passed to `create_app`, by name."""
