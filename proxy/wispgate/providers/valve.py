"""Between one attempt's answer and whoever listens. Until it opens, another model can still answer."""

import time
from collections.abc import Awaitable, Callable

from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.messages import Answerer, Delta
from wispgate.providers.reading import Emit
from wispgate.wire.answer import Reader

# Nothing is sent while it is shut, not even heartbeats, and proxies cut a silent connection.
_LONGEST_SHUT = 15


class Listener(Struct, frozen=True, kw_only=True):
    begin: Callable[[Answerer], Emit]
    """Called once, with the model whose answer counts."""
    on_admitted: Callable[[dict[str, str]], None] | None = None
    """Gets the rate limit headers."""
    before_sending: Callable[[], Awaitable[None]] | None = None
    """Awaited once a call has its reservation. If it raises, nothing is sent or charged."""
    run_id: str | None = None
    call_id: str | None = None
    """Of the call that spawned the subagent which is asking."""
    prefers: Answerer | None = None
    """The deployment that has the conversation cached, and can read what it signed."""
    patience: float = 0
    """How long to wait for a limit to lift."""


class Valve:
    def __init__(
        self,
        listener: Listener,
        answerer: Answerer,
        reader: Reader,
        *,
        is_last: bool,
        hides: bool,
        is_foreign: bool,
    ) -> None:
        """`hides` withholds reasoning. Blocks are withheld if they are in an API foreign to the client."""
        self.answerer, self._listener, self._reader = answerer, listener, reader
        self._is_last, self._hides, self._is_foreign = is_last, hides, is_foreign
        self.is_open = False
        self.thoughts: list[str] = []
        """Kept only for a run."""
        self.emit: Emit = self._while_shut
        self._held: list[Delta] = []

    async def open(self) -> None:
        if not self.is_open:
            self.is_open = True
            self._onward = self._listener.begin(self.answerer)
            self.emit = (
                self._sift if self._hides or self._listener.run_id or self._is_foreign else self._onward
            )
            held, self._held = self._held, []
            await self.emit(held)

    async def _while_shut(self, deltas: list[Delta]) -> None:
        self._held += deltas
        shown = [each.without_reasoning() for each in deltas] if self._hides else deltas
        has_output = any(each.text or each.reasoning or each.block for each in shown)
        # Relayed as it came, even part of a call is output.
        has_output |= self.answerer.is_verbatim and self._reader.output_size > 0
        is_overdue = self._reader.first_at and time.monotonic() > self._reader.first_at + _LONGEST_SHUT
        if self._is_last or has_output or is_overdue:
            await self.open()

    def _sift(self, deltas: list[Delta]) -> Awaitable[None]:
        if self._listener.run_id:
            self.thoughts += (each.reasoning for each in deltas if each.reasoning)
        if self._hides:
            deltas = [each.without_reasoning() for each in deltas]
        if self._is_foreign:
            deltas = [replace(each, block=None) if each.block else each for each in deltas]
        return self._onward(deltas)
