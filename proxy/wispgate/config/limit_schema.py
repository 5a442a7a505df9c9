"""The settings that bound time, size and number."""

import re

from wispgate.config.section import Duration, DurationOrZero, Retention, Section, Size
from wispgate.core.units import DAY, MIB


class Approvals(Section, frozen=True):
    hold: DurationOrZero = Duration(45)
    """How long a reply stays open for a decision; may be 0."""
    expires: Duration = Duration(DAY)
    """How long an approval can be decided."""
    links: bool = True
    """Whether a notice [links to a page](runs.md#the-link-in-a-notice) that decides its call."""


class Runs(Section, frozen=True):
    max_rounds: int = 10
    """Rounds in a run."""
    retention: Retention = Duration(7 * DAY)
    """How long a run's journal is kept."""
    lease: Duration = Duration(30)
    """How long after its process dies a run is picked up again."""
    image_hosts: list[str] = []
    """Globs of the hosts whose [images a reply may show](runs.md#images-in-replies) after untrusted text."""

    def __post_init__(self) -> None:
        if not all(re.fullmatch(r"[A-Za-z0-9*.-]+", host) for host in self.image_hosts):
            raise ValueError("`image_hosts` takes hosts such as *.example.com, with no scheme, port or path")


class Shutdown(Section, frozen=True):
    delay: DurationOrZero = Duration(0)
    """How long after SIGTERM new requests are still served while readiness fails."""
    grace: Duration = Duration(30)
    """How long open requests then get to finish."""


class Limits(Section, frozen=True):
    request_body: Size = Size(32 * MIB)
    """One request's body, both as sent and once decompressed."""
    request_read: Duration = Duration(60)
    """How long a request's headers may take, and its body [may stall](api.md#slow-and-large-requests)."""
    request_memory: Size = Size(256 * MIB)
    """The bodies of one process's open requests. Four times `request_body` applies if that is more."""
    queue_wait: Duration = Duration(2)
    """How long a request may expect to wait in a busy process, before it is [refused](api.md#overload)."""
    idle_connections: int = 10_000
    """Connections without a request, in each process. Past that, the oldest are closed."""
    request_items: int = 20_000
    """The messages, parts, tool calls and tools in one request, together."""
    json_depth: int = 128
    """Nesting in JSON."""
    work_time: Duration = Duration(10)
    """CPU time for one piece of [slow work](tools.md#slow-work): a schema check, a PDF or a fetched page."""
    work_memory: Size = Size(512 * MIB)
    """Memory for one piece of slow work, on Linux."""
    provider_event: Size = Size(16 * MIB)
    """One event from a provider."""
    embeddings: Size = Size(128 * MIB)
    """A provider's answer with embeddings."""
    provider_silence: Duration = Duration(600)
    """How long a provider may send nothing. An unstreamed answer is silent until it is whole."""
    abandoned_call: Duration = Duration(600)
    """How long an answer that nobody waits for is [read on](budgets.md#calls-without-a-count), for its
    token count."""
    abandoned_calls: int = 512
    """Such answers that each process reads at once. One user gets an eighth of them."""
    stream_headers: Duration = Duration(50)
    """How long a stream's headers wait for the model, before [heartbeats begin](api.md#slow-answers)."""
    model_list: Duration = Duration(5)
    """Asking a provider [for its models](api.md#listing-models), or for their prices."""
    client_stall: Duration = Duration(120)
    """How long a client may leave its reply unread."""
    tool_call: Duration = Duration(60)
    """One tool call."""
    tool_result: Size = Size(MIB)
    """One tool result."""
    tool_result_chars: int = 32_000
    """The characters of a result that the model sees."""
    calls_per_round: int = 64
    """Tool calls in one round."""
    nested_calls: int = 200
    """Tool calls that code makes in one run."""
    subagents: int = 8
    """Subagents in one run, at all depths."""
    subagent_depth: int = 2
    """How deep subagents may nest."""
    hook: Duration = Duration(10)
    """One call of a [hook](hooks.md)."""
    mcp_connect: Duration = Duration(60)
    """Starting or connecting to an MCP server, and listing its tools."""
    mcp_message: Size = Size(16 * MIB)
    """One message from an MCP server, and its whole list of tools."""
    mcp_tools: int = 1000
    """The tools that one MCP server may list."""
    connection_links_per_hour: int = 100
    """One user's links to [connect an account](connections.md#connecting)."""
    run_bytes: Size = Size(64 * MIB)
    """What one run stores."""
    user_storage: Size | None = None
    """One user's [share of the store](keys.md#shares-of-the-store). Default: a tenth of the store."""
    public_key_storage: Size | None = None
    """The share of all of one public key's visitors; one address gets a fifth of it.
    Default: a tenth of the store."""
    key_storage: Size | None = None
    """The share of a key that has no user, or of the master key. Default: half of the store."""
    user_bytes_per_day: Size | None = None
    """What one user's runs store in a day. Default: no limit but their share."""
    open_waits: int = 100
    """One user's open waits, such as pending approvals."""
    token_ttl: Duration = Duration(DAY)
    """The longest life of a token."""
    anonymous_tokens_per_minute: int = 20
    """Tokens that one address gets from one public key."""
    auth_failures_per_minute: int = 30
    """Unknown credentials from one address, in each process."""
