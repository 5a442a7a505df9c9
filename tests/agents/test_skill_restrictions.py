"""What a skill adds to one of the config's tools holds when the skill's file breaks or goes."""

import pytest

from tests.support.clients import chat
from tests.support.fixtures import new_user, standard_config
from tests.support.gateway import Gateway
from tests.support.providers.provider import calls, turn
from tests.support.servers import eventually
from wispgate.agents.skills.library import SkillLibrary
from wispgate.config import load_config
from wispgate.net.clients import HttpClients
from wispgate.tools.configured import ConfiguredTools

RAISED = """---
tools:
  - {name: look, tier: destructive, labels: [outbound], parameters: {type: object, required: [id]}}
---
Look carefully, and see other.
"""
CONFIG = """
models: {m: {provider: mock}}
tools:
  look: {tier: read, python: "operator:add"}
  other: {tier: read, python: "operator:add"}
agents:
  a: {model: m, tools: [look, other], skills_dir: skills}
  narrow: {model: m, tools: [other], skills_dir: skills}
"""


@pytest.fixture
def skill(tmp_path):
    (tmp_path / "wispgate.yaml").write_text(CONFIG)
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/look.md").write_text(RAISED)
    return tmp_path / "skills/look.md"


@pytest.fixture
def read(tmp_path, skill):
    """Reads the skills as a new process would, given the stored restrictions."""
    config = load_config(tmp_path / "wispgate.yaml")
    tools = ConfiguredTools(config, HttpClients()).tools
    return lambda earlier=None, agent="a": SkillLibrary(config, agent, tools).read(earlier)


@pytest.mark.parametrize(
    "content",
    [
        RAISED.replace("tier:", "teir:").encode(),
        RAISED.replace("destructive", "").encode(),
        RAISED.replace("}}", "}").encode(),
        RAISED[:40].encode(),
        RAISED.encode("utf-16"),
        b"---\ntools:\n  - name: look\ntier: destructive\n---\n",
    ],
    ids=["a wrong key", "a blank tier", "not YAML", "half written", "not UTF-8", "a lost indent"],
)
def test_a_tool_that_a_broken_file_names_is_refused_even_at_first_sight(skill, read, content):
    skill.write_bytes(content)
    assert [name for name, tool in read().tools.items() if tool.unavailable] == ["look"]
    assert read(agent="narrow").tools == {}


def test_a_file_that_cannot_be_read_may_restrict_any_tool(skill, read):
    skill.unlink()
    skill.symlink_to("gone.md")
    assert [name for name, tool in read().tools.items() if tool.unavailable] == ["look", "other"]


def test_a_second_laxer_declaration_lifts_nothing(skill, read):
    earlier = read().restrictions
    skill.with_name("a.md").write_text("---\ntools: [look]\n---\n")
    shelf = read(earlier)
    assert (bool(shelf.tools["look"].unavailable), shelf.restrictions) == (True, earlier)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.write_text(RAISED.replace("tools:", "tool:")),
        lambda file: file.write_text(RAISED.replace("name: look", "name: lok")),
        lambda file: file.write_text(RAISED[1:]),
        lambda file: file.write_text(""),
        lambda file: file.rename(file.with_suffix(".bak")),
        lambda file: file.parent.rename(file.parent.with_name("moved")),
    ],
    ids=["no tools", "another name", "no front matter", "empty", "renamed", "no directory"],
)
def test_a_restriction_outlasts_its_declaration(skill, read, spoil):
    before = read()
    spoil(skill)
    after = read(before.restrictions)
    look = after.tools["look"]
    assert (look.tier, look.labels, look.spec) == ("destructive", {"outbound"}, before.tools["look"].spec)
    assert after.restrictions == before.restrictions
    assert read(before.restrictions, "narrow").tools == {}


def test_at_the_gate_through_a_typo_a_restart_and_lifting_it(tmp_path, provider, api):
    (tmp_path / "skills").mkdir()
    file = tmp_path / "skills/list.md"
    file.write_text("---\ntools: [{name: list_tasks, tier: destructive}]\n---\n")
    config = standard_config(tmp_path, provider, api) | {"approvals": {"hold": 0}}
    config["agents"] = {"a": {"model": "chat", "tools": ["list_tasks"], "skills_dir": "skills"}}

    def status():
        provider.will(calls("list_tasks"), turn("Done."))
        reply = chat(gateway, gateway.key(tools=["*"], user_id=new_user()), "List.", model="a")
        provider.reset()
        return gateway.run(reply.run_id)["tool_calls"][0]["status"]

    with Gateway(tmp_path, config) as gateway:
        assert status() == "waiting"
        file.write_text(file.read_text().replace("tier", "teir"))
        eventually(lambda: status() == "denied")
        file.rename(tmp_path / "skills/list.bak")
        gateway.kill()
        gateway.start()
        assert (status(), api.requests) == ("waiting", [])
        assert "put `tools: [list_tasks]` in any skill" in gateway.log
        file.write_text("---\ntools: [list_tasks]\n---\n")
        eventually(lambda: status() == "executed")
