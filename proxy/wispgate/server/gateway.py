"""Serves the gateway in this process: starts it, reloads its config, and drains it."""

import asyncio
import gc
import importlib
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from itertools import chain
from pathlib import Path

import structlog
from msgspec.structs import astuple

from wispgate import audit
from wispgate.agents.hooks import Hooks
from wispgate.app import App, open_app
from wispgate.config import Config, Settings
from wispgate.core.errors import SetupError
from wispgate.core.sanitize import Secrets
from wispgate.server.http_server import HttpServer
from wispgate.server.imports import import_without
from wispgate.server.process import StopSignal, wait_for_first
from wispgate.telemetry import tracing
from wispgate.tools.configured import ConfiguredTools

log = structlog.get_logger()


class ExportedVariables:
    """Keeps the config's variables in `os.environ`, where Python tools read their own settings."""

    def __init__(self) -> None:
        self._inherited = dict(os.environ)
        self._names: set[str] = set()

    def set(self, variables: Mapping[str, str]) -> None:
        for name in self._names - variables.keys():
            if name in self._inherited:
                os.environ[name] = self._inherited[name]
            else:
                os.environ.pop(name, None)
        self._names = {*variables}
        os.environ.update(variables)


class ImportedModules:
    """Notices edits to the modules that a config names, since Python imports a module only once."""

    def __init__(self, settings: Settings) -> None:
        self._sources: dict[str, bytes] = {}
        """What each file held when it was first seen imported."""
        self.warn_of_edits(settings)

    def warn_of_edits(self, settings: Settings) -> list[str]:
        """Log and return a warning for each edited module, and remember those that are newly imported."""
        warnings = []
        for name in sorted({reference.partition(":")[0] for reference in _python_references(settings)}):
            if not (file := getattr(sys.modules.get(name), "__file__", None)):
                continue
            with suppress(OSError):
                source = Path(file).read_bytes()
                if self._sources.setdefault(file, source) != source:
                    warning = f"{file} has changed since it was imported; restart to use the new code"
                    log.warning("config", message=warning)
                    warnings.append(warning)
        return warnings


def _python_references(settings: Settings) -> Iterator[str]:
    yield from (tool.python for tool in settings.tools.values() if tool.python)
    yield from chain(*astuple(settings.hooks))
    for agent in settings.agents.values():
        yield from chain(*astuple(agent.hooks))
        yield from (handler.python for handler in agent.handlers.values())
        if agent.memory_class:
            yield agent.memory_class


class GatewayServer:
    """The app and the HTTP server in front of it."""

    def __init__(self, config: Config, app: App, server: HttpServer, exports: ExportedVariables) -> None:
        self.config = config
        self._app = app
        self._server = server
        self._exports = exports
        self._modules = ImportedModules(config.settings)

    async def reload(self, config: Config) -> None:
        # Before the variables are exported, since a running tool may quote one at once.
        self._app.secrets.add(config.secrets)
        try:
            self._exports.set(config.variables)
            await asyncio.to_thread(self._import_tools, config)
            self._app.reload(config)
            self.config = config
        except SetupError as error:
            raise SetupError(". ".join([str(error), *self._modules.warn_of_edits(config.settings)])) from None
        else:
            self._modules.warn_of_edits(config.settings)
        finally:
            self._exports.set(self.config.variables)

    def record_reload(self, error: str | None) -> None:
        kind: audit.RecordType = "config_refused" if error else "config_reloaded"
        error = error and self._app.secrets.scrub(error)
        self._app.audit_log.add(audit.record(kind, None, path=str(self.config.path), error=error))

    async def drain(self, stop: StopSignal, *, with_delay: bool = True) -> None:
        """Fail readiness for `shutdown.delay`, then give requests and runs `shutdown.grace` to finish."""
        shutdown = self.config.settings.shutdown
        delay = float(shutdown.delay) if with_delay else 0
        self._app.start_draining()
        self._server.end_keep_alive()
        log.info("draining", delay=delay, grace=float(shutdown.grace))
        await wait_for_first(stop.forced.wait(), timeout=delay)
        self._server.stop_accepting()
        await wait_for_first(self._finish_work(shutdown.grace), stop.forced.wait(), timeout=shutdown.grace)
        if cut := await self._server.cut():
            log.warning("connections cut", count=cut)

    async def _finish_work(self, seconds: float) -> None:
        # Requests first, because one may still start a run.
        await self._server.finish_requests()
        await self._app.runs.drain(seconds)
        await self._app.hold_keeper.drain(seconds)

    def _import_tools(self, config: Config) -> None:
        """Import the config's Python code ahead of the swap. It may take seconds, so use a thread."""
        importlib.invalidate_caches()
        if config.settings.mcp_servers or config.settings.connections:
            importlib.import_module("wispgate.tools.mcp.servers")
        ConfiguredTools(config, self._app.clients)
        Hooks(config, self._app.secrets)


@asynccontextmanager
async def open_server(
    config: Config, listener: socket.socket, secrets: Secrets, *, only_own: bool = False
) -> AsyncIterator[GatewayServer]:
    """Start accepting connections. Leaving writes the last records, so call `drain` first."""
    exports = ExportedVariables()
    exports.set(config.variables)
    if config.settings.store:
        import_without("redis.asyncio", "cryptography", "jwt", "opentelemetry")
    async with open_app(config, secrets, only_own=only_own) as app:
        if tracing.tracer:
            tracing.tracer.install_globally()
        server = HttpServer(app)
        # What start-up made lives for good; spare the collector from walking it again and again.
        gc.freeze()
        gc.set_threshold(20_000)
        await server.start(listener)
        yield GatewayServer(config, app, server, exports)
