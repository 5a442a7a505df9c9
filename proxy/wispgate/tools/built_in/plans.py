"""Each user's plans: lists of steps that the model ticks off."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from wispgate.core.ids import digest
from wispgate.core.tool import InnerContext, Labelled, ToolError
from wispgate.tools.built_in.kit import Args, BuiltIn, Kit, choice, spec, text, whole
from wispgate.tools.built_in.paging import OFFSET, part
from wispgate.tools.built_in.shelf import Item, Shelf

_MOST_ITEMS = 100
_EDITABLE = ("title", "status", "notes")


class _Step(msgspec.Struct):
    id: int
    title: str
    status: str = "todo"
    notes: str = ""


class _Plan(msgspec.Struct):
    title: str
    items: list[_Step] = []
    last_id: int = 0
    """Never given twice, so that a stale id can't reach another item."""

    def add(self, title: str, notes: str = "") -> int:
        if len(self.items) >= _MOST_ITEMS:
            raise ToolError(f"A plan may hold {_MOST_ITEMS} items.")
        self.last_id += 1
        self.items.append(_Step(self.last_id, title, notes=notes))
        return self.last_id

    def step(self, item_id: int) -> _Step:
        if found := next((step for step in self.items if step.id == item_id), None):
            return found
        raise ToolError(f"The plan has no item {item_id}.")

    def stored(self, labels: frozenset[str]) -> Item:
        return Item(msgspec.json.encode(self).decode(), labels, self.title)


@dataclass(frozen=True, slots=True)
class _Plans:
    """A write returns none of the stored text, so that only reads carry its labels."""

    shelf: Shelf

    async def list(self, args: Args, context: InnerContext) -> Labelled:
        return await self.shelf.listing(
            context, lambda card: {"plan_id": card.name, "title": card.caption}, **args
        )

    async def get(self, args: Args, context: InnerContext) -> Labelled:
        item = await self.shelf.read(context, args["plan_id"])
        plan = msgspec.json.decode(item.content, type=_Plan)
        shown = part("items", plan.items, args.get("offset", 0), self.shelf.most_chars, title=plan.title)
        return Labelled(shown, item.labels)

    async def create(self, args: Args, context: InnerContext) -> Args:
        plan, plan_id = _Plan(args["title"]), f"plan_{digest(context.run_id, context.call_id)[:12]}"
        item_ids = [plan.add(title) for title in args.get("items", ())]
        await self.shelf.change(context, plan_id, lambda old: plan.stored(context.labels))
        return {"plan_id": plan_id, "item_ids": item_ids}

    async def delete(self, args: Args, context: InnerContext) -> Args:
        await self.shelf.delete(context, args["plan_id"])
        return {"deleted": args["plan_id"]}

    async def add_item(self, args: Args, context: InnerContext) -> Args:
        plan = await self._edited(args, context, lambda plan: plan.add(args["title"], args.get("notes", "")))
        return {"item_id": plan.last_id}

    async def update_item(self, args: Args, context: InnerContext) -> Args:
        def update(plan: _Plan) -> None:
            for field in args.keys() & _EDITABLE:
                setattr(plan.step(args["item_id"]), field, args[field])

        await self._edited(args, context, update)
        return {"updated": args["item_id"]}

    async def remove_item(self, args: Args, context: InnerContext) -> Args:
        await self._edited(args, context, lambda plan: plan.items.remove(plan.step(args["item_id"])))
        return {"removed": args["item_id"]}

    async def _edited(self, args: Args, context: InnerContext, edit: Callable[[_Plan], object]) -> _Plan:
        attempts = []

        def change(found: Item | None) -> Item:
            old = self.shelf.present(found, args["plan_id"])
            attempts.append(plan := msgspec.json.decode(old.content, type=_Plan))
            edit(plan)
            return plan.stored(old.labels | context.labels)

        await self.shelf.change(context, args["plan_id"], change)
        return attempts[-1]


def tools(kit: Kit) -> list[BuiltIn]:
    settings = kit.settings
    plans = _Plans(Shelf(kit.store, "plans", "plan", settings.built_in.plans, settings.limits))
    plan, title, offset = {"plan_id": text(64)}, {"title": text(200)}, {"offset": OFFSET}
    item, notes = plan | {"item_id": whole(1, 2**31)}, {"notes": text(2000, shortest=0)}
    titles = {"items": {"type": "array", "items": text(200), "maxItems": _MOST_ITEMS}}
    changes = title | {"status": choice("todo", "in_progress", "done")} | notes
    return [
        BuiltIn(spec("list_plans", "List the user's plans.", {}, offset), plans.list),
        BuiltIn(spec("get_plan", "Give a plan with its items.", plan, offset), plans.get),
        BuiltIn(spec("create_plan", "Save a plan, with its items' titles.", title, titles), plans.create),
        BuiltIn(spec("delete_plan", "Delete a plan with all its items.", plan), plans.delete),
        BuiltIn(spec("add_plan_item", "Add an item at a plan's end.", plan | title, notes), plans.add_item),
        BuiltIn(
            spec("update_plan_item", "Change an item's title, status or notes.", item, changes),
            plans.update_item,
            lambda args: None if args.keys() & _EDITABLE else "give a title, a status or notes",
        ),
        BuiltIn(spec("remove_plan_item", "Remove an item from a plan.", item), plans.remove_item),
    ]
