"""`wispgate check`."""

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
    from wispgate.config import Config, ModelConfig
    from wispgate.tools.definition import Tool

# A call to Grok reserves $0.40, however little it then costs.
_DEFAULT_MAX_COST = 1
_LARGEST_MAX_COST = 100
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
    if max_cost is not None and not 0 < max_cost <= _LARGEST_MAX_COST:
        raise click.UsageError(f"--max-cost takes an amount above 0 and up to {_LARGEST_MAX_COST} USD.")
    config = _check_files(config_path)
    if live:
        from wispgate.cli.live.command import check_live

        check_live(config, names, max_cost or _DEFAULT_MAX_COST, timeout or _DEFAULT_TIMEOUT)


def _check_files(config_path: Path) -> "Config":
    """Loads the config and all that it names, and prints a summary."""
    from wispgate.agents.hooks import Hooks
    from wispgate.config import load_config
    from wispgate.core.secrets import Secrets
    from wispgate.core.tool import Tier
    from wispgate.net.clients import Clients
    from wispgate.tools.catalogue import load_catalogue

    config = load_config(config_path)
    for warning in config.warnings:
        note(f"Warning: {warning}")
    # Handlers are imported as `serve` imports them, but leave no __pycache__ behind.
    os.environ.update(config.variables)
    sys.dont_write_bytecode = True
    catalogue = load_catalogue(config, Clients())
    Hooks(config, Secrets(()))
    agents, broken = _check_agents(config, catalogue.tools)

    models, tools = config.settings.models, config.settings.tools
    if not models:
        note("Warning: there are no models, so every chat request will fail. Add one under `models`.")
    summary = {"models": [f"{name} ({_providers(model)})" for name, model in models.items()]}
    for name, model in models.items():
        if model.deployments:
            summary[f"deployments of {name}"] = [_described(each) for each in model.deployments]
        if model.fallbacks:
            summary[f"fallbacks of {name}"] = model.fallbacks
    for tier in get_args(Tier):
        summary[f"{tier} tools"] = [name for name, tool in tools.items() if tool.tier == tier]
    if servers := config.settings.mcp_servers:
        summary["MCP servers"] = list(servers)
        note("MCP servers are not started or reached here. To do that: wispgate mcp list")
    summary |= agents
    summary["policies"] = list(config.policies)
    print_fields({heading: ", ".join(names) or "none" for heading, names in summary.items()})
    if broken:
        for problem in broken:
            note(problem)
        raise SetupError("The gateway would start, but without the skills in these files.")
    click.echo(f"{config_path} is valid.")
    return config


def _check_agents(config: "Config", tools: Mapping[str, "Tool"]) -> tuple[dict[str, list[str]], list[str]]:
    """Their lines of the summary, and what is wrong with their skills' files."""
    from wispgate.agents.memory.in_class import load_class
    from wispgate.agents.skills.library import Library

    agents, broken = config.settings.agents, []
    summary = {"agents": [f"{name} ({agent.model})" for name, agent in agents.items()]} if agents else {}
    for name, agent in agents.items():
        if agent.memory and agent.memory_class:
            load_class(config, name)
        if agent.has_skills:
            shelf = Library(config, name, tools).read()
            summary[f"skills of {name}"] = [skill.name for skill in shelf.skills.values()]
            if shelf.tools:
                summary[f"skill tools of {name}"] = [
                    f"{key} ({each.tier})" for key, each in shelf.tools.items()
                ]
            broken += shelf.broken
            for warning in shelf.warnings:
                note(f"Warning: {warning}")
    return summary, list(dict.fromkeys(broken))


def _providers(model: "ModelConfig") -> str:
    return " + ".join(dict.fromkeys(each.provider for each in model.pool))


def _described(deployment: "ModelConfig") -> str:
    from wispgate.cli.live.deployments import location

    return f"{location(deployment)} (weight {deployment.weight:.15g})"
