"""Follows the log, and seals and indexes new records.

Every replica does so. A step is one commit, guarded by the head's version, so a replica that loses the race
or is killed has changed nothing.
"""

import asyncio
import time

import structlog
from msgspec.structs import replace

from wispgate.audit import index
from wispgate.audit.chain import Chain, from_hex, sealed_parts
from wispgate.audit.records import record
from wispgate.audit.seals import PAGE, ChainEnd, SealBlock, blocks_after, is_full, read_end, read_page
from wispgate.store import ConflictError, Store

log = structlog.get_logger()


class Sealer:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._lock = asyncio.Lock()
        self._last_seen = 0

    async def catch_up(self, chain: Chain, *, stop_on_conflict: bool = False) -> None:
        """Seal everything now in the log. With `stop_on_conflict`, stop if another replica is sealing too."""
        async with self._lock:
            while True:
                try:
                    if not await self._step(chain):
                        return
                except ConflictError:
                    if stop_on_conflict:
                        return

    async def _step(self, chain: Chain) -> bool:
        """Seal one page, and return whether there may be more."""
        head = await read_end(self._store, "head")
        is_head_lost = not head.version and await blocks_after(self._store, 0, 1)
        if is_head_lost or head.point.id < self._last_seen or not head.is_signed(chain):
            await self._record_break(chain, head)
            return True
        self._last_seen = head.point.id
        page = await read_page(self._store, head.point.id)
        if not page:
            return False
        # A block has no gaps. One left by tampering stays between two blocks, for verification to find.
        entries = [entry for i, entry in enumerate(page) if entry.position == page[0].position + i]
        seal = from_hex(head.point.seal)
        seals = []
        for entry in entries:
            seal = chain.seal(seal, entry.position, sealed_parts(entry.value))
            seals.append(seal)
        total = head.total + sum(len(entry.value) for entry in entries)
        block = SealBlock(entries[0].position, b"".join(seals), total, time.time())
        point = chain.checkpoint("head", block.last, seal.hex())
        new_head = replace(head, point=point, total=total)
        await self._store.commit(new_head.save_change(), block.save_change(), *index.add_changes(entries))
        self._last_seen = block.last
        if block.last // PAGE > head.point.id // PAGE:
            await index.ensure_page_index(self._store, block.last // PAGE - 1)
        return is_full(page) or len(entries) < len(page)

    async def _record_break(self, chain: Chain, head: ChainEnd) -> None:
        """Record that the head was tampered with. Going on silently would put our signature on that."""
        last_seen = self._last_seen if head.point.id < self._last_seen else None
        signed = replace(head, point=chain.checkpoint("head", head.point.id, head.point.seal))
        evidence = record("chain_broken", None, head=head.point, last_seen=last_seen)
        await self._store.commit(signed.save_change(), evidence, durable=True)
        self._last_seen = head.point.id
        log.error("audit chain broken", head=head.point.id, last_seen=last_seen, fix="wispgate audit verify")
