"""Drives pydantic-monty from the code's start or last pause to its end or next tool call.

This runs in a worker process, so the gateway itself never loads Monty. A paused interpreter remembers the
time that it has used, so the limit holds over all of its resumptions.
"""

import base64
import json
import math
import zlib
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from wispgate.core.tool import Resumed, Suspend, ToolError, ToolUse

if TYPE_CHECKING:
    from pydantic_monty import ExternalSettledResult, FunctionSnapshot, MontySession, SyncSnapshot

_GRACE_SECONDS = 10
_MAX_ERROR_CHARS = 4000
_MAX_NAME_CHARS = 128
_MAX_DEPTH = 64
_MAX_INT_BITS = 10_000
_AS_TEXT = (float, complex, bytes, range, date, time, timedelta, Decimal, Fraction, PurePath)


@dataclass(frozen=True, slots=True)
class SandboxLimits:
    seconds: float
    memory: int
    output: int
    state: int
    arguments: int


@dataclass(slots=True)
class _OutputBuffer:
    max_chars: int
    text: str = ""

    def write(self, stream: str, chunk: str) -> None:
        if len(self.text) <= self.max_chars:
            self.text += chunk[: self.max_chars + 1 - len(self.text)]

    def __str__(self) -> str:
        if len(self.text) <= self.max_chars:
            return self.text
        return f"{self.text[: self.max_chars]}\n[The rest of the output is left out.]"


def advance(
    code: str, resumed: Resumed | None, limits: SandboxLimits, pid_file: Path
) -> dict[str, Any] | Suspend:
    """Run the code until it ends or calls a tool. Raises `ToolError` if it fails."""
    import pydantic_monty as monty

    printed = _OutputBuffer(limits.output, resumed.state["printed"] if resumed else "")
    resources = monty.ResourceLimits(max_feed_duration_secs=limits.seconds, max_memory=limits.memory)
    try:
        with (
            monty.Monty(max_processes=1, request_timeout=limits.seconds + _GRACE_SECONDS) as pool,
            # A sleep would hold this worker without counting as time. Sent to us, it is refused.
            pool.checkout(limits=resources, os_policy={"sleep": "call_host"}) as session,
        ):
            pid_file.write_text(str(session.worker_pid))
            if resumed:
                return _drive(_resume(session, resumed, printed), printed, limits)
            return _drive(session.feed_start(code, print_callback=printed.write), printed, limits)
    except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
        message = error.display()
    except monty.MontyCrashedError as error:
        message = "TimeoutError: time limit exceeded" if error.timed_out else f"The sandbox died: {error}"
    except (monty.MontyError, ValueError) as error:
        message = str(error)
    if len(message) > _MAX_ERROR_CHARS:
        message = f"{message[: _MAX_ERROR_CHARS // 2]} ... {message[-_MAX_ERROR_CHARS // 2 :]}"
    raise ToolError(f"{message}\nIt had printed:\n{printed}" if printed.text else message)


def _drive(step: "SyncSnapshot", printed: _OutputBuffer, limits: SandboxLimits) -> dict[str, Any] | Suspend:
    from pydantic_monty import FunctionSnapshot, MontyComplete

    while not isinstance(step, MontyComplete):
        if not isinstance(step, FunctionSnapshot) or step.is_os_function:
            step = step.resume_auto()  # With nothing mounted or offered, this refuses it.
            continue
        try:
            use = _tool_use(step, limits.arguments)
        except ValueError as error:
            step = step.resume({"exc_type": "TypeError", "message": str(error)})
        else:
            return Suspend(
                use, {"interpreter": _pack_state(step.dump(), limits.state), "printed": printed.text}
            )
    return {"result": _to_bounded_json(step.output, limits.output, "The result"), "output": str(printed)}


def _tool_use(call: "FunctionSnapshot", max_chars: int) -> ToolUse:
    name = str(call.function_name)
    positional = call.args
    if name == "call_tool" and positional and isinstance(positional[0], str):
        name = positional[0]
        positional = positional[1:]
    name = name[:_MAX_NAME_CHARS]
    if len(positional) > 1 or (positional and not isinstance(positional[0], dict)):
        raise ValueError(f"{name} is not defined. If it is a tool, give its arguments by name.")
    arguments = {**(positional[0] if positional else {}), **call.kwargs}
    return ToolUse(name, _to_bounded_json(arguments, max_chars, "A tool's input"))


def _pack_state(dump: bytes, max_bytes: int) -> str:
    packed = zlib.compress(dump, 1)
    if len(packed) > max_bytes:
        raise ValueError(
            f"The code holds too much data to pause for a tool call: over {max_bytes} bytes, compressed "
            "(built_in.run_python.max_state)."
        )
    return base64.b64encode(packed).decode()


def _resume(session: "MontySession", resumed: Resumed, printed: _OutputBuffer) -> "SyncSnapshot":
    from pydantic_monty import FunctionSnapshot, FutureSnapshot

    dump = zlib.decompress(base64.b64decode(resumed.state["interpreter"]))
    call = session.load_snapshot(dump, print_callback=printed.write)
    assert isinstance(call, FunctionSnapshot)
    outcome = _to_monty_result(resumed.answer)
    call_id = call.call_id
    if not call.allow_eager_await:
        return call.resume(outcome)
    # The code wrote `await tool()`, which needs something to await.
    awaiting = call.resume({"future": ...})
    assert isinstance(awaiting, FutureSnapshot)
    return awaiting.resume({call_id: outcome})


def _to_monty_result(answer: dict[str, str]) -> "ExternalSettledResult":
    if "error" in answer:
        return {"exc_type": "RuntimeError", "message": answer["error"]}
    if answer["result"].lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return {"return_value": json.loads(answer["result"])}
    return {"return_value": answer["result"]}


def _to_bounded_json(value: object, max_chars: int, subject: str) -> Any:
    """Convert a value from the sandbox to JSON. Raises `ValueError` past about `max_chars` characters.

    The size is counted during the conversion: a list that holds another twice, forty levels down, is tiny in
    memory and endless as text.
    """
    remaining = max_chars

    def convert(value: object, depth: int) -> Any:
        nonlocal remaining
        if depth > _MAX_DEPTH:
            raise ValueError(f"{subject} is nested more than {_MAX_DEPTH} levels deep.")
        if isinstance(value, int) and value.bit_length() > _MAX_INT_BITS:
            raise ValueError(f"{subject} holds a number of more than {_MAX_INT_BITS} bits.")
        is_nested = isinstance(value, dict | list | tuple | set | frozenset | deque)
        scalar = None if is_nested else _to_scalar(value)
        remaining -= 1 + (1 if is_nested else len(str(scalar)))
        if remaining < 0:
            raise ValueError(f"{subject} is larger than {max_chars} characters.")
        if isinstance(value, dict):
            return {str(convert(key, depth + 1)): convert(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset | deque):
            return [convert(item, depth + 1) for item in value]
        return scalar

    return convert(value, 0)


def _to_scalar(value: object) -> object:
    if isinstance(value, int | str | None) or (isinstance(value, float) and math.isfinite(value)):
        return value
    return str(value) if isinstance(value, _AS_TEXT) else f"<{getattr(value, 'name', type(value).__name__)}>"
