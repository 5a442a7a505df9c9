"""The `run_python` tool. The code runs in `sandbox.py`, as one worker job between each two tool calls."""

import asyncio
import os
import signal
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from wispgate.core import workers
from wispgate.core.tool import CallContext, Suspend, ToolError
from wispgate.tools.built_in import sandbox
from wispgate.tools.built_in.base import Args, BuiltIn, BuiltInDeps, built_in, string

_DESCRIPTION = (
    "Run Python in a sandbox, and give what it prints and the value of its last expression. It is a subset "
    "of Python with a few standard modules, such as math, json, re and datetime. It has no files, network or "
    "packages, and keeps nothing between calls. Call your other server tools in it as `tool(key=value)` or "
    '`call_tool("tool", {"key": value})`. They return dicts, lists or text, or raise RuntimeError.'
)
_NOT_INSTALLED = (
    "The sandbox is not installed. The gateway's operator can add it: pip install 'wispgate[sandbox]'"
)


def build_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    config = deps.settings.built_in.run_python
    limits = sandbox.SandboxLimits(
        seconds=float(config.max_time),
        memory=int(config.max_memory),
        output=int(config.max_output),
        state=int(config.max_state),
        arguments=int(deps.settings.limits.tool_result),
    )
    slots = workers.FairSlots(config.max_processes)

    @built_in(_DESCRIPTION, {"code": string(100_000)}, extra_timeout=config.max_time)
    async def run_python(args: Args, context: CallContext) -> Args | Suspend:
        if not find_spec("pydantic_monty"):
            raise ToolError(_NOT_INSTALLED)
        # Monty has its own process, but reading its values is work too, and the code decides how much.
        with TemporaryDirectory(prefix="wispgate-") as folder:
            pid_file = Path(folder, "pid")
            job = partial(sandbox.advance, args["code"], context.resumed, limits, pid_file)
            try:
                async with slots.hold():
                    # The interpreter has its own limit on memory, and would inherit the worker's.
                    return await workers.run_once(job, limits.seconds + workers.time_limit(), memory=None)
            except asyncio.CancelledError:
                _kill_interpreter(pid_file)
                raise
            except workers.WorkLimitError:
                _kill_interpreter(pid_file)
                raise ToolError("The sandbox died while the code was running.") from None

    return [run_python]


def _kill_interpreter(pid_file: Path) -> None:
    """Stop the interpreter, which outlives a killed worker and would run until its time was up."""
    with suppress(OSError, ValueError):
        os.kill(int(pid_file.read_text()), signal.SIGTERM)
