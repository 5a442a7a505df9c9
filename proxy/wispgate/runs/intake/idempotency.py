"""Recognises a request that was made before: by its `Idempotency-Key`, else by its user and content."""

import time

import msgspec
from msgspec import Struct

from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest
from wispgate.core.messages import Message, Prompt
from wispgate.core.units import DAY, MINUTE
from wispgate.runs.journal import cancellation
from wispgate.runs.journal.reader import find_run
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.store import Delete, Put, Store

_RETRY_WINDOW = 10 * MINUTE


class Request(Struct, frozen=True, kw_only=True):
    caller: Caller
    prompt: Prompt
    messages: list[Message]
    before: tuple[Message, ...] = ()
    """The true history before `messages`, for a client that didn't send it."""
    stubs: tuple[str, ...]
    hold_until: float
    background: bool = False
    idempotency_key: str = ""
    brings_code: bool = False
    """Whether its last message held the code that confirmed a connection."""


class Sender(Struct, frozen=True):
    """The request that started a direct call, for as long as its client is thought to wait for it."""

    arrived: float
    waiting_key: str
    """The key of a record that is deleted if the client cancels the request."""


class _Pointer(Struct, frozen=True, omit_defaults=True):
    run_id: str
    after: int
    content: str
    sender: Sender | None = None


class Precedent(Struct, frozen=True):
    """What is known of earlier requests like this one."""

    key: str | None = None
    content: str = ""
    is_named: bool = False
    version: int = 0
    run: Run | None = None
    """The run that this request should attach to."""
    after: int = 0
    sender: Sender | None = None

    @property
    def retry_key(self) -> str | None:
        """To be deleted once the reply is delivered."""
        return None if self.is_named else self.key

    def setting(self, run_id: str, after: int, sender: Sender | None = None) -> list[Put]:
        """For the commit that acts on the request. It conflicts if a twin's came first."""
        value = msgspec.json.encode(_Pointer(run_id, after, self.content, sender))
        expires_at = time.time() + (DAY if self.is_named else _RETRY_WINDOW)
        return [Put(self.key, value, self.version, expires_at)] if self.key else []


async def mark_delivered(store: Store, run: Run) -> None:
    """From now on, the same request means that the user wants it done again."""
    keys = {event.retry_key for event in run.events if isinstance(event, ev.Asked) and event.retry_key}
    if keys and run.wrote:
        await store.commit(*map(Delete, keys))


async def mark_fetched(store: Store, caller: Caller, run: Run) -> None:
    """A background run has no reply, so it is delivered when its user has read its end."""
    if run.is_background and run.status == "completed" and caller.owner == run.owner:
        await mark_delivered(store, run)


async def precedent_of(store: Store, request: Request) -> Precedent:
    caller, is_named = request.caller, bool(request.idempotency_key)
    if not is_named and caller.user_id is None:
        # Strangers may share this key, and their requests must not be taken for each other's.
        return Precedent()
    content = digest(request.prompt, request.messages, request.background)
    sameness = [request.idempotency_key] if is_named else [caller.grant, caller.claims, content]
    key = f"request/{digest(caller.owner, sameness)}"
    if not (record := await store.get(key)):
        return Precedent(key, content, is_named)

    pointer = msgspec.json.decode(record.value, type=_Pointer)
    if pointer.content != content:
        message = "This `Idempotency-Key` was used for a request with another body. Use a new one."
        raise GatewayError(422, "idempotency_key_reused", message)
    run = await find_run(store, pointer.run_id)
    if is_named and not run:
        message = "This `Idempotency-Key` began a run that has since expired. To start anew, use a new one."
        raise GatewayError(410, "run_expired", message)
    if run and run.was_stopped and not is_named:
        # Once, to end the client's own retries. After that, a person is asking again.
        await store.commit(Delete(key))
        raise GatewayError.of(cancellation.CANCELLED)
    # A direct call is remembered only until its client has had the result.
    attaches = run and (
        is_named or run.wrote or not run.ended or (run.first.call and run.status == "completed")
    )
    return Precedent(
        key, content, is_named, record.version, run if attaches else None, pointer.after, pointer.sender
    )
