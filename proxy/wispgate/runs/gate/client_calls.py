"""Holds the calls of a client's own tools to the policy, before the client sees them."""

from collections.abc import Mapping, Sequence
from typing import Any

from wispgate.core.caller import Caller
from wispgate.core.messages import Prompt, ToolCall
from wispgate.policy import Policy
from wispgate.runs.gate.call_record import RefusedError, Trail
from wispgate.runs.gate.checks import Checks
from wispgate.runs.gate.execution import Ending
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.runs.state.run import Run
from wispgate.store import OverLimitError
from wispgate.wire import json
from wispgate.wire.codec import codec_of
from wispgate.wire.responses import tools
from wispgate.wire.responses.calls import payload_fault


def are_governed(policies: Mapping[str, Policy], caller: Caller) -> bool:
    """A policy that has gone may have had rules for them, so it counts as one that refuses them all."""
    policy = policies.get(caller.grant.policy)
    return policy is None or policy.governs_clients


async def screen(checks: Checks, journal: Journal, calls: Sequence[Call]) -> tuple[ToolCall, ...]:
    """Those that the client may be handed. The others end here, and the model is told why."""
    prompt = journal.run.asked.prompt
    is_governed = are_governed(checks.policies, await checks.callers.renew(journal.run.asked.caller))
    declared = tools.by_name(tools.declared_in(prompt.fields)) if prompt.api == "responses" else {}
    schemas = _schemas(prompt) if is_governed else {}
    handed = []
    for call in calls:
        asked, refusal = call.asked, None
        if not _was_declared(journal.run, asked.name):
            refusal = Ending("denied", f"There is no tool {asked.name[:100]!r}.")
        elif fault := payload_fault(asked, declared):
            refusal = Ending("invalid", f"The arguments are not valid: {fault}.")
        elif is_governed:
            handed.append(await _clear(checks, journal, call, schemas.get(asked.name)))
        elif prompt.api == "messages" and asked.parsed is None:
            refusal = Ending("invalid", "The arguments are not valid: they are not a JSON object.")
        else:
            handed.append(_for_client(call, asked.arguments))
        if refusal:
            trail = Trail(journal, call)
            trail.facts["runs_on"] = "client"
            await trail.end(refusal, checks.settings.limits.tool_result_chars)
    return tuple(filter(None, handed))


def _was_declared(run: Run, name: str) -> bool:
    """Whether any of the run's requests declared the tool. One that answers an approval may list none."""
    return any(name in event.prompt.client_tools for event in run.events if isinstance(event, ev.Asked))


def _schemas(prompt: Prompt) -> dict[str, Any]:
    """Returns the schema of each of the client's tools, by the name that the model calls."""
    if prompt.api == "responses":
        definitions = filter(None, (tool.function for tool in tools.declared_in(prompt.fields)))
        return {each["name"]: each.get("parameters") for each in definitions}
    functions = filter(None, map(codec_of(prompt.api).function_of, prompt.fields.get("tools") or ()))
    return {each.name: each.parameters for each in functions}


def _for_client(call: Call, arguments: str) -> ToolCall:
    """Returns the call under our id, and without what only its provider should see."""
    namespace = call.asked.opaque.get("namespace", tools.DEFAULT_NAMESPACE)
    kept = {} if namespace == tools.DEFAULT_NAMESPACE else {"namespace": namespace}
    return ToolCall(call.id, call.asked.name, arguments, kept)


async def _clear(checks: Checks, journal: Journal, call: Call, schema: Any) -> ToolCall | None:
    while True:
        trail = Trail(journal, call)
        try:
            ruling = await checks.client_call(trail, schema)
            if not call.cleared:
                trail.note("function_handed_over", args=ruling.facts.arguments)
                await trail.commit(ev.CallCleared(call.id), *ruling.counting)
        except RefusedError as refusal:
            await trail.end(refusal.ending, checks.settings.limits.tool_result_chars)
            return None
        except OverLimitError:
            continue  # Another call took the last place under a cap, which the checks will now see.
        # Written anew: of two fields with one name, the client's parser might keep the one we didn't judge.
        return _for_client(call, json.encode(ruling.facts.arguments).decode())
