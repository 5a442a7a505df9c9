"""Assembles the gateway from a config, reloads it, and closes it again. Start at `open_app`."""

import threading
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING

from wispgate import audit, console, telemetry
from wispgate.access import usage
from wispgate.access.auth.authenticator import Authenticator, AuthFailureLimiter
from wispgate.access.auth.issuers import Issuers
from wispgate.access.auth.keys import Keys
from wispgate.access.billing import prices
from wispgate.access.billing.holds import HoldKeeper
from wispgate.access.billing.ledger import Ledger
from wispgate.agents.agent import AgentTools, load_agents
from wispgate.agents.hooks import Hooks, deliver_audit_records
from wispgate.api.http.admission import Admission
from wispgate.api.http.context import Services
from wispgate.api.http.fairness import RequestMemory
from wispgate.api.http.middleware import RequestMiddleware
from wispgate.api.routes import build_routes
from wispgate.config import Config, Settings
from wispgate.core import workers
from wispgate.core.background import BackgroundTasks
from wispgate.core.errors import SetupError
from wispgate.core.sanitize import Secrets
from wispgate.net.clients import HttpClients
from wispgate.providers.attempt import ProviderDeps
from wispgate.providers.model_client import ModelClient
from wispgate.providers.routing import ModelRouter
from wispgate.runs.service import RunRuntime
from wispgate.store import Store, open_store
from wispgate.tools.built_in.registry import BuiltInTools
from wispgate.tools.catalogue import Catalogue
from wispgate.tools.configured import ConfiguredTools

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections
    from wispgate.oauth.openid import OpenId
    from wispgate.tools.mcp.servers import McpServers


class App:
    """Holds what lasts as long as the process. All that comes from the config is in `services`."""

    def __init__(self, config: Config, store: Store, secrets: Secrets) -> None:
        self.store = store
        self.secrets = secrets
        self.clients = HttpClients()
        self.audit_log = audit.AuditLog(store, config)
        self.runs = RunRuntime(config, store)
        self.hold_keeper = HoldKeeper(store, config.settings.runs.lease)
        self._store_location = (config.settings.store, config.data_dir)
        self._auth_limiter = AuthFailureLimiter()
        self._admission = Admission(store)
        self._request_memory = RequestMemory()
        self._mcp_servers: McpServers | None = None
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
        self.start_config_tasks()

    def start_draining(self) -> None:
        """Fail readiness checks, and resume no more runs. What is under way goes on."""
        self.asgi.start_draining()
        self.runs.stop_resuming()

    def start_config_tasks(self) -> None:
        """Start the config's MCP servers, and delete the console sessions that it no longer allows."""
        if self._mcp_servers:
            self._mcp_servers.warm_up()
        self.cleanups.start("session cleanup", self.services.sessions.delete_revoked())

    async def close_connections(self) -> None:
        if self._mcp_servers:
            await self._mcp_servers.close()
        if connections := self.services.connections:
            await connections.grants.finish_refreshing()

    def _build_connections(self, settings: Settings) -> "Connections | None":
        """Set up OAuth connections and MCP servers, which are imported only if the config uses them."""
        if not (self._mcp_servers or settings.mcp_servers or settings.connections):
            return None
        from wispgate.oauth.connections import Connections
        from wispgate.tools.mcp.client import McpDeps
        from wispgate.tools.mcp.servers import McpServers

        connections = Connections(self.store, self.clients, settings)
        self._mcp_servers = self._mcp_servers or McpServers(
            McpDeps(self.store, self.secrets, settings, connections, self.runs.is_live)
        )
        self._mcp_servers.configure(settings, connections)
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
        authenticator = Authenticator(store, keys, issuers, settings)
        if any(map(prices.needs_catalogue, settings.deployments)):
            threading.Thread(target=prices.load_catalogue).start()
        configured = ConfiguredTools(config, self.clients)
        agents = load_agents(config, store, configured.tools)
        hooks = Hooks(config, self.secrets)
        # Only now, when the config can no longer be refused.
        workers.set_limits(settings.limits.work_time, settings.limits.work_memory)
        connections = self._build_connections(settings)
        tool_sources = [
            configured,
            BuiltInTools(settings, store, self.clients, replaced=configured.tools),
            AgentTools(agents),
            *(self._mcp_servers.servers.values() if self._mcp_servers else ()),
        ]
        catalogue = Catalogue(tool_sources, configured.signer)
        ledger = Ledger(store, self.hold_keeper)
        provider_deps = ProviderDeps(self.clients, ledger, self.secrets, settings.limits, connections)
        models = ModelClient(ModelRouter(settings.models, agents), provider_deps)
        runs = self.runs.configure(
            config,
            authenticator=authenticator,
            models=models,
            catalogue=catalogue,
            agents=agents,
            hooks=hooks,
            connections=connections,
            secrets=self.secrets,
        )
        return Services(
            settings=settings,
            policies=config.policies,
            secrets=self.secrets,
            store=store,
            audit_log=self.audit_log,
            keys=keys,
            issuers=issuers,
            authenticator=authenticator,
            sessions=authenticator.sessions,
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
            runs=runs,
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
            app.hold_keeper.close,
            app.runs.close,
            app.cleanups.wait,
        ):
            stack.push_async_callback(close)
        if with_background_tasks:
            await app.hold_keeper.start()
            app.runs.start(app.clients, only_own=only_own)
            app.audit_log.start()
            app.start_config_tasks()
            tasks = BackgroundTasks()
            stack.push_async_callback(tasks.close)
            tasks.start("usage totals", usage.keep_up(store))
            tasks.start("on_audit hooks", deliver_audit_records(store, lambda: app.services.hooks))
        yield app
