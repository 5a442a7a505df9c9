"""Built-in tools for each user's plans, which are lists of steps that the model ticks off."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from wispgate.core.ids import digest
from wispgate.core.tool import InternalCallContext, ToolError, ToolResult
from wispgate.tools.built_in.base import (
    OFFSET,
    Args,
    BuiltIn,
    BuiltInDeps,
    enum_schema,
    integer_schema,
    page_of,
    string_schema,
    tool_spec,
)
from wispgate.tools.built_in.user_storage import Item, UserStorage

_MAX_ITEMS = 100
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
    """Ids are never reused, so that a stale id can't reach another item."""

    def add(self, title: str, notes: str = "") -> int:
        if len(self.items) >= _MAX_ITEMS:
            raise ToolError(f"A plan may hold {_MAX_ITEMS} items.")
        self.last_id += 1
        self.items.append(_Step(self.last_id, title, notes=notes))
        return self.last_id

    def step(self, item_id: int) -> _Step:
        if found := next((step for step in self.items if step.id == item_id), None):
            return found
        raise ToolError(f"The plan has no item {item_id}.")

    def to_item(self, labels: frozenset[str]) -> Item:
        return Item(msgspec.json.encode(self).decode(), labels, self.title)


@dataclass(frozen=True, slots=True)
class _PlanTools:
    """The handlers. A write returns none of the stored text, so only reads carry its taint labels."""

    storage: UserStorage

    async def list(self, args: Args, context: InternalCallContext) -> ToolResult:
        return await self.storage.list_items(
            context, lambda metadata: {"plan_id": metadata.name, "title": metadata.caption}, **args
        )

    async def get(self, args: Args, context: InternalCallContext) -> ToolResult:
        item = await self.storage.read(context, args["plan_id"])
        plan = msgspec.json.decode(item.content, type=_Plan)
        page = page_of("items", plan.items, args.get("offset", 0), self.storage.max_chars, title=plan.title)
        return ToolResult(page, item.labels)

    async def create(self, args: Args, context: InternalCallContext) -> Args:
        plan = _Plan(args["title"])
        plan_id = f"plan_{digest(context.run_id, context.call_id)[:12]}"
        item_ids = [plan.add(title) for title in args.get("items", ())]
        await self.storage.update(context, plan_id, lambda old: plan.to_item(context.labels))
        return {"plan_id": plan_id, "item_ids": item_ids}

    async def delete(self, args: Args, context: InternalCallContext) -> Args:
        await self.storage.delete(context, args["plan_id"])
        return {"deleted": args["plan_id"]}

    async def add_item(self, args: Args, context: InternalCallContext) -> Args:
        plan = await self._edit(args, context, lambda plan: plan.add(args["title"], args.get("notes", "")))
        return {"item_id": plan.last_id}

    async def update_item(self, args: Args, context: InternalCallContext) -> Args:
        def update(plan: _Plan) -> None:
            for field in args.keys() & _EDITABLE:
                setattr(plan.step(args["item_id"]), field, args[field])

        await self._edit(args, context, update)
        return {"updated": args["item_id"]}

    async def remove_item(self, args: Args, context: InternalCallContext) -> Args:
        await self._edit(args, context, lambda plan: plan.items.remove(plan.step(args["item_id"])))
        return {"removed": args["item_id"]}

    async def _edit(self, args: Args, context: InternalCallContext, edit: Callable[[_Plan], object]) -> _Plan:
        attempts = []

        def update(found: Item | None) -> Item:
            old = self.storage.require_item(found, args["plan_id"])
            attempts.append(plan := msgspec.json.decode(old.content, type=_Plan))
            edit(plan)
            return plan.to_item(old.labels | context.labels)

        await self.storage.update(context, args["plan_id"], update)
        return attempts[-1]


def build_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    settings = deps.settings
    plans = _PlanTools(UserStorage(deps.store, "plans", "plan", settings.built_in.plans, settings.limits))
    plan = {"plan_id": string_schema(64)}
    title = {"title": string_schema(200)}
    offset = {"offset": OFFSET}
    item = plan | {"item_id": integer_schema(1, 2**31)}
    notes = {"notes": string_schema(2000, min_length=0)}
    titles = {"items": {"type": "array", "items": string_schema(200), "maxItems": _MAX_ITEMS}}
    changes = title | {"status": enum_schema("todo", "in_progress", "done")} | notes
    return [
        BuiltIn(tool_spec("list_plans", "List the user's plans.", {}, offset), plans.list),
        BuiltIn(tool_spec("get_plan", "Give a plan with its items.", plan, offset), plans.get),
        BuiltIn(
            tool_spec("create_plan", "Save a plan, with its items' titles.", title, titles), plans.create
        ),
        BuiltIn(tool_spec("delete_plan", "Delete a plan with all its items.", plan), plans.delete),
        BuiltIn(
            tool_spec("add_plan_item", "Add an item at a plan's end.", plan | title, notes), plans.add_item
        ),
        BuiltIn(
            tool_spec("update_plan_item", "Change an item's title, status or notes.", item, changes),
            plans.update_item,
            lambda args: None if args.keys() & _EDITABLE else "give a title, a status or notes",
        ),
        BuiltIn(tool_spec("remove_plan_item", "Remove an item from a plan.", item), plans.remove_item),
    ]
