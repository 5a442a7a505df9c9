"""Examples that are code, or files for the gateway to read."""

import json
from dataclasses import replace

import httpx
import pytest
from ruamel.yaml import YAML

from tests.support.clients import chat, user
from tests.support.fixtures import standard_config
from tests.support.gateway import MASTER_KEY, Gateway
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from tests.system.manual.pages import runs
from tests.system.manual.terminal import Terminal
from tests.system.manual.test_yaml import SECRET

SHOP = "def refund(args, context):\n    return args\n"
TASKS = """
class tasks:
    def delete(owner, id):
        return (owner, id) == ("ada", 1)
"""


@pytest.fixture
def serve(tmp_path, provider, api):
    """A gateway with an example's settings and files, where each model is the fake provider's."""

    def serve(settings, files=None):
        config = standard_config(tmp_path, provider, api)
        for name, text in (files or {}).items():
            (tmp_path / name).write_text(text)
        settings = settings if isinstance(settings, dict) else YAML(typ="safe").load(settings.text)
        models = dict.fromkeys(("chat", *settings.get("models", ())), config["models"]["chat"])
        return Gateway(tmp_path, config | settings | {"models": models})

    return serve


@pytest.fixture
def result_of(provider):
    def result_of(gateway, key, name, arguments, **fields):
        provider.will(calls(name, arguments), turn("Done."))
        assert chat(gateway, key, f"Call {name} with {arguments}", **fields).text == "Done."
        return provider.results()[-1]

    return result_of


@runs("client-apis.md", example="from openai import")
def test_each_sdk_reaches_the_others_model(starter, example):
    names = {"key": starter.key()}
    exec(example.filled({"https://gateway.example.com": starter.url}).text, names)
    assert "Hi" in names["response"].output_text
    assert "Hi" in names["message"].content[0].text


@runs("tools.md", example="def delete_task")
def test_a_handler_knows_its_user(serve, result_of, example):
    tools = {"delete_task": {"tier": "destructive", "python": "mine:delete_task"}}
    with serve({"tools": tools}, {"mine.py": example.text + TASKS}) as gateway:
        ada, bob = (gateway.key(tools=["*"], user_id=name, policy="open") for name in ("ada", "bob"))
        assert result_of(gateway, ada, "delete_task", {"id": 1}) == "Deleted."
        assert "There is no such task." in result_of(gateway, bob, "delete_task", {"id": 1})


@runs("hooks.md", config="hooks:", code="def cap_refunds")
def test_a_hook_caps_and_refuses(serve, result_of, config, code):
    config = replace(config, text=config.text + "tools: {refund: {tier: write, python: 'shop:refund'}}")
    with serve(config, {"guard.py": code.text, "shop.py": SHOP}) as gateway:
        ada, nobody = (gateway.key(tools=["*"], user_id=name, policy="open") for name in ("ada", None))
        assert json.loads(result_of(gateway, ada, "refund", {"amount": 500})) == {"amount": 100}
        assert "need a signed-in user" in result_of(gateway, nobody, "refund", {"amount": 5})


@runs("agents.md", config="handlers:", skill="name: refunds")
def test_a_skill_brings_its_tool(serve, result_of, provider, config, skill):
    config = replace(config, text=config.text + "    skills: [refunds.md]")
    with serve(config, {"refunds.md": skill.text, "shop.py": SHOP}) as gateway:
        key = gateway.key(tools=["*"], user_id="ada", policy="open")
        assert json.loads(result_of(gateway, key, "refund", {"order": 7}, model="support")) == {"order": 7}
    assert "Ask for the order's number first." in provider.last["messages"][0]["content"]


@runs("agents.md", example="class Notes")
def test_a_class_keeps_memories(serve, provider, example):
    agents = {"pal": {"model": "chat", "memory_class": "notes:Notes"}}
    provider.otherwise = turn("Noted.")
    with serve({"agents": agents}, {"notes.py": example.text}) as gateway:
        key = gateway.key(user_id="ada")

        def kept():
            return gateway.get("/v1/memory", key, agent="pal").json()["data"]

        def erase(path):
            gateway.http.delete(f"{path}?agent=pal", headers={"x-api-key": key}).raise_for_status()

        chat(gateway, key, "I live in Oslo.", model="pal")
        [first] = eventually(kept)
        chat(gateway, key, "Where do I live?", model="pal")
        assert "Oslo" in json.dumps(provider.last)
        eventually(lambda: len(kept()) == 2)
        erase(f"/v1/memory/{first['id']}")
        assert [each["said"] for each in kept()] == ["Where do I live?"]
        erase("/v1/memory")
        assert kept() == []


@runs("built-in-tools.md", example="call_tool(")
def test_sandboxed_code_calls_tools(gateway, api, result_of, example):
    api.handlers["GET"] = lambda exchange: exchange.reply([{"id": 1, "done": False}, {"id": 2, "done": True}])
    key = gateway.key(tools=["*", "run_python"], policy="open")
    result_of(gateway, key, "run_python", {"code": example.text})
    assert api.saw("DELETE") == ["/tasks/2"]


@pytest.mark.parametrize("host", ["none", "starlette", "litestar"])
@runs("python.md", app="create_app", starlette="app.mount", litestar="is_mount", lifespan="def lifespan")
def test_a_function_is_a_tool_in_each_host(tmp_path, host, app, starlette, litestar, lifespan):
    book = {"name": "book_table", "arguments": {"day": "2027-01-01", "guests": 2}}
    model = {"provider": "mock", "script": [{"steps": [{"calls": [book]}, {"say": "{result}"}]}]}
    (tmp_path / "wispgate.yaml").write_text(json.dumps({"models": {"demo": model}, "policies": "policies"}))
    (tmp_path / "policies").mkdir()
    (tmp_path / "policies/default.yaml").write_text("tiers: {write: allow}")
    in_starlette = "from starlette.applications import Starlette\napp = Starlette(lifespan=lifespan)\n"
    rest = {"none": "app = gateway", "starlette": lifespan.text + in_starlette + starlette.text}
    (tmp_path / "main.py").write_text(app.text + rest.get(host, litestar.text))

    with Terminal(tmp_path, WISPGATE_MASTER_KEY=MASTER_KEY).serving(
        replace(app, text="uvicorn main:app")
    ) as url:

        def post(path, key, **body):
            address = url + ("" if host == "none" else "/ai") + path
            return httpx.post(address, json=body, headers={"x-api-key": key}, timeout=60).json()

        key = post("/key/generate", MASTER_KEY, user_id="ada", tools=["*"])["key"]
        reply = post("/v1/chat/completions", key, model="demo", messages=[user("Book")])
    assert reply["choices"][0]["message"]["content"] == "Booked Friday for 2, in the name of ada."


def shape(value):
    if isinstance(value, dict):
        return {name: shape(each) for name, each in value.items()}
    return [shape(each) for each in value] if isinstance(value, list) else type(value)


@runs("runs.md", config="webhook:", message='"run.waiting"')
def test_the_webhook_sends_the_message_shown(serve, provider, api, config, message):
    config = config.filled({"https://app.example.com": api.url, "${WEBHOOK_SECRET}": SECRET})
    provider.will(calls("add_task", {"title": "Pay"}))
    with serve(replace(config, text=config.text + "approvals: {hold: 0}")) as gateway:
        chat(gateway, gateway.key(tools=["*"], user_id="ada", policy="operator"), "Add")
        [sent] = eventually(lambda: api.requests)
    shown = json.loads(message.text)
    assert shape(sent.json) == shape(shown)
    assert (sent.json["type"], sent.json["data"]["waits"][0]["kind"]) == ("run.waiting", "approve")
