"""One spell of a mounted gateway, from its start to its stop."""

import asyncio
import contextvars

import structlog

from wispgate.app import App, open_app
from wispgate.config import Config
from wispgate.core.secrets import Secrets
from wispgate.log_scrubber import Scrubber
from wispgate.mounting import logs

log = structlog.get_logger()


class Lifetime:
    """A task of its own holds the gateway open, since the request that starts it may leave at any time."""

    def __init__(self, config: Config) -> None:
        self.scrubber = Scrubber(Secrets(config.secrets))
        self._app: App | None = None
        self._settled, self._stopping = asyncio.Event(), asyncio.Event()
        # An empty context, or every chore would inherit that request's.
        self._task = asyncio.create_task(self._live(config), context=contextvars.Context())
        self._task.add_done_callback(lambda _: self._settled.set())

    @property
    def is_over(self) -> bool:
        return self._task.done() or self._task.get_loop().is_closed()

    async def started(self) -> App:
        if self._task.get_loop() is not asyncio.get_running_loop():
            raise RuntimeError("This app is running on another event loop. Call create_app for each loop.")
        await self._settled.wait()
        if self._app is None:
            self._task.result()
        assert self._app
        return self._app

    async def stop(self) -> None:
        self._stopping.set()
        await asyncio.shield(self._task)

    async def _live(self, config: Config) -> None:
        logs.scrub_first()
        logs.scrubber.set(self.scrubber)
        for warning in config.warnings:
            log.warning("config", message=warning)
        async with open_app(config) as app:
            self._app, self.scrubber.secrets = app, app.secrets
            self._settled.set()
            await self._stopping.wait()
            app.edge.draining = True
            app.runner.stop_taking_up()
            grace = config.settings.shutdown.grace
            await asyncio.gather(app.runner.drain(grace), app.holder.drain(grace))
