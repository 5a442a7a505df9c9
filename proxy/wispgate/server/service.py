"""One process that serves: it starts, takes new configs and drains."""

import asyncio
import gc
import importlib
import os
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import structlog

from wispgate import audit
from wispgate.agents.hooks import Hooks
from wispgate.app import App, open_app
from wispgate.config import Config
from wispgate.log_scrubber import Scrubber
from wispgate.server.http_server import HttpServer
from wispgate.server.process import Stop, first_of
from wispgate.tools.catalogue import load_catalogue

log = structlog.get_logger()


class Exports:
    """The config's variables in `os.environ`, where Python tools read their own settings."""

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


class Service:
    def __init__(self, config: Config, app: App, server: HttpServer, exports: Exports) -> None:
        self.config, self._app, self._server, self._exports = config, app, server, exports

    async def reload(self, config: Config) -> None:
        # Before the variables are exported, since a running tool may quote one at once.
        self._app.secrets.add(config.secrets)
        try:
            self._exports.set(config.variables)
            await asyncio.to_thread(self._import_tools, config)
            self._app.reload(config)
            self.config = config
        finally:
            self._exports.set(self.config.variables)

    def record_reload(self, error: str | None) -> None:
        kind: audit.RecordType = "config_refused" if error else "config_reloaded"
        error = error and self._app.secrets.scrub(error)
        self._app.audit_log.add(audit.record(kind, None, path=str(self.config.path), error=error))

    async def drain(self, stop: Stop, *, with_delay: bool = True) -> None:
        shutdown = self.config.settings.shutdown
        delay = float(shutdown.delay) if with_delay else 0
        self._app.edge.draining = True
        self._app.runner.stop_taking_up()
        self._server.end_keep_alive()
        log.info("draining", delay=delay, grace=float(shutdown.grace))
        await first_of(stop.hurried.wait(), timeout=delay)
        self._server.stop_accepting()
        await first_of(self._finish(shutdown.grace), stop.hurried.wait(), timeout=shutdown.grace)
        if cut := await self._server.cut():
            log.warning("connections cut", count=cut)

    async def _finish(self, seconds: float) -> None:
        # Requests first, because one may still start a run.
        await self._server.finish_requests()
        await self._app.runner.drain(seconds)
        await self._app.holder.drain(seconds)

    def _import_tools(self, config: Config) -> None:
        """A new module may take seconds to import, so this is done off the loop and ahead of the swap."""
        importlib.invalidate_caches()
        if config.settings.mcp_servers or config.settings.connections:
            importlib.import_module("wispgate.tools.mcp.broker")
        load_catalogue(config, self._app.clients)
        Hooks(config, self._app.secrets)


@asynccontextmanager
async def open_service(
    config: Config, listener: socket.socket, scrubber: Scrubber, *, only_own: bool = False
) -> AsyncIterator[Service]:
    """It is accepting connections on entry. Leaving writes the last records: first `drain`."""
    exports = Exports()
    exports.set(config.variables)
    async with open_app(config, only_own=only_own) as app:
        scrubber.secrets = app.secrets
        server = HttpServer(app.edge)
        # What start-up made lives for good; spare the collector from walking it again and again.
        gc.freeze()
        gc.set_threshold(20_000)
        await server.start(listener)
        yield Service(config, app, server, exports)
