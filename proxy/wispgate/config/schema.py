"""The settings of wispgate.yaml, as the rest of the gateway reads them.

Here and in the other schemas, a field's docstring is its row in the manual: `make docs` copies it there.
`Default:` tells what an empty default stands for. `Once loaded:` is for the code's readers alone.
A comment above a field begins a new table.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct

from wispgate.config.access_schema import Console, IssuerConfig, Metrics
from wispgate.config.agent_schema import AgentConfig, Hooks
from wispgate.config.built_in_schema import BuiltIns
from wispgate.config.limit_schema import Approvals, Limits, Runs, Shutdown
from wispgate.config.model_schema import ModelConfig, Routing
from wispgate.config.section import Duration, Section, Size, Verbatim
from wispgate.config.tool_schema import McpServerConfig, ToolConfig
from wispgate.core.profile import Profile
from wispgate.core.units import DAY
from wispgate.policy import Policy

OPENROUTER = "openrouter"
"""The name of the connection that models with `auth: oauth` use."""


class Egress(Section, frozen=True):
    allow: list[str] = []
    """Hosts and networks that a sign-in server or search provider may lead to, although private or plain
    `http`. `web_fetch` has its own list. Once loaded: host names are in lower case."""


class Webhook(Section, frozen=True):
    url: str
    """Where its messages are posted."""
    secret: str
    """What signs them: `whsec_`, then random bytes in base64."""


class Redact(Section, frozen=True):
    fields: list[str] = []
    """Globs for the names whose values are redacted."""
    patterns: list[Verbatim] = []
    """Python regular expressions whose matches are redacted."""
    defaults: bool = True
    """Whether the built-in names and patterns apply too."""
    timeout: Duration = Duration(0.25)
    """The CPU time that one value may take; after it, the value is withheld."""


class Audit(Section, frozen=True):
    retention: Duration = Duration(30 * DAY)
    """How long records stay in the store before they are [archived](audit.md#retention)."""
    max_size: Size | None = None
    """Past this many bytes of records, the oldest are archived sooner.
    Default: 128MiB, or an eighth of the store if that is less."""
    archive_dir: str = ""
    """Where archives go. It must outlive the container. Default: `audit` in `data_dir`.
    Once loaded: absolute, or empty for the default."""
    redact: Redact = Redact()
    """What is [redacted](audit.md#redaction) before a record is stored."""


class Settings(Section, frozen=True):
    master_key: str = ""
    """The operator's credential. Under 16 characters gets a warning.
    Default: `WISPGATE_MASTER_KEY`, else generated."""
    secret_key: str = ""
    """Root of the signing and sealing keys. Required with Redis.
    Default: `WISPGATE_SECRET_KEY`, else generated."""
    other_secret_keys: list[str] = []
    """Earlier or coming values of `secret_key`, which also open [audit seals](audit.md#changing-the-key)
    and [stored OAuth tokens](connections.md#stored-tokens)."""
    data_dir: str = ".wispgate"
    """Holds the SQLite store, generated keys and a `.gitignore`."""
    store: str = ""
    """A `redis://`, `rediss://` or `unix://` URL. Default: `WISPGATE_STORE`, else SQLite."""
    public_url: str = ""
    """The address at which people reach the gateway. Required with `auth: oauth` or `console.oidc`, and for
    [links in notices](runs.md#the-link-in-a-notice). Default: `WISPGATE_PUBLIC_URL`."""
    cors_origins: list[str] = []
    """Origins that browsers may call from, as a list or comma-separated. No wildcards.
    Default: `WISPGATE_CORS_ORIGINS`, else none."""
    trusted_proxies: list[str] = []
    """Addresses or networks whose `X-Forwarded-For` is believed, as a list or comma-separated.
    Default: `WISPGATE_TRUSTED_PROXIES`, else none."""
    policies: str = ""
    """A directory of [policies](policies.md)."""
    drop_params: bool = False
    """The default for that key of every model.
    Once loaded: this, `routing` and `profiles` are as written, and have been laid into each model."""
    tool_sets: dict[str, list[str]] = {}
    """Your own [sets of tools](built-in-tools.md#sets), by name.
    Once loaded: with the built-in sets, and with no set inside another."""
    egress: Egress = Egress()
    """[The egress guard](connections.md#the-egress-guard)."""
    webhook: Webhook | None = None
    """[The webhook](long-runs.md#the-webhook)."""
    metrics: Metrics = Metrics()
    """Who may read [metrics](observability.md), besides the master key."""

    # The other keys have tables of their own:
    models: dict[str, ModelConfig] = {}
    """[Models](#models), by the name that clients send."""
    routing: Routing = Routing()
    """[Retries and cool-downs](#routing), for every model."""
    profiles: dict[str, Profile] = {}
    """[Profiles](#profiles) that are new or changed, by name."""
    tools: dict[str, ToolConfig] = {}
    """[Server tools](#tools), by name."""
    built_in: BuiltIns = BuiltIns()
    """[The built-in tools' settings](#built-in-tools)."""
    mcp_servers: dict[str, McpServerConfig] = {}
    """[MCP servers](#mcp-servers), by name."""
    agents: dict[str, AgentConfig] = {}
    """[Agents](#agents), by the name that clients send."""
    hooks: Hooks = Hooks()
    """[Hooks](#hooks), for all models and agents."""
    issuers: dict[str, IssuerConfig] = {}
    """[Issuers](#issuers) of sign-in tokens, by name."""
    console: Console = Console()
    """[Operators' sign-in](#console)."""
    audit: Audit = Audit()
    """[Retention and redaction](#audit)."""
    approvals: Approvals = Approvals()
    """[Waiting for a decision](#limits)."""
    runs: Runs = Runs()
    """[Rounds, retention and leases](#limits)."""
    shutdown: Shutdown = Shutdown()
    """[Draining](#limits)."""
    limits: Limits = Limits()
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
        """What users sign in to, by name. Of OpenRouter, only the `url` is known."""
        servers = {name: server for name, server in self.mcp_servers.items() if server.auth == "oauth"}
        if url := next((model.base_url for model in self.deployments if model.auth), None):
            servers[OPENROUTER] = McpServerConfig(url=url, auth="oauth")
        return servers

    def tools_in(self, names: Iterable[str]) -> tuple[str, ...]:
        """With each set's members in place of its name."""
        return tuple(tool for name in names for tool in self.tool_sets.get(name, [name]))


class Config(Struct, frozen=True, kw_only=True):
    """A file that has been read and checked, with what it refers to."""

    path: Path
    settings: Settings
    data_dir: Path
    policies: Mapping[str, Policy]
    secrets: frozenset[str]
    """Values that must never leave the gateway."""
    warnings: tuple[str, ...]
    variables: dict[str, str] = {}
    """What `.env` and LiteLLM's `environment_variables` add to the environment. Loading exports nothing."""
    given_tools: dict[str, Any] = {}
    """The ready `Tool`s that a program passed to `create_app`, by name."""
