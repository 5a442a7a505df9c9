"""Rewrites the manual's tables of settings from the schema. `make docs` runs this.

A page asks for a table with `<!-- generated: ModelConfig -->` and, below it, `<!-- end -->`. A section that
no page asks for is listed within its parent's table, so every setting has a row. A docstring links to a
page by its file name alone, whichever folder the page is in.
"""

import ast
import inspect
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from msgspec import NODEFAULT, Struct, structs

from wispgate.config import Duration, Settings, Size
from wispgate.config.schema.builtin_profiles import PROVIDERS
from wispgate.core.units import DAY, GIB, HOUR, KIB, MIB, MINUTE

Section = type[Struct]

DOCS = Path(__file__).parent
GENERATED = re.compile(r"(<!-- generated: (.+) -->\n)(?s:.*?)(<!-- end -->)")
HEAD = "| Key | Default | Meaning |\n|---|---|---|"
PAGE_LINK = re.compile(r"(?<=\]\()[\w-]+\.md")
DOCSTRING = re.compile(r"(?P<meaning>.*?)(?: ?Default: (?P<default>.*?)\.)?(?: ?Once loaded: .*)?")
UNITS = {
    Duration: {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1, "ms": 0.001},
    Size: {"GiB": GIB, "MiB": MIB, "KiB": KIB, "": 1},
}


class SchemaError(Exception):
    """A field can't be documented as it stands."""


@dataclass
class Notes:
    """What the source says of a field."""

    docstring: str = ""
    comment: str = ""


def rewritten_pages() -> dict[Path, str]:
    pages = {page: text for page in DOCS.rglob("*.md") if GENERATED.search(text := page.read_text())}
    asked = {name for text in pages.values() for mark in GENERATED.finditer(text) for name in mark[2].split()}
    known = {section.__name__: section for section in sections_of(Settings)}
    apart = {known[name] for name in asked - {"PROVIDERS"}}

    def fill(page: Path, mark: re.Match[str]) -> str:
        table = providers() if mark[2] == "PROVIDERS" else tables([known[n] for n in mark[2].split()], apart)
        return f"{mark[1]}\n{with_relative_links(table, page)}\n\n{mark[3]}"

    return {page: GENERATED.sub(partial(fill, page), text) for page, text in pages.items()}


def with_relative_links(text: str, page: Path) -> str:
    """Turn links by file name into paths from `page`. An unknown name is left for the link test to report."""
    paths = {target.name: os.path.relpath(target, page.parent) for target in DOCS.rglob("*.md")}
    return PAGE_LINK.sub(lambda name: paths.get(name[0], name[0]), text)


def providers() -> str:
    lines = ["| Provider | Base URL | Key variable |\n|---|---|---|"]
    for name, profile in PROVIDERS.items():
        address = f"`{profile.base_url}`" if profile.base_url else "" if name == "mock" else "required"
        lines.append(row(f"`{name}`", address, ", ".join(f"`{each}`" for each in profile.key_variables)))
    return "\n".join(lines)


def tables(sections: list[Section], apart: set[Section]) -> str:
    prefixes = {field.type: f"{field.name}." for field in structs.fields(Settings)}
    lines = [line for section in sections for line in rows(section, prefixes.get(section, ""), apart)]
    return "\n".join([HEAD, *lines])


def rows(section: Section, prefix: str, apart: set[Section]) -> Iterator[str]:
    for field in structs.fields(section):
        key, notes = prefix + field.name, notes_of(section).get(field.name, Notes())
        if notes.comment:
            yield f"\n{notes.comment}\n\n{HEAD}"
        yield row(f"`{key}`", *describe(key, field, notes.docstring))
        if (inner := section_in(field.type)) and inner not in apart:
            yield from rows(inner, f"{key}.NAME." if get_origin(field.type) is dict else f"{key}.", apart)


def row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def describe(key: str, field: structs.FieldInfo, docstring: str) -> tuple[str, str]:
    """Return a field's default and its meaning."""
    meaning, stands_for = DOCSTRING.fullmatch(" ".join(docstring.split())).groups()
    if not meaning:
        raise SchemaError(f"`{key}` has no description; put a docstring below the field")
    for choice in get_args(field.type) if get_origin(field.type) is Literal else ():
        if f"`{choice}`" not in meaning:
            raise SchemaError(f"the description of `{key}` leaves out its value `{choice}`")
    default = written(field.default if field.default_factory is NODEFAULT else field.default_factory())
    if stands_for and default != "none":
        raise SchemaError(f"`{key}` has a default in the schema; take `Default:` out of its docstring")
    return stands_for or default, meaning


def written(default: Any) -> str:
    """Format a default as it would be written in a config."""
    if default is NODEFAULT:
        return "required"
    if isinstance(default, Struct):
        return ""
    if default in (None, "", [], {}):
        return "none"
    for unit, size in UNITS.get(type(default), {}).items():
        if default and (default / size).is_integer():
            return f"`{default / size:.0f}{unit}`"
    if isinstance(default, float):
        return f"`{default:g}`"
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def section_in(kind: Any) -> Section | None:
    """The section that a field holds: by itself, optionally, in a list or by name."""
    if isinstance(kind, type) and issubclass(kind, Struct):
        return kind
    return next(filter(None, map(section_in, get_args(kind))), None)


def sections_of(root: Section) -> list[Section]:
    found = [root]
    for section in found:
        found += {section_in(field.type) for field in structs.fields(section)} - {None, *found}
    return found


@cache
def notes_of(section: Section) -> dict[str, Notes]:
    """Read fields' docstrings from the source, since Python drops them. Subclasses inherit their base's."""
    notes = {} if section.__base__ is Struct else dict(notes_of(section.__base__))
    source = inspect.getsource(section)
    lines = [line.strip() for line in source.splitlines()]
    for statement, following in pairwise(ast.parse(source).body[0].body):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                above = takewhile(lambda line: line.startswith("# "), reversed(lines[: statement.lineno - 1]))
                notes[name] = Notes(docstring, " ".join(reversed([line[2:] for line in above])))
    return notes


if __name__ == "__main__":
    try:
        for page, text in rewritten_pages().items():
            page.write_text(text)
    except SchemaError as error:
        raise SystemExit(f"Error: {error}") from None
