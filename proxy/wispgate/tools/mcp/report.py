"""A server's state and tools, as its operator sees them."""

from typing import Any

import msgspec

from wispgate.config import McpServerConfig
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import Tier
from wispgate.store import Store
from wispgate.tools.mcp import definitions, pins
from wispgate.tools.mcp.definitions import Definition
from wispgate.tools.mcp.offer import Offer


async def describe(
    store: Store, server: str, config: McpServerConfig, offer: Offer | None, *, is_fresh: bool
) -> dict[str, Any]:
    """Reports on a server. Only its users can reach one with OAuth, so there it is what they were shown."""
    prefix = f"{server}__"
    state = "per_user"
    if offer:
        state = "connecting" if not is_fresh else "down" if offer.failure else "ready"
    pinned = await pins.of_server(store, server)
    pinned = [pin for pin in pinned if definitions.is_allowed(pin.definition.name, config)]
    if offer:
        listed = offer.listing.tools.items()
        tools = [_tool(name, tool.spec, tool.tier, tool.labels) for name, tool in listed]
        withheld = offer.listing.reasons_in_full()
    else:
        known = (pin.definition for pin in pinned if not pin.is_new)
        tools = [
            _tool(prefix + d.name, d, definitions.tier_of(d, config), definitions.labels_of(d, config))
            for d in known
        ]
        for_some = f"{pins.CHANGED} for some user; those who are shown the pinned one keep it"
        withheld = {
            prefix + p.definition.name: p.reason if p.is_new else for_some for p in pinned if p.served
        }
    # Without a list from the server, nobody can say which pending definitions it serves.
    pending = [(pin, new) for pin in pinned for new in pin.pending if state in ("ready", "per_user")]
    return {
        "name": server,
        "state": state,
        "error": str(offer.failure) if offer and offer.failure else None,
        "revision": offer.listing.revision if offer else None,
        "tools": tools,
        "withheld": [{"name": name, "reason": why} for name, why in withheld.items()],
        "changes": [_change(prefix, pin, new, config) for pin, new in pending if pin.is_served(new)],
        "outdated": [_change(prefix, pin, new, config) for pin, new in pending if not pin.is_served(new)],
    }


def _change(prefix: str, pin: pins.Pin, new: Definition, config: McpServerConfig) -> dict[str, Any]:
    old = None if pin.is_new else pin.definition
    return {
        "name": prefix + new.name,
        "hash": new.hash,
        "old": msgspec.to_builtins(old),
        "new": msgspec.to_builtins(new),
        "old_tier": definitions.tier_of(old, config) if old else None,
        "new_tier": definitions.tier_of(new, config),
        "old_labels": sorted(definitions.labels_of(old, config)) if old else None,
        "new_labels": sorted(definitions.labels_of(new, config)),
    }


def _tool(name: str, said: ToolSpec | Definition, tier: Tier, labels: frozenset[str]) -> dict[str, Any]:
    about = {"description": said.description, "parameters": said.parameters}
    return {"name": name, "tier": tier, "labels": sorted(labels), **about}
