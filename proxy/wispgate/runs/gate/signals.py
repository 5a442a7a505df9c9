"""Signals: data sent to a run from outside. One is kept until a call waits for it, however early it comes."""

import time
from typing import Any

import msgspec

from wispgate.access import personal, receipts
from wispgate.access.shares import Fill, Shares
from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.tool import Question, Signal, Timer
from wispgate.runs.gate.call_record import Trail
from wispgate.runs.journal import storage
from wispgate.runs.state import events as ev
from wispgate.runs.state.run import Run
from wispgate.runs.state.waits import QuestionWait, SignalledWait, SignalWait, TimerWait, Wait
from wispgate.store import Change, Check, Delete, Put, Store

KIND = "signal"
ANSWER = "answer"
"""The signal that a question waits for."""


def key(run_id: str, name: str) -> str:
    return f"signal/{run_id}/{name}"


def lifetime(settings: Settings) -> float:
    return settings.approvals.expires + settings.runs.retention


async def send(
    store: Store, settings: Settings, run: Run, name: str, data: Any, sender: Caller, *also: Change
) -> None:
    """Store a signal within its run's user's share. Raises `ConflictError` as `sending` says."""
    owner = run.first.caller
    changes = await sending(store, settings, run, name, data, sender)
    changes += storage.counting_today(store, settings.limits, owner, changes)
    fill = (
        Fill.UNDER_WAY
        if any(isinstance(wait, SignalledWait) and wait.signal == name for wait in run.waits)
        else Fill.NEW
    )
    await Shares(store, settings.limits).commit(owner, fill, *changes, *also, durable=True)


async def sending(
    store: Store, settings: Settings, run: Run, name: str, data: Any, sender: Caller
) -> list[Change]:
    """Return the changes that store a signal. They conflict while an earlier one of this name is there."""
    value = {"from": "operator" if sender.kind == "master" else "user", "data": data}
    put = _putting(key(run.id, name), value, 0, run.first.caller, settings)
    return await Shares(store, settings.limits).charging(run.first.caller, put, kind=KIND)


def from_gateway(run_id: str, owner: Caller, name: str, settings: Settings) -> Put:
    return _putting(key(run_id, name), {"from": "gateway"}, None, owner, settings)


def _putting(record: str, value: object, if_version: int | None, owner: Caller, settings: Settings) -> Put:
    expires_at = time.time() + lifetime(settings)
    listed = personal.listing(owner.user_id, owner.key_id, record)
    return Put(record, msgspec.json.encode(value), if_version, expires_at, listed)


def wait_of(call_id: str, wanted: Timer | Signal | Question) -> Wait:
    match wanted:
        case Signal(until, name):
            return SignalWait(call_id, until, signal=name)
        case Question(until, text, server, schema):
            written = None if schema is None else msgspec.json.encode(schema)
            return QuestionWait(call_id, until, signal=ANSWER, question=text, server=server, schema=written)
    return TimerWait(call_id, wanted.until)


def still_absent(run_id: str, waits: list[Wait]) -> list[Check]:
    """Guards the commit that parks a run, which would otherwise sleep through a signal just sent."""
    return [
        Check(key(run_id, name), 0)
        for name in {wait.signal for wait in waits if isinstance(wait, SignalledWait)}
        if name
    ]


async def deliver(trail: Trail, wait: Wait) -> bool:
    """Moves the signal that a call waits for into the journal, if it has come."""
    if not isinstance(wait, SignalledWait):
        return False
    record = await trail.journal.store.get(key(trail.journal.run.id, wait.signal))
    if record:
        answered = ev.CallAnswered(wait.call_id, msgspec.json.decode(record.value))
        [receipt] = await receipts.find(trail.journal.store, [record.key])
        refund = receipt.releasing() if receipt else []
        await trail.commit(answered, Delete(record.key, record.version), *refund, durable=True)
    return bool(record)
