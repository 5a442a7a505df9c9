"""Finds and reads skills' files."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from wispgate.agents.skills.skill import FOLDER_FILE
from wispgate.config.yaml.node import Node
from wispgate.core.errors import SetupError
from wispgate.core.tool import ToolError
from wispgate.core.units import KIB

STARTERS = Path(__file__).with_name("starters")
_MAX_FILE_BYTES = 256 * KIB
_MAX_LISTED = 200
_FRONT_MATTER = re.compile(r"\s*---\s.*?^---\s*$", re.DOTALL | re.MULTILINE)


def skill_files(path: Path) -> list[Path]:
    """Find the skills at a file, one skill's folder or a directory of skills. Raises `SetupError`."""
    try:
        if not path.is_dir():
            return [path]
        return _folder_file(path) or [
            file for entry in _visible_entries(path) for file in _skill_files_at(entry)
        ]
    except OSError as error:
        raise Node(None, path).error(f"can't read the directory: {error.strerror}") from None


def read_text(path: Path) -> str:
    """Read a UTF-8 file of bounded size. Raises `SetupError`."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES or not path.is_file():
            raise Node(None, path).error(f"expected a text file of {_MAX_FILE_BYTES // KIB} KiB at most")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Node(None, path).error(f"can't read the file: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Node(None, path, line).error("the file is not UTF-8; save it as UTF-8") from None


def words_in_broken_file(path: Path) -> set[str] | None:
    """Return the words in a broken file's front matter, or in all of it if that has no clear end.

    None if the file can't be read, and so may name anything.
    """
    try:
        if not path.is_file() or path.stat().st_size > _MAX_FILE_BYTES:
            return None
        # Tools' names are ASCII, which this finds in UTF-16 too.
        text = path.read_bytes().replace(b"\0", b"").decode("ascii", errors="ignore")
    except OSError:
        return None
    front = _FRONT_MATTER.match(text)
    return set(re.findall(r"[\w-]+", front[0] if front else text))


def list_bundled(folder: Path, limit: int = _MAX_LISTED) -> list[str]:
    """List the other files in a skill's folder, by relative path."""
    return list(islice(_walk(folder), limit))


def read_bundled(folder: Path | None, name: str) -> str:
    """Read a bundled file. Only listed names are opened, which prevents path traversal by a model."""
    name = name.removeprefix("./")
    if folder is None or name not in list_bundled(folder):
        raise ToolError("This skill has no such file. Load it without `file` to see which it has.")
    try:
        return read_text(folder / name)
    except SetupError:
        raise ToolError(f"This file is not UTF-8 text of {_MAX_FILE_BYTES // KIB} KiB at most.") from None


def _skill_files_at(entry: Path) -> list[Path]:
    if not entry.is_dir():
        return [entry] if entry.suffix.lower() == ".md" and entry.stem.lower() != "readme" else []
    try:
        return _folder_file(entry)
    except OSError:
        return [entry / "SKILL.md"]  # reading it reports the cause, and spares its neighbours


def _folder_file(folder: Path) -> list[Path]:
    return [entry for entry in _visible_entries(folder) if entry.name.lower() == FOLDER_FILE][:1]


def _visible_entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))


def _walk(folder: Path) -> Iterator[str]:
    home = os.path.realpath(folder)
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            path = Path(parent, name)
            relative = path.relative_to(folder).as_posix()
            is_inside = Path(os.path.realpath(path)).is_relative_to(home)
            if is_inside and not name.startswith(".") and relative.lower() != FOLDER_FILE:
                yield relative
