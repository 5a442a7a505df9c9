"""Blanks one user's personal fields in the store and the archives, and leaves the records' seals valid."""

import asyncio
import gzip
import os
from collections import defaultdict
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wispgate.audit import drafts, export, files, index, sketches
from wispgate.audit.chain import Chain
from wispgate.audit.records import LOG, parse
from wispgate.audit.seals import read_page
from wispgate.core.errors import GatewayError, SetupError
from wispgate.store import Amend, Change, Store
from wispgate.wire import json


@dataclass(slots=True)
class Erasure:
    """Erases a user from the records before `by`, the position of its `user_erased` record."""

    chain: Chain
    user: str
    key_id: str | None
    by: int
    erased: set[int] = field(default_factory=set)
    """The positions erased so far."""
    _mark: bytes = field(init=False)

    def __post_init__(self) -> None:
        self._mark = b'user":' + json.encode(self.user)

    async def from_store(self, store: Store) -> None:
        """The records must have been indexed, or the sealer might yet list them under the user."""
        after = 0
        while after < self.by and (entries := await read_page(store, after)):
            changes: list[Change] = []
            pages: set[int] = set()
            owned: defaultdict[str | None, list[int]] = defaultdict(list)
            for entry in entries:
                if record := self._theirs(entry.position, entry.value):
                    changes.append(Amend(LOG, entry.position, self._erase(entry.position, entry.value)))
                    owned[record.get("owner")].append(entry.position)
                    pages.add(sketches.page_of(entry.position))
            after = entries[-1].position
            # An index is named by a digest of its owner, from which the user could be guessed.
            for owner, positions in owned.items():
                changes += await index.removals(store, index.of_owner(owner), positions) if owner else []
            if changes:
                await store.commit(*changes, *map(sketches.blanking, pages), durable=True)
            await asyncio.sleep(0)  # SQLite's reads never give the loop away

    def from_archives(self, directory: Path) -> None:
        """Call after `from_store`, so that archives begun from now on are clean. It blocks."""
        if not directory.is_dir():
            return
        failures = []
        try:
            drafts.discard(directory)
            for path in files.archives_in(directory):
                try:
                    # Checked again after a rewrite, since another erasure's may have replaced ours.
                    while self._is_in(path):
                        self._rewrite(path.resolve())
                except (OSError, SetupError) as error:
                    failures.append(error)
        except (OSError, SetupError) as error:
            failures.append(error)
        if failures:
            message = f"The user may remain in the audit archives. Mend this, and erase again: {failures[0]}"
            raise GatewayError(409, "archive_not_erased", message)

    def _is_in(self, path: Path) -> bool:
        with closing(files.lines_of(path)) as lines:
            found = (export.parse_line(line) for line in lines if self._mark in line)
            return any(each and self._theirs(each[0].position, each[0].value) for each in found)

    def _rewrite(self, path: Path) -> None:
        descriptor, draft = drafts.create(path)
        try:
            with (
                os.fdopen(descriptor, "wb") as raw,
                gzip.GzipFile("", "wb", 6, raw) if path.suffix == ".gz" else nullcontext(raw) as file,
                closing(files.lines_of(path)) as lines,
            ):
                for line in lines:
                    file.write(self._erased_line(line))
            mode = path.stat().st_mode
            with suppress(FileNotFoundError):  # Another erasure removed the draft.
                drafts.publish(draft, path)
                path.chmod(mode)
        finally:
            draft.unlink(missing_ok=True)

    def _erased_line(self, line: bytes) -> bytes:
        if self._mark in line and (found := export.parse_line(line)):
            entry, seal = found
            if self._theirs(entry.position, entry.value):
                return export.format_line(entry.position, self._erase(entry.position, entry.value), seal)
        return line

    def _erase(self, position: int, value: bytes) -> bytes:
        self.erased.add(position)
        return self.chain.erased(position, value, self.by)

    def _theirs(self, position: int, value: bytes) -> dict[str, Any] | None:
        """The record, if the user made it, it was made for them (as a key is), or it holds their decision."""
        if position >= self.by or self._mark not in value or b',"salt":"' not in value:
            return None
        record = parse(value)
        for users, keys in (
            (("user", "for_user"), ("key_id", "key")),
            (("decided_by_user",), ("decided_by",)),
        ):
            if self.user in map(record.get, users) and (
                not self.key_id or self.key_id in map(record.get, keys)
            ):
                return record
        return None
