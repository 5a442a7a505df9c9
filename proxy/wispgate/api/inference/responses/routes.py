"""The routes that create, read, cancel and delete responses."""

from typing import Annotated, Any

from litestar import MediaType, delete, get, post
from litestar.params import FromPath, FromQuery, QueryParameter
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send
from msgspec.structs import replace

from wispgate.api.http.auth import CALLERS, model_route
from wispgate.api.http.bodies import read_body
from wispgate.api.http.context import Context
from wispgate.api.http.errors import send_json
from wispgate.api.inference.dispatch import ModelRequest, Relay
from wispgate.api.inference.responses.stored import ItemProjection, StoredResponse
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, bad_request, not_found
from wispgate.core.messages import Block, Prompt
from wispgate.core.tool_filter import GATEWAY_LABEL
from wispgate.runs.intake.request import RunRequest
from wispgate.runs.replies import StoredReply
from wispgate.runs.service import Runs
from wispgate.tools.catalogue import Catalogue
from wispgate.wire.responses import tools
from wispgate.wire.responses.client_request import ResponsesRequest

_RESPONSE_PATHS = ["/v1/responses/{response_id:str}", "/responses/{response_id:str}"]


@model_route(["/v1/responses", "/responses"], opt=CALLERS, copy_scope=False)
async def create_response(scope: Scope, receive: Receive, send: Send) -> None:
    model_request = await ModelRequest.read(scope, receive, ResponsesRequest)
    context = model_request.context
    services = model_request.services
    parsed = model_request.request
    assert isinstance(parsed, ResponsesRequest)
    previous = None
    if previous_id := parsed.prompt.gateway_fields["previous_response_id"]:
        previous = await StoredResponse.get(context, previous_id)
        if previous.reply.run.owner != context.caller.owner:
            raise not_found("response", previous_id)
        # Unlike those in `tools`, the tools that input items bring in stay declared.
        parsed.inherit_tools(tools.list_declared({"input": previous.prompt.fields.get("input")}))
        model_request.find_stubs()
    if not model_request.needs_run():
        return await Relay(context, parsed.prompt).serve(receive)

    request = model_request.to_run_request()
    prompt = await _resolve_servers(
        services.catalogue, context.caller, request.prompt, parsed.has_listed_tools
    )
    request = replace(request, prompt=prompt)
    if request.background:
        # Its client asks later, so it never counts as gone.
        request = replace(request, hold_until=context.arrived + services.settings.runs.retention)
    if previous:
        request = await _continue_from(services.runs, previous, request)
    cursor = await model_request.start_run(request)

    run = await services.runs.get(context.caller, cursor.run_id)
    response = StoredResponse(context, StoredReply(run, cursor.start))
    if request.background and request.prompt.stream:
        return await response.send_events(receive, starting_after=-1)
    if request.background:
        return await send_json(context, await response.to_json())
    projection = ItemProjection(request.prompt, services.catalogue)
    return await model_request.send_reply(cursor, projection, response.writer(request.prompt), receive)


@get(_RESPONSE_PATHS, opt=CALLERS, also={200: "text/event-stream"})
async def show_response(
    context: Context,
    response_id: FromPath[str],
    stream: FromQuery[bool] = False,
    starting_after: Annotated[int, QueryParameter(ge=-1)] = -1,
) -> ASGIApp:
    """With `stream`, a background response's events, from the start or after the one of that number."""
    response = await StoredResponse.get(context, response_id)
    if not stream:
        return ASGIResponse(body=await response.to_json(), media_type=MediaType.JSON)
    if not response.reply.request.background:
        message = "Only a response that was created with `background` can be streamed again."
        raise bad_request(message, "stream")

    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        await read_body(context, receive, 0, "since a GET has no body")
        await response.send_events(receive, starting_after)

    return respond


@post([f"{path}/cancel" for path in _RESPONSE_PATHS], opt=CALLERS, status_code=200)
async def cancel_response(context: Context, response_id: FromPath[str]) -> ASGIApp:
    """Cancels its run, unless the response has ended."""
    reply = (await StoredResponse.get(context, response_id)).reply
    if not (reply.run.ended or reply.run.has_handed_over(reply.start)):
        reply = StoredReply(await context.services.runs.cancel(context.caller, reply.run), reply.start)
    return ASGIResponse(body=await StoredResponse(context, reply).to_json(), media_type=MediaType.JSON)


@delete(_RESPONSE_PATHS, opt=CALLERS, status_code=200)
async def delete_response(context: Context, response_id: FromPath[str]) -> dict[str, Any]:
    response = await StoredResponse.get(context, response_id)
    await response.delete()
    return {"id": response_id, "object": "response", "deleted": True}


async def _continue_from(runs: Runs, previous: StoredResponse, request: RunRequest) -> RunRequest:
    """Give the request the previous response's conversation, and the items of it that declare tools."""
    run = previous.reply.run
    is_answer = any(message.role == "tool" for message in request.messages)
    if run.status == "running" and not is_answer:
        raise GatewayError(409, "response_in_progress", f"The response {previous.id} has not ended yet.")
    if not is_answer and previous.reply.was_answered:
        message = f"The calls of {previous.id} were answered. Go on from the response that followed."
        raise GatewayError(409, "response_superseded", message)
    prompt = request.prompt
    if declarations := previous.prompt.fields.get("input"):
        fields = prompt.fields | {"input": [*declarations, *prompt.fields.get("input", ())]}
        prompt = replace(prompt, fields=fields)
    return await runs.with_history_of(run, replace(request, prompt=prompt))


async def _resolve_servers(catalogue: Catalogue, caller: Caller, prompt: Prompt, has_listed: bool) -> Prompt:
    """Check the servers that `mcp` tools name, and list their tools unless the client has the list."""
    known = catalogue.server_names(caller)
    labels = [tool_filter.label for tool_filter in prompt.tool_filters]
    for label in labels:
        if label not in known:
            message = f"There is no server {label[:100]!r} for this credential, and a request can't add one."
            raise bad_request(f"{message} It may use: {', '.join(known) or 'none'}.", "tools")
        if labels.count(label) > 1:
            raise bad_request(f"The server {label!r} is among `tools` twice.", "tools")
    match prompt.fields.get("tool_choice"):
        case {"type": "mcp", "server_label": str(label), "name": str(name)}:
            choice = {"type": "function", "name": name if label == GATEWAY_LABEL else f"{label}__{name}"}
            prompt.fields["tool_choice"] = choice
        case {"type": "mcp"}:
            prompt.fields["tool_choice"] = "required"
    if has_listed or not labels:
        return prompt
    listings: dict[str, list[Block]] = {label: [] for label in labels}
    for tool in await catalogue.offered(caller, prompt.tool_filters):
        label, name = catalogue.split_name(tool.spec.name)
        entry = {"name": name, "description": tool.spec.description, "input_schema": tool.spec.parameters}
        listings[label].append(entry | {"annotations": {"readOnlyHint": tool.tier == "read"}})
    opening = (
        {"type": "mcp_list_tools", "server_label": label, "tools": tools} for label, tools in listings.items()
    )
    return replace(prompt, opening_items=tuple(opening))


ROUTES = [create_response, show_response, cancel_response, delete_response]
