"""The routes that call a model: chat, Messages and embeddings. Responses has a package of its own."""

from secrets import token_hex

from litestar.types import Receive, Scope, Send
from msgspec.structs import replace

from wispgate.agents.hooks import context_of
from wispgate.agents.hooks_on_request import through_hooks
from wispgate.api.http.auth import CALLERS, model_route
from wispgate.api.http.errors import send_json
from wispgate.api.inference.dispatch import Asking
from wispgate.api.inference.relay import Relay
from wispgate.api.runs.routes import shown
from wispgate.providers import counting
from wispgate.runs.journal.reader import run_for
from wispgate.runs.replies.projection import Telling
from wispgate.wire import json
from wispgate.wire.codec import Codec, codec_of
from wispgate.wire.embeddings import EmbeddingsRequest


@model_route(["/v1/chat/completions", "/chat/completions"], opt=CALLERS, copy_scope=False)
async def chat_completions(scope: Scope, receive: Receive, send: Send) -> None:
    await _answer(scope, receive, codec_of("chat"))


@model_route(["/v1/messages", "/messages"], opt=CALLERS, copy_scope=False)
async def messages(scope: Scope, receive: Receive, send: Send) -> None:
    await _answer(scope, receive, codec_of("messages"))


@model_route(["/v1/messages/count_tokens", "/messages/count_tokens"], opt=CALLERS, copy_scope=False)
async def count_tokens(scope: Scope, receive: Receive, send: Send) -> None:
    """With the server tools that the request would be offered."""
    asking = await Asking.read(scope, receive, codec_of("messages").request)
    visit, gateway, request = asking.visit, asking.visit.gateway, asking.for_run()
    visit.add_headers(await gateway.models.means.ledger.count_request(visit.caller))
    tools = tuple(tool.spec for tool in await gateway.catalogue.granted(visit.caller))
    agent = gateway.agents.get(request.prompt.model)
    told = [*(await agent.instructions(visit.caller) if agent else ()), *request.messages]
    prompt = replace(asking.for_model(request.prompt), messages=told, server_tools=tools)
    prompt = await through_hooks(gateway.hooks, prompt, context_of(visit.caller, None))
    await send_json(visit, json.encode(await counting.count_tokens(gateway.models, visit.caller, prompt)))


@model_route(["/v1/embeddings", "/embeddings"], opt=CALLERS, copy_scope=False)
async def embeddings(scope: Scope, receive: Receive, send: Send) -> None:
    asking = await Asking.read(scope, receive, EmbeddingsRequest)
    await Relay(asking.visit, asking.request.prompt).serve(receive)


async def _answer(scope: Scope, receive: Receive, codec: Codec) -> None:
    asking = await Asking.read(scope, receive, codec.request)
    visit, prompt = asking.visit, asking.request.prompt
    if not asking.is_run():
        return await Relay(visit, prompt).serve(receive)
    place = await asking.admit(asking.for_run())
    if asking.request.background and (not prompt.stream or "respond-async" in visit.header(b"prefer")):
        run = await run_for(visit.gateway.store, visit.caller, place.run_id)
        return await send_json(visit, json.encode(await shown(visit, run)), 202)
    return await asking.reply(
        place, Telling(prompt, visit.links), codec.writer(token_hex(12), prompt), receive
    )


ROUTES = [chat_completions, messages, count_tokens, embeddings]
