"""Carries a model's output to its consumer: from bytes to deltas, then through the fallback buffer."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.messages import Delta, ServedBy
from wispgate.net.pool import CONNECTION_ERRORS
from wispgate.providers.http import ProviderRequest
from wispgate.wire import sse
from wispgate.wire.provider_api import ResponseReader

# Nothing is sent while output is buffered, not even heartbeats, and proxies cut a silent connection.
_MAX_BUFFER_SECONDS = 15

Emit = Callable[[list[Delta]], Awaitable[None]]
"""Takes each part of the answer as it arrives. The provider isn't read until it returns (backpressure)."""


class CallOptions(Struct, frozen=True, kw_only=True):
    """Where one model call's output goes, and how the call is made."""

    on_start: Callable[[ServedBy], Emit]
    """Called once, with the model whose answer counts. Returns what takes the output."""
    on_admitted: Callable[[dict[str, str]], None] | None = None
    """Called with the rate limit headers."""
    before_sending: Callable[[], Awaitable[None]] | None = None
    """Awaited once the call has its reservation. If it raises, nothing is sent or charged."""
    run_id: str | None = None
    call_id: str | None = None
    """For a subagent's model call, the tool call that spawned the subagent."""
    preferred: ServedBy | None = None
    """The deployment that has the conversation cached, and can read what it signed."""
    limit_timeout: float = 0
    """Seconds to wait for a rate limit or a reserved budget to lift."""


class DeltaSink(Protocol):
    emit: Emit
    """May be replaced between two parts, so look it up for each."""


@dataclass
class ResponseFeed:
    """Feeds a response to its reader. If `pump` is cancelled or times out, calling it again resumes."""

    _request: ProviderRequest
    _reader: ResponseReader
    _max_size: int
    """The limit on an event or an unstreamed answer, whose name in `limits` is `_setting`."""
    _setting: str
    keeps_text: bool

    def __post_init__(self) -> None:
        self._events = sse.EventReader(self._max_size)
        self._body = bytearray()
        self.text = bytearray()
        """If kept, the text and reasoning so far, from which to bound the output if no count comes."""
        self.text_length = 0
        """The length of `text` in characters, as `ResponseReader.output_size` counts."""
        self.was_cut = False
        """Whether the connection broke after the answer had finished, which may have lost its count."""

    async def pump(self, sink: DeltaSink, *, is_stream: bool) -> None:
        """Read the rest of the response into `sink`."""
        if is_stream:
            await self._pump_events(sink)
            return
        while piece := await self._request.read():
            self._body += piece
            if len(self._body) > self._max_size:
                raise sse.event_too_large(self._max_size, self._setting)
        body = bytes(self._body)
        self._body.clear()
        await sink.emit(self._keep_text(self._reader.read_body(body)))

    async def _pump_events(self, sink: DeltaSink) -> None:
        reader = self._reader
        events = self._events
        while not reader.done:
            try:
                piece = await self._request.read()
            except CONNECTION_ERRORS:
                if reader.finished:
                    self.was_cut = True
                    return
                raise
            if events.is_between_events and (plain := reader.read_plain_frame(piece, self._max_size)):
                await sink.emit(self._keep_text([plain]) if self.keeps_text else [plain])
                continue
            if not piece:
                return
            deltas: list[Delta] = []
            try:
                for event in events.feed(piece):
                    if delta := reader.read_event(event):
                        deltas.append(delta)
            finally:
                # What came before an error is delivered, however the stream was split.
                if deltas:
                    await sink.emit(self._keep_text(deltas))

    def _keep_text(self, deltas: list[Delta]) -> list[Delta]:
        if self.keeps_text:
            for delta in deltas:
                text = delta.reasoning + delta.text
                self.text += text.encode(errors="replace")
                self.text_length += len(text)
        return deltas


@dataclass(kw_only=True)
class FirstOutputBuffer:
    """Buffers an attempt's deltas until there is something to show, so that it can still fall back unseen."""

    options: CallOptions
    served_by: ServedBy
    reader: ResponseReader
    is_last: bool
    hides_reasoning: bool
    is_translated: bool
    """Whether the client speaks another API than the provider, whose blocks are then withheld."""

    def __post_init__(self) -> None:
        self._buffered: list[Delta] = []
        self.emit: Emit = self._buffer
        self.is_flushed = False
        self.reasoning: list[str] = []
        """Kept only for a run."""

    async def flush(self) -> None:
        """Commit to this attempt's answer: deliver what is buffered, and pass all the rest straight on."""
        if self.is_flushed:
            return
        self.is_flushed = True
        self._deliver = self.options.on_start(self.served_by)
        needs_filter = self.hides_reasoning or self.options.run_id or self.is_translated
        self.emit = self._filter if needs_filter else self._deliver
        buffered = self._buffered
        self._buffered = []
        await self.emit(buffered)

    def disable_verbatim(self) -> None:
        """Have the reply written from the deltas, since the provider's own bytes can't be relayed."""
        self.served_by = replace(self.served_by, is_verbatim=False)

    def close(self) -> None:
        """Break the reference cycle, which would leave the whole answer to the garbage collector."""
        del self.emit

    async def _buffer(self, deltas: list[Delta]) -> None:
        self._buffered += deltas
        if self.is_last or self._has_output(deltas) or self._is_overdue():
            await self.flush()

    def _has_output(self, deltas: list[Delta]) -> bool:
        # In a verbatim relay, even part of a tool call is output.
        if self.served_by.is_verbatim and self.reader.output_size > 0:
            return True
        visible = [delta.without_reasoning() for delta in deltas] if self.hides_reasoning else deltas
        return any(delta.text or delta.reasoning or delta.block for delta in visible)

    def _is_overdue(self) -> bool:
        started_at = self.reader.started_at
        return bool(started_at) and time.monotonic() > started_at + _MAX_BUFFER_SECONDS

    def _filter(self, deltas: list[Delta]) -> Awaitable[None]:
        if self.options.run_id:
            self.reasoning += (delta.reasoning for delta in deltas if delta.reasoning)
        if self.hides_reasoning:
            deltas = [delta.without_reasoning() for delta in deltas]
        if self.is_translated:
            deltas = [replace(delta, block=None) if delta.block else delta for delta in deltas]
        return self._deliver(deltas)
