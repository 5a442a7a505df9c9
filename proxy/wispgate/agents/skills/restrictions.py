"""Stores the restrictions that skills put on the config's tools, so that they outlast the skills' files.

A file that is renamed, cut short or missing from a deployment looks like one that was never there.
"""

import msgspec

from wispgate.agents.skills.binding import Declared
from wispgate.store import Put, Store

Restrictions = dict[str, Declared]
"""By tool, the last declaration that raised its tier, added a label or narrowed its arguments."""


class StoredRestrictions:
    """One agent's restrictions, shared by all replicas."""

    def __init__(self, store: Store, agent: str) -> None:
        self._store = store
        self._key = f"skill-restrictions/{agent}"

    async def load(self) -> tuple[Restrictions, int]:
        """Returns them, with the version that `save` needs."""
        record = await self._store.get(self._key)
        return (msgspec.json.decode(record.value, type=Restrictions), record.version) if record else ({}, 0)

    async def save(self, restrictions: Restrictions, version: int) -> None:
        """Raises `ConflictError` if another process saved first."""
        await self._store.commit(Put(self._key, msgspec.json.encode(restrictions), version), durable=True)
