"""MCP tool definitions: their tiers and labels, and the pins that record which are trusted.

The definitions in a server's first list are pinned. A later change is withheld until an operator accepts it.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.config import McpServerConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.globs import matches
from wispgate.core.ids import digest
from wispgate.core.tool import Tier
from wispgate.policy import LABELS
from wispgate.store import Change, ConflictError, Delete, Put, Record, Store

CHANGED = "its definition has changed"
NEW = "it is new, and has not been accepted"
EVERYONE = ""
"""The viewer of a list that all users share. With OAuth, the viewer is the id of a user's grant."""

# Several of each, since users, and a server's own replicas, may be shown different ones.
_MAX_VERSIONS = 20
T = TypeVar("T")


class ToolDefinition(Struct, frozen=True):
    """The parts of a server's tool definition that reach a model or affect the gate."""

    name: str
    description: str
    parameters: dict[str, Any]
    hints: dict[str, bool]

    @property
    def hash(self) -> str:
        return digest(self)


def is_allowed(name: str, server: McpServerConfig) -> bool:
    return matches(name, server.allow) and not matches(name, server.deny)


def tier_for(tool: ToolDefinition, server: McpServerConfig) -> Tier:
    """Return the tool's tier: from the config, else from its annotations if they are trusted."""
    hints = tool.hints if server.trust_annotations else {}
    if tier := _lookup_by_glob(tool.name, server.tiers):
        return tier
    # First, because read-only tools often leave out `destructiveHint`, whose default is true.
    if hints.get("readOnlyHint"):
        return "read"
    return "destructive" if hints.get("destructiveHint", True) else "write"


def labels_for(tool: ToolDefinition, server: McpServerConfig) -> frozenset[str]:
    """Return the tool's taint labels: from the config, else from its annotations if they are trusted."""
    if (labels := _lookup_by_glob(tool.name, server.labels)) is not None:
        return frozenset(labels)
    # No hint says whether data is private.
    is_closed = server.trust_annotations and not tool.hints.get("openWorldHint", True)
    return frozenset({"private"} if is_closed else LABELS)


def possible_labels(server: McpServerConfig) -> frozenset[str]:
    """Return the taint labels of any tool that the server has or once had."""
    return frozenset().union(*server.labels.values()) if "*" in server.labels else frozenset(LABELS)


def _lookup_by_glob(name: str, by_glob: Mapping[str, T]) -> T | None:
    if name in by_glob:
        return by_glob[name]
    return next((value for glob, value in by_glob.items() if fnmatchcase(name, glob)), None)


class Sighting(Struct, frozen=True):
    """Says which pending definition the server lists, and to which viewer."""

    hash: str
    viewer: str


class Pin(Struct, frozen=True, omit_defaults=True):
    """The accepted and pending definitions of one tool."""

    definition: ToolDefinition
    """The last to be accepted or, if there is none, the first to be seen."""
    accepted: tuple[str, ...]
    pending: tuple[ToolDefinition, ...] = ()
    served: Sighting | None = None

    @property
    def is_new(self) -> bool:
        return not self.accepted

    @property
    def reason(self) -> str:
        """Why its pending definitions are withheld."""
        return NEW if self.is_new else CHANGED

    def is_served(self, definition: ToolDefinition) -> bool:
        return self.served is not None and self.served.hash == definition.hash

    def with_accepted(self, definition: ToolDefinition) -> "Pin":
        accepted = (*self.accepted, definition.hash)[-_MAX_VERSIONS:]
        return replace(self.without_pending(definition), definition=definition, accepted=accepted)

    def without_pending(self, definition: ToolDefinition) -> "Pin":
        pending = tuple(other for other in self.pending if other.hash != definition.hash)
        return replace(self, pending=pending, served=None if self.is_served(definition) else self.served)

    def with_pending(self, definition: ToolDefinition, viewer: str) -> "Pin":
        if self.is_served(definition):
            return self
        pending = (*self.without_pending(definition).pending, definition)[-_MAX_VERSIONS:]
        return replace(self, pending=pending, served=Sighting(definition.hash, viewer))

    def no_longer_served_to(self, viewer: str) -> "Pin":
        return replace(self, served=None) if self.served and self.served.viewer == viewer else self


async def check_list(
    store: Store, server: str, listed: Sequence[ToolDefinition], viewer: str, *, follow: bool, max_new: int
) -> dict[str, str]:
    """Compare a server's whole list with its pins. Return why each tool is withheld, by its name.

    At most `max_new` new tools are stored for review, so that a server can't fill the store with names.
    """
    while True:
        room = max_new
        withheld: dict[str, str] = {}
        changes: list[Change] = []
        # The marker makes an empty first list count. A store from before the marker has only its pins.
        marker = f"mcp-listed/{server}"
        is_first = False
        if not await store.get(marker):
            is_first = not await store.scan(_all_index(server), limit=1)
            changes.append(Put(marker, b"{}", 0))

        names = {tool.name for tool in listed}
        for review in await _scan(store, _review_index(server)):
            pin = _decode_pin(review)
            room -= pin.is_new
            if pin.definition.name not in names and (updated := pin.no_longer_served_to(viewer)) != pin:
                changes.append(_save_change(server, updated, review))

        records = await store.get_many([_pin_key(server, tool.name) for tool in listed])
        for definition, record in zip(listed, records, strict=True):
            old = _decode_pin(record) if record else Pin(definition, ())
            if definition.hash in old.accepted:
                pin = old.no_longer_served_to(viewer)
            elif follow or is_first:
                pin = old.with_accepted(definition)
                changes.append(_audit_change("mcp_tool_pinned", None, server, definition))
            else:
                withheld[definition.name] = old.reason
                if not record:
                    room -= 1
                    if room < 0:
                        continue
                pin = old.with_pending(definition, viewer)
                if all(other.hash != definition.hash for other in old.pending):
                    changes.append(_audit_change("mcp_tool_withheld", None, server, definition))
            if pin != old:
                changes.append(_save_change(server, pin, record))
        with suppress(ConflictError):
            if changes:
                await store.commit(*changes)
            return withheld


async def decide(
    store: Store, server: str, hashes: Collection[str], by: Caller, *, accept: bool, is_up: bool
) -> list[str]:
    """Accept definitions that the server still serves, or dismiss ones that it doesn't.

    They are named by hash, so that only what the operator has read is accepted. Returns the tools' names.
    """
    while True:
        names: list[str] = []
        changes: list[Change] = []
        for record in await _scan(store, _all_index(server)):
            pin = _decode_pin(record)
            chosen = [other for other in pin.pending if other.hash in hashes]
            for definition in chosen:
                if accept != (is_up and pin.is_served(definition)):
                    raise _conflict_error(f"{server}__{definition.name}", accept=accept, is_up=is_up)
                pin = pin.with_accepted(definition) if accept else pin.without_pending(definition)
                kind: audit.RecordType = "mcp_tool_accepted" if accept else "mcp_tool_dismissed"
                changes.append(_audit_change(kind, by, server, definition))
            if chosen:
                names.append(pin.definition.name)
                changes.append(_save_change(server, pin, record))
        with suppress(ConflictError):
            if changes:
                await store.commit(*changes, durable=True)
            return names


async def list_pins(store: Store, server: str) -> list[Pin]:
    return list(map(_decode_pin, await _scan(store, _all_index(server))))


def _conflict_error(tool: str, *, accept: bool, is_up: bool) -> GatewayError:
    if not accept:
        message = f"The server still serves this definition of {tool}, so it can't be dismissed."
        return GatewayError(409, "definition_served", f"{message} To keep the tool out, add it to `deny`.")
    reason = "no longer serves" if is_up else "is down, so it is not known to serve"
    message = f"The server {reason} this definition of {tool}. Nothing was accepted."
    return GatewayError(409, "definition_not_served", message)


async def _scan(store: Store, index: str) -> list[Record]:
    records: list[Record] = []
    while True:
        after = _decode_pin(records[-1]).definition.name if records else None
        page = await store.scan(index, after=after, limit=500)
        records += page
        if len(page) < 500:
            return records


def _pin_key(server: str, tool: str) -> str:
    return f"mcp-pin/{digest(server, tool)}"


def _all_index(server: str) -> str:
    return f"mcp-pins/{server}"


def _review_index(server: str) -> str:
    """Name the index of pins that are new or have a sighting, which each check of a list reads."""
    return f"mcp-reviews/{server}"


def _decode_pin(record: Record) -> Pin:
    return msgspec.json.decode(record.value, type=Pin)


def _save_change(server: str, pin: Pin, old: Record | None) -> Change:
    name = pin.definition.name
    version = old.version if old else 0
    if pin.is_new and not pin.pending:
        return Delete(_pin_key(server, name), version)
    indexes = {_all_index(server): name}
    if pin.is_new or pin.served:
        indexes[_review_index(server)] = name
    return Put(_pin_key(server, name), msgspec.json.encode(pin), version, None, indexes)


def _audit_change(
    kind: audit.RecordType, by: Caller | None, server: str, definition: ToolDefinition
) -> Change:
    tool = f"{server}__{definition.name}"
    return audit.record(kind, by, server=server, function=tool, hash=definition.hash)
