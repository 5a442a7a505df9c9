"""Matches the globs that grants, policies and MCP servers' settings use to name models and tools."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase


def matches(name: str, globs: Iterable[str]) -> bool:
    """True if the name matches a glob. A name always matches itself, even if it contains brackets."""
    return any(name == glob or fnmatchcase(name, glob) for glob in globs)


def may_match(glob: str, prefix: str) -> bool:
    """True if the glob could match some name that starts with `prefix`."""
    literal = re.split(r"[*?\[]", glob)[0]
    return literal.startswith(prefix) or (literal != glob and prefix.startswith(literal))
