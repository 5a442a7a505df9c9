"""Bounds the usage rows that one user can cause in a day. A wildcard model lets them name any model."""

import time
from collections import Counter

from msgspec.structs import replace

from wispgate.access.usage_rows import Row, Totals
from wispgate.core.ids import digest
from wispgate.core.units import DAY
from wispgate.store import Change, Settle, Store

OTHER_MODELS = "(other models)"

MAX_MODELS = 200
MAX_UNANSWERED_MODELS = 10
"""For a name under which no tokens were used, as when the provider knows no such model."""


async def bounded(store: Store, rows: list[Row]) -> tuple[list[Row], list[Change]]:
    """Merge new rows past their user's daily limit into one, and return the changes that count the rest."""
    stored = await store.get_many([f"usage/{row.rank}" for row in rows])
    meters = list({_meter(row) for row, record in zip(rows, stored, strict=True) if not record})
    readings = await store.readings(meters) if meters else []
    before = {meter: reading.used for meter, reading in zip(meters, readings, strict=True)}
    added = Counter[str]()
    kept: dict[str, Row] = {}
    for row, record in zip(rows, stored, strict=True):
        place = row
        if not record:
            meter = _meter(row)
            if before[meter] + added[meter] < _limit(row):
                added[meter] += 1
            else:
                place = replace(row, model=OTHER_MODELS)
        kept.setdefault(place.rank, replace(place, totals=Totals())).totals.add(row.totals)
    expires_at = time.time() + DAY
    return list(kept.values()), [Settle(meter, 0, count, expires_at) for meter, count in added.items()]


def _limit(row: Row) -> int:
    return MAX_MODELS if _is_answered(row) else MAX_UNANSWERED_MODELS


def _is_answered(row: Row) -> bool:
    return bool(row.totals.prompt_tokens or row.totals.completion_tokens)


def _meter(row: Row) -> str:
    return f"usage-rows/{row.day}/{digest(row.key_id, row.user, _is_answered(row))}"
