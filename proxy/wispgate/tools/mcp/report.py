"""A server's state and tools, as its operator sees them."""

from typing import Any

import msgspec

from wispgate.config import McpServerConfig
from wispgate.core.items import ToolSpec
from wispgate.core.tool import Tier
from wispgate.store import Store
from wispgate.tools.mcp import definitions, pins
from wispgate.tools.mcp.listing import CHANGED
from wispgate.tools.mcp.offer import Offer


async def describe(store: Store, server: str, config: McpServerConfig, offer: Offer | None) -> dict[str, Any]:
    """Only its users can reach a server with OAuth, so there it is what they have been shown."""
    prefix = f"{server}__"
    if offer:
        offer.expire()
        await offer.wait()
    pinned = await pins.of_server(store, server)
    pinned = [pin for pin in pinned if definitions.is_allowed(pin.definition.name, config)]
    if offer:
        listed = offer.listing.tools.items()
        tools = [_tool(name, tool.spec, tool.tier, tool.labels) for name, tool in listed]
        withheld = offer.listing.withheld
    else:
        known = (pin.definition for pin in pinned)
        tools = [
            _tool(prefix + d.name, d, definitions.tier_of(d, config), definitions.labels_of(d, config))
            for d in known
        ]
        reason = f"{CHANGED} for some user; those who are shown the pinned one keep it"
        withheld = {prefix + pin.definition.name: reason for pin in pinned if pin.pending}
    return {
        "name": server,
        "state": "per_user" if not offer else "down" if offer.failure else "ready",
        "error": str(offer.failure) if offer and offer.failure else None,
        "revision": offer.listing.revision if offer else None,
        "tools": tools,
        "withheld": [{"name": name, "reason": why} for name, why in withheld.items()],
        "changes": [
            {
                "name": prefix + new.name,
                "hash": new.hash,
                "old": msgspec.to_builtins(pin.definition),
                "new": msgspec.to_builtins(new),
            }
            for pin in pinned
            for new in pin.pending
        ],
    }


def _tool(
    name: str, said: ToolSpec | definitions.Definition, tier: Tier, labels: frozenset[str]
) -> dict[str, Any]:
    about = {"description": said.description, "parameters": said.parameters}
    return {"name": name, "tier": tier, "labels": sorted(labels), **about}
