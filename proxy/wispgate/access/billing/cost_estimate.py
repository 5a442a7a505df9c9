"""Holds a model call's worst-case cost, and lowers its output cap until a budget can hold it."""

from typing import Any

from msgspec import Struct

from wispgate.access.billing.rates import PICOS_PER_NANO, Charge, PriceTable
from wispgate.core.usage import Usage

_SHORT_REPLY = 256
MIN_CAP = 16
"""Below this, no reply is of use."""


class CostCeiling(Struct, frozen=True, gc=False):
    """The most that a call can cost, in trillionths of a dollar."""

    fixed: int
    """For all that the output cap doesn't limit: the input, fees, and any output outside the cap."""
    per_token: int
    """For each token of the cap, over all choices."""


class CostEstimate(Struct, frozen=True, kw_only=True):
    """A model call's likely and worst-case usage, which is what the ledger sets aside."""

    model: str
    run_id: str | None
    is_request: bool
    """False for a run's calls and for retries, whose request has been counted."""
    price_table: PriceTable | None
    ceiling: CostCeiling | None
    """The most that it can cost. Always set under a budget."""
    likely_input: int
    max_input: int
    choices: int
    cap: int | None
    """The limit on each choice's output. Always set under a budget."""
    is_client_cap: bool
    """Whether the client chose the cap, so that it would rather wait than have it lowered."""
    uncapped: int = 0
    """The output that the model may write beyond its cap."""
    has_media: bool = False
    """Whether the request has images, audio or files, whose tokens its size doesn't show."""
    min_cap: int = MIN_CAP
    """The lowest cap of use. The call is refused rather than given less."""
    thinking_room: int = 0
    """A cap that the call should get if the budget holds it, even if that keeps other calls waiting."""
    advice: str = ""
    """For a request that is too costly: what makes it so, as a sentence."""
    at_standard_rate: "CostEstimate | None" = None
    """The same call with the higher rates ruled out, for a budget that can't hold the whole cap."""
    added_fields: dict[str, Any] = {}
    """The fields that the request must have for `ceiling` to be true."""

    def worst_usage(self, cap: int | None) -> Usage:
        """Return the most that the call can use or, without a cap, only its likely input."""
        if cap is None:
            return Usage(self.likely_input, estimated=True)
        return Usage(self.max_input, cap * self.choices + self.uncapped, estimated=True)

    def worst_cost(self, cap: int | None) -> int | None:
        """Return the most that the call can cost with that cap, in billionths of a dollar."""
        if self.ceiling is None:
            return None
        return -(-(self.ceiling.fixed + (cap or 0) * self.ceiling.per_token) // PICOS_PER_NANO)

    def charge(self, usage: Usage) -> Charge | None:
        """Price the call's usage. None if it has no known price."""
        return self.price_table.charge(usage) if self.price_table else None

    @property
    def min_cost(self) -> int:
        return self.worst_cost(min(self.cap or 0, self.min_cap)) or 0

    def fit(self, unspent: int, reserved: int) -> int | None:
        """Return the cap to send. None if there is no room now, with `reserved` set aside for other calls."""
        free = unspent - reserved
        full_cap = self.cap or 0
        if self.is_client_cap and self._affordable_cap(unspent) >= full_cap:
            return full_cap if self._affordable_cap(free) >= full_cap else None
        # A model that runs out of tokens while it thinks gives an empty reply, and that is billed too.
        room = min(self.thinking_room, full_cap, self._affordable_cap(unspent))
        if room > self._affordable_cap(free):
            return None
        # Half stays free for the user's other tab, unless the input is so large that half is nothing.
        cap = max(self._affordable_cap(free // 2), min(_SHORT_REPLY, self._affordable_cap(free) // 2), room)
        if cap < self.min_cap and not reserved:
            cap = self._affordable_cap(free)
        return min(cap, full_cap) if cap >= min(full_cap, self.min_cap) else None

    def _affordable_cap(self, amount: int) -> int:
        """Return the largest cap that costs no more than `amount`. Negative if even the input does."""
        assert self.ceiling, "a call under a budget has a price"
        room = amount * PICOS_PER_NANO - self.ceiling.fixed
        if not self.ceiling.per_token:
            return -1 if room < 0 else 2 * (self.cap or 0)
        return room // self.ceiling.per_token
