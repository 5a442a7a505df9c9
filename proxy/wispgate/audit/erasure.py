"""Erases one user's personal fields from the store and the archives, and leaves the records' seals valid."""

import asyncio
import gzip
import os
from collections import defaultdict
from contextlib import closing, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wispgate.audit import archives, export, index
from wispgate.audit.chain import Chain
from wispgate.audit.records import LOG, parse
from wispgate.audit.seals import read_page
from wispgate.core.errors import GatewayError, SetupError
from wispgate.store import Amend, Change, Store
from wispgate.wire import json

# The fields that may name a user, each with those that name the same user's key.
_IDENTITY_FIELDS = [(("user", "for_user"), ("key_id", "key")), (("decided_by_user",), ("decided_by",))]


@dataclass(slots=True)
class RecordEraser:
    """Erases a user from the records before `by`, the position of its `user_erased` record."""

    chain: Chain
    user: str
    key_id: str | None
    by: int
    erased: set[int] = field(default_factory=set)
    """The positions erased so far."""
    _user_bytes: bytes = field(init=False)

    def __post_init__(self) -> None:
        self._user_bytes = b'user":' + json.encode(self.user)

    async def from_store(self, store: Store) -> None:
        """Erase from the store. Seal the records first, or the sealer might yet index them under the user."""
        after = 0
        while after < self.by and (entries := await read_page(store, after)):
            changes: list[Change] = []
            pages: set[int] = set()
            by_owner: defaultdict[str | None, list[int]] = defaultdict(list)
            for entry in entries:
                if record := self._users_record(entry.position, entry.value):
                    changes.append(Amend(LOG, entry.position, self._erase(entry.position, entry.value)))
                    by_owner[record.get("owner")].append(entry.position)
                    pages.add(index.page_of(entry.position))
            after = entries[-1].position
            # An index is named by a digest of its owner, from which the user could be guessed.
            for owner, positions in by_owner.items():
                if owner:
                    changes += await index.remove_changes(store, index.name_for_owner(owner), positions)
            if changes:
                await store.commit(*changes, *map(index.clear_page_change, pages), durable=True)
            await asyncio.sleep(0)  # SQLite's reads never yield to the event loop.

    def from_archives(self, directory: Path) -> None:
        """Erase from the archives. Call it after `from_store`, so that new archives are clean. It blocks."""
        if not directory.is_dir():
            return
        failures = []
        try:
            archives.discard_drafts(directory)
            for path in archives.list_archives(directory):
                try:
                    # Checked again after a rewrite, since another erasure's may have replaced ours.
                    while self._contains_user(path):
                        self._rewrite(path.resolve())
                except (OSError, SetupError) as error:
                    failures.append(error)
        except (OSError, SetupError) as error:
            failures.append(error)
        if failures:
            message = f"The user may remain in the audit archives. Mend this, and erase again: {failures[0]}"
            raise GatewayError(409, "archive_not_erased", message)

    def _contains_user(self, path: Path) -> bool:
        with closing(archives.read_lines(path)) as lines:
            parsed = filter(None, (export.parse_line(line) for line in lines if self._user_bytes in line))
            return any(self._users_record(entry.position, entry.value) for entry, _ in parsed)

    def _rewrite(self, path: Path) -> None:
        descriptor, draft = archives.create_draft(path)
        try:
            with (
                os.fdopen(descriptor, "wb") as raw,
                gzip.GzipFile("", "wb", 6, raw) if path.suffix == ".gz" else nullcontext(raw) as file,
                closing(archives.read_lines(path)) as lines,
            ):
                file.writelines(map(self._erased_line, lines))
            mode = path.stat().st_mode
            with suppress(FileNotFoundError):  # Another erasure removed the draft.
                archives.publish_draft(draft, path)
                path.chmod(mode)
        finally:
            draft.unlink(missing_ok=True)

    def _erased_line(self, line: bytes) -> bytes:
        if self._user_bytes in line and (found := export.parse_line(line)):
            entry, seal = found
            if self._users_record(entry.position, entry.value):
                return export.format_line(entry.position, self._erase(entry.position, entry.value), seal)
        return line

    def _erase(self, position: int, value: bytes) -> bytes:
        self.erased.add(position)
        return self.chain.erase(position, value, self.by)

    def _users_record(self, position: int, value: bytes) -> dict[str, Any] | None:
        """Parse a record that the user made, that was made for them (as a key is), or that they decided."""
        if position >= self.by or self._user_bytes not in value or b',"salt":"' not in value:
            return None
        record = parse(value)
        for user_fields, key_fields in _IDENTITY_FIELDS:
            has_key = not self.key_id or self.key_id in map(record.get, key_fields)
            if has_key and self.user in map(record.get, user_fields):
                return record
        return None
