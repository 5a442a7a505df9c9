"""Tool sets, the `built_in` settings, and what policies know of built-in tools."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from wispgate.cli.commands.policy import policy
from wispgate.config import load_config
from wispgate.config.schema.built_ins import BUILT_IN_TOOLS
from wispgate.core.errors import SetupError

MANUAL = (Path(__file__).parents[3] / "docs/reference/built-in-tools.md").read_text()
TOOL = "{tier: read, python: 'm:f'}"


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "wispgate.yaml").write_text(text)
        return load_config(tmp_path / "wispgate.yaml", environ={"BRAVE_API_KEY": "brave-0123456789"})

    return load


def test_sets_are_flattened_in_order_without_repeats(load):
    sets = load("tool_sets: {all: [some, web_fetch, 'crm__*'], some: [web, calculate]}").settings.tool_sets
    assert sets["all"] == ["web_fetch", "web_search", "calculate", "crm__*"]
    assert sets["files"] == ["list_files", "read_file", "write_file", "delete_file"]


def test_the_configs_own_names_come_before_the_built_in_sets(load):
    sets = load(
        f"tools: {{files: {TOOL}}}\ntool_sets: {{web: [web_search], a: [files, web]}}"
    ).settings.tool_sets
    assert "files" not in sets
    assert sets["a"] == ["files", "web_search"]


def test_a_key_is_granted_a_sets_tools_and_no_others(gateway):
    names = {tool["name"] for tool in gateway.get("/v1/tools", gateway.key(tools=["office"])).json()["data"]}
    stored = {name for name, traits in BUILT_IN_TOOLS.items() if traits.set in ("files", "kv")}
    assert names == {"list_tasks", *stored}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("tool_sets: {a: [b], b: [c], c: [b]}", "tool_sets.b: this set holds itself (b > c > b)"),
        ("tool_sets: {read_file: [kv]}", "the name of a tool too"),
        (f"tools: {{mine: {TOOL}}}\ntool_sets: {{mine: [kv]}}", "the name of a tool too"),
        ("mcp_servers: {crm: {command: x}}\ntool_sets: {crm__all: [kv]}", "the name of a tool too"),
        ("tool_sets: {'a*': [kv]}", "a set's name is"),
        ("tool_sets: {a: []}", "this set is empty"),
        ("tool_sets: {a: ['kv, files']}", "write several as a list"),
        ("built_in: {web_search: {provider: searxng}}", "built_in.web_search: SearXNG needs `base_url`"),
        ("built_in: {web_search: {provider: searxng, base_url: nowhere}}", "expected a URL"),
        ("built_in: {web_search: {provider: tavily}}", "needs `api_key`"),
        ("built_in: {kv: {max_size: 0}}", "built_in.kv.max_size: expected a size"),
    ],
)
def test_mistakes_are_named(load, text, fault):
    with pytest.raises(SetupError, match=re.escape(fault)):
        load(text)


def test_the_search_providers_credentials_are_secrets(load):
    assert "tvly-8c1f" in load("built_in: {web_search: {provider: tavily, api_key: tvly-8c1f}}").secrets
    searxng = "{provider: searxng, base_url: 'http://me:pw-93a1c7@localhost:8888'}"
    assert "pw-93a1c7" in load(f"built_in: {{web_search: {searxng}}}").secrets


def test_policies_know_the_built_in_tools(load, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/mine.yaml").write_text("""
rules:
  - {tool: [web_fetch, "kv_*", red_file, files], when: "'outbound' in tool.labels", then: deny}
tests:
  - {tool: web_fetch, expect: deny}
  - {tool: kv_delete, expect: confirm}
""")
    assert [each.partition("no tool matches ")[2] for each in load("policies: own").warnings] == [
        "red_file; did you mean read_file?",
        "files; a rule names tools, not sets",
    ]
    config = ["--config", str(tmp_path / "wispgate.yaml")]
    assert CliRunner().invoke(policy, ["test", *config]).stdout == "mine: 2 of 2 cases pass\n"
    assert "deny" in CliRunner().invoke(policy, ["explain", "mine", "web_fetch", *config]).stdout


def test_the_manual_gives_each_tools_real_set_tier_and_labels(gateway, new_key):
    rows = {}
    for cells in re.findall(r"^\| (`.*?) \| `?(\w*)`? ?\| (read|write|destructive) \|(.*?)\|", MANUAL, re.M):
        traits = (cells[1] or None, cells[2], tuple(re.findall(r"\w+", cells[3])))
        rows |= dict.fromkeys(re.findall(r"\w+", cells[0]), traits)
    assert rows == {name: (each.set, each.tier, each.labels) for name, each in BUILT_IN_TOOLS.items()}
    offered = {tool["name"]: tool for tool in gateway.get("/v1/tools", new_key()).json()["data"]}
    for name, (_, tier, _) in rows.items():
        assert (offered[name]["tier"], offered[name]["parameters"]["additionalProperties"]) == (tier, False)


def test_no_tool_is_loaded_until_it_is_used():
    script = """
import sys
from wispgate.config import Settings
from wispgate.tools.built_in.registry import built_in_tools
tools = built_in_tools(Settings(), None, None)
print(*sorted(name.rpartition(".")[2] for name in sys.modules if ".built_in." in name))
for load in tools.values():
    load()
print(*sys.modules.keys() & {"segno", "selectolax", "pydantic_monty"})
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "base registry\n\n"
