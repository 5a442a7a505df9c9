import json

import httpx
import pytest

from tests.support.mcp_server import McpServer, tool
from tests.support.providers.provider import calls
from tests.system.manual.pages import runs
from tests.system.manual.terminal import Terminal


@pytest.fixture
def server():
    with McpServer() as server:
        server.definitions = [tool(name) for name in ("read_file", "search", "delete")]
        yield server


@pytest.fixture
def broker(own_gateway, server):
    return own_gateway(mcp_servers={name: {"url": server.url} for name in ("files", "notes")})


def accepted(broker):
    return [record["function"] for record in broker.audit(type="mcp_tool_accepted")]


@runs("mcp.md", listing="wispgate mcp list", accept="wispgate mcp accept")
def test_listing_granting_and_accepting(broker, server, listing, accept):
    terminal = Terminal(broker.directory)
    listed, key = terminal.run(listing)
    assert "read_file" in listed
    assert len(broker.get("/v1/tools", key.strip()).json()["data"]) == 6
    server.definitions[0] = tool("read_file", "Reads more.")
    [differences] = terminal.run(accept, typed="y\n")
    assert "Reads more." in differences
    assert accepted(broker) == ["files__read_file"]


@runs("cli.md", example="wispgate mcp reseal")
def test_the_commands(broker, server, example):
    broker.get("/v1/tools", broker.key(tools=["*"])).raise_for_status()
    server.definitions[0] = tool("read_file", "Reads more.")
    # tests/system/interop/test_oauth_commands.py signs in, at a real authorization server.
    listed, *_ = Terminal(broker.directory).run(example.without("wispgate mcp login"), typed="y\n")
    assert "notes" in listed
    assert accepted(broker) == ["files__read_file"]


@runs("client-apis.md", example='"server_label"')
def test_a_response_names_a_servers_tools(broker, provider, example):
    provider.will(calls("notes__search"))
    key = broker.key(tools=["*"], user_id="ada", policy="open")
    response = broker.post("/v1/responses", key, model="chat", input="Hi", tools=[json.loads(example.text)])
    assert {each["function"]["name"] for each in provider.last["tools"]} == {"notes__search", "notes__delete"}
    assert response.json()["output"][-1]["type"] == "mcp_approval_request"


@runs("mcp.md", example='"mcpServers"')
def test_a_clients_entry_reaches_the_gateway(starter, example):
    example = example.filled(
        {"https://gateway.example.com": starter.url, "sk-...": starter.key(tools=["add_*"])}
    )
    [entry] = json.loads(example.text)["mcpServers"].values()
    headers = entry["headers"] | {"accept": "application/json, text/event-stream"}
    listed = httpx.post(
        entry["url"], headers=headers, json={"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, timeout=60
    )
    assert '"name":"add_task"' in listed.raise_for_status().text
