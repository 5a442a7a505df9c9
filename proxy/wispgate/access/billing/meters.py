"""Lists a caller's accounts, names their limits' meters, and builds the errors for a full one."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest
from wispgate.core.units import DAY, MINUTE, iso_time
from wispgate.core.usage_limits import NANO, NO_LIMITS, Account, UsageLimits
from wispgate.store import Reserve, Settle

_IDLE_EXPIRY = 30 * DAY
_CENT = NANO // 100
_SETTINGS = {"requests": "rpm_limit", "tokens": "tpm_limit", "parallel": "max_parallel_requests"}
# The grace of a limit that may lift at any moment. A new request can overtake the closing of the one before.
_MOMENTARY_GRACE = 0.25
# Less than the minute after which clients and proxies give up on a silent request.
_ABANDONED_GRACE = 45.0


def with_accounts(caller: Caller, total: Account, per_user: UsageLimits, since: float = 0) -> Caller:
    """Give the caller an account at each level: its key's or issuer's `total`, its user's and its token's.

    The widest comes first, and a refusal names the first that is full. Users' periods count from `since`.
    """
    accounts = [total]
    token = caller.token
    if caller.kind in ("token", "jwt") and per_user != NO_LIMITS:
        name = caller.payer if token else digest(caller.key_id, caller.user_id)
        accounts.append(per_user.to_account(name, "user", since))
    if token and token.max_budget is not None:
        own = UsageLimits(max_budget=token.max_budget).to_account(token.id, "token")
        accounts.append(replace(own, expires_when_idle=True))
    return replace(caller, accounts=tuple(accounts))


class RateLimitError(GatewayError):
    """A 429 for a limit that will lift in `retry_after` seconds."""

    def __init__(
        self, code: str, cause: str, retry_after: int, headers: dict[str, str], grace: float
    ) -> None:
        message = f"{cause} Wait {retry_after} s."
        super().__init__(429, code, message, headers=headers | {"retry-after": str(retry_after)})
        self.retry_after = retry_after
        self.grace = grace
        """Seconds for which the ledger polls before it refuses, even for a call that has no time to wait."""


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
        meter = f"parallel/{account.name}"
        yield MeterCharge("parallel", account, meter, now + _IDLE_EXPIRY, account.parallel, calls)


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
    headers = limit_headers([charge], [total], now)
    wait = 1 if charge.kind == "parallel" else seconds_to_next_minute(now)
    grace = _MOMENTARY_GRACE if wait == 1 else 0
    return RateLimitError("rate_limit_exceeded", f"This would pass {limit}.", wait, headers, grace)


def budget_reserved_error(account: Account, *, by_abandoned_calls: bool) -> RateLimitError:
    """Build the 429 for a call that would fit its budget, but for the reservations of other calls."""
    cause = f"What is left of the {account.level}'s budget is set aside for calls under way."
    grace = _ABANDONED_GRACE if by_abandoned_calls else _MOMENTARY_GRACE
    return RateLimitError("budget_reserved", cause, 1, {}, grace)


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
    remedy = "It needs a larger `max_budget`."
    if end and needed <= budget:
        remedy = f"The budget starts afresh at {iso_time(end)}."
    return GatewayError(402, "budget_exceeded", f"{cause.rstrip()} {remedy}")


def _dollars(amount: int) -> str:
    return f"{amount / NANO:.6f}".rstrip("0").rstrip(".")
