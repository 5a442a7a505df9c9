"""Validates `agents`. An agent's skill files and imports are read later, when it is built."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from wispgate.config.schema.agents import LOAD_SKILL, STARTER_SKILLS, WRITE_SKILL, AgentConfig, SkillHandler
from wispgate.config.schema.models import entry_for
from wispgate.config.schema.settings import Settings
from wispgate.config.schema.tools import ToolConfig
from wispgate.config.validate.models import check_params, unknown_model_error
from wispgate.config.validate.tools import is_import_path, is_mcp_tool_name, resolve_tool
from wispgate.config.yaml.node import Node, closest_match, resolve_path

_SAMPLING_KEYS = ("temperature", "top_p", "max_tokens", "seed", "stop", "reasoning_effort")
_MEMORY_TUNING_KEYS = ("memory_tokens", "max_memories", "memory_retention")


def resolve_agents(settings: Settings, root: Node, warnings: list[str]) -> dict[str, AgentConfig]:
    """Validate every agent. The models and tool sets in `settings` must already be resolved."""
    agents = {}
    for name, agent in settings.agents.items():
        node = root["agents"][name]
        _check_names(name, agent, node, settings)
        for tool, handler in agent.handlers.items():
            _check_handler(tool, handler, node["handlers"][tool], settings)
        agent = _resolve_params(agent, node)
        agent = _resolve_memory(agent, node, settings, warnings)
        agents[name] = _resolve_skills(agent, node, settings, warnings)
    return agents


def _check_names(name: str, agent: AgentConfig, node: Node, settings: Settings) -> None:
    if not name or "*" in name:
        raise node.error("an agent's name can't be empty or hold a *")
    if name in settings.models:
        raise node.error("a model has this name too, and clients send either as `model`; rename one")
    if agent.model in settings.agents:
        raise node["model"].error("this is an agent; name one of `models`")
    if "*" in agent.model:
        raise node["model"].error("an agent has one model; write a name that the * would match")
    if not (agent.model and entry_for(agent.model, settings.models)):
        raise unknown_model_error(node["model"], settings.models)


def _check_handler(name: str, handler: SkillHandler, node: Node, settings: Settings) -> None:
    resolve_tool(name, ToolConfig(handler.tier, python=handler.python), node, [])
    if name in settings.tools:
        raise node.error("`tools` has this name too, and a skill binds to that entry; keep one of the two")
    if name in (LOAD_SKILL, WRITE_SKILL, *settings.tool_sets) or is_mcp_tool_name(name, settings):
        raise node.error("this name is taken by the gateway, a tool set or an MCP server; rename it")


def _resolve_params(agent: AgentConfig, node: Node) -> AgentConfig:
    check_params(agent.params, node["params"])
    sampling = {key: getattr(agent, key) for key in _SAMPLING_KEYS if node[key].is_set}
    for key in sampling:
        if key in agent.params:
            raise node[key].error("`params` sets this too; keep one of the two")
    return replace(agent, params=agent.params | sampling)


def _resolve_memory(agent: AgentConfig, node: Node, settings: Settings, warnings: list[str]) -> AgentConfig:
    if agent.memory_dir and agent.memory_class:
        raise node["memory_class"].error("memory is kept in one place; remove this or `memory_dir`")
    if agent.memory_class and not is_import_path(agent.memory_class):
        raise node["memory_class"].error("expected module:Class, such as notes:Notes for notes.py")
    custom_backend = agent.memory_dir or agent.memory_class
    if custom_backend and agent.memory_retention:
        raise node["memory_retention"].error("only memory in the store expires; remove this")
    folder = agent.memory_dir and _reachable_path(node["memory_dir"])
    if folder and folder.is_file():
        raise node["memory_dir"].error("this is a file; name a directory")
    if folder and settings.store:
        fix = "remove it to keep memory in Redis"
        warnings.append(node["memory_dir"].warning(f"all replicas must share this folder; {fix}"))
    enabled = agent.memory if node["memory"].is_set else bool(custom_backend)
    if not (enabled or node["memory"].is_set) and any(node[key].is_set for key in _MEMORY_TUNING_KEYS):
        warnings.append(node.warning("its memory settings have no effect; add `memory: true`"))
    return replace(agent, memory=enabled, memory_dir=str(folder))


def _resolve_skills(agent: AgentConfig, node: Node, settings: Settings, warnings: list[str]) -> AgentConfig:
    folder = agent.skills_dir and _reachable_path(node["skills_dir"])
    if folder and folder.is_file():
        raise node["skills_dir"].error("this is a file; name a directory, or list the file under `skills`")
    if folder and not folder.is_dir():
        warnings.append(node["skills_dir"].warning(f"there is no directory {folder} yet"))
    tools = settings.expand_tool_sets(agent.tools)
    skills = [_resolve_skill(item, tools, warnings) for item in node["skills"].items()]
    return replace(agent, skills_dir=str(folder), skills=list(dict.fromkeys(skills)))


def _resolve_skill(item: Node, tools: Collection[str], warnings: list[str]) -> str:
    """Return a starter skill's name, or the absolute path of any other skill."""
    name = item.stripped()
    if skill_tools := STARTER_SKILLS.get(name):
        if not any(tool in tools for tool in skill_tools):
            fix = f"add {', '.join(skill_tools)} to its `tools`"
            warnings.append(item.warning(f"the agent has none of the tools that this skill teaches; {fix}"))
        return name
    if name and (path := _reachable_path(item)).exists():
        return str(path)
    match = closest_match(name, STARTER_SKILLS)
    fix = f"did you mean {match}?" if match else "a path is relative to this file"
    raise item.error(f"there is no such file, directory or starter skill; {fix}")


def _reachable_path(node: Node) -> Path:
    """Return the absolute path that `node` names. It need not exist, but any other OS error is refused."""
    path = resolve_path(node.file.absolute(), node.stripped())
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except OSError as error:
        raise node.error(f"can't reach this path: {error.strerror}") from None
    return path
