"""The routes that call a model: chat, Messages and embeddings. Responses has a package of its own."""

from secrets import token_hex

from litestar.types import Receive, Scope, Send
from msgspec.structs import replace

from wispgate.agents.hooks import context_of
from wispgate.agents.hooks_on_request import through_hooks
from wispgate.api.http.auth import CALLERS, model_route
from wispgate.api.http.errors import send_json
from wispgate.api.inference.dispatch import ModelRequest, Relay
from wispgate.api.runs.routes import render_run
from wispgate.providers import counting
from wispgate.runs.replies import ReplyProjection
from wispgate.wire import json
from wispgate.wire.codec import Codec, codec_of
from wispgate.wire.embeddings import EmbeddingsRequest


@model_route(["/v1/chat/completions", "/chat/completions"], opt=CALLERS, copy_scope=False)
async def chat_completions(scope: Scope, receive: Receive, send: Send) -> None:
    await _serve(scope, receive, codec_of("chat"))


@model_route(["/v1/messages", "/messages"], opt=CALLERS, copy_scope=False)
async def messages(scope: Scope, receive: Receive, send: Send) -> None:
    await _serve(scope, receive, codec_of("messages"))


@model_route(["/v1/messages/count_tokens", "/messages/count_tokens"], opt=CALLERS, copy_scope=False)
async def count_tokens(scope: Scope, receive: Receive, send: Send) -> None:
    """Count a request's tokens, with the server tools that it would be offered."""
    model_request = await ModelRequest.read(scope, receive, codec_of("messages").request)
    visit = model_request.visit
    gateway = visit.gateway
    request = model_request.to_run_request()
    visit.add_headers(await gateway.models.means.ledger.count_request(visit.caller))
    tools = tuple(tool.spec for tool in await gateway.catalogue.granted(visit.caller))
    agent = gateway.agents.get(request.prompt.model)
    conversation = [*(await agent.instructions(visit.caller) if agent else ()), *request.messages]
    prompt = replace(model_request.resolve_agent(request.prompt), messages=conversation, server_tools=tools)
    prompt = await through_hooks(gateway.hooks, prompt, context_of(visit.caller, None))
    await send_json(visit, json.encode(await counting.count_tokens(gateway.models, visit.caller, prompt)))


@model_route(["/v1/embeddings", "/embeddings"], opt=CALLERS, copy_scope=False)
async def embeddings(scope: Scope, receive: Receive, send: Send) -> None:
    model_request = await ModelRequest.read(scope, receive, EmbeddingsRequest)
    await Relay(model_request.visit, model_request.request.prompt).serve(receive)


async def _serve(scope: Scope, receive: Receive, codec: Codec) -> None:
    """Relay the request, or start a run and send its reply. A background run may be answered at once."""
    model_request = await ModelRequest.read(scope, receive, codec.request)
    visit = model_request.visit
    prompt = model_request.request.prompt
    if not model_request.needs_run():
        return await Relay(visit, prompt).serve(receive)
    cursor = await model_request.start_run(model_request.to_run_request())
    if model_request.request.background and (not prompt.stream or "respond-async" in visit.header(b"prefer")):
        runs = visit.gateway.runs
        run = await runs.get(visit.caller, cursor.run_id)
        return await send_json(visit, json.encode(await render_run(runs, visit.caller, run)), 202)
    writer = codec.writer(token_hex(12), prompt)
    return await model_request.send_reply(cursor, ReplyProjection(prompt), writer, receive)


ROUTES = [chat_completions, messages, count_tokens, embeddings]
