"""Lays out records, logs and meters as Redis keys, and loads the Lua scripts that read and write them.

    wispgate:record:KEY   string: the version in 16 digits, then the value
    wispgate:index:NAME   sorted set of "RANK\\0wispgate:record:KEY", in byte order
    wispgate:log:NAME     sorted set of "POSITION VALUE" by position, and "" at minus the last position
    wispgate:meter:NAME   string: "USED RESERVED"
    wispgate:places       hash: for each indexed record, its member of each index
    wispgate:expiring     sorted set: the indexed records that expire, by time
    wispgate:version      the last version given out
    wispgate:replicas     how many replicas must acknowledge a durable commit, if there ever were any
    wispgate:format       see `FORMAT`

Redis expires records, logs and meters by itself. Only a record's index entries need sweeping.
A log is not a stream, because a stream's entries can't be amended, and deleted ones linger in its dumps.
"""

import math
import re
from importlib.resources import files
from typing import Any

from wispgate.store.base import Outcome
from wispgate.store.changes import (
    LAST_POSITION,
    METER_MAX,
    Amend,
    Append,
    Change,
    Check,
    ConflictError,
    Delete,
    Entry,
    OverLimitError,
    Put,
    Reading,
    Record,
    Reserve,
    Settle,
    Trim,
)

RECORD = "wispgate:record:"
INDEX = "wispgate:index:"
LOG = "wispgate:log:"
METER = "wispgate:meter:"
FORMAT_KEY = "wispgate:format"
REPLICAS_KEY = "wispgate:replicas"

_VERSION_DIGITS = 16
_MAX_EXPIRY = 10**12

KEY_BYTES = 56
"""The size of a key's hash table entry, bucket and object header."""
EXPIRY_BYTES = 40
MEMBER_BYTES = 96
"""The size of a sorted set member's skip list node, hash table entry and bucket."""
FIELD_BYTES = 40
_PREFIX_BYTES = 16  # A record's version, or an entry's position.


def encode_change(change: Change, values: list[bytes]) -> tuple[object, ...]:
    """Encode a change for commit.lua. Lua's MessagePack has no binary type, so its value goes in `values`."""
    match change:
        case Reserve():
            amount = min(change.amount, METER_MAX + 1)
            limit = METER_MAX if change.limit is None else min(change.limit, METER_MAX)
            return "reserve", METER + change.meter, amount, limit, _milliseconds(change.expires_at)
        case Settle():
            reserved = min(change.reserved, METER_MAX)
            used = min(change.used, METER_MAX)
            return "settle", METER + change.meter, reserved, used, _milliseconds(change.expires_at)
        case Put():
            values.append(change.value)
            key = RECORD + change.key
            places = {INDEX + index: f"{_escape(rank)}\0{key}" for index, rank in change.indexes.items()}
            return "put", key, _encode_version(change), len(values), places, _milliseconds(change.expires_at)
        case Append():
            values.append(change.value)
            return "append", LOG + change.log, len(values), _milliseconds(change.expires_at)
        case Delete():
            return "delete", RECORD + change.key, _encode_version(change)
        case Check():
            return "check", RECORD + change.key, _encode_version(change)
        case Amend():
            values.append(change.value)
            return "amend", LOG + change.log, str(min(change.position, LAST_POSITION)), len(values)
        case Trim():
            return "trim", LOG + change.log, str(min(change.through, LAST_POSITION))


def rank_range(after: str | None, before: str | None) -> tuple[str, str]:
    """Return the bounds that ZRANGEBYLEX takes for the ranks strictly between two others."""
    return "-" if after is None else f"[{_escape(after)}\1", "+" if before is None else f"({_escape(before)}"


def decode_outcome(reply: list[Any]) -> Outcome:
    match reply:
        case [b"conflict", key]:
            return ConflictError(key.decode().removeprefix(RECORD))
        case [b"over limit", key, used, reserved]:
            return OverLimitError(key.decode().removeprefix(METER), Reading(used, reserved))
    return reply


def decode_record(key: str, stored: bytes) -> Record:
    return Record(key, stored[_VERSION_DIGITS:], int(stored[:_VERSION_DIGITS]))


def decode_index_member(member: bytes) -> tuple[str, str]:
    """Return the rank and the record's key from an index's member."""
    rank, _, key = member.decode().partition("\0")
    return re.sub("\1(.)", lambda pair: chr(ord(pair[1]) - 1), rank), key.removeprefix(RECORD)


def decode_entry(member: bytes) -> Entry:
    position, _, value = member.partition(b" ")
    return Entry(int(position), value)


def decode_reading(stored: bytes | None) -> Reading:
    return Reading(*map(int, stored.split())) if stored else Reading()


def _escape(rank: str) -> str:
    """Escape NUL in a rank, keeping the order. NUL can then end it, so it sorts before its extensions."""
    return rank.replace("\1", "\1\2").replace("\0", "\1\1")


def _encode_version(change: Put | Delete | Check) -> str | None:
    return None if change.if_version is None else str(change.if_version).zfill(_VERSION_DIGITS)


def _milliseconds(expires_at: float | None) -> str | None:
    """Convert an expiry, clamped to what Redis accepts: a refused command would stop the script half-way."""
    return None if expires_at is None else str(math.ceil(min(max(expires_at, 1), _MAX_EXPIRY) * 1000))


def change_footprint(change: Change) -> int:
    """Estimate the memory that a change takes in Redis."""
    if type(change) is Append or type(change) is Amend:
        return MEMBER_BYTES + _string_bytes(_PREFIX_BYTES + len(change.value))
    if type(change) is not Put:
        return 0
    key_bytes = len(RECORD) + len(change.key.encode())
    size = KEY_BYTES + _string_bytes(key_bytes) + _string_bytes(_PREFIX_BYTES + len(change.value))
    if change.expires_at is not None:
        size += EXPIRY_BYTES
    if not change.indexes:
        return size
    places_bytes = 0
    for index, rank in change.indexes.items():
        member_bytes = len(rank.encode()) + 1 + key_bytes
        size += MEMBER_BYTES + _string_bytes(member_bytes)
        places_bytes += len(INDEX) + len(index.encode()) + member_bytes + 4
    size += FIELD_BYTES + _string_bytes(key_bytes) + _string_bytes(places_bytes)
    if change.expires_at is not None:
        size += MEMBER_BYTES + _string_bytes(key_bytes)
    return size


def _string_bytes(length: int) -> int:
    """Add a string's header, and round up to one of jemalloc's size classes (four to each doubling)."""
    size = length + (4 if length < 256 else 10)
    step = max(1 << max((size - 1).bit_length() - 3, 0), 16)
    return -(-size // step) * step


def _script(flags: str, *names: str) -> bytes:
    """Join Lua files into a script. With flags, a full Redis refuses it before it starts, never half-way."""
    parts = [files(__package__).joinpath(f"{name}.lua").read_bytes() for name in names]
    return b"\n".join([f"#!lua flags={flags}".encode(), *parts])


# Scripts are sent in full, with EVAL. That costs microseconds a batch, and avoids recovering from NOSCRIPT.
COMMIT_SCRIPT = _script("", "places", "commit")
COMMIT_REMOVALS_SCRIPT = _script("allow-oom", "places", "commit")
SWEEP_SCRIPT = _script("allow-oom", "places", "sweep")
GET_SCRIPT = _script("no-writes", "budget", "get")
SCAN_SCRIPT = _script("no-writes", "budget", "scan")
READ_SCRIPT = _script("no-writes", "budget", "read")
PROBE_SCRIPT = _script("") + b"\nreturn 1"
"""A script that does nothing, but is refused whenever a commit would be."""
