"""Checks each agent's entry. Its skill files and its imports are read where the agent is built."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from wispgate.config.agent_schema import OWN_TOOLS, STARTER_SKILLS, AgentConfig, SkillHandler
from wispgate.config.model_schema import ModelConfig
from wispgate.config.models import check_params
from wispgate.config.node import Node, closest, suggestion
from wispgate.config.paths import beside
from wispgate.config.routing import entry_for
from wispgate.config.schema import Settings
from wispgate.config.tool_schema import ToolConfig
from wispgate.config.tools import is_import_path, resolve_tool

_SAMPLING = ("temperature", "top_p", "max_tokens", "seed", "stop", "reasoning_effort")
_MEMORY_TUNING = ("memory_tokens", "max_memories", "memory_retention")


def resolve_agents(settings: Settings, root: Node, warnings: list[str]) -> dict[str, AgentConfig]:
    """`settings` has its models and tool sets resolved."""
    agents = {}
    for name, agent in settings.agents.items():
        node = root["agents"][name]
        _check_names(name, agent, node, settings)
        for tool, handler in agent.handlers.items():
            _check_handler(tool, handler, node["handlers"][tool], settings)
        agent = _with_memory(_with_params(agent, node), node, settings, warnings)
        agents[name] = _with_skills(agent, node, settings, warnings)
    return agents


def _check_names(name: str, agent: AgentConfig, node: Node, settings: Settings) -> None:
    if not name or "*" in name:
        raise node.mistake("an agent's name can't be empty or hold a *")
    if name in settings.models:
        raise node.mistake("a model has this name too, and clients send either as `model`; rename one")
    if agent.model in settings.agents:
        raise node["model"].mistake("this is an agent; name one of `models`")
    if "*" in agent.model:
        raise node["model"].mistake("an agent has one model; write a name that the * would match")
    if not (agent.model and entry_for(agent.model, settings.models)):
        fix = suggestion(agent.model, settings.models) if settings.models else "add it to `models`"
        raise node["model"].mistake(f"unknown model; {fix}")


def _check_handler(name: str, handler: SkillHandler, node: Node, settings: Settings) -> None:
    resolve_tool(name, ToolConfig(handler.tier, python=handler.python), node, [])
    if name in settings.tools:
        raise node.mistake("`tools` has this name too, and a skill binds to that entry; keep one of the two")
    server, separator, _ = name.partition("__")
    if name in OWN_TOOLS or name in settings.tool_sets or (separator and server in settings.mcp_servers):
        raise node.mistake("this name is taken by the gateway, a tool set or an MCP server; rename it")


def _with_params(agent: AgentConfig, node: Node) -> AgentConfig:
    check_params(ModelConfig(params=agent.params), node["params"])
    given = {key: getattr(agent, key) for key in _SAMPLING if node[key].given}
    for key in given:
        if key in agent.params:
            raise node[key].mistake("`params` sets this too; keep one of the two")
    return replace(agent, params=agent.params | given)


def _with_memory(agent: AgentConfig, node: Node, settings: Settings, warnings: list[str]) -> AgentConfig:
    if agent.memory_dir and agent.memory_class:
        raise node["memory_class"].mistake("memory is kept in one place; remove this or `memory_dir`")
    if agent.memory_class and not is_import_path(agent.memory_class):
        raise node["memory_class"].mistake("expected module:Class, such as notes:Notes for notes.py")
    place = agent.memory_dir or agent.memory_class
    if place and agent.memory_retention:
        raise node["memory_retention"].mistake("only memory in the store expires; remove this")
    folder = agent.memory_dir and _path(node["memory_dir"])
    if folder and folder.is_file():
        raise node["memory_dir"].mistake("this is a file; name a directory")
    if folder and settings.store:
        fix = "remove it to keep memory in Redis"
        warnings.append(node["memory_dir"].remark(f"all replicas must share this folder; {fix}"))
    is_on = agent.memory if node["memory"].given else bool(place)
    if not (is_on or node["memory"].given) and any(node[key].given for key in _MEMORY_TUNING):
        warnings.append(node.remark("its memory settings have no effect; add `memory: true`"))
    return replace(agent, memory=is_on, memory_dir=str(folder))


def _with_skills(agent: AgentConfig, node: Node, settings: Settings, warnings: list[str]) -> AgentConfig:
    folder = agent.skills_dir and _path(node["skills_dir"])
    if folder and folder.is_file():
        raise node["skills_dir"].mistake("this is a file; name a directory, or list the file under `skills`")
    if folder and not folder.is_dir():
        warnings.append(node["skills_dir"].remark(f"there is no directory {folder} yet"))
    tools = settings.tools_in(agent.tools)
    skills = [_skill(item, tools, warnings) for item in node["skills"].items()]
    return replace(agent, skills_dir=str(folder), skills=list(dict.fromkeys(skills)))


def _skill(item: Node, tools: Collection[str], warnings: list[str]) -> str:
    name = item.text().strip()
    if taught := STARTER_SKILLS.get(name):
        if not any(tool in tools for tool in taught):
            fix = f"add {', '.join(taught)} to its `tools`"
            warnings.append(item.remark(f"the agent has none of the tools that this skill teaches; {fix}"))
        return name
    if name and (path := _path(item)).exists():
        return str(path)
    meant = closest(name, STARTER_SKILLS)
    fix = f"did you mean {meant}?" if meant else "a path is relative to this file"
    raise item.mistake(f"there is no such file, directory or starter skill; {fix}")


def _path(node: Node) -> Path:
    path = beside(node.file.absolute(), node.text().strip())
    try:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except OSError as error:
        raise node.mistake(f"can't reach this path: {error.strerror}") from None
    return path
