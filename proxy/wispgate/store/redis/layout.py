"""How records, logs and meters are laid out in Redis. The scripts beside this file write them.

    wispgate:record:KEY   string: the version in 16 digits, then the value
    wispgate:index:NAME   sorted set of "RANK\\0wispgate:record:KEY", in byte order
    wispgate:log:NAME     sorted set of "POSITION VALUE" by position, and "" at minus the last position
    wispgate:meter:NAME   string: "USED RESERVED"
    wispgate:places       hash: for each indexed record, its member of each index
    wispgate:expiring     sorted set: the indexed records that expire, by time
    wispgate:version      the last version given out
    wispgate:replicas     how many replicas must acknowledge a durable commit, if there ever were any
    wispgate:format       see `FORMAT`

Redis expires records, logs and meters by itself. Only a record's places are left to sweep.
A log is not a stream, because a stream's entries can't be amended, and deleted ones linger in its dumps.
"""

import math
import re
from typing import Any

from wispgate.store.base import (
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
from wispgate.store.engine import Outcome

RECORD = "wispgate:record:"
INDEX = "wispgate:index:"
LOG = "wispgate:log:"
METER = "wispgate:meter:"
FORMAT_KEY = "wispgate:format"
REPLICAS_KEY = "wispgate:replicas"

_VERSION_DIGITS = 16
_END_OF_TIME = 10**12


def encode_change(change: Change, values: list[bytes]) -> tuple[object, ...]:
    """The form that commit.lua takes. Lua's MessagePack lacks a binary type, so values travel apart."""
    match change:
        case Reserve():
            amount = min(change.amount, METER_MAX + 1)
            limit = METER_MAX if change.limit is None else min(change.limit, METER_MAX)
            return "reserve", METER + change.meter, amount, limit, _milliseconds(change.expires_at)
        case Settle():
            reserved, used = min(change.reserved, METER_MAX), min(change.used, METER_MAX)
            return "settle", METER + change.meter, reserved, used, _milliseconds(change.expires_at)
        case Put():
            values.append(change.value)
            key = RECORD + change.key
            places = {INDEX + index: f"{_escape(rank)}\0{key}" for index, rank in change.indexes.items()}
            return "put", key, _guard(change), len(values), places, _milliseconds(change.expires_at)
        case Append():
            values.append(change.value)
            return "append", LOG + change.log, len(values), _milliseconds(change.expires_at)
        case Delete():
            return "delete", RECORD + change.key, _guard(change)
        case Check():
            return "check", RECORD + change.key, _guard(change)
        case Amend():
            values.append(change.value)
            return "amend", LOG + change.log, str(min(change.position, LAST_POSITION)), len(values)
        case Trim():
            return "trim", LOG + change.log, str(min(change.through, LAST_POSITION))


def rank_range(after: str | None, before: str | None) -> tuple[str, str]:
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


def decode_place(member: bytes) -> tuple[str, str]:
    """The rank and the record's key in an index's member."""
    rank, _, key = member.decode().partition("\0")
    return re.sub("\1(.)", lambda pair: chr(ord(pair[1]) - 1), rank), key.removeprefix(RECORD)


def decode_entry(member: bytes) -> Entry:
    position, _, value = member.partition(b" ")
    return Entry(int(position), value)


def decode_reading(stored: bytes | None) -> Reading:
    return Reading(*map(int, stored.split())) if stored else Reading()


def _escape(rank: str) -> str:
    """Keeps the order of ranks and frees NUL to end one, so that each sorts before its extensions."""
    return rank.replace("\1", "\1\2").replace("\0", "\1\1")


def _guard(change: Put | Delete | Check) -> str | None:
    return None if change.if_version is None else str(change.if_version).zfill(_VERSION_DIGITS)


def _milliseconds(moment: float | None) -> str | None:
    """Kept to what Redis accepts: a command that it refused would stop the script half-way."""
    return None if moment is None else str(math.ceil(min(max(moment, 1), _END_OF_TIME) * 1000))
