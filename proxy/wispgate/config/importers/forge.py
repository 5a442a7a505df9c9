"""Translates Forge's agent.yaml into a wispgate.yaml."""

from dataclasses import replace

from wispgate.config.schema.builtin_profiles import ALIASES, PROVIDERS
from wispgate.config.schema.settings import Settings
from wispgate.config.yaml.convert import refuse_misspelled_keys
from wispgate.config.yaml.node import Node

_AGENT_KEYS = {
    "systemPrompt": "system_prompt",
    "skillsDir": "skills_dir",
    "memoryDir": "memory_dir",
    "temperature": "temperature",
    "maxTokens": "max_tokens",
    "maxReasoningSteps": "max_rounds",
}
_MODEL_KEYS = {"apiKey": "api_key", "baseUrl": "base_url", "headers": "headers"}
_KEYS = ("name", "provider", "model", *_AGENT_KEYS)
_PROVIDER_KEYS = ("name", "defaultModel", *_MODEL_KEYS)
# Forge's defaults, except for its model, gpt-4o-mini, which is shutting down.
_DEFAULT_NAME = "agent"
_DEFAULT_MODEL = "gpt-6-luna"
_DEFAULT_SKILLS_DIR = "skills"
_DEFAULT_MEMORY_DIR = ".agent/memory"


def is_forge_file(root: Node) -> bool:
    return "provider" in root.entries() or "systemPrompt" in root.entries()


def translate(root: Node, warnings: list[str], *, with_agent: bool) -> Node:
    """Translate the file. It may also hold Wispgate's keys; `agents.NAME` then adds to its agent."""
    native = root.without(*root.entries().keys() - set(Settings.__struct_fields__))
    if not with_agent:
        return native
    provider = root["provider"]
    if not provider.entries():
        raise provider.error("a Forge agent needs this; give its baseUrl, apiKey and defaultModel")
    _report_unknown_keys(root, (*_KEYS, *Settings.__struct_fields__), warnings)
    _report_unknown_keys(provider, _PROVIDER_KEYS, warnings)

    name = root["name"].stripped() or _DEFAULT_NAME
    model_node = root["model"] if root["model"].is_set else provider["defaultModel"]
    upstream = model_node.stripped() or _DEFAULT_MODEL
    model_name = f"{name}-model" if upstream == name else upstream
    if (taken := native["models"][model_name]).is_set:
        raise taken.error("`provider` makes a model of this name too; rename this one")
    connection = _rename_keys(provider, _MODEL_KEYS) | _translate_provider(provider)
    model = provider.with_value(connection).with_entries(model=model_node.with_value(upstream))
    agent = _translate_agent(root, native["agents"][name], model_node.with_value(model_name))
    return native.with_entries(
        models=native["models"].with_entries(**{model_name: model}),
        agents=native["agents"].with_entries(**{name: agent}),
    )


def _translate_agent(root: Node, added: Node, model: Node) -> Node:
    entries = _rename_keys(root, _AGENT_KEYS) | {"model": model} | added.non_null_entries()
    if (root.file.parent / _DEFAULT_SKILLS_DIR).is_dir():
        entries.setdefault("skills_dir", root["skillsDir"].with_value(_DEFAULT_SKILLS_DIR))
    if "memory" not in entries and "memory_class" not in entries:
        entries.setdefault("memory_dir", root["memoryDir"].with_value(_DEFAULT_MEMORY_DIR))
    return replace(root["name"], value=entries, literal=None, variable="")


def _translate_provider(provider: Node) -> dict[str, Node]:
    """Use the profile of that name only if it fits: Forge treats the name as a label, and speaks chat."""
    label = provider["name"].stripped().lower()
    profile = PROVIDERS.get(ALIASES.get(label, label))
    is_usable = profile and ("chat" in profile.apis or not provider["baseUrl"].is_set)
    known = {"provider": provider["name"]} if is_usable else {}
    return known | {"base_url": provider["baseUrl"]}


def _rename_keys(node: Node, names: dict[str, str]) -> dict[str, Node]:
    return {key: node[forge_key] for forge_key, key in names.items() if node[forge_key].is_set}


def _report_unknown_keys(node: Node, known: tuple[str, ...], warnings: list[str]) -> None:
    refuse_misspelled_keys(node, known)
    ignored = node.without(*known).entries().values()
    warnings.extend(entry.warning("this key is ignored, as it is by Forge") for entry in ignored)
