"""A Responses client's tools that aren't functions, on every provider and beside server tools."""

import json

import openai
import pytest
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from tests.support.fixtures import new_user
from tests.support.providers.provider import call
from tests.support.providers.responses_items import items

GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": "SELECT .+"}
SQL = {"type": "custom", "name": "sql", "description": "Runs SQL.", "format": GRAMMAR}
TIMES = {"type": "object", "properties": {"times": {"type": "integer"}}, "required": ["times"]}
BEEP = {"type": "function", "name": "beep", "parameters": TIMES, "strict": False}
EDIT = {"type": "create_file", "path": "a.txt", "diff": "+a\n"}
EXITED = [{"stdout": "a.txt", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}]
SEARCH = {"type": "web_search", "external_web_access": False}
FROM_CODEX = {"client_metadata": {"thread_id": "1"}}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "The page.", "tools": list(tools)}


# The tool; the function call that a model makes; its item; the result's item; and the text of that result.
CASES = {
    "custom": (
        SQL,
        ("sql", {"input": 'SELECT "a"\n'}),
        {"type": "custom_tool_call", "name": "sql", "input": 'SELECT "a"\n'},
        {"type": "custom_tool_call_output", "output": "1 row"},
        "1 row",
    ),
    "namespaced function": (
        namespace("ui", BEEP),
        ("ui__beep", {"times": 2}),
        {"type": "function_call", "namespace": "ui", "name": "beep", "arguments": '{"times": 2}'},
        {"type": "function_call_output", "output": "beeped"},
        "beeped",
    ),
    "namespaced custom": (
        namespace("db", SQL),
        ("db__sql", {"input": "SELECT 1"}),
        {"type": "custom_tool_call", "namespace": "db", "name": "sql", "input": "SELECT 1"},
        {"type": "custom_tool_call_output", "output": "1 row"},
        "1 row",
    ),
    "apply_patch": (
        {"type": "apply_patch"},
        ("apply_patch", EDIT),
        {"type": "apply_patch_call", "operation": EDIT},
        {"type": "apply_patch_call_output", "status": "failed", "output": "It exists."},
        '{"error":"It exists."}',
    ),
    "local_shell": (
        {"type": "local_shell"},
        ("local_shell", {"command": ["ls"], "env": {}, "type": "exec"}),
        {"type": "local_shell_call", "action": {"type": "exec", "command": ["ls"], "env": {}}},
        {"type": "local_shell_call_output", "output": "a.txt"},
        "a.txt",
    ),
    "shell": (
        {"type": "shell", "environment": {"type": "local"}},
        ("shell", {"commands": ["ls"]}),
        {"type": "shell_call", "action": {"commands": ["ls"]}},
        {"type": "shell_call_output", "output": EXITED},
        json.dumps(EXITED, separators=(",", ":")),
    ),
    "tool_search": (
        {"type": "tool_search", "execution": "client"},
        ("tool_search", {"query": "beep"}),
        {"type": "tool_search_call", "execution": "client", "arguments": {"query": "beep"}},
        {"type": "tool_search_output", "execution": "client", "tools": [BEEP]},
        "These tools can now be called: beep.",
    ),
}
each_case = pytest.mark.parametrize(
    ("tool", "made", "item", "result", "text"), CASES.values(), ids=list(CASES)
)


@pytest.fixture
def create(gateway):
    """Creates a response through the SDK, and returns its output, which must fit the SDK's types."""
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key="unset", max_retries=0) as sdk:

        def respond(key, model, streamed=False, **fields):
            responses = sdk.with_options(api_key=key).responses
            if streamed:
                events = list(responses.create(model=model, stream=True, **fields))
                done = [each.item for each in events if each.type == "response.output_item.done"]
                assert done == (response := events[-1].response).output
            else:
                response = responses.create(model=model, **fields)
            respond.id, output = response.id, response.to_dict()["output"]
            TypeAdapter(list[ResponseOutputItem]).validate_python(output)
            return output

        yield respond


def go_on(output, result):
    return [{"role": "user", "content": "Go."}, *output, result | {"call_id": output[-1]["call_id"]}]


@each_case
@pytest.mark.parametrize("upstream", ["chat", "messages"], indirect=True)
def test_it_is_offered_as_a_function_and_mapped_back(
    create, either_key, upstream, streamed, tool, made, item, result, text
):
    upstream.will(upstream.turn("", call(*made)), upstream.turn("Done."))
    request = {"model": f"via-{upstream.api}", "tools": [tool], "store": False, "streamed": streamed}
    output = create(either_key, input="Go.", **request)
    assert upstream.seen.tools[made[0]]["type"] == "object"
    [got] = output
    if upstream.api == "messages" and item["type"] == "function_call":
        got = got | {"arguments": json.dumps(json.loads(got["arguments"]))}
    assert got.items() >= item.items()

    [answer] = create(either_key, input=go_on(output, result), **request)
    if upstream.api == "messages" and result.get("status") == "failed":
        text = result["output"]
        assert upstream.last["messages"][-1]["content"][0]["is_error"]
    assert upstream.seen.said == [("user", "Go."), ("call", *made), ("result", text)]
    assert answer["content"][0]["text"] == "Done."


@each_case
def test_a_responses_provider_gets_it_as_it_is(
    create, either_key, gpt, streamed, tool, made, item, result, text
):
    prefix = {"function": "fc", "custom": "ctc", "apply": "apc", "local": "lsh", "shell": "sh", "tool": "ts"}
    item = item | {"id": f"{prefix[item['type'].split('_')[0]]}_1", "call_id": "call_1"}
    gpt.will(items(item | {"status": "completed"}), gpt.turn("Done."))
    request = {"model": "via-responses", "tools": [tool], "store": False, "streamed": streamed}
    output = create(either_key, input="Go.", **request)
    create(either_key, input=go_on(output, result), **request)
    _, sent_call, sent_result = gpt.last["input"]
    assert (gpt.last["tools"][-1], sent_call.items() >= item.items()) == (tool, True)
    assert sent_result == result | {"call_id": "call_1"}


@each_case
def test_a_chat_models_call_reaches_a_responses_model_as_the_tools_own_item(
    create, open_key, provider, gpt, tool, made, item, result, text
):
    provider.will(provider.turn("", call(*made)))
    output = create(open_key, "via-chat", input="Go.", tools=[tool])
    gpt.will(gpt.turn("Done."))
    answer = [result | {"call_id": output[-1]["call_id"]}]
    create(open_key, "via-responses", input=answer, tools=[tool], previous_response_id=create.id)
    _, sent_call, sent_result = gpt.last["input"]
    assert (sent_call.items() >= item.items(), sent_result.items() >= result.items()) == (True, True)


def test_a_model_is_told_the_grammar_and_can_be_made_to_call_the_tool(create, plain_key, provider):
    provider.will(provider.turn("", call("sql", "SELECT 1")))
    choice = {"type": "custom", "name": "sql"}
    [item] = create(plain_key, "via-chat", input="Go.", tools=[SQL], tool_choice=choice, store=False)
    description = provider.last["tools"][0]["function"]["description"]
    assert ("Runs SQL." in description, "SELECT .+" in description) == (True, True)
    assert provider.last["tool_choice"] == {"type": "function", "function": {"name": "sql"}}
    assert item["input"] == "SELECT 1"  # The model wrote it bare.


def test_tools_that_an_item_brought_in_outlast_their_response(create, open_key, provider):
    brought = {"type": "additional_tools", "role": "developer", "tools": [namespace("db", SQL)]}
    provider.will(provider.turn("Hello."), provider.turn("", call("db__sql", {"input": "SELECT 1"})))
    create(open_key, "via-chat", input=[brought, {"role": "user", "content": "Hi"}])
    [item] = create(open_key, "via-chat", input="Go.", previous_response_id=create.id)
    assert ("db__sql" in provider.seen.tools, item["type"], item["namespace"]) == (
        True,
        "custom_tool_call",
        "db",
    )


def test_a_long_namespaced_name_goes_under_an_alias(create, either_key, provider):
    provider.will(
        lambda exchange: provider.turn("", call([*provider.seen.tools][-1], {"times": 1}))(exchange)
    )
    [item] = create(either_key, "via-chat", input="Go.", tools=[namespace("n" * 64, BEEP)], store=False)
    assert (item["namespace"], item["name"]) == ("n" * 64, "beep")


def test_a_late_second_result_is_told_as_a_message(create, plain_key, provider):
    def ran(call_id):
        made = {"type": "custom_tool_call", "name": "sql", "input": "SELECT 1", "call_id": call_id}
        return made, {"type": "custom_tool_call_output", "call_id": call_id, "output": f"{call_id} ran"}

    late = {"type": "custom_tool_call_output", "call_id": "a", "name": "sql", "output": "More of a."}
    history = [{"role": "user", "content": "Go."}, *ran("a"), ran("b")[0], late, ran("b")[1]]
    provider.will(provider.turn("Done."))
    create(plain_key, "via-chat", input=history, tools=[SQL], store=False)
    assert provider.seen.said[-2:] == [("result", "b ran"), ("user", "Output of the tool sql:\n\nMore of a.")]


def test_two_tools_with_one_function_name_are_refused(gateway, either_key):
    tools = [namespace("ui", BEEP), BEEP | {"name": "ui__beep"}]
    answer = gateway.post(
        "/v1/responses", either_key, model="via-chat", input="Go.", tools=tools, store=False
    )
    assert (answer.status_code, "ui__beep" in answer.text) == (400, True)


def test_a_hosted_tool_inside_a_namespace_needs_its_grant(gateway, plain_key):
    request = {"model": "via-responses", "input": "Go.", "tools": [SEARCH, namespace("ui", SEARCH)]}
    assert gateway.post("/v1/responses", plain_key, **request, **FROM_CODEX).status_code == 403


@pytest.mark.parametrize(
    ("upstream", "grant", "is_sent"),
    [
        ("responses", {}, False),
        ("responses", {"hosted_tools": ["web_search"], "max_budget": 1}, False),
        ("responses", {"hosted_tools": ["web_search"]}, True),
        ("chat", {"hosted_tools": ["web_search"]}, False),
    ],
    indirect=["upstream"],
)
@pytest.mark.parametrize("server_tools", [[], ["list_tasks"]], ids=["relay", "run"])
def test_codexs_web_search_is_dropped_and_named_where_it_cannot_run(
    gateway, upstream, grant, is_sent, server_tools
):
    upstream.will(upstream.turn("", call("beep", {"times": 1})))
    key = gateway.key(tools=server_tools, **grant)
    request = {"model": f"via-{upstream.api}", "input": "Go.", "tools": [BEEP, SEARCH], "store": False}
    answer = gateway.post("/v1/responses", key, **request, **FROM_CODEX).raise_for_status()
    is_named = "tools.type=web_search" in answer.headers.get("x-wispgate-dropped", "")
    assert (SEARCH in upstream.last["tools"], is_named) == (is_sent, not is_sent)
    assert answer.json()["output"][-1]["name"] == "beep"


def test_calls_survive_a_tool_that_drop_params_left_out(create, plain_key, provider, streamed):
    provider.will(provider.turn("", call("beep", {"times": 1})))
    tools = [BEEP, {"type": "computer"}]
    [item] = create(plain_key, "lenient-chat", streamed, input="Go.", tools=tools, store=False)
    assert item["name"] == "beep"


@pytest.fixture
def guarded(own_gateway, tmp_path, provider, gpt):
    """A gateway whose policy refuses a client's `DROP`, and a key under that policy."""
    rule = {"client": True, "tool": "db__*", "when": "args.input.contains('DROP')", "then": "deny"}
    (policies := tmp_path / "rules").mkdir()
    (policies / "careful.yaml").write_text(json.dumps({"rules": [rule]}))
    models = {
        each.api: {"base_url": f"{each.url}/v1", "api_key": "sk-any", "profile": {"apis": [each.api]}}
        for each in (provider, gpt)
    }
    gateway = own_gateway(policies=str(policies), models=models)
    key = gateway.key(policy="careful", user_id=new_user())
    brought = {"type": "additional_tools", "role": "developer", "tools": [namespace("db", SQL, BEEP)]}
    history = [brought, {"role": "user", "content": "Go."}]
    return lambda model: gateway.post("/v1/responses", key, model=model, input=history).json()["output"]


def test_a_policy_judges_these_calls_from_a_chat_model(guarded, provider):
    provider.will(
        provider.turn("", call("db__sql", {"input": "DROP TABLE a"}), call("db__beep", {"times": "x"})),
        provider.turn("", call("db__sql", {"input": "SELECT 1"})),
    )
    [item] = guarded("chat")
    denied, invalid = provider.seen.results
    assert (item["input"], item["namespace"]) == ("SELECT 1", "db")
    assert ("error" in json.loads(denied), "not valid" in invalid) == (True, True)


def test_a_policy_judges_these_calls_from_a_responses_model(guarded, gpt):
    made = {"type": "custom_tool_call", "namespace": "db", "name": "sql"}
    gpt.will(
        items(made | {"call_id": "a", "input": "DROP TABLE a"}),
        items(made | {"call_id": "b", "input": "SELECT 1"}),
    )
    [item] = guarded("responses")
    refusal = gpt.last["input"][-1]
    assert (item["input"], item["namespace"]) == ("SELECT 1", "db")
    assert (refusal["type"], "error" in json.loads(refusal["output"])) == ("custom_tool_call_output", True)


@pytest.mark.parametrize("name", ["beep", "echo"], ids=["the client's", "the server's"])
def test_a_call_in_a_namespace_that_was_not_declared_is_refused(gateway, create, gpt, notes, name):
    made = {"type": "function_call", "call_id": "a", "namespace": "notes", "name": name, "arguments": "{}"}
    gpt.will(items(made), gpt.turn("Sorry."))
    key = gateway.key(tools=["notes__*"], policy="open", user_id=new_user())
    [item] = create(key, "via-responses", input="Go.", tools=[BEEP])
    assert (item["type"], notes.calls) == ("message", [])
    assert "There is no tool" in gpt.last["input"][-1]["output"]


@pytest.fixture
def without_shell(own_gateway, tmp_path, provider, gpt):
    """Asks with a tool, under a policy that refuses a client's `shell`. Returns the output's types."""
    (policies := tmp_path / "rules").mkdir()
    (policies / "p.yaml").write_text(
        json.dumps({"rules": [{"client": True, "tool": "shell", "then": "deny"}]})
    )
    models = {
        each.api: {"base_url": f"{each.url}/v1", "api_key": "sk-any", "profile": {"apis": [each.api]}}
        for each in (provider, gpt)
    }
    gateway = own_gateway(policies=str(policies), models=models)
    key = gateway.key(policy="p", user_id=new_user())

    def ask(model, tool):
        answer = gateway.post("/v1/responses", key, model=model, input="Go.", tools=[tool])
        return [item["type"] for item in answer.raise_for_status().json()["output"]]

    return ask


def test_a_built_in_tool_keeps_its_name_for_models_and_policies(without_shell, provider):
    shell = {"type": "shell"}
    for tool in (*(shell | {"name": name} for name in ("other", ["x"], None, 3)), namespace("ui", shell)):
        provider.will(provider.turn("", call("shell", {"commands": ["ls"]})), provider.turn("Sorry."))
        assert (without_shell("chat", tool), list(provider.seen.tools)) == (["message"], ["shell"])


def test_a_call_of_the_clients_shell_is_judged_wherever_it_says_that_it_runs(without_shell, gpt):
    made = {"type": "shell_call", "call_id": "a", "action": {"commands": ["ls"]}}
    elsewhere = {"environment": {"type": "container_reference", "container_id": "c"}}
    gpt.will(items(made | elsewhere), gpt.turn("Sorry."))
    assert without_shell("responses", {"type": "shell"}) == ["message"]


malformed = pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("apply_patch", "*** Begin Patch", "not a JSON object"),
        ("apply_patch", {"type": "update_file", "path": "a"}, "`diff`"),
        ("shell", {"commands": "ls"}, "$.commands"),
        ("local_shell", {"command": ["ls"], "env": ["A=b"]}, "$.env"),
        ("tool_search", "beep", "not a JSON object"),
    ],
)


@malformed
def test_in_a_run_the_model_is_told_of_arguments_that_fit_no_item(
    create, plain_key, provider, name, arguments, cause
):
    tool, made, *_ = CASES[name]
    provider.will(provider.turn("", call(name, arguments)), provider.turn("", call(*made)))
    [item] = create(plain_key, "via-chat", input="Go.", tools=[tool])
    assert item.items() >= CASES[name][2].items()
    assert cause in json.loads(provider.results()[-1])["error"]


@malformed
def test_a_relayed_reply_fails_on_arguments_that_fit_no_item(
    create, plain_key, provider, streamed, name, arguments, cause
):
    provider.will(provider.turn("", call(name, arguments)))
    with pytest.raises(openai.APIError) as caught:
        create(plain_key, "via-chat", streamed, input="Go.", tools=[CASES[name][0]], store=False)
    assert (caught.value.code, cause in caught.value.message) == ("invalid_tool_arguments", True)


def bringing(tool):
    return [
        {"type": "additional_tools", "role": "developer", "tools": [tool]},
        {"role": "user", "content": "Hi"},
    ]


@pytest.mark.parametrize(
    ("tool", "grant", "status", "cause"),
    [
        (SEARCH, {}, 403, "hosted_tool_not_granted"),
        (SEARCH, {"hosted_tools": ["*"], "max_budget": 1}, 400, "Under a budget"),
        (SEARCH, {"hosted_tools": ["*"]}, 200, "Again."),
        ({"type": "computer"}, {"tools": ["list_tasks"]}, 400, "can't be used in a run"),
        (BEEP | {"name": "list_tasks"}, {"tools": ["list_tasks"]}, 400, "the name of a server tool"),
    ],
)
def test_a_tool_that_outlasts_its_response_is_checked_again(gateway, create, gpt, tool, grant, status, cause):
    user = new_user()
    gpt.will(gpt.turn("Hello."), *[gpt.turn("Again.")] * (status == 200))
    create(gateway.key(user_id=user, hosted_tools=["*"]), "via-responses", input=bringing(tool))
    request = {"model": "via-responses", "input": "Go.", "previous_response_id": create.id}
    answer = gateway.post("/v1/responses", gateway.key(user_id=user, **grant), **request)
    assert (answer.status_code, cause in answer.text) == (status, True)
