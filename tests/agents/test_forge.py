"""Forge's agent.yaml."""

import codecs
import re

import pytest

from tests.support.clients import chat
from tests.support.gateway import MASTER_KEY, SECRET_KEY, Gateway
from tests.support.providers.provider import turn
from wispgate.config import load_config, load_storage
from wispgate.core.errors import SetupError

AGENT = """\
# My agent
name: café
systemPrompt: |
  Tu es très poli.
  ---
  Réponds brièvement.

provider:
  name: my own server
  apiKey: ${FORGE_KEY}
  baseUrl: URL
  defaultModel: qwen3-4b
skillsDir: ./skills
memoryDir: ./.agent/memory
temperature: 0.7
maxTokens: 4096
"""
SKILL = (
    '---\nname: greeting\ndescription: Salue\nversion: "1.0"\n---\n\nDis « bonjour ».\n\n---\n\nÀ bientôt.\n'
)


def as_on_windows(text):
    return codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()


def load(folder, text, reader=load_config):
    (folder / "agent.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return reader(folder / "agent.yaml", environ={"FORGE_KEY": "sk-0123456789abcdef"})


def test_it_is_served_as_it_is_though_saved_on_windows(tmp_path, provider):
    (tmp_path / "agent.yaml").write_bytes(as_on_windows(AGENT.replace("URL", f"{provider.url}/v1")))
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills" / "greeting.md").write_bytes(as_on_windows(SKILL))
    (tmp_path / ".env").write_text(
        f"FORGE_KEY=sk-forge-0123456789\nWISPGATE_MASTER_KEY={MASTER_KEY}\nWISPGATE_SECRET_KEY={SECRET_KEY}"
    )
    with Gateway(tmp_path, {}, "--config", "agent.yaml") as gateway:
        provider.will(turn("Bonjour."))
        assert chat(gateway, gateway.key(user_id="ada"), "Salut", model="café").text == "Bonjour."
        assert '"level":"warning"' not in gateway.log
    sent = provider.last
    assert (sent["model"], sent["temperature"], sent["max_tokens"]) == ("qwen3-4b", 0.7, 4096)
    assert sent["messages"][0]["content"].startswith("Tu es très poli.\n---\nRéponds brièvement.\n")
    assert sent["messages"][0]["content"].endswith("Salue\n\nDis « bonjour ».\n\n---\n\nÀ bientôt.")
    [remembered] = (tmp_path / ".agent" / "memory").rglob("memory.jsonl")
    assert "Salut" in remembered.read_text()


def test_a_bom_and_crlf_change_no_setting(tmp_path):
    text = AGENT.replace("URL", "https://models.test/v1")
    assert load(tmp_path, as_on_windows(text)).settings == load(tmp_path, text).settings


def test_what_is_left_out_is_as_in_forge(tmp_path):
    (tmp_path / "skills").mkdir()
    settings = load(tmp_path, "provider: {name: ollama, defaultModel: llama3.2}").settings
    agent = settings.agents["agent"]
    assert (agent.skills_dir, agent.memory_dir) == (f"{tmp_path}/skills", f"{tmp_path}/.agent/memory")
    assert settings.models[agent.model].provider == "ollama"


def test_our_keys_may_stand_beside_forges(tmp_path):
    config = load(
        tmp_path,
        "name: big\nmodel: big\nprovider: {name: ollama, defaultModel: small}\nmaxReasoningSteps: 3\n"
        "author: me\ndata_dir: state\nagents: {big: {tools: [get_time], memory: true}}",
    )
    agent = config.settings.agents["big"]
    assert (agent.tools, agent.max_rounds, agent.memory, agent.memory_dir) == (["get_time"], 3, True, "")
    assert (config.settings.models[agent.model].model, config.data_dir) == ("big", tmp_path / "state")
    assert config.warnings == (f"{tmp_path}/agent.yaml:5: author: this key is ignored, as it is by Forge",)


def test_the_store_is_reached_without_the_providers_key(tmp_path):
    assert (
        load(tmp_path, "provider: {apiKey: '${UNSET}'}\ndata_dir: d", load_storage).data_dir == tmp_path / "d"
    )


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("maxTokens: 4096", "maxTokens: many", "agent.yaml:16: maxTokens: expected a whole number"),
        ("FORGE_KEY", "UNSET", "agent.yaml:10: provider.apiKey (from $UNSET): the variable UNSET is not set"),
        ("baseUrl", "baseURL", "provider.baseURL: unknown key; did you mean baseUrl?"),
        ("  baseUrl: https://models.test/v1\n", "", "provider.baseUrl: the provider"),
        ("provider:", "x-provider:", "provider: a Forge agent needs this"),
    ],
)
def test_a_mistake_is_named_by_forges_key(tmp_path, right, wrong, message):
    with pytest.raises(SetupError, match=re.escape(message)):
        load(tmp_path, AGENT.replace("URL", "https://models.test/v1").replace(right, wrong))
