"""Budgets and rate limits, as people write them and as the ledger counts against them."""

from msgspec import Struct, field

from wispgate.core.units import DAY, parse_duration

NANO = 10**9
"""Money is counted in billionths of a dollar, so that sums are exact."""

_MAX_DOLLARS = 9_000_000


class UsageLimits(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """A budget and rate limits, in LiteLLM's names. `make docs` copies the fields' docstrings."""

    max_budget: float | None = None
    """Spend in USD. A call is refused with 402 once it is spent, and with 429 while the rest is only
    reserved."""
    budget_duration: str | None = None
    """How often the budget starts afresh, counted from the key's creation (an issuer's, from 1970).
    Changing a key's begins a new period and keeps its spend; its users start afresh. Default: never."""
    rpm_limit: int | None = None
    """Chat requests in each minute of the clock. A run's rounds are one request."""
    tpm_limit: int | None = None
    """Tokens in each minute of the clock. Input is estimated beforehand and output counted afterwards,
    so the last call can overshoot."""
    max_parallel_requests: int | None = None
    """Model calls under way."""

    def __post_init__(self) -> None:
        if not 0 <= (self.max_budget or 0) <= _MAX_DOLLARS:
            raise ValueError(f"`max_budget` must be from 0 to {_MAX_DOLLARS} USD")
        if self.budget_duration is not None and not 1 <= parse_duration(self.budget_duration) <= 36500 * DAY:
            raise ValueError("`budget_duration` must be from a second to 100 years")
        for name in ("rpm_limit", "tpm_limit", "max_parallel_requests"):
            if not 0 <= (getattr(self, name) or 0) < 2**48:
                raise ValueError(f"`{name}` must be a whole number, zero or more")

    def to_account(self, name: str, level: str, since: float = 0) -> "Account":
        return Account(
            name,
            level,
            budget=None if self.max_budget is None else round(self.max_budget * NANO),
            period=parse_duration(self.budget_duration) if self.budget_duration else None,
            since=since,
            requests=self.rpm_limit,
            tokens=self.tpm_limit,
            parallel=self.max_parallel_requests,
        )


NO_LIMITS = UsageLimits()


class Account(Struct, frozen=True, omit_defaults=True):
    """One key's, user's or token's limits, under the name that its meters have."""

    name: str
    level: str = field(name="holder")
    """Whose it is, in the word that a refusal uses: "key", "user" and so on."""
    budget: int | None = None
    period: float | None = None
    since: float = 0
    """When its first period began."""
    requests: int | None = None
    tokens: int | None = None
    parallel: int | None = None
    expires_when_idle: bool = field(default=False, name="lapses")
    """Whether it may be forgotten once nothing can use it any more."""

    def period_end(self, now: float) -> float | None:
        return self.period and self.since + (max(0, now - self.since) // self.period + 1) * self.period
