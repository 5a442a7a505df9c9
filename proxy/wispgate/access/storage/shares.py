"""Limits how much of the store one user, or one key, can take at any time (storage quotas)."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache

import structlog
from msgspec import Struct
from msgspec.structs import replace

from wispgate.access.storage import receipts
from wispgate.access.storage.receipts import METER_PREFIX, Receipt
from wispgate.config import LimitsConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.units import DAY, GIB, HOUR
from wispgate.store import Change, OverLimitError, Put, Reserve, Store

USAGE_KIND = "usage"
VISITORS_USAGE_SECONDS = 30 * DAY
"""How long an anonymous visitor's usage stays apart from that of the key's other visitors."""

_VISITOR = re.compile(r"anon_[0-9a-f]{24}")
_ASSUMED_CAPACITY = GIB
_USERS_IN_A_STORE = 10
_KEYS_IN_A_STORE = 2
_VISITORS_IN_A_KEY = 5
_WARN_FROM = 0.7

log = structlog.get_logger()


class FillLimit(float, Enum):
    """How full a share may get by each kind of write. Each kind leaves room for those below it."""

    SAVED = 0.8
    """Files, values and plans. They never expire, and it takes a run to delete them."""
    NEW_RUN = 0.9
    RUN_STEP = 0.97
    TOKEN = 1.0
    """Without a token, a user can't read, decide or delete."""


class Share(Struct, frozen=True):
    """One quota: its meter, its size in bytes, and the words in which a refusal names it."""

    meter: str
    size: int
    holder: str
    setting: str
    key_id: str


class ShareFullError(GatewayError):
    def __init__(self, share: Share, used: int, needed: int, fill: FillLimit) -> None:
        limit = f"{share.holder}'s share of the store, {share.size} bytes ({share.setting})"
        if needed > share.size * fill:
            message = f"This needs {needed} bytes, which is too much for the {limit}."
            super().__init__(413, "request_too_large", message)
        else:
            message = (
                f"The {limit}, has no room for this: {used} are in use. "
                "Space comes back as runs expire or things are deleted, or the operator can raise the limit."
            )
            super().__init__(429, "storage_limit", message, headers={"x-should-retry": "false"})


@dataclass(frozen=True, slots=True)
class Shares:
    """Charges callers for the records that they write, and refuses writes past their quotas."""

    store: Store
    limits: LimitsConfig

    async def for_caller(self, caller: Caller) -> list[Share]:
        """Return the shares that the caller's writes count against, the smallest first."""
        limits = self.limits
        capacity = await self.store.capacity() or _ASSUMED_CAPACITY
        own, *others = meters_for(caller)
        key_id = caller.key_id
        if others:
            size = limits.public_key_storage or capacity // _USERS_IN_A_STORE
            setting = "limits.public_key_storage"
            visitor = Share(own, size // _VISITORS_IN_A_KEY, "visitor", f"a fifth of {setting}", key_id)
            return [visitor, Share(others[0], size, "public key", setting, key_id)]
        if caller.user_id is None:
            size = limits.key_storage or capacity // _KEYS_IN_A_STORE
            return [Share(own, size, "key", "limits.key_storage", key_id)]
        size = limits.user_storage or capacity // _USERS_IN_A_STORE
        return [Share(own, size, "user", "limits.user_storage", key_id)]

    async def charge_changes(self, caller: Caller, put: Put, *beside: Put, kind: str = "") -> list[Change]:
        """Return the changes that write a record, and any that go with it, and charge the caller for them."""
        receipt = Receipt(put.key, expires_at=put.expires_at, kind=kind, since=time.time())
        [earlier] = await receipts.find(self.store, [put.key])
        receipt = complete_receipt(self.store, receipt, caller, put, *beside)
        return [put, *beside, *receipt.charge_changes(earlier)]

    async def commit(
        self, caller: Caller, fill: FillLimit | None, *changes: Change, durable: bool = False
    ) -> list[int]:
        """Commit changes that include charges. Without `fill`, they are counted but never refused."""
        results, _ = await commit(self.store, await self.for_caller(caller), fill, changes, durable=durable)
        return results


def meters_for(caller: Caller) -> tuple[str, ...]:
    """Name the caller's own meter and, for an anonymous visitor, their public key's."""
    own = METER_PREFIX + caller.payer
    return (own, public_key_meter(caller.key_id)) if caller.token and caller.token.visitor else (own,)


def public_key_meter(key_id: str) -> str:
    return f"{METER_PREFIX}public/{key_id}"


def usage_charge_changes(store: Store, key_id: str, user_id: str | None, row: Put) -> list[Change]:
    """Charge a public key for a visitor's new row of usage, since anyone can be any number of visitors."""
    if not _VISITOR.fullmatch(user_id or ""):
        return []
    receipt = Receipt(row.key, (public_key_meter(key_id),), kind=USAGE_KIND, since=time.time(), version=None)
    # The row twice, to stand for the visitor's monthly sum and budget meter too.
    return replace(receipt, size=store.footprint([row, row, receipt.save_change()])).charge_changes(None)


def complete_receipt(store: Store, receipt: Receipt, caller: Caller, *puts: Put) -> Receipt:
    """Fill in the receipt's meters, and the size of these records with the receipt itself."""
    receipt = replace(receipt, meters=meters_for(caller))
    return replace(receipt, size=store.footprint([*puts, receipt.save_change()]))


async def commit(
    store: Store, shares: Sequence[Share], fill: FillLimit | None, changes: Sequence[Change], *, durable: bool
) -> tuple[list[int], ShareFullError | None]:
    """Commit changes that include charges, or raise `ShareFullError`.

    Returns the store's results, which are in order as far as the first charge, and the error for further
    writes if this one has filled a share.
    """
    by_meter = {share.meter: share for share in shares}
    limits = {share.meter: int(share.size * fill) for share in shares} if fill else None
    merged = receipts.net_changes(changes, limits)
    try:
        results = await store.commit(*merged, durable=durable)
    except OverLimitError as over:
        if not (fill and over.meter in by_meter):
            raise
        [needed] = (
            change.amount for change in merged if type(change) is Reserve and change.meter == over.meter
        )
        raise ShareFullError(by_meter[over.meter], over.reading.reserved, needed, fill) from None
    full = None
    for change, used in zip(merged, results, strict=True):
        if type(change) is Reserve and (share := by_meter.get(change.meter)):
            if used > share.size * _WARN_FROM:
                _warn_hourly(share.key_id, share.holder, share.setting, int(time.time() // HOUR))
            if used > share.size * FillLimit.RUN_STEP:
                full = ShareFullError(share, used, 1, FillLimit.RUN_STEP)
    return results, full


@lru_cache(maxsize=1024)
def _warn_hourly(key_id: str, holder: str, setting: str, hour: int) -> None:
    past = f"{_WARN_FROM:.0%}"
    log.warning("storage_share_filling", key_id=key_id, holder=holder, limit=setting, past=past)
