"""Indexes the sealed part of the log, so that a search needn't read every record.

A posting list holds the positions of one run's records, or of one user's tool records. For types, keys, users
and functions, posting lists would cost a write for almost every record. So each full page has a page index
instead: a 4-byte hash of each of those fields of each record, in one write. A page index only narrows a
search, which still checks every record.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import suppress
from zlib import crc32

import msgspec
from msgspec import Struct

from wispgate.audit.seals import CLEANUP_INDEX, PAGE, rank, read_range, try_decode
from wispgate.core.ids import digest
from wispgate.store import ConflictError, Delete, Entry, Put, Store

_LISTS_PER_SCAN = 100


class _Subjects(Struct):
    run_id: str | None = None
    owner: str | None = None


class _PageFields(Struct, gc=False):
    type: str | None = None
    key_id: str | None = None
    user: str | None = None
    function: str | None = None


PAGE_FIELDS = _PageFields.__struct_fields__

_ROW_BYTES = 4 * len(PAGE_FIELDS)
_decode_subjects = msgspec.json.Decoder(_Subjects).decode
_decode_page_fields = msgspec.json.Decoder(_PageFields).decode


def name_for_run(run_id: str) -> str:
    return f"audit-run/{run_id}"


def name_for_owner(owner: str) -> str:
    return f"audit-owner/{digest(owner)}"


def add_changes(entries: list[Entry]) -> list[Put]:
    """Return the changes that add these entries to their runs' and owners' posting lists."""
    runs: defaultdict[str | None, list[int]] = defaultdict(list)
    owners: defaultdict[str | None, list[int]] = defaultdict(list)
    for entry in entries:
        # Most records are of relayed requests, and are not worth parsing.
        if b'"run_id":' in entry.value or b'"owner":' in entry.value:
            try:
                subjects = _decode_subjects(entry.value)
            except (ValueError, RecursionError):
                continue
            runs[subjects.run_id].append(entry.position)
            owners[subjects.owner].append(entry.position)
    return [
        *(_posting_list_change(name_for_run(run_id), runs[run_id]) for run_id in runs if run_id),
        *(_posting_list_change(name_for_owner(owner), owners[owner]) for owner in owners if owner),
    ]


async def read_posting_lists(store: Store, index: str, after: int) -> AsyncIterator[list[int]]:
    """Yield an index's positions in order, one posting list at a time."""
    cursor = rank(after)
    while posting_lists := await store.scan(index, after=cursor, limit=_LISTS_PER_SCAN):
        for posting_list in posting_lists:
            yield [position for position in try_decode(posting_list, list[int]) or () if position > after]
        cursor = posting_lists[-1].key.rpartition("/")[2]


async def remove_changes(store: Store, index: str, removed: list[int]) -> list[Put | Delete]:
    """Return the changes that remove positions from an index. They must be in order, and from one page."""
    changes: list[Put | Delete] = []
    # A posting list is ranked by its last position, and spans a page at most.
    after = rank(removed[0] - 1)
    before = rank(removed[-1] + PAGE)
    for posting_list in await store.scan(index, after=after, before=before, limit=2 * PAGE):
        positions = try_decode(posting_list, list[int]) or []
        if (kept := sorted(set(positions).difference(removed))) == positions:
            continue
        if kept:
            changes.append(_posting_list_change(index, kept))
        if kept[-1:] != positions[-1:]:
            changes.append(Delete(posting_list.key))
    return changes


def _posting_list_change(index: str, positions: list[int]) -> Put:
    last = rank(positions[-1])
    indexes = {index: last, CLEANUP_INDEX: f"{last}/{index.partition('/')[0]}"}
    return Put(f"{index}/{last}", msgspec.json.encode(positions), indexes=indexes)


def page_of(position: int) -> int:
    return (position - 1) // PAGE


async def find_in_page(store: Store, page: int, criteria: Mapping[str, str]) -> list[int] | None:
    """Return the positions in a page that may match. None means that it is incomplete and must be read."""
    if not (data := await ensure_page_index(store, page)):
        return None
    rows = (set(_matching_rows(data, name, criteria[name])) for name in criteria if name in PAGE_FIELDS)
    return [page * PAGE + row + 1 for row in sorted(set.intersection(*rows))]


async def ensure_page_index(store: Store, page: int) -> bytes:
    """Return a page's index, building it if it is missing, as after an erasure. Empty for a partial page."""
    stored = await store.get(_page_key(page))
    if stored and stored.value:
        return stored.value
    pages = read_range(store, page * PAGE, (page + 1) * PAGE)
    page_index = b"".join([_hash_row(entry.value) async for entries in pages for entry in entries])
    if len(page_index) < PAGE * _ROW_BYTES:
        return b""
    with suppress(ConflictError):
        await store.commit(_save_page_change(page, page_index, stored.version if stored else 0))
    return page_index


def clear_page_change(page: int) -> Put:
    """Return the change that clears a page's index, since an erased user could be guessed from a hash.

    The new version also fences off an index that is being built from the old records.
    """
    return _save_page_change(page, b"", None)


def _save_page_change(page: int, page_index: bytes, version: int | None) -> Put:
    indexes = {CLEANUP_INDEX: f"{rank((page + 1) * PAGE)}/sketch"}
    return Put(_page_key(page), page_index, version, indexes=indexes)


def _page_key(page: int) -> str:
    return f"audit-sketch/{page}"


def _hash_row(record: bytes) -> bytes:
    try:
        return b"".join(map(_hash_field, msgspec.structs.astuple(_decode_page_fields(record))))
    except (ValueError, RecursionError):
        return bytes(_ROW_BYTES)


def _hash_field(value: str | None) -> bytes:
    return crc32(value.encode() if value else b"").to_bytes(4)


def _matching_rows(page_index: bytes, name: str, value: str) -> Iterator[int]:
    hashed = _hash_field(value)
    column = 4 * PAGE_FIELDS.index(name)
    offset = -1
    while (offset := page_index.find(hashed, offset + 1)) >= 0:
        if offset % _ROW_BYTES == column:
            yield offset // _ROW_BYTES
