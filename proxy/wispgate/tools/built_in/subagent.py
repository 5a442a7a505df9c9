"""`spawn_subagent`. The run's loop holds the conversation; this only asks for it."""

from typing import Any

from wispgate.core.tool import CallContext, Subagent, Suspend, ToolError
from wispgate.tools.built_in.kit import Args, BuiltIn, Kit, spec, text

SPEC = spec(
    "spawn_subagent",
    "Give a task to a subagent, and get only its final answer. It sees nothing of this conversation, so say "
    "all that it needs. Several spawned in one turn work in parallel.",
    {"task": text(32_000)},
    {
        "tools": {
            "type": "array",
            "items": {"type": "string"},
            "maxItems": 128,
            "description": "The names of those of your server tools that it may use. Leave out for all.",
        }
    },
)


def tools(kit: Kit) -> list[BuiltIn]:
    return [BuiltIn(SPEC, _spawn)]


async def _spawn(args: Args, context: CallContext) -> Any:
    if not context.resumed:
        return Suspend(Subagent(args["task"], tuple(args["tools"]) if "tools" in args else None))
    if "error" in (answer := context.resumed.answer):
        raise ToolError(f"The subagent failed: {answer['error']}")
    return answer["result"]
