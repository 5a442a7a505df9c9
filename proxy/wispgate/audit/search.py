"""Finds records through the indexes of runs and owners, or the pages' sketches, and in the unsealed tail."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing
from typing import Any

import msgspec
from msgspec import Struct

from wispgate.audit import index, sketches
from wispgate.audit.records import LOG, parse
from wispgate.audit.seals import PAGE, is_full, read_end, read_page, read_range
from wispgate.store import Entry, Store
from wispgate.wire import json

_FIRST = ("timestamp", "type", "key_id", "user")
_MOST_READ_SINGLY = 50


class Filter(Struct, frozen=True, omit_defaults=True):
    run_id: str | None = None
    type: str | None = None
    user: str | None = None
    key_id: str | None = None
    function: str | None = None
    owner: str | None = None
    """A `Caller.owner`. Only the tool records of a user have one."""

    @property
    def wanted(self) -> dict[str, str]:
        return dict(msgspec.to_builtins(self))

    @property
    def listed_in(self) -> str | None:
        return index.of_owner(self.owner) if self.owner else self.run_id and index.of_run(self.run_id)

    def candidates(self, entries: list[Entry]) -> list[Entry]:
        """Those that may match. A test on the bytes spares parsing the many that don't."""
        for name, value in self.wanted.items():
            mark = json.encode({name: value})[1:-1]
            entries = [entry for entry in entries if mark in entry.value]
        return entries

    def among(self, entries: list[Entry]) -> Iterator[dict[str, Any]]:
        wanted = self.wanted
        for entry in self.candidates(entries):
            if wanted.items() <= (record := parse(entry.value)).items():
                yield _shown(entry.position, record)


async def search(
    store: Store, where: Filter, *, after: int, limit: int, wait: float = 0
) -> tuple[list[dict[str, Any]], int]:
    """Matching records, oldest first, and the cursor to go on from."""
    found: list[dict[str, Any]] = []
    async with aclosing(_forward(store, where, after, wait)) as pages:
        async for entries, reached in pages:
            for record in where.among(entries):
                found.append(record)
                if len(found) == limit:
                    return found, record["id"]
            after = reached
            await asyncio.sleep(0)  # SQLite's reads never give the loop away
    return found, after


async def newest_first(store: Store, where: Filter, *, before: int | None) -> AsyncGenerator[dict[str, Any]]:
    indexed = end = (await read_end(store, "head")).point.id
    while before is None or end < before:
        tail = await read_page(store, end)
        end = tail[-1].position if tail else end
        if not is_full(tail):
            break
    end = end if before is None else min(end, before - 1)
    async for entries in _backward(store, where, end, indexed):
        for record in where.among(entries[::-1]):
            yield record
        await asyncio.sleep(0)


async def _forward(
    store: Store, where: Filter, after: int, wait: float
) -> AsyncGenerator[tuple[list[Entry], int]]:
    """Pages that hold every match, each with the position that it leads up to."""
    indexed = (await read_end(store, "head")).point.id if where.wanted else 0
    if where.listed_in and after < indexed:
        async for positions in index.positions(store, where.listed_in, after):
            for group in _groups([position for position in positions if position <= indexed]):
                entries = await _entries_at(store, group)
                wait = 0 if entries else wait
                yield entries, after
        yield [], (after := indexed)
    elif after < indexed:
        for page in range(sketches.page_of(max(after, await _start(store)) + 1), indexed // PAGE):
            entries = await _in_page(store, where, page, after, after := (page + 1) * PAGE)
            wait = 0 if entries else wait
            yield entries, after
    while entries := await read_page(store, after, wait=wait):
        after, wait = entries[-1].position, 0
        yield entries, after


async def _backward(store: Store, where: Filter, end: int, indexed: int) -> AsyncIterator[list[Entry]]:
    """Pages that hold every match up to `end`, the last page first."""
    start = max(await _start(store), indexed if where.listed_in else 0)
    for page in range(sketches.page_of(end), sketches.page_of(start + 1) - 1, -1):
        yield await _in_page(store, where, page, start, end)
    if where.listed_in:
        listings = [each async for each in index.positions(store, where.listed_in, 0)]
        for positions in reversed(listings):
            for group in reversed(_groups([each for each in positions if each <= min(end, indexed)])):
                yield await _entries_at(store, group)


def _groups(positions: list[int]) -> list[list[int]]:
    """Split positions, so that a short listing doesn't load a whole page of large records."""
    return [positions[at : at + _MOST_READ_SINGLY] for at in range(0, len(positions), _MOST_READ_SINGLY)]


async def _start(store: Store) -> int:
    """The position before the oldest record that is still in the store."""
    oldest = await store.read(LOG, limit=1)
    return oldest[0].position - 1 if oldest else (await read_end(store, "head")).point.id


async def _in_page(store: Store, where: Filter, page: int, after: int, through: int) -> list[Entry]:
    after, through = max(after, page * PAGE), min(through, (page + 1) * PAGE)
    is_sketched = where.wanted.keys() & sketches.FIELDS
    positions = await sketches.positions(store, page, where.wanted) if is_sketched else None
    if positions is not None and len(positions) <= _MOST_READ_SINGLY:
        return await _entries_at(store, [position for position in positions if after < position <= through])
    return [
        entry async for entries in read_range(store, after, through) for entry in where.candidates(entries)
    ]


async def _entries_at(store: Store, positions: list[int]) -> list[Entry]:
    reads = await asyncio.gather(*(store.read(LOG, after=position - 1, limit=1) for position in positions))
    return [read[0] for read, at in zip(reads, positions, strict=True) if read and read[0].position == at]


def _shown(position: int, record: dict[str, Any]) -> dict[str, Any]:
    shown = {"id": position} | {name: record[name] for name in _FIRST if name in record} | record
    shown.pop("salt", None)
    shown.pop("owner", None)
    if isinstance(erasure := shown.pop("erased", None), dict):
        shown["erased_by"] = erasure.get("by")
    return shown
