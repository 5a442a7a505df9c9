"""Work inside a call: a subagent's conversation, or a call that its code makes.

It is journalled in the same run, so it shares the run's budget, policy, labels, waits and end.
"""

from wispgate.config import Limits
from wispgate.core.caller import Caller
from wispgate.core.messages import ToolCall
from wispgate.core.tool import Subagent, Suspend, ToolUse
from wispgate.runs.gate.call_record import RefusedError, Trail
from wispgate.runs.state import events as ev
from wispgate.runs.state.waits import NestedWait
from wispgate.tools.catalogue import Catalogue
from wispgate.wire import json


def use(trail: Trail, wanted: ToolUse, suspend: Suspend, limits: Limits) -> ev.CallSuspended:
    made = sum(call.is_made_by_code for call in trail.journal.run.calls.values())
    if made >= limits.nested_calls:
        raise RefusedError("errored", f"Code has made {made} calls in this run (limits.nested_calls).")
    if trail.journal.size > limits.run_bytes:
        raise RefusedError("errored", f"The run grew past {limits.run_bytes} bytes (limits.run_bytes).")
    call = ToolCall(trail.call.id, wanted.name, json.encode(wanted.arguments).decode())
    return ev.CallSuspended(NestedWait(trail.call.id, 0), suspend.state, use=call)


async def spawn(
    trail: Trail, wanted: Subagent, catalogue: Catalogue, caller: Caller, limits: Limits
) -> ev.CallSuspended:
    run, call = trail.journal.run, trail.call
    if run.first.call:
        raise RefusedError("errored", "A subagent needs a model, and this call came from none.")
    depth = 1 + sum(bool(each.subagent) for each in call.lineage())
    if depth > limits.subagent_depth:
        raise RefusedError("errored", "A subagent this deep can't spawn another (limits.subagent_depth).")
    # By their places, since those of one turn start together.
    spawns = [
        each
        for each in run.calls.values()
        if each.asked.name == call.asked.name and (each.subagent or each.result is None)
    ]
    if [each.id for each in spawns].index(call.id) >= limits.subagents:
        raise RefusedError("errored", f"A run may have {limits.subagents} subagents (limits.subagents).")
    offered = (tool.spec.name for tool in await catalogue.offered(caller, call.picks))
    ours = [name for name in offered if call.lets_use(name)]
    if unknown := [name for name in wanted.tools or () if name not in ours]:
        raise RefusedError(
            "errored", f"There is no server tool {unknown[0][:100]!r} to give. There are: {', '.join(ours)}."
        )
    tools = ours if wanted.tools is None else wanted.tools
    given = tuple(name for name in tools if name != call.asked.name or depth < limits.subagent_depth)
    return ev.CallSuspended(NestedWait(call.id, 0), subagent=Subagent(wanted.task, given))
