"""Indexes each user's personal records, so that they can all be erased."""

import time
from collections.abc import AsyncIterator

from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.units import DAY, MIB
from wispgate.store import Record, Store

_PAGE = 200
_VISITORS_RETENTION = 30 * DAY


def expiry_for(caller: Caller, retention: float | None = None) -> float | None:
    """Return when a caller's record expires. A visitor's always does, since anyone can be a new one."""
    if caller.token and caller.token.visitor:
        retention = min(retention or _VISITORS_RETENTION, _VISITORS_RETENTION)
    return time.time() + retention if retention else None


def index_entry(user_id: str | None, key_id: str, record: str) -> dict[str, str]:
    """Return the entry to add to the `indexes` of any record that holds something of a user's."""
    return {} if user_id is None else {_index(user_id): f"{key_id} {record}"}


async def pages(store: Store, user_id: str, key_id: str | None) -> AsyncIterator[list[Record]]:
    """Yield the first page of a user's records, again and again until the caller has deleted them all."""
    after = f"{key_id} " if key_id else None
    before = f"{key_id}!" if key_id else None
    index = _index(user_id)
    while page := await store.scan(index, after=after, before=before, limit=_PAGE, max_bytes=4 * MIB):
        yield page


def _index(user_id: str) -> str:
    return f"personal/{digest(user_id)}"
