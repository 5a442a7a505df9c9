"""One configured server: one peer for everybody or, with OAuth, one for each grant."""

import asyncio
from functools import partial
from typing import Any

from wispgate.config import McpServerConfig
from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import CONNECT, CallContext, NotConnectedError, ToolError
from wispgate.oauth.connections import OwnTokens
from wispgate.tools.definition import Tool
from wispgate.tools.mcp import definitions, pins, report
from wispgate.tools.mcp.offer import Offer
from wispgate.tools.mcp.peer import Peer, Tokens
from wispgate.tools.mcp.shared import Shared
from wispgate.tools.schema import Schema

_MOST_PEERS = 1000
_NO_ARGUMENTS = Schema({})


class Server:
    def __init__(self, name: str, config: McpServerConfig, shared: Shared) -> None:
        self.name, self.config, self.shared = name, config, shared
        self.labels = definitions.possible_labels(config)
        self._prefix = f"{name}__"
        self._by_grant: dict[str, Offer] = {}
        """The least recently used first."""
        self.common = None if config.auth == "oauth" else self._offer(self._own_tokens(), pins.EVERYONE)

    def serves(self, caller: Caller) -> bool:
        return caller.grant.may_have_tools_of(self._prefix) and bool(
            self.common or caller.user_id is not None
        )

    def claims(self, caller: Caller, name: str) -> bool:
        """Whether the caller could have a tool of this name here, whatever the server lists just now."""
        return self.serves(caller) and (caller.grant.has_tool(name) or self._connects(caller, name))

    async def granted(self, caller: Caller) -> list[Tool]:
        offer = await self._offer_to(caller)
        if offer and not isinstance((await offer.wait(briefly=True)).failure, NotConnectedError):
            return [tool for name, tool in offer.listing.tools.items() if caller.grant.has_tool(name)]
        return [self._connect_tool(caller)] if caller.grant.may_connect(self._prefix) else []

    async def find(self, caller: Caller, name: str) -> Tool | None:
        """For a name that it claims. Raises `ToolError` if the server can't say, or the tool is withheld."""
        if self._connects(caller, name):
            return self._connect_tool(caller)
        listing = (await self._connected_offer(caller)).require_listing()
        if name in listing.withheld:
            raise ToolError(f"The gateway withholds this tool: {listing.withheld[name]}.")
        return listing.tools.get(name)

    async def describe(self, timeout: float | None = None) -> dict[str, Any]:
        is_fresh = await self._reread(timeout)
        return await report.describe(
            self.shared.store, self.name, self.config, self.common, is_fresh=is_fresh
        )

    async def decide(self, hashes: list[str], by: Caller, *, accept: bool) -> list[str]:
        """Accepts or dismisses pending definitions, by what the server lists now. Returns their names."""
        await self._reread()
        is_up = not (self.common and self.common.failure)
        names = await pins.decide(self.shared.store, self.name, hashes, by, accept=accept, is_up=is_up)
        for offer in self._offers():
            offer.expire()
        return [self._prefix + name for name in names]

    def retire(self) -> None:
        for offer in self._offers():
            offer.peer.retire()

    async def _reread(self, timeout: float | None = None) -> bool:
        """Lists the tools afresh. With OAuth, it does so for the users who were served a pending one."""
        if self.common:
            return await self.common.reread(timeout)
        pinned = await pins.of_server(self.shared.store, self.name)
        viewers = {pin.served.viewer for pin in pinned if pin.served}
        offers = [self._by_grant[each] for each in viewers & self._by_grant.keys()]
        return all(await asyncio.gather(*(each.reread(timeout) for each in offers)))

    def _offers(self) -> list[Offer]:
        return [self.common] if self.common else list(self._by_grant.values())

    def _offer(self, tokens: Tokens | None, viewer: str) -> Offer:
        return Offer(Peer(self.name, self.config, self.shared, tokens), viewer)

    def _own_tokens(self) -> Tokens | None:
        if self.config.auth == "none":
            return None
        own = OwnTokens(self.config)
        return lambda refused: own.token(self.shared.connections.registry, refused=refused)

    async def _offer_to(self, caller: Caller) -> Offer | None:
        if self.common:
            return self.common
        grants = self.shared.connections.grants
        if not (grant := await grants.find(caller, self.name)):
            return None
        offer = self._by_grant.pop(grant.id, None) or self._offer(
            lambda refused: grants.token(caller, self.name, refused=refused), grant.id
        )
        self._by_grant[grant.id] = offer
        if len(self._by_grant) > _MOST_PEERS:
            self._by_grant.pop(next(iter(self._by_grant))).peer.retire()
        return offer

    async def _connected_offer(self, caller: Caller) -> Offer:
        if not (offer := await self._offer_to(caller)):
            raise NotConnectedError(self.name)
        return await offer.wait()

    def _connects(self, caller: Caller, name: str) -> bool:
        return not self.common and name == self._prefix + CONNECT and caller.grant.may_connect(self._prefix)

    def _connect_tool(self, caller: Caller) -> Tool:
        name = self._prefix + CONNECT
        text = f"Ask the user to sign in to {self.name}. Its tools appear once they have."
        return Tool(
            spec=ToolSpec(name, f"{text} {self.config.description}".strip(), _NO_ARGUMENTS.definition),
            tier="read",
            faults=_NO_ARGUMENTS.check,
            handler=partial(self._connect, caller),
            timeout=self.shared.settings.limits.mcp_connect,
            fingerprint=digest(name, self.config.url),
        )

    async def _connect(self, caller: Caller, arguments: dict[str, Any], context: CallContext) -> str:
        (await self._connected_offer(caller)).require_listing()
        return f"The user has connected {self.name}. Its tools can be used now."
