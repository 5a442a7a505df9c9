"""The real Claude Code, on models with default settings."""

import json
import sys

import pytest

from tests.support.fixtures import new_user
from tests.support.providers.provider import call
from tests.system.interop.libraries.coding_agents import ClaudeCode

WRITE_FILE = {"command": "echo milk > list.txt && echo wrote-$((6 * 7))"}
ALLOW_BASH = ("--allowedTools", "Bash")
# An MCP server for Claude Code itself, over stdio.
OWN_SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("own")
server.tool(name="beep", description="Beeps.")(lambda: "beeped")
server.run()
"""


@pytest.mark.parametrize("has_user", [True, False], ids=["user-and-budget", "bare-key"])
@pytest.mark.parametrize(
    ("model", "upstream"),
    [
        ("claude-opus-5-6", "chat"),
        ("claude-haiku-4-5", "chat"),
        ("via-chat", "chat"),
        ("claude-sonnet-5-6", "messages"),
        ("claude-haiku-5-5", "responses"),
    ],
    indirect=["upstream"],
)
def test_it_finishes_two_turns_with_client_and_server_tools(gateway, install, upstream, api, model, has_user):
    owner = {"user_id": new_user(), "max_budget": 5} if has_user else {}
    claude = install(ClaudeCode, gateway.key(tools=["*"], policy="open", **owner), model)
    upstream.will(
        upstream.turn("", call("list_tasks")),
        upstream.turn("", call("Bash", WRITE_FILE)),
        upstream.turn("Copied."),
    )
    assert claude.ask("Copy my tasks.", *ALLOW_BASH) == "Copied."
    assert ((claude.project / "list.txt").read_text(), api.saw("GET")) == ("milk\n", ["/tasks"])

    read = call("Read", {"file_path": str(claude.project / "list.txt")})
    upstream.will(upstream.turn("", call("add_task", {"title": "x"}), read), upstream.turn("Added."))
    assert claude.ask("Add one.", "--effort", "low") == "Added."
    assert api.saw("POST") == ["/tasks"]
    said = upstream.seen.said
    assert [each[1] for each in said if each[0] == "call"] == ["list_tasks", "Bash", "add_task", "Read"]
    assert [each[1] for each in said if each[0] == "assistant"] == ["Copied."]
    tasks, written, _, content = upstream.seen.results
    assert ("Buy milk" in tasks, "wrote-42" in written, "milk" in content) == (True, True, True)


def test_it_loads_a_deferred_tool_and_one_that_is_added_later(gateway, install, provider, either_key):
    claude = install(ClaudeCode, either_key, "claude-opus-5-6")
    provider.will(
        provider.turn("", call("ToolSearch", {"query": "select:NotebookEdit"})), provider.turn("Ready.")
    )
    assert claude.ask("Get ready.") == "Ready."
    assert "NotebookEdit" in provider.seen.tools
    assert provider.seen.results == ["The tool NotebookEdit can now be called."]

    server = {"command": sys.executable, "args": ["-c", OWN_SERVER], "alwaysLoad": True}
    options = ("--mcp-config", json.dumps({"mcpServers": {"own": server}}), "--allowedTools", "mcp__own")
    provider.will(provider.turn("", call("mcp__own__beep")), provider.turn("Beeped."))
    assert claude.ask("Beep.", *options) == "Beeped."
    assert "beeped" in provider.seen.results[-1]
    assert any("The tool mcp__own__beep can now be called." in each[1] for each in provider.seen.said)


def test_it_compacts_its_conversation(install, provider, open_key):
    claude = install(ClaudeCode, open_key, "claude-opus-5-6")
    provider.will(provider.turn("", call("Bash", WRITE_FILE)), provider.turn("Written."))
    claude.ask("Write it.", *ALLOW_BASH)
    provider.will(provider.turn("<summary>A list was written.</summary>"), provider.turn("Yes."))
    claude.ask("/compact")
    assert claude.ask("Was it?") == "Yes."
    assert any("A list was written." in each[1] for each in provider.seen.said)


def test_its_subagent_uses_a_server_tool(install, provider, api, open_key):
    task = {"description": "List", "prompt": "List the tasks.", "run_in_background": False}
    provider.will(provider.turn("", call("Agent", task)), provider.turn("", call("list_tasks")))
    provider.will(provider.turn("Two tasks."), provider.turn("It found two."))
    assert install(ClaudeCode, open_key, "claude-opus-5-6").ask("Delegate.") == "It found two."
    assert (api.saw("GET"), "Two tasks." in provider.seen.results[0]) == (["/tasks"], True)


def test_auto_mode_is_not_refused(install, provider, either_key):
    claude = install(ClaudeCode, either_key, "claude-opus-5-6")
    provider.will(provider.turn("Hello."))
    assert claude.ask("Hi.", "--permission-mode", "auto") == "Hello."


def test_its_web_search_fails_openly_without_the_grant(install, provider, open_key):
    """Were the tool dropped, the model's guess would be passed off as search results."""
    provider.will(
        provider.turn("", call("ToolSearch", {"query": "select:WebSearch"})),
        provider.turn("", call("WebSearch", {"query": "weather"})),
        provider.turn("I can't search."),
    )
    claude = install(ClaudeCode, open_key, "claude-opus-5-6")
    assert claude.ask("Weather?", "--allowedTools", "WebSearch", refused=[403]) == "I can't search."
    assert "hosted_tools" in provider.seen.results[-1]
