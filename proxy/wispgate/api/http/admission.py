"""Load shedding: each request waits for its turn, or gets a quick 503 if that would take too long."""

import random
import re
import time
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
import structlog
from msgspec import Raw, Struct

from wispgate.api.http.bodies import receive_body
from wispgate.api.http.client_ip import address_of
from wispgate.api.http.context import Visit
from wispgate.api.http.fair_queue import FairQueue, Sender
from wispgate.api.http.throttle import LARGE_BODY, Throttle
from wispgate.core import stalls
from wispgate.core.errors import GatewayError
from wispgate.core.units import MIB
from wispgate.store import Store

OVERLOADED = "overloaded"

_NEW_WORK = re.compile(
    r"(/v1)?/(chat/completions|messages(/count_tokens)?|responses|embeddings|tokens|mcp)/?"
)
_RUN_OR_CALL_ID = re.compile(rb"(?:run|call|mcpr)_[0-9a-f]{24}")
# Reading a larger body only to refuse it would add to the overload.
_MAX_INSPECTED_BODY = 4 * MIB
_MAX_KNOWN_CREDENTIALS = 100_000
_LOG_INTERVAL = 10

log = structlog.get_logger()


class Admission:
    """Keeps three queues, so that a flood of new work delays neither runs under way nor decisions."""

    def __init__(self, store: Store) -> None:
        # The event loop is idle while the store works, which would pass for room to start more.
        self._new_work = FairQueue(is_paused=store.is_behind)
        self._continuations = FairQueue()
        """Answers to a run's calls or questions, which come to the same routes as new work."""
        self._other_routes = FairQueue()
        self._throttle = Throttle()
        self._senders: dict[int, Sender] = {}
        """By a hash of the credential, so that refusing a request needs no look-up in the store."""
        self._next_warning = 0.0

    async def admit(self, visit: Visit, scope: Any, receive: Any) -> None:
        """Returns when the request may start, or raises a 503."""
        if scope["path"].startswith("/health/"):
            return
        sender = self._senders.get(_credential_hash(visit)) or Sender("", address_of(scope))
        visit.sender = sender
        max_wait = visit.gateway.config.settings.limits.queue_wait
        is_new_work = scope["method"] == "POST" and bool(_NEW_WORK.fullmatch(scope["path"]))
        visit.is_new_work = is_new_work
        queue = self._new_work if is_new_work else self._other_routes
        if queue.would_wait_over(sender, max_wait):
            queue = self._continuations
            if not (is_new_work and await _continues_a_run(visit, receive)):
                raise self._refusal()
            if queue.would_wait_over(sender, max_wait):
                raise self._refusal()
        await queue.wait_for_turn(sender)

    def remember(self, visit: Visit) -> None:
        """Notes whose credential this is. Until then its requests queue with strangers', by address."""
        caller = visit.caller
        if caller.kind != "public":  # All its visitors send the same credential.
            visitor = caller.token and caller.token.visitor
            visit.sender = Sender(caller.key_id, visitor or caller.user_id or "")
            if len(self._senders) >= _MAX_KNOWN_CREDENTIALS:
                self._senders.clear()
            self._senders[_credential_hash(visit)] = visit.sender
        self._throttle.saw(visit.sender)
        stalls.on_stall.set(partial(self._throttle.charge, visit.sender))

    async def admit_body(self, visit: Visit, body: bytes, receive: Any) -> None:
        """Returns when the body may be worked on, or raises a 503.

        This comes after the upload, since a client could otherwise finish many uploads at the same moment.
        """
        if visit.is_new_work or len(body) >= LARGE_BODY:
            if self._throttle.is_backed_up(visit.sender, visit.gateway.config.settings.limits.queue_wait):
                raise self._refusal()
            # The body has been read, so the next message can only say that the connection is over.
            await self._throttle.wait_for_turn(visit.sender, body, client_left=receive)

    def _refusal(self) -> GatewayError:
        if (now := time.monotonic()) >= self._next_warning:
            self._next_warning = now + _LOG_INTERVAL
            log.warning(OVERLOADED, message="Requests are being refused. Add workers or replicas.")
        # Spread out, so that those who were refused together don't come back together.
        retry = {"retry-after": str(random.randint(1, 3))}
        return GatewayError(503, OVERLOADED, "The gateway is too busy. Try again shortly.", headers=retry)


def _credential_hash(visit: Visit) -> int:
    headers = visit.headers
    return hash(headers.get(b"authorization") or headers.get(b"x-api-key") or headers.get(b"cookie"))


class _McpParams(Struct, rename="camel"):
    request_state: str = ""


class _Conversation(Struct):
    """A request in any API, as far as it shows what the request follows."""

    messages: list[Raw] = []
    input: list[Raw] | str = ""
    params: _McpParams = msgspec.field(default_factory=_McpParams)


_decode = msgspec.json.Decoder(_Conversation).decode


async def _continues_a_run(visit: Visit, receive: Any) -> bool:
    """Whether the last two messages name a run or a call. A client that fakes this only changes its queue."""
    size = int(visit.headers.get(b"content-length", 0))
    most = min(_MAX_INSPECTED_BODY, visit.gateway.config.settings.limits.request_body)
    if not 0 < size <= most or b"content-encoding" in visit.headers:
        return False
    body = visit.body = await receive_body(visit, receive, most)
    if _RUN_OR_CALL_ID.search(body):
        with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            request = _decode(body)
            items = request.messages or (request.input if isinstance(request.input, list) else [])
            return bool(request.params.request_state or _RUN_OR_CALL_ID.search(b"".join(items[-2:])))
    return False
