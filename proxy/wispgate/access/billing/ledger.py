"""Admits a model call within all of its caller's limits, and charges it afterwards: reserve, then settle."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from wispgate.access.billing import meters
from wispgate.access.billing.cost_estimate import CostEstimate
from wispgate.access.billing.holds import Hold, HoldKeeper
from wispgate.access.billing.meters import MeterCharge, RateLimitError
from wispgate.access.billing.rates import Charge
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.usage import Usage
from wispgate.store import Change, OverLimitError, Store

T = TypeVar("T")

_POLL_SECONDS = 0.1


@dataclass(slots=True)
class Reservation:
    """What one model call has set aside. It exists only inside `Ledger.reserve`, or a task that it began."""

    estimate: CostEstimate
    hold: Hold
    cap: int | None
    """The output cap to send, which a budget may have lowered."""
    headers: dict[str, str]
    """The rate limit headers."""
    keeper: HoldKeeper
    _version: int
    _is_kept: bool = False

    def keep(self) -> None:
        """Stop the block's end from releasing it, since the call may be billed. It must then be settled."""
        self._is_kept = True

    async def settle(self, usage: Usage, charge: Charge | None, *also: Change, **facts: Any) -> None:
        """Replace the reservation with the charge, and write the call's audit record with these facts."""
        self.keep()
        cost = charge.amount if charge else None
        if charge:
            facts["price_source"] = charge.source
        await self.keeper.settle(
            self.hold, self._version, lambda hold: [*also, *hold.settle_changes(usage, cost, **facts)]
        )

    async def abandon(self, settle_later: Coroutine[None, None, None], *, is_awaitable: bool) -> None:
        """Free the call's `max_parallel_requests` places, and run `settle_later` in the background.

        Its money stays reserved. If `is_awaitable`, a call that needs that money waits for it.
        """
        self.keep()
        await self.keeper.abandon(self.hold, self._version, settle_later, is_awaitable)

    async def release_unless_kept(self) -> None:
        if not self._is_kept:
            await self.keeper.settle(self.hold, self._version, Hold.release_changes)


@dataclass(frozen=True, slots=True)
class Ledger:
    """Enforces budgets and rate limits across all replicas, on the store's meters."""

    _store: Store
    _keeper: HoldKeeper

    @asynccontextmanager
    async def reserve(
        self, caller: Caller, estimate: CostEstimate, *, timeout: float = 0
    ) -> AsyncIterator[Reservation]:
        """Reserve for a call, waiting up to `timeout` seconds for a limit that will lift.

        Unless the block keeps or settles the reservation, leaving it releases that, with nothing charged.
        """
        reservation = await self._retry(caller, lambda: self._reserve(caller, estimate), timeout)
        try:
            yield reservation
        finally:
            await reservation.release_unless_kept()

    async def admit(self, caller: Caller, estimate: CostEstimate, *, timeout: float = 0) -> dict[str, str]:
        """Refuse a call that `reserve` would refuse now, and count its request, but reserve nothing.

        Use it before costly work on a call whose cost isn't known yet. Returns the rate limit headers.
        """
        await self._retry(caller, lambda: self._check(caller, estimate), timeout)
        if not estimate.is_request:
            return {}
        return await self._retry(caller, lambda: self.count_request(caller), timeout)

    async def count_request(self, caller: Caller) -> dict[str, str]:
        """Count a request that is not itself a model call, such as a run. Return the rate limit headers."""
        now = time.time()
        charges = _rate_charges(caller, now, requests=1, input_tokens=0, calls=0)
        if not charges:
            return {}
        try:
            totals = await self._store.commit(*(charge.reserve_change() for charge in charges))
        except OverLimitError as over:
            raise _error_for(over, charges, now) from None
        return meters.limit_headers(charges, totals, now)

    async def _retry(self, caller: Caller, step: Callable[[], Awaitable[T]], timeout: float) -> T:
        """Repeat a step for up to `timeout` seconds, while it is refused by a limit that will lift.

        A message that follows a Stop must not be refused for the stopped call's sake. So even with no
        timeout, one call of each payer's polls for as long as the error's `grace`.
        """
        started_at = time.monotonic()
        is_polling = False
        try:
            while True:
                try:
                    return await step()
                except RateLimitError as error:
                    waited = time.monotonic() - started_at
                    if waited < error.grace and (is_polling or self._keeper.begin_polling(caller.payer)):
                        is_polling = True
                        pause = _POLL_SECONDS
                    elif waited + error.retry_after <= timeout:
                        pause = error.retry_after
                    else:
                        raise
                await asyncio.sleep(pause)
        finally:
            if is_polling:
                self._keeper.end_polling(caller.payer)

    async def _check(self, caller: Caller, estimate: CostEstimate) -> None:
        now = time.time()
        charges = _rate_charges(caller, now, requests=0, input_tokens=estimate.likely_input, calls=1)
        readings = await self._store.readings([charge.meter for charge in charges]) if charges else []
        for charge, reading in zip(charges, readings, strict=True):
            total = reading.used + reading.reserved
            if charge.limit is not None and total + charge.amount > charge.limit:
                raise meters.rate_limit_error(charge, total, now)
        budgets = [meters.spend(account, now) for account in caller.accounts if account.budget is not None]
        if budgets:
            await self._fit_to_budgets(estimate, budgets, now)

    async def _reserve(self, caller: Caller, estimate: CostEstimate) -> Reservation:
        cap = estimate.cap
        # The first try reads nothing. It succeeds if the budgets could hold this call twice over.
        is_first = True
        while True:
            now = time.time()
            hold = self._build_hold(caller, estimate, cap, now)
            limited = [charge for charge in hold.charges if charge.limit is not None]
            reserves: list[Change] = [
                charge.reserve_change(headroom=charge.amount if is_first and charge.kind == "spend" else 0)
                for charge in limited
            ]
            try:
                totals, version = await self._keeper.place(hold, reserves)
            except OverLimitError as over:
                if not over.meter.startswith("spend/"):
                    raise _error_for(over, limited, now) from None
                budgets = [charge for charge in limited if charge.kind == "spend"]
                estimate, cap = await self._fit_to_budgets(estimate, budgets, now)
                is_first = False
            else:
                headers = meters.limit_headers(limited, totals, now)
                return Reservation(estimate, hold, cap, headers, self._keeper, version)

    def _build_hold(self, caller: Caller, estimate: CostEstimate, cap: int | None, now: float) -> Hold:
        cost = estimate.worst_cost(cap)
        charges = []
        for account in caller.accounts:
            charges.append(meters.spend(account, now, 0 if account.budget is None else cost or 0))
            charges += meters.rates(
                account, now, requests=int(estimate.is_request), input_tokens=estimate.likely_input, calls=1
            )
        key = self._keeper.new_key()
        return Hold(key, caller, estimate.model, estimate.run_id, charges, estimate.worst_usage(cap), cost)

    async def _fit_to_budgets(
        self, estimate: CostEstimate, budgets: list[MeterCharge], now: float
    ) -> tuple[CostEstimate, int]:
        """Return the estimate and the output cap that every budget can hold, or raise."""
        abandoned = [meters.abandoned(budget.account, now) for budget in budgets]
        readings = await self._store.readings([charge.meter for charge in budgets + abandoned])
        balances = [
            (budget.account, (budget.limit or 0) - reading.used, reading.reserved)
            for budget, reading in zip(budgets, readings, strict=False)
        ]
        if any(estimate.fit(unspent, reserved) != estimate.cap for _, unspent, reserved in balances):
            estimate = estimate.at_standard_rate or estimate
        for account, unspent, _ in balances:
            if estimate.fit(unspent, 0) is None:
                raise meters.budget_exceeded_error(account, unspent, estimate.min_cost, estimate.advice, now)
        caps = []
        for (account, unspent, reserved), reading in zip(balances, readings[len(budgets) :], strict=True):
            cap = estimate.fit(unspent, reserved)
            if cap is None:
                would_fit = estimate.fit(unspent, max(0, reserved - reading.reserved)) is not None
                raise meters.budget_reserved_error(account, by_abandoned_calls=would_fit)
            caps.append(cap)
        return estimate, min(caps)


def _rate_charges(caller: Caller, now: float, **amounts: int) -> list[MeterCharge]:
    return [charge for account in caller.accounts for charge in meters.rates(account, now, **amounts)]


def _error_for(over: OverLimitError, charges: list[MeterCharge], now: float) -> GatewayError:
    [charge] = (charge for charge in charges if charge.meter == over.meter)
    return meters.rate_limit_error(charge, over.reading.used + over.reading.reserved, now)
