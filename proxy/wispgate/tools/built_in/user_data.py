"""Built-in tools for each user's text files, key-value store and plans.

A file's path is only a name: nothing here touches a disk.
"""

import re
from collections.abc import Callable

import msgspec

from wispgate.core.ids import digest
from wispgate.core.tool import InternalCallContext, ToolError, ToolResult
from wispgate.tools.built_in.base import OFFSET, Args, BuiltIn, BuiltInDeps, built_in, choice, integer, string
from wispgate.tools.built_in.user_storage import Item, UserStorage

_PATH = {"path": string(256, "A relative path, such as notes/today.md.")}
_KEY = {"key": string(256)}
_NOT_IN_A_PATH = re.compile(r"[\\\x00-\x1f\x7f]")
_MAX_ITEMS = 100
_EDITABLE = ("title", "status", "notes")
_PLAN = {"plan_id": string(64)}
_ITEM = _PLAN | {"item_id": integer(1, 2**31)}
_TITLE = {"title": string(200)}
_NOTES = {"notes": string(2000, min_length=0)}


def build_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    return [*_file_tools(deps), *_kv_tools(deps), *_plan_tools(deps)]


def _file_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    storage = UserStorage(deps.store, "files", "file", deps.settings.built_in.files, deps.settings.limits)
    prefix = string(256, "Only paths that begin so, such as notes/.", min_length=0)

    @built_in("List the user's files.", {}, {"prefix": prefix, "offset": OFFSET})
    async def list_files(args: Args, context: InternalCallContext) -> ToolResult:
        return await storage.list_items(
            context, lambda entry: {"path": entry.name, "bytes": entry.size}, **args
        )

    @built_in("Read one of the user's files.", _PATH, {"offset": OFFSET}, _validate_path)
    async def read_file(args: Args, context: InternalCallContext) -> ToolResult:
        return await storage.read_page(context, args["path"], "content", args.get("offset", 0))

    @built_in(
        "Save a text file for the user, replacing any of that path. Folders need not be made first.",
        _PATH | {"content": {"type": "string"}},
        {"append": {"type": "boolean", "description": "Add to the file's end instead."}},
        validate=lambda args: _validate_path(args) or storage.validate_size(len(args["content"].encode())),
    )
    async def write_file(args: Args, context: InternalCallContext) -> Args:
        def edit(old: Item | None) -> Item:
            if old and args.get("append"):
                return Item(old.content + args["content"], old.labels | context.labels)
            return Item(args["content"], context.labels)

        return {"path": args["path"], "bytes": await storage.update(context, args["path"], edit)}

    @built_in("Delete one of the user's files.", _PATH, validate=_validate_path)
    async def delete_file(args: Args, context: InternalCallContext) -> Args:
        await storage.delete(context, args["path"])
        return {"deleted": args["path"]}

    return [list_files, read_file, write_file, delete_file]


def _validate_path(args: Args) -> str | None:
    """Refuse a path that isn't normalised, so that a file has one spelling for a policy to match."""
    path = args["path"]
    if _NOT_IN_A_PATH.search(path) or any(segment in ("", ".", "..") for segment in path.split("/")):
        return "$.path: write a relative path such as notes/today.md, with no empty, . or .. part and no \\"
    return None


def _kv_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    storage = UserStorage(deps.store, "kv", "key", deps.settings.built_in.kv, deps.settings.limits)
    prefix = string(256, "Only keys that begin so.", min_length=0)

    @built_in("List the keys saved for the user.", {}, {"prefix": prefix, "offset": OFFSET})
    async def kv_list(args: Args, context: InternalCallContext) -> ToolResult:
        return await storage.list_items(context, lambda entry: entry.name, **args)

    @built_in("Give the value saved under a key.", _KEY, {"offset": OFFSET})
    async def kv_get(args: Args, context: InternalCallContext) -> ToolResult:
        return await storage.read_page(context, args["key"], "value", args.get("offset", 0))

    @built_in(
        "Save a text under a key for the user, replacing any there. It outlasts this conversation.",
        _KEY | {"value": {"type": "string"}},
        validate=lambda args: storage.validate_size(len(args["value"].encode())),
    )
    async def kv_set(args: Args, context: InternalCallContext) -> Args:
        await storage.update(context, args["key"], lambda old: Item(args["value"], context.labels))
        return {"saved": args["key"]}

    @built_in("Delete a key and its value.", _KEY)
    async def kv_delete(args: Args, context: InternalCallContext) -> Args:
        await storage.delete(context, args["key"])
        return {"deleted": args["key"]}

    return [kv_list, kv_get, kv_set, kv_delete]


class _Step(msgspec.Struct):
    id: int
    title: str
    status: str = "todo"
    notes: str = ""


class _Plan(msgspec.Struct):
    """A list of steps that the model ticks off."""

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


def _plan_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    """Build the plan tools. A write returns none of the stored text, so only reads carry its taint labels."""
    storage = UserStorage(deps.store, "plans", "plan", deps.settings.built_in.plans, deps.settings.limits)
    titles = {"items": {"type": "array", "items": string(200), "maxItems": _MAX_ITEMS}}

    @built_in("List the user's plans.", {}, {"offset": OFFSET})
    async def list_plans(args: Args, context: InternalCallContext) -> ToolResult:
        return await storage.list_items(
            context, lambda entry: {"plan_id": entry.name, "title": entry.caption}, **args
        )

    @built_in("Give a plan with its items.", _PLAN, {"offset": OFFSET})
    async def get_plan(args: Args, context: InternalCallContext) -> ToolResult:
        item = await storage.read(context, args["plan_id"])
        plan = msgspec.json.decode(item.content, type=_Plan)
        page = storage.page("items", plan.items, args.get("offset", 0), title=plan.title)
        return ToolResult(page, item.labels)

    @built_in("Save a plan, with its items' titles.", _TITLE, titles)
    async def create_plan(args: Args, context: InternalCallContext) -> Args:
        plan = _Plan(args["title"])
        plan_id = f"plan_{digest(context.run_id, context.call_id)[:12]}"
        item_ids = [plan.add(title) for title in args.get("items", ())]
        await storage.update(context, plan_id, lambda old: plan.to_item(context.labels))
        return {"plan_id": plan_id, "item_ids": item_ids}

    @built_in("Delete a plan with all its items.", _PLAN)
    async def delete_plan(args: Args, context: InternalCallContext) -> Args:
        await storage.delete(context, args["plan_id"])
        return {"deleted": args["plan_id"]}

    @built_in("Add an item at a plan's end.", _PLAN | _TITLE, _NOTES)
    async def add_plan_item(args: Args, context: InternalCallContext) -> Args:
        plan = await edit_plan(args, context, lambda plan: plan.add(args["title"], args.get("notes", "")))
        return {"item_id": plan.last_id}

    @built_in(
        "Change an item's title, status or notes.",
        _ITEM,
        _TITLE | {"status": choice("todo", "in_progress", "done")} | _NOTES,
        validate=lambda args: None if args.keys() & _EDITABLE else "give a title, a status or notes",
    )
    async def update_plan_item(args: Args, context: InternalCallContext) -> Args:
        def update(plan: _Plan) -> None:
            for field in args.keys() & _EDITABLE:
                setattr(plan.step(args["item_id"]), field, args[field])

        await edit_plan(args, context, update)
        return {"updated": args["item_id"]}

    @built_in("Remove an item from a plan.", _ITEM)
    async def remove_plan_item(args: Args, context: InternalCallContext) -> Args:
        await edit_plan(args, context, lambda plan: plan.items.remove(plan.step(args["item_id"])))
        return {"removed": args["item_id"]}

    async def edit_plan(args: Args, context: InternalCallContext, edit: Callable[[_Plan], object]) -> _Plan:
        attempts = []

        def update(found: Item | None) -> Item:
            old = storage.require_item(found, args["plan_id"])
            plan = msgspec.json.decode(old.content, type=_Plan)
            attempts.append(plan)
            edit(plan)
            return plan.to_item(old.labels | context.labels)

        await storage.update(context, args["plan_id"], update)
        return attempts[-1]

    return [list_plans, get_plan, create_plan, delete_plan, add_plan_item, update_plan_item, remove_plan_item]
