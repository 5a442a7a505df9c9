"""Estimates the memory that a change takes in Redis, following the layout in `layout.py`."""

from wispgate.store.base import Amend, Append, Change, Put
from wispgate.store.redis.layout import INDEX, RECORD

KEY_BYTES = 56
"""A key's hash table entry, bucket and object header."""
EXPIRY_BYTES = 40
MEMBER_BYTES = 96
"""A sorted set member's skip list node, hash table entry and bucket."""
FIELD_BYTES = 40
_VERSION_OR_POSITION_BYTES = 16


def footprint(change: Change) -> int:
    if type(change) is Append or type(change) is Amend:
        return MEMBER_BYTES + _string(_VERSION_OR_POSITION_BYTES + len(change.value))
    if type(change) is not Put:
        return 0
    key = len(RECORD) + len(change.key.encode())
    size = KEY_BYTES + _string(key) + _string(_VERSION_OR_POSITION_BYTES + len(change.value))
    if change.expires_at is not None:
        size += EXPIRY_BYTES
    if not change.indexes:
        return size
    places = 0
    for index, rank in change.indexes.items():
        member = len(rank.encode()) + 1 + key
        size += MEMBER_BYTES + _string(member)
        places += len(INDEX) + len(index.encode()) + member + 4
    size += FIELD_BYTES + _string(key) + _string(places)
    if change.expires_at is not None:
        size += MEMBER_BYTES + _string(key)
    return size


def _string(length: int) -> int:
    """Adds a string's header, and rounds up to one of jemalloc's sizes: four to each doubling."""
    size = length + (4 if length < 256 else 10)
    step = max(1 << max((size - 1).bit_length() - 3, 0), 16)
    return -(-size // step) * step
