"""Parses YAML files, and the front matter of Markdown files, into nodes."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.nodes import Node as YamlNode
from ruamel.yaml.reader import ReaderError

from wispgate.config.yaml.node import Node
from wispgate.core.errors import SetupError

_TAG = "tag:yaml.org,2002:"
# Dates are among these because JSON has none.
_TEXT_TAGS = ("str", "timestamp", "value", "merge")
_MAX_ALIAS_COPIES = 500_000
# Our advice, by a fragment of the parser's message. Its own messages may quote a secret.
_SYNTAX_FIXES = {
    "alias": "a value or name that starts with * needs quotes, unless it refers to an &anchor above it",
    "'\\t'": "indent with spaces, not tabs",
    "flow": 'check the brackets and commas; inside { } or [ ], a variable needs quotes: "${NAME}"',
    "mapping values": "check the indentation, and put quotes around a value that holds a colon and a space",
    "escape": "put text with backslashes in 'single quotes'",
    "quoted scalar": "a quote is never closed",
    "single document": "the file holds several documents; remove the --- between them",
    "'`'": "remove any Markdown ``` fence, and put quotes around a value that starts with `",
    "cannot start any token": "a value that starts with @ or % needs quotes",
}
_DEFAULT_SYNTAX_FIX = "check the indentation and quotes, and that a colon and a space follow each key"
# Text copied from a web page has these, and they look like any other space.
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()
_MISPLACED_SPACE = re.compile(b"(^ *|[:-])" + _NO_BREAK_SPACE, re.MULTILINE)
# What the parser raises where it has no error class of its own.
_UNMARKED_ERRORS = (ValueError, OverflowError, AssertionError)
_FRONT_MATTER_START = re.compile(r"\s*---[^\S\n]*(\n|\Z)")
_FRONT_MATTER_END = re.compile(r"^(---|\.\.\.)[^\S\n]*$", re.MULTILINE)


def read_yaml(path: Path) -> Node:
    location = Node(None, path)
    try:
        return parse_yaml(path.read_bytes(), location)
    except OSError as error:
        raise location.error(f"can't read the file: {error.strerror}") from None
    except ReaderError:
        message = "the file is not UTF-8, or holds a control character; save it as UTF-8"
        raise location.error(message) from None


def split_front_matter(text: str, path: Path) -> tuple[Node, str]:
    """Split Markdown into its front matter (an unset node if it has none) and its body."""
    if not (opening := _FRONT_MATTER_START.match(text)):
        return Node(None, path, 1), text.strip()
    lines_before = text.count("\n", 0, opening.end())
    location = Node(None, path, max(lines_before, 1))
    if not (closing := _FRONT_MATTER_END.search(text, opening.end())):
        raise location.error("the front matter is never closed; end it with a line of ---")
    # Pad with blank lines, so that line numbers match the file's.
    source = "\n" * lines_before + text[opening.end() : closing.start()]
    try:
        return parse_yaml(source, location), text[closing.end() :].strip()
    except ReaderError as error:
        line = source.count("\n", 0, error.position) + 1
        raise Node(None, path, line).error("this holds a control character; remove it") from None


def parse_yaml(source: bytes | str, location: Node) -> Node:
    """Parse YAML. Raises `ReaderError` for a forbidden character, and `SetupError` for anything else."""
    yaml = YAML(typ="safe", pure=True)
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            if not (tree := _compose(yaml, source, location)):
                return location
            _refuse_alias_bomb(tree, location)
            return _to_node(tree, location, yaml.constructor)
    except RecursionError:
        raise location.error("values are nested too deeply, or an anchor contains itself") from None


def _compose(yaml: YAML, source: bytes | str, location: Node) -> YamlNode | None:
    try:
        tree: YamlNode | None = yaml.compose(source)
    except MarkedYAMLError as error:
        raise _syntax_error(error, location, source.encode() if isinstance(source, str) else source) from None
    except _UNMARKED_ERRORS:
        raise location.error("this is not valid YAML; check its \\U escapes, and any %YAML line") from None
    return tree


def _refuse_alias_bomb(root: YamlNode, location: Node) -> None:
    """Refuse a "billion laughs" file: each alias is read as a copy, so nested ones multiply."""
    sizes: dict[YamlNode, int] = {}

    def size_of(tree: YamlNode) -> int:
        if tree not in sizes:
            inner = chain.from_iterable(tree.value) if isinstance(tree, MappingNode) else tree.value
            sizes[tree] = 1 if isinstance(tree, ScalarNode) else 1 + sum(map(size_of, inner))
        return sizes[tree]

    if size_of(root) - len(sizes) > _MAX_ALIAS_COPIES:
        raise location.error(f"its aliases copy more than {_MAX_ALIAS_COPIES} values; nest fewer of them")


def _syntax_error(error: MarkedYAMLError, location: Node, source: bytes) -> SetupError:
    words = f"{error.context} {error.problem}"
    fix = next((fix for fragment, fix in _SYNTAX_FIXES.items() if fragment in words), _DEFAULT_SYNTAX_FIX)
    # An unfinished key or quote is noticed only further down.
    mark = error.context_mark if words.startswith("while scanning") else None
    line = (mark or error.problem_mark).line + 1
    if space := _MISPLACED_SPACE.search(source):
        space_line = source.count(b"\n", 0, space.start()) + 1
        hint = f"line {space_line} has a no-break space where YAML needs a plain one"
        if _is_valid(source.replace(_NO_BREAK_SPACE, b" ")):
            return replace(location, line=space_line).error(f"this is not valid YAML; {hint}")
        fix += f"; {hint}"
    return replace(location, line=line).error(f"this is not valid YAML; {fix}")


def _is_valid(source: bytes) -> bool:
    with suppress(YAMLError, *_UNMARKED_ERRORS):
        YAML(typ="safe", pure=True).compose(source)
        return True
    return False


def _to_node(tree: YamlNode, location: Node, constructor: SafeConstructor) -> Node:
    tag = str(tree.tag).removeprefix(_TAG)
    if isinstance(tree, MappingNode) and tag == "map":
        return location.with_value(_mapping_entries(tree, location, constructor))
    if isinstance(tree, SequenceNode) and tag == "seq":
        return location.with_value([
            _to_node(item, _locate(item, location, f"{location.key}[{index}]"), constructor)
            for index, item in enumerate(tree.value)
        ])  # fmt: skip
    if tag == "null":
        return location
    if not (isinstance(tree, ScalarNode) and tag in (*_TEXT_TAGS, "bool", "int", "float")):
        raise location.error("YAML tags are not supported; quote a value that starts with !, or use ${NAME}")
    if tag not in _TEXT_TAGS:
        with suppress(ValueError, LookupError):
            value = constructor.construct_object(tree)
            str(value)  # raises ValueError for a number of thousands of digits
            return replace(location, value=value, literal=tree.value)
    return location.with_value(_scalar_text(tree, location))


def _scalar_text(tree: ScalarNode, location: Node) -> str:
    """Return a scalar's text, with escaped surrogate pairs joined, as JSON writes an emoji.

    A NUL or a lone surrogate is refused, since no path, variable or header can hold one.
    """
    text: str = tree.value
    if "\0" not in text:
        with suppress(UnicodeDecodeError):
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
    raise location.error("this holds a NUL or half of a character; put backslashes in 'single quotes'")


def _mapping_entries(tree: MappingNode, location: Node, constructor: SafeConstructor) -> dict[str, Node]:
    """Return a mapping's entries, with `<<` merges applied and duplicate keys refused."""
    merged: dict[str, Node] = {}
    explicit: dict[str, Node] = {}
    for key, value in tree.value:
        if key.tag == _TAG + "merge":
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                merged = _to_node(source, location, constructor).entries() | merged
            continue
        at_key = _locate(key, location, location.key)
        if not isinstance(key, ScalarNode):
            raise at_key.error("expected a name; quote a value that starts with {")
        name = _scalar_text(key, at_key).strip()
        if tree.flow_style and ":" in name and value.value == "":
            # `{api_key:sk-1}` is one name without a value, and names appear in messages.
            raise at_key[name.split(":")[0]].error("put a space after the colon")
        entry = at_key[name]
        if name in explicit:
            raise entry.error(f"this key is already set on line {explicit[name].line}; keep one of the two")
        explicit[name] = _to_node(value, entry, constructor)
    return merged | explicit


def _locate(tree: YamlNode, parent: Node, key: str) -> Node:
    return Node(None, parent.file, tree.start_mark.line + 1, key)
