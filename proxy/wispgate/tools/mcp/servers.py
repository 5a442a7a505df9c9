"""The configured MCP servers as tool sources, and the report on each that its operator sees."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec

from wispgate.config import McpServerConfig, Settings
from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import CONNECT, CallContext, NotConnectedError, Tier, ToolError
from wispgate.oauth.connections import ClientCredentials, Connections
from wispgate.tools.definition import Tool
from wispgate.tools.json_schema.schema import Schema
from wispgate.tools.mcp import pins
from wispgate.tools.mcp.client import McpDeps, ServerClient, TokenProvider
from wispgate.tools.mcp.listing import ToolListCache
from wispgate.tools.mcp.pins import Pin, ToolDefinition, labels_for, tier_for
from wispgate.tools.source import ToolServer

Json = dict[str, Any]

_MAX_CLIENTS = 1000
_NO_ARGUMENTS = Schema({})


class McpServers:
    """Holds all of a process's MCP servers, across reloads."""

    def __init__(self, deps: McpDeps) -> None:
        self._deps = deps
        self.servers: dict[str, McpServer] = {}

    def configure(self, settings: Settings, connections: Connections) -> None:
        """Apply new settings. An unchanged server keeps running, unless it uses OAuth."""
        old = self.servers
        has_same_limits = settings.limits == self._deps.limits
        self._deps.reconfigure(settings, connections)
        self.servers = {}
        for name, config in settings.mcp_servers.items():
            is_kept = name in old and old[name].config == config and old[name].shared_list and has_same_limits
            self.servers[name] = old[name] if is_kept else McpServer(name, config, self._deps)
        for name, server in old.items():
            if self.servers.get(name) is not server:
                server.retire()

    def warm_up(self) -> None:
        """Start reading each shared tool list in the background."""
        for server in self.servers.values():
            if server.shared_list:
                server.shared_list.refresh()

    async def close(self) -> None:
        await self._deps.close()


class McpServer(ToolServer):
    """One MCP server, with one tool list for everybody or, with OAuth, one for each user's grant."""

    def __init__(self, name: str, config: McpServerConfig, deps: McpDeps) -> None:
        self.name = name
        self.config = config
        self.deps = deps
        self._labels = pins.possible_labels(config)
        self._prefix = f"{name}__"
        self._by_grant: dict[str, ToolListCache] = {}
        """The least recently used first."""
        is_per_user = config.auth == "oauth"
        self.shared_list = None if is_per_user else self._new_cache(self._gateway_tokens(), pins.EVERYONE)

    def serves(self, caller: Caller) -> bool:
        has_credential = bool(self.shared_list) or caller.user_id is not None
        return has_credential and caller.grant.may_have_tools_of(self._prefix)

    def claims(self, caller: Caller, name: str) -> bool:
        return self.serves(caller) and (caller.grant.has_tool(name) or self._is_connect_tool(caller, name))

    def possible_labels(self, caller: Caller) -> Mapping[str, frozenset[str]]:
        return {f"{self._prefix}*": self._labels} if self.serves(caller) else {}

    async def granted(self, caller: Caller) -> list[Tool]:
        cache = await self._cache_for(caller)
        if cache and not isinstance((await cache.wait(briefly=True)).failure, NotConnectedError):
            return [tool for name, tool in cache.tool_list.tools.items() if caller.grant.has_tool(name)]
        return [self._connect_tool(caller)] if caller.grant.may_connect(self._prefix) else []

    async def find(self, caller: Caller, name: str) -> Tool | None:
        if not self.claims(caller, name):
            return None
        if self._is_connect_tool(caller, name):
            return self._connect_tool(caller)
        tool_list = (await self._connected_cache(caller)).require_tool_list()
        if name in tool_list.withheld:
            raise ToolError(f"The gateway withholds this tool: {tool_list.withheld[name]}.")
        return tool_list.tools.get(name)

    async def describe(self, timeout: float | None = None) -> Json:
        """Report on the server. With OAuth only its users can reach it, so report what they were served."""
        is_fresh = await self._reread(timeout)
        config = self.config
        prefix = self._prefix
        pinned = await pins.list_pins(self.deps.store, self.name)
        pinned = [pin for pin in pinned if pins.is_allowed(pin.definition.name, config)]
        if cache := self.shared_list:
            state = "connecting" if not is_fresh else "down" if cache.failure else "ready"
            listed = cache.tool_list.tools.items()
            tools = [_tool_json(name, tool.spec, tool.tier, tool.labels) for name, tool in listed]
            withheld = cache.tool_list.detailed_reasons()
        else:
            state = "per_user"
            known = (pin.definition for pin in pinned if not pin.is_new)
            tools = [
                _tool_json(prefix + tool.name, tool, tier_for(tool, config), labels_for(tool, config))
                for tool in known
            ]
            partly = f"{pins.CHANGED} for some user; those who are shown the pinned one keep it"
            served = (pin for pin in pinned if pin.served)
            withheld = {prefix + pin.definition.name: pin.reason if pin.is_new else partly for pin in served}
        # Without a list from the server, nobody can say which pending definitions it serves.
        pending = [(pin, new) for pin in pinned for new in pin.pending if state in ("ready", "per_user")]
        return {
            "name": self.name,
            "state": state,
            "error": str(cache.failure) if cache and cache.failure else None,
            "revision": cache.tool_list.revision if cache else None,
            "tools": tools,
            "withheld": [{"name": name, "reason": reason} for name, reason in withheld.items()],
            "changes": [self._change_json(pin, new) for pin, new in pending if pin.is_served(new)],
            "outdated": [self._change_json(pin, new) for pin, new in pending if not pin.is_served(new)],
        }

    async def decide(self, hashes: list[str], by: Caller, *, accept: bool) -> list[str]:
        await self._reread()
        is_up = not (self.shared_list and self.shared_list.failure)
        names = await pins.decide(self.deps.store, self.name, hashes, by, accept=accept, is_up=is_up)
        for cache in self._caches():
            cache.expire()
        return [self._prefix + name for name in names]

    def retire(self) -> None:
        for cache in self._caches():
            cache.client.retire()

    async def _reread(self, timeout: float | None = None) -> bool:
        """List the tools again. With OAuth, do so for the users who were served a pending definition."""
        if self.shared_list:
            return await self.shared_list.reread(timeout)
        pinned = await pins.list_pins(self.deps.store, self.name)
        viewers = {pin.served.viewer for pin in pinned if pin.served}
        caches = [self._by_grant[viewer] for viewer in viewers & self._by_grant.keys()]
        return all(await asyncio.gather(*(cache.reread(timeout) for cache in caches)))

    def _change_json(self, pin: Pin, new: ToolDefinition) -> Json:
        old = None if pin.is_new else pin.definition
        return {
            "name": self._prefix + new.name,
            "hash": new.hash,
            "old": msgspec.to_builtins(old),
            "new": msgspec.to_builtins(new),
            "old_tier": tier_for(old, self.config) if old else None,
            "new_tier": tier_for(new, self.config),
            "old_labels": sorted(labels_for(old, self.config)) if old else None,
            "new_labels": sorted(labels_for(new, self.config)),
        }

    def _caches(self) -> list[ToolListCache]:
        return [self.shared_list] if self.shared_list else list(self._by_grant.values())

    def _new_cache(self, tokens: TokenProvider | None, viewer: str) -> ToolListCache:
        return ToolListCache(ServerClient(self.name, self.config, self.deps, tokens), viewer)

    def _gateway_tokens(self) -> TokenProvider | None:
        if self.config.auth == "none":
            return None
        tokens = ClientCredentials(self.config)
        return lambda refused: tokens.token(self.deps.connections.registry, refused=refused)

    async def _cache_for(self, caller: Caller) -> ToolListCache | None:
        if self.shared_list:
            return self.shared_list
        grants = self.deps.connections.grants
        if not (grant := await grants.find(caller, self.name)):
            return None
        cache = self._by_grant.pop(grant.id, None) or self._new_cache(
            lambda refused: grants.token(caller, self.name, refused=refused), grant.id
        )
        self._by_grant[grant.id] = cache
        if len(self._by_grant) > _MAX_CLIENTS:
            self._by_grant.pop(next(iter(self._by_grant))).client.retire()
        return cache

    async def _connected_cache(self, caller: Caller) -> ToolListCache:
        if not (cache := await self._cache_for(caller)):
            raise NotConnectedError(self.name)
        return await cache.wait()

    def _is_connect_tool(self, caller: Caller, name: str) -> bool:
        needs_sign_in = not self.shared_list
        return needs_sign_in and name == self._prefix + CONNECT and caller.grant.may_connect(self._prefix)

    def _connect_tool(self, caller: Caller) -> Tool:
        name = self._prefix + CONNECT
        text = f"Ask the user to sign in to {self.name}. Its tools appear once they have."
        return Tool(
            spec=ToolSpec(name, f"{text} {self.config.description}".strip(), _NO_ARGUMENTS.definition),
            tier="read",
            validate=_NO_ARGUMENTS.validate,
            handler=partial(self._connect, caller),
            timeout=self.deps.limits.mcp_connect,
            fingerprint=digest(name, self.config.url),
        )

    async def _connect(self, caller: Caller, arguments: Json, context: CallContext) -> str:
        (await self._connected_cache(caller)).require_tool_list()
        return f"The user has connected {self.name}. Its tools can be used now."


def _tool_json(name: str, spec: ToolSpec | ToolDefinition, tier: Tier, labels: frozenset[str]) -> Json:
    about = {"description": spec.description, "parameters": spec.parameters}
    return {"name": name, "tier": tier, "labels": sorted(labels), **about}
