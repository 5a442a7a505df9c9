"""The sealed log as JSON Lines: the form of exports and archives, and the only one that is verified.

A signed heading says where the lines start and how far they must reach. Each line after it is a record's
stored bytes, with its id and seal put in front. Such parts may follow each other, and may overlap.
"""

import asyncio
import re
from collections.abc import AsyncIterator

from msgspec import Struct

from wispgate.audit.chain import Chain, from_hex
from wispgate.audit.seals import PAGE, read_end, read_page, seals_of
from wispgate.core.errors import GatewayError
from wispgate.store import FORMAT, Entry, Store
from wispgate.wire import json

_RECORD = re.compile(rb'\{"id":([1-9][0-9]{0,15}),"seal":"((?:[0-9a-f]{40})?)",')


class Heading(Struct, frozen=True, forbid_unknown_fields=True):
    wispgate_audit: int
    """The format's version."""
    after: int
    after_seal: str
    through: int
    through_seal: str
    proof: str = ""

    @property
    def statement(self) -> tuple[object, ...]:
        return "heading", self.wispgate_audit, self.after, self.after_seal, self.through, self.through_seal


class ArchivedMeanwhileError(GatewayError):
    def __init__(self) -> None:
        super().__init__(409, "audit_archived", "Those records have just been archived. Try again.")


async def heading_of(store: Store, chain: Chain, after: int = 0, through: int | None = None) -> Heading:
    """For as much of this range as is sealed and in the store. It is signed only if the store's ends are."""
    archived, head = await read_end(store, "archived"), await read_end(store, "head")

    async def seal_at(position: int) -> str:
        if end := next((end for end in (archived, head) if end.point.id == position), None):
            return end.point.seal
        return (await seals_of(store, position, position)).get(position, b"").hex()

    through = max(archived.point.id, head.point.id if through is None else min(through, head.point.id))
    after = min(max(after, archived.point.id), through)
    span = (FORMAT, after, await seal_at(after), through, await seal_at(through))
    is_signed = archived.is_signed(chain) and head.is_signed(chain) and archived.point.id <= head.point.id
    return Heading(*span, chain.sign(*Heading(*span).statement) if is_signed else "")


async def lines(store: Store, heading: Heading, limit: int | None = None) -> AsyncIterator[list[bytes]]:
    """The heading's line and its records', a page at a time. `limit` counts records."""
    yield [json.encode(heading) + b"\n"]
    after, left = heading.after, heading.through if limit is None else limit
    while after < heading.through and left:
        entries = await read_page(store, after, min(PAGE, left))
        entries = [entry for entry in entries if entry.position <= heading.through]
        seals = await seals_of(store, entries[0].position, entries[-1].position) if entries else {}
        # Asked last: archiving moves this end before it removes anything.
        if (await read_end(store, "archived")).point.id > after:
            raise ArchivedMeanwhileError
        if not entries:
            return
        yield [format_line(entry.position, entry.value, seals.get(entry.position, b"")) for entry in entries]
        after, left = entries[-1].position, left - len(entries)
        await asyncio.sleep(0)  # SQLite's reads never give the loop away


def parse_line(line: bytes) -> tuple[Entry, bytes] | None:
    """The record and the seal in a line, or None if it is not a record's."""
    if not (start := _RECORD.match(line)):
        return None
    return Entry(int(start[1]), b"{" + line[start.end() :].rstrip(b" \r\n")), from_hex(start[2].decode())


def format_line(position: int, value: bytes, seal: bytes) -> bytes:
    if not (value.startswith(b"{") and value.endswith(b"}")) or b"\n" in value:
        value = json.encode({"damaged": value.decode(errors="replace")})
    return b'{"id":%d,"seal":"%b",%b\n' % (position, seal.hex().encode(), value[1:])
