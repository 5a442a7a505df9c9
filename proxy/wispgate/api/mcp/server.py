"""A caller's tools as an MCP server. It keeps no sessions, so any replica can take any request."""

import logging
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

import msgspec
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import Visit
from wispgate.api.http.errors import problem_of
from wispgate.api.runs.routes import send_signal
from wispgate.api.user import connections
from wispgate.core.errors import GatewayError
from wispgate.core.messages import ToolCall
from wispgate.core.printable import printable
from wispgate.runs.approvals.approvals import Approval
from wispgate.runs.context.markup import escape_json
from wispgate.runs.gate import signals
from wispgate.runs.intake import direct_call
from wispgate.runs.intake.direct_call import DirectCall
from wispgate.runs.intake.intake import WAKE_IN
from wispgate.runs.journal import cancellation
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.tools.built_in.subagent import SPEC as SUBAGENT
from wispgate.tools.definition import Tool
from wispgate.wire import json

_VERSION = version("wispgate")
_NOTHING: dict[str, Any] = {"type": "object", "properties": {}}
# The SDK parses a message several times over, on the event loop.
_MAX_VALUES = 100_000
_AGAIN = "Then make the same call again to get its result."

# It would log a client's every mistake, and quote the message.
logging.getLogger("mcp.server").setLevel(logging.CRITICAL + 1)
logging.getLogger("mcp.shared").setLevel(logging.CRITICAL + 1)


class _Cancelled(msgspec.Struct, rename="camel"):
    request_id: int | str | None = None


class _Message(msgspec.Struct):
    method: str
    params: _Cancelled


async def serve(visit: Visit, scope: Any, receive: Any) -> None:
    server: Server[Any] = Server(
        "wispgate",
        version=_VERSION,
        on_list_tools=partial(_list_tools, visit),
        on_call_tool=partial(_call_tool, visit),
        get_tool_input_schema=lambda _: None,  # The gate checks arguments.
    )
    server.middleware.clear()  # It only adds a span, and the request has ours.
    most = visit.gateway.config.settings.limits.request_body
    manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=most)
    body = await read_body(visit, receive, most)
    _check_size(body)
    await _note_cancellation(visit, body)
    scope, receive = _with_body(scope, receive, body)
    send: Any = visit.send
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def _check_size(body: bytes) -> None:
    """Refuses a message, or a batch, with so many JSON values that parsing it would stall the process."""
    try:
        json.require_few_values([body], _MAX_VALUES)
    except ValueError as error:
        raise GatewayError(413, "request_too_large", f"The message is too large: {error}.") from None


async def _note_cancellation(visit: Visit, body: bytes) -> None:
    """Acts on `notifications/cancelled`, which the SDK drops when it keeps no sessions."""
    with suppress(ValueError, RecursionError):
        message = msgspec.json.decode(body, type=_Message)
        if message.method == "notifications/cancelled" and message.params.request_id is not None:
            await direct_call.note_cancelled(visit.gateway.store, visit.caller, message.params.request_id)


def _with_body(scope: Any, receive: Any, body: bytes) -> tuple[Any, Any]:
    """The same request with its decompressed body, since the SDK reads no other."""
    headers = [each for each in scope["headers"] if each[0] not in (b"content-encoding", b"content-length")]
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Any:
        return unread.pop() if unread else await receive()

    return {**scope, "headers": headers}, replay


async def _list_tools(visit: Visit, context: Any, params: Any) -> types.ListToolsResult:
    return types.ListToolsResult(
        # A subagent needs a model, and these calls come from none.
        tools=[
            _described(each)
            for each in await visit.gateway.catalogue.granted(visit.caller)
            if each.spec is not SUBAGENT
        ]
    )


def _described(tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=tool.tier == "read", destructive_hint=tool.tier == "destructive"
    )
    spec = tool.spec
    return types.Tool(
        name=spec.name, description=spec.description, input_schema=spec.parameters, annotations=hints
    )


async def _call_tool(
    visit: Visit, context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult | types.InputRequiredResult:
    gateway, session = visit.gateway, context.session
    forms = session.client_capabilities and session.client_capabilities.elicitation
    can_ask = session.protocol_version in MODERN_PROTOCOL_VERSIONS and bool(
        forms and (forms.form or not forms.url)
    )
    arguments = msgspec.json.encode(params.arguments or {}, order="sorted").decode()
    assert context.request_id is not None
    asked = ToolCall("call_1", params.name, arguments)
    call = DirectCall(gateway.intake, visit.caller, asked, context.request_id, visit.arrived)
    try:
        await gateway.models.means.ledger.count_request(visit.caller)
        if earlier := await call.begin(params.request_state):
            for call_id, response in (params.input_responses or {}).items():
                if isinstance(response, types.ElicitResult) and not await _respond(
                    visit, earlier, call_id, response
                ):
                    await call.forget()
                    return _result("The user did not go on with this call.", is_error=True)
            await call.take_up()
        visit.run_id = call.run_id
        stop = await call.follow(session.report_progress, can_ask=can_ask)
    except Exception as error:
        visit.problem = problem_of(visit, error)
        return _result(visit.problem.message, is_error=True)
    if isinstance(stop, ev.CallEnded):
        return _result(stop.result, stop.images, is_error=stop.outcome != "executed")
    [wait] = stop.waits
    approval = await gateway.approvals.get(wait.approval_id) if wait.approval_id else None
    if can_ask and (form := _form(wait, approval)):
        request = types.ElicitRequest(params=form)
        return types.InputRequiredResult(input_requests={_name_of(wait): request}, request_state=call.run_id)
    return _result(f"{_notice(stop, call.run_id)} {_AGAIN}", is_error=True)


def _name_of(wait: ev.Wait) -> str:
    """So that a response sent twice can't answer the next question."""
    return f"{wait.kind}-{wait.until}"


def _form(wait: ev.Wait, approval: Approval | None) -> types.ElicitRequestFormParams | None:
    match wait.kind:
        case "confirm" if approval:
            arguments = escape_json(printable(msgspec.json.encode(approval.arguments).decode()))
            message, schema = f"Run {approval.tool} with {arguments}?", _NOTHING
        case "consent":
            message = f"To connect {wait.server}, sign in at {wait.link} and enter the code that you get."
            schema = _one_field("code")
        case "question" if wait.schema:
            message, schema = (
                f"The MCP server {wait.server} asks: {wait.question}",
                msgspec.json.decode(wait.schema),
            )
        case "question":
            message, schema = wait.question or "", _one_field("answer")
        case _:
            return None
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


def _one_field(name: str) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


async def _respond(visit: Visit, run: Run, name: str, response: types.ElicitResult) -> bool:
    """False if the run has nothing to go on with."""
    accepts, values = response.action == "accept", response.content or {}
    match [wait for wait in run.waits if _name_of(wait) == name and not run.ended]:
        case [ev.Wait(kind="confirm", approval_id=str(approval_id))]:
            await visit.gateway.approvals.decide(
                visit.caller, approval_id, approve=accepts, reason=None, wake_in=WAKE_IN
            )
        case [ev.Wait(kind="consent")] if accepts:
            await connections.confirm(visit, str(values.get("code")).strip(), WAKE_IN)
        case [ev.Wait(kind="consent")]:
            await visit.gateway.store.commit(*cancellation.requesting(run.id))
            return False
        case [ev.Wait(kind="question", schema=schema)]:
            answer = (values if schema else values.get("answer")) if accepts else "decline"
            await send_signal(visit, run, signals.ANSWER, answer, WAKE_IN)
    return True


def _notice(parked: ev.Parked, run_id: str) -> str:
    """For a client that can't ask its user, and whose model will read this."""
    [wait] = parked.waits
    if wait.link:
        return f"The user has to connect {wait.server} first, with `wispgate mcp login {wait.server}`."
    if wait.question:
        command = f"wispgate runs signal {run_id} answer '\"THEIR ANSWER\"'"
        return f"{parked.notice}\n\nThe user answers with `{command}`."
    return parked.notice


def _result(text: str, images: tuple[str, ...] = (), *, is_error: bool) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    for url in images:
        kind, _, data = url.removeprefix("data:").partition(";base64,")
        content.append(types.ImageContent(data=data, mime_type=kind))
    return types.CallToolResult(content=content, is_error=is_error)
