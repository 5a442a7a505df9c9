"""The routes that call a model: chat, Messages and embeddings. Responses has a package of its own."""

from secrets import token_hex

from litestar.types import Receive, Scope, Send
from msgspec.structs import replace

from wispgate.agents.hooks import apply_before_request, hook_context_for
from wispgate.api.http.auth import CALLERS, model_route
from wispgate.api.http.errors import send_json
from wispgate.api.inference.dispatch import ModelRequest, Relay
from wispgate.api.runs.routes import render_run
from wispgate.runs.replies import ReplyProjection
from wispgate.wire import json
from wispgate.wire.client_api import ClientApi, client_api_for
from wispgate.wire.embeddings import EmbeddingsRequest


@model_route(["/v1/chat/completions", "/chat/completions"], opt=CALLERS, copy_scope=False)
async def chat_completions(scope: Scope, receive: Receive, send: Send) -> None:
    await _serve(scope, receive, client_api_for("chat"))


@model_route(["/v1/messages", "/messages"], opt=CALLERS, copy_scope=False)
async def messages(scope: Scope, receive: Receive, send: Send) -> None:
    await _serve(scope, receive, client_api_for("messages"))


@model_route(["/v1/messages/count_tokens", "/messages/count_tokens"], opt=CALLERS, copy_scope=False)
async def count_tokens(scope: Scope, receive: Receive, send: Send) -> None:
    """Count a request's tokens, with the server tools that it would be offered."""
    model_request = await ModelRequest.read(scope, receive, client_api_for("messages").request_type)
    context = model_request.context
    services = model_request.services
    request = model_request.to_run_request()
    context.add_headers(await services.ledger.count_request(context.caller))
    tools = tuple(tool.spec for tool in await services.catalogue.granted(context.caller))
    agent = services.agents.get(request.prompt.model)
    conversation = [*(await agent.instructions(context.caller) if agent else ()), *request.messages]
    prompt = replace(model_request.resolve_agent(request.prompt), messages=conversation, server_tools=tools)
    prompt = await apply_before_request(services.hooks, prompt, hook_context_for(context.caller, None))
    await send_json(context, json.encode(await services.models.count_tokens(context.caller, prompt)))


@model_route(["/v1/embeddings", "/embeddings"], opt=CALLERS, copy_scope=False)
async def embeddings(scope: Scope, receive: Receive, send: Send) -> None:
    model_request = await ModelRequest.read(scope, receive, EmbeddingsRequest)
    await Relay(model_request.context, model_request.request.prompt).serve(receive)


async def _serve(scope: Scope, receive: Receive, api: ClientApi) -> None:
    """Relay the request, or start a run and send its reply. A background run may be answered at once."""
    model_request = await ModelRequest.read(scope, receive, api.request_type)
    context = model_request.context
    prompt = model_request.request.prompt
    if not model_request.needs_run():
        return await Relay(context, prompt).serve(receive)
    cursor = await model_request.start_run(model_request.to_run_request())
    is_background = model_request.request.background
    if is_background and (not prompt.stream or "respond-async" in context.header(b"prefer")):
        runs = model_request.services.runs
        run = await runs.get(context.caller, cursor.run_id)
        return await send_json(context, json.encode(await render_run(runs, context.caller, run)), 202)
    writer = api.writer_type(token_hex(12), prompt)
    return await model_request.send_reply(cursor, ReplyProjection(prompt), writer, receive)


ROUTES = [chat_completions, messages, count_tokens, embeddings]
