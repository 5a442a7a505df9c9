"""Every server tool, ready to be offered and checked."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from wispgate.config import Config, Settings, ToolConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import SetupError
from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.picks import OWN, Pick
from wispgate.net.clients import Clients
from wispgate.tools.definition import Tool
from wispgate.tools.python import python_handler

if TYPE_CHECKING:
    from wispgate.access.signing import Signer
    from wispgate.tools.mcp.server import Server


class Equipped(Protocol):
    """An agent."""

    @property
    def may_bring(self) -> frozenset[str]: ...

    async def refresh(self) -> None: ...

    def tools(self) -> Mapping[str, Tool]: ...

    def free_tools(self) -> Mapping[str, Tool]: ...


@dataclass(frozen=True, slots=True)
class Catalogue:
    """Built-in tools are granted only by name, so that a glob never gains one with an upgrade."""

    tools: Mapping[str, Tool]
    signer: "Signer | None"
    """None unless a tool has `auth: signed`."""
    built_in: Mapping[str, Callable[[], Tool]] = field(default_factory=dict)
    servers: Mapping[str, "Server"] = field(default_factory=dict)
    agents: Mapping[str, Equipped] = field(default_factory=dict)

    def has_any(self, caller: Caller) -> bool:
        return bool((caller.grant.tools or caller.agent) and (self._own(caller) or self._serving(caller)))

    def claims(self, caller: Caller, name: str) -> bool:
        """Whether the name is a server tool's for this caller, even while its MCP server is down."""
        server = self._server_of(name)
        return server.claims(caller, name) if server else self._find_own(caller, name) is not None

    def possible_labels(self, caller: Caller) -> frozenset[str]:
        own = (tool.labels | tool.may_bring for tool in self._own(caller))
        agent = self.agents.get(caller.agent or "")
        return frozenset(agent.may_bring if agent else ()).union(
            *own, *(each.labels for each in self._serving(caller))
        )

    async def granted(self, caller: Caller) -> list[Tool]:
        await self._refresh(caller)
        lists = await asyncio.gather(*(server.granted(caller) for server in self._serving(caller)))
        return [*self._own(caller), *(tool for tools in lists for tool in tools)]

    async def find(self, caller: Caller, name: str) -> Tool | None:
        """Raises `ToolError` if the tool's MCP server can't be asked."""
        await self._refresh(caller)
        if server := self._server_of(name):
            return await server.find(caller, name) if server.claims(caller, name) else None
        return self._find_own(caller, name)

    async def offered(self, caller: Caller, picks: Sequence[Pick]) -> list[Tool]:
        return [tool for tool in await self.granted(caller) if self.pick_of(tool, picks)]

    def pick_of(self, tool: Tool, picks: Sequence[Pick]) -> Pick | None:
        """None if the request left the tool out."""
        label, name = self.label_of(tool.spec.name)
        pick = next((each for each in picks if each.label == label), None) if picks else Pick(label)
        return pick if pick and pick.offers(name, tool.tier) else None

    def labels_for(self, caller: Caller) -> list[str]:
        served = [name for name, server in self.servers.items() if server.serves(caller)]
        return [OWN, *served] if self._own(caller) else served

    def label_of(self, name: str) -> tuple[str, str]:
        """Its server's name, and its own there."""
        label, _, rest = name.partition("__")
        return (label, rest) if self._server_of(name) else (OWN, name)

    async def _refresh(self, caller: Caller) -> None:
        if agent := self.agents.get(caller.agent or ""):
            await agent.refresh()

    def _own(self, caller: Caller) -> list[Tool]:
        found = {name: self._find_shared(caller, name) for name in (*self.tools, *self.built_in)}
        return [tool for tool in (found | self._of_agent(caller)).values() if tool]

    def _of_agent(self, caller: Caller) -> dict[str, Tool]:
        if not (agent := self.agents.get(caller.agent or "")):
            return {}
        granted = {name: tool for name, tool in agent.tools().items() if caller.grant.covers_tool(name)}
        return {**granted, **agent.free_tools()}

    def _find_own(self, caller: Caller, name: str) -> Tool | None:
        return self._of_agent(caller).get(name) or self._find_shared(caller, name)

    def _find_shared(self, caller: Caller, name: str) -> Tool | None:
        if name in self.built_in and name not in self.tools:
            return self.built_in[name]() if caller.grant.names_tool(name) else None
        return self.tools.get(name) if caller.grant.has_tool(name) else None

    def _serving(self, caller: Caller) -> list["Server"]:
        return [server for server in self.servers.values() if server.serves(caller)]

    def _server_of(self, name: str) -> "Server | None":
        prefix, separator, _ = name.partition("__")
        return self.servers.get(prefix) if separator else None


def load_catalogue(config: Config, clients: Clients) -> Catalogue:
    """Only the config's own tools, which need no store."""
    settings, signer = config.settings, _signer(config.settings)
    tools = {name: _load(name, tool, config, clients, signer) for name, tool in settings.tools.items()}
    return Catalogue(tools | config.given_tools, signer)


def _signer(settings: Settings) -> "Signer | None":
    if not any(tool.http and tool.http.auth == "signed" for tool in settings.tools.values()):
        return None
    from wispgate.access.signing import Signer  # joserfc is slow to import

    return Signer(settings.secret_key, settings.public_url)


def _load(name: str, tool: ToolConfig, config: Config, clients: Clients, signer: "Signer | None") -> Tool:
    # jsonschema and httpx are slow to import, and a gateway without tools needs neither.
    from wispgate.tools.http import http_handler
    from wispgate.tools.schema import Schema

    limits = config.settings.limits
    with _blaming(config, f"tools.{name}.parameters"):
        schema = Schema(tool.parameters)
    with _blaming(config, f"tools.{name}.{'http' if tool.http else 'python'}"):
        if tool.http:
            handler = http_handler(name, tool.http, schema.definition, clients, limits.tool_result, signer)
        else:
            handler = python_handler(tool.python or "", config.path.parent)
    # Headers are left out, so that rotating the API's credential voids no approval.
    target = (tool.http.method, tool.http.url) if tool.http else tool.python
    return Tool(
        spec=ToolSpec(name, tool.description, schema.definition),
        tier=tool.tier,
        labels=frozenset(tool.labels),
        faults=schema.check,
        handler=handler,
        timeout=tool.timeout or limits.tool_call,
        fingerprint=digest(name, tool.tier, schema.as_written, target),
    )


@contextmanager
def _blaming(config: Config, place: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise SetupError(f"{config.path}: {place}: {error}") from None
