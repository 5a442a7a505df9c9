"""Admits a model call within every limit of its caller's, and charges it afterwards."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from wispgate.access import meters
from wispgate.access.claims import Claim
from wispgate.access.holder import Holder
from wispgate.access.holds import Hold
from wispgate.access.rates import Charge
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.usage import Usage
from wispgate.store import Change, ConflictError, OverLimitError, Store, StoreDownError, StoreFullError

T = TypeVar("T")

# Less than the minute after which clients and proxies give up on a silent request.
_ABANDONED_WAIT_SECONDS = 45.0
# A new request can overtake the closing of the connection before it.
_STOP_NOTICED_SECONDS = 0.25
_POLL_SECONDS = 0.1


class _HeldByAbandonedCallsError(Exception):
    """A call would fit its budget, but for the reservations of calls whose clients have left."""

    def __init__(self, refusal: GatewayError) -> None:
        self.refusal = refusal


class Reservation(Struct, frozen=True):
    claim: Claim
    hold: Hold
    version: int
    cap: int | None
    headers: dict[str, str]


@dataclass(frozen=True, slots=True)
class Ledger:
    store: Store
    holder: Holder

    async def count_request(self, caller: Caller) -> dict[str, str]:
        """For a run, whose model calls are not requests. Gives the rate limit headers."""
        now = time.time()
        amounts = {"requests": 1, "input_tokens": 0, "calls": 0}
        lines = [line for account in caller.accounts for line in meters.rates(account, now, **amounts)]
        try:
            totals = await self.store.commit(*(line.reserving() for line in lines)) if lines else []
        except OverLimitError as over:
            raise _rate_refusal(lines, over, now) from None
        return meters.headers(lines, totals, now)

    async def admit(self, caller: Caller, claim: Claim, *, patience: float = 0) -> dict[str, str]:
        """Refuses a call that `reserve` would refuse now, and counts its request, but reserves nothing.

        It goes before costly work on a call whose full claim isn't known yet. Gives the rate limit headers.
        """
        await self._patiently(caller, lambda: self._check(caller, claim), patience)
        if not claim.is_request:
            return {}
        return await self._patiently(caller, lambda: self.count_request(caller), patience)

    async def reserve(self, caller: Caller, claim: Claim, *, patience: float = 0) -> Reservation:
        """Waits up to `patience` seconds for a limit that will lift."""
        return await self._patiently(caller, lambda: self._reserve(caller, claim), patience)

    async def abandon(self, reservation: Reservation, *, is_awaitable: bool) -> None:
        """Frees the `max_parallel_requests` places of a call that is read on only for its count.

        Its money stays reserved. If `is_awaitable`, a call that needs that money waits for it.
        """
        hold, now = reservation.hold, time.time()
        freed = [line.settling(0) for line in hold.lines if line.kind == "parallel"]
        kept = [line for line in hold.lines if line.kind != "parallel"]
        budgets = [line for line in kept if line.kind == "spend" and line.amount and is_awaitable]
        marks = [meters.abandoned(line.account, now, line.amount) for line in budgets]
        if freed or marks:
            placing = replace(hold, lines=kept + marks).placing(reservation.version)
            # Whether or not this is applied, settling goes by the stored hold.
            with suppress(ConflictError, StoreDownError, StoreFullError):
                await self.store.commit(placing, *freed, *(line.reserving() for line in marks))

    async def settle(
        self, reservation: Reservation, usage: Usage, charge: Charge | None, *also: Change, **facts: Any
    ) -> None:
        """Replaces the reservation with the charge, and records the call."""
        cost = charge.amount if charge else None
        if charge:
            facts["price_source"] = charge.source
        await self.holder.settle(
            reservation.hold, reservation.version, lambda hold: [*also, *hold.settling(usage, cost, **facts)]
        )

    async def release(self, reservation: Reservation) -> None:
        """Frees the reservation of a call that could not be made."""
        await self.holder.settle(reservation.hold, reservation.version, Hold.releasing)

    async def _patiently(self, caller: Caller, step: Callable[[], Awaitable[T]], patience: float) -> T:
        """Repeats a step for up to `patience` seconds, while it is refused by a limit that will lift.

        A message that follows a Stop must not be refused for the stopped call's sake. So even without
        patience, one call of each payer's waits: for abandoned calls, and briefly for any under way.
        """
        began, waiting, is_waiter = time.monotonic(), self.holder.waiting, False
        try:
            while True:
                try:
                    return await step()
                except _HeldByAbandonedCallsError as held:
                    refusal, grace = held.refusal, _ABANDONED_WAIT_SECONDS
                except GatewayError as error:
                    refusal, grace = error, _STOP_NOTICED_SECONDS
                waited = time.monotonic() - began
                wait = int(refusal.problem.headers.get("retry-after", 0))
                if wait == 1 and waited < grace and (is_waiter or caller.payer not in waiting):
                    is_waiter = True
                    waiting.add(caller.payer)
                    await asyncio.sleep(_POLL_SECONDS)
                elif wait and waited + wait <= patience:
                    await asyncio.sleep(wait)
                else:
                    raise refusal
        finally:
            if is_waiter:
                waiting.discard(caller.payer)

    async def _check(self, caller: Caller, claim: Claim) -> None:
        now = time.time()
        amounts = {"requests": 0, "input_tokens": claim.likely_input, "calls": 1}
        lines = [line for account in caller.accounts for line in meters.rates(account, now, **amounts)]
        readings = await self.store.readings([line.meter for line in lines]) if lines else []
        for line, reading in zip(lines, readings, strict=True):
            total = reading.used + reading.reserved
            if line.limit is not None and total + line.amount > line.limit:
                raise meters.rate_refusal(line, total, now)
        if budgets := [meters.spend(each, now) for each in caller.accounts if each.budget is not None]:
            await self._fit(claim, budgets, now)

    async def _reserve(self, caller: Caller, claim: Claim) -> Reservation:
        # The first try reads nothing. It succeeds if the budgets could hold this call twice over.
        cap, is_first = claim.cap, True
        while True:
            now, worst = time.time(), claim.worst(cap)
            cost, lines = claim.worst_cost(cap), []
            for account in caller.accounts:
                lines.append(line := meters.spend(account, now))
                line.amount = 0 if account.budget is None else cost or 0
                lines += meters.rates(
                    account, now, requests=int(claim.is_request), input_tokens=claim.likely_input, calls=1
                )
            limited = [line for line in lines if line.limit is not None]
            reserves: list[Change] = [
                line.reserving(spare=line.amount if is_first and line.kind == "spend" else 0)
                for line in limited
            ]
            hold = Hold(self.holder.new_key(), caller, claim.model, claim.run_id, lines, worst, cost)
            try:
                totals, version = await self.holder.place(hold, reserves)
            except OverLimitError as over:
                if not over.meter.startswith("spend/"):
                    raise _rate_refusal(lines, over, now) from None
                claim, cap = await self._fit(claim, [x for x in limited if x.kind == "spend"], now)
                is_first = False
            else:
                return Reservation(claim, hold, version, cap, meters.headers(limited, totals, now))

    async def _fit(self, claim: Claim, budgets: list[meters.Line], now: float) -> tuple[Claim, int]:
        """The claim and the cap that every budget holds."""
        marks = [meters.abandoned(line.account, now) for line in budgets]
        readings = await self.store.readings([line.meter for line in budgets + marks])
        standing = [
            (line.account, (line.limit or 0) - reading.used, reading.reserved)
            for line, reading in zip(budgets, readings, strict=False)
        ]
        if any(claim.fit(unspent, reserved) != claim.cap for _, unspent, reserved in standing):
            claim = claim.at_standard_rate()
        for account, unspent, _ in standing:
            if claim.fit(unspent, 0) is None:
                raise meters.budget_exceeded(account, unspent, claim.least_cost, claim.advice, now)
        caps = []
        for (account, unspent, reserved), abandoned in zip(standing, readings[len(budgets) :], strict=True):
            if (cap := claim.fit(unspent, reserved)) is None:
                refusal = meters.budget_reserved(account)
                if claim.fit(unspent, max(0, reserved - abandoned.reserved)) is None:
                    raise refusal
                raise _HeldByAbandonedCallsError(refusal)
            caps.append(cap)
        return claim, min(caps)


def _rate_refusal(lines: list[meters.Line], over: OverLimitError, now: float) -> GatewayError:
    [line] = (line for line in lines if line.meter == over.meter)
    return meters.rate_refusal(line, over.reading.used + over.reading.reserved, now)
