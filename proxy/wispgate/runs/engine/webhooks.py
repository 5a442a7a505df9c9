"""Sends Standard Webhooks that say when a run waits, and when such a run ends.

A message is queued in the same commit as the event that it reports (a transactional outbox), and is
delivered at least once.
"""

import asyncio
import hmac
import time
from base64 import b64decode, b64encode
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import structlog
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access.storage import user_index
from wispgate.config import Settings, WebhookConfig
from wispgate.core.background import repeat
from wispgate.core.ids import new_id
from wispgate.core.units import DAY, HOUR, MINUTE, iso_time
from wispgate.net.clients import HttpClients
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.store import Change, ConflictError, Delete, Put, Record, Store

# Not in the index of due runs, or a receiver that hangs would hold them up.
_INDEX = "webhooks"
_RETRY_DELAYS = (1, 5, 30, 2 * MINUTE, 10 * MINUTE, HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR)
_TIMEOUT = 10
_BATCH_SIZE = 20
_POLL_SECONDS = 0.5

log = structlog.get_logger()


class _Message(Struct, frozen=True):
    id: str
    type: str
    timestamp: str
    data: dict[str, Any]
    failures: int = 0

    def schedule_change(self, when: float, if_version: int) -> Put:
        key = f"webhook/{self.id}"
        indexes = {_INDEX: f"{iso_time(when)} {self.id}"}
        indexes |= user_index.index_entry(self.data["user"], self.data["key_id"], key)
        return Put(key, msgspec.json.encode(self), if_version, when + 7 * DAY, indexes)


def waiting_changes(run: Run, suspended: ev.RunSuspended, settings: Settings) -> list[Change]:
    """Return the changes that queue `run.waiting`, if the run has a new wait that someone must act on."""
    new = [wait for wait in suspended.actionable_waits if wait not in run.announced_waits]
    waits = [wait.to_json(run.calls[wait.call_id].tool_call.name) for wait in new]
    return _queue_changes(run, "run.waiting", settings, waits=waits) if waits else []


def ended_changes(run: Run, status: str, settings: Settings) -> list[Change]:
    """Return the changes that queue `run.ended`, if the run had such a wait or is in the background."""
    is_awaited = run.announced_waits or run.is_background
    return _queue_changes(run, "run.ended", settings, status=status) if is_awaited else []


def _queue_changes(run: Run, kind: str, settings: Settings, **fields: Any) -> list[Change]:
    if not settings.webhook:
        return []
    now = time.time()
    caller = run.initial_request.caller
    data = {"run_id": run.id, "key_id": caller.key_id, "user": caller.user_id, **fields}
    return [_Message(new_id("msg"), kind, iso_time(now), data).schedule_change(now, 0)]


async def keep_sending(
    store: Store, clients: HttpClients, configured: Callable[[], WebhookConfig | None]
) -> None:
    """Deliver the queued messages as they come due, until cancelled."""

    async def send_due() -> None:
        while webhook := configured():
            due = await store.scan(_INDEX, before=f"{iso_time(time.time())}~", limit=_BATCH_SIZE)
            await asyncio.gather(*(_attempt(store, clients, webhook, record) for record in due))
            if len(due) < _BATCH_SIZE:
                return

    await repeat("webhook delivery", send_due, every=_POLL_SECONDS)


async def _attempt(store: Store, clients: HttpClients, webhook: WebhookConfig, record: Record) -> None:
    """Try to deliver one message, then delete it, schedule a retry or give up."""
    message = msgspec.json.decode(record.value, type=_Message)
    with suppress(ConflictError):
        # Putting it off claims it, and brings it back if this process dies.
        [version] = await store.commit(message.schedule_change(time.time() + _TIMEOUT + 2, record.version))
        if not (cause := await _send(clients, webhook, message)):
            await store.commit(Delete(record.key, version))
        elif message.failures < len(_RETRY_DELAYS):
            delay = _RETRY_DELAYS[message.failures]
            log.warning("webhook failed", id=message.id, cause=cause, next_try_in=delay)
            retry = replace(message, failures=message.failures + 1)
            await store.commit(retry.schedule_change(time.time() + delay, version))
        else:
            abandoned = audit.record("webhook_abandoned", None, run_id=message.data["run_id"], error=cause)
            await store.commit(Delete(record.key, version), abandoned)


async def _send(clients: HttpClients, webhook: WebhookConfig, message: _Message) -> str | None:
    """Sign and post a message. Return the cause of its failure, if it fails."""
    body = msgspec.json.encode({"type": message.type, "timestamp": message.timestamp, "data": message.data})
    now = str(int(time.time()))
    secret = b64decode(webhook.secret.removeprefix("whsec_"))
    signature = b64encode(hmac.digest(secret, f"{message.id}.{now}.".encode() + body, "sha256")).decode()
    headers = {
        "content-type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": now,
        "webhook-signature": f"v1,{signature}",
    }
    try:
        request = clients.tools.stream("POST", webhook.url, content=body, headers=headers)
        async with asyncio.timeout(_TIMEOUT), request as response:
            return None if response.is_success else f"It answered {response.status_code}."
    except Exception as error:
        return f"No answer came ({type(error).__name__})."  # httpx's own words may quote the URL.
