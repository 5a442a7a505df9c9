"""Reloads the config when its files change or on SIGHUP, and reports how that went."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Protocol, cast

import structlog
from msgspec.structs import replace

from wispgate.config import Config, load_config
from wispgate.config.importers import litellm
from wispgate.config.policy_files import Policies
from wispgate.config.yaml.environment import expand_variables, read_dotenv
from wispgate.config.yaml.node import resolve_path
from wispgate.config.yaml.parse import read_yaml
from wispgate.core.background import BackgroundTasks
from wispgate.core.errors import SetupError
from wispgate.core.sanitize import Secrets
from wispgate.server import process

_POLL_SECONDS = 0.5
_ROOT_KEYS = ("master_key", "secret_key")

log = structlog.get_logger()


class Reloadable(Protocol):
    """A server, or a supervisor of several."""

    config: Config

    async def reload(self, config: Config) -> None:
        """Change to this config. After a `SetupError`, nothing has changed."""

    def record_reload(self, error: str | None) -> None:
        """Add the outcome to the audit log."""


class Reloader:
    """Watches the config's files, and hands each good config to its target."""

    def __init__(self, files: "ConfigFiles", written: Config, completed: Config) -> None:
        """`completed` is `written` with its generated root keys."""
        self._files = files
        self._generated: dict[str, str] = {
            key: getattr(completed.settings, key) for key in _ROOT_KEYS if not getattr(written.settings, key)
        }
        self._hangup = asyncio.Event()

    @asynccontextmanager
    async def watching(self, target: Reloadable, secrets: Secrets) -> AsyncIterator[None]:
        process.on_hangup(self._hangup.set)
        tasks = BackgroundTasks()
        tasks.repeat("config watcher", partial(self._reload_on_change, target, secrets), every=0)
        try:
            yield
        finally:
            await tasks.close()

    async def _reload_on_change(self, target: Reloadable, secrets: Secrets) -> None:
        await self._wait_for_change()
        try:
            if not (config := await asyncio.to_thread(self._load)):
                return
            secrets.add(config.secrets)
            await target.reload(self._check_and_complete(config, target.config))
        except Exception as error:  # Whatever it is, the old config goes on serving.
            cause = secrets.scrub(str(error) if isinstance(error, SetupError) else repr(error))
            log.error("config refused", error=cause)
            target.record_reload(cause)
        else:
            for warning in config.warnings:
                log.warning("config", message=warning)
            log.info("config reloaded")
            target.record_reload(None)

    async def _wait_for_change(self) -> None:
        """Wait for SIGHUP, or for files that have changed and then stayed as they are for one poll."""
        before = self._files.loaded
        while not self._hangup.is_set():
            await process.wait_for_first(self._hangup.wait(), timeout=_POLL_SECONDS)
            now = await asyncio.to_thread(self._files.read)
            if now == before != self._files.loaded:
                break
            before = now
        self._hangup.clear()

    def _load(self) -> Config | None:
        """Load the config. Return None if a file changed meanwhile, which the next polls will notice."""
        config = self._files.load()
        return config if self._files.read() == self._files.loaded else None

    def _check_and_complete(self, config: Config, old: Config) -> Config:
        """Add the generated root keys, and refuse a config that has lost a root key, a policy or every model.

        A file that was cut short may still be valid.
        """
        if old.settings.models and not config.settings.models:
            raise SetupError(f"{config.path}: models: none is left; if that is meant, restart the gateway")
        # The shipped policy of the same name would take over, and may be laxer.
        own = cast(Policies, config.policies).custom.keys()
        old_own = cast(Policies, old.policies).custom.keys()
        if gone := sorted((old_own - own) & config.policies.keys()):
            fix = "restore it, or restart to use the shipped one"
            raise SetupError(f"{config.path}: policies: your policy {gone[0]} is gone; {fix}")
        missing = [key for key in _ROOT_KEYS if not getattr(config.settings, key)]
        if lost := [key for key in missing if key not in self._generated]:
            raise SetupError(
                f"{config.path}: {lost[0]}: this is no longer set; restore it, or restart to generate one"
            )
        kept = {key: self._generated[key] for key in missing}
        settings = replace(config.settings, **kept)
        return replace(config, settings=settings, secrets=config.secrets.union(kept.values()))


class ConfigFiles:
    """Finds and reads the files that a config comes from. Every method blocks.

    Changes are found by comparing contents, which no rename, symlink swap, bind mount or coarse clock hides.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        # Copied before `.env` is exported, or its old values would win over its new ones.
        self._environ = dict(os.environ)
        self._files: set[Path] = set()
        self._policies: Path | None = None
        self.loaded: dict[Path, bytes | None] = {}
        """What the files held just before the latest `load`, whether or not that succeeded."""

    def load(self) -> Config:
        self._find()
        self.loaded = self.read()
        return load_config(self._path, environ=self._environ)

    def read(self) -> dict[Path, bytes | None]:
        files = set(self._files)
        if self._policies:
            with suppress(OSError, ValueError):
                files.update(filter(_is_policy, self._policies.iterdir()))
        return {file: _read_file(file) for file in files}

    def _find(self) -> None:
        """List the files as far as a broken config allows, so that a fix to any of them is noticed."""
        dotenv = self._path.parent / ".env"
        self._files = {self._path, dotenv}
        with suppress(SetupError, OSError, ValueError):
            self._find_includes(self._path, set())
            root = litellm.merge_includes(read_yaml(self._path))
            variables = self._environ | read_dotenv(dotenv, self._environ)
            variables |= litellm.declared_variables(root, variables)
            name = expand_variables(root["policies"], variables).value
            self._policies = None
            if isinstance(name, str) and name.strip():
                self._policies = resolve_path(self._path, name.strip())

    def _find_includes(self, file: Path, seen: set[Path]) -> None:
        self._files.add(file)
        if file.resolve() not in seen:
            seen.add(file.resolve())
            with suppress(SetupError):
                for entry in read_yaml(file)["include"].items():
                    self._find_includes(file.parent / entry.text(), seen)


def _is_policy(file: Path) -> bool:
    return file.suffix.lower() in (".yaml", ".yml") and not file.name.startswith(".")


def _read_file(file: Path) -> bytes | None:
    try:
        # Secret managers serve `.env` through a named pipe, and reading one may wait or prompt.
        return file.read_bytes() if file.is_file() else None
    except (OSError, ValueError):
        return None
