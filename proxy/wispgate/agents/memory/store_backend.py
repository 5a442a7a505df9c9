"""The memory backend that uses the store. A user's memories are numbered, and each process indexes them."""

import asyncio
import time
from bisect import bisect_left
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from wispgate.access.storage import receipts, user_index
from wispgate.access.storage.shares import Shares
from wispgate.agents.memory.backend import Exchange, SearchResult
from wispgate.agents.memory.index import IndexCache, SearchIndex
from wispgate.agents.scope import scope_for
from wispgate.config import LimitsConfig
from wispgate.config.schema.agents import AgentConfig
from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.units import DAY
from wispgate.store import ConflictError, Delete, Put, Record, Store

_PAGE_SIZE = 200
_DIGITS = 12
_MAX_REMOVED = 200
"""Past this many erased memories, making an index anew beats finding them one search at a time."""
_TIME_SLICE_SECONDS = 0.002
_DECODER = msgspec.json.Decoder(Exchange)


class _UserIndex:
    """A process's search index of one user's memories. It holds no text, so it can't reveal any."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.reset()

    def reset(self) -> None:
        self.index = SearchIndex()
        self.numbers = list[int]()
        self.last_version = 0

    def add(self, record: Record) -> None:
        self.index.add(_DECODER.decode(record.value).text)
        self.numbers.append(_record_number(record))
        self.last_version = record.version

    @property
    def size(self) -> int:
        return self.index.size + 40 * len(self.numbers)


class StoreBackend:
    """Keeps each memory as a record, and searches a cached index that catches up with the store."""

    def __init__(self, store: Store, agent: str, config: AgentConfig, limits: LimitsConfig) -> None:
        self._shares = Shares(store, limits)
        self._store = store
        self._agent = agent
        self._config = config
        self._cache = IndexCache[_UserIndex]()

    async def add(self, caller: Caller, exchange: Exchange) -> None:
        scope = scope_for(self._agent, caller)
        # It outlasts an erasure, so that a run which is remembered twice can't bring a memory back.
        mark = Put(f"memory-mark/{digest(scope, exchange.id)}", b"", 0, time.time() + DAY)
        while not await self._store.get(mark.key):
            newest = await self._store.scan(_index_name(scope), limit=1, reverse=True)
            number = _record_number(newest[0]) + 1 if newest else 1
            key = _key(scope, number)
            rank = _rank(number)
            value = msgspec.json.encode(replace(exchange, id=rank + exchange.id))
            indexes = {_index_name(scope): rank} | user_index.index_entry(caller.user_id, caller.key_id, key)
            put = Put(key, value, 0, user_index.expiry_for(caller, self._config.memory_retention), indexes)
            with suppress(ConflictError):
                # Never refused: its run was admitted, and the share stops the user's next one.
                changes = await self._shares.charge_changes(caller, put, kind=f"memory/{self._agent}")
                await self._shares.commit(caller, None, mark, *changes)
                if number > self._config.max_memories:
                    await self._remove(scope, before=_rank(number - self._config.max_memories + 1))
                return

    async def search(self, caller: Caller, query: str, limit: int) -> SearchResult:
        scope = scope_for(self._agent, caller)
        with self._cache.use(digest(caller.user_id) + scope, _UserIndex) as cached:
            async with cached.lock:
                while True:
                    await self._catch_up(scope, cached)
                    positions = cached.index.search(query, limit)
                    records = await self._store.get_many([_key(scope, cached.numbers[i]) for i in positions])
                    if all(records):
                        return SearchResult([_DECODER.decode(record.value) for record in records if record])
                    cached.index.remove(i for i, record in zip(positions, records, strict=True) if not record)

    async def page(self, caller: Caller, after: str | None, limit: int) -> list[Exchange]:
        index = _index_name(scope_for(self._agent, caller))
        before = after and _rank(_id_number(after))
        records = await self._store.scan(index, before=before, limit=limit, reverse=True)
        return [_DECODER.decode(record.value) for record in records]

    async def delete(self, caller: Caller, exchange_id: str) -> bool:
        record = await self._store.get(_key(scope_for(self._agent, caller), _id_number(exchange_id)))
        if not record or _DECODER.decode(record.value).id != exchange_id:
            return False
        with suppress(ConflictError):
            await receipts.delete(self._store, Delete(record.key, record.version), durable=True)
        return True

    async def clear(self, caller: Caller) -> None:
        scope = scope_for(self._agent, caller)
        await self._remove(scope, durable=True)
        self._cache.drop(digest(caller.user_id) + scope)

    async def forget(self, user_id: str, key_id: str | None) -> None:
        self._cache.drop_prefix(digest(user_id))

    async def _remove(self, scope: str, *, before: str | None = None, durable: bool = False) -> None:
        while page := await self._store.scan(_index_name(scope), before=before, limit=_PAGE_SIZE):
            await receipts.delete(self._store, *(Delete(record.key) for record in page), durable=durable)

    async def _catch_up(self, scope: str, cached: _UserIndex) -> None:
        if cached.numbers:
            last, oldest = await asyncio.gather(
                self._store.get(_key(scope, cached.numbers[-1])),
                self._store.scan(_index_name(scope), limit=1),
            )
            first = bisect_left(cached.numbers, _record_number(oldest[0])) if oldest else 0
            cached.index.remove_before(first)
            is_stale = first > len(cached.index) / 2 or len(cached.index.removed) > _MAX_REMOVED
            # Numbers are given out again only after the newest has gone.
            if is_stale or not last or last.version != cached.last_version:
                cached.reset()
        slice_ends = time.monotonic() + _TIME_SLICE_SECONDS
        while True:
            after = _rank(cached.numbers[-1]) if cached.numbers else None
            page = await self._store.scan(_index_name(scope), after=after, limit=_PAGE_SIZE)
            for record in page:
                cached.add(record)
                if time.monotonic() > slice_ends:  # a long history mustn't hold up other requests
                    await asyncio.sleep(0)
                    slice_ends = time.monotonic() + _TIME_SLICE_SECONDS
            if len(page) < _PAGE_SIZE:
                return


def _index_name(scope: str) -> str:
    return f"memories/{scope}"


def _rank(number: int) -> str:
    return f"{number:0{_DIGITS}}"


def _key(scope: str, number: int) -> str:
    return f"memory/{scope}/{_rank(number)}"


def _record_number(record: Record) -> int:
    return int(record.key[-_DIGITS:])


def _id_number(exchange_id: str) -> int:
    """Return the number in an exchange's id, or 0, which no memory has, if the id isn't ours."""
    digits = exchange_id[:_DIGITS]
    return int(digits) if digits.isdecimal() else 0
