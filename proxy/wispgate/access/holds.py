"""A model call's reservation, as a record: whoever deletes it settles it, so it is settled once."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate import audit
from wispgate.access import meters, personal
from wispgate.core.allowance import NANO
from wispgate.core.caller import Caller
from wispgate.core.usage import Usage
from wispgate.store import Change, ConflictError, Delete, Put, Record, Store
from wispgate.wire.chat.usage import encode_usage

INDEX = "holds"
_ERASED = "Its user was erased during the call, so the most that it could cost is charged."


class Hold(Struct, frozen=True, array_like=True):
    key: str
    """`hold/PROCESS/NUMBER`, which is also its rank."""
    caller: Caller
    model: str
    run_id: str | None
    lines: list[meters.Line]
    worst: Usage
    worst_cost: int | None

    @classmethod
    def of(cls, record: Record) -> "Hold":
        return msgspec.json.decode(record.value, type=cls)

    def placing(self, if_version: int | None = None) -> Put:
        erasable = personal.listing(self.caller.user_id, self.caller.key_id, self.key)
        return Put(self.key, msgspec.json.encode(self), if_version, indexes={INDEX: self.key} | erasable)

    def releasing(self) -> list[Change]:
        """For a call that was never made."""
        return [line.settling(0) for line in self.lines]

    def settling(self, usage: Usage, cost: int | None, **facts: Any) -> list[Change]:
        now, changes = time.time(), list[Change]()
        for line in self.lines:
            if line.kind == "spend":
                changes.append(line.settling(cost or 0))
            elif line.kind == "parallel":
                changes.append(line.settling(0))
            elif line.kind == "tokens":
                # The input counted in the minute when the call began; the output counts in this one.
                current = meters.tokens(line.account, now, 0)
                is_same = current.meter == line.meter
                changes.append(
                    line.settling(usage.input + usage.output) if is_same else current.settling(usage.output)
                )
        record = audit.record(
            "model_call",
            self.caller,
            run_id=self.run_id,
            model=self.model,
            usage=encode_usage(usage),
            cost=None if cost is None else cost / NANO,
            **facts,
        )
        return [*changes, record]


Settlement = Callable[[Hold], list[Change]]
"""Gives the changes that settle a hold, whose lines may have changed since it was placed."""


async def close(store: Store, record: Record | None, settling: Settlement) -> bool:
    """Deletes a hold and settles it. False if someone else has done so."""
    while record:
        with suppress(ConflictError):
            await store.commit(Delete(record.key, record.version), *settling(Hold.of(record)))
            return True
        record = await store.get(record.key)
    return False


async def settle_anonymously(store: Store, record: Record) -> None:
    """Charges a call of a user who is being erased now, since its own record would name them afterwards."""

    def settling(hold: Hold) -> list[Change]:
        hold = replace(hold, caller=replace(hold.caller, user_id=None))
        return hold.settling(hold.worst, hold.worst_cost, error=_ERASED)

    await close(store, record, settling)
