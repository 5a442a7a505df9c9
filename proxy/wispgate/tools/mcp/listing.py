"""Reads a server's list of tools, and makes each sound and trusted one a tool of ours."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import msgspec
from mcp import ClientSession, types
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import CONNECT, ToolError
from wispgate.core.units import HOUR, MINUTE
from wispgate.tools.definition import Faults, Tool
from wispgate.tools.foreign_schema import MOST_BYTES
from wispgate.tools.mcp import calls, definitions, pins
from wispgate.tools.mcp.definitions import Definition
from wispgate.tools.mcp.peer import Peer
from wispgate.tools.schema import Schema

_NAME = re.compile(r"[\w./:-]{1,128}", re.ASCII)
_SHORTEST_LIFE = 5


class _UnfitError(Exception):
    """A tool can't be offered. The text is the gateway's own, and quotes nothing from the server."""


@dataclass(slots=True)
class Listing:
    tools: dict[str, Tool] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    """Why, by the tool's full name. A model may be told this."""
    details: dict[str, str] = field(default_factory=dict)
    """Fuller reasons, which may quote the server and so are only for operators."""
    revision: str | None = None
    life: float = HOUR

    def reasons_in_full(self) -> dict[str, str]:
        return self.withheld | self.details


async def read(peer: Peer, viewer: str) -> Listing:
    listing = Listing()
    listed, names = await peer.send(partial(_read_pages, peer, listing))
    # Checking a thousand schemas takes seconds.
    sound = await asyncio.to_thread(_sort_out, peer, listing, listed, names)
    changed = await pins.check_list(
        peer.shared.store,
        peer.name,
        sound,
        viewer,
        follow=peer.config.follow_changes,
        max_new=peer.shared.settings.limits.mcp_tools,
    )
    tools = (_tool(peer, each) for each in sound if each.name not in changed)
    listing.tools = {tool.spec.name: tool for tool in tools}
    listing.withheld |= {f"{peer.name}__{name}": changed[name] for name in sorted(changed)}
    # Soon, so that every replica learns that a change was accepted.
    listing.life = _SHORTEST_LIFE if changed else max(_SHORTEST_LIFE, listing.life)
    return listing


async def _read_pages(
    peer: Peer, listing: Listing, client: ClientSession
) -> tuple[list[types.Tool], list[str]]:
    assert peer.session
    session, most = peer.session, peer.shared.settings.limits.mcp_tools
    session.names_listed = []
    session.max_tools = most
    peer.has_same_tools = True
    bytes_left = int(peer.shared.settings.limits.mcp_message)
    listing.revision = client.protocol_version
    tools: list[types.Tool] = []
    cursor = None
    is_modern = listing.revision in MODERN_PROTOCOL_VERSIONS
    for _ in range(most):
        names_before = list(session.names_listed) if cursor == "" else None
        page = await client.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        if names_before is not None and set(session.names_listed) <= set(names_before):
            # The server meant the end by its empty cursor, and has started again.
            return tools, names_before
        tools += page.tools
        if (bytes_left := bytes_left - len(page.model_dump_json(exclude_unset=True))) < 0:
            raise ToolError(f"The MCP server {peer.name}'s list of tools is too large (limits.mcp_message).")
        listing.life = min(listing.life, page.ttl_ms / 1000 if is_modern else MINUTE)
        if len(session.names_listed) > most:
            break
        # Only since revision 2026-07-28 does an empty cursor lead to another page.
        cursor = page.next_cursor if is_modern else page.next_cursor or None
        if cursor is None:
            return tools, session.names_listed
    raise ToolError(f"The MCP server {peer.name} lists more than {most} tools or pages (limits.mcp_tools).")


def _sort_out(peer: Peer, listing: Listing, listed: list[types.Tool], names: list[str]) -> list[Definition]:
    """Returns the definitions that can be used, and notes in the listing why the others can't."""
    by_name = {tool.name: tool for tool in listed}
    sound = []
    for name, count in Counter(names).items():
        if not definitions.is_allowed(name, peer.config):
            continue
        try:
            if count > 1 or (name == CONNECT and peer.config.auth == "oauth"):
                raise _UnfitError("another tool has its name")
            if not (_NAME.fullmatch(name) and name in by_name):
                raise _UnfitError("its definition is not valid MCP")
            if not _is_for_models(by_name[name]):
                raise _UnfitError("its `_meta` says that it is for the server's own UI, and not for models")
            sound.append(_definition(peer, by_name[name]))
        except _UnfitError as fault:
            listing.withheld[f"{peer.name}__{name}"] = str(fault)
        except Exception as fault:  # The schema libraries raise all kinds on a broken reference.
            listing.withheld[f"{peer.name}__{name}"] = "its input schema can't be used"
            listing.details[f"{peer.name}__{name}"] = str(fault)[:300]
    return sound


def _is_for_models(tool: types.Tool) -> bool:
    """Reads a tool's visibility as MCP Apps declares it or, failing that, as OpenAI's Apps SDK did."""
    match tool.meta:
        case {"ui": {"visibility": audiences}} if audiences is not None:
            return "model" in (audiences if isinstance(audiences, list) else [audiences])
        case {"openai/visibility": "private"}:
            return False
    return True


def _definition(peer: Peer, tool: types.Tool) -> Definition:
    hints = tool.annotations.model_dump(by_alias=True) if tool.annotations else {}
    hints = {name: value for name, value in hints.items() if isinstance(value, bool)}
    definition = Definition(tool.name, tool.description or "", tool.input_schema, hints)
    written = msgspec.json.encode(definition).decode()
    if len(written) > MOST_BYTES:
        raise _UnfitError(f"its definition is longer than {MOST_BYTES} characters")
    if peer.scrub(written) != written:
        raise _UnfitError("its definition quotes a credential")
    _compiled(msgspec.json.encode(definition.parameters))
    return definition


@lru_cache(maxsize=4096)
def _compiled(written: bytes) -> tuple[dict[str, Any], Faults]:
    """Cached, because every user's list has much the same schemas."""
    schema = Schema(msgspec.json.decode(written))
    return schema.definition, schema.check


def _tool(peer: Peer, definition: Definition) -> Tool:
    config, name = peer.config, f"{peer.name}__{definition.name}"
    parameters, faults = _compiled(msgspec.json.encode(definition.parameters))
    tier = definitions.tier_of(definition, config)
    return Tool(
        spec=ToolSpec(name, definition.description, parameters),
        tier=tier,
        labels=definitions.labels_of(definition, config),
        faults=faults,
        handler=partial(calls.call, peer, definition.name),
        timeout=peer.timeout,
        fingerprint=digest(name, tier, definition.hash, config.url, config.command, config.args),
    )
