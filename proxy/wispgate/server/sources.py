"""The files that a config is read from, and whether they have changed.

Their contents are compared, which no rename, symlink swap, bind mount or coarse clock can hide.
"""

import os
from contextlib import suppress
from pathlib import Path

from wispgate.config import Config, litellm, load_config
from wispgate.config.environment import expand, read_dotenv
from wispgate.config.paths import beside
from wispgate.config.yaml_file import read_yaml
from wispgate.core.errors import SetupError

Contents = dict[Path, bytes | None]


class Sources:
    """Everything here blocks."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # Copied before `.env` is exported, or its old values would win over its new ones.
        self._environ = dict(os.environ)
        self._files: set[Path] = set()
        self._policies: Path | None = None
        self.loaded: Contents = {}
        """What the files held just before the latest `load`, whether or not that succeeded."""

    def load(self) -> Config:
        self._find()
        self.loaded = self.read()
        return load_config(self._path, environ=self._environ)

    def read(self) -> Contents:
        files = set(self._files)
        if self._policies:
            with suppress(OSError, ValueError):
                files.update(filter(_is_policy, self._policies.iterdir()))
        return {file: _content(file) for file in files}

    def _find(self) -> None:
        """Goes as far as a broken config allows, so that mending any of its files is noticed."""
        dotenv = self._path.parent / ".env"
        self._files = {self._path, dotenv}
        with suppress(SetupError, OSError, ValueError):
            self._find_includes(self._path, set())
            root = litellm.with_includes(read_yaml(self._path))
            variables = self._environ | read_dotenv(dotenv, self._environ)
            variables |= litellm.declared_variables(root, variables)
            name = expand(root["policies"], variables).value
            self._policies = None
            if isinstance(name, str) and name.strip():
                self._policies = beside(self._path, name.strip())

    def _find_includes(self, file: Path, seen: set[Path]) -> None:
        self._files.add(file)
        if file.resolve() not in seen:
            seen.add(file.resolve())
            with suppress(SetupError):
                for entry in read_yaml(file)["include"].items():
                    self._find_includes(file.parent / entry.text(), seen)


def _is_policy(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml") and not file.name.startswith(".")


def _content(file: Path) -> bytes | None:
    try:
        # Secret managers serve `.env` through a named pipe, and reading one may wait or prompt.
        return file.read_bytes() if file.is_file() else None
    except (OSError, ValueError):
        return None
