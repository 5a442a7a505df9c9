"""What usage is kept as: a row for each day, key, user and model, and each month's sums by one of them."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from wispgate.core.ids import digest
from wispgate.core.units import DAY
from wispgate.store import Change, Delete, Put, Store

KEPT = 400 * DAY

Field = Literal["day", "key_id", "user", "model"]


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


class Row(Struct):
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
        return f"{self.day} {digest(self.key_id, self.user, self.model, *_given(self.user_key_id))}"


class Sum(Struct):
    month: str
    field: Field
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
        return digest(self.value, *_given(self.user_key_id))

    def saving(self) -> Change:
        if self.totals.calls <= 0:
            return Delete(self.key)
        # It goes before any of its rows does, since erasure finds a user's sums through those.
        expires_at = datetime.fromisoformat(f"{self.month}-01").replace(tzinfo=UTC).timestamp() + KEPT
        places = {_index(self.month, self.field): self.rank}
        return Put(self.key, msgspec.json.encode(self), None, expires_at, places)


_decode_sum = msgspec.json.Decoder(Sum).decode


async def dearest(store: Store, month: str, field: Field, after: str | None, limit: int) -> list[Sum]:
    found = await store.scan(_index(month, field), before=after, limit=limit, reverse=True)
    return [_decode_sum(record.value) for record in found]


async def summing(store: Store, added: list[Row], removed: Sequence[Row]) -> list[Change]:
    by_place: dict[tuple[str, Field, str | None, str | None], Sum] = {}
    for rows, times in ((added, 1), (removed, -1)):
        for row in rows:
            for field in get_args(Field):
                place = (
                    row.day[:7],
                    field,
                    getattr(row, field),
                    row.user_key_id if field == "user" else None,
                )
                (by_place.get(place) or by_place.setdefault(place, Sum(*place))).totals.add(row.totals, times)
    sums = {each.key: each for each in by_place.values()}
    for record in filter(None, await store.get_many(list(sums))):
        sums[record.key].totals.add(_decode_sum(record.value).totals)
    return [each.saving() for each in sums.values()]


def _given(key_id: str | None) -> tuple[str, ...]:
    return (key_id,) if key_id else ()


def _index(month: str, field: Field) -> str:
    return f"usage-sums/{month}/{field}"
