"""Builds the gateway from a config, swaps it for another, and takes it down again."""

import asyncio
import socket
import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from wispgate import audit, telemetry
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
from wispgate.api.http.context import Gateway
from wispgate.api.http.middleware import Edge
from wispgate.api.http.request_memory import RequestMemory
from wispgate.api.routes import build_routes
from wispgate.config import Config, Settings
from wispgate.console import routes as console
from wispgate.core import workers
from wispgate.core.errors import SetupError
from wispgate.core.lean import without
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
    """What lasts as long as the process. All that comes from the config is in `edge.gateway`."""

    def __init__(self, config: Config, store: Store) -> None:
        self.store, self.clients, self.audit_log = store, Clients(), audit.AuditLog(store, config)
        self.runner, self.holder = Runner(store), Holder(store, config.settings.runs.lease)
        self._brake = Brake()
        self._admission = Admission(store)
        self._request_memory = RequestMemory()
        self._broker: Broker | None = None
        self._tidying: set[asyncio.Task[None]] = set()
        self.secrets = Secrets(config.secrets)
        with without("pydantic"):
            routes = build_routes(pages=console.ROUTES)
        self.edge = Edge(routes, self._build(config))

    def reload(self, config: Config) -> None:
        """Requests under way keep their snapshot. After a `SetupError`, nothing has changed."""
        old = self.edge.gateway.config
        if (config.settings.store, config.data_dir) != (old.settings.store, old.data_dir):
            raise SetupError(f"{config.path}: `store` and `data_dir` change only with a restart.")
        self.secrets.add(config.secrets)
        self.edge.gateway = self._build(config)
        self.audit_log.configure(config)
        self.start_mcp_servers()
        self.drop_lapsed_sessions()

    def drop_lapsed_sessions(self) -> None:
        self._tidying.add(task := asyncio.create_task(self.edge.gateway.callers.sessions.drop_lapsed()))
        task.add_done_callback(self._tidying.discard)

    async def finish_tidying(self) -> None:
        await asyncio.gather(*self._tidying)

    def start_mcp_servers(self) -> None:
        if self._broker:
            self._broker.warm_up()

    async def close_connections(self) -> None:
        if self._broker:
            await self._broker.close()
        if connections := self.edge.gateway.connections:
            await connections.grants.finish_refreshing()

    def _connect(self, settings: Settings) -> "Connections | None":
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

    def _open_id(self, settings: Settings) -> "OpenId | None":
        if not settings.console.oidc:
            return None
        from wispgate.oauth.openid import OpenId  # authlib is slow to import

        return OpenId(settings.console.oidc, f"{settings.public_url}/console/oidc/callback", self.clients)

    def _build(self, config: Config) -> Gateway:
        settings, store, keys = config.settings, self.store, Keys(self.store)
        issuers = Issuers(settings.issuers, self.clients)
        callers = Callers(store, keys, issuers, settings)
        if any(map(prices.needs_catalogue, settings.deployments)):
            threading.Thread(target=prices.load_catalogue).start()
        catalogue = replace(
            load_catalogue(config, self.clients), built_in=built_in_tools(settings, store, self.clients)
        )
        agents, hooks = load_agents(config, store, catalogue.tools), Hooks(config, self.secrets)
        # Only now, when the config can no longer be refused.
        workers.set_limits(settings.limits.work_time, settings.limits.work_memory)
        connections = self._connect(settings)
        catalogue = replace(catalogue, servers=self._broker.servers if self._broker else {}, agents=agents)
        approvals, ledger = Approvals(store, settings), Ledger(store, self.holder)
        means = Means(self.clients, ledger, self.secrets, settings.limits, connections)
        models = Models(Routes(settings.models, agents), means)
        gate = Gate(
            catalogue, config.policies, callers, approvals, self.secrets, settings, connections, hooks, agents
        )
        self.runner.equip(models, gate)
        return Gateway(
            config=config,
            secrets=self.secrets,
            store=store,
            audit_log=self.audit_log,
            keys=keys,
            issuers=issuers,
            callers=callers,
            brake=self._brake,
            admission=self._admission,
            request_memory=self._request_memory,
            models=models,
            catalogue=catalogue,
            connections=connections,
            open_id=self._open_id(settings),
            agents=agents,
            hooks=hooks,
            approvals=approvals,
            runner=self.runner,
            intake=Intake(self.runner, approvals, Flow(catalogue, config.policies), agents, models, hooks),
        )


@asynccontextmanager
async def open_app(config: Config, *, with_chores: bool = True, only_own: bool = False) -> AsyncIterator[App]:
    """`config` has its root keys filled in. Leaving cancels the runs still here: first `runner.drain`.

    Chores are all that goes on between requests, from taking up runs to sending webhooks and telemetry.
    """
    async with AsyncExitStack() as stack:
        if with_chores:
            await stack.enter_async_context(telemetry.reporting())
        store = await open_store(config.settings.store, config.data_dir)
        stack.push_async_callback(store.close)
        stack.callback(workers.stop_idle)
        app = App(config, store)
        for close in (
            app.audit_log.close,
            app.clients.close,
            app.close_connections,
            app.holder.close,
            app.runner.close,
            app.finish_tidying,
        ):
            stack.push_async_callback(close)
        if with_chores:
            await app.holder.start()
            app.runner.start(only_own=only_own)
            app.audit_log.start()
            app.start_mcp_servers()
            app.drop_lapsed_sessions()
            sending = webhooks.keep_sending(store, app.clients, lambda: app.runner.settings.webhook)
            telling = hooks_on_audit.keep_telling(store, lambda: app.edge.gateway.hooks)
            name = f"{socket.gethostname()} {config.path.resolve()}"
            # A command's config may be anyone's, so it has no say in what is deleted.
            agreement = None if only_own else Agreement(store, lambda: app.runner.settings, name)
            expiring = retention.keep_applying(store, agreement)
            for chore in (usage.keep_up(store), sending, telling, expiring):
                stack.callback(asyncio.create_task(chore).cancel)
        yield app
