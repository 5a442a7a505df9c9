"""Stubs: copies of server tools that a client declares, so that its own dialog confirms their calls."""

from collections.abc import Iterable
from typing import Any

import msgspec

from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.messages import Message
from wispgate.tools.catalogue import Catalogue
from wispgate.tools.definition import Tool
from wispgate.wire.request import Function

MARKER = "[wispgate:stub]"


def describe(tool: Tool) -> dict[str, Any]:
    """Returns a tool's stub. Forgewisp compiles its schema with Ajv, and checks each call against it."""
    from wispgate.tools.schema_dialects import for_draft_7_validators  # referencing is slow to import

    return {
        "name": tool.spec.name,
        "description": f"{tool.spec.description} {MARKER}".lstrip(),
        "parameters": for_draft_7_validators(tool.spec.parameters),
        "tier": tool.tier,
    }


def among(functions: Iterable[Function], catalogue: Catalogue, caller: Caller) -> tuple[str, ...]:
    """The names of the stubs among a client's tools."""
    stubs = []
    for function in functions:
        marked = MARKER in (function.description or "")
        is_ours = bool(caller.grant.tools or caller.agent) and catalogue.claims(caller, function.name)
        if marked and not is_ours:
            # As an ordinary client tool, it would answer "approved" and nothing would run.
            message = (
                f"The stub {function.name!r} stands for no server tool that this credential was granted."
            )
            raise GatewayError(403, "tool_not_granted", message, param="tools")
        if is_ours and not marked:
            raise bad_request(
                f"{function.name!r} is the name of a server tool. Rename your tool or, to confirm the "
                "server's in your own dialog, copy its definition from GET /v1/tools unchanged.",
                "tools",
            )
        if marked:
            stubs.append(function.name)
    return tuple(stubs)


def approves(result: Message) -> bool:
    try:
        answer = msgspec.json.decode(result.text)
    except (msgspec.DecodeError, RecursionError):
        return False
    return isinstance(answer, dict) and answer.keys() == {"approved"} and answer["approved"] is True
