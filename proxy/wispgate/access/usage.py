"""Spend by key, user, model and day, folded from the audit log off the requests' path."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from wispgate.access import personal, receipts, shares, usage_limit
from wispgate.access.keys import key_in
from wispgate.access.usage_rows import KEPT, Field, Row, Sum, dearest, summing
from wispgate.audit.records import LOG
from wispgate.audit.retention import USAGE_CURSOR
from wispgate.core.allowance import NANO
from wispgate.core.ids import digest
from wispgate.store import Change, ConflictError, Delete, Entry, Put, Record, Store, StoreDownError

_INDEX = "usage"
_PAGE = 500
# The rank up to which each row says whose user it has, or `_ALL`.
_CLASSIFIED = "usage-classified"
_ALL = b"~"
_ALIAS = "usage-alias/"
_KEY_OF_ALIAS = "usage-key-of/"


class _CacheCounts(Struct, frozen=True, gc=False):
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class _Counts(Struct, gc=False):
    prompt_tokens: int
    completion_tokens: int
    prompt_tokens_details: _CacheCounts = _CacheCounts()
    estimated: bool = False


class _Call(Struct, gc=False):
    timestamp: Annotated[str, Meta(pattern=r"^[1-9][0-9]{3}-(0[1-9]|1[0-2])-")]
    type: Literal["model_call"]
    key_id: str
    model: str
    usage: _Counts
    user: str | None = None
    cost: float | None = None
    price_source: str = ""


class _KeyDeleted(Struct, gc=False):
    type: Literal["key_deleted"]
    key: str
    alias: str
    for_user: str | None = None


_decode_call = msgspec.json.Decoder(_Call).decode
_decode_row = msgspec.json.Decoder(Row).decode


async def rows(store: Store, first_day: str, last_day: str) -> AsyncIterator[Row]:
    await catch_up(store)
    await _classify_stored_rows(store)
    after = first_day
    while page := await store.scan(_INDEX, after=after, before=f"{last_day}~", limit=_PAGE):
        after = page[-1].key.removeprefix("usage/")
        for record in page:
            yield _decode_row(record.value)


async def of_month(store: Store, month: str, field: Field, after: str | None, limit: int) -> list[Sum]:
    """The dearest first. `after` is a sum's rank."""
    await catch_up(store)
    await _classify_stored_rows(store)
    return await dearest(store, month, field, after, limit)


async def key_aliases(store: Store, key_ids: list[str]) -> dict[str, str | None]:
    """The aliases of these keys, by id. A deleted key keeps its last."""
    live = await store.get_many([f"key/{each}" for each in key_ids])
    deleted = await store.get_many([f"{_ALIAS}{each}" for each in key_ids])
    last = {record.key.removeprefix(_ALIAS): record.value.decode() for record in deleted if record}
    return last | {key.id: key.alias for key in map(key_in, filter(None, live))}


async def deleted_key_id(store: Store, alias: str) -> str | None:
    """The id of the last key that was deleted with this alias."""
    await catch_up(store)
    record = await store.get(_KEY_OF_ALIAS + digest(alias))
    return record.value.decode() if record else None


async def keep_up(store: Store) -> None:
    while True:
        await asyncio.sleep(1)
        with suppress(StoreDownError):
            await catch_up(store)


async def catch_up(store: Store) -> None:
    """The cursor moves in the same commit as the rows, so each call counts once on any number of replicas."""
    while True:
        cursor = await store.get(USAGE_CURSOR)
        entries = await store.read(LOG, after=int(cursor.value) if cursor else 0, limit=_PAGE)
        if not entries:
            return
        with suppress(ConflictError):
            moved = Put(USAGE_CURSOR, b"%d" % entries[-1].position, cursor.version if cursor else 0)
            found, counts = await usage_limit.bounded(store, await _classified(store, _fold(entries)))
            await store.commit(moved, *counts, *await _adding(store, found), *_keeping_aliases(entries))
            if len(entries) < _PAGE:
                return


async def make_anonymous(store: Store, key: str) -> None:
    """Moves a user's row into the one that has no user, so that the totals stand."""
    while True:
        cursor, record = await store.get_many([USAGE_CURSOR, key])
        if not (cursor and record):
            return
        with suppress(ConflictError):
            row = _decode_row(record.value)
            nameless, counts = await usage_limit.bounded(store, [replace(row, user=None, is_app_user=False)])
            await store.commit(_fence(cursor), Delete(key), *counts, *await _adding(store, nameless, [row]))
            return


async def _classified(store: Store, found: list[Row]) -> list[Row]:
    """Marks the rows of tokens' and issuers' users: those whose user is not their key's own."""
    key_ids = list({row.key_id for row in found if row.user is not None})
    records = await store.get_many([f"key/{each}" for each in key_ids]) if key_ids else []
    own_users = {key.id: key.user_id for key in map(key_in, filter(None, records))}
    return [replace(row, is_app_user=row.user not in (None, own_users.get(row.key_id))) for row in found]


async def _classify_stored_rows(store: Store) -> None:
    """Moves app users out of the sums that were kept by a user's id alone. It is done once for a store."""
    while True:
        cursor, progress = await store.get_many([USAGE_CURSOR, _CLASSIFIED])
        if not cursor or (progress and progress.value == _ALL):
            return
        page = await store.scan(_INDEX, after=progress.value.decode() if progress else None, limit=_PAGE)
        old = [row for record in page if (row := _decode_row(record.value)).is_app_user is None]
        new = [row for row in await _classified(store, old) if row.is_app_user]
        gone = [replace(row, is_app_user=None) for row in new]
        reached = page[-1].key.removeprefix("usage/").encode() if len(page) == _PAGE else _ALL
        with suppress(ConflictError):
            await store.commit(
                _fence(cursor),
                Put(_CLASSIFIED, reached),
                *(Delete(f"usage/{row.rank}") for row in gone),
                *await _adding(store, new, gone),
            )


def _fence(cursor: Record) -> Put:
    """A new version of the same cursor, so that a fold which has read the old rows conflicts."""
    return Put(USAGE_CURSOR, cursor.value, cursor.version)


async def _adding(store: Store, new: list[Row], gone: Sequence[Row] = ()) -> list[Change]:
    """To be guarded by the cursor's version. The `gone` are taken out of their months' sums."""
    added, expires_at = {f"usage/{row.rank}": row for row in new}, time.time() + KEPT
    stored = {each.key: _decode_row(each.value) for each in await store.get_many(list(added)) if each}
    changes = await summing(store, new, gone)
    for key, row in added.items():
        if key in stored:
            row.totals.add(stored[key].totals)
        places = {_INDEX: row.rank} | personal.listing(row.user, row.key_id, key)
        changes.append(put := Put(key, msgspec.json.encode(row), None, expires_at, places))
        if key not in stored:
            changes += shares.charging_usage(store, row.key_id, row.user, put)
    return receipts.netted(changes)


def _keeping_aliases(entries: list[Entry]) -> list[Put]:
    """Keeps the alias of each key that these records delete, for as long as its usage is kept."""
    kept = {}
    for entry in entries:
        if b'"key_deleted"' in entry.value:
            with suppress(ValueError):  # It had no alias.
                deleted = msgspec.json.decode(entry.value, type=_KeyDeleted)
                both_ways = {
                    _ALIAS + deleted.key: deleted.alias,
                    _KEY_OF_ALIAS + digest(deleted.alias): deleted.key,
                }
                for key, value in both_ways.items():
                    erasable = personal.listing(deleted.for_user, deleted.key, key)
                    kept[key] = Put(key, value.encode(), None, time.time() + KEPT, erasable)
    return list(kept.values())


def _call_in(record: bytes) -> _Call | None:
    try:
        return _decode_call(record) if b'"model_call"' in record else None
    except ValueError:
        return None  # Of another type, or damaged, which is for `audit verify` to report.


def _fold(entries: list[Entry]) -> list[Row]:
    found: dict[tuple[str, str, str | None, str], Row] = {}
    for entry in entries:
        if call := _call_in(entry.value):
            place = (call.timestamp[:10], call.key_id, call.user, call.model)
            totals = (found.get(place) or found.setdefault(place, Row(*place))).totals
            cost = round((call.cost or 0) * NANO)
            totals.calls += 1
            totals.prompt_tokens += call.usage.prompt_tokens
            totals.completion_tokens += call.usage.completion_tokens
            totals.cached_tokens += call.usage.prompt_tokens_details.cached_tokens
            totals.cache_write_tokens += call.usage.prompt_tokens_details.cache_write_tokens
            totals.cost += cost
            totals.estimated_cost += cost if call.usage.estimated or call.price_source == "assumed" else 0
            totals.unpriced_calls += call.cost is None
    return list(found.values())
