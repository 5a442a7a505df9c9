"""The skills that an agent wrote for each user, in the store."""

import time
from contextlib import suppress
from itertools import count

import msgspec

from wispgate.access import personal, receipts
from wispgate.access.personal import expiry
from wispgate.access.shares import Fill, ShareFullError, Shares
from wispgate.agents.scope import scope_of
from wispgate.agents.skills.skill import Skill, key_of
from wispgate.config import Limits
from wispgate.core.caller import Caller
from wispgate.core.tool import ToolError
from wispgate.store import ConflictError, Delete, Put, Record, Store

_ALL = 10_000


class Written(msgspec.Struct, frozen=True):
    name: str
    description: str
    instructions: str
    labels: frozenset[str]
    written_at: float = msgspec.field(default_factory=time.time)

    @property
    def skill(self) -> Skill:
        return Skill(self.name, self.description, self.instructions, self.labels, is_users=True)


_DECODER = msgspec.json.Decoder(Written)


class WrittenSkills:
    """Each has a numbered slot. Writers that race pick the same free one, so the quota holds."""

    def __init__(self, store: Store, agent: str, most: int, limits: Limits) -> None:
        self._shares = Shares(store, limits)
        self._store, self._agent, self._most = store, agent, most

    async def of(self, caller: Caller) -> list[Written]:
        if caller.user_id is None:
            return []
        return [_DECODER.decode(record.value) for record in await self._records(caller)]

    async def save(self, caller: Caller, skill: Written) -> None:
        """Replaces one of the same name. Raises `ToolError` past the quota."""
        while True:
            records = await self._records(caller)
            if earlier := _named(records, skill.name):
                key, version = earlier.key, earlier.version
            elif len(records) >= self._most:
                raise ToolError(
                    f"This user has the most skills allowed, {self._most}. Replace or remove one."
                )
            else:
                taken = {record.key for record in records}
                slots = (f"skill/{scope_of(self._agent, caller)}/{slot:05}" for slot in count())
                key, version = next(slot for slot in slots if slot not in taken), 0
            indexes = {self._index(caller): key} | personal.listing(caller.user_id, caller.key_id, key)
            put = Put(key, msgspec.json.encode(skill), version, expiry(caller), indexes)
            changes = await self._shares.charging(caller, put)
            try:
                await self._shares.commit(caller, Fill.SAVED, *changes, durable=True)
            except ConflictError:
                continue
            except ShareFullError as error:
                raise ToolError(error.problem.message) from None
            return

    async def remove(self, caller: Caller, name: str) -> bool:
        while caller.user_id is not None and (record := _named(await self._records(caller), name)):
            with suppress(ConflictError):
                await receipts.delete(self._store, Delete(record.key, record.version), durable=True)
                return True
        return False

    async def _records(self, caller: Caller) -> list[Record]:
        return await self._store.scan(self._index(caller), limit=_ALL)

    def _index(self, caller: Caller) -> str:
        return f"skills/{scope_of(self._agent, caller)}"


def _named(records: list[Record], name: str) -> Record | None:
    return next((each for each in records if key_of(_DECODER.decode(each.value).name) == key_of(name)), None)
