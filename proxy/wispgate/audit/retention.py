"""Moves old records from the store to archive files. Any replica may do any step, and may die in it.

1. Plan: store where the next file ends, so that every attempt at it writes the same file.
2. Write the file under another name, sync it, and rename it.
3. Move the store's `archived` end to the planned place.
4. Remove from the store what lies before that end.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from wispgate.audit import drafts, export
from wispgate.audit.chain import Chain
from wispgate.audit.records import LOG
from wispgate.audit.seals import BESIDE_THE_LOG, PAGE, End, blocks_after, rank, read_end
from wispgate.core.units import DAY, MIB
from wispgate.store import ConflictError, Delete, Store, Trim

USAGE_CURSOR = "usage-cursor"
"""How far the log has been rolled up into usage. What lies beyond has to stay."""

_FILE_BYTES = 32 * MIB
_DEFAULT_MAX_SIZE = 128 * MIB
_SLACK = 0.1
"""The part of a limit that is archived at once, so that files are few."""
_BLOCKS_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class Retention:
    store: Store
    chain: Chain
    directory: Path
    seconds: float
    max_size: int | None

    async def apply(self) -> None:
        """Raises `OSError` if the directory can't be written, and then no record has been dropped."""
        with suppress(ConflictError, export.ArchivedMeanwhileError):  # Another replica is at it.
            while True:
                archived = await read_end(self.store, "archived")
                if archived.is_signed(self.chain):
                    await self._remove(min(archived.point.id, await self._usage_cursor()))
                if archived.planned > archived.point.id:
                    await self._archive(archived)
                elif not await self._plan(archived):
                    return

    async def _plan(self, archived: End) -> bool:
        head, cursor = await read_end(self.store, "head"), await self._usage_cursor()
        oldest = await blocks_after(self.store, archived.point.id, 1)
        too_old = time.time() - self.seconds
        is_overdue = oldest and oldest[0].sealed_at < too_old - min(self.seconds * _SLACK, DAY)
        max_size = self.max_size
        if max_size is None:
            capacity = await self.store.capacity()
            max_size = min(_DEFAULT_MAX_SIZE, capacity // 8) if capacity else _DEFAULT_MAX_SIZE
        too_large = head.total - archived.total > max_size
        if not (is_overdue or too_large):
            return False
        enough = head.total - max_size * (1 - _SLACK) if too_large else 0
        through, total = archived.point.id, archived.total
        while blocks := await blocks_after(self.store, through, _BLOCKS_AT_ONCE):
            for block in blocks:
                is_due = block.sealed_at < too_old or total < enough
                if not is_due or block.last > cursor or total - archived.total >= _FILE_BYTES:
                    break
                through, total = block.last, block.total
            if through != blocks[-1].last:
                break
            await asyncio.sleep(0)
        if through == archived.point.id:
            return False
        if not archived.version:
            archived = replace(archived, point=self.chain.checkpoint("archived", 0, archived.point.seal))
        # Durable, so that a power cut can't take from the store what an archive has.
        await self.store.commit(replace(archived, planned=through).saving(), durable=True)
        return True

    async def _archive(self, archived: End) -> None:
        heading = await export.heading_of(self.store, self.chain, archived.point.id, archived.planned)
        if heading.after != archived.point.id:
            raise export.ArchivedMeanwhileError
        path = self.directory / f"audit-{heading.after + 1:012}-{heading.through:012}.jsonl"
        last = await blocks_after(self.store, heading.through - 1, 1)
        try:
            await _write(path, export.lines(self.store, heading))
        except FileNotFoundError:
            if not self.directory.is_dir():
                raise
            if not path.exists():
                return  # An erasure removed our draft, so it has to be written again.
            # Another replica finished first, and removed our draft.
            await asyncio.to_thread(drafts.sync, self.directory)
        point = self.chain.checkpoint("archived", heading.through, heading.through_seal)
        total = last[0].total if last else archived.total
        await self.store.commit(End("archived", point, total, version=archived.version).saving())

    async def _remove(self, through: int) -> None:
        """A page at a time, so that no commit holds the store for long."""
        while (oldest := await self.store.read(LOG, limit=1)) and oldest[0].position <= through:
            await self.store.commit(Trim(LOG, min(oldest[0].position + PAGE, through)))
        while stale := await self.store.scan(BESIDE_THE_LOG, before=rank(through + 1), limit=_BLOCKS_AT_ONCE):
            await self.store.commit(*(Delete(each.key) for each in stale))

    async def _usage_cursor(self) -> int:
        stored = await self.store.get(USAGE_CURSOR)
        return int(stored.value) if stored else 0


async def _write(path: Path, pages: AsyncIterator[list[bytes]]) -> None:
    """The file appears whole and on the disk, or not at all. Only its owner can read it."""
    descriptor, draft = await asyncio.to_thread(drafts.create, path)
    try:
        with os.fdopen(descriptor, "wb") as file:
            async for page in pages:
                await asyncio.to_thread(file.write, b"".join(page))
        await asyncio.to_thread(drafts.publish, draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
