"""Each figure's title, in the order of the report, and the targets."""

from dataclasses import dataclass

from bench.subjects.litellm import LiteLLM
from bench.subjects.nginx import Nginx
from bench.subjects.tensorzero import TensorZero

BESIDE_OTHERS = {
    "small_us": "CPU µs, small request",
    "large_us": "CPU µs, 100 KB request",
    "chunk_us": "CPU µs a chunk",
    "added_ms": "Added ms",
    "idle_mb": "Idle MB",
    "streams_mb": "MB at 1,000 streams",
    "start_s": "Start s",
}
ALONE = {
    "help_s": "`wispgate --help`, s",
    "crowd_mb": "MB at 10,000 streams",
    "stream_kb": "KB a stream, among 1,000",
    "crowd_stream_kb": "KB a stream, among 10,000",
    "crowd_x": "A stream's memory among 10,000, against 1,000",
    "read_run_us": "CPU µs, a run with one read",
    "write_run_us": "CPU µs, a run with one write",
    "read_round_us": "CPU µs, one more round with a read",
    "write_round_us": "CPU µs, one more round with a write",
    "history_us": "CPU µs, a relayed request with 100 KB of history",
    "history_x": "Ten times the history, relayed",
    "run_history_us": "CPU µs, a run with 100 KB of history",
    "run_history_x": "Ten times the history, in a run",
    "tools_us": "CPU µs, a run with 40 tools",
    "tools_x": "Ten times the tools",
    "keys_us": "CPU µs, a small request with 1,000 keys",
    "keys_x": "Ten times the keys",
    "records_us": "CPU µs, a run with 20,000 audit records",
    "records_x": "Ten times the audit records",
    "waiting_us": "CPU µs, a small request with 1,000 waiting runs",
    "waiting_x": "Ten times the waiting runs",
    "waiting_mb": "MB that 9,000 more waiting runs add",
    "from_messages_x": "A chunk from Messages to chat, against a relayed one",
    "to_messages_x": "A chunk from chat to Messages, against a relayed one",
    "to_responses_x": "A chunk from chat to Responses, against a relayed one",
    "mcp_direct_ms": "A direct MCP call, ms",
    "mcp_gate_ms": "Added ms, a model's MCP write",
    "mcp_read_ms": "Added ms, a read at `/mcp`",
    "mcp_write_ms": "Added ms, a write at `/mcp`",
    "overload_rate": "Runs with one write that it can serve in a second",
    "overload_lost_x": "The share of that rate lost, when asked for three times as many",
    "overload_served_ms": "A served run meanwhile, ms, 95th percentile",
    "overload_refused_ms": "A refusal meanwhile, ms, 95th percentile",
    "overload_health_ms": "A health check meanwhile, ms, 95th percentile",
}
TITLES = BESIDE_OTHERS | ALONE

_NO_MORE = 1.1
"""Two figures that are truly equal would fail a limit of 1 every other run."""


@dataclass(frozen=True)
class Target:
    measure: str
    most: float
    against: str | None = None
    """The subject of whose figure `most` is a multiple."""


TARGETS = (
    Target("small_us", 2, TensorZero.name),
    Target("small_us", 1 / 50, LiteLLM.name),
    Target("small_us", 25, Nginx.name),
    Target("large_us", 0.6, TensorZero.name),
    Target("chunk_us", 1.25, TensorZero.name),
    Target("chunk_us", 2.5, Nginx.name),
    Target("streams_mb", 1, TensorZero.name),
    Target("streams_mb", 130),
    Target("crowd_x", _NO_MORE),
    Target("read_round_us", 1500),
    Target("write_round_us", 1500),
    Target("history_x", 10),
    Target("run_history_x", 10),
    Target("tools_x", 10),
    Target("keys_x", _NO_MORE),
    Target("records_x", _NO_MORE),
    Target("waiting_x", _NO_MORE),
    Target("start_s", 1.5),
    Target("help_s", 0.3),
    Target("from_messages_x", 2),
    Target("to_messages_x", 2),
    Target("to_responses_x", 2),
    Target("mcp_gate_ms", 5),
    Target("overload_lost_x", 0.2),
)
