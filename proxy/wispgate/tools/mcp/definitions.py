"""What a server says of a tool, and what the config makes of that."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from msgspec import Struct

from wispgate.config import McpServerConfig
from wispgate.core.globs import matches
from wispgate.core.ids import digest
from wispgate.core.tool import Tier
from wispgate.policy import LABELS

T = TypeVar("T")


class Definition(Struct, frozen=True):
    """All that reaches a model or bears on the gate."""

    name: str
    description: str
    parameters: dict[str, Any]
    hints: dict[str, bool]

    @property
    def hash(self) -> str:
        return digest(self)


def is_allowed(name: str, server: McpServerConfig) -> bool:
    return matches(name, server.allow) and not matches(name, server.deny)


def tier_of(tool: Definition, server: McpServerConfig) -> Tier:
    hints = tool.hints if server.trust_annotations else {}
    if tier := _entry(tool.name, server.tiers):
        return tier
    # First, because read-only tools often leave out `destructiveHint`, whose default is true.
    if hints.get("readOnlyHint"):
        return "read"
    return "destructive" if hints.get("destructiveHint", True) else "write"


def labels_of(tool: Definition, server: McpServerConfig) -> frozenset[str]:
    if (labels := _entry(tool.name, server.labels)) is not None:
        return frozenset(labels)
    # No hint says whether data is private.
    is_closed = server.trust_annotations and not tool.hints.get("openWorldHint", True)
    return frozenset({"private"} if is_closed else LABELS)


def possible_labels(server: McpServerConfig) -> frozenset[str]:
    """Of any tool that the server has or once had."""
    return frozenset().union(*server.labels.values()) if "*" in server.labels else frozenset(LABELS)


def _entry(name: str, by_glob: Mapping[str, T]) -> T | None:
    if name in by_glob:
        return by_glob[name]
    return next((value for glob, value in by_glob.items() if fnmatchcase(name, glob)), None)
