"""Names the meters that an account's limits are counted on, and builds the errors for a full one."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from wispgate.core.errors import GatewayError
from wispgate.core.units import DAY, MINUTE, iso_time
from wispgate.core.usage_limits import NANO, Account
from wispgate.store import Reserve, Settle

_IDLE_EXPIRY = 30 * DAY
_CENT = NANO // 100
_SETTINGS = {"requests": "rpm_limit", "tokens": "tpm_limit", "parallel": "max_parallel_requests"}


class RateLimitError(GatewayError):
    """A 429 for a limit that will lift in `retry_after` seconds."""

    grace = 0.0
    """Seconds for which the ledger polls before it refuses, even for a call that has no time to wait."""

    def __init__(self, code: str, cause: str, retry_after: int, headers: dict[str, str]) -> None:
        message = f"{cause} Wait {retry_after} s."
        super().__init__(429, code, message, headers=headers | {"retry-after": str(retry_after)})
        self.retry_after = retry_after


class MomentaryLimitError(RateLimitError):
    """A limit that may lift at any moment: when a call ends, or as the minute does."""

    grace = 0.25  # A new request can overtake the closing of the connection before it.

    def __init__(self, code: str, cause: str, headers: dict[str, str]) -> None:
        super().__init__(code, cause, 1, headers)


class BudgetReservedError(MomentaryLimitError):
    """A call would fit its budget, but for the reservations of other calls."""

    def __init__(self, account: Account) -> None:
        cause = f"What is left of the {account.level}'s budget is set aside for calls under way."
        super().__init__("budget_reserved", cause, {})


class HeldByAbandonedCallsError(BudgetReservedError):
    """A call would fit its budget, but for the reservations of calls whose clients have left."""

    grace = 45.0  # Less than the minute after which clients and proxies give up on a silent request.


class MeterCharge(Struct, array_like=True, gc=False):
    """What one call takes from one meter."""

    kind: Literal["spend", "requests", "tokens", "parallel"]
    """A `parallel` meter counts something only while the call lasts."""
    account: Account
    meter: str
    expires_at: float | None
    limit: int | None
    amount: int = 0

    def reserve_change(self, *, headroom: int = 0) -> Reserve:
        limit = None if self.limit is None else max(0, self.limit - headroom)
        return Reserve(self.meter, self.amount, limit, self.expires_at)

    def settle_change(self, used: int) -> Settle:
        return Settle(self.meter, self.amount, used, self.expires_at)


def spend(account: Account, now: float, amount: int = 0) -> MeterCharge:
    end = account.period_end(now)
    expires_at = end + DAY if end else now + _IDLE_EXPIRY if account.expires_when_idle else None
    meter = f"spend/{account.name}/{account.since}/{end}"
    return MeterCharge("spend", account, meter, expires_at, account.budget, amount)


def tokens(account: Account, now: float, amount: int) -> MeterCharge:
    meter = f"tokens/{account.name}/{int(now // MINUTE)}"
    return MeterCharge("tokens", account, meter, now + 2 * MINUTE, account.tokens, amount)


def abandoned(account: Account, now: float, amount: int = 0) -> MeterCharge:
    """Count the part of a budget's reservations that is for calls whose clients have left."""
    return MeterCharge("parallel", account, f"abandoned/{account.name}", now + _IDLE_EXPIRY, None, amount)


def rates(
    account: Account, now: float, *, requests: int, input_tokens: int, calls: int
) -> Iterator[MeterCharge]:
    if account.requests is not None and requests:
        meter = f"requests/{account.name}/{int(now // MINUTE)}"
        yield MeterCharge("requests", account, meter, now + 2 * MINUTE, account.requests, requests)
    if account.tokens is not None:
        yield tokens(account, now, input_tokens)
    if account.parallel is not None and calls:
        yield MeterCharge(
            "parallel", account, f"parallel/{account.name}", now + _IDLE_EXPIRY, account.parallel, calls
        )


def limit_headers(charges: list[MeterCharge], totals: list[int], now: float) -> dict[str, str]:
    """Return OpenAI's rate limit headers, for the account that has least left."""
    headers: dict[str, str] = {}
    counted = (
        (max(0, charge.limit - total), charge.kind, charge.limit)
        for charge, total in zip(charges, totals, strict=False)
        if charge.limit is not None and charge.kind in ("requests", "tokens")
    )
    for left, kind, limit in sorted(counted, reverse=True):
        headers[f"x-ratelimit-limit-{kind}"] = str(limit)
        headers[f"x-ratelimit-remaining-{kind}"] = str(left)
        headers[f"x-ratelimit-reset-{kind}"] = f"{seconds_to_next_minute(now)}s"
    return headers


def seconds_to_next_minute(now: float) -> int:
    return int(MINUTE - now % MINUTE) + 1


def rate_limit_error(charge: MeterCharge, total: int, now: float) -> GatewayError:
    limit = f"the {charge.account.level}'s `{_SETTINGS[charge.kind]}` of {charge.limit}"
    if charge.kind == "tokens" and charge.limit and charge.amount > charge.limit:
        # No retry could succeed.
        message = f"This request alone has about {charge.amount} tokens, which is more than {limit}."
        return GatewayError(413, "request_too_large", message)
    cause = f"This would pass {limit}."
    headers = limit_headers([charge], [total], now)
    wait = seconds_to_next_minute(now)
    if charge.kind == "parallel" or wait == 1:
        return MomentaryLimitError("rate_limit_exceeded", cause, headers)
    return RateLimitError("rate_limit_exceeded", cause, wait, headers)


def budget_exceeded_error(account: Account, left: int, needed: int, advice: str, now: float) -> GatewayError:
    """Build the 402 for a call that needs more than is left: the budget is spent, or the call is large."""
    budget = account.budget or 0
    end = account.period_end(now)
    if left <= 0 or left < min(_CENT, budget // 5):
        cause = (
            f"The {account.level}'s budget is spent: ${_dollars(max(0, left))} is left, and this call needs "
            f"${_dollars(needed)} set aside."
        )
    else:
        cause = (
            f"This call needs ${_dollars(needed)} set aside for the most that it could cost, and the "
            f"{account.level}'s budget has ${_dollars(left)} left. {advice}"
        )
    if end and needed <= budget:
        remedy = f"The budget starts afresh at {iso_time(end)}."
    else:
        remedy = "It needs a larger `max_budget`."
    return GatewayError(402, "budget_exceeded", f"{cause.rstrip()} {remedy}")


def _dollars(amount: int) -> str:
    return f"{amount / NANO:.6f}".rstrip("0").rstrip(".")
