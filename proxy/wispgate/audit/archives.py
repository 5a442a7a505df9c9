"""Moves old records from the store to archive files, and reads and writes those files.

Any replica may take any step of archiving, and may crash during it:

1. Plan: store where the next file ends, so that every attempt at it writes the same file.
2. Write the file under another name, sync it, and rename it.
3. Move the store's `archived` end to the planned place.
4. Remove from the store what lies before that end.

The functions on files that are not async block.
"""

import asyncio
import codecs
import gzip
import io
import os
import tempfile
import time
import zlib
from collections.abc import AsyncIterator, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from wispgate.audit import export
from wispgate.audit.chain import Chain, Checkpoint
from wispgate.audit.records import LOG
from wispgate.audit.seals import CLEANUP_INDEX, PAGE, ChainEnd, blocks_after, rank, read_end
from wispgate.core.errors import SetupError
from wispgate.core.units import DAY, MIB
from wispgate.store import ConflictError, Delete, Store, Trim

USAGE_CURSOR = "usage-cursor"
"""The key of the position up to which the log has been rolled up into usage. Later records must stay."""

_MAX_FILE_BYTES = 32 * MIB
_DEFAULT_MAX_SIZE = 128 * MIB
_SLACK = 0.1
"""The fraction of a limit that is archived at once, so that files are few."""
_BLOCKS_PER_SCAN = 100


@dataclass(frozen=True, slots=True)
class Retention:
    """Archives the records that are older than `seconds`, or that take the log past `max_size`."""

    store: Store
    chain: Chain
    directory: Path
    seconds: float
    max_size: int | None

    async def apply(self) -> None:
        """Archive all that is due. If the directory can't be written, raise `OSError` and drop no record."""
        with suppress(ConflictError, export.ArchivedMeanwhileError):  # Another replica is archiving.
            while True:
                archived = await read_end(self.store, "archived")
                if archived.is_signed(self.chain):
                    await self._remove(min(archived.point.id, await self._usage_cursor()))
                if archived.planned > archived.point.id:
                    await self._archive(archived)
                elif not await self._plan(archived):
                    return

    async def _plan(self, archived: ChainEnd) -> bool:
        """Store where the next archive ends. Return False if nothing is due."""
        head = await read_end(self.store, "head")
        cursor = await self._usage_cursor()
        oldest = await blocks_after(self.store, archived.point.id, 1)
        cutoff = time.time() - self.seconds
        is_overdue = oldest and oldest[0].sealed_at < cutoff - min(self.seconds * _SLACK, DAY)
        max_size = self.max_size
        if max_size is None:
            capacity = await self.store.capacity()
            max_size = min(_DEFAULT_MAX_SIZE, capacity // 8) if capacity else _DEFAULT_MAX_SIZE
        too_large = head.total - archived.total > max_size
        if not (is_overdue or too_large):
            return False
        target_total = head.total - max_size * (1 - _SLACK) if too_large else 0
        through = archived.point.id
        total = archived.total
        while blocks := await blocks_after(self.store, through, _BLOCKS_PER_SCAN):
            for block in blocks:
                is_due = block.sealed_at < cutoff or total < target_total
                if not is_due or block.last > cursor or total - archived.total >= _MAX_FILE_BYTES:
                    break
                through = block.last
                total = block.total
            if through != blocks[-1].last:
                break
            await asyncio.sleep(0)
        if through == archived.point.id:
            return False
        if not archived.version:
            archived = replace(archived, point=self.chain.checkpoint("archived", 0, archived.point.seal))
        # Durable, so that a power cut can't take from the store what an archive has.
        await self.store.commit(replace(archived, planned=through).save_change(), durable=True)
        return True

    async def _archive(self, archived: ChainEnd) -> None:
        heading = await export.build_heading(self.store, self.chain, archived.point.id, archived.planned)
        if heading.after != archived.point.id:
            raise export.ArchivedMeanwhileError
        path = self.directory / f"audit-{heading.after + 1:012}-{heading.through:012}.jsonl"
        last = await blocks_after(self.store, heading.through - 1, 1)
        try:
            await _write_archive(path, export.read_pages(self.store, heading))
        except FileNotFoundError:
            if not self.directory.is_dir():
                raise
            if not path.exists():
                return  # An erasure removed our draft, so it has to be written again.
            # Another replica finished first, and removed our draft.
            await asyncio.to_thread(fsync_path, self.directory)
        point = self.chain.checkpoint("archived", heading.through, heading.through_seal)
        total = last[0].total if last else archived.total
        await self.store.commit(ChainEnd("archived", point, total, version=archived.version).save_change())

    async def _remove(self, through: int) -> None:
        """Delete archived records and their indexes a page at a time, so that each commit is short."""
        while (oldest := await self.store.read(LOG, limit=1)) and oldest[0].position <= through:
            await self.store.commit(Trim(LOG, min(oldest[0].position + PAGE, through)))
        while stale := await self.store.scan(CLEANUP_INDEX, before=rank(through + 1), limit=_BLOCKS_PER_SCAN):
            await self.store.commit(*(Delete(record.key) for record in stale))

    async def _usage_cursor(self) -> int:
        stored = await self.store.get(USAGE_CURSOR)
        return int(stored.value) if stored else 0


async def _write_archive(path: Path, pages: AsyncIterator[list[bytes]]) -> None:
    """Write an archive atomically and durably. Only its owner can read it."""
    descriptor, draft = await asyncio.to_thread(create_draft, path)
    try:
        with os.fdopen(descriptor, "wb") as file:
            async for page in pages:
                await asyncio.to_thread(file.write, b"".join(page))
        await asyncio.to_thread(publish_draft, draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def create_draft(path: Path) -> tuple[int, Path]:
    """Create a private draft of an archive, and return its open descriptor and path.

    An archive is written as a draft and then renamed, so that it appears complete or not at all. Drafts also
    keep writers from undoing an erasure, with no lock: a writer creates its draft before it reads anything,
    and an erasure removes all drafts, so whoever read before the erasure can't publish after it.
    """
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(".draft", f".{path.name}.", path.parent)
    return descriptor, Path(name)


def publish_draft(draft: Path, path: Path) -> None:
    """Sync a draft and rename it. Raises `FileNotFoundError` if another writer or an erasure removed it."""
    fsync_path(draft)
    draft.replace(path)
    fsync_path(path.parent)
    with suppress(PermissionError):
        fsync_path(path.parent.parent)  # The directory itself may be new.
    discard_drafts(path.parent, f".{path.name}.")


def discard_drafts(directory: Path, prefix: str = ".") -> None:
    for path in directory.iterdir():
        if path.name.startswith(prefix) and path.name.endswith(".draft"):
            path.unlink(missing_ok=True)


def fsync_path(path: Path) -> None:
    is_directory = path.is_dir()
    if is_directory and os.name == "nt":  # Windows can't open one.
        return
    descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_WRONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def list_archives(directory: Path) -> list[Path]:
    try:
        return [path for path in directory.iterdir() if path.name.endswith((".jsonl", ".jsonl.gz"))]
    except OSError as error:
        raise SetupError(f"Can't read {directory}: {error.strerror}.") from None


def sorted_archives(paths: Iterable[Path]) -> list[Path]:
    """Return these files and those in these directories, ordered by the record that each starts at."""
    files = {file for path in paths for file in (list_archives(path) if path.is_dir() else [path])}
    return sorted(files, key=lambda path: (_start_position(path), path))


def read_lines(path: Path) -> Generator[bytes]:
    """Yield a file's lines as plain UTF-8. It may be gzipped, or in UTF-16 from PowerShell's `>`."""
    try:
        with path.open("rb") as raw:
            file = io.BufferedReader(gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            if file.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                yield from map(str.encode, io.TextIOWrapper(file, "utf-16", newline="\n"))
            else:
                # Any line may have a byte-order mark, since files may have been joined.
                yield from (line.removeprefix(codecs.BOM_UTF8) for line in file)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise SetupError(f"Can't read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_checkpoints(path: Path) -> list[Checkpoint]:
    checkpoints = []
    for number, line in enumerate(read_lines(path), 1):
        try:
            if line.strip():
                checkpoints.append(msgspec.json.decode(line, type=Checkpoint))
        except ValueError:
            raise SetupError(f"{path}:{number}: expected a line from `wispgate audit checkpoint`.") from None
    if not checkpoints:
        raise SetupError(f"{path} holds no checkpoint. Add one with `wispgate audit checkpoint`.")
    return checkpoints


def _start_position(path: Path) -> int:
    if path.exists() and not path.is_file():
        raise SetupError(f"{path} is not a regular file. Save the export, then verify it.")
    with closing(read_lines(path)) as lines:
        first = next((line for line in lines if line.strip()), b"")
    try:
        return msgspec.json.decode(first, type=export.Heading).after
    except ValueError:
        raise SetupError(
            f"{path} doesn't begin with the heading of an archive or of `wispgate audit export`."
        ) from None
