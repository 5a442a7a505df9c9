"""The globs by which grants, policies and MCP servers' lists name models and tools."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches(name: str, globs: Iterable[str]) -> bool:
    """A name always matches itself, which as a glob one with brackets would not."""
    return any(name == glob or fnmatchcase(name, glob) for glob in globs)


def may_match(glob: str, prefix: str) -> bool:
    """Whether the glob could match a name that begins so."""
    fixed = re.split(r"[*?\[]", glob)[0]
    return fixed.startswith(prefix) or (fixed != glob and prefix.startswith(fixed))
