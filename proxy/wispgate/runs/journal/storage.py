"""Charges a run's journal, and all that is committed with it, to its user's share of the store.

A running run is charged a little ahead, so most of its commits move no meter and many runs at once can't
overshoot the share together. When it waits or ends, the charge drops to what it really takes.
"""

import time
from collections.abc import Sequence

from msgspec import Struct

from wispgate.access.storage import receipts, shares
from wispgate.access.storage.receipts import Receipt
from wispgate.access.storage.shares import FillLimit, Share, ShareFullError, Shares
from wispgate.config import LimitsConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.units import DAY, KIB
from wispgate.runs.journal.reader import index_entries, journal_key, record_key
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.store import Append, Change, Put, Reserve, Settle, Store

KIND = "run"

_PREPAID_BYTES = 64 * KIB
_FIXED_COST = 3500
"""Measured on Redis: the run's log itself, its receipt, and its own index of audit records."""
_RESULT_RECORDS = 8 * KIB
"""For the audit record and the framing of one call's result."""
_SMALL_DECISION = 128 * KIB
_DELETING_TOOLS = ("delete_file", "kv_delete", "delete_plan")


class Bill(Struct, frozen=True):
    """What a run will take after one commit, and how full that commit may make its shares."""

    used: int
    charged: int
    fill: FillLimit | None
    """None for a commit that is never refused, such as one that records an outcome."""


class RunAccount:
    """Tracks what one run takes of the store, and commits its changes within its shares."""

    def __init__(self, store: Store, charged: int) -> None:
        self._store = store
        self._limits: LimitsConfig | None = None
        self.charged = charged
        self._used = charged
        self._shares: list[Share] = []
        self._full: ShareFullError | None = None

    def require_room(self) -> None:
        """Refuse more model output once a commit has filled a share."""
        if self._full:
            raise self._full

    async def bill(
        self, run: Run, limits: LimitsConfig, entry: bytes, also: Sequence[Change], last: ev.Event | None
    ) -> Bill:
        """Work out the bill for committing this entry of the log and the changes in `also`."""
        if limits is not self._limits:
            self._shares = await Shares(self._store, limits).for_caller(run.initial_request.caller)
            self._limits = limits
        # A guarded `Put` of a record that exists, such as an approval's, replaces what was counted before.
        charged_here = receipts.without_receipts(also)
        added = [change for change in charged_here if not (type(change) is Put and change.if_version)]
        if entry:
            added.append(Append(journal_key(run.id), entry))
        if not self._used:
            added.append(Put(record_key(run.id), b"", None, 0, index_entries(run, "completed")))
        used = (self._used or _FIXED_COST) + self._store.footprint(added)
        if isinstance(last, ev.RunEnded | ev.RunSuspended):
            return Bill(used, used, None)
        needed = used
        if isinstance(last, ev.CallStarted):
            running = 1 + sum(call.state == "started" for call in run.open_calls)
            needed += running * (limits.tool_result_chars + _RESULT_RECORDS)
        charged = self.charged
        if needed > charged:
            charged = needed + min(_PREPAID_BYTES, self._shares[0].size // 100)
        return Bill(used, charged, _fill_limit(run, last, also, used - self._used))

    async def require_payable(self, bill: Bill, also: Sequence[Change]) -> None:
        """Raise what `commit` would raise now for this bill and the charges in `also`, and change nothing."""
        if not bill.fill:
            return
        meters = [share.meter for share in self._shares]
        growth = [Reserve(meter, bill.charged - self.charged) for meter in meters]
        net = receipts.net_changes([*also, *growth])
        needs = {change.meter: change.amount for change in net if type(change) is Reserve}
        for share, reading in zip(self._shares, await self._store.readings(meters), strict=True):
            needed = needs.get(share.meter, 0)
            if needed and reading.reserved + needed > share.size * bill.fill:
                raise ShareFullError(share, reading.reserved, needed, bill.fill)

    def charge_changes(self, run: Run, bill: Bill, since: float, expires_at: float) -> list[Change]:
        """Return the changes that update the run's receipt. The run's own fence guards them."""
        key = record_key(run.id)
        meters = tuple(share.meter for share in self._shares)
        earlier = Receipt(key, meters, self.charged, version=None)
        return Receipt(key, meters, bill.charged, expires_at, kind=KIND, since=since).charge_changes(earlier)

    async def commit(self, bill: Bill, changes: Sequence[Change], *, durable: bool) -> int:
        """Commit the changes within the bill's limit, and return the result of the first."""
        results, full = await shares.commit(self._store, self._shares, bill.fill, changes, durable=durable)
        if bill.charged != self.charged:
            self._full = full
        self._used = bill.used
        self.charged = bill.charged
        return results[0]


def _fill_limit(run: Run, last: ev.Event | None, also: Sequence[Change], growth: int) -> FillLimit | None:
    """Return how full a commit may make its shares. One that records work already done is never refused."""
    match last:
        case ev.RequestReceived() if last is run.initial_request:
            makes_room = last.call and last.call.name in _DELETING_TOOLS
            return FillLimit.RUN_STEP if makes_room else FillLimit.NEW_RUN
        case ev.RequestReceived():
            is_decision = run.awaits_client_results and any(call.approval_id for call in run.open_calls)
            charges = (change.amount for change in receipts.net_changes(also) if type(change) is Reserve)
            is_exempt = is_decision and growth + max(charges, default=0) < _SMALL_DECISION
            return None if is_exempt else FillLimit.RUN_STEP
        case ev.RunResumed() if last.caller:  # A repeated request.
            return FillLimit.RUN_STEP
        case ev.ApprovalRequested():
            return FillLimit.RUN_STEP
        case ev.CallStarted():
            call = run.calls[last.call_id]
            return None if call.approval_id or call.suspended else FillLimit.RUN_STEP
    return None


def require_run_fits(size: int, limits: LimitsConfig) -> None:
    if size > limits.run_bytes:
        message = (
            f"With this request, the run would store more than {limits.run_bytes} bytes (limits.run_bytes)."
        )
        raise GatewayError(413, "run_too_large", message)


def daily_count_changes(
    store: Store, limits: LimitsConfig, caller: Caller, changes: Sequence[Change]
) -> list[Change]:
    """Return the change that counts these towards `limits.user_bytes_per_day`, if that is set."""
    if limits.user_bytes_per_day is None:
        return []
    return [Settle(_daily_meter(caller), 0, store.footprint(changes), time.time() + DAY)]


async def require_room(store: Store, limits: LimitsConfig, caller: Caller) -> None:
    """Refuse new work if the store is nearly full, or the caller has stored enough for today."""
    if not await store.has_room():
        message = (
            "The gateway's store is nearly full, so no new run can start. Its operator should free space."
        )
        raise GatewayError(503, "store_full", message)
    limit = limits.user_bytes_per_day
    if limit is None:
        return
    [stored] = await store.readings([_daily_meter(caller)])
    if stored.used >= limit:
        message = f"This user's runs have stored {limit} bytes today (limits.user_bytes_per_day)."
        headers = {"retry-after": str(int(DAY - time.time() % DAY) + 1)}
        raise GatewayError(429, "storage_limit", message, headers=headers)


def _daily_meter(caller: Caller) -> str:
    return f"bytes/{int(time.time() // DAY)}/{caller.payer}"
