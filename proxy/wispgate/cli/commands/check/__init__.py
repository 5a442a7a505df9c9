"""`wispgate check` validates a config. With --live it also talks to each deployment: start at `live.py`."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, get_args

import click

from wispgate.cli.options import config_option
from wispgate.cli.terminal import note, print_fields
from wispgate.core.errors import SetupError

if TYPE_CHECKING:
    from wispgate.config import Config
    from wispgate.tools.definition import Tool

# A call to Grok reserves $0.40, however little it then costs.
_DEFAULT_MAX_COST = 1
_MAX_COST_LIMIT = 100
_DEFAULT_TIMEOUT = 600


@click.command()
@config_option
@click.option(
    "--live", is_flag=True, help="Also hold a short conversation with each model. This costs money."
)
@click.option(
    "--model",
    "-m",
    "names",
    multiple=True,
    help="With --live: only this model, which may be one that a wildcard serves. May be repeated.",
)
@click.option(
    "--max-cost",
    type=float,
    metavar="USD",
    help=f"With --live: the budget for each deployment.  [default: {_DEFAULT_MAX_COST}]",
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 86_400),
    metavar="SECONDS",
    help=f"With --live: the time for each step.  [default: {_DEFAULT_TIMEOUT}]",
)
def check(
    config_path: Path, live: bool, names: tuple[str, ...], max_cost: float | None, timeout: int | None
) -> None:
    """Find mistakes in a config, its tools and its skills, without starting."""
    if not live and (names or max_cost is not None):
        raise click.UsageError("--model and --max-cost need --live.")
    if timeout and not live:
        raise click.UsageError("--timeout needs --live.")
    if max_cost is not None and not 0 < max_cost <= _MAX_COST_LIMIT:
        raise click.UsageError(f"--max-cost takes an amount above 0 and up to {_MAX_COST_LIMIT} USD.")
    config = _check_files(config_path)
    if live:
        from wispgate.cli.commands.check.live import check_live

        check_live(config, names, max_cost or _DEFAULT_MAX_COST, timeout or _DEFAULT_TIMEOUT)


def _check_files(config_path: Path) -> Config:
    """Load the config and all that it names, and print a summary."""
    from wispgate.agents.hooks import Hooks
    from wispgate.cli.commands.check.deployments import format_location
    from wispgate.config import load_config
    from wispgate.core.sanitize import Secrets
    from wispgate.core.tool import Tier
    from wispgate.net.clients import HttpClients
    from wispgate.tools.configured import ConfiguredTools

    config = load_config(config_path)
    for warning in config.warnings:
        note(f"Warning: {warning}")
    # Handlers are imported as `serve` imports them, but leave no __pycache__ behind.
    os.environ.update(config.variables)
    sys.dont_write_bytecode = True
    catalogue = ConfiguredTools(config, HttpClients())
    Hooks(config, Secrets(()))
    agents, skill_errors = _check_agents(config, catalogue.tools)

    models = config.settings.models
    if not models:
        note("Warning: there are no models, so every chat request will fail. Add one under `models`.")
    summary: dict[str, list[str]] = {"models": []}
    for name, model in models.items():
        providers = dict.fromkeys(deployment.provider for deployment in model.pool)
        summary["models"].append(f"{name} ({' + '.join(providers)})")
        if pool := [f"{format_location(entry)} (weight {entry.weight:.15g})" for entry in model.deployments]:
            summary[f"deployments of {name}"] = pool
        if model.fallbacks:
            summary[f"fallbacks of {name}"] = model.fallbacks
    for tier in get_args(Tier):
        summary[f"{tier} tools"] = [name for name, tool in config.settings.tools.items() if tool.tier == tier]
    if servers := config.settings.mcp_servers:
        summary["MCP servers"] = list(servers)
        note("MCP servers are not started or reached here. To do that: wispgate mcp list")
    summary |= agents
    summary["policies"] = list(config.policies)
    print_fields({heading: ", ".join(names) or "none" for heading, names in summary.items()})
    if skill_errors:
        for problem in skill_errors:
            note(problem)
        raise SetupError("The gateway would start, but without the skills in these files.")
    click.echo(f"{config_path} is valid.")
    return config


def _check_agents(config: Config, tools: Mapping[str, Tool]) -> tuple[dict[str, list[str]], list[str]]:
    """Return the agents' lines of the summary, and the errors in their skills' files."""
    from wispgate.agents.memory.custom_backend import load_memory_class
    from wispgate.agents.skills.library import SkillLibrary

    agents = config.settings.agents
    skill_errors = []
    summary = {"agents": [f"{name} ({agent.model})" for name, agent in agents.items()]} if agents else {}
    for name, agent in agents.items():
        if agent.memory and agent.memory_class:
            load_memory_class(config, name)
        if agent.has_skills:
            snapshot = SkillLibrary(config, name, tools).read()
            summary[f"skills of {name}"] = [skill.name for skill in snapshot.skills.values()]
            if skill_tools := [f"{key} ({tool.tier})" for key, tool in snapshot.tools.items()]:
                summary[f"skill tools of {name}"] = skill_tools
            skill_errors += snapshot.broken
            for warning in snapshot.warnings:
                note(f"Warning: {warning}")
    return summary, list(dict.fromkeys(skill_errors))
