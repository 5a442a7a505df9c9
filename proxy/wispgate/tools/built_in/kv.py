"""Each user's key-value store."""

from wispgate.core.tool import InnerContext, Labelled
from wispgate.tools.built_in.kit import Args, BuiltIn, Kit, spec, text
from wispgate.tools.built_in.paging import OFFSET, part
from wispgate.tools.built_in.shelf import Item, Shelf


def tools(kit: Kit) -> list[BuiltIn]:
    most_chars = kit.settings.limits.tool_result_chars
    shelf = Shelf(kit.store, "kv", "key", kit.settings.built_in.kv, kit.settings.limits)

    async def kv_list(args: Args, context: InnerContext) -> Labelled:
        return await shelf.listing(context, lambda card: card.name, **args)

    async def kv_get(args: Args, context: InnerContext) -> Labelled:
        item = await shelf.read(context, args["key"])
        return Labelled(part("value", item.content, args.get("offset", 0), most_chars), item.labels)

    async def kv_set(args: Args, context: InnerContext) -> Args:
        await shelf.change(context, args["key"], lambda old: Item(args["value"], context.labels))
        return {"saved": args["key"]}

    async def kv_delete(args: Args, context: InnerContext) -> Args:
        await shelf.delete(context, args["key"])
        return {"deleted": args["key"]}

    key, prefix = {"key": text(256)}, text(256, "Only keys that begin so.", shortest=0)
    return [
        BuiltIn(
            spec("kv_list", "List the keys saved for the user.", {}, {"prefix": prefix, "offset": OFFSET}),
            kv_list,
        ),
        BuiltIn(spec("kv_get", "Give the value saved under a key.", key, {"offset": OFFSET}), kv_get),
        BuiltIn(
            spec(
                "kv_set",
                "Save a text under a key for the user, replacing any there. It outlasts this conversation.",
                key | {"value": {"type": "string"}},
            ),
            kv_set,
            lambda args: shelf.size_fault(len(args["value"].encode())),
        ),
        BuiltIn(spec("kv_delete", "Delete a key and its value.", key), kv_delete),
    ]
