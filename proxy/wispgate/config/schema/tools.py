"""The settings of server tools and MCP servers."""

from typing import Any, Literal

from msgspec import field

from wispgate.config.yaml.convert import Duration, Section, Verbatim
from wispgate.core.tool import Tier
from wispgate.core.units import MINUTE
from wispgate.policy import Label

Method = Literal["GET", "POST", "PUT", "PATCH", "DELETE"]


class HttpConfig(Section, frozen=True):
    url: str
    """`{name}` is an argument; `{user.id}` and `{user.claims.NAME}` come from the credential."""
    method: Method = "GET"
    """`GET`, `POST`, `PUT`, `PATCH` or `DELETE`."""
    headers: dict[str, str] = {}
    """Sent with every call."""
    auth: Literal["signed"] | None = None
    """`signed` sends [a JWT that names the user](identity.md#telling-your-api-who-calls)."""


class ToolConfig(Section, frozen=True):
    tier: Tier
    """`read`, `write` or `destructive`."""
    labels: list[Label] = []
    """[Flow labels](policies.md#flow-labels): any of `untrusted`, `private` and `outbound`."""
    description: str = ""
    """Shown to the model."""
    parameters: dict[str, Any] = {}
    """The arguments' JSON Schema. Dates stay text. Default: an object with no properties."""
    python: str | None = None
    """A [handler](tools.md#python) as `module:function`, imported from this file's folder."""
    http: HttpConfig | None = None
    """An [HTTP request](tools.md#http)."""
    timeout: Duration | None = None
    """Timeout per call. Default: `limits.tool_call`."""


class McpServerConfig(Section, frozen=True):
    url: str = ""
    """A Streamable HTTP or older HTTP+SSE endpoint."""
    headers: dict[str, str] = {}
    """Sent with every request to `url`."""
    command: str = ""
    """A stdio MCP server, run without a shell."""
    args: list[Verbatim] = []
    """The command's arguments."""
    env: dict[str, str] = {}
    """The command's variables. It inherits only `HOME`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`."""
    cwd: str = ""
    """Where the command runs. Default: this file's folder. Once loaded: absolute."""
    allow: list[str] = field(default_factory=lambda: ["*"])
    """Tools to offer."""
    deny: list[str] = []
    """Tools to hide, even if allowed."""
    tiers: dict[str, Tier] = {}
    """[A tier](mcp.md#tiers-and-labels) for each name or glob. Default: `destructive`."""
    labels: dict[str, list[Label]] = {}
    """A list of [flow labels](policies.md#flow-labels) for each name or glob; `[]` for none.
    Default: all three."""
    trust_annotations: bool = False
    """Uses the server's own hints for tools that `tiers` and `labels` omit."""
    follow_changes: bool = False
    """Accepts [new and changed definitions](mcp.md#pinned-definitions) without review."""
    timeout: Duration | None = None
    """Timeout per call. Default: `limits.tool_call`."""
    sessions: Literal["per_user", "shared"] | None = None
    """Whether each user has [their own session](mcp.md#sessions), and so their own `command` process.
    Default: `per_user` with a `url`, `shared` with a `command`."""
    max_sessions: int | None = None
    """User sessions per gateway process. Default: 200 with a `url`, 20 with a `command`."""
    session_idle: Duration = Duration(15 * MINUTE)
    """How long a user's idle session stays open."""

    # A server with a `url` may use OAuth:
    auth: Literal["none", "oauth", "client_credentials"] = "none"
    """`none`; `oauth`, where [each user connects](connections.md#connecting) an account;
    or `client_credentials`, where the gateway's own account serves everyone."""
    description: str = ""
    """Describes the server to the model, in its connect tool."""
    client_id: str = ""
    """A client that you registered. Default: [the gateway's own](connections.md#registration)."""
    client_secret: str = ""
    """That client's secret. `client_credentials` needs both."""
    client_metadata: bool = True
    """`false` registers dynamically even where client ID metadata documents are supported.
    Use it if the authorization server can't reach `public_url`."""
    scopes: list[str] = []
    """The scopes to request. Default: those that the server advertises."""
    send_resource: bool | None = None
    """Whether to send OAuth's `resource` parameter. Default: yes, except to Entra."""
    issuer: str = ""
    """The only authorization server to accept. Default: discovered."""
    authorization_url: str = ""
    """With `token_url` and `client_id`, skips discovery. Default: discovered."""
    token_url: str = ""
    """`client_credentials` needs no `authorization_url` with it. Default: discovered."""
