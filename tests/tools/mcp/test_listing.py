"""Lists of tools as servers in the field send them: odd cursors, tools for a UI, and older schemas."""

from contextlib import ExitStack

from starlette.responses import JSONResponse

from tests.support.mcp_server import McpServer, tool
from tests.support.one_call import use
from wispgate.core.ids import digest

OLD_SCHEMA = {
    "$id": "https://example.com/save",
    "type": "object",
    "properties": {"note": {"type": "string", "nullable": True}},
}


def report(gateway):
    return {each["name"]: each for each in gateway.get("/admin/mcp").json()["data"]}


def names(listed):
    return [each["name"] for each in listed]


def always_listing(server, page):
    """Makes the server answer each `tools/list` alike. Returns a list that collects their cursors."""
    cursors = []

    async def intercept(request):
        if b"tools/list" not in await request.body():
            return None
        asked = await request.json()
        cursors.append(asked.get("params", {}).get("cursor"))
        result = page | {"ttlMs": 60_000, "cacheScope": "public"}
        return JSONResponse({"jsonrpc": "2.0", "id": asked["id"], "result": result})

    server.intercept = intercept
    return cursors


def test_an_empty_cursor_ends_a_list_unless_it_leads_to_more_tools(own_gateway):
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(McpServer(legacy=name == "old")) for name in ("old", "new", "paged")
        }
        page = {"tools": [tool("a"), tool("b")], "nextCursor": ""}
        old_cursors = always_listing(servers["old"], page)
        always_listing(servers["new"], page)
        servers["paged"].definitions = page["tools"]
        servers["paged"].page_size = 1
        found = report(own_gateway(mcp_servers={name: {"url": each.url} for name, each in servers.items()}))
    for name in servers:
        assert names(found[name]["tools"]) == [f"{name}__a", f"{name}__b"], found[name]
    assert set(old_cursors) == {None}


def test_a_tool_for_the_servers_own_ui_is_neither_offered_nor_run(own_gateway, provider):
    visible = {
        "both": {"ui": {"visibility": ["model", "app"]}},
        "unsaid": {"ui": {"resourceUri": "ui://a"}},
        "newer": {"ui": {"visibility": ["model"]}, "openai/visibility": "private"},
    }
    hidden = {
        "app": {"ui": {"visibility": ["app"]}},
        "nobody": {"ui": {"visibility": []}},
        "private": {"openai/visibility": "private"},
    }
    with McpServer() as server:
        server.definitions = [tool(name) | {"_meta": meta} for name, meta in (visible | hidden).items()]
        gateway = own_gateway(mcp_servers={"s": {"url": server.url}})
        assert names(report(gateway)["s"]["withheld"]) == [f"s__{name}" for name in hidden]
        told = use(gateway, provider, gateway.key(tools=["s__*"], policy="open"), "s__app")
    assert {each["function"]["name"] for each in provider.last["tools"]} == {f"s__{name}" for name in visible}
    assert "not for models" in told and server.calls == []


def test_a_schema_in_an_older_dialect_is_applied_as_meant_and_pinned_as_sent(own_gateway, provider):
    with McpServer() as server:
        server.definitions = [
            tool("save", "Saves.", OLD_SCHEMA) | {"_meta": {"ui": {"visibility": ["model"]}}}
        ]
        gateway = own_gateway(mcp_servers={"s": {"url": server.url}})
        assert report(gateway)["s"]["state"] == "ready"
        key = gateway.key(tools=["s__*"], policy="open")
        assert use(gateway, provider, key, "s__save", {"note": None}) == '{"note": null}'
        assert "is not of type" in use(gateway, provider, key, "s__save", {"note": 1})
        [stub] = gateway.get("/v1/tools", key).json()["data"]
    assert stub["parameters"] == {"type": "object", "properties": {"note": {"type": ["string", "null"]}}}
    # Stored pins hold this hash, so a translated schema in its place would make them all look changed.
    [pinned] = (each for each in gateway.audit() if each["type"] == "mcp_tool_pinned")
    as_sent = {"name": "save", "description": "Saves.", "parameters": OLD_SCHEMA, "hints": {}}
    assert pinned["hash"] == digest(as_sent)
