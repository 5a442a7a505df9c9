"""One user's memory.jsonl and context.md. Everything here blocks."""

import codecs
import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec
import structlog
from msgspec.structs import asdict, replace

from wispgate.agents.memory.base import Exchange, Found
from wispgate.agents.memory.index import Index
from wispgate.core.ids import digest

_MARK = b"<!-- wispgate:"
_RULE = _MARK + b" Write notes above this line. What is below it is made anew from memory.jsonl. -->"
_SUMMARISED = 20

log = structlog.get_logger()


class Line(Exchange, frozen=True, kw_only=True):
    key_id: str = ""
    """The key or issuer that it came through."""


_DECODER = msgspec.json.Decoder(Line)


class Notebook:
    """A line that can't be read is reported and passed over, but stays in the file."""

    def __init__(self, folder: Path) -> None:
        self._log, self._context = folder / "memory.jsonl", folder / "context.md"
        self._lines: list[Line] = []
        self._index: Index | None = None
        self._stamp: tuple[int, ...] | None = None

    @property
    def size(self) -> int:
        index, stamp = self._index, self._stamp
        return (index.size if index else 0) + (2 * stamp[0] if stamp else 0)

    def exchanges(self) -> list[Exchange]:
        self._refresh()
        return list(self._lines)

    def search(self, query: str, limit: int) -> Found:
        self._refresh()
        if self._index is None:
            self._index = Index()
        for line in self._lines[len(self._index) :]:
            self._index.add(line.text)
        return Found([self._lines[at] for at in self._index.search(query, limit)], self._notes())

    def add(self, exchange: Exchange, key_id: str, most: int) -> None:
        self._refresh()
        if any(each.id == exchange.id for each in self._lines):
            return
        line = Line(**asdict(exchange), key_id=key_id)
        self._log.parent.mkdir(0o700, parents=True, exist_ok=True)
        with self._log.open("a+b") as file:
            # An editor may have left the last line open.
            file.seek(max(file.tell() - 1, 0))
            gap = b"" if file.read(1) in (b"", b"\n") else b"\n"
            file.write(gap + msgspec.json.encode(line) + b"\n")
        self._lines.append(line)
        self._stamp = _stamp(self._log)
        if len(self._lines) > most:
            # A tenth at a time, since the whole file is written again.
            self.remove({each.id for each in self._lines[: -(most - most // 10)]})
        else:
            self._summarise()

    def remove(self, ids: set[str]) -> bool:
        rows = self._rows()
        kept = [row for row in rows if _id_of(row) not in ids]
        if len(kept) == len(rows):
            return False
        _overwrite(self._log, b"".join(row + b"\n" for row in kept))
        self._stamp = None
        self._refresh()
        self._summarise()
        return True

    def remove_keys(self, key_id: str) -> None:
        self._refresh()
        self.remove({line.id for line in self._lines if line.key_id == key_id})
        if not (self._rows() or _read(self._context).partition(_MARK)[0].strip()):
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
            folder.parent.rmdir()  # its name tells of the user; it stays if another owner is in it

    def _refresh(self) -> None:
        if (stamp := _stamp(self._log)) == self._stamp:
            return
        lines = []
        for number, row in enumerate(self._rows(), 1):
            try:
                lines += [_decode(row)] if row.strip() else []
            except ValueError as error:
                fix = 'expected one JSON object a line, such as {"said": "I live in Oslo."}, in UTF-8'
                log.warning("memory passed over", message=f"{self._log}:{number}: {error}; {fix}")
        self._lines, self._index, self._stamp = lines, None, stamp

    def _rows(self) -> list[bytes]:
        return _read(self._log).splitlines()

    def _notes(self) -> str:
        try:
            return "\n".join(_read(self._context).partition(_MARK)[0].decode().splitlines()).strip()
        except UnicodeDecodeError:
            log.warning(
                "notes passed over", message=f"{self._context}: the file is not UTF-8; save it as UTF-8"
            )
            return ""

    def _summarise(self) -> None:
        notes = _read(self._context).partition(_MARK)[0]
        with suppress(UnicodeDecodeError):  # adding to a file in another encoding would spoil it
            parts = [notes.decode().rstrip(), _RULE.decode(), "# Latest exchanges"]
            for line in reversed(self._lines[-_SUMMARISED:]):
                said, answer = (" ".join(text.split())[:300] for text in (line.said, line.answer))
                parts.append(f"## {line.created_at or 'Undated'}\n\n- User: {said}\n- Agent: {answer}")
            _overwrite(self._context, "\n\n".join(parts).encode() + b"\n")


def _decode(row: bytes) -> Line:
    line = _DECODER.decode(row)
    return line if line.id else replace(line, id=digest(line))


def _id_of(row: bytes) -> str | None:
    try:
        return _decode(row).id
    except ValueError:
        return None


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except FileNotFoundError:
        return b""


def _stamp(path: Path) -> tuple[int, ...]:
    try:
        status = path.stat()
    except FileNotFoundError:
        return (0,)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _overwrite(path: Path, content: bytes) -> None:
    """Whole or not at all, even across a power cut."""
    draft = path.with_name(f".{path.name}.draft")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
