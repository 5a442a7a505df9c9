"""What a store holds (records, logs and meters), the changes that a commit makes, and its refusals."""

import math
from collections.abc import Sequence

from msgspec import Struct

from wispgate.core.errors import GatewayError, StoreDownError

LAST_POSITION = 2**53 - 1
NO_LIMIT = 2**53 - 1
METER_MAX = 2**53 - 1
"""The largest sum of used and reserved that a meter holds, which is what Redis's Lua can count exactly.

It caps every limit, and settling stops at it. In nano-dollars it is 9 million dollars.
"""


class Record(Struct, frozen=True):
    key: str
    value: bytes
    version: int
    """It is positive and never reused for a key, even after a deletion, so it works as a fencing token."""


class Entry(Struct, frozen=True):
    position: int
    """Counts from 1 without gaps, in commit order."""
    value: bytes


class Reading(Struct, frozen=True):
    """A meter's current amounts."""

    used: int = 0
    reserved: int = 0


class Put(Struct, frozen=True):
    """Write a record, replacing its value, expiry and index entries. The result is the new version."""

    key: str
    value: bytes
    if_version: int | None = None
    """The version that the record must have. 0 means absent or expired, and None skips the check."""
    expires_at: float | None = None
    indexes: dict[str, str] = {}
    """The record's rank in each index that lists it. Ranks sort bytewise and are unique in an index."""


class Delete(Struct, frozen=True):
    key: str
    if_version: int | None = None


class Check(Struct, frozen=True):
    """Require a record to be at a version, without changing it."""

    key: str
    if_version: int


class Append(Struct, frozen=True):
    """Add an entry to a log. The result is its position."""

    log: str
    value: bytes
    expires_at: float | None = None
    """When the whole log expires. The latest append decides."""


class Amend(Struct, frozen=True):
    """Replace an entry's value, if the log still has it. Readers that have passed it are not notified."""

    log: str
    position: int
    value: bytes


class Trim(Struct, frozen=True):
    """Drop a log's entries up to and including a position, or all of them. The rest keep their positions."""

    log: str
    through: int = LAST_POSITION


class Reserve(Struct, frozen=True):
    """Reserve an amount, unless used + reserved would pass the limit. The result is their new sum."""

    meter: str
    amount: int
    limit: int | None = None
    expires_at: float | None = None
    """When the meter resets to zero. The latest change decides."""


class Settle(Struct, frozen=True):
    """Release a reservation (never going below zero) and count what was used. The result is the new sum."""

    meter: str
    reserved: int
    used: int
    expires_at: float | None = None


Change = Put | Delete | Check | Append | Amend | Trim | Reserve | Settle


class ConflictError(Exception):
    """A record was not at the version that guarded the commit."""

    def __init__(self, key: str) -> None:
        super().__init__(f"{key} changed")
        self.key = key


class OverLimitError(Exception):
    """A reservation would have passed its meter's limit."""

    def __init__(self, meter: str, reading: Reading) -> None:
        super().__init__(f"{meter} is at its limit")
        self.meter = meter
        self.reading = reading


class StoreFullError(StoreDownError):
    """The store answers, but accepts no more writes."""

    def __init__(self) -> None:
        message = "The gateway's store is full or can't be written to. Its operator should free space."
        GatewayError.__init__(self, 503, "store_full", message)


class NotReplicatedError(StoreDownError):
    """A durable commit was applied, but the store's replicas didn't acknowledge it in time."""

    def __init__(self, acknowledged: int, replicas: int) -> None:
        message = (
            f"Only {acknowledged} of the store's {replicas} replicas answered in time. A change that this "
            "request made is in effect, but a failover could undo it. Try again shortly."
        )
        GatewayError.__init__(self, 503, "store_not_replicated", message)


def validate(changes: Sequence[Change]) -> None:
    """Reject a malformed commit. Commits share a transaction, so one must never fail half-way."""
    records: set[str] = set()
    meters: set[str] = set()
    for change in changes:
        # Not `match`: each class that a struct fails to be costs a call to its metaclass.
        if type(change) is Reserve:
            _check_meter(change.meter, meters, change.amount, change.limit or 0, change.expires_at)
        elif type(change) is Settle:
            _check_meter(change.meter, meters, change.reserved, change.used, change.expires_at)
        elif type(change) is Put:
            _check_unique(change.key, records)
            _check_value(change.value, change.expires_at, *change.indexes, *change.indexes.values())
        elif type(change) is Append:
            _check_value(change.value, change.expires_at, change.log)
        elif type(change) is Delete or type(change) is Check:
            _check_unique(change.key, records)
        elif type(change) is Amend:
            _check_value(change.value, None, change.log)
            _check_count(change.position)
        elif type(change) is Trim:
            _check_value(b"", None, change.log)
            _check_count(change.through)
        else:
            raise TypeError(f"A {type(change).__name__} is not a change.")


def _check_unique(name: str, seen: set[str]) -> None:
    name.encode()  # refuses half of a surrogate pair
    if name in seen:
        raise ValueError(f"A commit names {name!r} twice.")
    seen.add(name)


def _check_meter(name: str, seen: set[str], first: int, second: int, expires_at: float | None) -> None:
    _check_unique(name, seen)
    _check_count(first)
    _check_count(second)
    _check_expiry(expires_at)


def _check_value(value: bytes, expires_at: float | None, *names: str) -> None:
    if not isinstance(value, bytes):
        raise TypeError(f"A value is bytes, not {type(value).__name__}.")
    "".join(names).encode()
    _check_expiry(expires_at)


def _check_count(count: int) -> None:
    if type(count) is not int or count < 0:
        raise ValueError(f"{count!r} is not a whole number from zero up.")


def _check_expiry(expires_at: float | None) -> None:
    if expires_at is not None and math.isnan(expires_at):
        raise ValueError("An expiry is a time or None, not NaN.")
