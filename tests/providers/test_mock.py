import json

import msgspec
import pytest

from tests.support.clients import BrowserAgent, chat
from wispgate.config import ModelConfig
from wispgate.providers.mock import MockRequest

SCRIPT = [
    {
        "when": r"delete (?P<id>\d+)",
        "steps": [
            {"say": "Deleting {id}.", "calls": [{"name": "delete_task", "arguments": {"id": "{id}"}}]},
            {"say": "Result: {result} {unknown}"},
        ],
    }
]


def test_the_scripted_model_plays_its_scene_or_echoes(own_gateway, api):
    gateway = own_gateway(models={"chat": {"provider": "mock", "script": SCRIPT}})
    agent = BrowserAgent(gateway, gateway.key(tools=["*"], user_id="ada", policy="open"))
    for task in (7, 7):
        assert (
            agent.run(f"Please DELETE {task}")
            == 'Deleting 7.\n\nResult: {"done": "DELETE /tasks/7"} {unknown}'
        )
    assert agent.run(" Two  words ") == " Two  words "

    first, second = (chat(gateway, gateway.key(), "delete 3", stream=False) for _ in range(2))
    assert first.named_calls == [("delete_task", '{"id":3}')]
    assert (first.calls, first.usage) == (second.calls, second.usage)


def test_a_step_takes_fields_from_earlier_results_and_stops_without_them(own_gateway):
    def call(name, **arguments):
        return {"calls": [{"name": name, "arguments": arguments}]}

    titles = "{get_plan.items.title}"
    script = [
        {
            "when": r"^plan (?P<title>.*)",
            "steps": [
                call("create_plan", title="A {title}", items=["Pack", "Go"]),
                call(
                    "update_plan_item", plan_id="{result.plan_id}", item_id="{result.item_ids.1}", title="7"
                ),
                call("get_plan", plan_id="{create_plan.plan_id}"),
                {"say": f"{{result.title}}, {{get_plan.items.0.id}}:\n{titles}\n{{example.com}}"},
            ],
        },
        {
            "when": "copy",
            "steps": [call("create_plan", title="Copy", items=titles), {"say": "{result.item_ids}"}],
        },
        {"when": "empty", "steps": [call("create_plan", title="Empty"), {"say": "{result.item_ids}"}]},
    ]
    gateway = own_gateway(models={"chat": {"provider": "mock", "script": script}})
    agent = BrowserAgent(gateway, gateway.key(tools=["plans"], user_id="ada", policy="open"))
    assert agent.run("copy") == "I need get_plan.items.title, and have none yet."
    assert agent.run("plan trip") == "A trip, 1:\n• Pack\n• 7\n{example.com}"
    assert agent.run("copy") == "• 1\n• 2"
    assert agent.run("empty") == "(none)"

    refused = BrowserAgent(gateway, gateway.key(tools=["plans"], user_id="bob", policy="closed"))
    answer = refused.run("plan trip")
    assert [answer] == [record["error"] for record in gateway.audit(user="bob", type="policy_denied")]


def test_what_a_relay_passes_on_unread_is_refused_if_it_is_not_json(own_gateway):
    gateway = own_gateway(models={"chat": {"provider": "mock"}})
    headers = {"authorization": f"Bearer {gateway.key()}"}
    for odd in (b"1e999", b'"\xff"'):
        body = b'{"model": "chat", "messages": [{"role": "user", "content": "Hi"}], "odd": %b}' % odd
        answer = gateway.http.post("/v1/chat/completions", content=body, headers=headers)
        assert (answer.status_code, "not usable JSON" in answer.text) == (400, True)


def test_a_captured_number_stays_text_for_a_server_tool_that_wants_a_string(own_gateway):
    add = {"calls": [{"name": "create_plan", "arguments": {"title": "{title}", "items": ["{title}"]}}]}
    read = {"calls": [{"name": "get_plan", "arguments": {"plan_id": "{result.plan_id}"}}]}
    script = [
        {"when": "add (?P<title>.*)", "steps": [add, read, {"say": "{result.title} {result.items.0.title}"}]}
    ]
    gateway = own_gateway(models={"chat": {"provider": "mock", "script": script}})
    agent = BrowserAgent(gateway, gateway.key(tools=["plans"], user_id="ada", policy="open"))
    assert agent.run("add 42") == "42 42"


TEXT = {"type": "string"}


@pytest.mark.parametrize(
    ("declared", "template", "said", "sent"),
    [
        (TEXT, "{said}", "42", "42"),
        (TEXT, "{result.number}", "", "7"),
        ({"type": "integer"}, "{said}", "42", 42),
        ({"type": "integer"}, "{result.text}", "", 7),
        ({"type": "boolean"}, "{said}", "true", True),
        ({"type": ["string", "null"]}, "{said}", "42", "42"),
        ({"type": ["string", "integer"]}, "{said}", "42", 42),
        ({"type": ["string", "integer"]}, "{said}", "1.5", "1.5"),
        ({"anyOf": [TEXT, {"type": "null"}]}, "{said}", "42", "42"),
        ({"type": "array", "items": TEXT}, ["{said}"], "42", ["42"]),
        ({"type": "array", "items": TEXT}, "{result.numbers}", "", ["7"]),
        ({"$ref": "#/$defs/Task"}, {"title": "{said}", "id": "{said}"}, "42", {"title": "42", "id": 42}),
        ({}, "{said}", "42", 42),
        ({}, "{said}", "true", "true"),
        ({}, "{result.text}", "", "7"),
        ({"$ref": "#/properties/value"}, "{said}", "42", 42),
        ({"$ref": "#/nowhere", "type": [{}], "anyOf": 3, "items": 3}, ["{said}"], "42", [42]),
    ],
)
@pytest.mark.anyio
async def test_a_lone_placeholder_takes_its_parameters_declared_type(declared, template, said, sent):
    step = {"calls": [{"name": "tool", "arguments": {"value": template}}]}
    script = [{"when": "(?P<said>.*)", "steps": [step]}]
    model = msgspec.convert({"provider": "mock", "script": script}, ModelConfig)
    parameters = {"properties": {"value": declared}, "$defs": {"Task": {"properties": {"title": TEXT}}}}
    request = {
        "messages": [
            {"role": "tool", "content": '{"number": 7, "text": "7", "numbers": [7]}'},
            {"role": "user", "content": said},
        ],
        "tools": [None, {"type": "function", "function": {"name": "tool", "parameters": parameters}}],
    }
    reply = json.loads(await MockRequest(model, json.dumps(request).encode()).read())
    [call] = reply["choices"][0]["message"]["tool_calls"]
    assert call["function"]["arguments"] == json.dumps({"value": sent}, separators=(",", ":"))
