"""Each user's workspace of text files. A path is only a name: nothing here touches a disk."""

import re

from wispgate.core.tool import InnerContext, Labelled
from wispgate.tools.built_in.kit import Args, BuiltIn, Kit, spec, text
from wispgate.tools.built_in.paging import OFFSET, part
from wispgate.tools.built_in.shelf import Item, Shelf

_NOT_IN_A_PATH = re.compile(r"[\\\x00-\x1f\x7f]")


def tools(kit: Kit) -> list[BuiltIn]:
    most_chars = kit.settings.limits.tool_result_chars
    shelf = Shelf(kit.store, "files", "file", kit.settings.built_in.files, kit.settings.limits)

    async def list_files(args: Args, context: InnerContext) -> Labelled:
        return await shelf.listing(context, lambda card: {"path": card.name, "bytes": card.size}, **args)

    async def read_file(args: Args, context: InnerContext) -> Labelled:
        file = await shelf.read(context, args["path"])
        return Labelled(part("content", file.content, args.get("offset", 0), most_chars), file.labels)

    async def write_file(args: Args, context: InnerContext) -> Args:
        def written(old: Item | None) -> Item:
            if old and args.get("append"):
                return Item(old.content + args["content"], old.labels | context.labels)
            return Item(args["content"], context.labels)

        return {"path": args["path"], "bytes": await shelf.change(context, args["path"], written)}

    async def delete_file(args: Args, context: InnerContext) -> Args:
        await shelf.delete(context, args["path"])
        return {"deleted": args["path"]}

    path = {"path": text(256, "A relative path, such as notes/today.md.")}
    prefix = text(256, "Only paths that begin so, such as notes/.", shortest=0)
    return [
        BuiltIn(
            spec("list_files", "List the user's files.", {}, {"prefix": prefix, "offset": OFFSET}), list_files
        ),
        BuiltIn(
            spec("read_file", "Read one of the user's files.", path, {"offset": OFFSET}),
            read_file,
            _path_fault,
        ),
        BuiltIn(
            spec(
                "write_file",
                "Save a text file for the user, replacing any of that path. Folders need not be made first.",
                path | {"content": {"type": "string"}},
                {"append": {"type": "boolean", "description": "Add to the file's end instead."}},
            ),
            write_file,
            lambda args: _path_fault(args) or shelf.size_fault(len(args["content"].encode())),
        ),
        BuiltIn(spec("delete_file", "Delete one of the user's files.", path), delete_file, _path_fault),
    ]


def _path_fault(args: Args) -> str | None:
    """Refused and not tidied, so that a file has one spelling for a policy to match."""
    path = args["path"]
    if _NOT_IN_A_PATH.search(path) or any(each in ("", ".", "..") for each in path.split("/")):
        return "$.path: write a relative path such as notes/today.md, with no empty, . or .. part and no \\"
    return None
