"""A policy's caps on calls, counted in the store's meters."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from wispgate.config import Settings
from wispgate.core.units import DAY
from wispgate.policy import Cap
from wispgate.store import Reserve, Store


@dataclass(frozen=True, slots=True)
class Counts:
    """The counts that one call adds to."""

    caps: dict[str, Cap]
    """By meter."""
    expiries: dict[str, float]

    @classmethod
    def of(cls, caps: Iterable[Cap], run_id: str, payer: str, settings: Settings) -> "Counts":
        now = time.time()
        scopes = {"run": run_id, "day": f"{int(now // DAY)}/{payer}"}
        # The most that a run can wait between two calls is an approval's life in each of its rounds.
        waits = settings.runs.max_rounds * settings.approvals.expires
        expiries = {"run": now + waits + settings.runs.retention, "day": now + DAY}
        # Two rules may count the same calls. The lower cap comes last, and stands.
        lowest_last = sorted(caps, key=lambda cap: -cap.most)
        return cls({f"calls/{cap.counter}/{scopes[cap.per]}": cap for cap in lowest_last}, expiries)

    async def spent(self, store: Store) -> Cap | None:
        """Only a forecast, so that nobody is asked about a call that can't run. `reserving` decides."""
        readings = await store.readings(list(self.caps)) if self.caps else []
        pairs = zip(self.caps.values(), readings, strict=True)
        return next((cap for cap, reading in pairs if reading.reserved >= cap.most), None)

    def reserving(self, *, beside: "Counts") -> list[Reserve]:
        """Adds the call to each count, and to those `beside`, which are only watched."""
        return [
            Reserve(meter, 1, cap.most if meter in self.caps else None, self.expiries[cap.per])
            for meter, cap in (beside.caps | self.caps).items()
        ]
