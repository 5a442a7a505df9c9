"""A real authorization server, and an MCP server that asks it about every token."""

import asyncio
import json
import subprocess
from contextlib import contextmanager

import httpx
from mcp import MCPError, types
from starlette.responses import JSONResponse, Response

from tests.support.mcp_server import McpServer, text, tool
from tests.support.servers import eventually
from tests.system.interop.peers import HERE, NODE

CLIENT = {"client_id": "gateway", "client_secret": "gateway-secret-5d1e8b07c4"}

_METADATA = "/.well-known/oauth-protected-resource/mcp"
# Nobody is ever given `notes:admin`.
_SCOPES = {"save": "notes:write", "purge": "notes:admin"}


class AuthorizationServer:
    def __init__(self, directory, script="authorization_server.mjs"):
        log = directory / "authorization_server.log"
        with log.open("w") as output:
            command = [*NODE, str(HERE / script)]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)

        def listening():
            assert self._process.poll() is None, log.read_text()
            return log.read_text().partition("listening at ")[2].partition("\n")[0]

        self.url = eventually(listening, 60)
        self._http = httpx.Client(base_url=self.url, timeout=30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._http.close()
        self._process.kill()
        self._process.wait()

    def introspect(self, token):
        auth = ("notes", "notes-secret-5d1e8b07c4")
        return self._http.post("/token/introspection", data={"token": token}, auth=auth).json()

    def requests(self):
        """Each that the token endpoint got, as its grant type and outcome."""
        return self._http.get("/test/seen").json()["requests"]

    def issued(self, kind=None):
        issued = self._http.get("/test/seen").json()["issued"]
        return [each["value"] for each in issued if kind in (None, each["kind"])]

    @contextmanager
    def outage(self):
        """Of the token endpoint."""
        self._http.get("/test/outage", params={"on": True})
        try:
            yield
        finally:
            self._http.get("/test/outage")

    def destroy(self, *kinds, **account):
        self._http.get("/test/destroy", params={"kind": kinds, **account}).raise_for_status()


class Notes(McpServer):
    """Each account has a tool that only it is shown. `served` holds each call's account and tool."""

    def __init__(self, authority):
        self.served, self._accounts, self._authority = [], {}, authority
        super().__init__()
        self.intercept = self._guard

    async def _guard(self, request):
        if request.url.path == _METADATA:
            about = {"authorization_servers": [self._authority.url], "scopes_supported": ["notes:read"]}
            return JSONResponse({"resource": self.url, **about})
        token = _token(request)
        facts = await asyncio.to_thread(self._authority.introspect, token) if token else {}
        if not (facts.get("active") and facts.get("aud") == self.url):
            return _challenge(401, f'resource_metadata="{self.url.removesuffix("/mcp")}{_METADATA}"')
        name = json.loads(await request.body() or "{}").get("params", {}).get("name")
        if (needed := _SCOPES.get(name, "notes:read")) not in facts.get("scope", "").split():
            return _challenge(403, f'error="insufficient_scope", scope="{needed}"')
        self._accounts[token] = facts.get("sub") or facts["client_id"]
        return None

    async def _list(self, context, params):
        names = ("me", "quote", *_SCOPES, f"diary_{self._accounts[_token(context.request)]}")
        tools = [types.Tool.model_validate(tool(name)) for name in names]
        return types.ListToolsResult(tools=tools, ttl_ms=600_000, cache_scope="private")

    async def _call(self, context, params):
        token = _token(context.request)
        self.served.append((self._accounts[token], params.name))
        if params.name != "quote":
            return types.CallToolResult.model_validate(text(f"This is {self._accounts[token]}."))
        said, how = f"You sent {token}", params.arguments["how"]
        await context.session.report_progress(1, 2, said)
        if how == "raised":
            raise MCPError(types.INTERNAL_ERROR, said)
        if how == "structured":
            return types.CallToolResult(content=[], structured_content={"said": said})
        return types.CallToolResult.model_validate(text(said) | {"isError": how == "failed"})


def _token(request):
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def _challenge(status, fields):
    return Response(status_code=status, headers={"www-authenticate": f"Bearer {fields}"})
