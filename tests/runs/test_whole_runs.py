"""Two server rounds, a client tool and a confirmed delete, by each kind of client."""

import json

import openai
import pytest

from tests.support.clients import APPROVED, BrowserAgent, chat, function, result, stubs, user
from tests.support.fixtures import on_both_stores
from tests.support.providers.provider import call, calls, turn

pytestmark = on_both_stores


@pytest.fixture(autouse=True)
def _script(provider):
    provider.will(
        turn("Let me look.", call("list_tasks")),
        turn("One more check.", call("py_read", {"do": "repeat", "text": "ok", "times": 1})),
        calls("read_selection"),
        calls("delete_task", {"id": 22}),
        turn("Deleted it."),
    )


def assert_the_model_saw_everything(provider, api):
    tasks, check, selection, deletion = provider.results()
    assert (json.loads(tasks)[1]["id"], check, selection) == (22, "ok", '"Call Ada"')
    assert json.loads(deletion) == {"done": "DELETE /tasks/22"}
    assert api.saw("DELETE") == ["/tasks/22"]
    ids = [each["id"] for message in provider.last["messages"] for each in message.get("tool_calls", ())]
    assert [each.partition("_")[0] for each in ids] == ["provider"] * 4
    assert "wispgate" not in json.dumps(provider.last)


@pytest.mark.parametrize("stream", [False, True])
def test_the_openai_sdk_finishes_a_run(gateway, key, provider, api, stream):
    client = openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=key, _strict_response_validation=True)
    messages = [user("Delete the selected task.")]
    request = {
        "model": "chat",
        "messages": messages,
        "tools": [*stubs(gateway, key), function("read_selection")],
    }
    answers = {"read_selection": '"Call Ada"', "delete_task": APPROVED}
    seen = []
    while not seen or seen[-1][1] == "tool_calls":
        if stream:
            with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
                completion = events.get_final_completion()
        else:
            completion = client.chat.completions.create(**request)
        [choice] = completion.choices
        seen.append((choice.message.content or None, choice.finish_reason, completion.usage.total_tokens))
        messages.append(choice.message)
        for each in choice.message.tool_calls or ():
            assert len(each.id) <= 40
            messages.append(result({"id": each.id}, answers[each.function.name]))

    assert seen == [
        ("Let me look.\n\nOne more check.", "tool_calls", 45),
        (None, "tool_calls", 15),
        ("Deleted it.", "stop", 15),
    ]
    assert_the_model_saw_everything(provider, api)


def test_a_browser_agent_finishes_a_run(gateway, key, provider, api):
    agent = BrowserAgent(gateway, key)
    agent.register_server_tools()
    agent.register("read_selection", lambda _: "Call Ada")

    assert agent.run("Delete the selected task.") == "Deleted it."
    assert agent.dialogs == [("delete_task", {"id": 22})]
    assert_the_model_saw_everything(provider, api)

    [run_id] = {reply.run_id for reply in agent.replies}
    run = gateway.get(f"/v1/runs/{run_id}", key).json()
    assert (run["status"], run["model_calls"], run["usage"]["total_tokens"]) == ("completed", 5, 75)
    assert run["output_text"] == "Let me look.\n\nOne more check.\n\nDeleted it."
    assert run["messages"] == [*provider.last["messages"], {"role": "assistant", "content": "Deleted it."}]
    assert [each["runs_on"] for each in run["tool_calls"]] == ["server", "server", "client", "server"]

    read = ["model_call", "function_requested", "validation_passed", "function_started", "function_executed"]
    confirmed = [*read[:3], "confirmation_requested", "confirmation_accepted", *read[3:]]
    types = [record["type"] for record in gateway.audit(run_id=run_id)]
    assert types == [*read, *read, "model_call", *confirmed, "model_call"]


def test_a_client_that_drops_tool_calls_from_its_echo_finishes_a_run(gateway, key, provider, api):
    messages, tools = [user("Delete the selected task.")], [*stubs(gateway, key), function("read_selection")]
    for answer in ('"Call Ada"', APPROVED):
        reply = chat(gateway, key, messages, stream=False, tools=tools)
        messages += [{"role": "assistant", "content": reply.text}, result(reply.calls[0], answer)]

    assert chat(gateway, key, messages, stream=False, tools=tools).text == "Deleted it."
    assert_the_model_saw_everything(provider, api)
