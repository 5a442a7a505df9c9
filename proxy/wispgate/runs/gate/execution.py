"""Runs a tool's handler within its limits, and turns what comes of it into a result for the model."""

import asyncio
import math
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import structlog

from wispgate.core.errors import GatewayError
from wispgate.core.sanitize import Secrets
from wispgate.core.tool import (
    InternalCallContext,
    NotConnectedError,
    OutcomeUnknownError,
    Suspend,
    ToolError,
    ToolResult,
)
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import error_result
from wispgate.tools.definition import Tool

UNKNOWN_ADVICE = "It may or may not have taken effect. Check before you try it again."

_PROGRESS_INTERVAL = 0.2

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class CallResult:
    """How a call ended."""

    outcome: ev.Outcome
    text: str
    """The result if it was executed, else the error."""
    images: tuple[str, ...] = ()
    labels: frozenset[str] = frozenset()
    is_withheld: bool = False

    def for_model(self, max_chars: int) -> str:
        text = self.text
        if len(text) > max_chars:
            note = f"[Trimmed: these are the first {max_chars} of {len(text)} characters.]"
            text = f"{text[:max_chars]}\n{note}"
        return text if self.outcome == "executed" else error_result(text)


async def execute(
    tool: Tool, arguments: dict[str, Any], context: InternalCallContext, secrets: Secrets, max_bytes: int
) -> CallResult | Suspend:
    """Run the handler once. Its failure is a result too, and secrets are scrubbed from either."""
    # Its own task, so that the time limit holds even for a handler that swallows cancellation.
    task = asyncio.ensure_future(tool.handler(arguments, context))
    try:
        done, _ = await asyncio.wait([task], timeout=tool.timeout)
    finally:
        if task.cancel():
            context.cancelled.set()
    try:
        if not done:
            raise OutcomeUnknownError(f"The tool didn't finish within {tool.timeout:g} s.")
        if task.cancelled():
            raise OutcomeUnknownError("The tool was cancelled from within.")
        returned = task.result()
    except NotConnectedError as error:
        return Suspend(error.consent)
    except OutcomeUnknownError as error:
        if tool.tier == "read":
            result = CallResult("errored", str(error))
        else:
            result = CallResult("unknown", f"{error} {UNKNOWN_ADVICE}")
    except ToolError as error:
        result = CallResult("errored", str(error))
    except Exception as error:
        trace = secrets.scrub("".join(traceback.format_exception(error)))
        log.warning("tool raised", tool=tool.spec.name, call_id=context.call_id, traceback=trace)
        result = CallResult("errored", f"{type(error).__name__}: {error}")
    else:
        if isinstance(returned, Suspend):
            return returned
        output = returned if isinstance(returned, ToolResult) else ToolResult(returned)
        result = _encode_result(output.value, tool, max_bytes)
        result = replace(result, images=output.images, labels=output.labels, is_withheld=tool.is_prompt)
    return replace(result, text=secrets.scrub(result.text.encode(errors="replace").decode()))


def _encode_result(value: Any, tool: Tool, max_bytes: int) -> CallResult:
    try:
        text = value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=_to_json).decode()
        if len(text.encode(errors="replace")) <= max_bytes:
            return CallResult("executed", text)
        fault = f"is larger than {max_bytes} bytes (limits.tool_result)"
    except Exception as error:
        fault = f"is not JSON ({error})"
    # A write did happen, and a model that was told otherwise would repeat it.
    outcome: ev.Outcome = "errored" if tool.tier == "read" else "executed"
    return CallResult(outcome, f"The tool ran, but its result {fault}.")


def _to_json(value: Any) -> Any:
    """Encode a Pydantic model as its fields, and anything else that JSON lacks as text."""
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)


@dataclass(slots=True)
class ProgressReporter:
    """Puts a handler's reports of progress into the journal, a few times a second at most."""

    _journal: Journal
    _call_id: str
    _secrets: Secrets
    _quiet_until: float = 0

    async def report(self, done: float, total: float | None = None, message: str | None = None) -> None:
        if time.monotonic() < self._quiet_until or not math.isfinite(done + (total or 0)):
            return
        self._quiet_until = time.monotonic() + _PROGRESS_INTERVAL
        text = message and self._secrets.scrub(message.encode(errors="replace").decode())[:500]
        with suppress(GatewayError):
            await self._journal.commit(ev.CallProgressed(self._call_id, done, total, text))

    def close(self) -> None:
        """Drop any later reports, since the run may be on another process by then."""
        self._quiet_until = math.inf
