"""Splits a Markdown file into its YAML front matter and its body."""

import re
from pathlib import Path

from ruamel.yaml.reader import ReaderError

from wispgate.config.node import Node
from wispgate.config.yaml_file import parse_yaml

_OPENING = re.compile(r"\s*---[^\S\n]*(\n|\Z)")
_CLOSING = re.compile(r"^(---|\.\.\.)[^\S\n]*$", re.MULTILINE)


def split_front_matter(text: str, path: Path) -> tuple[Node, str]:
    """The node is empty if there is no front matter. A mistake raises `SetupError`."""
    if not (opening := _OPENING.match(text)):
        return Node(None, path, 1), text.strip()
    lines_before = text.count("\n", 0, opening.end())
    place = Node(None, path, max(lines_before, 1))
    if not (closing := _CLOSING.search(text, opening.end())):
        raise place.mistake("the front matter is never closed; end it with a line of ---")
    # Blank lines in place of the opening, so that lines count as in the file.
    source = "\n" * lines_before + text[opening.end() : closing.start()]
    try:
        return parse_yaml(source, place), text[closing.end() :].strip()
    except ReaderError as error:
        line = source.count("\n", 0, error.position) + 1
        raise Node(None, path, line).mistake("this holds a control character; remove it") from None
