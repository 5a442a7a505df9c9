"""What each user keeps of one kind, in the store and within a quota.

An item is two records: its content, and a small card for listings. Use is summed from the cards, not kept
in a counter that an erasure would leave wrong. Writes take turns by the version of one more record.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import msgspec

from wispgate.access import personal, receipts
from wispgate.access.shares import Fill, ShareFullError, Shares
from wispgate.config import Limits
from wispgate.config.built_in_schema import Quota
from wispgate.core.ids import digest
from wispgate.core.tool import InnerContext, Labelled, OutcomeUnknownError, ToolError
from wispgate.store import Change, ConflictError, Delete, Put, Store, StoreDownError
from wispgate.tools.built_in.paging import part

_PAGE = 1000


class Item(msgspec.Struct, frozen=True, omit_defaults=True):
    content: str
    labels: frozenset[str]
    caption: str = ""
    """Shown in listings."""


class Card(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    size: int
    labels: frozenset[str]
    caption: str = ""


@dataclass(frozen=True, slots=True)
class Shelf:
    store: Store
    kind: str
    """Its key under `built_in`."""
    noun: str
    quota: Quota
    limits: Limits

    @property
    def most_chars(self) -> int:
        return self.limits.tool_result_chars

    async def read(self, context: InnerContext, name: str) -> Item:
        return self.present(await self._item(self._place(context), name), name)

    async def listing(
        self,
        context: InnerContext,
        shown: Callable[[Card], object],
        prefix: str = "",
        offset: float = 0,
    ) -> Labelled:
        """With the labels of all that it lists, since a name can carry a stranger's words too."""
        found = [card for card in await self._cards(self._place(context)) if card.name.startswith(prefix)]
        found.sort(key=lambda card: (card.caption, card.name))
        result = part(f"{self.noun}s", [shown(card) for card in found], offset, self.most_chars)
        return Labelled(result, frozenset().union(*(card.labels for card in found)))

    async def change(self, context: InnerContext, name: str, edit: Callable[[Item | None], Item]) -> int:
        """Gives the new size. `edit` is called again whenever another write got in first."""
        place, caller, until = self._place(context), context.caller, personal.expiry(context.caller)

        def put(key: str, value: object, version: int | None = None, **indexes: str) -> Put:
            listed = indexes | personal.listing(caller.user_id, caller.key_id, key)
            return Put(key, msgspec.json.encode(value), version, until, listed)

        shares = Shares(self.store, self.limits)
        while True:
            turn = await self.store.get(place)
            item = edit(await self._item(place, name))
            card = Card(name, len(item.content.encode()), item.labels, item.caption)
            await self._require_room(place, card)
            changes = await shares.charging(
                caller,
                put(_item_key(place, name), item),
                put(_card_key(place, name), card, None, **{place: digest(name)}),
                put(place, None, turn.version if turn else 0),
            )
            try:
                await _writing(shares.commit(caller, Fill.SAVED, *changes, durable=True))
            except ShareFullError as error:
                raise ToolError(error.problem.message) from None
            except ConflictError:
                await asyncio.sleep(random.uniform(0, 0.02))
            else:
                return card.size

    async def delete(self, context: InnerContext, name: str) -> None:
        place = self._place(context)
        self.present(await self._item(place, name), name)
        # Rewriting the turn makes an edit under way start over, so that it can't bring the item back.
        listed = personal.listing(context.caller.user_id, context.caller.key_id, place)
        turn = Put(place, b"null", None, personal.expiry(context.caller), listed)
        changes: list[Change] = [turn, Delete(_item_key(place, name)), Delete(_card_key(place, name))]
        await _writing(receipts.delete(self.store, *changes, durable=True))

    def present(self, item: Item | None, name: str) -> Item:
        if item is None:
            raise ToolError(f"There is no {self.noun} {name}.")
        return item

    def size_fault(self, size: int) -> str | None:
        if size <= self.quota.max_size:
            return None
        return f"A {self.noun} may take {self.quota.max_size} bytes (built_in.{self.kind}.max_size)."

    def _place(self, context: InnerContext) -> str:
        if context.caller.user_id is None:
            raise ToolError(
                f"This key has no user, so it has no {self.noun}s. Use a token, or set `user_id`."
            )
        return f"{self.kind}/{digest(context.caller.owner)}"

    async def _item(self, place: str, name: str) -> Item | None:
        record = await self.store.get(_item_key(place, name))
        return msgspec.json.decode(record.value, type=Item) if record else None

    async def _cards(self, place: str) -> list[Card]:
        cards: list[Card] = []
        while True:
            page = await self.store.scan(place, after=digest(cards[-1].name) if cards else None, limit=_PAGE)
            cards += (msgspec.json.decode(record.value, type=Card) for record in page)
            if len(page) < _PAGE:
                return cards

    async def _require_room(self, place: str, new: Card) -> None:
        sizes = {card.name: card.size for card in await self._cards(place)}
        if new.size <= sizes.get(new.name, -1):
            return  # even under a quota that has since been lowered
        quota, setting = self.quota, f"built_in.{self.kind}"
        if fault := self.size_fault(new.size):
            raise ToolError(fault)
        if new.name not in sizes and len(sizes) >= quota.max_count:
            raise ToolError(f"A user may keep {quota.max_count} {self.noun}s ({setting}.max_count).")
        if sum((sizes | {new.name: new.size}).values()) > quota.max_total:
            raise ToolError(f"A user's {self.noun}s may take {quota.max_total} bytes ({setting}.max_total).")
        if not await self.store.has_room():
            raise ToolError("The gateway's store is nearly full, so nothing was saved.")


async def _writing(commit: Awaitable[object]) -> None:
    try:
        await commit
    except StoreDownError:
        raise OutcomeUnknownError("The store did not answer.") from None


def _item_key(place: str, name: str) -> str:
    return f"{place}/item/{digest(name)}"


def _card_key(place: str, name: str) -> str:
    return f"{place}/card/{digest(name)}"
