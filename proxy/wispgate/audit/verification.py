"""Feeds files, or the store, to the verifier."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

from wispgate.audit import export, files
from wispgate.audit.chain import Chain, Checkpoint
from wispgate.audit.seals import LAST_CHECKPOINT, PAGE, decoded, is_full, read_page
from wispgate.audit.verifier import Report, Verifier
from wispgate.core.errors import SetupError
from wispgate.store import Store

_ATTEMPTS = 3


def verify_files(chain: Chain, paths: Sequence[Path], checkpoints: Iterable[Checkpoint] = ()) -> Report:
    if not (found := files.in_order(paths)):
        raise SetupError(f"There is no .jsonl file in {', '.join(map(str, paths))}.")
    verifier = Verifier(chain, checkpoints)
    for path in found:
        verifier.read(str(path), files.lines_of(path))
    return verifier.finish()


async def verify_store(
    store: Store, chain: Chain, checkpoints: Sequence[Checkpoint] = (), archive_dir: Path | None = None
) -> Report:
    """Changes nothing. With `archive_dir`, the archives there and the store are one chain."""
    for _ in range(_ATTEMPTS - 1):
        with suppress(export.ArchivedMeanwhileError):
            return await _verify(store, chain, checkpoints, archive_dir)
    return await _verify(store, chain, checkpoints, archive_dir)


async def _verify(
    store: Store, chain: Chain, checkpoints: Sequence[Checkpoint], archive_dir: Path | None
) -> Report:
    stored = await store.get(LAST_CHECKPOINT)
    last = stored and decoded(stored, Checkpoint)
    verifier = Verifier(chain, [*checkpoints, last] if last else checkpoints)
    done: set[Path] = set()
    while True:
        # In this order, since an archive is in place before the store gives up its records.
        heading = await export.heading_of(store, chain)
        if not archive_dir or not (paths := await asyncio.to_thread(_archives, archive_dir, done)):
            break
        for path in paths:
            await _read_file(verifier, path)
        done.update(paths)
    async for page in export.lines(store, heading):
        verifier.read("", page)
    after, unsealed = heading.through, 0
    while entries := await read_page(store, after):
        after, unsealed = entries[-1].position, unsealed + len(entries)
        if not is_full(entries):
            break
        await asyncio.sleep(0)
    return verifier.finish(unsealed)


def _archives(directory: Path, done: set[Path]) -> list[Path]:
    return files.in_order(set(files.archives_in(directory)) - done) if directory.exists() else []


async def _read_file(verifier: Verifier, path: Path) -> None:
    with closing(files.lines_of(path)) as lines:
        while page := await asyncio.to_thread(lambda: list(islice(lines, PAGE))):
            verifier.read(str(path), page)
