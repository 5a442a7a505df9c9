"""Built-in tools that suspend the run: to wait for its user, a signal, a timer or a subagent.

They only return a `Suspend`. The run's loop does the waiting, and holds a subagent's conversation.
"""

import time
from typing import Any

from wispgate.core.tool import SIGNAL_NAME, CallContext, Question, Signal, Subagent, Suspend, Timer, ToolError
from wispgate.tools.built_in.base import Args, BuiltIn, BuiltInDeps, built_in, string


def build_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    max_wait = float(deps.settings.approvals.expires)
    seconds = {"type": "number", "exclusiveMinimum": 0, "maximum": max_wait}

    @built_in("Ask the user a question, and wait for the answer.", {"question": string(2000)})
    async def ask_user(args: Args, context: CallContext) -> Any:
        if not context.resumed:
            return Suspend(Question(time.time() + max_wait, args["question"]))
        if not (answer := context.resumed.answer):
            raise ToolError("The user did not answer in time.")
        return {"answer": answer["data"], "from": answer["from"]}

    @built_in(
        "Wait until a signal of this name is sent to this run. Gives its data, and whether it is "
        "from the user or from the operator.",
        {"name": {"type": "string", "pattern": f"^{SIGNAL_NAME}$"}},
        {"timeout_seconds": seconds},
    )
    async def wait_for_signal(args: Args, context: CallContext) -> Any:
        if not context.resumed:
            return Suspend(Signal(time.time() + args.get("timeout_seconds", max_wait), args["name"]))
        if not context.resumed.answer:
            raise ToolError("The signal did not come in time.")
        return context.resumed.answer

    @built_in("Wait for a number of seconds.", {"seconds": seconds})
    async def sleep(args: Args, context: CallContext) -> Any:
        if not context.resumed:
            return Suspend(Timer(time.time() + args["seconds"]))
        return {"slept_seconds": args["seconds"]}

    return [ask_user, wait_for_signal, sleep, spawn_subagent]


@built_in(
    "Give a task to a subagent, and get only its final answer. It sees nothing of this conversation, so say "
    "all that it needs. Several spawned in one turn work in parallel.",
    {"task": string(32_000)},
    {
        "tools": {
            "type": "array",
            "items": {"type": "string"},
            "maxItems": 128,
            "description": "The names of those of your server tools that it may use. Leave out for all.",
        }
    },
)
async def spawn_subagent(args: Args, context: CallContext) -> Any:
    if not context.resumed:
        return Suspend(Subagent(args["task"], tuple(args["tools"]) if "tools" in args else None))
    if "error" in (answer := context.resumed.answer):
        raise ToolError(f"The subagent failed: {answer['error']}")
    return answer["result"]


SUBAGENT_SPEC = spawn_subagent.spec
