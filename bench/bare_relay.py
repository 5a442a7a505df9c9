"""Moves bytes with Wispgate's server and provider client: `python -m bench.bare_relay PORT URL`."""

import asyncio
import gc
import sys

import uvicorn
from litestar import Litestar, asgi
from litestar.types import Receive, Scope, Send

from wispgate.net.clients import HttpClients
from wispgate.net.pool import HttpExchange

_SILENCE = 120
_clients = HttpClients()


@asgi("/v1/chat/completions", copy_scope=False)
async def relay(scope: Scope, receive: Receive, send: Send) -> None:
    pieces = [await receive()]
    while pieces[-1].get("more_body"):
        pieces.append(await receive())
    # As in the gateway, a client that leaves ends the provider's work.
    answer = asyncio.create_task(_answer(b"".join(each["body"] for each in pieces), send))
    leaving = asyncio.create_task(receive())
    leaving.add_done_callback(lambda _: answer.cancel())
    await answer


async def _answer(body: bytes, send: Send) -> None:
    exchange, provider = HttpExchange(_SILENCE), _clients.providers.post_endpoint(sys.argv[2], _SILENCE)
    try:
        head = await exchange.send(provider, {"content-type": "application/json"}, body)
        headers = [each for each in head.raw_headers if each[0].lower().startswith(b"content-")]
        await send({"type": "http.response.start", "status": head.code, "headers": headers})
        while piece := await exchange.read():
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})
    finally:
        exchange.close()


if __name__ == "__main__":
    app = Litestar([relay], logging_config=None, openapi_config=None)
    gc.freeze()
    gc.set_threshold(20_000)
    uvicorn.run(app, port=int(sys.argv[1]), ws="none", proxy_headers=False, log_level="warning", backlog=2048)
