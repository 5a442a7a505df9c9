"""Blanks one user's personal fields in the store's records, and leaves their seals valid."""

import asyncio
from collections import defaultdict
from typing import Any

from wispgate.audit import index, sketches
from wispgate.audit.chain import Chain
from wispgate.audit.records import LOG, parse
from wispgate.audit.seals import PAGE
from wispgate.store import Amend, Change, Store
from wispgate.wire import json


async def erase(store: Store, chain: Chain, user: str, key_id: str | None, *, by: int) -> int:
    """Erases the records before `by`, the `user_erased` record, and gives their number.

    They must have been indexed, or the sealer might yet list them under the user.
    """
    mark, after, count = b'user":' + json.encode(user), 0, 0
    while after < by and (entries := await store.read(LOG, after=after, limit=PAGE)):
        changes: list[Change] = []
        pages: set[int] = set()
        owned: defaultdict[str | None, list[int]] = defaultdict(list)
        for entry in (entry for entry in entries if entry.position < by and mark in entry.value):
            if _is_of(record := parse(entry.value), user, key_id):
                changes.append(Amend(LOG, entry.position, chain.erased(entry.position, entry.value, by)))
                owned[record.get("owner")].append(entry.position)
                pages.add(sketches.page_of(entry.position))
        after, count = entries[-1].position, count + len(changes)
        # An index is named by a digest of its owner, from which the user could be guessed.
        for owner, positions in owned.items():
            changes += await index.removals(store, index.of_owner(owner), positions) if owner else []
        if changes:
            await store.commit(*changes, *map(sketches.blanking, pages), durable=True)
        await asyncio.sleep(0)  # SQLite's reads never give the loop away
    return count


def _is_of(record: dict[str, Any], user: str, key_id: str | None) -> bool:
    """Made by the user or, as when a key or token is made, for them."""
    is_theirs = user in (record.get("user"), record.get("for_user"))
    return is_theirs and (key_id is None or key_id in (record.get("key_id"), record.get("key")))
