"""Stores each message of a conversation once, however many turns send it again."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import msgspec

from wispgate.access.storage import receipts, shares, user_index
from wispgate.access.storage.receipts import Receipt
from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.ids import digest
from wispgate.core.messages import Message
from wispgate.core.units import DAY, KIB, MIB
from wispgate.runs.state.events import RequestReceived
from wispgate.store import Change, ConflictError, Put, Record, Store

KIND = "message"

# A record costs the store about the same time whatever its size, so a long history is stored in bundles.
_BUNDLE_FROM = 256
_MAX_BUNDLED_BYTES = 128 * KIB
_BUNDLE_BYTES = MIB
_MIN_BUNDLE = 48

_decode = msgspec.json.Decoder(Message | list[Message]).decode


def key_for(message_id: str) -> str:
    return f"message/{message_id}"


def lifetime(settings: Settings) -> float:
    """Return how long a message is kept after the last moment at which a run could begin with it."""
    return max(settings.runs.retention, longest_wait(settings))


def longest_wait(settings: Settings) -> float:
    return settings.approvals.expires + settings.runs.lease


async def save_changes(
    store: Store, settings: Settings, caller: Caller, messages: Sequence[Message]
) -> tuple[tuple[str, ...], list[Change]]:
    """Return the ids that `load` takes, and the changes that store and charge the new messages."""
    parts: Sequence[Message | list[Message]] = messages
    if len(messages) > _BUNDLE_FROM:
        parts = list(_split_into_bundles(messages))
    ids = tuple(digest(caller.owner, caller.key_id, part) for part in parts)
    return ids, await _put_changes(store, settings, caller, dict(zip(map(key_for, ids), parts, strict=True)))


async def _put_changes(
    store: Store, settings: Settings, caller: Caller, unique: dict[str, Message | list[Message]]
) -> list[Change]:
    now = time.time()
    fresh_until = now + min(DAY, settings.runs.retention) / 8
    needed_until = fresh_until + longest_wait(settings)
    changes: list[Change] = []
    for (key, part), earlier in zip(unique.items(), await receipts.find(store, list(unique)), strict=True):
        # The receipt says that a message has most of its life left, without reading the message.
        if earlier and now < earlier.since:
            continue
        indexes = user_index.index_entry(caller.user_id, caller.key_id, key)
        put = Put(key, msgspec.json.encode(part), None, fresh_until + lifetime(settings), indexes)
        receipt = Receipt(
            key, expires_at=put.expires_at, kind=KIND, since=fresh_until, needed_until=needed_until
        )
        changes += [put, *shares.complete_receipt(store, receipt, caller, put).charge_changes(earlier)]
    return changes


async def renew_changes(store: Store, settings: Settings, request: RequestReceived) -> list[Change]:
    """Return the changes that keep a run's history through another wait. It is first stored for only one."""
    records = await _read_records(store, request.history, allow_gaps=False)
    parts = {record.key: _decode(record.value) for record in records}
    return await _put_changes(store, settings, request.caller, parts)


async def rewrite(
    store: Store, settings: Settings, caller: Caller, ids: Sequence[str], edit: Callable[[Message], Message]
) -> None:
    """Edit stored messages in place. They keep their ids, their expiry and their charge."""
    for key in map(key_for, ids):
        while record := await store.get(key):
            part = _decode(record.value)
            edited = list(map(edit, part)) if isinstance(part, list) else edit(part)
            if edited == part:
                break
            [receipt] = await receipts.find(store, [key])
            expires_at = (receipt and receipt.expires_at) or time.time() + lifetime(settings)
            indexes = user_index.index_entry(caller.user_id, caller.key_id, key)
            put = Put(key, msgspec.json.encode(edited), record.version, expires_at, indexes)
            with suppress(ConflictError):
                await store.commit(put, durable=True)


async def load(store: Store, ids: Sequence[str], *, allow_gaps: bool = False) -> list[Message]:
    """Read messages by their ids. One that has expired is an error, unless `allow_gaps` is set."""
    found: list[Message] = []
    for record in await _read_records(store, ids, allow_gaps=allow_gaps):
        part = _decode(record.value)
        found += part if isinstance(part, list) else [part]
    return found


async def _read_records(store: Store, ids: Sequence[str], *, allow_gaps: bool) -> list[Record]:
    records = await store.get_many(list(map(key_for, ids)))
    if not allow_gaps and not all(records):
        raise GatewayError(410, "history_expired", "The run's conversation has expired (runs.retention).")
    return [record for record in records if record]


def _split_into_bundles(messages: Sequence[Message]) -> Iterator[Message | list[Message]]:
    """Group the small messages. Large ones stay single, as do those after the last whole bundle.

    A bundle's end depends on its content, so later turns make the same ones even if they drop old messages.
    """
    bundle: list[Message] = []
    size = 0
    for message in messages:
        length = len(msgspec.json.encode(message))
        if length > _MAX_BUNDLED_BYTES:
            if bundle:
                yield bundle
            yield message
            bundle = []
            size = 0
            continue
        bundle.append(message)
        size += length
        is_boundary = len(bundle) >= _MIN_BUNDLE and digest(message).endswith("0")
        if is_boundary or size >= _BUNDLE_BYTES or len(bundle) >= _BUNDLE_FROM:
            yield bundle
            bundle = []
            size = 0
    yield from bundle
