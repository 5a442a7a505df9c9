"""The store's contract: records, logs and meters, changed only by an atomic `commit`."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from wispgate.core.errors import GatewayError, StoreDownError

FORMAT = 1
"""The version of everything stored. A store that holds a newer one is refused."""

LAST_POSITION = 2**53 - 1
NO_LIMIT = 2**53 - 1
METER_MAX = 2**53 - 1
"""The most that a meter holds, used and reserved together: what Redis's Lua can count exactly.

It is every meter's limit at the latest, and settling stops at it. In nano-dollars it is 9 million dollars.
"""


class Record(Struct, frozen=True):
    key: str
    value: bytes
    version: int
    """Positive, and never used twice for a key, even after a deletion: it can serve as a fence."""


class Entry(Struct, frozen=True):
    position: int
    """Counts from 1 without gaps, in commit order."""
    value: bytes


class Reading(Struct, frozen=True):
    used: int = 0
    reserved: int = 0


class Put(Struct, frozen=True):
    """Write a record, replacing its value, expiry and places in indexes. Gives the new version."""

    key: str
    value: bytes
    if_version: int | None = None
    """0 stands for a record that is absent or has expired; None writes whatever is there."""
    expires_at: float | None = None
    indexes: dict[str, str] = {}
    """The record's rank in each index that lists it. Ranks sort bytewise and are unique in an index."""


class Delete(Struct, frozen=True):
    key: str
    if_version: int | None = None


class Check(Struct, frozen=True):
    """Guard a commit by a record that it doesn't change."""

    key: str
    if_version: int


class Append(Struct, frozen=True):
    """Add an entry to a log. Gives its position."""

    log: str
    value: bytes
    expires_at: float | None = None
    """When the whole log goes. The latest append decides."""


class Amend(Struct, frozen=True):
    """Replace an entry's value, if the log still has that entry. Readers that have passed it aren't told."""

    log: str
    position: int
    value: bytes


class Trim(Struct, frozen=True):
    """Drop a log's entries up to and including a position, or all. Later ones keep theirs."""

    log: str
    through: int = LAST_POSITION


class Reserve(Struct, frozen=True):
    """Set an amount aside, unless used + reserved would pass the limit. Gives their new sum."""

    meter: str
    amount: int
    limit: int | None = None
    expires_at: float | None = None
    """When the meter goes back to nothing. The latest change decides."""


class Settle(Struct, frozen=True):
    """Give back what was reserved (never going below zero) and count what was used. Gives the new sum."""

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
    """It answers, but takes no more."""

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


class Store(Protocol):
    """Several processes may share one. What has expired is absent from every read.

    A read of more than 1,000 items or 4 MiB is made in steps, so that it holds up nobody else. It may then
    see commits that were made in between.
    """

    async def get(self, key: str) -> Record | None: ...

    async def get_many(self, keys: Sequence[str]) -> list[Record | None]: ...

    async def scan(
        self,
        index: str,
        *,
        after: str | None = None,
        before: str | None = None,
        limit: int = 100,
        reverse: bool = False,
        max_bytes: int = NO_LIMIT,
    ) -> list[Record]:
        """Records ranked strictly between `after` and `before`.

        They end at `limit`, or with the one whose value brings the total to `max_bytes`. Short of both, there
        are no more.
        """

    async def read(
        self, log: str, *, after: int = 0, limit: int = 1000, wait: float = 0, max_bytes: int = NO_LIMIT
    ) -> list[Entry]:
        """Entries past a position, limited as in `scan`. If there are none, wait up to `wait` seconds."""

    async def readings(self, meters: Sequence[str]) -> list[Reading]: ...

    async def commit(self, *changes: Change, durable: bool = False) -> list[int]:
        """Apply all of the changes or none, and give each one's result (0 where it has none).

        Guards and limits are tested against the state before the commit, so a commit names each record
        and meter once; that, or a negative amount, is a `ValueError`. Commits apply in the order they were
        made, even if the caller is cancelled meanwhile. All survive the death of this process; a `durable`
        one survives a power cut too (on Redis, given `appendfsync always`), and a failover: it returns once
        the store's replicas have it and all before it, and raises `NotReplicatedError` if they don't in time.
        """

    async def require_replicas(self) -> None:
        """Raise `NotReplicatedError` unless the replicas are keeping up. Without replicas it costs nothing.

        For use before a durable commit that is better not made at all than made and then failed.
        """

    async def scrub(self) -> list[str]:
        """Remove from the store's files every trace of what has been deleted, replaced or has expired.

        It takes time in proportion to the store's size, and other work goes on meanwhile. Gives a sentence
        for each place that it couldn't reach.
        """

    async def has_room(self) -> bool:
        """False when the store is nearly full. Raises `StoreDownError` if it doesn't answer."""

    async def capacity(self) -> int | None:
        """The bytes that the store can hold in all, used or not, or None if that is unknown.

        It is measured at most once in a few seconds, so every request may ask.
        """

    def is_behind(self) -> bool:
        """Whether so many of this process's commits are under way that new work should wait."""

    def footprint(self, changes: Sequence[Change]) -> int:
        """Estimate the bytes that these changes take in this store, with their keys, indexes and overhead.

        It is the sum over the records and entries written, and ignores what they replace. Removals and
        meters count as nothing, and so does the fixed cost of a new log or index (under 1 KiB).
        """

    async def close(self) -> None:
        """Finish the commits under way, then let go."""
