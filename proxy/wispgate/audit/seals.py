"""How the chain is kept in the store, beside the log.

audit-head         the newest seal. Its version lets one replica at a time move it.
audit-archived     the seal of the last record that has left the store
audit-checkpoint   the checkpoint last given out
audit-seals/ID     the seals of the records up to ID that were sealed in one go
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
"""Records hold calls' arguments whole, so a page is bounded by its size too."""
LAST_CHECKPOINT = "audit-checkpoint"
BESIDE_THE_LOG = "audit-beside"
"""The index of all that can go once the record that it is ranked by has been archived."""

_BLOCKS = "audit-seals"
_BEGINNING = Checkpoint(0, FIRST_SEAL.hex(), "", "")


class End(Struct, frozen=True):
    """One end of the part of the chain that is in the store."""

    purpose: Purpose
    point: Checkpoint = _BEGINNING
    total: int = 0
    """The bytes of all records up to here."""
    planned: int = 0
    """Where the archive that is being written ends."""
    version: int = 0

    def is_signed(self, chain: Chain) -> bool:
        return not self.version or chain.vouches_for(self.purpose, self.point)

    def saving(self) -> Put:
        return Put(f"audit-{self.purpose}", msgspec.json.encode(self), if_version=self.version)


class Block(Struct, frozen=True, array_like=True):
    first: int
    seals: bytes
    total: int
    sealed_at: float

    @property
    def last(self) -> int:
        return self.first + len(self.seals) // SEAL_BYTES - 1

    def seal_of(self, position: int) -> bytes:
        at = (position - self.first) * SEAL_BYTES
        return self.seals[at : at + SEAL_BYTES]

    def saving(self) -> Put:
        places = dict.fromkeys((_BLOCKS, BESIDE_THE_LOG), rank(self.last))
        return Put(f"{_BLOCKS}/{self.last}", msgspec.json.encode(self), indexes=places)


def rank(position: int) -> str:
    return f"{position:016}"


async def read_page(store: Store, after: int, limit: int = PAGE, wait: float = 0) -> list[Entry]:
    return await store.read(LOG, after=after, limit=limit, wait=wait, max_bytes=PAGE_BYTES)


def is_full(page: list[Entry]) -> bool:
    """Whether the log may go on after this page."""
    return len(page) == PAGE or sum(len(entry.value) for entry in page) >= PAGE_BYTES


async def read_range(store: Store, after: int, through: int) -> AsyncIterator[list[Entry]]:
    """The entries between two positions, a page at a time."""
    while after < through and (page := await read_page(store, after, min(through - after, PAGE))):
        yield [entry for entry in page if entry.position <= through]
        after = page[-1].position


async def read_end(store: Store, purpose: Purpose) -> End:
    stored = await store.get(f"audit-{purpose}")
    if stored is None:
        return End(purpose)
    return replace(decoded(stored, End) or End(purpose), purpose=purpose, version=stored.version)


async def blocks_after(store: Store, position: int, limit: int) -> list[Block]:
    return _blocks(await store.scan(_BLOCKS, after=rank(position), limit=limit))


async def seals_of(store: Store, first: int, last: int) -> dict[int, bytes]:
    """For a page of records at most."""
    within = await store.scan(_BLOCKS, after=rank(first - 1), before=rank(last), limit=PAGE)
    return {
        position: block.seal_of(position)
        for block in _blocks(within) + await blocks_after(store, last - 1, 1)
        for position in range(max(first, block.first), min(last, block.last) + 1)
    }


def decoded(stored: Record, kind: type[T]) -> T | None:
    """What is damaged counts as missing, which verification reports."""
    try:
        return msgspec.json.decode(stored.value, type=kind)
    except ValueError:
        return None


def _blocks(stored: list[Record]) -> list[Block]:
    return [block for each in stored if (block := decoded(each, Block))]
