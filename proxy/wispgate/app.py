"""Assembles the gateway from a config, reloads it, and closes it again. Start at `open_app`."""

import socket
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from wispgate import audit, console, telemetry
from wispgate.access import prices, usage
from wispgate.access.brake import Brake
from wispgate.access.callers import Callers
from wispgate.access.holder import Holder
from wispgate.access.issuers import Issuers
from wispgate.access.keys import Keys
from wispgate.access.ledger import Ledger
from wispgate.agents import hooks_on_audit
from wispgate.agents.agent import load_agents
from wispgate.agents.hooks import Hooks
from wispgate.api.http.admission import Admission
from wispgate.api.http.fairness import RequestMemory
from wispgate.api.http.middleware import RequestMiddleware
from wispgate.api.http.services import Services
from wispgate.api.routes import build_routes
from wispgate.config import Config, Settings
from wispgate.core import workers
from wispgate.core.background import BackgroundTasks
from wispgate.core.errors import SetupError
from wispgate.core.secrets import Secrets
from wispgate.net.clients import Clients
from wispgate.providers.attempt import Means
from wispgate.providers.call import Models
from wispgate.providers.routes import Routes
from wispgate.runs import retention
from wispgate.runs.approvals.approvals import Approvals
from wispgate.runs.context.taint import Flow
from wispgate.runs.engine import webhooks
from wispgate.runs.engine.scheduler import Runner
from wispgate.runs.gate.gate import Gate
from wispgate.runs.intake.intake import Intake
from wispgate.runs.journal import timers
from wispgate.runs.lifetimes import Agreement
from wispgate.store import Store, open_store
from wispgate.tools.built_in.registry import built_in_tools
from wispgate.tools.catalogue import load_catalogue

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections
    from wispgate.oauth.openid import OpenId
    from wispgate.tools.mcp.broker import Broker


class App:
    """Holds what lasts as long as the process. All that comes from the config is in `services`."""

    def __init__(self, config: Config, store: Store, secrets: Secrets) -> None:
        self.store = store
        self.secrets = secrets
        self.clients = Clients()
        self.audit_log = audit.AuditLog(store, config)
        self.runner = Runner(store)
        self.holder = Holder(store, config.settings.runs.lease)
        self._store_location = (config.settings.store, config.data_dir)
        self._auth_limiter = Brake()
        self._admission = Admission(store)
        self._request_memory = RequestMemory()
        self._broker: Broker | None = None
        self.cleanups = BackgroundTasks()
        self.services = self._build_services(config)
        self.asgi = RequestMiddleware(build_routes(pages=console.ROUTES), lambda: self.services)

    def reload(self, config: Config) -> None:
        """Serve new requests with this config. After a `SetupError`, nothing has changed."""
        if (config.settings.store, config.data_dir) != self._store_location:
            raise SetupError(f"{config.path}: `store` and `data_dir` change only with a restart.")
        self.secrets.add(config.secrets)
        self.services = self._build_services(config)
        self.audit_log.configure(config)
        self.start_mcp_servers()
        self.start_session_cleanup()

    def start_draining(self) -> None:
        """Fail readiness checks, and resume no more runs. What is under way goes on."""
        self.asgi.start_draining()
        self.runner.stop_taking_up()

    def start_session_cleanup(self) -> None:
        """Delete, in the background, the console sessions that the config no longer allows."""
        self.cleanups.start("session cleanup", self.services.sessions.drop_lapsed())

    def start_mcp_servers(self) -> None:
        if self._broker:
            self._broker.warm_up()

    async def close_connections(self) -> None:
        if self._broker:
            await self._broker.close()
        if connections := self.services.connections:
            await connections.grants.finish_refreshing()

    def _build_connections(self, settings: Settings) -> "Connections | None":
        """Set up OAuth connections and the MCP broker, which are imported only if the config uses them."""
        if not (self._broker or settings.mcp_servers or settings.connections):
            return None
        from wispgate.oauth.connections import Connections
        from wispgate.tools.mcp.broker import Broker
        from wispgate.tools.mcp.shared import Shared

        connections = Connections(self.store, self.clients, settings)
        self._broker = self._broker or Broker(
            Shared(self.store, self.secrets, settings, connections, partial(timers.is_live, self.store))
        )
        self._broker.configure(settings, connections)
        return connections

    def _build_open_id(self, settings: Settings) -> "OpenId | None":
        if not settings.console.oidc:
            return None
        from wispgate.oauth.openid import OpenId  # authlib is slow to import

        return OpenId(settings.console.oidc, f"{settings.public_url}/console/oidc/callback", self.clients)

    def _build_services(self, config: Config) -> Services:
        settings = config.settings
        store = self.store
        keys = Keys(store)
        issuers = Issuers(settings.issuers, self.clients)
        callers = Callers(store, keys, issuers, settings)
        if any(map(prices.needs_catalogue, settings.deployments)):
            threading.Thread(target=prices.load_catalogue).start()
        catalogue = replace(
            load_catalogue(config, self.clients), built_in=built_in_tools(settings, store, self.clients)
        )
        agents = load_agents(config, store, catalogue.tools)
        hooks = Hooks(config, self.secrets)
        # Only now, when the config can no longer be refused.
        workers.set_limits(settings.limits.work_time, settings.limits.work_memory)
        connections = self._build_connections(settings)
        catalogue = replace(catalogue, servers=self._broker.servers if self._broker else {}, agents=agents)
        approvals = Approvals(store, settings)
        ledger = Ledger(store, self.holder)
        means = Means(self.clients, ledger, self.secrets, settings.limits, connections)
        models = Models(Routes(settings.models, agents), means)
        gate = Gate(
            catalogue, config.policies, callers, approvals, self.secrets, settings, connections, hooks, agents
        )
        self.runner.equip(models, gate)
        return Services(
            settings=settings,
            policies=config.policies,
            secrets=self.secrets,
            store=store,
            audit_log=self.audit_log,
            keys=keys,
            issuers=issuers,
            authenticator=callers,
            sessions=callers.sessions,
            auth_limiter=self._auth_limiter,
            admission=self._admission,
            request_memory=self._request_memory,
            ledger=ledger,
            models=models,
            catalogue=catalogue,
            connections=connections,
            open_id=self._build_open_id(settings),
            agents=agents,
            hooks=hooks,
            approvals=approvals,
            runner=self.runner,
            intake=Intake(self.runner, approvals, Flow(catalogue, config.policies), agents, models, hooks),
        )


@asynccontextmanager
async def open_app(
    config: Config,
    secrets: Secrets | None = None,
    *,
    with_background_tasks: bool = True,
    only_own: bool = False,
) -> AsyncIterator[App]:
    """Open the gateway on a config that has its root keys. Leaving cancels its runs, so drain them first.

    `secrets` are those that the caller's log is scrubbed of, and the app adds each one that it learns.
    The background tasks are all that goes on between requests, from resuming runs to sending webhooks.
    """
    async with AsyncExitStack() as stack:
        if with_background_tasks:
            await stack.enter_async_context(telemetry.reporting())
        store = await open_store(config.settings.store, config.data_dir)
        stack.push_async_callback(store.close)
        stack.callback(workers.stop_idle)
        app = App(config, store, secrets or Secrets(config.secrets))
        for close in (
            app.audit_log.close,
            app.clients.close,
            app.close_connections,
            app.holder.close,
            app.runner.close,
            app.cleanups.wait,
        ):
            stack.push_async_callback(close)
        if with_background_tasks:
            await app.holder.start()
            app.runner.start(only_own=only_own)
            app.audit_log.start()
            app.start_mcp_servers()
            app.start_session_cleanup()
            tasks = BackgroundTasks()
            stack.push_async_callback(tasks.close)
            tasks.start("usage totals", usage.keep_up(store))
            tasks.start(
                "webhooks", webhooks.keep_sending(store, app.clients, lambda: app.services.settings.webhook)
            )
            tasks.start("on_audit hooks", hooks_on_audit.keep_telling(store, lambda: app.services.hooks))
            name = f"{socket.gethostname()} {config.path.resolve()}"
            # A command's config may be anyone's, so it has no say in what is deleted.
            agreement = None if only_own else Agreement(store, lambda: app.services.settings, name)
            tasks.start("retention", retention.keep_applying(store, agreement))
        yield app
