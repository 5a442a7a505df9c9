"""The real Codex, on models with default settings."""

import json

import pytest

from tests.support.fixtures import new_user
from tests.support.providers.provider import call
from tests.support.providers.responses_items import items
from tests.system.interop.libraries.coding_agents import Codex

COMMAND = {"cmd": "echo milk > list.txt && echo wrote-$((6 * 7))", "login": False}
SCRIPT = f"text(await tools.exec_command({json.dumps(COMMAND)}))"
PATCH = "*** Begin Patch\n*** Add File: list.txt\n+milk\n*** End Patch\n"
# By the model's name, Codex offers a namespaced custom tool in an item, a custom tool, or functions.
EXEC = ("exec", {"input": SCRIPT}, "wrote-42")
APPLY_PATCH = ("apply_patch", {"input": PATCH}, "list.txt")
EXEC_COMMAND = ("exec_command", COMMAND, "wrote-42")


def calls_seen(provider):
    return [each[1] for each in provider.seen.said if each[0] == "call"]


@pytest.mark.parametrize("has_user", [True, False], ids=["user-and-budget", "bare-key"])
@pytest.mark.parametrize(
    ("model", "upstream", "tool"),
    [
        ("gpt-6.3-astra", "chat", EXEC),
        ("gpt-5.5", "chat", APPLY_PATCH),
        ("via-chat", "chat", EXEC_COMMAND),
        ("gpt-6.2-sol", "messages", EXEC),
        ("via-responses", "responses", EXEC_COMMAND),
    ],
    indirect=["upstream"],
    ids=lambda value: value[0] if isinstance(value, tuple) else value,
)
def test_it_finishes_two_turns_with_client_and_server_tools(
    gateway, install, upstream, api, model, tool, has_user
):
    name, arguments, output = tool
    owner = {"user_id": new_user(), "max_budget": 5} if has_user else {}
    codex = install(Codex, gateway.key(tools=["*"], policy="open", **owner), model)
    upstream.will(
        upstream.turn("Looking.", call("list_tasks"), thought="Hm."),
        upstream.turn("", call(name, arguments)),
        upstream.turn("Copied."),
    )
    assert codex.ask("Copy my tasks.") == "Copied."
    assert ((codex.project / "list.txt").read_text(), api.saw("GET")) == ("milk\n", ["/tasks"])
    assert output in "".join(upstream.seen.results[1:])

    (codex.project / "list.txt").unlink()
    upstream.will(
        upstream.turn("", call("add_task", {"title": "x"}), call(name, arguments)), upstream.turn("Added.")
    )
    assert codex.ask("Add one.") == "Added."
    assert ((codex.project / "list.txt").read_text(), api.saw("POST")) == ("milk\n", ["/tasks"])
    assert calls_seen(upstream) == ["list_tasks", name, "add_task", name]
    assert [each[1] for each in upstream.seen.said if each[0] == "assistant"] == ["Looking.", "Copied."]
    assert ("Buy milk" in upstream.seen.results[0], b'"web_search"' in upstream.requests[-1].body) == (
        True,
        False,
    )


def test_a_responses_model_keeps_the_tools_own_types(install, gpt, either_key):
    made = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "exec", "input": SCRIPT}
    gpt.will(items(made | {"namespace": "functions"}), gpt.turn("Written."))
    codex = install(Codex, either_key, "gpt-6.1-sol")
    assert (codex.ask("Write it."), (codex.project / "list.txt").read_text()) == ("Written.", "milk\n")
    first, *_, made_again, result = gpt.last["input"]
    assert (first["type"], made_again["input"]) == ("additional_tools", SCRIPT)
    assert (result["type"], result["call_id"]) == ("custom_tool_call_output", "call_1")


def test_it_finds_a_namespaced_tool_and_calls_it(install, provider, either_key):
    provider.will(
        provider.turn("", call("tool_search", {"query": "goal"})),
        provider.turn("", call("goals__get_goal")),
        provider.turn("No goal."),
    )
    assert install(Codex, either_key, "gpt-5.5").ask("Any goal?") == "No goal."
    assert "goals__get_goal" not in provider.requests[0].body.decode()
    found, goal = provider.seen.results
    assert "goals__get_goal" in provider.seen.tools
    assert ("goals__get_goal" in found, json.loads(goal)["goal"]) == (True, None)


def test_every_report_of_a_script_reaches_the_model(install, provider, either_key):
    script = 'notify("half way"); text("the end")'
    provider.will(provider.turn("", call("exec", {"input": script})), provider.turn("Done."))
    assert install(Codex, either_key, "gpt-6.3-astra").ask("Go.") == "Done."
    [result] = provider.seen.results
    assert ("half way" in result, "the end" in result) == (True, True)


def test_its_agents_message_each_other(install, provider, either_key):
    def answer(exchange):
        texts = [str(message["content"]) for message in exchange.received.json["messages"]]
        if any("The count is 42." in text for text in texts):
            return provider.turn("It is 42.")(exchange)
        if any("NEW_TASK" in text and "Count them." in text for text in texts):
            return provider.turn("The count is 42.")(exchange)
        return provider.turn("", call("collaboration__wait_agent"))(exchange)

    task = {"task_name": "counter", "message": "Count them."}
    provider.will(provider.turn("", call("collaboration__spawn_agent", task)))
    provider.otherwise = answer
    assert install(Codex, either_key, "gpt-6.3-astra").ask("Delegate.") == "It is 42."


def test_it_compacts_its_conversation(install, provider, open_key):
    codex = install(Codex, open_key, "gpt-5.5")
    provider.will(provider.turn("", call(*APPLY_PATCH[:2])), provider.turn("Written."))
    codex.ask("Write it.")
    provider.will(provider.turn("A list was written."), provider.turn("Yes."))
    assert codex.ask("Was it?", "--config=model_auto_compact_token_limit=5") == "Yes."
    assert any("A list was written." in each[1] for each in provider.seen.said)


def test_its_user_is_told_of_a_call_that_waits_for_them(gateway, install, provider, api, key):
    """Codex would end its turn silently at an `mcp_approval_request`."""
    provider.will(provider.turn("", call("delete_task", {"id": 1})))
    answer = install(Codex, key, "gpt-5.5").ask("Delete it.")
    [approval] = gateway.pending(key)
    assert ("delete_task" in answer, approval["tool"], api.saw("DELETE")) == (True, "delete_task", [])
