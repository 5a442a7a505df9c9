"""Turns `create_app`'s arguments into a config that is ready to serve."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

from msgspec.structs import replace

from wispgate.agents.hooks import Hooks
from wispgate.agents.memory.custom_backend import load_memory_class
from wispgate.agents.skills.library import SkillLibrary
from wispgate.config import Config, Settings, load_config, with_root_keys
from wispgate.config.policy_files import Policies, unmatched_glob_warnings
from wispgate.core.errors import SetupError
from wispgate.core.sanitize import Secrets
from wispgate.mounting.function_tools import build_function_tool
from wispgate.net.clients import HttpClients
from wispgate.tools.configured import ConfiguredTools
from wispgate.tools.definition import Tool


def load_embedded_config(path: str | os.PathLike[str], functions: Iterable[Callable[..., Any]]) -> Config:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"`config` is the path of a config file, not a {type(path).__name__}.")
    config = load_config(Path(path))
    given = _build_tools(functions, config.settings)
    config = replace(config, app_tools=given, warnings=_updated_warnings(config, given))
    os.environ.update(config.variables)
    config = with_root_keys(config)
    _check_imports(config)
    return config


def _check_imports(config: Config) -> None:
    """Import the config's Python code now, or a mistake in it would show only at the first request."""
    tools = ConfiguredTools(config, HttpClients()).tools
    Hooks(config, Secrets(()))
    for name, agent in config.settings.agents.items():
        if agent.has_skills:
            SkillLibrary(config, name, tools)
        if agent.memory and agent.memory_class:
            load_memory_class(config, name)


def _build_tools(functions: Iterable[Callable[..., Any]], settings: Settings) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for function in functions:
        try:
            tool = build_function_tool(function, settings.limits.tool_call)
            name = tool.spec.name
            if name in tools or _is_taken(name, settings):
                raise ValueError(f"the name {name} is taken; give it another `name`")
        except ValueError as error:
            raise SetupError(f"tools: {getattr(function, '__qualname__', function)}: {error}") from None
        tools[name] = tool
    return tools


def _is_taken(name: str, settings: Settings) -> bool:
    is_mcp_tool = any(name.startswith(f"{server}__") for server in settings.mcp_servers)
    is_skill_tool = any(name in agent.handlers for agent in settings.agents.values())
    return is_mcp_tool or is_skill_tool or name in settings.tools or name in settings.tool_sets


def _updated_warnings(config: Config, given: Iterable[str]) -> tuple[str, ...]:
    """Check the policies again, since they were first checked against the file's tools alone."""
    settings = config.settings
    servers = settings.mcp_servers
    policies = cast(Policies, config.policies).custom.values()

    def unmatched_among(*tools: str) -> list[str]:
        return [text for policy in policies for text in unmatched_glob_warnings(policy, tools, servers)]

    stale = unmatched_among(*settings.tools)
    kept = [text for text in config.warnings if text not in stale]
    return (*kept, *unmatched_among(*settings.tools, *given))
