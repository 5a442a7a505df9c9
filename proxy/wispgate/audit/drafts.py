"""Writes an archive under a temporary name, so that it appears whole or not at all. Everything here blocks.

Drafts also keep writers from undoing an erasure, with no lock. A writer creates its draft before it reads
anything, and an erasure removes the drafts that exist. So whoever read before it can't publish after it.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def create(path: Path) -> tuple[int, Path]:
    """A draft of `path` that only its owner can read: its open descriptor, and its name."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(".draft", f".{path.name}.", path.parent)
    return descriptor, Path(name)


def publish(draft: Path, path: Path) -> None:
    """Raises `FileNotFoundError` if another writer or an erasure has removed the draft."""
    sync(draft)
    draft.replace(path)
    sync(path.parent)
    with suppress(PermissionError):
        sync(path.parent.parent)  # The directory itself may be new.
    discard(path.parent, f".{path.name}.")


def discard(directory: Path, prefix: str = ".") -> None:
    for each in directory.iterdir():
        if each.name.startswith(prefix) and each.name.endswith(".draft"):
            each.unlink(missing_ok=True)


def sync(path: Path) -> None:
    is_directory = path.is_dir()
    if is_directory and os.name == "nt":  # Windows can't open one.
        return
    descriptor = os.open(path, os.O_RDONLY if is_directory else os.O_WRONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
