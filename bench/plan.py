"""How much a run does."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Plan:
    rounds: int
    seconds: float
    """How long a load lasts, so that a slower subject gets fewer requests..."""
    most_requests: int
    """...unless it has sent this many first."""
    connections: int
    settle: float
    """Work that a subject puts off for this long, such as sealing audit records, still counts."""
    paced_streams: int
    chunks: int
    """In each paced stream."""
    open_streams: int
    tool_calls: int
    """How many MCP calls of each kind are timed in a round."""
    flood_seconds: float
    """How long a process is overloaded."""
    shrink: int
    """Divides the sizes at which growth is measured."""


FULL = Plan(
    rounds=5,
    seconds=1.5,
    most_requests=10_000,
    connections=64,
    settle=1.1,
    paced_streams=64,
    chunks=60,
    open_streams=1000,
    tool_calls=100,
    flood_seconds=15,
    shrink=1,
)
QUICK = Plan(
    rounds=1,
    seconds=0.05,
    most_requests=200,
    connections=8,
    settle=0.05,
    paced_streams=8,
    chunks=50,
    open_streams=50,
    tool_calls=4,
    flood_seconds=0.3,
    shrink=20,
)
