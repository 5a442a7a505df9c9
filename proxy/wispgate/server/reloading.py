"""Decides when the config is loaded again, and reports how that went."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Protocol, cast

import structlog
from msgspec.structs import replace

from wispgate.config import Config
from wispgate.config.policy_files import Policies
from wispgate.core.errors import SetupError
from wispgate.core.secrets import Secrets
from wispgate.server import process
from wispgate.server.sources import Sources

_POLL_SECONDS = 0.5
_ROOT_KEYS = ("master_key", "secret_key")

log = structlog.get_logger()


class Reloadable(Protocol):
    config: Config

    async def reload(self, config: Config) -> None:
        """After a `SetupError`, nothing has changed."""

    def record_reload(self, error: str | None) -> None:
        """Add the outcome to the audit log."""


class Reloader:
    def __init__(self, sources: Sources, written: Config, completed: Config) -> None:
        """`completed` is `written` with its generated root keys."""
        self._sources = sources
        self._generated: dict[str, str] = {
            key: getattr(completed.settings, key) for key in _ROOT_KEYS if not getattr(written.settings, key)
        }
        self._hangup = asyncio.Event()

    @asynccontextmanager
    async def watching(self, target: Reloadable, secrets: Secrets) -> AsyncIterator[None]:
        process.on_hangup(self._hangup.set)
        watcher = asyncio.create_task(self._watch(target, secrets))
        try:
            yield
        finally:
            watcher.cancel()

    async def _watch(self, target: Reloadable, secrets: Secrets) -> None:
        while True:
            await self._change()
            try:
                if not (config := await asyncio.to_thread(self._load)):
                    continue
                secrets.add(config.secrets)
                await target.reload(self._completed(config, target.config))
            except Exception as error:  # whatever it is, the old config goes on serving
                cause = secrets.scrub(str(error) if isinstance(error, SetupError) else repr(error))
                log.error("config refused", error=cause)
                target.record_reload(cause)
            else:
                for warning in config.warnings:
                    log.warning("config", message=warning)
                log.info("config reloaded")
                target.record_reload(None)

    async def _change(self) -> None:
        """Wait for SIGHUP, or for files that have changed and then stayed as they are for one poll."""
        before = self._sources.loaded
        while not self._hangup.is_set():
            await process.first_of(self._hangup.wait(), timeout=_POLL_SECONDS)
            now = await asyncio.to_thread(self._sources.read)
            if now == before != self._sources.loaded:
                break
            before = now
        self._hangup.clear()

    def _load(self) -> Config | None:
        """None if a file changed meanwhile, which the next polls will notice."""
        config = self._sources.load()
        return config if self._sources.read() == self._sources.loaded else None

    def _completed(self, config: Config, old: Config) -> Config:
        """A file that was cut short may still be valid, so losing a root key or every model is refused."""
        if old.settings.models and not config.settings.models:
            raise SetupError(f"{config.path}: models: none is left; if that is meant, restart the gateway")
        # The shipped policy of the same name would take over, and may be laxer.
        own, old_own = (cast(Policies, each.policies).own.keys() for each in (config, old))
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
