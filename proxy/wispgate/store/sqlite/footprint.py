"""Estimates the bytes that a change takes in the database file, following `schema.sql`."""

from wispgate.store.base import Amend, Append, Change, Put

PAGE_BYTES = 4096
ROW_BYTES = 16
"""A row's or index entry's header, row id and pointer."""
INDEX_FILL = 0.85
"""How full an index's pages are when its entries arrive in no order."""

_MAX_LOCAL = PAGE_BYTES - 35
_MIN_LOCAL = (PAGE_BYTES - 12) * 32 // 255 - 23
_OVERFLOW_PAYLOAD = PAGE_BYTES - 4


def footprint(change: Change) -> int:
    if type(change) is Append or type(change) is Amend:
        return _row(len(change.value)) + _index_entry(0)
    if type(change) is not Put:
        return 0
    key = len(change.key.encode())
    size = _row(key + len(change.value)) + _index_entry(key)
    if change.expires_at is not None:
        size += _index_entry(0)
    for index, rank in change.indexes.items():
        size += 2 * _index_entry(len(index.encode()) + len(rank.encode()))
    return size


def _row(length: int) -> int:
    """A row's share of a page filled with its like, plus the whole pages that it overflows into."""
    size = length + ROW_BYTES
    local = size
    if size > _MAX_LOCAL:
        local = _MIN_LOCAL + (size - _MIN_LOCAL) % _OVERFLOW_PAYLOAD
        if local > _MAX_LOCAL:
            local = _MIN_LOCAL
    overflow_pages = -(-(size - local) // _OVERFLOW_PAYLOAD)
    return PAGE_BYTES // (_MAX_LOCAL // local) + overflow_pages * PAGE_BYTES


def _index_entry(length: int) -> int:
    return int((length + ROW_BYTES) / INDEX_FILL)
