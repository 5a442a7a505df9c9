"""Stores which tool definitions are trusted: those of a server's first list, and those accepted since."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest
from wispgate.store import Change, ConflictError, Delete, Put, Record, Store
from wispgate.tools.mcp.definitions import Definition

CHANGED = "its definition has changed"
NEW = "it is new, and has not been accepted"
EVERYONE = ""
"""The viewer of a list that all users share. With OAuth, the viewer is the id of a user's grant."""

# Several of each, since users, and a server's own replicas, may be shown different ones.
_KEPT = 20


class Sighting(Struct, frozen=True):
    """Says which pending definition the server lists, and to which viewer."""

    hash: str
    viewer: str


class Pin(Struct, frozen=True, omit_defaults=True):
    definition: Definition
    """The last to be accepted or, if there is none, the first to be seen."""
    accepted: tuple[str, ...]
    pending: tuple[Definition, ...] = ()
    served: Sighting | None = None

    @property
    def is_new(self) -> bool:
        return not self.accepted

    @property
    def reason(self) -> str:
        """Why its pending definitions are withheld."""
        return NEW if self.is_new else CHANGED

    def is_served(self, definition: Definition) -> bool:
        return self.served is not None and self.served.hash == definition.hash

    def accepting(self, definition: Definition) -> "Pin":
        accepted = (*self.accepted, definition.hash)[-_KEPT:]
        return replace(self.without(definition), definition=definition, accepted=accepted)

    def without(self, definition: Definition) -> "Pin":
        pending = tuple(each for each in self.pending if each.hash != definition.hash)
        return replace(self, pending=pending, served=None if self.is_served(definition) else self.served)

    def withholding(self, definition: Definition, viewer: str) -> "Pin":
        if self.is_served(definition):
            return self
        pending = (*self.without(definition).pending, definition)[-_KEPT:]
        return replace(self, pending=pending, served=Sighting(definition.hash, viewer))

    def no_longer_served_to(self, viewer: str) -> "Pin":
        return replace(self, served=None) if self.served and self.served.viewer == viewer else self


async def check_list(
    store: Store, server: str, listed: Sequence[Definition], viewer: str, *, follow: bool, max_new: int
) -> dict[str, str]:
    """Compares a server's whole list with its pins. Returns why each tool is withheld, by its name.

    At most `max_new` new tools are stored for review, so that a server can't fill the store with names.
    """
    while True:
        with suppress(ConflictError):
            return await _check_list(store, server, listed, viewer, follow, max_new)


async def _check_list(
    store: Store, server: str, listed: Sequence[Definition], viewer: str, follow: bool, max_new: int
) -> dict[str, str]:
    withheld: dict[str, str] = {}
    changes: list[Change] = []
    # The marker makes an empty first list count. A store from before the marker has only its pins.
    marker = f"mcp-listed/{server}"
    is_first = False
    if not await store.get(marker):
        is_first = not await store.scan(_all_index(server), limit=1)
        changes.append(Put(marker, b"{}", 0))

    names = {each.name for each in listed}
    for waiting in await _scan(store, _review_index(server)):
        pin = _pin(waiting)
        max_new -= pin.is_new
        if pin.definition.name not in names and (gone := pin.no_longer_served_to(viewer)) != pin:
            changes.append(_saving(server, gone, waiting))

    records = await store.get_many([_key(server, each.name) for each in listed])
    for definition, record in zip(listed, records, strict=True):
        old = _pin(record) if record else Pin(definition, ())
        if definition.hash in old.accepted:
            pin = old.no_longer_served_to(viewer)
        elif follow or is_first:
            pin = old.accepting(definition)
            changes.append(_audit("mcp_tool_pinned", None, server, definition))
        else:
            withheld[definition.name] = old.reason
            if not record and (max_new := max_new - 1) < 0:
                continue
            pin = old.withholding(definition, viewer)
            if all(each.hash != definition.hash for each in old.pending):
                changes.append(_audit("mcp_tool_withheld", None, server, definition))
        if pin != old:
            changes.append(_saving(server, pin, record))
    if changes:
        await store.commit(*changes)
    return withheld


async def decide(
    store: Store, server: str, hashes: Collection[str], by: Caller, *, accept: bool, is_up: bool
) -> list[str]:
    """Accepts definitions that the server still serves, or dismisses ones that it doesn't.

    They are named by hash, so that only what the operator has read is accepted. Returns the tools' names.
    """
    while True:
        names: list[str] = []
        changes: list[Change] = []
        for record in await _scan(store, _all_index(server)):
            pin = _pin(record)
            chosen = [each for each in pin.pending if each.hash in hashes]
            for definition in chosen:
                if accept != (is_up and pin.is_served(definition)):
                    raise _refusal(f"{server}__{definition.name}", accept=accept, is_up=is_up)
                pin = pin.accepting(definition) if accept else pin.without(definition)
                kind: audit.RecordType = "mcp_tool_accepted" if accept else "mcp_tool_dismissed"
                changes.append(_audit(kind, by, server, definition))
            if chosen:
                names.append(pin.definition.name)
                changes.append(_saving(server, pin, record))
        with suppress(ConflictError):
            if changes:
                await store.commit(*changes, durable=True)
            return names


async def of_server(store: Store, server: str) -> list[Pin]:
    return list(map(_pin, await _scan(store, _all_index(server))))


def _refusal(tool: str, *, accept: bool, is_up: bool) -> GatewayError:
    if not accept:
        message = f"The server still serves this definition of {tool}, so it can't be dismissed."
        return GatewayError(409, "definition_served", f"{message} To keep the tool out, add it to `deny`.")
    why = "no longer serves" if is_up else "is down, so it is not known to serve"
    message = f"The server {why} this definition of {tool}. Nothing was accepted."
    return GatewayError(409, "definition_not_served", message)


async def _scan(store: Store, index: str) -> list[Record]:
    records: list[Record] = []
    while True:
        after = _pin(records[-1]).definition.name if records else None
        page = await store.scan(index, after=after, limit=500)
        records += page
        if len(page) < 500:
            return records


def _key(server: str, tool: str) -> str:
    return f"mcp-pin/{digest(server, tool)}"


def _all_index(server: str) -> str:
    return f"mcp-pins/{server}"


def _review_index(server: str) -> str:
    """Lists only the pins that are new or have a sighting, which each check of a list has to read."""
    return f"mcp-reviews/{server}"


def _pin(record: Record) -> Pin:
    return msgspec.json.decode(record.value, type=Pin)


def _saving(server: str, pin: Pin, old: Record | None) -> Change:
    name = pin.definition.name
    version = old.version if old else 0
    if pin.is_new and not pin.pending:
        return Delete(_key(server, name), version)
    indexes = {_all_index(server): name}
    if pin.is_new or pin.served:
        indexes[_review_index(server)] = name
    return Put(_key(server, name), msgspec.json.encode(pin), version, None, indexes)


def _audit(kind: audit.RecordType, by: Caller | None, server: str, definition: Definition) -> Change:
    return audit.record(
        kind, by, server=server, function=f"{server}__{definition.name}", hash=definition.hash
    )
