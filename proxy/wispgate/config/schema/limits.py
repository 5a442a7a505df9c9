"""The settings that limit times, sizes and counts."""

import re

from wispgate.config.yaml.convert import Duration, DurationOrZero, Retention, Section, Size
from wispgate.core.units import DAY, MIB


class ApprovalsConfig(Section, frozen=True):
    hold: DurationOrZero = Duration(45)
    """How long a reply stays open for a decision; may be 0."""
    expires: Duration = Duration(DAY)
    """How long until an approval expires."""
    links: bool = True
    """Whether a notice [links to a page](approvals.md#the-link-in-a-notice) for deciding its call."""


class RunsConfig(Section, frozen=True):
    max_rounds: int = 10
    """Rounds per run."""
    retention: Retention = Duration(7 * DAY)
    """How long a run's journal is kept."""
    lease: Duration = Duration(30)
    """How soon a run resumes after its process dies."""
    image_hosts: list[str] = []
    """Globs of hosts whose [images a reply may show](policies.md#images-in-replies) after untrusted text."""

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[A-Za-z0-9*.-]+", host) for host in self.image_hosts):
            raise ValueError("`image_hosts` takes hosts such as *.example.com, with no scheme, port or path")


class ShutdownConfig(Section, frozen=True):
    delay: DurationOrZero = Duration(0)
    """How long after SIGTERM new requests are still served while readiness fails."""
    grace: Duration = Duration(30)
    """How long open requests then get to finish."""


class LimitsConfig(Section, frozen=True):
    request_body: Size = Size(32 * MIB)
    """Size of a request body, both as sent and decompressed."""
    request_read: Duration = Duration(60)
    """How long a request's headers may take, and its body [may stall](limits.md#slow-and-large-requests)."""
    request_memory: Size = Size(256 * MIB)
    """All open requests' bodies, per process. Raised to four times `request_body` if less."""
    queue_wait: Duration = Duration(2)
    """The expected wait above which a busy process [refuses requests](limits.md#overload)."""
    idle_connections: int = 10_000
    """Idle connections per process. Above it, the oldest are closed."""
    request_items: int = 20_000
    """Total messages, parts, tool calls and tools in a request."""
    json_depth: int = 128
    """JSON nesting depth."""
    work_time: Duration = Duration(10)
    """CPU time per piece of [slow work](limits.md#slow-work): a schema check, PDF or fetched page."""
    work_memory: Size = Size(512 * MIB)
    """Memory per piece of slow work, on Linux."""
    provider_event: Size = Size(16 * MIB)
    """Size of one event from a provider."""
    embeddings: Size = Size(128 * MIB)
    """Size of a provider's embeddings response."""
    provider_silence: Duration = Duration(600)
    """How long a provider may send nothing. Without streaming, this covers the whole answer."""
    abandoned_call: Duration = Duration(600)
    """How long an abandoned answer is [still read](budgets.md#calls-without-a-count), to get its token
    count."""
    abandoned_calls: int = 512
    """Abandoned answers read at once, per process. One user gets an eighth."""
    stream_headers: Duration = Duration(50)
    """How long a stream's headers wait for the model, before [heartbeats begin](api.md#slow-answers)."""
    model_list: Duration = Duration(5)
    """Timeout for fetching a provider's [models](api.md#routes) or prices."""
    client_stall: Duration = Duration(120)
    """How long a client may leave its reply unread."""
    tool_call: Duration = Duration(60)
    """Timeout per tool call."""
    tool_result: Size = Size(MIB)
    """Size of one tool result."""
    tool_result_chars: int = 32_000
    """Characters of a result that the model sees."""
    calls_per_round: int = 64
    """Tool calls per round."""
    nested_calls: int = 200
    """Tool calls made by code, per run."""
    subagents: int = 8
    """Subagents per run, at all depths."""
    subagent_depth: int = 2
    """How deep subagents may nest."""
    hook: Duration = Duration(10)
    """Timeout per [hook](hooks.md) call."""
    mcp_connect: Duration = Duration(60)
    """Timeout for starting or connecting to an MCP server and listing its tools."""
    mcp_message: Size = Size(16 * MIB)
    """Size of an MCP server's message, and of its whole tool list."""
    mcp_tools: int = 1000
    """Tools per MCP server."""
    connection_links_per_hour: int = 100
    """Links to [connect an account](connections.md#connecting), per user."""
    run_bytes: Size = Size(64 * MIB)
    """Bytes stored per run."""
    user_storage: Size | None = None
    """One user's [share of the store](limits.md#shares-of-the-store). Default: a tenth of the store."""
    public_key_storage: Size | None = None
    """The share of all visitors of a public key; one address gets a fifth of it. Default: a tenth of the
    store."""
    key_storage: Size | None = None
    """The share of a key without a user, or the master key. Default: half of the store."""
    user_bytes_per_day: Size | None = None
    """What one user's runs store in a day. Default: only their share limits it."""
    open_waits: int = 100
    """Open waits per user, such as pending approvals."""
    token_ttl: Duration = Duration(DAY)
    """A token's maximum lifetime."""
    anonymous_tokens_per_minute: int = 20
    """Tokens per address and public key."""
    auth_failures_per_minute: int = 30
    """Unknown credentials per address and process."""
