"""Uses a gateway so that it stores some of everything, and keeps that: `python -m tests.formats.sample NAME`.

A sample stands for what users already have on disk, so it is never written twice.
"""

import json
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.formats import dumps
from tests.oauth.test_openrouter import OpenRouter, sign_in
from tests.support.clients import chat, in_background
from tests.support.gateway import MASTER_KEY, Gateway
from tests.support.mcp_server import McpServer, tool
from tests.support.providers.provider import calls, turn
from tests.support.redis_server import RedisServer

FOLDER = Path(__file__).with_name("samples")
CHANGED = "Now it digs."
"""What the MCP tool `rake` has said of itself since it was pinned."""
_FOR_EVER = "36500d"
_OK = turn("Done.")
_TOOLS = """
def add_task(args, context):
    with open("added", "a") as file:
        file.write(args["title"])
    return {"id": 7301}
"""


def mcp_server(rake):
    server = McpServer(legacy=True)
    schema = {"type": "object", "properties": {"row": {"type": "integer"}}}
    server.definitions = [tool("hoe", "Häckelt.", schema, readOnlyHint=False), tool("rake", rake)]
    return server


def gateway_in(directory, store, provider_url, router_url, mcp_url):
    (directory / "tasks.py").write_text(_TOOLS)
    model = {"model": "real", "price": {"input": 2, "output": 10}}
    parameters = {"type": "object", "properties": {"title": {"type": "string"}}}
    config = {
        "public_url": "https://gateway.example.com",
        "approvals": {"expires": _FOR_EVER, "hold": 0.1},
        "audit": {"retention": _FOR_EVER},
        "runs": {"retention": _FOR_EVER},
        "limits": {"token_ttl": _FOR_EVER},
        "models": {
            "chat": model | {"base_url": f"{provider_url}/v1"},
            "own": model | {"base_url": f"{router_url}/api/v1", "provider": "openrouter", "auth": "oauth"},
        },
        "tools": {
            "add_task": {"tier": "write", "python": "tasks:add_task", "parameters": parameters},
            "signed": {"tier": "read", "http": {"url": provider_url, "auth": "signed"}},  # For its JWKS.
        },
        "mcp_servers": {"shed": {"url": mcp_url}},
        "agents": {"helper": {"model": "chat", "memory": True, "write_skill": True}},
    }
    return Gateway(directory, config | ({"store": store} if store else {}))


def place_of(gateway):
    return gateway.config.get("store") or gateway.directory / ".wispgate/wispgate.db"


def _use(gateway, provider):
    """Gives what its clients would hold afterwards."""
    tools = ["*", "files", "kv", "plans", "waiting"]
    key = gateway.key(user_id="ada", key_alias="Zoë", tools=tools, max_budget=5, metadata={"team": "ä"})
    blocked, minter = gateway.key(), gateway.key(can_mint=True, origins=["https://app.example.com"])
    gateway.post("/key/block", key=blocked).raise_for_status()
    token = gateway.token(minter, user="bob", ttl=_FOR_EVER, models=["chat"])
    code = sign_in(gateway, provider, chat(gateway, key, "Hi", model="own"))
    gateway.post("/v1/connections/confirm", key, code=code).raise_for_status()

    def approved(name, arguments, **fields):
        provider.will(calls(name, arguments), _OK)
        run_id = in_background(gateway, key, f"Use {name} for my garden.", **fields)
        gateway.run_once(run_id, "waiting")
        gateway.post(f"/v1/approvals/{gateway.pending(key)[0]['id']}", key, approve=True).raise_for_status()
        assert gateway.run_once(run_id, "completed")["tool_calls"][0]["status"] == "executed"

    approved("write_file", {"path": "notes.md", "content": "Sow the 🥕"})
    approved("kv_set", {"key": "bed", "value": "north"})
    approved("create_plan", {"title": "Spring"})
    skill = {"name": "sow", "description": "Sowing", "instructions": "Thinly."}
    approved("write_skill", skill, model="helper")

    provider.will(calls("kv_get", {"key": "bed"}), turn("I looked."), turn("Noted."))
    chat(gateway, key, "Which bed?")
    response = gateway.post("/v1/responses", key, model="chat", input="I like leeks.").json()["id"]

    provider.will(calls("add_task", {"title": "Weed"}), calls("ask_user", {"question": "Which row?"}))
    held = {"key": key, "blocked": blocked, "token": token, "response": response}
    for name in ("awaits_approval", "awaits_answer"):
        held[name] = gateway.run_once(in_background(gateway, key, name), "waiting")["id"]
    return held


def _answers(gateway, held):
    key, runs = held["key"], gateway.get("/v1/runs").json()["data"]
    day = gateway.audit()[0]["timestamp"][:10]
    asked = [
        *((f"/v1/runs/{run['id']}", key) for run in runs),
        *((path, key) for path in ("/v1/runs", "/v1/approvals", "/v1/connections", "/v1/audit")),
        (f"/v1/responses/{held['response']}", key),
        ("/v1/memory?agent=helper", key),
        ("/v1/memory/skills?agent=helper", key),
        ("/key/list?return_full_object=true", MASTER_KEY),
        (f"/admin/usage?start={day}&end={day}&group_by=key,user,model", MASTER_KEY),
        (f"/admin/usage?month={day[:7]}&group_by=key", MASTER_KEY),
        ("/admin/mcp", MASTER_KEY),
        ("/admin/audit?limit=1000", MASTER_KEY),
        ("/.well-known/jwks.json", MASTER_KEY),
    ]
    return [[path, who, gateway.get(path, who).raise_for_status().json()] for path, who in asked]


def _take(directory, store):
    directory.mkdir()
    with (
        closing(OpenRouter()) as fake,
        mcp_server("It rakes.") as shed,
        gateway_in(directory, store, fake.url, fake.url, shed.url) as gateway,
    ):
        held = _use(gateway, fake) | {"router_url": fake.url}
        shed.definitions[1]["description"] = CHANGED
        assert gateway.get("/admin/mcp").json()["data"][0]["changes"]
        gateway.stop()  # So that all that it puts off is stored.
        answers = _answers(gateway.start(), held)
        gateway.stop()
        return {"held": held, "answers": answers, **dumps.dump(place_of(gateway))}


def _in_lines(sample):
    """A line for each row and answer, for whoever has to find out what no longer opens."""

    def value(each):
        if not isinstance(each, list):
            return json.dumps(each)
        return "[\n" + ",\n".join(map(json.dumps, each)) + "\n]"

    return "{\n" + ",\n".join(f'"{name}": {value(each)}' for name, each in sample.items()) + "\n}\n"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, RedisServer(Path(folder, "server")) as server:
        for kind, url in (("sqlite", None), ("redis", server.url)):
            text = _in_lines(_take(Path(folder, kind), url))
            with (FOLDER / f"{sys.argv[1]}.{kind}.json").open("x") as file:
                file.write(text)
