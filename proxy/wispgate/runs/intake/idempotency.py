"""Idempotency: recognises a repeated request by its `Idempotency-Key`, or else by its user and content."""

import time

import msgspec
from msgspec import Struct

from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest
from wispgate.core.units import DAY, MINUTE
from wispgate.runs.intake.request import RunRequest
from wispgate.runs.journal import cancellation
from wispgate.runs.journal.reader import find_run
from wispgate.runs.state.run import Run
from wispgate.store import Delete, Put, Store

_RETRY_WINDOW = 10 * MINUTE


class OriginalRequest(Struct, frozen=True):
    """The request that started a direct call, for as long as its client is thought to wait for it."""

    arrived: float
    waiting_key: str
    """The key of a record that is deleted if the client cancels the request."""


class _StoredRecord(Struct, frozen=True, omit_defaults=True):
    run_id: str
    start: int = msgspec.field(name="after")
    content_digest: str = msgspec.field(name="content")
    original: OriginalRequest | None = msgspec.field(default=None, name="sender")


class IdempotencyRecord(Struct, frozen=True):
    """What is known of earlier requests like this one."""

    key: str | None = None
    content_digest: str = ""
    is_explicit: bool = False
    """True if the client sent an `Idempotency-Key`."""
    version: int = 0
    run: Run | None = None
    """The run that this request should attach to."""
    start: int = 0
    original: OriginalRequest | None = None

    @property
    def retry_key(self) -> str | None:
        """The key to delete once the reply is delivered."""
        return None if self.is_explicit else self.key

    def save_changes(self, run_id: str, start: int, original: OriginalRequest | None = None) -> list[Put]:
        """Return the changes that point repeats at a run. They conflict if a duplicate request came first."""
        value = msgspec.json.encode(_StoredRecord(run_id, start, self.content_digest, original))
        expires_at = time.time() + (DAY if self.is_explicit else _RETRY_WINDOW)
        return [Put(self.key, value, self.version, expires_at)] if self.key else []


async def find_record(store: Store, request: RunRequest) -> IdempotencyRecord:
    """Look up earlier requests like this one. Raise if it repeats one that can't be replayed."""
    caller = request.caller
    is_explicit = bool(request.idempotency_key)
    if not is_explicit and caller.user_id is None:
        # Strangers may share this key, and their requests must not be taken for each other's.
        return IdempotencyRecord()
    content = digest(request.prompt, request.messages, request.background)
    identity = [request.idempotency_key] if is_explicit else [caller.grant, caller.claims, content]
    key = f"request/{digest(caller.owner, identity)}"
    if not (record := await store.get(key)):
        return IdempotencyRecord(key, content, is_explicit)

    stored = msgspec.json.decode(record.value, type=_StoredRecord)
    if stored.content_digest != content:
        message = "This `Idempotency-Key` was used for a request with another body. Use a new one."
        raise GatewayError(422, "idempotency_key_reused", message)
    run = await find_run(store, stored.run_id)
    if is_explicit and not run:
        message = "This `Idempotency-Key` began a run that has since expired. To start anew, use a new one."
        raise GatewayError(410, "run_expired", message)
    if run and run.was_cancelled and not is_explicit:
        # Refuse once, to end the client's automatic retries. After that, a person is asking again.
        await store.commit(Delete(key))
        raise GatewayError.from_problem(cancellation.CANCELLED)
    # A direct call is remembered only until its client has had the result.
    is_undelivered = run and run.initial_request.call and run.status == "completed"
    attaches = run and (is_explicit or run.has_written or not run.ended or is_undelivered)
    return IdempotencyRecord(
        key, content, is_explicit, record.version, run if attaches else None, stored.start, stored.original
    )


async def mark_delivered(store: Store, run: Run) -> None:
    """Forget the run's requests, so that the same request now means that the user wants it done again."""
    if run.has_written and (keys := {request.retry_key for request in run.requests() if request.retry_key}):
        await store.commit(*map(Delete, keys))
