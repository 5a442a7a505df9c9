"""How a request is changed for its model: the API, fields, effort, cap, tools and schemas."""

import json

import pytest

from tests.api.inference.current_models.test_matrix import AWKWARD_SCHEMAS
from tests.api.inference.samples import BEEP
from tests.support.clients import chat, function, user
from tests.support.fixtures import new_user
from tests.support.providers.messages_provider import thinking

CLAUDE = "anthropic/claude-opus-5-6"


@pytest.mark.parametrize("speaks", ["chat", "messages"])
@pytest.mark.parametrize(
    ("model", "options", "api"),
    [
        ("gpt-6.2-sol", {}, "chat"),
        ("gpt-6.2-sol", {"functions": [BEEP]}, "responses"),
        ("gpt-6.2-sol", {"effort": "max"}, "responses"),
        ("gpt-7.1-vega", {"functions": [BEEP]}, "responses"),
        ("gpt-5.4-mini", {"functions": [BEEP]}, "chat"),
        ("gpt-5.4-mini", {"functions": [BEEP], "effort": "low"}, "responses"),
        ("gpt-5-mini", {"functions": [BEEP], "effort": "low"}, "chat"),
        ("gpt-5.5-pro", {}, "responses"),
        ("gpt-5.3-codex", {}, "responses"),
    ],
)
def test_a_request_goes_through_responses_only_if_it_must(
    connect, plain_key, vendor, speaks, model, options, api
):
    connect(speaks, f"openai/{model}", plain_key, **options).say("Hi")
    assert vendor.apis == [api]


def test_tools_stay_in_chat_when_reasoning_is_off(connect, plain_key, vendor):
    connect("chat", "openai/gpt-6-luna", plain_key, functions=[BEEP], effort="none", temperature=0.2).say(
        "Hi"
    )
    assert (vendor.apis, vendor.last["temperature"]) == (["chat"], 0.2)


def test_a_dated_azure_url_reaches_responses_beside_it(connect, user_key, vendor):
    connect("chat", "dated-azure", user_key).say("Hi")
    assert (vendor.requests[-1].target, vendor.last["model"]) == ("/azure/v1/responses", "production")


@pytest.mark.parametrize(
    ("model", "fields", "named"),
    [
        ("anthropic/claude-opus-4-7", {"temperature": 0.7}, "`temperature`"),
        ("azure/gpt-5-mini", {"temperature": 0.7}, "`temperature` beside reasoning"),
        ("anthropic/claude-haiku-4-5", {"temperature": 0.7, "top_p": 0.9}, "`top_p` beside temperature"),
        ("gemini/gemini-3.8-flash", {"seed": 1}, "`seed`"),
        (CLAUDE, {"tools": [function("beep")], "tool_choice": "required"}, "`tool_choice=required`"),
        (
            "deepseek/deepseek-flash",
            {"tools": [function("beep")], "tool_choice": "required"},
            "beside reasoning",
        ),
    ],
)
def test_a_field_that_a_model_refuses_is_named_or_dropped(gateway, plain_key, vendor, model, fields, named):
    refused = chat(gateway, plain_key, "Hi", model=model, **fields)
    assert (refused.status, vendor.requests) == (400, [])
    assert named in refused.error["message"] and "drop_params" in refused.error["message"]
    served = chat(gateway, plain_key, "Hi", model=f"lenient/{model}", **fields)
    assert (served.text, served.headers["x-wispgate-dropped"]) == ("Answer 1.", refused.error["param"])


@pytest.mark.parametrize("model", [CLAUDE, "openai/gpt-6.3-astra", "xai/grok-4.7", "moonshot/kimi-k2.6"])
def test_a_value_that_asks_for_nothing_needs_no_drop_params(gateway, plain_key, vendor, model):
    reply = chat(gateway, plain_key, "Hi", model=model, temperature=1, top_p=1.0, n=1, frequency_penalty=0)
    assert (reply.text, "x-wispgate-dropped" in reply.headers) == ("Answer 1.", False)


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        ("openai/gpt-6.2-sol", "none", "low"),
        ("openai/gpt-6-luna", "minimal", "low"),
        ("openai/gpt-6-luna", "none", "none"),
        ("openai/gpt-5.5", "max", "xhigh"),
        ("openai/gpt-4.1", "high", None),
        ("mistral/mistral-small-latest", "low", "high"),
        ("anthropic/claude-sonnet-4-6", "xhigh", "high"),
        (CLAUDE, "none", "low"),
    ],
)
def test_an_effort_becomes_the_nearest_that_the_model_takes(connect, plain_key, vendor, model, asked, sent):
    connect("chat", model, plain_key, effort=asked).say("Hi")
    assert vendor.seen.effort == sent


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        ("claude-opus-4-7", {"type": "enabled", "budget_tokens": 2000}, "adaptive"),
        ("claude-sonnet-4-6", {"type": "enabled", "budget_tokens": 2000}, "enabled"),
        ("claude-haiku-4-5", {"type": "adaptive"}, "enabled"),
        ("claude-sonnet-5-5", {"type": "disabled"}, "between_tools"),
        ("claude-opus-5-6", {"type": "disabled"}, None),
    ],
)
def test_thinking_takes_the_form_that_a_claude_has(connect, plain_key, vendor, model, asked, sent):
    connect("messages", f"anthropic/{model}", plain_key, thinking=asked, cap=8000).say("Hi")
    assert vendor.last.get("thinking", {}).get("type") == sent


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        ("limited", 32_000, 8192),
        ("limited", 50, 50),
        ("openai/gpt-4.1", 64_000, 32_768),
        ("openai/gpt-5.5-pro", 1, 16),
    ],
)
def test_a_cap_is_brought_into_the_models_range(connect, either_key, vendor, speaks, model, asked, sent):
    connect(speaks, model, either_key, cap=asked).say("Hi")
    assert vendor.seen.cap == sent


@pytest.mark.parametrize(
    ("model", "options", "cap"),
    [
        ("openai/gpt-5.4-mini", {}, 4096),
        ("openai/gpt-5.4-mini", {"effort": "high"}, 25_000),
        ("openai/gpt-6-luna", {}, 25_000),
        ("openai/gpt-6-luna", {"effort": "none"}, 4096),
        ("proxied/gpt-8", {}, 25_000),
        ("together/unheard-of", {"effort": "high"}, 25_000),
        ("groq/qwen/qwen3.8-27b", {}, 16_384),
        ("limited", {"effort": "high"}, 8192),
    ],
)
def test_under_a_budget_a_model_that_will_reason_has_room_to(gateway, connect, vendor, model, options, cap):
    connect("chat", model, gateway.key(max_budget=20), **options).say("Hi")
    assert vendor.seen.cap == cap


def test_more_tools_than_chat_takes_go_through_responses_or_name_the_grant(gateway, vendor):
    key = gateway.key(tools=["many_*"], user_id=new_user())
    assert chat(gateway, key, "Hi", model="openai/gpt-4.1").text == "Answer 1."
    assert (vendor.apis, len(vendor.seen.tools)) == (["responses"], 140)
    refused = chat(gateway, key, "Hi", model="groq/openai/gpt-oss-120b")
    assert (refused.status, len(vendor.requests)) == (400, 1)
    assert "140 of them are server tools that this credential was granted" in refused.error["message"]


def test_a_schema_with_branches_at_its_root_keeps_them_all(gateway, plain_key, vendor):
    chat(
        gateway, plain_key, "Hi", model=CLAUDE, tools=[function("find", parameters=AWKWARD_SCHEMAS["either"])]
    )
    sent = vendor.seen.tools["find"]
    assert sent["properties"] == {"id": {"type": "integer"}, "name": {"type": "string"}}
    assert "required" not in sent and '"required":["id"]' in sent["description"]


def test_an_argument_whose_name_claude_refuses_is_described(gateway, plain_key, vendor):
    chat(gateway, plain_key, "Hi", model=CLAUDE, tools=[function("odd", parameters=AWKWARD_SCHEMAS["odd"])])
    sent = vendor.seen.tools["odd"]
    assert set(sent["properties"]) == {"tags", "limit"} and '"required":["$filter"]' in sent["description"]


def test_an_output_schema_keeps_what_claude_cannot_enforce_in_words(connect, plain_key, vendor, speaks):
    age = {"type": "integer", "minimum": 0}
    schema = {"type": "object", "properties": {"age": age, "day": {"type": "string", "format": "date"}}}
    vendor.will(vendor.says(json.dumps({"age": 3})))
    connect(speaks, CLAUDE, plain_key, schema=schema).say("Hi")
    assert vendor.seen.schema["properties"] == {
        "age": {"type": "integer", "description": '{"minimum":0}'},
        "day": {"type": "string", "format": "date"},
    }


def test_a_relayed_messages_or_responses_history_is_repaired(connect, plain_key, vendor):
    asked = {"type": "tool_use", "id": "toolu_1", "name": "beep", "input": {}}
    orphan = {"type": "tool_result", "tool_use_id": "toolu_2", "content": "Late."}
    connect("messages", CLAUDE, plain_key).send(
        {"role": "user", "content": "Go."},
        {"role": "assistant", "content": [asked]},
        {"role": "user", "content": [orphan, {"type": "text", "text": "Stop."}]},
    )
    from_messages = vendor.seen.results
    connect("unstored", "openai/gpt-6.2-sol", plain_key).send(
        {"role": "user", "content": "Go."},
        {"type": "function_call", "call_id": "call_1", "name": "beep", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "call_2", "output": "Late."},
        {"role": "user", "content": "Stop."},
    )
    for results in (from_messages, vendor.seen.results):
        interrupted, late = sorted(results, reverse=True)
        assert ("interrupted" in interrupted, late) == (True, "Late.")


def test_a_custom_tools_call_or_result_is_repaired_in_its_own_form(connect, plain_key, vendor):
    client = connect("unstored", "openai/gpt-6.2-sol", plain_key, tools=[{"type": "custom", "name": "patch"}])
    vendor.will(vendor.says("Fine."))
    client.send(
        {"role": "user", "content": "Go."},
        {"type": "custom_tool_call", "call_id": "call_1", "name": "patch", "input": "+a"},
        {"role": "user", "content": "Stop."},
        {"type": "custom_tool_call_output", "call_id": "call_2", "output": "Late."},
    )
    items = [(each["type"], each["call_id"]) for each in vendor.last["input"] if "call_id" in each]
    assert items[:2] == [("custom_tool_call", "call_1"), ("custom_tool_call_output", "call_1")]
    (call, call_id), (output, answered) = items[2:]
    assert (output, call_id, answered) == (f"{call}_output", "call_2", "call_2")


def test_a_default_from_the_config_gives_way_to_the_model(gateway, plain_key, vendor):
    reply = chat(gateway, plain_key, "Hi", model="tuned")
    assert (reply.text, reply.headers["x-wispgate-dropped"]) == ("Answer 1.", "temperature")


def test_an_older_claude_gets_a_late_system_message_in_its_system_prompt(connect, plain_key, vendor):
    client = connect("messages", "anthropic/claude-haiku-4-5", plain_key)
    client.send({"role": "user", "content": "Hi"}, {"role": "system", "content": "It is noon."})
    assert vendor.seen.said == [("system", "It is noon."), ("user", "Hi")]


@pytest.mark.parametrize("combinator", ["allOf", "anyOf"])
def test_deeply_nested_branches_do_not_grow_when_described(gateway, plain_key, vendor, combinator):
    schema = {"type": "object", "description": 'A "thing".'}
    for _ in range(16):
        schema = {combinator: [schema], "description": 'A "thing".'}
    tools = [function("deep", parameters=schema | {"properties": {"a": schema}})]
    assert chat(gateway, plain_key, "Hi", model="ollama/qwen3.8", tools=tools).status == 200
    assert len(vendor.requests[-1].body) < 3 * len(json.dumps(tools))


def test_a_client_that_echoes_thinking_after_the_text_gets_its_second_turn(gateway, connect, vendor):
    client = connect("messages", CLAUDE, gateway.key(tools=["list_tasks"]))
    assert [block.type for block in client.say("Hi").raw.content] == ["text", "thinking"]
    assert (client.say("And?").text, vendor.seen.thoughts) == ("Answer 2.", ["Thought 1."])


def test_a_turn_that_was_stopped_while_thinking_is_left_out(connect, plain_key, vendor):
    stopped = {"role": "assistant", "content": [thinking("Hm.")]}
    connect("messages", CLAUDE, plain_key).send(user("Hi"), stopped, user("Go on."))
    assert (vendor.seen.said, vendor.seen.thoughts) == ([("user", "Hi"), ("user", "Go on.")], [])


def test_thinking_that_is_off_wins_over_an_effort(connect, plain_key, vendor):
    off = {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}
    connect("messages", "azure/gpt-6-luna", plain_key, functions=[BEEP], **off).say("Hi")
    assert (vendor.apis, vendor.seen.effort) == (["chat"], "none")


@pytest.mark.parametrize("model", ["ollama/qwen3.8", "moonshot/kimi-k3.1-pro"])
def test_an_output_schema_is_not_rewritten_as_a_tools_is(connect, plain_key, vendor, model):
    schema = {"$defs": {"A": {"type": "integer"}}, "properties": {"a": {"allOf": [{"$ref": "#/$defs/A"}]}}}
    connect("chat", model, plain_key, schema=schema).say("Hi")
    assert vendor.seen.schema == schema


@pytest.mark.parametrize(("top_p", "sent"), [(1, {"top_p": 1}), (0.9, {"top_p": 0.9})])
def test_of_two_fields_that_clash_the_neutral_one_gives_way(gateway, plain_key, vendor, top_p, sent):
    chat(gateway, plain_key, "Hi", model="anthropic/claude-haiku-4-5", temperature=1, top_p=top_p)
    assert {name: vendor.last[name] for name in ("temperature", "top_p") if name in vendor.last} == sent


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("azure/support-pro", {"seed": 1}),
        ("azure/o365-helper", {"temperature": 0.2}),
        ("anthropic/claude-haiku-4.5", {"temperature": 0.2}),
        ("anthropic/claude-sonnet-4@20250514", {"temperature": 0.2}),
        ("openrouter/anthropic/claude-sonnet-5", {"reasoning_effort": "none"}),
        (
            "moonshot/kimi-k2.6",
            {"thinking": {"type": "disabled"}, "tools": [function("f")], "tool_choice": "required"},
        ),
    ],
)
def test_a_rule_leaves_alone_what_it_is_not_about(gateway, plain_key, vendor, model, fields):
    vendor.allowed = {"thinking"}
    assert chat(gateway, plain_key, "Hi", model=model, **fields).status == 200
    assert all(vendor.last[name] == value for name, value in fields.items() if name != "tools")


def test_chats_custom_tools_stay_in_chat(gateway, plain_key, vendor):
    vendor.will(vendor.says("Fine."))
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    assert chat(gateway, plain_key, "Hi", model="openai/gpt-6.2-sol", tools=tools).text == "Fine."
    assert (vendor.apis, vendor.last["tools"]) == (["chat"], tools)


@pytest.mark.parametrize("value", [True, "x", [1]])
def test_thinking_that_is_no_object_is_a_bad_request(gateway, either_key, value):
    reply = chat(gateway, either_key, "Hi", model=CLAUDE, thinking=value)
    assert (reply.status, reply.error["param"]) == (400, "thinking")
