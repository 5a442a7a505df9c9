"""The route `/mcp`, and the operator's view of the MCP servers that the gateway itself uses."""

import asyncio
import importlib
from typing import Any

from litestar import get
from litestar.params import FromPath, FromQuery
from litestar.types import Receive, Scope, Send
from msgspec import Struct

from wispgate.api.http.auth import CALLERS, OPERATOR, model_route
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import Context, context_for
from wispgate.core.errors import not_found
from wispgate.tools.source import ToolServer

_QUICK_TIMEOUT = 2


class DefinitionHashes(Struct, forbid_unknown_fields=True):
    hashes: list[str]


_endpoint: Any = None


@model_route("/mcp", opt=CALLERS, copy_scope=False)
async def serve_mcp(scope: Scope, receive: Receive, send: Send) -> None:
    global _endpoint
    # The SDK takes a second to import, so it waits for the first such request, and loads off the loop.
    _endpoint = _endpoint or await asyncio.to_thread(importlib.import_module, "wispgate.api.mcp.server")
    await _endpoint.serve(context_for(scope), scope, receive)


@get("/admin/mcp", opt=OPERATOR)
async def list_servers(context: Context, quick: FromQuery[bool] = False) -> dict[str, Any]:
    """Asks each server for its tools afresh. With `quick`, one that is slow is reported as `connecting`."""
    timeout = _QUICK_TIMEOUT if quick else None
    servers = context.services.catalogue.servers.values()
    return {"data": await asyncio.gather(*(server.describe(timeout) for server in servers))}


@post_json("/admin/mcp/{name:str}/accept", DefinitionHashes, OPERATOR)
async def accept_changes(
    context: Context, name: FromPath[str], payload: Body[DefinitionHashes]
) -> dict[str, Any]:
    """Trusts the new or changed definitions that have these hashes, if the server still serves them."""
    return {"accepted": await _get_server(context, name).decide(payload.hashes, context.caller, accept=True)}


@post_json("/admin/mcp/{name:str}/dismiss", DefinitionHashes, OPERATOR)
async def dismiss_changes(
    context: Context, name: FromPath[str], payload: Body[DefinitionHashes]
) -> dict[str, Any]:
    """Forgets the definitions that have these hashes, which were never accepted and are no longer served."""
    dismissed = await _get_server(context, name).decide(payload.hashes, context.caller, accept=False)
    return {"dismissed": dismissed}


def _get_server(context: Context, name: str) -> ToolServer:
    if not (server := context.services.catalogue.servers.get(name)):
        raise not_found("server", name)
    return server


ROUTES = [serve_mcp, list_servers, accept_changes, dismiss_changes]
