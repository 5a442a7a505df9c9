"""Tells the operator's systems that a run waits, and when such a run ends, as Standard Webhooks."""

import asyncio
import hmac
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import structlog
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access import personal
from wispgate.config import Settings, Webhook
from wispgate.core.ids import new_id
from wispgate.core.units import DAY, HOUR, MINUTE, iso_time
from wispgate.net.clients import Clients
from wispgate.runs.state import events as ev
from wispgate.runs.state import views
from wispgate.runs.state.run import Run
from wispgate.store import Change, ConflictError, Delete, Put, Record, Store, StoreDownError

# Not in the index of due runs, or a receiver that hangs would hold them up.
_INDEX = "webhooks"
_PAUSES = (1, 5, 30, 2 * MINUTE, 10 * MINUTE, HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR)
_TIMEOUT = 10
_AT_ONCE = 20

log = structlog.get_logger()


class _Message(Struct, frozen=True):
    id: str
    type: str
    timestamp: str
    data: dict[str, Any]
    failures: int = 0

    def due_at(self, when: float, if_version: int) -> Put:
        key = f"webhook/{self.id}"
        indexes = {_INDEX: f"{iso_time(when)} {self.id}"}
        indexes |= personal.listing(self.data["user"], self.data["key_id"], key)
        return Put(key, msgspec.json.encode(self), if_version, when + 7 * DAY, indexes)


def of_waits(run: Run, parked: ev.Parked, settings: Settings) -> list[Change]:
    """For the commit that parks a run, so that neither is stored without the other."""
    new = [views.wait(run, wait) for wait in parked.for_others if wait not in run.waited_for]
    return _queuing(run, "run.waiting", settings, waits=new) if new else []


def of_end(run: Run, status: str, settings: Settings) -> list[Change]:
    is_awaited = run.waited_for or run.is_background
    return _queuing(run, "run.ended", settings, status=status) if is_awaited else []


def _queuing(run: Run, kind: str, settings: Settings, **facts: Any) -> list[Change]:
    now, caller = time.time(), run.first.caller
    data = {"run_id": run.id, "key_id": caller.key_id, "user": caller.user_id, **facts}
    return [_Message(new_id("msg"), kind, iso_time(now), data).due_at(now, 0)] if settings.webhook else []


async def keep_sending(store: Store, clients: Clients, configured: Callable[[], Webhook | None]) -> None:
    while True:
        due: Sequence[Record] = ()
        with suppress(StoreDownError):
            if webhook := configured():
                due = await store.scan(_INDEX, before=f"{iso_time(time.time())}~", limit=_AT_ONCE)
                await asyncio.gather(*(_attempt(store, clients, webhook, record) for record in due))
        await asyncio.sleep(0 if len(due) == _AT_ONCE else 0.5)


async def _attempt(store: Store, clients: Clients, webhook: Webhook, record: Record) -> None:
    message = msgspec.json.decode(record.value, type=_Message)
    with suppress(ConflictError):
        # Putting it off claims it, and brings it back if this process dies.
        [version] = await store.commit(message.due_at(time.time() + _TIMEOUT + 2, record.version))
        if not (cause := await _send(clients, webhook, message)):
            await store.commit(Delete(record.key, version))
        elif message.failures < len(_PAUSES):
            log.warning("webhook failed", id=message.id, cause=cause, next_try_in=_PAUSES[message.failures])
            again = replace(message, failures=message.failures + 1)
            await store.commit(again.due_at(time.time() + _PAUSES[message.failures], version))
        else:
            lost = audit.record("webhook_abandoned", None, run_id=message.data["run_id"], error=cause)
            await store.commit(Delete(record.key, version), lost)


async def _send(clients: Clients, webhook: Webhook, message: _Message) -> str | None:
    """Gives the cause of a failure."""
    body = msgspec.json.encode({"type": message.type, "timestamp": message.timestamp, "data": message.data})
    now, secret = str(int(time.time())), b64decode(webhook.secret.removeprefix("whsec_"))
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
