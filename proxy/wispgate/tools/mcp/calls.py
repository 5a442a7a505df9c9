"""The handler of every MCP tool: makes the call, and turns the server's questions into waits."""

import asyncio
import time
from functools import partial
from typing import Any

import msgspec
from mcp import ClientSession, types
from msgspec.structs import replace

from wispgate.core.tool import (
    Illustrated,
    InnerContext,
    NotConnectedError,
    OutcomeUnknownError,
    Question,
    Suspend,
    ToolError,
)
from wispgate.store import StoreDownError
from wispgate.tools.mcp import held, results
from wispgate.tools.mcp.forms import Form
from wispgate.tools.mcp.peer import Peer
from wispgate.tools.mcp.steps import Asking, Done, Failed, Step

_PAUSE = 0.25


async def call(
    peer: Peer, name: str, arguments: dict[str, Any], context: InnerContext
) -> Illustrated | Suspend:
    step: Step = Asking()
    if context.resumed:
        step = msgspec.convert(context.resumed.state, Asking)
        try:
            step = await _answered(step, context.resumed.answer)
        except ValueError as fault:
            return _question(peer, step, f"That answer can't be used: {fault}.\n\n")
    while isinstance(step, Asking):
        if step.forms:
            return _question(peer, step)
        if step.request_state and not step.responses:
            await asyncio.sleep(_PAUSE)  # The server only wants to be asked again.
        step = await _next(peer, name, arguments, context, step)
    if isinstance(step, Failed):
        raise (OutcomeUnknownError if step.may_have_run else ToolError)(step.message)
    return Illustrated(step.text, step.images)


def _question(peer: Peer, step: Asking, preface: str = "") -> Suspend:
    form = next(iter(step.forms.values()))
    return Suspend(
        Question(step.until, preface + form.text(), peer.name, form.schema), msgspec.to_builtins(step)
    )


async def _answered(step: Asking, answer: Any) -> Asking:
    if not (answer or step.held):
        raise ToolError("The user did not answer the server's question in time.")
    (key, form), *others = step.forms.items()
    response = await form.response_to(answer["data"]) if answer else held.CANCEL
    return replace(step, forms=dict(others), responses=step.responses | {key: response})


async def _next(
    peer: Peer, name: str, arguments: dict[str, Any], context: InnerContext, step: Asking
) -> Step:
    if not step.held:
        holder = held.Holder(peer.shared, context.run_id, peer.timeout)
        return await holder.first_step(partial(_send, peer, name, arguments, context, step))
    try:
        return await held.next_step(peer.shared.store, step, peer.timeout)
    except StoreDownError as error:
        return Failed(str(error), may_have_run=True)


async def _send(
    peer: Peer, name: str, arguments: dict[str, Any], context: InnerContext, step: Asking, ask: held.Ask
) -> Step:
    async def report(progress: float, total: float | None, message: str | None) -> None:
        if context.progress:
            await context.progress(progress, total, message and peer.scrub(message))

    async def put_to_user(params: types.ElicitRequestFormParams) -> types.ElicitResult:
        return types.ElicitResult.model_validate(await ask(_form(peer, params)))

    async def request(client: ClientSession) -> types.CallToolResult | types.InputRequiredResult:
        return await client.call_tool(
            name,
            arguments,
            progress_callback=report,
            input_responses={key: types.ElicitResult(**each) for key, each in step.responses.items()} or None,
            request_state=step.request_state,
            allow_input_required=True,
        )

    try:
        return _step_of(peer, await peer.send(request, put_to_user, context))
    except NotConnectedError:
        raise
    except ToolError as error:
        return Failed(str(error), isinstance(error, OutcomeUnknownError))


def _step_of(peer: Peer, result: types.CallToolResult | types.InputRequiredResult) -> Step:
    if isinstance(result, types.CallToolResult):
        text, images = results.flatten(result)
        text = peer.scrub(text)
        return (
            Failed(text or "The tool failed, and gave no reason.") if result.is_error else Done(text, images)
        )
    forms = {}
    for key, request in (result.input_requests or {}).items():
        if not isinstance(request.params, types.ElicitRequestFormParams):
            return Failed(f"The MCP server {peer.name} wants a kind of input that the gateway doesn't offer.")
        forms[key] = _form(peer, request.params)
    if not (forms or result.request_state):
        return Failed(f"The MCP server {peer.name} wants input, but doesn't say what.")
    until = time.time() + peer.shared.settings.approvals.expires
    return Asking(forms, until=until, request_state=result.request_state)


def _form(peer: Peer, params: types.ElicitRequestFormParams) -> Form:
    written = msgspec.json.encode(Form(params.message, params.requested_schema)).decode()
    return msgspec.json.decode(peer.scrub(written), type=Form)
