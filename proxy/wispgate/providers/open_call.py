"""A model call from its sending to its charge, however it ends.

A provider bills work that the gateway never sees: hidden reasoning, and an unstreamed answer that nobody
waited for. So a call that is given up is read on in the background, with its reservation held, until the
provider's count comes. Under a budget, a call that still has no count is charged an upper bound.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from wispgate import audit
from wispgate.access.ledger import Ledger, Reservation
from wispgate.access.rates import Charge
from wispgate.config import Limits, ModelConfig
from wispgate.core.errors import GatewayError, Problem
from wispgate.core.messages import Delta, Prompt
from wispgate.core.units import KIB
from wispgate.core.usage import Usage
from wispgate.net.exchange import BROKEN
from wispgate.providers import http
from wispgate.providers.bounds import BYTES_A_TOKEN, SYSTEM_PROMPTS, has_budget
from wispgate.providers.hidden_output import HiddenOutput
from wispgate.providers.reading import Emit, Feed, Outlet
from wispgate.providers.token_estimate import estimate_json_tokens, estimate_tokens
from wispgate.telemetry import ModelCallWatch
from wispgate.wire import billing
from wispgate.wire.answer import Reader
from wispgate.wire.codec import Target
from wispgate.wire.outgoing import Outgoing

# After these the provider may well have done the work, and will bill it.
_BROKEN_OFF = (
    "provider_timeout",
    "provider_connection_lost",
    "provider_stream_cut",
    "provider_event_too_large",
)
# A proxy in front of the provider gave up waiting. 524 is Cloudflare's.
_GATEWAY_TIMEOUTS = (504, 524)
# These are refusals if they come at once. After a long wait, something broke while the model worked.
_AMBIGUOUS_STATUSES = (200, 408, 502, 520)
_LONG_WAIT_SECONDS = 10
# Without a budget nothing caps the answer, and some providers would have stopped when the gateway hung up.
_UNBUDGETED_SECONDS = 30
# Output that comes faster than any model writes had been waiting in buffers, behind a slow client.
_CATCH_UP_SECONDS = 0.02
_BACKLOG_CHARACTERS = 400
# What a provider writes before it notices that the connection has closed.
_TOKENS_IN_FLIGHT = 8
# Estimating holds up the event loop, for about 20 ms at this size.
_MAX_ESTIMATED_BYTES = 256 * KIB
# An estimate that may be this far too high would cost the user more than the rest of a usual reply.
_MAX_DOUBTFUL_TOKENS = 2000


class _Discard:
    def __init__(self) -> None:
        self.emit: Emit = _ignore


async def _ignore(deltas: list[Delta]) -> None:
    pass


@dataclass(slots=True, kw_only=True)
class OpenCall:
    """One request to a provider and its reservation. `end` must be called, once."""

    request: http.Request
    reader: Reader
    reservation: Reservation
    prompt: Prompt
    model: ModelConfig
    target: Target
    outgoing: Outgoing
    ledger: Ledger
    limits: Limits
    hidden_output: HiddenOutput
    watch: ModelCallWatch
    parent_call_id: str | None
    error: str | None = "The call was cancelled."
    """For the audit record. None once the answer has been delivered."""
    _began: float = field(default_factory=time.monotonic)
    _failure: Problem | None = None
    """How the provider failed, if it did."""
    _is_read: bool = False
    _estimate: Usage | None = None
    """Charged in place of a bound: for an ordinary Stop, and for a model that never gives a count."""
    _is_budgeted: bool = field(init=False)
    _feed: Feed = field(init=False)

    def __post_init__(self) -> None:
        hold = self.reservation.hold
        self._is_budgeted = bool(hold.worst_cost) and has_budget(hold.caller)
        limit = "embeddings" if self.prompt.api == "embeddings" else "provider_event"
        max_size = getattr(self.limits, limit)
        self._feed = Feed(self.request, self.reader, max_size, limit, keeps_text=self._is_budgeted)

    async def read(self, outlet: Outlet) -> None:
        """Reads the rest of the answer."""
        await self._feed.pump(outlet, is_stream=self._is_stream)
        self._is_read = True
        if self.reader.finished and not self._feed.was_cut and self.prompt.api != "embeddings":
            self.hidden_output.observe(self.model, self.target, self.reader)
            # A bound on every reply would use up a budget many times too fast.
            if self._is_budgeted and self.hidden_output.never_counts(self.model):
                self._estimate = self._estimate_shown(0)

    def fail(self, problem: Problem) -> None:
        self.error = problem.message
        self.watch.problem = problem
        if problem.source == "provider":
            self._failure = problem

    def usage(self) -> Usage:
        """The provider's count if it gave one. Else a bound under a budget, and an estimate without."""
        if self._was_refused:
            return self.reader.usage or Usage()
        if count := self._final_count:
            return count
        if self._estimate:
            return self._estimate
        claim, worst = self.reservation.claim, self.reservation.hold.worst
        if not self._is_budgeted:
            counted = self.reader.usage or Usage(claim.likely_input)
            return self._with_output(counted, self._likely_output)
        counted = self.reader.usage or Usage(worst.input)
        if not self._shows_all_output:
            return self._with_output(counted, worst.output)
        # No token is shorter than a byte.
        shown = len(self._feed.text or b"") + self._tool_call_size
        return self._with_output(counted, shown + _TOKENS_IN_FLIGHT)

    async def end(self) -> None:
        """Charges the call, or leaves that to a task that reads on."""
        if not self._should_read_on():
            await self._settle()
            return
        try:
            # After a timeout, the count may never come, so a retry or a fallback must not wait for it.
            await self.ledger.abandon(self.reservation, is_awaitable=not self._failure)
        finally:
            self.ledger.holder.settle_in_background(self._read_on_and_settle())

    def _should_read_on(self) -> bool:
        request, failure = self.request, self._failure
        is_open = request.is_sent and request.status in (0, 200) and not (self._is_read or self.reader.done)
        if not is_open or self.ledger.holder.is_closing:
            return False
        if failure:
            return self._is_budgeted and failure.code == "provider_timeout" and not self._shows_all_output
        # Hanging up ends a stream, but an unstreamed answer is billed in full anyway.
        return self._is_budgeted or (not self._is_stream and bool(self.reservation.hold.worst_cost))

    async def _read_on_and_settle(self) -> None:
        seconds = 0 if self.ledger.holder.is_closing else float(self.limits.abandoned_call)
        reading = asyncio.create_task(self._read_unheard())
        try:
            async with asyncio.timeout(seconds if self._is_budgeted else min(seconds, _UNBUDGETED_SECONDS)):
                if not self._failure and self._shows_all_output:
                    await self._catch_up(reading)
                    if not reading.done():
                        self._estimate = self._estimate_stop()
                if not self._estimate:
                    payer = self.reservation.hold.caller.payer
                    with self.ledger.holder.reading_slot(payer, self.limits.abandoned_calls) as has_room:
                        if has_room:
                            await reading
        except TimeoutError:
            pass
        finally:
            reading.cancel()
            await self._settle()

    async def _read_unheard(self) -> None:
        """Reads the rest of the answer for its count alone. The model's `timeout` no longer applies."""
        try:
            while not self._is_read:
                with suppress(TimeoutError):
                    await self.request.open()
                    await self.read(_Discard())
        except GatewayError as error:
            self._failure = error.problem
        except BROKEN as error:
            self._failure = http.connection_failure(error, 0).problem
        else:
            self._failure = None

    async def _catch_up(self, reading: asyncio.Task[None]) -> None:
        """Reads what the provider has already sent."""
        while not reading.done():
            size = self.reader.output_size
            await asyncio.wait([reading], timeout=_CATCH_UP_SECONDS)
            if self.reader.output_size - size < _BACKLOG_CHARACTERS:
                return

    def _estimate_stop(self) -> Usage | None:
        """The usage of a stream that is closed now. None if it is better to wait for the count."""
        if self.reader.finished or not (usage := self._estimate_shown(_TOKENS_IN_FLIGHT)):
            return None
        likely = self.reservation.claim.likely_input
        is_doubtful = not self.reader.usage and usage.input - likely > max(_MAX_DOUBTFUL_TOKENS, likely)
        return None if is_doubtful else usage

    def _estimate_shown(self, tokens_in_flight: int) -> Usage | None:
        """The usage by the text that was sent and received. None if that text doesn't tell it."""
        body, text = self.outgoing.body, bytes(self._feed.text or b"")
        if not self._shows_all_output or len(text) > _MAX_ESTIMATED_BYTES:
            return None
        if not (counted := self.reader.usage):
            if self.reservation.claim.has_media or len(body) > _MAX_ESTIMATED_BYTES:
                return None
            tokens = estimate_json_tokens(body) + SYSTEM_PROMPTS.get(self.model.provider, 0)
            tier = billing.conditions_in({"service_tier": self.reader.service_tier})
            counted = Usage(tokens, conditions=tier)
        output = estimate_tokens(text) + self._tool_call_size + (tokens_in_flight if text else 0)
        return self._with_output(counted, output)

    async def _settle(self) -> None:
        self.request.close()
        reader, hold, usage = self.reader, self.reservation.hold, self.usage()
        charge = self._charge(usage)
        self.watch.end(reader, usage, charge.amount if charge else None, is_whole=not self.error)
        facts = {"run_id": hold.run_id, "model": hold.model, "events": reader.malformed}
        await self.ledger.settle(
            self.reservation,
            usage,
            charge,
            *[audit.record("stream_malformed", hold.caller, **facts)] if reader.malformed else [],
            duration_ms=round((time.monotonic() - self._began) * 1000),
            error=self.error,
            dropped=self.outgoing.dropped or None,
            parent_call_id=self.parent_call_id,
        )

    def _charge(self, usage: Usage) -> Charge | None:
        claim = self.reservation.claim
        charge = claim.charge(usage)
        if not (charge and self._is_budgeted and usage.estimated) or self.reader.usage:
            return charge
        if self._estimate:
            return max(charge, claim.charge(self._with_cache_write(usage)) or charge, key=lambda x: x.amount)
        # The rates are unknown too, so it pays those that were reserved.
        cap = -(-max(0, usage.output - claim.uncapped) // max(1, claim.choices))
        return replace(charge, amount=claim.worst_cost(cap) or 0)

    def _with_cache_write(self, usage: Usage) -> Usage:
        """The usage if all of the input was written to the provider's cache, where the request asks that."""
        if billing.may_ask_long_cache(self.outgoing.body):
            return replace(usage, stored=usage.input, stored_long=usage.input)
        return replace(usage, stored=usage.input) if billing.may_mark_cache(self.outgoing.body) else usage

    def _with_output(self, counted: Usage, output: int) -> Usage:
        if self.reservation.cap is not None:
            output = min(output, self.reservation.hold.worst.output)
        return replace(counted, output=max(output, counted.output), estimated=True)

    @property
    def _is_stream(self) -> bool:
        return self.prompt.stream and not self.request.is_json

    @property
    def _likely_output(self) -> int:
        return -(-self.reader.output_size // BYTES_A_TOKEN)

    @property
    def _tool_call_size(self) -> int:
        return max(0, self.reader.output_size - self._feed.text_length)

    @property
    def _shows_all_output(self) -> bool:
        """Whether what has been read is all that the model has written so far."""
        if self.hidden_output.is_possible(self.model, self.target, self.prompt):
            return False
        # Some providers hold a tool call's arguments back until they are whole.
        may_hold_back = self._tool_call_size or self.reservation.claim.uncapped
        return self.reader.finished or (self._is_stream and not may_hold_back)

    @property
    def _final_count(self) -> Usage | None:
        """The provider's count, unless it is a running one from before the stream stopped short."""
        usage, failure = self.reader.usage, self._failure
        if self.reader.finished or not usage:
            return usage
        # An error event may bring the count. In Messages, it would be that of the stream's first event.
        came_with_error = failure and failure.code not in _BROKEN_OFF and self.target.api != "messages"
        return usage if came_with_error and usage.output >= self._likely_output else None

    @property
    def _was_refused(self) -> bool:
        """Whether the provider never got the request, or turned it down without working on it."""
        status, failure = self.request.status, self._failure
        if not self.request.is_sent:
            return True
        if self.reader.output_size or status in _GATEWAY_TIMEOUTS:
            return False
        if status in (0, 200) and (not failure or failure.code in _BROKEN_OFF):
            return False
        return status not in _AMBIGUOUS_STATUSES or time.monotonic() - self._began < _LONG_WAIT_SECONDS
