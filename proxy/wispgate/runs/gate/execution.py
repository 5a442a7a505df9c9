"""Runs a handler within its limits, and says how that ended in words fit for a model."""

import asyncio
import traceback
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import structlog

from wispgate.config import Limits
from wispgate.core.secrets import Secrets
from wispgate.core.tool import (
    Illustrated,
    InnerContext,
    Labelled,
    NotConnectedError,
    OutcomeUnknownError,
    Suspend,
    ToolError,
)
from wispgate.runs.state.events import Outcome
from wispgate.runs.state.run import error_result
from wispgate.tools.definition import Tool

UNKNOWN = "It may or may not have taken effect. Check before you try it again."

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Ending:
    outcome: Outcome
    text: str
    """The result if it was executed, else the error."""
    images: tuple[str, ...] = ()
    labels: frozenset[str] = frozenset()
    is_withheld: bool = False

    def for_model(self, most: int) -> str:
        text = self.text
        if len(text) > most:
            text = f"{text[:most]}\n[Trimmed: these are the first {most} of {len(text)} characters.]"
        return text if self.outcome == "executed" else error_result(text)


async def execute(
    tool: Tool, arguments: dict[str, Any], context: InnerContext, secrets: Secrets, limits: Limits
) -> Ending | Suspend:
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
        result = task.result()
    except NotConnectedError as error:
        return Suspend(error.consent)
    except OutcomeUnknownError as error:
        ending = (
            Ending("errored", str(error)) if tool.tier == "read" else Ending("unknown", f"{error} {UNKNOWN}")
        )
    except ToolError as error:
        ending = Ending("errored", str(error))
    except Exception as error:
        trace = secrets.scrub("".join(traceback.format_exception(error)))
        log.warning("tool raised", tool=tool.spec.name, call_id=context.call_id, traceback=trace)
        ending = Ending("errored", f"{type(error).__name__}: {error}")
    else:
        if isinstance(result, Suspend):
            return result
        result, labels = (
            (result.result, result.labels) if isinstance(result, Labelled) else (result, frozenset())
        )
        result, images = (result.text, result.images) if isinstance(result, Illustrated) else (result, ())
        ending = replace(
            _returned(result, tool, limits.tool_result),
            images=images,
            labels=labels,
            is_withheld=tool.is_prompt,
        )
    return replace(ending, text=secrets.scrub(ending.text.encode(errors="replace").decode()))


def _returned(result: Any, tool: Tool, most: int) -> Ending:
    try:
        text = result if isinstance(result, str) else msgspec.json.encode(result, enc_hook=_plain).decode()
        if len(text.encode(errors="replace")) <= most:
            return Ending("executed", text)
        fault = f"is larger than {most} bytes (limits.tool_result)"
    except Exception as error:
        fault = f"is not JSON ({error})"
    # A write did happen, and a model that was told otherwise would repeat it.
    return Ending("errored" if tool.tier == "read" else "executed", f"The tool ran, but its result {fault}.")


def _plain(value: Any) -> Any:
    """Pydantic models as their fields, and anything else that JSON lacks as text."""
    return value.model_dump(mode="json") if hasattr(value, "model_dump") else str(value)
