"""Writes the log as JSON Lines, the form of exports and archives and the only verifiable one, or as CSV.

In JSON Lines, a signed heading says where the records start and how far they must reach. Each line after it
is a record's stored bytes, with its id and seal put in front. Such parts may follow each other and overlap.
"""

import asyncio
import csv
import io
import re
from collections.abc import AsyncIterator
from typing import Any

from msgspec import Struct

from wispgate.audit.chain import Chain, from_hex
from wispgate.audit.seals import PAGE, read_end, read_page, read_seals
from wispgate.core.errors import GatewayError
from wispgate.core.sanitize import escape_unprintable
from wispgate.store import FORMAT, Entry, Store
from wispgate.wire import json

_RECORD_PREFIX = re.compile(rb'\{"id":([1-9][0-9]{0,15}),"seal":"((?:[0-9a-f]{40})?)",')

CSV_COLUMNS = (
    "id", "timestamp", "type", "key_id", "user", "run_id", "call_id", "function", "tier", "args", "result",
    "error", "reason", "decided_by", "decided_by_user", "model", "cost",
)  # fmt: skip

# Where the list separator is a semicolon, a spreadsheet begins a new cell after one, even between our quotes.
_FORMULA = re.compile(r'(^|;)(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')
_CSV_CHUNK_CHARS = 64_000


class Heading(Struct, frozen=True, forbid_unknown_fields=True):
    """The signed first line of an export, with the positions and seals at both of its ends."""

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
    """Records left the store while they were being read."""

    def __init__(self) -> None:
        super().__init__(409, "audit_archived", "Those records have just been archived. Try again.")


async def build_heading(store: Store, chain: Chain, after: int = 0, through: int | None = None) -> Heading:
    """Build the heading for the sealed, unarchived part of a range. Sign it only if the log's ends are."""
    archived = await read_end(store, "archived")
    head = await read_end(store, "head")

    async def seal_at(position: int) -> str:
        if end := next((end for end in (archived, head) if end.point.id == position), None):
            return end.point.seal
        return (await read_seals(store, position, position)).get(position, b"").hex()

    through = max(archived.point.id, head.point.id if through is None else min(through, head.point.id))
    after = min(max(after, archived.point.id), through)
    span = (FORMAT, after, await seal_at(after), through, await seal_at(through))
    is_signed = archived.is_signed(chain) and head.is_signed(chain) and archived.point.id <= head.point.id
    return Heading(*span, chain.sign(*Heading(*span).statement) if is_signed else "")


async def read_pages(store: Store, heading: Heading, limit: int | None = None) -> AsyncIterator[list[bytes]]:
    """Yield the heading's line and then its records' lines, a page at a time. `limit` counts records."""
    yield [json.encode(heading) + b"\n"]
    after = heading.after
    remaining = heading.through if limit is None else limit
    while after < heading.through and remaining:
        entries = await read_page(store, after, min(PAGE, remaining))
        entries = [entry for entry in entries if entry.position <= heading.through]
        seals = await read_seals(store, entries[0].position, entries[-1].position) if entries else {}
        # Checked after the read, since archiving moves this end before it removes anything.
        if (await read_end(store, "archived")).point.id > after:
            raise ArchivedMeanwhileError
        if not entries:
            return
        yield [format_line(entry.position, entry.value, seals.get(entry.position, b"")) for entry in entries]
        after = entries[-1].position
        remaining -= len(entries)
        await asyncio.sleep(0)  # SQLite's reads never yield to the event loop.


def parse_line(line: bytes) -> tuple[Entry, bytes] | None:
    """Return the record and the seal in a line, or None if it is not a record's line."""
    if not (start := _RECORD_PREFIX.match(line)):
        return None
    return Entry(int(start[1]), b"{" + line[start.end() :].rstrip(b" \r\n")), from_hex(start[2].decode())


def format_line(position: int, value: bytes, seal: bytes) -> bytes:
    if not (value.startswith(b"{") and value.endswith(b"}")) or b"\n" in value:
        value = json.encode({"damaged": value.decode(errors="replace")})
    return b'{"id":%d,"seal":"%b",%b\n' % (position, seal.hex().encode(), value[1:])


async def as_csv(records: AsyncIterator[dict[str, Any]]) -> AsyncIterator[bytes]:
    """Yield records as CSV, in chunks. Cells are escaped against formula injection."""
    text = io.StringIO()
    text.write("\ufeff")  # Without it, Excel guesses another encoding.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow([*CSV_COLUMNS, "other"])
    async for record in records:
        cells = [record.pop(name, None) for name in CSV_COLUMNS]
        writer.writerow(map(_csv_cell, [*cells, record or None]))
        if text.tell() > _CSV_CHUNK_CHARS:
            yield text.getvalue().encode()
            text.seek(0)
            text.truncate()
    yield text.getvalue().encode()


def _csv_cell(value: Any) -> str:
    if value is None:
        return ""
    text = value if isinstance(value, str) else json.encode(value).decode()
    return _FORMULA.sub(r"\1'", escape_unprintable(text))
