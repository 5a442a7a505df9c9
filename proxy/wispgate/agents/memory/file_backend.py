"""The memory backend that keeps a folder for each user, which a person can read and edit."""

import asyncio
import codecs
import os
import re
import shutil
import threading
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar
from zlib import crc32

import msgspec
import structlog
from filelock import FileLock
from msgspec.structs import asdict, replace

from wispgate.agents.memory.backend import Exchange, SearchResult, page_newest_first
from wispgate.agents.memory.index import IndexCache, SearchIndex
from wispgate.config.schema.agents import AgentConfig
from wispgate.core.caller import Caller, Grant
from wispgate.core.ids import digest, new_id
from wispgate.store import ConflictError, Put, Store

T = TypeVar("T")

LOCK_SECONDS = 30.0

# Global to the process, since runs from before and after a reload use the same files.
_LOCKS = [threading.Lock() for _ in range(64)]
_MARKER = b"<!-- wispgate:"
_DIVIDER = _MARKER + b" Write notes above this line. What is below it is made anew from memory.jsonl. -->"
_SUMMARY_EXCHANGES = 20

log = structlog.get_logger()


class NotSharedError(Exception):
    """This replica's folder is not the one that holds the agent's memories."""


class _Line(Exchange, frozen=True, kw_only=True):
    key_id: str = ""
    """The key or issuer that it came through."""


_DECODER = msgspec.json.Decoder(_Line)


class MemoryFiles:
    """One user's memory.jsonl and context.md. Every method blocks.

    A line that can't be read is logged and skipped, but stays in the file.
    """

    def __init__(self, folder: Path) -> None:
        self._log = folder / "memory.jsonl"
        self._context = folder / "context.md"
        self._lines: list[_Line] = []
        self._index: SearchIndex | None = None
        self._stamp: tuple[int, ...] | None = None

    @property
    def size(self) -> int:
        index = self._index  # Read once, since another thread may reset it.
        stamp = self._stamp
        return (index.size if index else 0) + (2 * stamp[0] if stamp else 0)

    def exchanges(self) -> list[Exchange]:
        self._refresh()
        return list(self._lines)

    def search(self, query: str, limit: int) -> SearchResult:
        self._refresh()
        if self._index is None:
            self._index = SearchIndex()
        for line in self._lines[len(self._index) :]:
            self._index.add(line.text)
        return SearchResult([self._lines[i] for i in self._index.search(query, limit)], self._notes())

    def add(self, exchange: Exchange, key_id: str, max_memories: int) -> None:
        self._refresh()
        if any(line.id == exchange.id for line in self._lines):
            return
        line = _Line(**asdict(exchange), key_id=key_id)
        self._log.parent.mkdir(0o700, parents=True, exist_ok=True)
        with self._log.open("a+b") as file:
            # An editor may have left the last line open.
            file.seek(max(file.tell() - 1, 0))
            gap = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(gap + msgspec.json.encode(line) + b"\n")
        self._lines.append(line)
        self._stamp = _file_stamp(self._log)
        if len(self._lines) > max_memories:
            # A tenth at a time, since the whole file is written again.
            self.remove({line.id for line in self._lines[: -(max_memories - max_memories // 10)]})
        else:
            self._write_summary()

    def remove(self, ids: set[str]) -> bool:
        rows = self._rows()
        kept = [row for row in rows if _row_id(row) not in ids]
        if len(kept) == len(rows):
            return False
        _write_atomically(self._log, b"".join(row + b"\n" for row in kept))
        self._stamp = None
        self._refresh()
        self._write_summary()
        return True

    def remove_by_key(self, key_id: str) -> None:
        self._refresh()
        self.remove({line.id for line in self._lines if line.key_id == key_id})
        if not (self._rows() or _read_file(self._context).partition(_MARKER)[0].strip()):
            self.erase()
        # Drafts that a killed process left hold the removed lines too.
        for path in (self._log, self._context):
            for draft in path.parent.glob(f".{path.name}.*"):
                draft.unlink(missing_ok=True)

    def erase(self) -> None:
        folder = self._log.parent
        if folder.is_dir():
            shutil.rmtree(folder)
        with suppress(OSError):
            folder.parent.rmdir()  # its name identifies the user; it stays if another owner is in it

    def _refresh(self) -> None:
        if (stamp := _file_stamp(self._log)) == self._stamp:
            return
        lines = []
        for number, row in enumerate(self._rows(), 1):
            try:
                lines += [_decode_row(row)] if row.strip() else []
            except ValueError as error:
                fix = 'expected one JSON object a line, such as {"said": "I live in Oslo."}, in UTF-8'
                log.warning("memory passed over", message=f"{self._log}:{number}: {error}; {fix}")
        self._lines = lines
        self._index = None
        self._stamp = stamp

    def _rows(self) -> list[bytes]:
        return _read_file(self._log).splitlines()

    def _notes(self) -> str:
        try:
            return "\n".join(_read_file(self._context).partition(_MARKER)[0].decode().splitlines()).strip()
        except UnicodeDecodeError:
            log.warning(
                "notes passed over", message=f"{self._context}: the file is not UTF-8; save it as UTF-8"
            )
            return ""

    def _write_summary(self) -> None:
        notes = _read_file(self._context).partition(_MARKER)[0]
        with suppress(UnicodeDecodeError):  # adding to a file in another encoding would spoil it
            parts = [notes.decode().rstrip(), _DIVIDER.decode(), "# Latest exchanges"]
            for line in reversed(self._lines[-_SUMMARY_EXCHANGES:]):
                said, answer = (" ".join(text.split())[:300] for text in (line.said, line.answer))
                parts.append(f"## {line.created_at or 'Undated'}\n\n- User: {said}\n- Agent: {answer}")
            _write_atomically(self._context, "\n\n".join(parts).encode() + b"\n")


class FileBackend:
    """Keeps memories in AGENT/USER/OWNER: one name under different keys and issuers is different owners.

    Writers in any process take a file lock. Readers need none, since a file only grows or is replaced whole.
    """

    def __init__(self, agent: str, config: AgentConfig, shared_by: Store | None = None) -> None:
        """`shared_by` is the store, if replicas on other machines may use it too."""
        self._home = Path(config.memory_dir, _folder_name(agent))
        self._limit = config.max_memories
        self._cache = IndexCache[MemoryFiles]()
        self._shared_by = shared_by
        self._folder_id_key = f"memory-folder/{digest(agent)}"
        self._is_confirmed = False

    async def add(self, caller: Caller, exchange: Exchange) -> None:
        await self._require_shared()
        await self._write(self._folder(caller), lambda files: files.add(exchange, caller.key_id, self._limit))

    async def search(self, caller: Caller, query: str, limit: int) -> SearchResult:
        await self._require_shared()
        return await self._read(self._folder(caller), lambda files: files.search(query, limit))

    async def page(self, caller: Caller, after: str | None, limit: int) -> list[Exchange]:
        await self._require_shared()
        return page_newest_first(await self._read(self._folder(caller), MemoryFiles.exchanges), after, limit)

    async def delete(self, caller: Caller, exchange_id: str) -> bool:
        await self._require_shared()
        return await self._write(self._folder(caller), lambda files: files.remove({exchange_id}))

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
            await self._write(shared, lambda files: files.remove_by_key(key_id))
        await self._require_shared()  # last: what this replica has goes in any case

    async def _require_shared(self) -> None:
        """Check that every replica's `memory_dir` is the same folder, or an erasure would miss some.

        The first folder to be used gets an id, which the store keeps too.
        """
        if self._is_confirmed or not (store := self._shared_by):
            return
        file = self._home / ".folder-id"
        ours = await asyncio.to_thread(_read_or_create_id, file)
        while not (record := await store.get(self._folder_id_key)):
            with suppress(ConflictError):
                await store.commit(Put(self._folder_id_key, ours.encode(), if_version=0), durable=True)
        if (theirs := record.value.decode()) != ours:
            raise NotSharedError(
                f"{self._home} is not the folder that this agent's memories are in. Give all replicas one "
                f"shared memory_dir. If this folder replaces the other, write {theirs} into {file}."
            )
        self._is_confirmed = True

    def _folder(self, caller: Caller) -> Path:
        assert caller.user_id is not None
        return self._home / _folder_name(caller.user_id) / _folder_name(caller.owner)

    async def _erase(self, folder: Path) -> None:
        await self._write(folder, MemoryFiles.erase)
        self._cache.drop(str(folder))

    async def _write(self, folder: Path, work: Callable[[MemoryFiles], T]) -> T:
        def locked(files: MemoryFiles) -> T:
            # Users share a few lock files, which are never removed and so must not identify anyone.
            locks = self._home / ".locks"
            self._home.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(locks / str(_lock_number(folder)), timeout=LOCK_SECONDS):
                return work(files)

        return await self._read(folder, locked)

    async def _read(self, folder: Path, work: Callable[[MemoryFiles], T]) -> T:
        def locked(files: MemoryFiles) -> T:
            with _LOCKS[_lock_number(folder)]:
                return work(files)

        with self._cache.use(str(folder), partial(MemoryFiles, folder)) as files:
            return await asyncio.to_thread(locked, files)


def _read_or_create_id(file: Path) -> str:
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(f"{file}.lock", timeout=10):
        if not file.exists():
            file.write_text(new_id("folder"))
        return file.read_text().strip()


def _lock_number(folder: Path) -> int:
    """Choose a lock, which is the same for all of a user's folders and in every process."""
    return crc32(folder.parent.name.encode()) % len(_LOCKS)


def _folder_name(name: str) -> str:
    """Build a folder name from a readable hint and a digest, which keeps names apart in any letter case."""
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    hint = "-".join(re.findall("[a-z0-9]+", ascii_name.lower()))[:24]
    return f"{hint}-{digest(name)}".lstrip("-")


def _decode_row(row: bytes) -> _Line:
    line = _DECODER.decode(row)
    return line if line.id else replace(line, id=digest(line))


def _row_id(row: bytes) -> str | None:
    try:
        return _decode_row(row).id
    except ValueError:
        return None


def _read_file(path: Path) -> bytes:
    try:
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except FileNotFoundError:
        return b""


def _file_stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return (0,)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _write_atomically(path: Path, content: bytes) -> None:
    """Replace a file completely or not at all, even across a power cut."""
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
