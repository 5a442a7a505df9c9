"""The interface of memory backends, and the exchanges that they store."""

from dataclasses import dataclass, field
from typing import Protocol

from msgspec import Struct

from wispgate.core.caller import Caller
from wispgate.policy import Label


class Exchange(Struct, frozen=True, kw_only=True):
    """A user's message and the answer. Only `said` is required, so that a person can write one by hand."""

    id: str = ""
    created_at: str = ""
    said: str
    answer: str = ""
    labels: tuple[Label, ...] = ()

    @property
    def text(self) -> str:
        return f"{self.said}\n{self.answer}"


@dataclass(frozen=True, slots=True)
class SearchResult:
    exchanges: list[Exchange] = field(default_factory=list)
    """The most relevant first."""
    notes: str = ""
    """What a person wrote for the agent to know in every conversation."""


class MemoryBackend(Protocol):
    """Stores one agent's memories. Every caller has a user."""

    async def add(self, caller: Caller, exchange: Exchange) -> None:
        """Store an exchange. This must be idempotent: a repeated exchange has the same id."""

    async def search(self, caller: Caller, query: str, limit: int) -> SearchResult: ...

    async def page(self, caller: Caller, after: str | None, limit: int) -> list[Exchange]:
        """List exchanges, newest first, starting after the id `after`."""

    async def delete(self, caller: Caller, exchange_id: str) -> bool: ...

    async def clear(self, caller: Caller) -> None: ...

    async def forget(self, user_id: str, key_id: str | None) -> None:
        """Erase what the store's index of personal records doesn't reach."""


def page_newest_first(oldest_first: list[Exchange], after: str | None, limit: int) -> list[Exchange]:
    ids = [exchange.id for exchange in oldest_first]
    end = len(ids) if after is None else ids.index(after) if after in ids else 0
    return oldest_first[max(end - limit, 0) : end][::-1]
