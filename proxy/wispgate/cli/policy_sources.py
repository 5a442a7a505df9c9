"""Finds the policy that a command names, and the config's tools, without needing the config's secrets."""

import os
from collections.abc import Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from wispgate.config.environment import expand, read_dotenv
from wispgate.config.node import Node, suggestion
from wispgate.config.paths import beside
from wispgate.config.policy_files import own_files, read_file, shipped_files
from wispgate.config.yaml_file import read_yaml


class Sources:
    def __init__(self, config_path: Path) -> None:
        is_named = click.get_current_context().get_parameter_source("config_path") != ParameterSource.DEFAULT
        self._variables = {**os.environ, **read_dotenv(config_path.parent / ".env", os.environ)}
        config = read_yaml(config_path) if is_named or config_path.exists() else Node(None, config_path)
        self._config = expand(config, self._variables)
        self.tools = self._config["tools"]
        self.servers = [
            server["alias"].text().strip().replace(" ", "_") or name
            for name, server in self._config["mcp_servers"].entries().items()
        ]

    def read(self, names: Sequence[str]) -> list[Node]:
        files = [self._find(name) for name in names] or list(self._own().values())
        if not files:
            raise click.UsageError(
                f"{self._config.file} has no policies of its own. Name a file or a policy, "
                "or set `policies` there to the directory that holds yours."
            )
        return [read_file(file, self._variables) for file in files]

    def _find(self, name: str) -> Path:
        if Path(name).is_file():
            return Path(name)
        known = shipped_files() | self._own()
        if name not in known:
            raise click.UsageError(f"There is no file or policy {name}; {suggestion(name, known)}")
        return known[name]

    def _own(self) -> dict[str, Path]:
        setting = self._config["policies"]
        directory = setting.text().strip()
        return own_files(beside(setting.file, directory) if directory else None, setting)
