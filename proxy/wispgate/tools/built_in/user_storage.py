"""Per-user storage with a quota, behind the file, key-value and plan tools.

An item is two records: its content, and its metadata for listings. Usage is summed from the metadata, since
an erasure would leave a counter wrong. The version of one more record, the guard, serialises a user's writes.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from wispgate.access.storage import receipts, user_index
from wispgate.access.storage.shares import FillLimit, ShareFullError, Shares
from wispgate.config import LimitsConfig
from wispgate.config.schema.built_ins import Quota
from wispgate.core.ids import digest
from wispgate.core.tool import InternalCallContext, OutcomeUnknownError, ToolError, ToolResult
from wispgate.store import Change, ConflictError, Delete, Put, Store, StoreDownError
from wispgate.tools.built_in.base import Args, page_of

_PAGE_SIZE = 1000


class Item(msgspec.Struct, frozen=True, omit_defaults=True):
    content: str
    labels: frozenset[str]
    caption: str = ""
    """Shown in listings."""


class ItemMetadata(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    size: int
    labels: frozenset[str]
    caption: str = ""


@dataclass(frozen=True, slots=True)
class UserStorage:
    """Stores one kind of item, such as files, for each user."""

    store: Store
    kind: str
    """Its key under `built_in`."""
    noun: str
    quota: Quota
    limits: LimitsConfig

    def page(self, field: str, content: Sequence[Any], offset: float, **header: Any) -> Args:
        return page_of(field, content, offset, self.limits.tool_result_chars, **header)

    async def read(self, context: InternalCallContext, name: str) -> Item:
        return self.require_item(await self._get_item(self._root_key(context), name), name)

    async def read_page(
        self, context: InternalCallContext, name: str, field: str, offset: float
    ) -> ToolResult:
        item = await self.read(context, name)
        return ToolResult(self.page(field, item.content, offset), item.labels)

    async def list_items(
        self,
        context: InternalCallContext,
        describe: Callable[[ItemMetadata], object],
        prefix: str = "",
        offset: float = 0,
    ) -> ToolResult:
        """Return a page of items with the taint labels of them all, since a name can be tainted too."""
        entries = await self._all_metadata(self._root_key(context))
        found = [entry for entry in entries if entry.name.startswith(prefix)]
        found.sort(key=lambda entry: (entry.caption, entry.name))
        result = self.page(f"{self.noun}s", [describe(entry) for entry in found], offset)
        return ToolResult(result, frozenset().union(*(entry.labels for entry in found)))

    async def update(
        self, context: InternalCallContext, name: str, edit: Callable[[Item | None], Item]
    ) -> int:
        """Save the edited item and return its size. `edit` is called again after each write conflict."""
        root = self._root_key(context)
        caller = context.caller
        expires_at = user_index.expiry_for(caller)

        def put(key: str, value: object, version: int | None = None, **indexes: str) -> Put:
            indexed = indexes | user_index.index_entry(caller.user_id, caller.key_id, key)
            return Put(key, msgspec.json.encode(value), version, expires_at, indexed)

        shares = Shares(self.store, self.limits)
        while True:
            guard = await self.store.get(root)
            item = edit(await self._get_item(root, name))
            entry = ItemMetadata(name, len(item.content.encode()), item.labels, item.caption)
            await self._require_room(root, entry)
            changes = await shares.charge_changes(
                caller,
                put(_item_key(root, name), item),
                put(_metadata_key(root, name), entry, None, **{root: digest(name)}),
                put(root, None, guard.version if guard else 0),
            )
            try:
                await _await_commit(shares.commit(caller, FillLimit.SAVED, *changes, durable=True))
            except ShareFullError as error:
                raise ToolError(error.problem.message) from None
            except ConflictError:
                await asyncio.sleep(random.uniform(0, 0.02))
            else:
                return entry.size

    async def delete(self, context: InternalCallContext, name: str) -> None:
        root = self._root_key(context)
        self.require_item(await self._get_item(root, name), name)
        # Rewriting the guard makes an edit under way start over, so that it can't bring the item back.
        indexed = user_index.index_entry(context.caller.user_id, context.caller.key_id, root)
        guard = Put(root, b"null", None, user_index.expiry_for(context.caller), indexed)
        changes: list[Change] = [guard, Delete(_item_key(root, name)), Delete(_metadata_key(root, name))]
        await _await_commit(receipts.delete(self.store, *changes, durable=True))

    def require_item(self, item: Item | None, name: str) -> Item:
        if item is None:
            raise ToolError(f"There is no {self.noun} {name}.")
        return item

    def validate_size(self, size: int) -> str | None:
        if size <= self.quota.max_size:
            return None
        return f"A {self.noun} may take {self.quota.max_size} bytes (built_in.{self.kind}.max_size)."

    def _root_key(self, context: InternalCallContext) -> str:
        if context.caller.user_id is None:
            raise ToolError(
                f"This key has no user, so it has no {self.noun}s. Use a token, or set `user_id`."
            )
        return f"{self.kind}/{digest(context.caller.owner)}"

    async def _get_item(self, root: str, name: str) -> Item | None:
        record = await self.store.get(_item_key(root, name))
        return msgspec.json.decode(record.value, type=Item) if record else None

    async def _all_metadata(self, root: str) -> list[ItemMetadata]:
        entries: list[ItemMetadata] = []
        while True:
            after = digest(entries[-1].name) if entries else None
            page = await self.store.scan(root, after=after, limit=_PAGE_SIZE)
            entries += (msgspec.json.decode(record.value, type=ItemMetadata) for record in page)
            if len(page) < _PAGE_SIZE:
                return entries

    async def _require_room(self, root: str, new: ItemMetadata) -> None:
        sizes = {entry.name: entry.size for entry in await self._all_metadata(root)}
        if new.size <= sizes.get(new.name, -1):
            return  # even under a quota that has since been lowered
        quota = self.quota
        setting = f"built_in.{self.kind}"
        if problem := self.validate_size(new.size):
            raise ToolError(problem)
        if new.name not in sizes and len(sizes) >= quota.max_count:
            raise ToolError(f"A user may keep {quota.max_count} {self.noun}s ({setting}.max_count).")
        if sum((sizes | {new.name: new.size}).values()) > quota.max_total:
            raise ToolError(f"A user's {self.noun}s may take {quota.max_total} bytes ({setting}.max_total).")
        if not await self.store.has_room():
            raise ToolError("The gateway's store is nearly full, so nothing was saved.")


async def _await_commit(commit: Awaitable[object]) -> None:
    try:
        await commit
    except StoreDownError:
        raise OutcomeUnknownError("The store did not answer.") from None


def _item_key(root: str, name: str) -> str:
    return f"{root}/item/{digest(name)}"


def _metadata_key(root: str, name: str) -> str:
    return f"{root}/card/{digest(name)}"
