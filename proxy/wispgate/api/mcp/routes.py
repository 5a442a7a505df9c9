"""The route `/mcp`, and the operator's view of the MCP servers that the gateway itself uses."""

import asyncio
import importlib
from typing import TYPE_CHECKING, Any

from litestar import get
from litestar.params import FromPath, FromQuery
from litestar.types import Receive, Scope, Send
from msgspec import Struct

from wispgate.api.http.auth import CALLERS, OPERATOR, model_route
from wispgate.api.http.bodies import Body, post_json
from wispgate.api.http.context import TheVisit, visit_of
from wispgate.core.errors import not_found

if TYPE_CHECKING:
    from wispgate.tools.mcp.server import Server

_QUICK_TIMEOUT = 2


class DefinitionHashes(Struct, forbid_unknown_fields=True):
    hashes: list[str]


_endpoint: Any = None


@model_route("/mcp", opt=CALLERS, copy_scope=False)
async def serve_mcp(scope: Scope, receive: Receive, send: Send) -> None:
    global _endpoint
    # The SDK takes a second to import, so it waits for the first such request, and loads off the loop.
    _endpoint = _endpoint or await asyncio.to_thread(importlib.import_module, "wispgate.api.mcp.server")
    await _endpoint.serve(visit_of(scope), scope, receive)


@get("/admin/mcp", opt=OPERATOR)
async def list_servers(visit: TheVisit, quick: FromQuery[bool] = False) -> dict[str, Any]:
    """Asks each server for its tools afresh. With `quick`, one that is slow is reported as `connecting`."""
    timeout = _QUICK_TIMEOUT if quick else None
    servers = visit.gateway.catalogue.servers.values()
    return {"data": await asyncio.gather(*(server.describe(timeout) for server in servers))}


@post_json("/admin/mcp/{name:str}/accept", DefinitionHashes, OPERATOR)
async def accept_changes(
    visit: TheVisit, name: FromPath[str], wanted: Body[DefinitionHashes]
) -> dict[str, Any]:
    """Trusts the new or changed definitions that have these hashes, if the server still serves them."""
    return {"accepted": await _get_server(visit, name).decide(wanted.hashes, visit.caller, accept=True)}


@post_json("/admin/mcp/{name:str}/dismiss", DefinitionHashes, OPERATOR)
async def dismiss_changes(
    visit: TheVisit, name: FromPath[str], wanted: Body[DefinitionHashes]
) -> dict[str, Any]:
    """Forgets the definitions that have these hashes, which were never accepted and are no longer served."""
    return {"dismissed": await _get_server(visit, name).decide(wanted.hashes, visit.caller, accept=False)}


def _get_server(visit: TheVisit, name: str) -> "Server":
    if not (server := visit.gateway.catalogue.servers.get(name)):
        raise not_found("server", name)
    return server


ROUTES = [serve_mcp, list_servers, accept_changes, dismiss_changes]
