"""Memories in the store, numbered in order for each user. Each process indexes them for itself."""

import asyncio
import time
from bisect import bisect_left
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from wispgate.access import personal, receipts
from wispgate.access.personal import expiry
from wispgate.access.shares import Shares
from wispgate.agents.memory.base import Exchange, Found
from wispgate.agents.memory.index import Index
from wispgate.agents.memory.recent import Recent
from wispgate.agents.scope import scope_of
from wispgate.config import Limits
from wispgate.config.agent_schema import AgentConfig
from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.units import DAY
from wispgate.store import ConflictError, Delete, Put, Record, Store

_PAGE = 200
_DIGITS = 12
_MOST_GONE = 200
"""Past this many erased memories, making an index anew beats finding them one search at a time."""
_TURN_SECONDS = 0.002
_DECODER = msgspec.json.Decoder(Exchange)


class _Mirror:
    """A process's index of one user's memories. Texts always come from the store, so it can't reveal any."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.reset()

    def reset(self) -> None:
        self.index, self.numbers, self.last_version = Index(), list[int](), 0

    @property
    def size(self) -> int:
        return self.index.size + 40 * len(self.numbers)


class InStore:
    def __init__(self, store: Store, agent: str, config: AgentConfig, limits: Limits) -> None:
        self._shares = Shares(store, limits)
        self._store, self._agent, self._config = store, agent, config
        self._mirrors = Recent[_Mirror]()

    async def add(self, caller: Caller, exchange: Exchange) -> None:
        scope = scope_of(self._agent, caller)
        # It outlasts an erasure, so that a run which is told twice can't bring a memory back.
        mark = Put(f"memory-mark/{digest(scope, exchange.id)}", b"", 0, time.time() + DAY)
        while not await self._store.get(mark.key):
            newest = await self._store.scan(_index(scope), limit=1, reverse=True)
            number = _number(newest[0]) + 1 if newest else 1
            key, rank = _key(scope, number), _rank(number)
            value = msgspec.json.encode(replace(exchange, id=rank + exchange.id))
            indexes = {_index(scope): rank} | personal.listing(caller.user_id, caller.key_id, key)
            put = Put(key, value, 0, expiry(caller, self._config.memory_retention), indexes)
            with suppress(ConflictError):
                # Never refused: its run was admitted, and the share stops the user's next one.
                changes = await self._shares.charging(caller, put, kind=f"memory/{self._agent}")
                await self._shares.commit(caller, None, mark, *changes)
                if number > self._config.max_memories:
                    await self._remove(scope, before=_rank(number - self._config.max_memories + 1))
                return

    async def search(self, caller: Caller, query: str, limit: int) -> Found:
        scope = scope_of(self._agent, caller)
        with self._mirrors.using(digest(caller.user_id) + scope, _Mirror) as mirror:
            async with mirror.lock:
                while True:
                    await self._catch_up(scope, mirror)
                    positions = mirror.index.search(query, limit)
                    records = await self._store.get_many(
                        [_key(scope, mirror.numbers[at]) for at in positions]
                    )
                    if all(records):
                        return Found([_DECODER.decode(record.value) for record in records if record])
                    mirror.index.gone.update(
                        at for at, kept in zip(positions, records, strict=True) if not kept
                    )

    async def page(self, caller: Caller, after: str | None, limit: int) -> list[Exchange]:
        index, before = _index(scope_of(self._agent, caller)), after and _rank(_number_in(after))
        records = await self._store.scan(index, before=before, limit=limit, reverse=True)
        return [_DECODER.decode(record.value) for record in records]

    async def delete(self, caller: Caller, exchange_id: str) -> bool:
        record = await self._store.get(_key(scope_of(self._agent, caller), _number_in(exchange_id)))
        if not record or _DECODER.decode(record.value).id != exchange_id:
            return False
        with suppress(ConflictError):
            await receipts.delete(self._store, Delete(record.key, record.version), durable=True)
        return True

    async def clear(self, caller: Caller) -> None:
        scope = scope_of(self._agent, caller)
        await self._remove(scope, durable=True)
        self._mirrors.drop(digest(caller.user_id) + scope)

    async def forget(self, user_id: str, key_id: str | None) -> None:
        self._mirrors.drop_under(digest(user_id))

    async def _remove(self, scope: str, *, before: str | None = None, durable: bool = False) -> None:
        while page := await self._store.scan(_index(scope), before=before, limit=_PAGE):
            await receipts.delete(self._store, *(Delete(record.key) for record in page), durable=durable)

    async def _catch_up(self, scope: str, mirror: _Mirror) -> None:
        if mirror.numbers:
            last, oldest = await asyncio.gather(
                self._store.get(_key(scope, mirror.numbers[-1])), self._store.scan(_index(scope), limit=1)
            )
            mirror.index.first = bisect_left(mirror.numbers, _number(oldest[0])) if oldest else 0
            is_stale = mirror.index.first > len(mirror.index) / 2 or len(mirror.index.gone) > _MOST_GONE
            # Numbers are given out again only after the newest has gone.
            if is_stale or not last or last.version != mirror.last_version:
                mirror.reset()
        turn_ends = time.monotonic() + _TURN_SECONDS
        while True:
            after = _rank(mirror.numbers[-1]) if mirror.numbers else None
            page = await self._store.scan(_index(scope), after=after, limit=_PAGE)
            for record in page:
                mirror.index.add(_DECODER.decode(record.value).text)
                mirror.numbers.append(_number(record))
                mirror.last_version = record.version
                if time.monotonic() > turn_ends:  # a long history mustn't hold up other requests
                    await asyncio.sleep(0)
                    turn_ends = time.monotonic() + _TURN_SECONDS
            if len(page) < _PAGE:
                return


def _index(scope: str) -> str:
    return f"memories/{scope}"


def _rank(number: int) -> str:
    return f"{number:0{_DIGITS}}"


def _key(scope: str, number: int) -> str:
    return f"memory/{scope}/{_rank(number)}"


def _number(record: Record) -> int:
    return int(record.key[-_DIGITS:])


def _number_in(exchange_id: str) -> int:
    """0, which no memory has, for an id that isn't ours."""
    digits = exchange_id[:_DIGITS]
    return int(digits) if digits.isdecimal() else 0
