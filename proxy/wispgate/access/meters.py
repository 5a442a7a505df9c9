"""The meters that an account's limits are counted on, and what to say when one is full."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from wispgate.core.allowance import NANO, Account
from wispgate.core.errors import GatewayError
from wispgate.core.units import DAY, MINUTE, iso_time
from wispgate.store import Reserve, Settle

_LAPSE = 30 * DAY
_CENT = NANO // 100
_SETTINGS = {"requests": "rpm_limit", "tokens": "tpm_limit", "parallel": "max_parallel_requests"}


class Line(Struct, array_like=True, gc=False):
    """What one call takes from one meter."""

    kind: Literal["spend", "requests", "tokens", "parallel"]
    """A `parallel` meter counts something only while the call lasts."""
    account: Account
    meter: str
    expires_at: float | None
    limit: int | None
    amount: int = 0

    def reserving(self, *, spare: int = 0) -> Reserve:
        limit = None if self.limit is None else max(0, self.limit - spare)
        return Reserve(self.meter, self.amount, limit, self.expires_at)

    def settling(self, used: int) -> Settle:
        return Settle(self.meter, self.amount, used, self.expires_at)


def spend(account: Account, now: float) -> Line:
    end = account.period_end(now)
    expires_at = end + DAY if end else now + _LAPSE if account.lapses else None
    return Line("spend", account, f"spend/{account.name}/{account.since}/{end}", expires_at, account.budget)


def tokens(account: Account, now: float, amount: int) -> Line:
    meter = f"tokens/{account.name}/{int(now // MINUTE)}"
    return Line("tokens", account, meter, now + 2 * MINUTE, account.tokens, amount)


def abandoned(account: Account, now: float, amount: int = 0) -> Line:
    """The part of a budget's reservations that is for calls whose clients have left."""
    return Line("parallel", account, f"abandoned/{account.name}", now + _LAPSE, None, amount)


def rates(account: Account, now: float, *, requests: int, input_tokens: int, calls: int) -> Iterator[Line]:
    if account.requests is not None and requests:
        meter = f"requests/{account.name}/{int(now // MINUTE)}"
        yield Line("requests", account, meter, now + 2 * MINUTE, account.requests, requests)
    if account.tokens is not None:
        yield tokens(account, now, input_tokens)
    if account.parallel is not None and calls:
        yield Line("parallel", account, f"parallel/{account.name}", now + _LAPSE, account.parallel, calls)


def headers(lines: list[Line], totals: list[int], now: float) -> dict[str, str]:
    """OpenAI's rate limit headers, for the account that has least left."""
    found: dict[str, str] = {}
    counted = (
        (max(0, line.limit - total), line.kind, line.limit)
        for line, total in zip(lines, totals, strict=False)
        if line.limit is not None and line.kind in ("requests", "tokens")
    )
    for left, kind, limit in sorted(counted, reverse=True):
        found[f"x-ratelimit-limit-{kind}"] = str(limit)
        found[f"x-ratelimit-remaining-{kind}"] = str(left)
        found[f"x-ratelimit-reset-{kind}"] = f"{until_next_minute(now)}s"
    return found


def until_next_minute(now: float) -> int:
    return int(MINUTE - now % MINUTE) + 1


def rate_refusal(line: Line, total: int, now: float) -> GatewayError:
    limit = f"the {line.account.holder}'s `{_SETTINGS[line.kind]}` of {line.limit}"
    if line.kind == "tokens" and line.limit and line.amount > line.limit:
        # No retry could succeed.
        message = f"This request alone has about {line.amount} tokens, which is more than {limit}."
        return GatewayError(413, "request_too_large", message)
    wait = 1 if line.kind == "parallel" else until_next_minute(now)
    sent = headers([line], [total], now) | {"retry-after": str(wait)}
    return GatewayError(429, "rate_limit_exceeded", f"This would pass {limit}. Wait {wait} s.", headers=sent)


def budget_exceeded(account: Account, left: int, needed: int, advice: str, now: float) -> GatewayError:
    """The 402 for a call that needs more than is left, whether the budget is spent or the call is large."""
    budget = account.budget or 0
    end = account.period_end(now)
    if left <= 0 or left < min(_CENT, budget // 5):
        cause = (
            f"The {account.holder}'s budget is spent: ${_dollars(max(0, left))} is left, and this call needs "
            f"${_dollars(needed)} set aside."
        )
    else:
        cause = (
            f"This call needs ${_dollars(needed)} set aside for the most that it could cost, and the "
            f"{account.holder}'s budget has ${_dollars(left)} left. {advice}"
        )
    if end and needed <= budget:
        remedy = f"The budget starts afresh at {iso_time(end)}."
    else:
        remedy = "It needs a larger `max_budget`."
    return GatewayError(402, "budget_exceeded", f"{cause.rstrip()} {remedy}")


def budget_reserved(account: Account) -> GatewayError:
    message = f"What is left of the {account.holder}'s budget is set aside for calls under way. Wait 1 s."
    return GatewayError(429, "budget_reserved", message, headers={"retry-after": "1"})


def _dollars(amount: int) -> str:
    return f"{amount / NANO:.6f}".rstrip("0").rstrip(".")
