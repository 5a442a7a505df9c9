"""Searches the log: the sealed part through its indexes, and the unsealed tail by reading it."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

import msgspec
from msgspec import Struct

from wispgate.audit import index
from wispgate.audit.records import LOG, parse
from wispgate.audit.seals import PAGE, is_full, read_end, read_page, read_range
from wispgate.store import Entry, Store
from wispgate.wire import json

_LEADING_FIELDS = ("timestamp", "type", "key_id", "user")
_MAX_SINGLE_READS = 50


class Filter(Struct, frozen=True, omit_defaults=True):
    """The values that a record's fields must have. None matches anything."""

    run_id: str | None = None
    type: str | None = None
    user: str | None = None
    key_id: str | None = None
    function: str | None = None
    owner: str | None = None
    """A `Caller.owner`. Only the tool records of a user have one."""

    @property
    def criteria(self) -> dict[str, str]:
        return dict(msgspec.to_builtins(self))

    @property
    def index_name(self) -> str | None:
        """The index of posting lists that covers this filter, if there is one."""
        if self.owner:
            return index.name_for_owner(self.owner)
        return self.run_id and index.name_for_run(self.run_id)

    def candidates(self, entries: list[Entry]) -> list[Entry]:
        """Return the entries that may match. Testing the bytes avoids parsing the many that don't."""
        for name, value in self.criteria.items():
            encoded = json.encode({name: value})[1:-1]
            entries = [entry for entry in entries if encoded in entry.value]
        return entries

    def matches(self, entries: list[Entry]) -> Iterator[dict[str, Any]]:
        criteria = self.criteria
        for entry in self.candidates(entries):
            if criteria.items() <= (record := parse(entry.value)).items():
                yield _to_json(entry.position, record)


async def search(
    store: Store, where: Filter, *, after: int, limit: int, wait: float = 0
) -> tuple[list[dict[str, Any]], int]:
    """Return matching records, oldest first, and the cursor to continue from."""
    found: list[dict[str, Any]] = []
    async with aclosing(_pages_forward(store, where, after, wait)) as pages:
        async for entries, reached in pages:
            for record in where.matches(entries):
                found.append(record)
                if len(found) == limit:
                    return found, record["id"]
            after = reached
            await asyncio.sleep(0)  # SQLite's reads never yield to the event loop.
    return found, after


async def newest_first(store: Store, where: Filter, *, before: int | None) -> AsyncGenerator[dict[str, Any]]:
    indexed = end = (await read_end(store, "head")).point.id
    while before is None or end < before:
        tail = await read_page(store, end)
        end = tail[-1].position if tail else end
        if not is_full(tail):
            break
    end = end if before is None else min(end, before - 1)
    async for entries in _pages_backward(store, where, end, indexed):
        for record in where.matches(entries[::-1]):
            yield record
        await asyncio.sleep(0)


async def _pages_forward(
    store: Store, where: Filter, after: int, wait: float
) -> AsyncGenerator[tuple[list[Entry], int]]:
    """Yield pages that together hold every match, each with the cursor that it advances to."""
    indexed = (await read_end(store, "head")).point.id if where.criteria else 0
    if where.index_name and after < indexed:
        async for positions in index.read_posting_lists(store, where.index_name, after):
            for group in _split_positions(positions, indexed):
                entries = await _entries_at(store, group)
                wait = 0 if entries else wait
                yield entries, after
        after = indexed
        yield [], after
    elif after < indexed:
        for page in range(index.page_of(max(after, await _start_position(store)) + 1), indexed // PAGE):
            entries = await _page_candidates(store, where, page, after, (page + 1) * PAGE)
            after = (page + 1) * PAGE
            wait = 0 if entries else wait
            yield entries, after
    while entries := await read_page(store, after, wait=wait):
        after = entries[-1].position
        wait = 0
        yield entries, after


async def _pages_backward(store: Store, where: Filter, end: int, indexed: int) -> AsyncIterator[list[Entry]]:
    """Yield pages that together hold every match up to `end`, the last page first."""
    start = max(await _start_position(store), indexed if where.index_name else 0)
    for page in range(index.page_of(end), index.page_of(start + 1) - 1, -1):
        yield await _page_candidates(store, where, page, start, end)
    if where.index_name:
        lists = [positions async for positions in index.read_posting_lists(store, where.index_name, 0)]
        for positions in reversed(lists):
            for group in reversed(_split_positions(positions, min(end, indexed))):
                yield await _entries_at(store, group)


def _split_positions(positions: list[int], through: int) -> list[list[int]]:
    """Split the positions up to `through` into groups, so that a short search loads few large records."""
    positions = [position for position in positions if position <= through]
    return [positions[at : at + _MAX_SINGLE_READS] for at in range(0, len(positions), _MAX_SINGLE_READS)]


async def _start_position(store: Store) -> int:
    """Return the position before the oldest record that is still in the store."""
    oldest = await store.read(LOG, limit=1)
    return oldest[0].position - 1 if oldest else (await read_end(store, "head")).point.id


async def _page_candidates(store: Store, where: Filter, page: int, after: int, through: int) -> list[Entry]:
    after = max(after, page * PAGE)
    through = min(through, (page + 1) * PAGE)
    is_indexed = where.criteria.keys() & index.PAGE_FIELDS
    positions = await index.find_in_page(store, page, where.criteria) if is_indexed else None
    if positions is not None and len(positions) <= _MAX_SINGLE_READS:
        return await _entries_at(store, [position for position in positions if after < position <= through])
    pages = read_range(store, after, through)
    return [entry async for entries in pages for entry in where.candidates(entries)]


async def _entries_at(store: Store, positions: list[int]) -> list[Entry]:
    reads = await asyncio.gather(*(store.read(LOG, after=position - 1, limit=1) for position in positions))
    return [read[0] for read, at in zip(reads, positions, strict=True) if read and read[0].position == at]


def _to_json(position: int, record: dict[str, Any]) -> dict[str, Any]:
    fields = {"id": position} | {name: record[name] for name in _LEADING_FIELDS if name in record} | record
    fields.pop("salt", None)
    fields.pop("owner", None)
    if isinstance(erasure := fields.pop("erased", None), dict):
        fields["erased_by"] = erasure.get("by")
    return fields
