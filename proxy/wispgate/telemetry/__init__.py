"""Metrics and traces. Start at `spans.py`, which measures requests, model calls and tool calls.

Like the log they belong to the process, so a reload leaves them as they are.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from wispgate.telemetry import scrape, tracing
from wispgate.telemetry.spans import ModelCallSpan, RequestSpan, ToolSpan, count_tool_call
from wispgate.telemetry.tracing import continue_trace, current_trace

__all__ = [
    "ModelCallSpan",
    "RequestSpan",
    "ToolSpan",
    "continue_trace",
    "count_tool_call",
    "current_trace",
    "reporting",
]


@asynccontextmanager
async def reporting() -> AsyncIterator[None]:
    """Export traces and share metrics with other workers. Leaving flushes both."""
    async with tracing.exporting(), scrape.sharing():
        yield
