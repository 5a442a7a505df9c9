"""Applies a batch of commits, inside a transaction that the writer has begun."""

import sqlite3
import time
from collections.abc import Sequence

from msgspec import Struct

from wispgate.store.base import Commit, Outcome
from wispgate.store.changes import (
    LAST_POSITION,
    METER_MAX,
    Amend,
    Append,
    Change,
    Check,
    ConflictError,
    Delete,
    OverLimitError,
    Put,
    Reading,
    Reserve,
    Settle,
    Trim,
)


class _Meter(Struct):
    used: int = 0
    reserved: int = 0
    expires_at: float | None = None


class _Log(Struct):
    id: int
    last_position: int = 0
    expires_at: float | None = None


class Transaction:
    """Applies one batch. Its commits mostly share meters and logs, so each is read and written once."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._now = time.time()
        self._serial: int = db.execute("SELECT last FROM serial").fetchone()[0]
        self._meters: dict[str, _Meter] = {}
        self._changed_meters: dict[str, _Meter] = {}
        self._logs: dict[str, _Log] = {}

    def apply(self, commits: list[Commit]) -> list[Outcome]:
        outcomes = [self._apply_commit(commit.changes) for commit in commits]
        self._db.execute("UPDATE serial SET last = ?", (self._serial,))
        self._db.executemany(
            "REPLACE INTO meters VALUES (?, ?, ?, ?)",
            [(name, m.used, m.reserved, m.expires_at) for name, m in self._changed_meters.items()],
        )
        for name, log in self._logs.items():
            self._save_log(name, log)
        return outcomes

    def _apply_commit(self, changes: Sequence[Change]) -> Outcome:
        """Apply or refuse one commit. All guards are checked first, so a refusal leaves nothing to undo."""
        for change in changes:
            if refusal := self._check_guard(change):
                return refusal
        return [self._apply_change(change) for change in changes]

    def _check_guard(self, change: Change) -> ConflictError | OverLimitError | None:
        match change:
            case Reserve():
                meter = self._load_meter(change.meter)
                limit = METER_MAX if change.limit is None else min(change.limit, METER_MAX)
                if meter.used + meter.reserved + change.amount > limit:
                    return OverLimitError(change.meter, Reading(meter.used, meter.reserved))
            case Put() | Delete() | Check() if change.if_version is not None:
                if change.if_version != self._current_version(change.key):
                    return ConflictError(change.key)
        return None

    def _apply_change(self, change: Change) -> int:
        match change:
            case Reserve() | Settle():
                return self._update_meter(change)
            case Put():
                return self._put(change)
            case Append():
                return self._append(change)
            case Delete():
                self._db.execute("DELETE FROM records WHERE key = ?", (change.key,))
            case Amend() if log := self._load_log(change.log):
                update = "UPDATE entries SET value = ? WHERE log = ? AND position = ?"
                self._db.execute(update, (change.value, log.id, min(change.position, LAST_POSITION)))
            case Trim() if log := self._load_log(change.log):
                delete = "DELETE FROM entries WHERE log = ? AND position <= ?"
                self._db.execute(delete, (log.id, min(change.through, LAST_POSITION)))
        return 0

    def _current_version(self, key: str) -> int:
        row = self._db.execute("SELECT version, expires_at FROM records WHERE key = ?", (key,)).fetchone()
        return 0 if row is None or self._is_expired(row[1]) else int(row[0])

    def _put(self, put: Put) -> int:
        version = self._next_serial()
        self._db.execute(
            "REPLACE INTO records VALUES (?, ?, ?, ?)", (version, put.key, put.expires_at, put.value)
        )
        for index, rank in put.indexes.items():
            self._db.execute("INSERT INTO places VALUES (?, ?, ?)", (version, index, rank))
        return version

    def _load_meter(self, name: str) -> _Meter:
        meter = self._meters.get(name)
        if meter is None:
            query = "SELECT used, reserved, expires_at FROM meters WHERE name = ?"
            meter = self._meters[name] = _Meter(*self._db.execute(query, (name,)).fetchone() or ())
        if self._is_expired(meter.expires_at):
            meter = self._meters[name] = _Meter()
        return meter

    def _update_meter(self, change: Reserve | Settle) -> int:
        meter = self._changed_meters[change.meter] = self._load_meter(change.meter)
        if isinstance(change, Reserve):
            meter.reserved += change.amount
        else:
            meter.reserved = max(meter.reserved - change.reserved, 0)
            meter.used = min(meter.used + change.used, METER_MAX - meter.reserved)
        meter.expires_at = change.expires_at
        return meter.used + meter.reserved

    def _load_log(self, name: str) -> _Log | None:
        if name in self._logs:
            return self._logs[name]
        query = "SELECT id, last_position, expires_at FROM logs WHERE name = ?"
        row = self._db.execute(query, (name,)).fetchone()
        return _Log(*row) if row else None

    def _save_log(self, name: str | None, log: _Log) -> None:
        self._db.execute(
            "REPLACE INTO logs VALUES (?, ?, ?, ?)", (log.id, name, log.last_position, log.expires_at)
        )

    def _append(self, append: Append) -> int:
        log = self._load_log(append.log)
        if log and self._is_expired(log.expires_at):
            self._save_log(None, log)
            log = None
        log = self._logs[append.log] = log or _Log(self._next_serial())
        log.last_position += 1
        log.expires_at = append.expires_at
        self._db.execute(
            "INSERT INTO entries VALUES (?, ?, ?, ?)",
            (self._next_serial(), log.id, log.last_position, append.value),
        )
        return log.last_position

    def _next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def _is_expired(self, expires_at: float | None) -> bool:
        return expires_at is not None and expires_at <= self._now
