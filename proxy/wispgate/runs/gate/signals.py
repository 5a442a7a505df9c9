"""Signals: data sent to a run from outside. One is kept until a call waits for it, however early it comes."""

import time
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from wispgate import audit
from wispgate.access.storage import receipts, user_index
from wispgate.access.storage.shares import FillLimit, Shares
from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.runs.gate.call_record import CallRecorder
from wispgate.runs.journal import storage, timers
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run, run_id_for
from wispgate.runs.state.waits import SignalledWait, Wait
from wispgate.store import Change, Check, ConflictError, Delete, Put, Store

KIND = "signal"
ANSWER = "answer"
"""The signal that a question waits for."""


def key(run_id: str, name: str) -> str:
    return f"signal/{run_id}/{name}"


def lifetime(settings: Settings) -> float:
    return settings.approvals.expires + settings.runs.retention


async def send(
    store: Store, settings: Settings, run: Run, name: str, data: Any, sender: Caller, wake_in: float
) -> None:
    """Store a signal within its run's user's share, and make the run due in `wake_in` seconds."""
    if run.ended:
        raise GatewayError(409, "run_ended", f"This run is already {run.status}.")
    owner = run.initial_request.caller
    await storage.require_room(store, settings.limits, owner)
    changes = await send_changes(store, settings, run, name, data, sender)
    changes += storage.daily_count_changes(store, settings.limits, owner, changes)
    changes.append(timers.schedule_change(run.id, time.time() + wake_in))
    changes.append(audit.record("signal_sent", sender, run_id=run.id, signal=name))
    fill = FillLimit.RUN_STEP if name in _awaited_names(run.waits) else FillLimit.NEW_RUN
    try:
        await Shares(store, settings.limits).commit(owner, fill, *changes, durable=True)
    except ConflictError:
        message = "The run has not yet taken the last signal of this name."
        raise GatewayError(409, "signal_pending", message) from None


async def send_changes(
    store: Store, settings: Settings, run: Run, name: str, data: Any, sender: Caller
) -> list[Change]:
    """Return the changes that store a signal. They conflict while an earlier one of this name is there."""
    owner = run.initial_request.caller
    value = {"from": "operator" if sender.kind == "master" else "user", "data": data}
    put = _put_change(key(run.id, name), value, 0, owner, settings)
    return await Shares(store, settings.limits).charge_changes(owner, put, kind=KIND)


def consent_signal(call_id: str) -> str:
    """Name the signal that a call's user has connected an account. No client can send a name with a dot."""
    return f"connected.{call_id}"


def consent_granted_changes(
    settings: Settings, caller: Caller, wake_in: float, call_ids: Sequence[str]
) -> list[Change]:
    """Return the changes that wake the calls waiting for an OAuth grant, for the commit that confirms it."""
    run_ids = {call_id: run_id_for(call_id) or "" for call_id in call_ids}
    keys = (key(run_id, consent_signal(call_id)) for call_id, run_id in run_ids.items())
    return [
        *(_put_change(signal_key, {"from": "gateway"}, None, caller, settings) for signal_key in keys),
        *(timers.schedule_change(run_id, time.time() + wake_in) for run_id in set(run_ids.values())),
    ]


def guard_absent(run_id: str, waits: Iterable[Wait]) -> list[Check]:
    """Return guards for the commit that suspends a run, which must not sleep through a signal just sent."""
    return [Check(key(run_id, name), 0) for name in _awaited_names(waits)]


async def deliver(recorder: CallRecorder, wait: Wait) -> bool:
    """Move the signal that a call waits for into the journal. Return False if none has come."""
    if not isinstance(wait, SignalledWait):
        return False
    record = await recorder.store.get(key(recorder.run.id, wait.signal))
    if not record:
        return False
    answered = ev.CallAnswered(wait.call_id, msgspec.json.decode(record.value))
    [receipt] = await receipts.find(recorder.store, [record.key])
    refund = receipt.release_changes() if receipt else []
    await recorder.commit(answered, Delete(record.key, record.version), *refund, durable=True)
    return True


def _awaited_names(waits: Iterable[Wait]) -> set[str]:
    return {wait.signal for wait in waits if isinstance(wait, SignalledWait)}


def _put_change(
    signal_key: str, value: object, if_version: int | None, owner: Caller, settings: Settings
) -> Put:
    indexes = user_index.index_entry(owner.user_id, owner.key_id, signal_key)
    return Put(signal_key, msgspec.json.encode(value), if_version, time.time() + lifetime(settings), indexes)
