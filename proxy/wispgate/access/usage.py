"""Rolls the audit log up into spend by day, key, user and model, in the background, and reads it back."""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Literal, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from wispgate.access.auth.keys import decode_key
from wispgate.access.storage import receipts, shares, user_index
from wispgate.audit.archives import USAGE_CURSOR
from wispgate.audit.records import LOG
from wispgate.core.background import repeat
from wispgate.core.ids import digest
from wispgate.core.units import DAY
from wispgate.core.usage_limits import NANO
from wispgate.store import Change, ConflictError, Delete, Entry, Put, Record, Settle, Store

RETENTION = 400 * DAY
OTHER_MODELS = "(other models)"
MAX_MODELS = 200
"""The rows that one user can cause in a day. A wildcard lets them name any model."""
MAX_UNANSWERED_MODELS = 10
"""The limit for names under which no tokens were used, as when the provider knows no such model."""

_INDEX = "usage"
_PAGE = 500
_ROLL_UP_SECONDS = 1
# The rank up to which each row says whose user it has, or `_ALL`.
_CLASSIFIED = "usage-classified"
_ALL = b"~"
_ALIAS = "usage-alias/"
_KEY_OF_ALIAS = "usage-key-of/"

GroupBy = Literal["day", "key_id", "user", "model"]


class Totals(Struct, kw_only=True):
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    """The part of `prompt_tokens` that was read from the provider's cache."""
    cache_write_tokens: int = 0
    """The part of `prompt_tokens` that was written to it."""
    cost: int = 0
    estimated_cost: int = 0
    """The part of `cost` for which the provider gave no count, or whose price was assumed."""
    unpriced_calls: int = 0

    def add(self, other: "Totals", times: int = 1) -> None:
        for name in Totals.__struct_fields__:
            setattr(self, name, getattr(self, name) + times * getattr(other, name))


class UsageRow(Struct):
    """The totals of one day, key, user and model."""

    day: str
    key_id: str
    user: str | None
    model: str
    totals: Totals = msgspec.field(default_factory=Totals)
    is_app_user: bool | None = None
    """Whether the user is a token's or an issuer's, and not a key's own. None in a row stored without it."""

    @property
    def user_key_id(self) -> str | None:
        """The key or issuer within which the user's id means something. None if it is the gateway's own."""
        return self.key_id if self.is_app_user else None

    @property
    def rank(self) -> str:
        return f"{self.day} {digest(self.key_id, self.user, self.model, *filter(None, [self.user_key_id]))}"


class MonthlySum(Struct):
    """A month's totals for one day, key, user or model."""

    month: str
    field: GroupBy
    value: str | None
    user_key_id: str | None = None
    totals: Totals = msgspec.field(default_factory=Totals)

    @property
    def key(self) -> str:
        return f"usage-sum/{self.month}/{self.field}/{self._digest}"

    @property
    def rank(self) -> str:
        return f"{self.totals.cost:024}-{self.totals.calls:016}-{self._digest}"

    @property
    def _digest(self) -> str:
        return digest(self.value, *filter(None, [self.user_key_id]))

    def save_change(self) -> Change:
        if self.totals.calls <= 0:
            return Delete(self.key)
        # It expires before any of its rows does, since erasure finds a user's sums through those.
        expires_at = datetime.fromisoformat(f"{self.month}-01").replace(tzinfo=UTC).timestamp() + RETENTION
        indexes = {_sum_index(self.month, self.field): self.rank}
        return Put(self.key, msgspec.json.encode(self), None, expires_at, indexes)


class _CacheCounts(Struct, frozen=True, gc=False):
    cached_tokens: int = 0
    cache_write_tokens: int = 0


class _TokenCounts(Struct, gc=False):
    prompt_tokens: int
    completion_tokens: int
    prompt_tokens_details: _CacheCounts = _CacheCounts()
    estimated: bool = False


class _ModelCallRecord(Struct, gc=False):
    timestamp: Annotated[str, Meta(pattern=r"^[1-9][0-9]{3}-(0[1-9]|1[0-2])-")]
    type: Literal["model_call"]
    key_id: str
    model: str
    usage: _TokenCounts
    user: str | None = None
    cost: float | None = None
    price_source: str = ""


class _KeyDeletedRecord(Struct, gc=False):
    type: Literal["key_deleted"]
    key: str
    alias: str
    for_user: str | None = None


_decode_call = msgspec.json.Decoder(_ModelCallRecord).decode
_decode_row = msgspec.json.Decoder(UsageRow).decode
_decode_sum = msgspec.json.Decoder(MonthlySum).decode


async def read_rows(store: Store, first_day: str, last_day: str) -> AsyncIterator[UsageRow]:
    await catch_up(store)
    await _classify_stored_rows(store)
    after = first_day
    while page := await store.scan(_INDEX, after=after, before=f"{last_day}~", limit=_PAGE):
        after = page[-1].key.removeprefix("usage/")
        for record in page:
            yield _decode_row(record.value)


async def read_month(
    store: Store, month: str, field: GroupBy, after: str | None, limit: int
) -> list[MonthlySum]:
    """Return a page of a month's sums, the most costly first. `after` is a sum's rank."""
    await catch_up(store)
    await _classify_stored_rows(store)
    records = await store.scan(_sum_index(month, field), before=after, limit=limit, reverse=True)
    return [_decode_sum(record.value) for record in records]


async def key_aliases(store: Store, key_ids: list[str]) -> dict[str, str | None]:
    """Return the aliases of these keys, by id. A deleted key keeps its last."""
    live = await store.get_many([f"key/{key_id}" for key_id in key_ids])
    deleted = await store.get_many([_ALIAS + key_id for key_id in key_ids])
    last = {record.key.removeprefix(_ALIAS): record.value.decode() for record in deleted if record}
    return last | {key.id: key.alias for key in map(decode_key, filter(None, live))}


async def deleted_key_id(store: Store, alias: str) -> str | None:
    """Return the id of the last key that was deleted with this alias."""
    await catch_up(store)
    record = await store.get(_KEY_OF_ALIAS + digest(alias))
    return record.value.decode() if record else None


async def keep_up(store: Store) -> None:
    """Roll up new audit records every second, until cancelled."""
    await asyncio.sleep(_ROLL_UP_SECONDS)
    await repeat("usage roll-up", partial(catch_up, store), every=_ROLL_UP_SECONDS)


async def catch_up(store: Store) -> None:
    """Roll up the audit records after the cursor.

    The cursor moves in the same commit as the rows, so each call counts once on any number of replicas.
    """
    while True:
        cursor = await store.get(USAGE_CURSOR)
        entries = await store.read(LOG, after=int(cursor.value) if cursor else 0, limit=_PAGE)
        if not entries:
            return
        with suppress(ConflictError):
            advance = Put(USAGE_CURSOR, b"%d" % entries[-1].position, cursor.version if cursor else 0)
            rows, counts = await _limit_rows(store, await _classify(store, _fold(entries)))
            await store.commit(advance, *counts, *await _row_changes(store, rows), *_alias_changes(entries))
            if len(entries) < _PAGE:
                return


async def make_anonymous(store: Store, key: str) -> None:
    """Move a user's row into the one that has no user, so that erasure leaves the totals as they are."""
    while True:
        cursor, record = await store.get_many([USAGE_CURSOR, key])
        if not (cursor and record):
            return
        with suppress(ConflictError):
            row = _decode_row(record.value)
            anonymous, counts = await _limit_rows(store, [replace(row, user=None, is_app_user=False)])
            changes = await _row_changes(store, anonymous, [row])
            await store.commit(_fence_change(cursor), Delete(key), *counts, *changes)
            return


def _fold(entries: list[Entry]) -> list[UsageRow]:
    rows: dict[tuple[str, str, str | None, str], UsageRow] = {}
    for entry in entries:
        if b'"model_call"' not in entry.value:
            continue
        try:
            call = _decode_call(entry.value)
        except ValueError:
            continue  # Of another type, or damaged, which is for `audit verify` to report.
        group = (call.timestamp[:10], call.key_id, call.user, call.model)
        if group not in rows:
            rows[group] = UsageRow(*group)
        totals = rows[group].totals
        cost = round((call.cost or 0) * NANO)
        totals.calls += 1
        totals.prompt_tokens += call.usage.prompt_tokens
        totals.completion_tokens += call.usage.completion_tokens
        totals.cached_tokens += call.usage.prompt_tokens_details.cached_tokens
        totals.cache_write_tokens += call.usage.prompt_tokens_details.cache_write_tokens
        totals.cost += cost
        totals.estimated_cost += cost if call.usage.estimated or call.price_source == "assumed" else 0
        totals.unpriced_calls += call.cost is None
    return list(rows.values())


async def _classify(store: Store, rows: list[UsageRow]) -> list[UsageRow]:
    """Mark the rows of tokens' and issuers' users: those whose user is not their key's own."""
    key_ids = {row.key_id for row in rows if row.user is not None}
    records = await store.get_many([f"key/{key_id}" for key_id in key_ids]) if key_ids else []
    own_users = {key.id: key.user_id for key in map(decode_key, filter(None, records))}
    return [replace(row, is_app_user=row.user not in (None, own_users.get(row.key_id))) for row in rows]


async def _classify_stored_rows(store: Store) -> None:
    """Move app users out of the sums that were kept by a user's id alone. This is done once for a store."""
    while True:
        cursor, progress = await store.get_many([USAGE_CURSOR, _CLASSIFIED])
        if not cursor or (progress and progress.value == _ALL):
            return
        page = await store.scan(_INDEX, after=progress.value.decode() if progress else None, limit=_PAGE)
        stored = (_decode_row(record.value) for record in page)
        unclassified = [row for row in stored if row.is_app_user is None]
        added = [row for row in await _classify(store, unclassified) if row.is_app_user]
        removed = [replace(row, is_app_user=None) for row in added]
        reached = page[-1].key.removeprefix("usage/").encode() if len(page) == _PAGE else _ALL
        with suppress(ConflictError):
            await store.commit(
                _fence_change(cursor),
                Put(_CLASSIFIED, reached),
                *(Delete(f"usage/{row.rank}") for row in removed),
                *await _row_changes(store, added, removed),
            )


async def _limit_rows(store: Store, rows: list[UsageRow]) -> tuple[list[UsageRow], list[Change]]:
    """Merge new rows past their user's daily limit into one, and return the changes that count the rest."""
    stored = await store.get_many([f"usage/{row.rank}" for row in rows])
    meters = list({_row_meter(row) for row, record in zip(rows, stored, strict=True) if not record})
    readings = await store.readings(meters) if meters else []
    before = {meter: reading.used for meter, reading in zip(meters, readings, strict=True)}
    added = Counter[str]()
    kept: dict[str, UsageRow] = {}
    for row, record in zip(rows, stored, strict=True):
        target = row
        if not record:
            meter = _row_meter(row)
            if before[meter] + added[meter] < (MAX_MODELS if _is_answered(row) else MAX_UNANSWERED_MODELS):
                added[meter] += 1
            else:
                target = replace(row, model=OTHER_MODELS)
        kept.setdefault(target.rank, replace(target, totals=Totals())).totals.add(row.totals)
    expires_at = time.time() + DAY
    return list(kept.values()), [Settle(meter, 0, count, expires_at) for meter, count in added.items()]


def _is_answered(row: UsageRow) -> bool:
    return bool(row.totals.prompt_tokens or row.totals.completion_tokens)


def _row_meter(row: UsageRow) -> str:
    return f"usage-rows/{row.day}/{digest(row.key_id, row.user, _is_answered(row))}"


def _fence_change(cursor: Record) -> Put:
    """Rewrite the cursor as it is, so that a roll-up which has read the old rows conflicts (fencing)."""
    return Put(USAGE_CURSOR, cursor.value, cursor.version)


async def _row_changes(store: Store, added: list[UsageRow], removed: Sequence[UsageRow] = ()) -> list[Change]:
    """Add rows to the stored ones, and update their months' sums. Guard this with the cursor's version."""
    by_key = {f"usage/{row.rank}": row for row in added}
    stored = await store.get_many(list(by_key))
    changes = await _sum_changes(store, added, removed)
    for (key, row), record in zip(by_key.items(), stored, strict=True):
        if record:
            row.totals.add(_decode_row(record.value).totals)
        indexes = {_INDEX: row.rank} | user_index.index_entry(row.user, row.key_id, key)
        put = Put(key, msgspec.json.encode(row), None, time.time() + RETENTION, indexes)
        changes.append(put)
        if not record:
            changes += shares.usage_charge_changes(store, row.key_id, row.user, put)
    return receipts.net_changes(changes)


async def _sum_changes(store: Store, added: list[UsageRow], removed: Sequence[UsageRow]) -> list[Change]:
    by_group: dict[tuple[str, GroupBy, str | None, str | None], MonthlySum] = {}
    for rows, sign in ((added, 1), (removed, -1)):
        for row in rows:
            for field in get_args(GroupBy):
                user_key_id = row.user_key_id if field == "user" else None
                group = (row.day[:7], field, getattr(row, field), user_key_id)
                by_group.setdefault(group, MonthlySum(*group)).totals.add(row.totals, sign)
    sums = {monthly.key: monthly for monthly in by_group.values()}
    for record in filter(None, await store.get_many(list(sums))):
        sums[record.key].totals.add(_decode_sum(record.value).totals)
    return [monthly.save_change() for monthly in sums.values()]


def _sum_index(month: str, field: GroupBy) -> str:
    return f"usage-sums/{month}/{field}"


def _alias_changes(entries: list[Entry]) -> list[Put]:
    """Keep the alias of each key that these records delete, for as long as its usage is kept."""
    puts = {}
    for entry in entries:
        if b'"key_deleted"' in entry.value:
            with suppress(ValueError):  # It had no alias.
                deleted = msgspec.json.decode(entry.value, type=_KeyDeletedRecord)
                to_alias = (_ALIAS + deleted.key, deleted.alias)
                to_key = (_KEY_OF_ALIAS + digest(deleted.alias), deleted.key)
                for key, value in (to_alias, to_key):
                    erasable = user_index.index_entry(deleted.for_user, deleted.key, key)
                    puts[key] = Put(key, value.encode(), None, time.time() + RETENTION, erasable)
    return list(puts.values())
