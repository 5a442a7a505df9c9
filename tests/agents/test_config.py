"""The `agents` of a config."""

import json
import re
import subprocess
import sys

import pytest

from wispgate.agents.agent import load_agents
from wispgate.config import load_config
from wispgate.core.errors import SetupError

MODELS = {"chat": {"provider": "mock"}, "any/*": {"provider": "mock"}}


def load(folder, name="cook", others=None, **agent):
    config = {"models": MODELS, "agents": {name: {"model": "chat"} | agent}} | (others or {})
    (folder / "wispgate.yaml").write_text(json.dumps(config))
    return load_config(folder / "wispgate.yaml", environ={})


def test_sampling_settings_land_in_params(tmp_path):
    config = load(
        tmp_path, model="any/x", temperature=0, seed=0, max_tokens=50, stop=[" END"], params={"n": 1}
    )
    wanted = {"temperature": 0, "seed": 0, "max_tokens": 50, "stop": [" END"], "n": 1}
    assert config.settings.agents["cook"].params == wanted


def test_paths_are_relative_to_the_file_and_a_place_switches_memory_on(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "one.md").touch()
    config = load(
        tmp_path, skills_dir="skills", skills=["one.md", "file-ops"], tools=["files"], memory_dir="m"
    )
    agent = config.settings.agents["cook"]
    assert (agent.skills_dir, agent.memory_dir) == (str(tmp_path / "skills"), str(tmp_path / "m"))
    assert (agent.skills, agent.memory, config.warnings) == ([str(tmp_path / "one.md"), "file-ops"], True, ())
    assert not load(tmp_path).settings.agents["cook"].memory
    assert not load(tmp_path, memory_dir="m", memory=False).settings.agents["cook"].memory


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ({"model": "chta"}, "agents.cook.model: unknown model; did you mean chat?"),
        ({"model": "cook"}, "agents.cook.model: this is an agent"),
        ({"model": "any/*"}, "an agent has one model"),
        ({"name": "chat"}, "agents.chat: a model has this name too"),
        ({"name": "c*"}, "can't be empty or hold a *"),
        ({"temperature": 1, "params": {"temperature": 0}}, "temperature: `params` sets this too"),
        ({"params": {"messages": []}}, "params.messages: each request sets this"),
        ({"skills": ["websearch"]}, "did you mean web-search?"),
        ({"skills": ["gone.md"]}, "skills[0]: there is no such file"),
        ({"skills_dir": "wispgate.yaml"}, "skills_dir: this is a file"),
        ({"memory_dir": "m", "memory_class": "a:B"}, "memory is kept in one place"),
        ({"memory_dir": "m", "memory_retention": "1d"}, "only memory in the store expires"),
        ({"memory_class": "notes.py"}, "expected module:Class"),
        ({"memory_class": "collections:Counter"}, "Counter needs a method add(scope, memory)"),
        ({"memory_class": "collections:Nothing"}, "memory_class: can't make collections:Nothing()"),
        ({"handlers": {"load_skill": {"python": "a:b"}}}, "this name is taken"),
        ({"handlers": {"x": {"python": "json:nothing"}}}, "agents.cook.handlers.x.python: can't use"),
        (
            {
                "handlers": {"x": {"python": "a:b"}},
                "others": {"tools": {"x": {"tier": "read", "python": "a:b"}}},
            },
            "`tools` has this name too",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, agent, message):
    monkeypatch.setattr(sys, "path", [*sys.path])
    with pytest.raises(SetupError, match=re.escape(message)):
        load_agents(load(tmp_path, **agent), None, {})


@pytest.mark.parametrize(
    ("agent", "warning"),
    [
        ({"skills": ["code-exec"], "tools": ["*"]}, "add run_python to its `tools`"),
        ({"skills_dir": "later"}, "there is no directory"),
        ({"memory_tokens": 5}, "add `memory: true`"),
        (
            {"memory_dir": "m", "others": {"store": "redis://localhost", "secret_key": "k" * 32}},
            "must share this folder",
        ),
    ],
)
def test_what_would_have_no_effect_gets_a_warning(tmp_path, agent, warning):
    [given] = load(tmp_path, **agent).warnings
    assert warning in given


def test_skills_and_memory_are_imported_only_for_an_agent_that_has_them(tmp_path):
    load(tmp_path)
    program = """
import asyncio, pathlib, sys
from wispgate.app import open_app
from wispgate.config import ensure_root_keys, load_config

async def main():
    async with open_app(ensure_root_keys(load_config(pathlib.Path("wispgate.yaml")))[0]):
        print(*sys.modules)
asyncio.run(main())
"""
    run = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert "wispgate.agents.agent" in run.stdout, run.stderr
    assert not re.findall(r"wispgate\.agents\.(?:skills|memory)|config\.front_matter", run.stdout)
