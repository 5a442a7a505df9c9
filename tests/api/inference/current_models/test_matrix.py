"""Every client API against today's models of every built-in provider. No request may be refused."""

import json
from itertools import pairwise

import pytest

from tests.api.inference.current_models.vendor import MODELS, agent_on
from tests.support.clients import assistant, chat, result, user
from tests.support.providers.prompt_cache import unmarked
from tests.support.providers.provider import call

each_model = pytest.mark.parametrize("model", MODELS)

AWKWARD_SCHEMAS = {
    "either": {
        "$defs": {"ById": {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}},
        "anyOf": [
            {"$ref": "#/$defs/ById"},
            {"properties": {"name": {"type": "string"}}, "required": ["name"]},
        ],
    },
    "old_draft": {
        "type": "object",
        "properties": {
            "point": {"type": "array", "items": [{"type": "number"}, {"type": "number"}]},
            "size": {"type": "number", "minimum": 0, "exclusiveMinimum": True, "required": True},
        },
    },
    "odd": {
        "type": "object",
        "properties": {
            "$filter": {"type": "string", "pattern": r"^\p{L}+$"},
            "tags": {"type": "array"},
            "limit": {"type": "integer", "anyOf": [{"const": 10}, {"const": 100}]},
        },
        "required": ["$filter", "unlisted"],
    },
    "bare": {"type": "object", "required": []},
}
FUNCTIONS = [{"name": name, "parameters": schema} for name, schema in AWKWARD_SCHEMAS.items()]


@each_model
def test_an_agent_with_tools_memory_and_a_budget_holds_a_conversation(
    connect, user_key, vendor, api, speaks, model
):
    connect("chat", agent_on(model), user_key).say("My dog is called Biscuit.")
    del vendor.requests[:]
    client = connect(speaks, agent_on(model), user_key, stream=True, system="Be brief.")
    said = ["What is on my list for the dog?", "Thanks.", "And on my list now?"]
    assert [client.say(each).text for each in said] == ["Answer 2.", "Answer 3.", "Answer 5."]
    assert (len(api.saw("GET")), len(vendor.seen.results)) == (2, 2)
    assert vendor.requests[-1].body.count(b"Biscuit") == 1

    for pair in pairwise(vendor.requests):
        earlier, later = (unmarked(each.json) for each in pair)
        field = "input" if "input" in earlier else "messages"
        before, after = json.dumps(earlier.pop(field))[:-1], json.dumps(later.pop(field))
        assert after.startswith(before), "the conversation's prefix changed"
        assert json.dumps(earlier) == json.dumps(later), "something beside the conversation changed"


@each_model
@pytest.mark.parametrize(
    ("speaks", "effort"), [("chat", "none"), ("chat", "max"), ("messages", "high"), ("unstored", "minimal")]
)
def test_any_effort_cap_and_schema_is_fitted_to_the_model(connect, plain_key, vendor, speaks, model, effort):
    client = connect(speaks, model, plain_key, functions=FUNCTIONS, effort=effort, cap=130_000)
    assert client.say("Hi").text == "Answer 1."
    assert set(vendor.seen.tools) == set(AWKWARD_SCHEMAS)
    assert 4096 <= vendor.seen.cap <= 130_000


@pytest.mark.parametrize("model", [each for each in MODELS if "/" in each])
def test_drop_params_leaves_out_all_that_a_model_would_refuse(connect, plain_key, vendor, model):
    sampling = {"temperature": 0.7, "top_p": 0.9, "seed": 7, "frequency_penalty": 0.5, "stop": ["END"]}
    hints = {
        "metadata": {"a": "b"},
        "prompt_cache_key": "k",
        "safety_identifier": "s",
        "service_tier": "default",
    }
    client = connect("chat", f"lenient/{model}", plain_key, n=1, store=False, **sampling, **hints)
    assert client.say("Hi").text == "Answer 1."
    sent = vendor.last | {"stop": vendor.last.get("stop") or vendor.last.get("stop_sequences")}
    sent["seed"] = sent.get("seed") or sent.get("random_seed")
    left_out = {field for field in sampling if not sent.get(field)}
    assert left_out <= set(client.dropped.split(", "))


@each_model
def test_a_history_that_stop_or_a_forgetful_client_left_is_repaired(gateway, plain_key, vendor, model):
    lost, stopped = call("beep", id="call_lost"), call("beep", '{"loud": tr', id="call_0")
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "system", "content": "Be kind."},
        user("One"),
        assistant(None),
        result(lost, "It beeped."),
        assistant("Done.") | {"refusal": None, "annotations": []},
        user("Two"),
        {"role": "assistant", "tool_calls": [stopped]},
        user("Three"),
        assistant(""),
        {"role": "system", "content": "It is noon."},
        user("Four"),
        {"role": "assistant", "tool_calls": [call("beep", id="call_0")]},
        result(stopped, "It beeped again."),
        assistant("Well,"),
    ]
    vendor.otherwise = vendor.says("Fine.")
    assert chat(gateway, plain_key, history, model=model).text == "Fine."
    body = vendor.requests[-1].body.decode()
    words = ["One", "It beeped.", "Two", "interrupted", "Three", "Four", "It beeped again.", "Well,"]
    assert sorted(words, key=body.index) == words
    assert all(each in body for each in ("brief", "kind", "noon"))
