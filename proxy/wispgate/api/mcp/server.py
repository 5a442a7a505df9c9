"""Serves a caller's tools as an MCP server. It keeps no sessions, so any replica can take any request."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any, TypeVar

import msgspec
import pydantic_core
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import RequestContext
from wispgate.api.http.errors import problem_for
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.messages import ToolCall
from wispgate.runs import stream, views
from wispgate.runs.approvals.approvals import Approval
from wispgate.runs.service import Runs
from wispgate.runs.state.run import Run
from wispgate.tools.built_in.waiting import SUBAGENT_SPEC
from wispgate.tools.definition import Tool
from wispgate.wire import json

T = TypeVar("T")

_VERSION = version("wispgate")
_EMPTY_FORM: dict[str, Any] = {"type": "object", "properties": {}}
# The SDK parses a message several times over, on the event loop.
_MAX_VALUES = 100_000
_CALL_AGAIN = "Then make the same call again to get its result."


class _CancelledParams(msgspec.Struct, rename="camel"):
    request_id: int | str | None = None


class _Notification(msgspec.Struct):
    method: str
    params: _CancelledParams


async def serve(context: RequestContext, scope: Any, receive: Any) -> None:
    """Answer one HTTP request to `/mcp`."""
    server: Server[Any] = Server(
        "wispgate",
        version=_VERSION,
        on_list_tools=partial(_run_handler, _list_tools, context),
        on_call_tool=partial(_run_handler, _call_tool, context),
        get_tool_input_schema=lambda _: None,  # The gate checks arguments.
    )
    server.middleware.clear()  # It only adds a span, and the request has ours.
    max_bytes = context.services.settings.limits.request_body
    manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=max_bytes)
    body = await read_body(context, receive, max_bytes)
    _check_size(body)
    await _note_cancellation(context.services.runs, context.caller, body)
    if context.header(b"mcp-protocol-version") not in MODERN_PROTOCOL_VERSIONS:
        body = _redact_if_invalid(body)
    scope, receive = _with_body(scope, receive, body)
    send: Any = context.send
    async with manager.run():
        await manager.handle_request(scope, receive, send)


def _check_size(body: bytes) -> None:
    """Refuse a message, or a batch, with so many JSON values that parsing it would stall the process."""
    try:
        json.check_value_count([body], _MAX_VALUES)
    except ValueError as error:
        raise GatewayError(413, "request_too_large", f"The message is too large: {error}.") from None


async def _note_cancellation(runs: Runs, caller: Caller, body: bytes) -> None:
    """Act on `notifications/cancelled`, which the SDK drops when it keeps no sessions."""
    with suppress(ValueError, RecursionError):
        message = msgspec.json.decode(body, type=_Notification)
        if message.method == "notifications/cancelled" and message.params.request_id is not None:
            await runs.note_direct_call_cancelled(caller, message.params.request_id)


def _redact_if_invalid(body: bytes) -> bytes:
    """Cut an invalid message down to its envelope, if the SDK would quote it in a host app's debug log."""
    if not logging.getLogger("mcp.server.streamable_http").isEnabledFor(logging.DEBUG):
        return body
    with suppress(ValueError):  # Of a body that isn't JSON, the SDK logs only the position of the fault.
        message = pydantic_core.from_json(body)
        try:
            types.jsonrpc_message_adapter.validate_python(message, by_name=False)
        except pydantic_core.ValidationError:
            fields = message if isinstance(message, dict) else {}
            envelope = {
                name: fields[name] for name in ("id", "method") if isinstance(fields.get(name), int | str)
            }
            return json.encode(envelope)  # Without `jsonrpc` it is still invalid, and gets the same answer.
    return body


def _with_body(scope: Any, receive: Any, body: bytes) -> tuple[Any, Any]:
    """Return the same request with its decompressed body, since the SDK reads no other."""
    headers = [pair for pair in scope["headers"] if pair[0] not in (b"content-encoding", b"content-length")]
    unread = [{"type": "http.request", "body": body}]

    async def replay() -> Any:
        return unread.pop() if unread else await receive()

    return {**scope, "headers": headers}, replay


async def _run_handler(handler: Callable[..., Awaitable[T]], context: RequestContext, *arguments: Any) -> T:
    """Run a handler, and give its failure to our own scrubbed log, where the SDK would log it as it is."""
    try:
        return await handler(context, *arguments)
    except (MCPError, pydantic_core.ValidationError):
        raise  # The SDK answers these without logging them.
    except Exception as error:
        problem_for(context, error)  # Logs it, if it is unexpected.
        raise MCPError(types.INTERNAL_ERROR, "Internal server error") from None


async def _list_tools(context: RequestContext, mcp_context: Any, params: Any) -> types.ListToolsResult:
    granted = await context.services.catalogue.granted(context.caller)
    # A subagent needs a model, and these calls come from none.
    tools = [_to_mcp_tool(tool) for tool in granted if tool.spec is not SUBAGENT_SPEC]
    return types.ListToolsResult(tools=tools)


def _to_mcp_tool(tool: Tool) -> types.Tool:
    hints = types.ToolAnnotations(
        read_only_hint=tool.tier == "read", destructive_hint=tool.tier == "destructive"
    )
    spec = tool.spec
    return types.Tool(
        name=spec.name, description=spec.description, input_schema=spec.parameters, annotations=hints
    )


async def _call_tool(
    context: RequestContext, mcp_context: ServerRequestContext[Any], params: types.CallToolRequestParams
) -> types.CallToolResult | types.InputRequiredResult:
    """Run one call through the gate. If it waits, ask the user with a form, or else return a notice."""
    runs = context.services.runs
    session = mcp_context.session
    forms = session.client_capabilities and session.client_capabilities.elicitation
    has_forms = bool(forms and (forms.form or not forms.url))
    can_ask = has_forms and session.protocol_version in MODERN_PROTOCOL_VERSIONS
    arguments = msgspec.json.encode(params.arguments or {}, order="sorted").decode()
    assert mcp_context.request_id is not None
    tool_call = ToolCall("call_1", params.name, arguments)
    call = runs.direct_call(context.caller, tool_call, mcp_context.request_id, context.arrived)
    try:
        await context.services.ledger.count_request(context.caller)
        if run := await call.start_or_join(params.request_state):
            for name, response in (params.input_responses or {}).items():
                if not isinstance(response, types.ElicitResult):
                    continue
                if not await _apply_response(runs, context.caller, run, name, response):
                    await call.abandon()
                    return _result("The user did not go on with this call.", is_error=True)
            await call.resume()
        context.record_run(call.run_id)
        event = await call.follow(session.report_progress, can_ask=can_ask)
    except Exception as error:
        problem = problem_for(context, error)
        context.record_problem(problem)
        return _result(problem.message, is_error=True)
    if isinstance(event, stream.CallResultEvent):
        return _result(event.raw_result, event.images, is_error=event.call.status != "executed")
    [wait] = event.waits
    approval = await runs.approvals.get(wait.approval_id) if isinstance(wait, stream.ConfirmWait) else None
    if can_ask and (form := _form_for(wait, approval)):
        requests: types.InputRequests = {_request_name(wait): types.ElicitRequest(params=form)}
        return types.InputRequiredResult(input_requests=requests, request_state=call.run_id)
    return _result(f"{_notice_for(event, call.run_id)} {_CALL_AGAIN}", is_error=True)


def _request_name(wait: stream.Wait) -> str:
    """Name a form after its wait, so that a response sent twice can't answer the next question."""
    return f"{wait.kind}-{wait.until}"


def _form_for(wait: stream.Wait, approval: Approval | None) -> types.ElicitRequestFormParams | None:
    match wait:
        case stream.ConfirmWait() if approval:
            message = f"Run {approval.tool} with {views.format_arguments(approval.arguments)}?"
            schema = _EMPTY_FORM
        case stream.ConsentWait():
            message = f"To connect {wait.server}, sign in at {wait.link} and enter the code that you get."
            schema = _one_field_form("code")
        case stream.QuestionWait() if wait.schema:
            message = f"The MCP server {wait.server} asks: {wait.question}"
            schema = msgspec.json.decode(wait.schema)
        case stream.QuestionWait():
            message = wait.question
            schema = _one_field_form("answer")
        case _:
            return None
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


def _one_field_form(name: str) -> dict[str, Any]:
    return {"type": "object", "properties": {name: {"type": "string"}}, "required": [name]}


async def _apply_response(
    runs: Runs, caller: Caller, run: Run, name: str, response: types.ElicitResult
) -> bool:
    """End the wait that a form's response is for. Return False if the user declined to sign in."""
    accepts = response.action == "accept"
    values = response.content or {}
    match [wait for wait in run.waits if _request_name(wait) == name and not run.ended]:
        case [stream.ConfirmWait(approval_id=approval_id)]:
            await runs.decide(caller, approval_id, approve=accepts, reason=None, will_resume=True)
        case [stream.ConsentWait()] if accepts:
            await runs.confirm_connection(caller, str(values.get("code")).strip(), will_resume=True)
        case [stream.ConsentWait()]:
            return False
        case [stream.QuestionWait(schema=schema)]:
            answer = values if schema else values.get("answer")
            await runs.answer(caller, run, answer if accepts else "decline")
    return True


def _notice_for(event: stream.WaitEvent, run_id: str) -> str:
    """Word a wait for the model of a client that can't ask its user."""
    [wait] = event.waits
    if isinstance(wait, stream.ConsentWait):
        return f"The user has to connect {wait.server} first, with `wispgate mcp login {wait.server}`."
    if isinstance(wait, stream.QuestionWait) and wait.question:
        command = f"wispgate runs signal {run_id} answer '\"THEIR ANSWER\"'"
        return f"{event.notice}\n\nThe user answers with `{command}`."
    return event.notice


def _result(text: str, images: tuple[str, ...] = (), *, is_error: bool) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=text)]
    for url in images:
        mime_type, _, data = url.removeprefix("data:").partition(";base64,")
        content.append(types.ImageContent(data=data, mime_type=mime_type))
    return types.CallToolResult(content=content, is_error=is_error)
