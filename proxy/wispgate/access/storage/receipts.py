"""Receipts: how much of the store a record takes, whose meters count it, and when it is due to go.

A receipt is written and deleted in the same commit as its record and its meters' change, so a meter is always
the sum of its receipts. The store never expires one: the retention sweep releases those that are due.
"""

import asyncio
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate.store import (
    Change,
    Check,
    ConflictError,
    Delete,
    OverLimitError,
    Put,
    Record,
    Reserve,
    Settle,
    Store,
    StoreDownError,
)

METER_PREFIX = "stored/"

_PREFIX = "receipt/"
_BY_EXPIRY = "receipts"
_LONG_AGO = 1.0


class Receipt(Struct, frozen=True, omit_defaults=True):
    key: str
    """The key of the record that it is for."""
    meters: tuple[str, ...] = ()
    size: int = 0
    expires_at: float | None = None
    """A fixed end, whatever the config says later."""
    kind: str = ""
    """Names the retention setting that applies, if one does."""
    since: float = 0
    """The moment from which that retention counts."""
    needed_until: float = 0
    """No retention removes the record before this."""
    version: int | None = 0
    """Guards the receipt's replacement. 0 for a new one; None if something else guards the commit."""

    def save_change(self) -> Put:
        indexes = {}
        if self.expires_at is not None:
            indexes[_BY_EXPIRY] = _rank(self.expires_at)
        if self.kind:
            indexes[_age_index(self.kind)] = _rank(self.since)
        ranks = {index: f"{rank} {self.key}" for index, rank in indexes.items()}
        value = msgspec.json.encode(replace(self, key="", version=0))
        return Put(_PREFIX + self.key, value, self.version, None, ranks)

    def charge_changes(self, replaced: "Receipt | None") -> list[Change]:
        """Return the changes that write it in place of an earlier one. Pass them through `net_changes`."""
        saved = replace(self, version=replaced.version) if replaced else self
        reserves = [Reserve(meter, self.size) for meter in self.meters]
        return [saved.save_change(), *reserves, *(replaced._refund_changes() if replaced else ())]

    def release_changes(self) -> list[Change]:
        """Return the changes that delete it. Pass them through `net_changes`."""
        return [Delete(_PREFIX + self.key, self.version), *self._refund_changes()]

    def _refund_changes(self) -> list[Change]:
        return [Settle(meter, self.size, 0) for meter in self.meters]


_decode = msgspec.json.Decoder(Receipt).decode


async def find(store: Store, keys: Sequence[str]) -> list[Receipt | None]:
    """Return the receipt of each of these records."""
    records = await store.get_many([_PREFIX + key for key in keys])
    return [_decode_receipt(record) if record else None for record in records]


async def expired(store: Store, now: float, limit: int) -> list[Receipt]:
    return list(map(_decode_receipt, await store.scan(_BY_EXPIRY, before=_rank(now), limit=limit)))


async def older_than(store: Store, kind: str, moment: float, limit: int) -> list[Receipt]:
    return list(map(_decode_receipt, await store.scan(_age_index(kind), before=_rank(moment), limit=limit)))


def without_receipts(changes: Sequence[Change]) -> list[Change]:
    """Leave out the receipts among the changes, and the records that those are for."""
    keys = {change.key for change in changes if type(change) is Put and change.key.startswith(_PREFIX)}
    keys |= {key.removeprefix(_PREFIX) for key in keys}
    return [change for change in changes if not (type(change) is Put and change.key in keys)]


def net_changes(changes: Iterable[Change], limits: Mapping[str, int] | None = None) -> list[Change]:
    """Merge the changes to each storage meter into one, placed last. Only growth is held to `limits`."""
    merged: list[Change] = []
    growth = Counter[str]()
    for change in changes:
        if type(change) is Reserve and change.meter.startswith(METER_PREFIX):
            growth[change.meter] += change.amount
        elif type(change) is Settle and change.meter.startswith(METER_PREFIX):
            growth[change.meter] -= change.reserved
        else:
            merged.append(change)
    for meter, amount in growth.items():
        if amount > 0:
            merged.append(Reserve(meter, amount, (limits or {}).get(meter)))
        elif amount < 0:
            merged.append(Settle(meter, -amount, 0))
    return merged


async def delete(store: Store, *changes: Change, durable: bool = False) -> None:
    """Commit the changes, and release the receipt of each record that they delete."""
    keys = [change.key for change in changes if type(change) is Delete]
    while True:
        releases: list[Change] = []
        for key, receipt in zip(keys, await find(store, keys), strict=True):
            releases += receipt.release_changes() if receipt else [Check(_PREFIX + key, 0)]
        try:
            return await release(store, [*changes, *releases], durable=durable)
        except ConflictError as conflict:
            if not conflict.key.startswith(_PREFIX):
                raise


async def release(store: Store, changes: Sequence[Change], *, durable: bool = False) -> None:
    """Commit changes that release receipts, then remove the meters that are left at zero."""
    merged = net_changes(changes)
    totals = await store.commit(*merged, durable=durable)
    emptied = [
        change.meter
        for change, total in zip(merged, totals, strict=True)
        if type(change) is Settle and change.meter.startswith(METER_PREFIX) and not total
    ]
    await asyncio.gather(*(_remove_if_zero(store, meter) for meter in emptied))


async def _remove_if_zero(store: Store, meter: str) -> None:
    with suppress(OverLimitError, StoreDownError):
        await store.commit(Reserve(meter, 0, limit=0, expires_at=_LONG_AGO))


def _decode_receipt(record: Record) -> Receipt:
    return replace(_decode(record.value), key=record.key.removeprefix(_PREFIX), version=record.version)


def _age_index(kind: str) -> str:
    return f"receipts/{kind}"


def _rank(moment: float) -> str:
    return f"{max(moment, 0):015.2f}"
