"""Memories in a folder for each user, which a person can read and edit."""

import asyncio
import re
import threading
import unicodedata
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar
from zlib import crc32

from filelock import FileLock

from wispgate.agents.memory.base import Exchange, Found, page_of
from wispgate.agents.memory.notebook import Notebook
from wispgate.agents.memory.recent import Recent
from wispgate.agents.memory.shared_folder import SharedFolder
from wispgate.config.agent_schema import AgentConfig
from wispgate.core.caller import Caller, Grant
from wispgate.core.ids import digest
from wispgate.store import Store

T = TypeVar("T")

LOCK_SECONDS = 30.0

# Of the process, since runs from before and after a reload use the same files.
_LOCKS = [threading.Lock() for _ in range(64)]


class InFiles:
    """Keeps memories in AGENT/USER/OWNER: one name under different keys and issuers is different owners.

    Writers in any process take a file lock. Readers need none, since a file only grows or is replaced whole.
    """

    def __init__(self, agent: str, config: AgentConfig, shared_by: Store | None = None) -> None:
        """`shared_by` is the store, if replicas on other machines may use it too."""
        self._home = Path(config.memory_dir, _folder_name(agent))
        self._most = config.max_memories
        self._notebooks = Recent[Notebook]()
        self._shared = SharedFolder(shared_by, agent, self._home) if shared_by else None

    async def add(self, caller: Caller, exchange: Exchange) -> None:
        await self._require_shared()
        await self._write(self._folder(caller), lambda book: book.add(exchange, caller.key_id, self._most))

    async def search(self, caller: Caller, query: str, limit: int) -> Found:
        await self._require_shared()
        return await self._read(self._folder(caller), lambda book: book.search(query, limit))

    async def page(self, caller: Caller, after: str | None, limit: int) -> list[Exchange]:
        await self._require_shared()
        return page_of(await self._read(self._folder(caller), Notebook.exchanges), after, limit)

    async def delete(self, caller: Caller, exchange_id: str) -> bool:
        await self._require_shared()
        return await self._write(self._folder(caller), lambda book: book.remove({exchange_id}))

    async def clear(self, caller: Caller) -> None:
        await self._erase(self._folder(caller))
        await self._require_shared()

    async def forget(self, user_id: str, key_id: str | None) -> None:
        folders = await asyncio.to_thread(list, (self._home / _folder_name(user_id)).glob("*/"))
        if key_id is None:
            for folder in folders:
                await self._erase(folder)
        elif folders:
            await self._erase(self._folder(Caller("token", key_id, Grant(), user_id)))
            # Keys with one `user_id` share a folder, where each line says which it came through.
            shared = self._folder(Caller("key", key_id, Grant(), user_id))
            await self._write(shared, lambda book: book.remove_keys(key_id))
        await self._require_shared()  # last: what this replica has goes in any case

    async def _require_shared(self) -> None:
        if self._shared:
            await self._shared.require()

    def _folder(self, caller: Caller) -> Path:
        assert caller.user_id is not None
        return self._home / _folder_name(caller.user_id) / _folder_name(caller.owner)

    async def _erase(self, folder: Path) -> None:
        await self._write(folder, Notebook.erase)
        self._notebooks.drop(str(folder))

    async def _write(self, folder: Path, work: Callable[[Notebook], T]) -> T:
        def locked(notebook: Notebook) -> T:
            # Users share a few lock files, which are never removed and so mustn't tell of anyone.
            locks = self._home / ".locks"
            self._home.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(locks / str(_lock_number(folder)), timeout=LOCK_SECONDS):
                return work(notebook)

        return await self._read(folder, locked)

    async def _read(self, folder: Path, work: Callable[[Notebook], T]) -> T:
        def locked(notebook: Notebook) -> T:
            with _LOCKS[_lock_number(folder)]:
                return work(notebook)

        with self._notebooks.using(str(folder), partial(Notebook, folder)) as notebook:
            return await asyncio.to_thread(locked, notebook)


def _lock_number(folder: Path) -> int:
    """The same for all of a user's folders, and in every process."""
    return crc32(folder.parent.name.encode()) % len(_LOCKS)


def _folder_name(name: str) -> str:
    """The hint is for people. The digest keeps names apart, even where file names ignore letter case."""
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    hint = "-".join(re.findall("[a-z0-9]+", plain.lower()))[:24]
    return f"{hint}-{digest(name)}".lstrip("-")
