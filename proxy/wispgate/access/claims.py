"""What a model call may cost at most, and how far to lower its output cap so that a budget can hold it."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from wispgate.access.rates import PICO_A_NANO, Charge, Tariff
from wispgate.core.usage import Usage

_SHORT_REPLY = 256
MIN_CAP = 16
"""Below this, no reply is of use."""


class Ceiling(Struct, frozen=True, gc=False):
    """The most that a call can cost, in trillionths of a dollar."""

    fixed: int
    """For all that the output cap doesn't limit: the input, fees, and any output outside the cap."""
    per_token: int
    """For each token of the cap, over all choices."""


class StandardRate(Struct, frozen=True):
    """A way to rule out a dearer rate that the provider might otherwise choose."""

    fields: dict[str, Any]
    """What the request must then say."""
    ceiling: Ceiling


class Claim(Struct, frozen=True, kw_only=True):
    """What a model call asks the ledger to set aside."""

    model: str
    run_id: str | None
    is_request: bool
    """False for a run's calls and for retries, whose request has been counted."""
    tariff: Tariff | None
    ceiling: Ceiling | None
    """Always set under a budget."""
    likely_input: int
    most_input: int
    choices: int
    cap: int | None
    """On each choice's output. Always set under a budget."""
    cap_is_asked: bool
    """Whether the client chose the cap, so that it would rather wait than have it lowered."""
    uncapped: int = 0
    """The output that the model may write beyond its cap."""
    has_media: bool = False
    """Whether the request has images, audio or files, whose tokens its size doesn't show."""
    min_cap: int = MIN_CAP
    """The call is refused rather than given less."""
    thinking_room: int = 0
    """A cap that the call should get if the budget holds it, even if that keeps other calls waiting."""
    advice: str = ""
    """For a request that is too costly: what makes it so, as a sentence."""
    standard_rate: StandardRate | None = None
    """What to fall back to, if the budget can't hold the whole cap at `ceiling`."""
    added_fields: dict[str, Any] = {}
    """What the request must say for `ceiling` to be true."""

    def at_standard_rate(self) -> "Claim":
        if not (rate := self.standard_rate):
            return self
        return replace(self, ceiling=rate.ceiling, added_fields=rate.fields, standard_rate=None)

    def worst(self, cap: int | None) -> Usage:
        """The most that the call can use. Without a cap, only its likely input."""
        if cap is None:
            return Usage(self.likely_input, estimated=True)
        return Usage(self.most_input, cap * self.choices + self.uncapped, estimated=True)

    def worst_cost(self, cap: int | None) -> int | None:
        """The most that the call can cost with that cap, in billionths."""
        if self.ceiling is None:
            return None
        return -(-(self.ceiling.fixed + (cap or 0) * self.ceiling.per_token) // PICO_A_NANO)

    def charge(self, usage: Usage) -> Charge | None:
        """What the call cost. None if that can't be known."""
        return self.tariff.charge(usage) if self.tariff else None

    @property
    def least_cost(self) -> int:
        return self.worst_cost(min(self.cap or 0, self.min_cap)) or 0

    def fit(self, unspent: int, reserved: int) -> int | None:
        """The cap to send. None if there is no room now, with `reserved` set aside for other calls."""
        free = unspent - reserved
        most = self.cap or 0
        if self.cap_is_asked and self._affords(unspent) >= most:
            return most if self._affords(free) >= most else None
        # A model that runs out of tokens while it thinks gives an empty reply, and that is billed too.
        room = min(self.thinking_room, most, self._affords(unspent))
        if room > self._affords(free):
            return None
        # Half stays free for the user's other tab, unless the input is so large that half is nothing.
        cap = max(self._affords(free // 2), min(_SHORT_REPLY, self._affords(free) // 2), room)
        if cap < self.min_cap and not reserved:
            cap = self._affords(free)
        return min(cap, most) if cap >= min(most, self.min_cap) else None

    def _affords(self, amount: int) -> int:
        """The largest cap that costs no more. Negative if even the input does."""
        assert self.ceiling, "a call under a budget has a price"
        room = amount * PICO_A_NANO - self.ceiling.fixed
        if not self.ceiling.per_token:
            return -1 if room < 0 else 2 * (self.cap or 0)
        return room // self.ceiling.per_token
