"""Checks that every replica's `memory_dir` is the same folder. Otherwise an erasure would miss the others."""

import asyncio
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from wispgate.core.ids import digest, new_id
from wispgate.store import ConflictError, Put, Store


class NotSharedError(Exception):
    """This replica's folder is not the one that holds the agent's memories."""


class SharedFolder:
    """The first folder to be used gets an id, which the store keeps too."""

    def __init__(self, store: Store, agent: str, folder: Path) -> None:
        self._store = store
        self._key = f"memory-folder/{digest(agent)}"
        self._file = folder / ".folder-id"
        self._is_confirmed = False

    async def require(self) -> None:
        if self._is_confirmed:
            return
        ours = await asyncio.to_thread(self._id)
        while not (record := await self._store.get(self._key)):
            with suppress(ConflictError):
                await self._store.commit(Put(self._key, ours.encode(), if_version=0), durable=True)
        if (theirs := record.value.decode()) != ours:
            raise NotSharedError(
                f"{self._file.parent} is not the folder that this agent's memories are in. Give all "
                f"replicas one shared memory_dir. If this folder replaces the other, write {theirs} "
                f"into {self._file}."
            )
        self._is_confirmed = True

    def _id(self) -> str:
        self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
        with FileLock(f"{self._file}.lock", timeout=10):
            if not self._file.exists():
                self._file.write_text(new_id("folder"))
            return self._file.read_text().strip()
