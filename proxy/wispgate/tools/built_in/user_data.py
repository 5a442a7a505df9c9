"""Built-in tools for each user's text files and key-value store.

A file's path is only a name: nothing here touches a disk.
"""

import re

from wispgate.core.tool import InternalCallContext, ToolResult
from wispgate.tools.built_in.base import OFFSET, Args, BuiltIn, BuiltInDeps, built_in, string
from wispgate.tools.built_in.user_storage import Item, UserStorage

_PATH = {"path": string(256, "A relative path, such as notes/today.md.")}
_KEY = {"key": string(256)}
_NOT_IN_A_PATH = re.compile(r"[\\\x00-\x1f\x7f]")


def build_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    return [*_file_tools(deps), *_kv_tools(deps)]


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
