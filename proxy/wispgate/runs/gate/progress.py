"""Puts what a tool reports of its progress into the journal, a few times a second at most."""

import math
import time
from contextlib import suppress

from wispgate.core.errors import GatewayError
from wispgate.core.secrets import Secrets
from wispgate.runs.journal.writer import Journal
from wispgate.runs.state import events as ev

_INTERVAL = 0.2


class Recorder:
    def __init__(self, journal: Journal, call_id: str, secrets: Secrets) -> None:
        self._journal, self._call_id, self._secrets = journal, call_id, secrets
        self._quiet_until = 0.0

    async def take(self, done: float, total: float | None = None, message: str | None = None) -> None:
        if time.monotonic() < self._quiet_until or not math.isfinite(done + (total or 0)):
            return
        self._quiet_until = time.monotonic() + _INTERVAL
        text = message and self._secrets.scrub(message.encode(errors="replace").decode())[:500]
        with suppress(GatewayError):
            await self._journal.commit(ev.CallProgressed(self._call_id, done, total, text))

    def close(self) -> None:
        """Later reports are dropped: the run may be elsewhere by then."""
        self._quiet_until = math.inf
