"""Keeps the hash chain in the store beside the log, and reads the log in pages.

audit-head         the newest seal. Its version lets one replica at a time move it.
audit-archived     the seal of the last record that has left the store
audit-checkpoint   the checkpoint last given out
audit-seals/ID     the seals of the records up to ID that were sealed in one commit
"""

from collections.abc import AsyncIterator
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate.audit.chain import FIRST_SEAL, SEAL_BYTES, Chain, Checkpoint, Purpose
from wispgate.audit.records import LOG
from wispgate.core.units import MIB
from wispgate.store import Entry, Put, Record, Store

T = TypeVar("T")

PAGE = 1000
PAGE_BYTES = 4 * MIB
"""Records hold calls' full arguments, so a page is bounded by its size too."""
LAST_CHECKPOINT = "audit-checkpoint"
CLEANUP_INDEX = "audit-beside"
"""The index of everything that can be deleted once the record that it is ranked by has been archived."""

_BLOCKS = "audit-seals"
_GENESIS = Checkpoint(0, FIRST_SEAL.hex(), "", "")


class ChainEnd(Struct, frozen=True):
    """One end of the part of the chain that is in the store."""

    purpose: Purpose
    point: Checkpoint = _GENESIS
    total: int = 0
    """The size in bytes of all records up to here."""
    planned: int = 0
    """The position at which the archive that is being written ends."""
    version: int = 0

    def is_signed(self, chain: Chain) -> bool:
        return not self.version or chain.has_signed_checkpoint(self.purpose, self.point)

    def save_change(self) -> Put:
        return Put(f"audit-{self.purpose}", msgspec.json.encode(self), if_version=self.version)


class SealBlock(Struct, frozen=True, array_like=True):
    """The seals of consecutive records, from the position `first`."""

    first: int
    seals: bytes
    total: int
    sealed_at: float

    @property
    def last(self) -> int:
        return self.first + len(self.seals) // SEAL_BYTES - 1

    def seal_of(self, position: int) -> bytes:
        offset = (position - self.first) * SEAL_BYTES
        return self.seals[offset : offset + SEAL_BYTES]

    def save_change(self) -> Put:
        indexes = dict.fromkeys((_BLOCKS, CLEANUP_INDEX), rank(self.last))
        return Put(f"{_BLOCKS}/{self.last}", msgspec.json.encode(self), indexes=indexes)


def rank(position: int) -> str:
    """Format a position so that it sorts as text."""
    return f"{position:016}"


async def read_page(store: Store, after: int, limit: int = PAGE, wait: float = 0) -> list[Entry]:
    return await store.read(LOG, after=after, limit=limit, wait=wait, max_bytes=PAGE_BYTES)


def is_full(page: list[Entry]) -> bool:
    """True if the log may continue after this page."""
    return len(page) == PAGE or sum(len(entry.value) for entry in page) >= PAGE_BYTES


async def read_range(store: Store, after: int, through: int) -> AsyncIterator[list[Entry]]:
    """Yield the entries between two positions, a page at a time."""
    while after < through and (page := await read_page(store, after, min(through - after, PAGE))):
        yield [entry for entry in page if entry.position <= through]
        after = page[-1].position


async def read_end(store: Store, purpose: Purpose) -> ChainEnd:
    stored = await store.get(f"audit-{purpose}")
    if stored is None:
        return ChainEnd(purpose)
    return replace(try_decode(stored, ChainEnd) or ChainEnd(purpose), purpose=purpose, version=stored.version)


async def blocks_after(store: Store, position: int, limit: int) -> list[SealBlock]:
    return _decode_blocks(await store.scan(_BLOCKS, after=rank(position), limit=limit))


async def read_seals(store: Store, first: int, last: int) -> dict[int, bytes]:
    """Return the seals from `first` to `last` by position. The range may span one page at most."""
    within = await store.scan(_BLOCKS, after=rank(first - 1), before=rank(last), limit=PAGE)
    return {
        position: block.seal_of(position)
        for block in _decode_blocks(within) + await blocks_after(store, last - 1, 1)
        for position in range(max(first, block.first), min(last, block.last) + 1)
    }


def try_decode(stored: Record, kind: type[T]) -> T | None:
    """Decode a stored record. A damaged one counts as missing, which verification reports."""
    try:
        return msgspec.json.decode(stored.value, type=kind)
    except ValueError:
        return None


def _decode_blocks(stored: list[Record]) -> list[SealBlock]:
    return [block for record in stored if (block := try_decode(record, SealBlock))]
