"""The settings of wispgate.yaml, as the rest of the gateway reads them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, field

from wispgate.config.agent_schema import AgentConfig, Hooks
from wispgate.config.built_in_schema import BuiltIns
from wispgate.config.section import CountOrZero, Duration, DurationOrZero, Section, Size, Verbatim
from wispgate.core.allowance import Allowance
from wispgate.core.profile import Profile
from wispgate.core.tool import Tier
from wispgate.core.units import DAY, GIB, MIB
from wispgate.policy import Label, Policy

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]
OPENROUTER = "openrouter"
"""The name of the connection that models with `auth: oauth` use."""


class Price(Section, frozen=True):
    """USD per million tokens."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None


class Reasoning(Section, frozen=True):
    mode: Literal["none", "extended", "tag-based", "native"] = "native"
    tag: str = "think"
    opened: bool = False
    """Whether the prompt's template opens the tag, so that the model only closes it."""


class Routing(Section, frozen=True):
    retries: CountOrZero = 0
    """How many more times a name's deployments are tried, before its fallbacks."""
    backoff: DurationOrZero = Duration(0.5)
    """Before the first retry. It doubles for each one after."""
    allowed_fails: CountOrZero = 2
    """One more failure in a row cools a deployment down."""
    cooldown: DurationOrZero = Duration(30)


class MockCall(Section, frozen=True):
    name: str
    arguments: dict[str, Any] = {}


class MockStep(Section, frozen=True):
    """One turn of the scripted model."""

    say: Verbatim = ""
    calls: list[MockCall] = []


class MockScene(Section, frozen=True):
    steps: list[MockStep]
    when: Verbatim = ""
    """A regular expression, looked for in the last user message in any letter case."""


class ModelConfig(Section, frozen=True):
    provider: str = "openai-compatible"
    profile: Profile = field(default_factory=Profile)
    """Once loaded: the provider's whole profile, with what the file gives here laid over it."""
    model: str = ""
    base_url: str = ""
    """Once loaded: without /chat/completions or a trailing slash, perhaps with a query. Empty for a mock."""
    api_key: str = ""
    auth: Literal["oauth"] | None = None
    """Each user's own key takes the place of `api_key`."""
    headers: dict[str, str] = {}
    params: dict[str, Any] = {}
    """Request fields sent when the client sends none of that name."""
    timeout: Duration | None = None
    """Replaces `limits.provider_silence`."""
    price: Price | None = None
    max_output_tokens: int = 4096
    """The cap sent under a budget, when the client sends none."""
    max_input_tokens: int | None = None
    """What a budget reserves for input of unknown size, such as a file."""
    image_tokens: int = 5000
    """What a budget reserves for an image."""
    vision: bool = False
    """Whether it is shown the images that tools return."""
    script: list[MockScene] = []
    reasoning: Reasoning = Reasoning()
    drop_params: bool = False
    """Whether what can't be sent to it is left out, and not refused."""
    routing: Routing = Routing()
    fallbacks: list[str] = []
    weight: float = 1
    """Its share of the calls, among the deployments of one name."""
    deployments: "list[ModelConfig]" = []
    """Once loaded: each is whole, with the keys that it took from this entry, which mirrors the first."""

    @property
    def pool(self) -> "list[ModelConfig]":
        return self.deployments or [self]


class HttpConfig(Section, frozen=True):
    url: str
    method: Method = "GET"
    headers: dict[str, str] = {}
    auth: Literal["signed"] | None = None


class ToolConfig(Section, frozen=True):
    tier: Tier
    labels: list[Label] = []
    description: str = ""
    parameters: dict[str, Any] = {}
    python: str | None = None
    http: HttpConfig | None = None
    timeout: Duration | None = None
    """Replaces `limits.tool_call`."""


class McpServerConfig(Section, frozen=True):
    description: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    command: str = ""
    args: list[Verbatim] = []
    env: dict[str, str] = {}
    cwd: str = ""
    """Once loaded: absolute."""
    auth: Literal["none", "oauth", "client_credentials"] = "none"
    client_id: str = ""
    client_secret: str = ""
    client_metadata: bool = True
    """Whether the authorization server can fetch the gateway's description from `public_url`."""
    scopes: list[str] = []
    issuer: str = ""
    authorization_url: str = ""
    token_url: str = ""
    allow: list[str] = field(default_factory=lambda: ["*"])
    deny: list[str] = []
    tiers: dict[str, Tier] = {}
    labels: dict[str, list[Label]] = {}
    trust_annotations: bool = False
    follow_changes: bool = False
    timeout: Duration | None = None
    """Replaces `limits.tool_call`."""


class Egress(Section, frozen=True):
    allow: list[str] = []
    """Once loaded: host names in lower case, and networks."""


class GrantConfig(Section, frozen=True):
    models: list[str]
    tools: list[str] = []
    policy: str = "default"
    origins: list[str] = []
    max_output_tokens: int | None = None
    can_approve: bool = False
    hosted_tools: list[str] = []
    hide_reasoning: bool = False


class IssuerConfig(Section, frozen=True):
    issuer: str
    grant: GrantConfig
    audience: str = ""
    authorized_parties: list[str] = []
    """Values of `azp`, for tokens that have no audience."""
    jwks_url: str = ""
    """If empty, it is discovered from the issuer."""
    required_claims: dict[str, Any] = {}
    per_user: Allowance = Allowance()
    total: Allowance = Allowance()


class Metrics(Section, frozen=True):
    token: str = ""
    public: bool = False


class Oidc(Section, frozen=True):
    issuer: str
    client_id: str
    operators: list[str]
    """E-mail addresses. Once loaded: in lower case."""
    client_secret: str = ""


class Console(Section, frozen=True):
    enabled: bool = True
    session: Duration = Duration(DAY / 2)
    oidc: Oidc | None = None


class Webhook(Section, frozen=True):
    url: str
    secret: str


class Shutdown(Section, frozen=True):
    delay: DurationOrZero = Duration(0)
    """How long new requests are still served while readiness fails."""
    grace: Duration = Duration(30)


class Approvals(Section, frozen=True):
    hold: DurationOrZero = Duration(45)
    expires: Duration = Duration(DAY)
    links: bool = True


class Runs(Section, frozen=True):
    max_rounds: int = 10
    retention: Duration = Duration(7 * DAY)
    lease: Duration = Duration(30)
    """How long after its process dies a run is picked up again."""


class Redact(Section, frozen=True):
    fields: list[str] = []
    patterns: list[Verbatim] = []
    defaults: bool = True
    timeout: Duration = Duration(0.25)


class Audit(Section, frozen=True):
    retention: Duration = Duration(30 * DAY)
    max_size: Size = Size(128 * MIB)
    archive_dir: str = ""
    """Once loaded: absolute, or empty for the default."""
    redact: Redact = Redact()


class Limits(Section, frozen=True):
    request_body: Size = Size(32 * MIB)
    json_depth: int = 128
    provider_event: Size = Size(16 * MIB)
    embeddings: Size = Size(128 * MIB)
    provider_silence: Duration = Duration(120)
    client_stall: Duration = Duration(120)
    """How long a client may leave its reply unread."""
    tool_call: Duration = Duration(60)
    tool_result: Size = Size(MIB)
    tool_result_chars: int = 32_000
    calls_per_round: int = 64
    nested_calls: int = 200
    """Those that code makes in one run."""
    subagents: int = 8
    subagent_depth: int = 2
    hook: Duration = Duration(10)
    mcp_connect: Duration = Duration(60)
    mcp_message: Size = Size(16 * MIB)
    mcp_tools: int = 1000
    connection_links_per_hour: int = 100
    run_bytes: Size = Size(64 * MIB)
    user_bytes_per_day: Size = Size(GIB)
    open_waits: int = 100
    token_ttl: Duration = Duration(DAY)
    anonymous_tokens_per_minute: int = 20
    auth_failures_per_minute: int = 30


class Settings(Section, frozen=True):
    master_key: str = ""
    secret_key: str = ""
    other_secret_keys: list[str] = []
    """Earlier or coming values of `secret_key`, whose seals hold too."""
    data_dir: str = ".wispgate"
    store: str = ""
    public_url: str = ""
    cors_origins: list[str] = []
    trusted_proxies: list[str] = []
    policies: str = ""
    metrics: Metrics = Metrics()
    console: Console = Console()
    shutdown: Shutdown = Shutdown()
    approvals: Approvals = Approvals()
    runs: Runs = Runs()
    webhook: Webhook | None = None
    audit: Audit = Audit()
    limits: Limits = Limits()
    models: dict[str, ModelConfig] = {}
    profiles: dict[str, Profile] = {}
    """As written. Loading has laid these, `routing` and `drop_params` into each model."""
    routing: Routing = Routing()
    drop_params: bool = False
    tools: dict[str, ToolConfig] = {}
    mcp_servers: dict[str, McpServerConfig] = {}
    built_in: BuiltIns = BuiltIns()
    tool_sets: dict[str, list[str]] = {}
    """Once loaded: with the built-in sets, and with no set inside another."""
    agents: dict[str, AgentConfig] = {}
    hooks: Hooks = Hooks()
    egress: Egress = Egress()
    issuers: dict[str, IssuerConfig] = {}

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
