"""Follows a model call from its sending to its charge, however it ends.

A provider bills work that the gateway never sees: hidden reasoning, and an unstreamed answer that nobody
waited for. So an abandoned call is drained in the background, with its reservation held, until the
provider's count comes. Under a budget, a call that still has no count is charged an upper bound.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace

from msgspec.structs import replace

from wispgate import audit
from wispgate.access.billing.ledger import Reservation
from wispgate.access.billing.rates import Charge
from wispgate.config import LimitsConfig, ModelConfig
from wispgate.core.errors import GatewayError, Problem
from wispgate.core.messages import Delta, Prompt
from wispgate.core.units import KIB
from wispgate.core.usage import Usage
from wispgate.net.pool import CONNECTION_ERRORS
from wispgate.providers import http
from wispgate.providers.estimate import BYTES_PER_TOKEN, SYSTEM_PROMPT_TOKENS
from wispgate.providers.output import DeltaSink, FirstOutputBuffer, ResponseFeed
from wispgate.providers.uncounted import HiddenOutput, estimate_json_tokens, estimate_tokens
from wispgate.telemetry import ModelCallSpan
from wispgate.wire import billing
from wispgate.wire.effort import will_reason
from wispgate.wire.provider_api import ResponseReader, Target, provider_api_for
from wispgate.wire.translation import EncodedRequest

# After these the provider may well have done the work, and will bill it.
_INTERRUPTIONS = (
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
_UNBUDGETED_DRAIN_SECONDS = 30
# Output that comes faster than any model writes had been waiting in buffers, behind a slow client.
_CATCH_UP_SECONDS = 0.02
_BACKLOG_CHARACTERS = 400
# What a provider writes before it notices that the connection has closed.
_TOKENS_IN_FLIGHT = 8
# Estimating holds up the event loop, for about 20 ms at this size.
_MAX_ESTIMATED_BYTES = 256 * KIB
# An estimate that may be this far too high would cost the user more than the rest of a usual reply.
_MAX_DOUBTFUL_TOKENS = 2000


@dataclass(slots=True, kw_only=True)
class OpenCall:
    """One request to a provider, with its reservation. `end` must be called, once."""

    request: http.ProviderRequest
    reader: ResponseReader
    reservation: Reservation
    prompt: Prompt
    model: ModelConfig
    target: Target
    outgoing: EncodedRequest
    limits: LimitsConfig
    hidden_output: HiddenOutput
    span: ModelCallSpan
    parent_call_id: str | None
    _started_at: float = field(default_factory=time.monotonic)
    _error: str | None = "The call was cancelled."
    """For the audit record. None once the answer has been delivered."""
    _failure: Problem | None = None
    """How the provider failed, if it did."""
    _is_read: bool = False
    _estimated_usage: Usage | None = None
    """Charged in place of a bound: when a user presses Stop, and for a model that never gives a count."""
    _is_budgeted: bool = field(init=False)
    _feed: ResponseFeed = field(init=False)

    def __post_init__(self) -> None:
        hold = self.reservation.hold
        self._is_budgeted = bool(hold.worst_cost) and hold.caller.has_budget
        setting = "embeddings" if self.prompt.api == "embeddings" else "provider_event"
        max_size = getattr(self.limits, setting)
        # The text is of use only where it can bound the output, which it never does if the model reasons.
        keeps_text = self._is_budgeted and not will_reason(self.target.effort, self.model.profile)
        self._feed = ResponseFeed(self.request, self.reader, max_size, setting, keeps_text=keeps_text)

    async def deliver(self, buffer: FirstOutputBuffer) -> None:
        """Read the whole answer into `buffer`, once the request is open."""
        if self.prompt.stream and self.request.is_json and not self.reader.rewrites_events:
            buffer.disable_verbatim()  # It has no events to relay.
        await self._read(buffer)
        if self.prompt.stream:
            await buffer.emit(self.reader.end_stream(self.usage()))
        await buffer.flush()
        await self.request.finish()
        self._error = None

    async def _read(self, sink: DeltaSink) -> None:
        await self._feed.pump(sink, is_stream=self._is_stream)
        self._is_read = True
        if self.reader.finished and not self._feed.was_cut and self.prompt.api != "embeddings":
            self.hidden_output.observe(self.model, self.target, self.reader)
            # A bound on every reply would use up a budget many times too fast.
            if self._is_budgeted and self.hidden_output.never_counts(self.model):
                self._estimated_usage = self._estimate_from_text(0)

    def mark_failed(self, problem: Problem) -> None:
        self._error = problem.message
        self.span.problem = problem
        if problem.source == "provider":
            self._failure = problem

    def usage(self) -> Usage:
        """Return the provider's count if it gave one, or else a bound under a budget and a guess without."""
        if self._was_refused:
            return self.reader.usage or Usage()
        if count := self._final_count:
            return count
        if self._estimated_usage:
            return self._estimated_usage
        if not self._is_budgeted:
            counted = self.reader.usage or Usage(self.reservation.estimate.likely_input)
            return self._with_output(counted, self._likely_output)
        worst = self.reservation.hold.worst_usage
        counted = self.reader.usage or Usage(worst.input)
        if not self._shows_all_output:
            return self._with_output(counted, worst.output)
        # No token is shorter than a byte.
        output_bytes = len(self._feed.text) + self._tool_call_size
        return self._with_output(counted, output_bytes + _TOKENS_IN_FLIGHT)

    async def end(self) -> None:
        """Charge the call, or leave that to a background task that drains it."""
        self.reservation.keep()
        if self._should_drain():
            # After a timeout, the count may never come, so a retry or a fallback must not wait for it.
            await self.reservation.abandon(self._drain_and_settle(), is_awaitable=not self._failure)
        else:
            await self._settle()

    def _should_drain(self) -> bool:
        is_answering = self.request.is_sent and self.request.status in (0, 200)
        if not is_answering or self._is_read or self.reader.done or self.reservation.keeper.is_closing:
            return False
        if self._failure:
            is_timeout = self._failure.code == "provider_timeout"
            return self._is_budgeted and is_timeout and not self._shows_all_output
        # Hanging up ends a stream, but an unstreamed answer is billed in full anyway.
        return self._is_budgeted or (not self._is_stream and bool(self.reservation.hold.worst_cost))

    async def _drain_and_settle(self) -> None:
        keeper = self.reservation.keeper
        hold = self.reservation.hold
        timeout = 0 if keeper.is_closing else float(self.limits.abandoned_call)
        if not self._is_budgeted:
            timeout = min(timeout, _UNBUDGETED_DRAIN_SECONDS)
        draining = asyncio.create_task(self._drain())
        try:
            async with asyncio.timeout(timeout):
                if not self._failure and self._shows_all_output:
                    await self._catch_up(draining)
                    if not draining.done():
                        self._estimated_usage = self._estimate_if_stopped()
                if not self._estimated_usage:
                    with keeper.drain_slot(hold.caller.payer, self.limits.abandoned_calls) as has_slot:
                        if has_slot:
                            await draining
        except TimeoutError:
            pass
        finally:
            draining.cancel()
            await self._settle()

    async def _drain(self) -> None:
        """Read the rest of the answer for its count alone. The model's `timeout` no longer applies."""
        try:
            while not self._is_read:
                with suppress(TimeoutError):
                    await self.request.open()
                    await self._read(SimpleNamespace(emit=_discard))
        except GatewayError as error:
            self._failure = error.problem
        except CONNECTION_ERRORS as error:
            self._failure = http.connection_failure(error, 0).problem
        else:
            self._failure = None

    async def _catch_up(self, draining: asyncio.Task[None]) -> None:
        """Wait until what the provider has already sent has been read."""
        while not draining.done():
            size = self.reader.output_size
            await asyncio.wait([draining], timeout=_CATCH_UP_SECONDS)
            if self.reader.output_size - size < _BACKLOG_CHARACTERS:
                return

    def _estimate_if_stopped(self) -> Usage | None:
        """Estimate the usage of a stream that is closed now. None if it is better to wait for the count."""
        usage = None if self.reader.finished else self._estimate_from_text(_TOKENS_IN_FLIGHT)
        if not usage:
            return None
        likely = self.reservation.estimate.likely_input
        is_doubtful = not self.reader.usage and usage.input - likely > max(_MAX_DOUBTFUL_TOKENS, likely)
        return None if is_doubtful else usage

    def _estimate_from_text(self, tokens_in_flight: int) -> Usage | None:
        """Estimate the usage from the text that was sent and received. None if that text doesn't tell it."""
        body = self.outgoing.body
        text = bytes(self._feed.text)
        if not self._shows_all_output or len(text) > _MAX_ESTIMATED_BYTES:
            return None
        counted = self.reader.usage
        if not counted:
            if self.reservation.estimate.has_media or len(body) > _MAX_ESTIMATED_BYTES:
                return None
            tokens = estimate_json_tokens(body) + SYSTEM_PROMPT_TOKENS.get(self.model.provider, 0)
            tier = billing.read_conditions({"service_tier": self.reader.service_tier})
            counted = Usage(tokens, conditions=tier)
        output = estimate_tokens(text) + self._tool_call_size + (tokens_in_flight if text else 0)
        return self._with_output(counted, output)

    async def _settle(self) -> None:
        self.request.close()
        hold = self.reservation.hold
        usage = self.usage()
        charge = self._charge_for(usage)
        self.span.end(self.reader, usage, charge.amount if charge else None, is_whole=not self._error)
        records = []
        if events := self.reader.malformed_events:
            facts = {"run_id": hold.run_id, "model": hold.model, "events": events}
            records.append(audit.record("stream_malformed", hold.caller, **facts))
        await self.reservation.settle(
            usage,
            charge,
            *records,
            duration_ms=round((time.monotonic() - self._started_at) * 1000),
            error=self._error,
            dropped=self.outgoing.dropped or None,
            parent_call_id=self.parent_call_id,
        )

    def _charge_for(self, usage: Usage) -> Charge | None:
        """Price the usage. Under a budget, usage that the provider never counted gets the higher price."""
        estimate = self.reservation.estimate
        charge = estimate.charge(usage)
        if not (charge and self._is_budgeted and usage.estimated) or self.reader.usage:
            return charge
        if self._estimated_usage:
            if_cached = estimate.charge(self._with_cache_write(usage))
            return if_cached if if_cached and if_cached.amount > charge.amount else charge
        # The rates are unknown too, so it pays those that were reserved.
        cap = -(-max(0, usage.output - estimate.uncapped) // max(1, estimate.choices))
        return replace(charge, amount=estimate.worst_cost(cap) or 0)

    def _with_cache_write(self, usage: Usage) -> Usage:
        """Count all of the input as written to the provider's cache, if the request asks for that."""
        if billing.may_ask_long_cache(self.outgoing.body):
            return replace(usage, cache_write=usage.input, cache_write_long=usage.input)
        if billing.may_mark_cache(self.outgoing.body):
            return replace(usage, cache_write=usage.input)
        return usage

    def _with_output(self, counted: Usage, output: int) -> Usage:
        if self.reservation.cap is not None:
            output = min(output, self.reservation.hold.worst_usage.output)
        return replace(counted, output=max(output, counted.output), estimated=True)

    @property
    def _is_stream(self) -> bool:
        return self.prompt.stream and not self.request.is_json

    @property
    def _likely_output(self) -> int:
        return -(-self.reader.output_size // BYTES_PER_TOKEN)

    @property
    def _tool_call_size(self) -> int:
        return max(0, self.reader.output_size - self._feed.text_length)

    @property
    def _shows_all_output(self) -> bool:
        """True if what has been read is all that the model has written so far."""
        if self.hidden_output.is_possible(self.model, self.target, self.prompt):
            return False
        # Some providers hold a tool call's arguments back until they are complete.
        may_hold_back = self._tool_call_size or self.reservation.estimate.uncapped
        return self.reader.finished or (self._is_stream and not may_hold_back)

    @property
    def _final_count(self) -> Usage | None:
        """The provider's count, unless it is a running one from before the stream stopped short."""
        usage = self.reader.usage
        if self.reader.finished or not usage:
            return usage
        # An error event may bring the count. In Messages, it would be that of the stream's first event.
        failure = self._failure
        is_initial = provider_api_for(self.target.api).reports_usage_at_start
        came_with_error = failure and failure.code not in _INTERRUPTIONS and not is_initial
        return usage if came_with_error and usage.output >= self._likely_output else None

    @property
    def _was_refused(self) -> bool:
        """True if the provider never got the request, or turned it down without working on it."""
        status = self.request.status
        if not self.request.is_sent:
            return True
        if self.reader.output_size or status in _GATEWAY_TIMEOUTS:
            return False
        if status in (0, 200) and (not self._failure or self._failure.code in _INTERRUPTIONS):
            return False
        return status not in _AMBIGUOUS_STATUSES or time.monotonic() - self._started_at < _LONG_WAIT_SECONDS


async def _discard(deltas: list[Delta]) -> None:
    pass
