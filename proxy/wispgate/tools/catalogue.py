"""The catalogue: every server tool, merged from a list of tool sources."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from wispgate.core.caller import Caller
from wispgate.core.tool_filter import GATEWAY_LABEL, ToolFilter
from wispgate.tools.definition import Tool
from wispgate.tools.source import ToolServer, ToolSource

if TYPE_CHECKING:
    from wispgate.access.auth.tool_signing import ToolCallSigner


class Catalogue:
    """Answers which tools a caller has.

    A name with a server's prefix belongs to that server. For any other name, the last source with it wins.
    """

    def __init__(self, sources: Sequence[ToolSource], signer: "ToolCallSigner | None") -> None:
        self.signer = signer
        """Signs the identity tokens of tools with `auth: signed`, if there are any."""
        self.servers = {source.name: source for source in sources if isinstance(source, ToolServer)}
        self._sources = sources
        self._local = [source for source in sources if not isinstance(source, ToolServer)]
        self._order = dict.fromkeys(name for source in self._local for name in source.names)

    def has_any(self, caller: Caller) -> bool:
        """Return whether the caller could have any server tool."""
        may_have_tools = bool(caller.grant.tools or caller.agent)
        return may_have_tools and any(source.serves(caller) for source in self._sources)

    def claims(self, caller: Caller, name: str) -> bool:
        """Return whether the name is a server tool's for this caller, even while its server is down."""
        return any(source.claims(caller, name) for source in self._sources_for(name))

    def possible_labels(self, caller: Caller) -> frozenset[str]:
        """Return every taint label that the caller's tools may bring into a run."""
        by_name: dict[str, frozenset[str]] = {}
        for source in self._sources:
            by_name.update(source.possible_labels(caller))
        return frozenset().union(*by_name.values())

    async def granted(self, caller: Caller) -> list[Tool]:
        """List the caller's tools, without those of servers that are down."""
        local: dict[str, Tool | None] = dict(self._order)
        for source in self._local:
            local.update((tool.spec.name, tool) for tool in await source.granted(caller))
        serving = (server for server in self.servers.values() if server.serves(caller))
        remote = await asyncio.gather(*(server.granted(caller) for server in serving))
        return [*filter(None, local.values()), *(tool for tools in remote for tool in tools)]

    async def offered(self, caller: Caller, filters: Sequence[ToolFilter]) -> list[Tool]:
        """List the caller's tools that a request's filters let through."""
        return [tool for tool in await self.granted(caller) if self.filter_for(tool, filters)]

    async def find(self, caller: Caller, name: str) -> Tool | None:
        """Return the caller's tool of this name. Raises `ToolError` if its server can't provide it."""
        for source in self._sources_for(name):
            if tool := await source.find(caller, name):
                return tool
        return None

    async def inventory(self) -> list[tuple[Tool, dict[str, str]]]:
        """List every source's tools for the operator, each with the fields that say where it comes from."""
        return [entry for source in self._sources for entry in await source.inventory()]

    def filter_for(self, tool: Tool, filters: Sequence[ToolFilter]) -> ToolFilter | None:
        """Return the filter that offers the tool, or None if the request left the tool out."""
        label, name = self.split_name(tool.spec.name)
        found = next((item for item in filters or [ToolFilter(label)] if item.label == label), None)
        return found if found and found.offers(name, tool.tier) else None

    def server_names(self, caller: Caller) -> list[str]:
        """List the servers that a request's filters may name. The gateway's own tools count as one."""
        names = [name for name, server in self.servers.items() if server.serves(caller)]
        return [GATEWAY_LABEL, *names] if any(source.serves(caller) for source in self._local) else names

    def split_name(self, name: str) -> tuple[str, str]:
        """Split a tool's full name into its server's name and its name on that server."""
        prefix, separator, rest = name.partition("__")
        return (prefix, rest) if separator and prefix in self.servers else (GATEWAY_LABEL, name)

    def _sources_for(self, name: str) -> Sequence[ToolSource]:
        prefix, separator, _ = name.partition("__")
        return [self.servers[prefix]] if separator and prefix in self.servers else self._local[::-1]
