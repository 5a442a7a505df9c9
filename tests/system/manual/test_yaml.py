"""Configs and policies need no test of their own: each is loaded here. Loading reaches nothing."""

import re
from base64 import b64encode

import pytest
from click.testing import CliRunner

from tests.system.manual.pages import BLOCKS, is_config, is_policy
from wispgate.cli import main
from wispgate.config import load_config
from wispgate.config.schema.builtin_profiles import PROVIDERS

SECRET = "whsec_" + b64encode(bytes(range(32))).decode()


@pytest.mark.parametrize("example", list(filter(is_config, BLOCKS)), ids=str)
def test_a_config_loads_without_warnings(tmp_path, example):
    names = re.findall(r"(?:\$\{|os\.environ/)(\w+)", example.text)
    names += [name for profile in PROVIDERS.values() for name in profile.key_variables]
    (tmp_path / "wispgate.yaml").write_text(example.text)
    (tmp_path / "empty.yaml").write_text("{}")
    config, empty = (
        load_config(tmp_path / name, environ=dict.fromkeys(names, SECRET))
        for name in ("wispgate.yaml", "empty.yaml")
    )
    assert config.warnings == ()
    assert config.settings != empty.settings


@pytest.mark.parametrize("example", list(filter(is_policy, BLOCKS)), ids=str)
def test_a_policy_passes_its_cases(tmp_path, monkeypatch, example):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "policy.yaml").write_text(example.text)
    result = CliRunner().invoke(main, ["policy", "test", "policy.yaml"])
    assert "\ntests:" in example.text
    assert result.exit_code == 0, result.output
