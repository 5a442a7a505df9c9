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
from wispgate.api.http.context import RequestContext
from wispgate.api.http.fairness import LARGE_BODY, FairQueue, Sender, Throttle
from wispgate.core import stalls
from wispgate.core.errors import GatewayError
from wispgate.core.units import MIB
from wispgate.store import Store

OVERLOADED = "overloaded"

_WORK = "chat/completions", "messages", "messages/count_tokens", "responses", "embeddings", "tokens", "mcp"
_NEW_WORK_PATHS = {f"{prefix}/{name}{end}" for prefix in ("", "/v1") for name in _WORK for end in ("", "/")}
_RUN_OR_CALL_ID = re.compile(rb"(?:run|call|mcpr)_[0-9a-f]{24}")
# Reading a larger body only to refuse it would add to the overload.
_MAX_INSPECTED_BODY = 4 * MIB
_MAX_KNOWN_CREDENTIALS = 100_000
_WARNING_INTERVAL_SECONDS = 10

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

    async def admit(self, context: RequestContext, receive: Any) -> None:
        """Wait until the request may start, or raise a 503."""
        if context.scope["path"].startswith("/health/"):
            return
        sender = self._senders.get(_credential_hash(context.headers)) or Sender("", context.client_ip)
        context.record_sender(sender)
        max_wait = context.services.settings.limits.queue_wait
        is_new_work = _is_new_work(context.scope)
        queue = self._new_work if is_new_work else self._other_routes
        if queue.would_wait_over(sender, max_wait):
            queue = self._continuations
            if not (is_new_work and await _continues_a_run(context, receive)):
                raise self._overloaded()
            if queue.would_wait_over(sender, max_wait):
                raise self._overloaded()
        await queue.wait_for_turn(sender)

    def remember_sender(self, context: RequestContext) -> None:
        """Note whose credential this is. Until then, its requests queue with strangers', by address."""
        caller = context.caller
        if caller.kind != "public":  # All its visitors send the same credential.
            user = (caller.token and caller.token.visitor) or caller.user_id or ""
            if context.sender != (caller.key_id, user):
                context.record_sender(Sender(caller.key_id, user))
                if len(self._senders) >= _MAX_KNOWN_CREDENTIALS:
                    self._senders.clear()
                self._senders[_credential_hash(context.headers)] = context.sender
        self._throttle.note_request(context.sender)
        stalls.on_stall.set(partial(self._throttle.charge, context.sender))

    async def admit_body(self, context: RequestContext, body: bytes, receive: Any) -> None:
        """Wait until the body may be worked on, or raise a 503.

        This comes after the upload, since a client could otherwise finish many uploads at the same moment.
        """
        sender = context.sender
        if len(body) >= LARGE_BODY or (self._throttle.is_tracking(sender) and _is_new_work(context.scope)):
            if self._throttle.is_backed_up(sender, context.services.settings.limits.queue_wait):
                raise self._overloaded()
            # The body has been read, so the next message can only say that the connection is over.
            await self._throttle.wait_for_turn(sender, body, client_left=receive)

    def _overloaded(self) -> GatewayError:
        if (now := time.monotonic()) >= self._next_warning:
            self._next_warning = now + _WARNING_INTERVAL_SECONDS
            log.warning(OVERLOADED, message="Requests are being refused. Add workers or replicas.")
        # With jitter, so that those who were refused together don't come back together.
        retry = {"retry-after": str(random.randint(1, 3))}
        return GatewayError(503, OVERLOADED, "The gateway is too busy. Try again shortly.", headers=retry)


def _is_new_work(scope: Any) -> bool:
    return scope["method"] == "POST" and scope["path"] in _NEW_WORK_PATHS


def _credential_hash(headers: dict[bytes, bytes]) -> int:
    return hash(headers.get(b"authorization") or headers.get(b"x-api-key") or headers.get(b"cookie"))


class _McpParams(Struct, rename="camel"):
    request_state: str = ""


class _Conversation(Struct):
    """The fields, in any API's request, that show whether it continues a run."""

    messages: list[Raw] = []
    input: list[Raw] | str = ""
    params: _McpParams = msgspec.field(default_factory=_McpParams)


_decode_conversation = msgspec.json.Decoder(_Conversation).decode


async def _continues_a_run(context: RequestContext, receive: Any) -> bool:
    """Return whether the last two messages name a run or a call. Faking this changes only the queue."""
    size = int(context.headers.get(b"content-length", 0))
    limit = min(_MAX_INSPECTED_BODY, context.services.settings.limits.request_body)
    if not 0 < size <= limit or b"content-encoding" in context.headers:
        return False
    body = await receive_body(context, receive, limit)
    context.record_body(body)
    if _RUN_OR_CALL_ID.search(body):
        with suppress(msgspec.DecodeError, RecursionError, UnicodeDecodeError):
            request = _decode_conversation(body)
            items = request.messages or (request.input if isinstance(request.input, list) else [])
            return bool(request.params.request_state or _RUN_OR_CALL_ID.search(b"".join(items[-2:])))
    return False
