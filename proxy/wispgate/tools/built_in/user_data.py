"""Built-in tools for each user's text files and key-value store.

A file's path is only a name: nothing here touches a disk.
"""

import re

from wispgate.core.tool import InternalCallContext, ToolResult
from wispgate.tools.built_in.base import OFFSET, Args, BuiltIn, BuiltInDeps, page_of, string_schema, tool_spec
from wispgate.tools.built_in.user_storage import Item, UserStorage

_NOT_IN_A_PATH = re.compile(r"[\\\x00-\x1f\x7f]")


def build_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    return [*_file_tools(deps), *_kv_tools(deps)]


def _file_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    max_chars = deps.settings.limits.tool_result_chars
    storage = UserStorage(deps.store, "files", "file", deps.settings.built_in.files, deps.settings.limits)

    async def list_files(args: Args, context: InternalCallContext) -> ToolResult:
        return await storage.list_items(
            context, lambda metadata: {"path": metadata.name, "bytes": metadata.size}, **args
        )

    async def read_file(args: Args, context: InternalCallContext) -> ToolResult:
        file = await storage.read(context, args["path"])
        return ToolResult(page_of("content", file.content, args.get("offset", 0), max_chars), file.labels)

    async def write_file(args: Args, context: InternalCallContext) -> Args:
        def edit(old: Item | None) -> Item:
            if old and args.get("append"):
                return Item(old.content + args["content"], old.labels | context.labels)
            return Item(args["content"], context.labels)

        return {"path": args["path"], "bytes": await storage.update(context, args["path"], edit)}

    async def delete_file(args: Args, context: InternalCallContext) -> Args:
        await storage.delete(context, args["path"])
        return {"deleted": args["path"]}

    path = {"path": string_schema(256, "A relative path, such as notes/today.md.")}
    prefix = string_schema(256, "Only paths that begin so, such as notes/.", min_length=0)
    return [
        BuiltIn(
            tool_spec("list_files", "List the user's files.", {}, {"prefix": prefix, "offset": OFFSET}),
            list_files,
        ),
        BuiltIn(
            tool_spec("read_file", "Read one of the user's files.", path, {"offset": OFFSET}),
            read_file,
            _validate_path,
        ),
        BuiltIn(
            tool_spec(
                "write_file",
                "Save a text file for the user, replacing any of that path. Folders need not be made first.",
                path | {"content": {"type": "string"}},
                {"append": {"type": "boolean", "description": "Add to the file's end instead."}},
            ),
            write_file,
            lambda args: _validate_path(args) or storage.validate_size(len(args["content"].encode())),
        ),
        BuiltIn(
            tool_spec("delete_file", "Delete one of the user's files.", path), delete_file, _validate_path
        ),
    ]


def _validate_path(args: Args) -> str | None:
    """Refuse a path that isn't normalised, so that a file has one spelling for a policy to match."""
    path = args["path"]
    if _NOT_IN_A_PATH.search(path) or any(segment in ("", ".", "..") for segment in path.split("/")):
        return "$.path: write a relative path such as notes/today.md, with no empty, . or .. part and no \\"
    return None


def _kv_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    max_chars = deps.settings.limits.tool_result_chars
    storage = UserStorage(deps.store, "kv", "key", deps.settings.built_in.kv, deps.settings.limits)

    async def kv_list(args: Args, context: InternalCallContext) -> ToolResult:
        return await storage.list_items(context, lambda metadata: metadata.name, **args)

    async def kv_get(args: Args, context: InternalCallContext) -> ToolResult:
        item = await storage.read(context, args["key"])
        return ToolResult(page_of("value", item.content, args.get("offset", 0), max_chars), item.labels)

    async def kv_set(args: Args, context: InternalCallContext) -> Args:
        await storage.update(context, args["key"], lambda old: Item(args["value"], context.labels))
        return {"saved": args["key"]}

    async def kv_delete(args: Args, context: InternalCallContext) -> Args:
        await storage.delete(context, args["key"])
        return {"deleted": args["key"]}

    key = {"key": string_schema(256)}
    prefix = string_schema(256, "Only keys that begin so.", min_length=0)
    return [
        BuiltIn(
            tool_spec(
                "kv_list", "List the keys saved for the user.", {}, {"prefix": prefix, "offset": OFFSET}
            ),
            kv_list,
        ),
        BuiltIn(tool_spec("kv_get", "Give the value saved under a key.", key, {"offset": OFFSET}), kv_get),
        BuiltIn(
            tool_spec(
                "kv_set",
                "Save a text under a key for the user, replacing any there. It outlasts this conversation.",
                key | {"value": {"type": "string"}},
            ),
            kv_set,
            lambda args: storage.validate_size(len(args["value"].encode())),
        ),
        BuiltIn(tool_spec("kv_delete", "Delete a key and its value.", key), kv_delete),
    ]
