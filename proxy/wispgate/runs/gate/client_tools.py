"""The tools that a client declares: its own, whose calls are screened before it sees them, and stubs.

A stub is a copy of a server tool that a client declares, so that its own dialog confirms that tool's calls.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.messages import Message, ToolCall
from wispgate.runs.gate.call_record import CallRecorder, RefusedError
from wispgate.runs.gate.checks import Authorizer
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev
from wispgate.runs.state.calls import Call
from wispgate.store import OverLimitError
from wispgate.tools.catalogue import Catalogue
from wispgate.tools.definition import Tool
from wispgate.wire import json
from wispgate.wire.client_api import ClientFunction, client_api_for
from wispgate.wire.responses import tools

STUB_MARKER = "[wispgate:stub]"


async def screen(
    authorizer: Authorizer, journal: Journal, calls: Sequence[Call], max_result_chars: int
) -> tuple[ToolCall, ...]:
    """Return the calls that the client may be handed. End the others, telling the model why."""
    request = journal.run.request
    prompt = request.prompt
    is_governed = await authorizer.governs_client_calls(request.caller)
    api = client_api_for(prompt.api)
    find_argument_error = api.argument_validator(prompt)
    schemas = api.tool_schemas(prompt) if is_governed else {}

    async def clear(recorder: CallRecorder) -> str:
        """Return a call's arguments as the client should get them, or raise `RefusedError`."""
        call = recorder.call
        name = call.tool_call.name
        # Any of the run's requests may have declared it: one that only approves may list no tools.
        if not any(name in earlier.prompt.client_tools for earlier in journal.run.requests()):
            raise RefusedError("denied", f"There is no tool {name[:100]!r}.")
        if fault := find_argument_error(call.tool_call):
            raise RefusedError("invalid", f"The arguments are not valid: {fault}.")
        if not is_governed:
            if api.needs_object_arguments and call.tool_call.parsed is None:
                raise RefusedError("invalid", "The arguments are not valid: they are not a JSON object.")
            return call.tool_call.arguments
        authorization = await authorizer.authorize_client_call(recorder, schemas.get(name))
        if call.state == "new":
            recorder.note("function_handed_over", args=authorization.facts.arguments)
            await recorder.commit(ev.CallCleared(call.id), *authorization.cap_reservations)
        # Encoded anew: of two fields with one name, the client's parser might keep the one we didn't judge.
        return json.encode(authorization.facts.arguments).decode()

    handed = []
    for call in calls:
        while call.state != "ended":
            recorder = CallRecorder(journal, call)
            recorder.add_fields(runs_on="client")
            try:
                handed.append(_for_client(call, await clear(recorder)))
                break
            except RefusedError as refusal:
                await recorder.end(refusal.result, max_result_chars)
            except OverLimitError:
                continue  # Another call took the last place under a cap, which the checks will now see.
    return tuple(handed)


def _for_client(call: Call, arguments: str) -> ToolCall:
    """Return the call under our id, and without what only its provider should see."""
    namespace = call.tool_call.opaque.get("namespace", tools.DEFAULT_NAMESPACE)
    opaque = {} if namespace == tools.DEFAULT_NAMESPACE else {"namespace": namespace}
    return ToolCall(call.id, call.tool_call.name, arguments, opaque)


def describe_stub(tool: Tool) -> dict[str, Any]:
    """Return a tool's stub. Forgewisp compiles its schema with Ajv, and checks each call against it."""
    from wispgate.tools.json_schema.dialects import for_draft_7_validators  # referencing is slow to import

    return {
        "name": tool.spec.name,
        "description": f"{tool.spec.description} {STUB_MARKER}".lstrip(),
        "parameters": for_draft_7_validators(tool.spec.parameters),
        "tier": tool.tier,
    }


def find_stubs(functions: Iterable[ClientFunction], catalogue: Catalogue, caller: Caller) -> tuple[str, ...]:
    """Return the names of the stubs among a client's tools, and refuse a false or an unmarked one."""
    stubs = []
    for function in functions:
        is_marked = STUB_MARKER in (function.description or "")
        is_ours = bool(caller.grant.tools or caller.agent) and catalogue.claims(caller, function.name)
        if is_marked and not is_ours:
            # As an ordinary client tool, it would answer "approved" and nothing would run.
            message = (
                f"The stub {function.name!r} stands for no server tool that this credential was granted."
            )
            raise GatewayError(403, "tool_not_granted", message, param="tools")
        if is_ours and not is_marked:
            raise bad_request(
                f"{function.name!r} is the name of a server tool. Rename your tool or, to confirm the "
                "server's in your own dialog, copy its definition from GET /v1/tools unchanged.",
                "tools",
            )
        if is_marked:
            stubs.append(function.name)
    return tuple(stubs)


def is_stub_approval(result: Message) -> bool:
    """Return whether a client's result for a stub's call says that its user approved."""
    try:
        answer = msgspec.json.decode(result.text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return isinstance(answer, dict) and answer.keys() == {"approved"} and answer["approved"] is True
