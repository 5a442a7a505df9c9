"""A YAML value that knows its file, line and key, so that errors can point at it."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import TypeVar

from wispgate.core.errors import SetupError

T = TypeVar("T")


@dataclass(frozen=True)
class Unresolved:
    """Replaces text whose variables can't be expanded. It is an error only if the text is read."""

    reason: str
    text: str = field(repr=False)


@dataclass(frozen=True)
class Node:
    """A mapping, list or scalar, with its location. A missing key is a node whose value is None."""

    value: "dict[str, Node] | list[Node] | str | float | Unresolved | None"
    file: Path
    line: int = 0
    key: str = ""
    """The full path, such as `models.chat.price.input`."""
    literal: str | None = None
    """A number or boolean as it was written: the model `4.10` is not the model `4.1`."""
    variable: str = ""
    """The environment variable that supplies the whole value, if one does."""

    def __getitem__(self, name: str) -> "Node":
        """Return the entry of that name, or an unset node at the place where it would be."""
        if entry := self.entries().get(name):
            return entry
        return Node(None, self.file, self.line, f"{self.key}.{name}" if self.key else name)

    @property
    def is_set(self) -> bool:
        return self.value is not None

    def with_value(self, value: "dict[str, Node] | list[Node] | str | float | Unresolved | None") -> "Node":
        """Return a node with another value and the same location."""
        return replace(self, value=value, literal=None)

    def with_entries(self, **entries: "Node") -> "Node":
        return self.with_value(self.entries() | entries)

    def without(self, *names: str) -> "Node":
        return self.with_value({name: entry for name, entry in self.entries().items() if name not in names})

    def entries(self) -> "dict[str, Node]":
        if isinstance(self.value, dict):
            return self.value
        if self.is_set:
            raise self._shape_error("`name: value` entries, with a space after each colon")
        return {}

    def non_null_entries(self) -> "dict[str, Node]":
        return {name: entry for name, entry in self.entries().items() if entry.is_set}

    def items(self) -> "list[Node]":
        if isinstance(self.value, list):
            return self.value
        if self.is_set:
            raise self._shape_error("a list, such as [a, b]")
        return []

    def as_list(self) -> "list[Node]":
        """Return a list's items, or any other value as a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def text(self) -> str:
        if isinstance(self.value, dict | list | Unresolved):
            raise self._shape_error("a single value; put it in quotes if it starts with { or [")
        return self.literal or ("" if self.value is None else str(self.value))

    def stripped(self) -> str:
        return self.text().strip()

    def parse(self, parser: Callable[[str], T]) -> T:
        """Apply `parser` to the stripped text, and report its ValueError at this node."""
        with self.locate_errors():
            return parser(self.stripped())

    def compile_regex(self, compiler: Callable[[str], T]) -> T:
        text = self.text()
        try:
            return compiler(text)
        except Exception as error:  # A huge count raises OverflowError, and deep groups RecursionError.
            raise self.error(f"this is not a regular expression: {error}") from None

    def warning(self, message: str) -> str:
        """Prefix a message with the location. Never quote a value in one: it may be a secret."""
        location = f"{self.file}:{self.line}" if self.line else str(self.file)
        subject = f"{self.key} (from ${self.variable})" if self.variable else self.key
        return ": ".join(part for part in (location, subject, message) if part)

    def error(self, message: str) -> SetupError:
        return SetupError(self.warning(message))

    @contextmanager
    def locate_errors(self) -> Iterator[None]:
        """Turn a ValueError into a SetupError that points at this node."""
        try:
            yield
        except ValueError as error:
            raise self.error(str(error)) from None

    def _shape_error(self, shape: str) -> SetupError:
        return self.error(self.value.reason if isinstance(self.value, Unresolved) else f"expected {shape}")


def closest_match(word: str, choices: Iterable[str], *, cutoff: float = 0.7) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return the end of an error message: the closest choice, or else all of them."""
    choices = list(choices)
    match = closest_match(word, choices)
    return f"did you mean {match}?" if match else f"use one of: {', '.join(choices)}"


def resolve_path(file: Path, path: str) -> Path:
    """Resolve a path that is written in `file`, relative to that file's directory."""
    return file.parent / expand_home(path)


def expand_home(path: str) -> str:
    # Path.expanduser raises for an unknown user, where this leaves the name as it is.
    return os.path.expanduser(path)  # noqa: PTH111
