"""Follows the log, and seals and indexes what has been added.

Every replica does so. A step is one commit, guarded by the head's version: whoever is beaten to it, or is
killed, has changed nothing.
"""

import asyncio
import time
from contextlib import suppress

import structlog
from msgspec.structs import replace

from wispgate.audit import index, sketches
from wispgate.audit.chain import Chain, covered, from_hex
from wispgate.audit.records import record
from wispgate.audit.seals import PAGE, Block, End, blocks_after, is_full, read_end, read_page
from wispgate.store import ConflictError, Entry, Store

log = structlog.get_logger()


class Sealer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._turn = asyncio.Lock()
        self._last_seen = 0

    async def catch_up(self, chain: Chain, *, give_way: bool = False) -> None:
        """Seal all that is in the log now or, with `give_way`, stop on finding another replica at it."""
        async with self._turn:
            while True:
                with suppress(ConflictError):
                    if await self._step(chain):
                        continue
                    return
                if give_way:
                    return

    async def _step(self, chain: Chain) -> bool:
        """Whether there may be more."""
        head = await read_end(self._store, "head")
        lost = not head.version and await blocks_after(self._store, 0, 1)
        if lost or head.point.id < self._last_seen or not head.is_signed(chain):
            await self._record_break(chain, head)
            return True
        self._last_seen = head.point.id
        page = await read_page(self._store, head.point.id)
        if not page:
            return False
        # A block has no holes. One left by tampering stays between two blocks, for verification to find.
        entries = [entry for at, entry in enumerate(page, page[0].position) if entry.position == at]
        block = _sealed(chain, head, entries)
        point = chain.checkpoint("head", block.last, block.seal_of(block.last).hex())
        moved = replace(head, point=point, total=block.total)
        await self._store.commit(moved.saving(), block.saving(), *index.additions(entries))
        self._last_seen = block.last
        if block.last // PAGE > head.point.id // PAGE:
            await sketches.ensure(self._store, block.last // PAGE - 1)
        return is_full(page) or len(entries) < len(page)

    async def _record_break(self, chain: Chain, head: End) -> None:
        """Going on in silence would put our signature on whatever was done to the log."""
        last_seen = self._last_seen if head.point.id < self._last_seen else None
        signed = replace(head, point=chain.checkpoint("head", head.point.id, head.point.seal))
        evidence = record("chain_broken", None, head=head.point, last_seen=last_seen)
        await self._store.commit(signed.saving(), evidence, durable=True)
        self._last_seen = head.point.id
        log.error("audit chain broken", head=head.point.id, last_seen=last_seen, fix="wispgate audit verify")


def _sealed(chain: Chain, head: End, entries: list[Entry]) -> Block:
    seal, seals, total = from_hex(head.point.seal), [], head.total
    for entry in entries:
        seal = chain.seal(seal, entry.position, covered(entry.value))
        seals.append(seal)
        total += len(entry.value)
    return Block(entries[0].position, b"".join(seals), total, time.time())
