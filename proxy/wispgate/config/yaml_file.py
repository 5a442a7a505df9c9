"""Parses a YAML file into nodes."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLWarning
from ruamel.yaml.nodes import Node as YamlNode
from ruamel.yaml.reader import ReaderError

from wispgate.config.node import Node
from wispgate.core.errors import SetupError

_TAG = "tag:yaml.org,2002:"
# Dates are among these because JSON has none.
_TEXT_TAGS = ("str", "timestamp", "value", "merge")
_MOST_COPIED = 500_000
_STAR = "a value or name that starts with * needs quotes, unless it refers to an &anchor above it"
# The parser's words for common slips, and ours. Some of its messages quote the text, which may be a secret.
_SLIPS = {
    "alias": _STAR,
    "'\\t'": "indent with spaces, not tabs",
    "flow": 'check the brackets and commas; inside { } or [ ], a variable needs quotes: "${NAME}"',
    "mapping values": "check the indentation, and put quotes around a value that holds a colon and a space",
    "escape": "put text with backslashes in 'single quotes'",
    "quoted scalar": "a quote is never closed",
    "single document": "the file holds several documents; remove the --- between them",
    "'`'": "remove any Markdown ``` fence, and put quotes around a value that starts with `",
    "cannot start any token": "a value that starts with @ or % needs quotes",
}
# Text copied from a web page has these, and they look like any other space.
_NO_BREAK_SPACE = re.compile("(^ *|[:-])\N{NO-BREAK SPACE}".encode(), re.MULTILINE)
_ANY_SLIP = "check the indentation and quotes, and that a colon and a space follow each key"


def read_yaml(path: Path) -> Node:
    place = Node(None, path)
    try:
        return parse_yaml(path.read_bytes(), place)
    except OSError as error:
        raise place.mistake(f"can't read the file: {error.strerror}") from None
    except ReaderError:
        raise place.mistake("the file is not UTF-8, or holds a control character; save it as UTF-8") from None


def parse_yaml(source: bytes | str, place: Node) -> Node:
    """Raises `ReaderError` for a character that YAML forbids, and `SetupError` for any other mistake."""
    yaml = YAML(typ="safe", pure=True)
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            if not (tree := _compose(yaml, source, place)):
                return place
            _refuse_runaway_aliases(tree, place)
            return _node_of(tree, place, yaml.constructor)
    except RecursionError:
        raise place.mistake("values are nested too deeply, or an anchor contains itself") from None


def _compose(yaml: YAML, source: bytes | str, place: Node) -> YamlNode | None:
    try:
        tree: YamlNode | None = yaml.compose(source)
    except MarkedYAMLError as error:
        raise _syntax_mistake(error, place, source.encode() if isinstance(source, str) else source) from None
    except (ValueError, OverflowError, AssertionError):  # The parser has no error of its own for these.
        raise place.mistake("this is not valid YAML; check its \\U escapes, and any %YAML line") from None
    return tree


def _refuse_runaway_aliases(root: YamlNode, place: Node) -> None:
    """Each alias is read as a copy, so ten lines of aliases to aliases can stand for billions of values."""
    sizes: dict[YamlNode, int] = {}

    def size_of(tree: YamlNode) -> int:
        if tree not in sizes:
            inner = chain.from_iterable(tree.value) if isinstance(tree, MappingNode) else tree.value
            sizes[tree] = 1 if isinstance(tree, ScalarNode) else 1 + sum(map(size_of, inner))
        return sizes[tree]

    if size_of(root) - len(sizes) > _MOST_COPIED:
        raise place.mistake(f"its aliases copy more than {_MOST_COPIED} values; nest fewer of them")


def _syntax_mistake(error: MarkedYAMLError, place: Node, source: bytes) -> SetupError:
    words = f"{error.context} {error.problem}"
    fix = next((fix for sign, fix in _SLIPS.items() if sign in words), _ANY_SLIP)
    if pasted := _NO_BREAK_SPACE.search(source):
        line = source.count(b"\n", 0, pasted.start()) + 1
        fix += f"; line {line} has a no-break space where YAML needs a plain one"
    # An unfinished key or quote is noticed only further down.
    mark = error.context_mark if words.startswith("while scanning") else None
    line = (mark or error.problem_mark).line + 1
    return replace(place, line=line).mistake(f"this is not valid YAML; {fix}")


def _node_of(tree: YamlNode, place: Node, constructor: SafeConstructor) -> Node:
    tag = str(tree.tag).removeprefix(_TAG)
    if isinstance(tree, MappingNode) and tag == "map":
        return place.holding(_entries(tree, place, constructor))
    if isinstance(tree, SequenceNode) and tag == "seq":
        return place.holding([
            _node_of(item, _place(item, place, f"{place.key}[{index}]"), constructor)
            for index, item in enumerate(tree.value)
        ])  # fmt: skip
    if tag == "null":
        return place
    if not (isinstance(tree, ScalarNode) and tag in (*_TEXT_TAGS, "bool", "int", "float")):
        raise place.mistake("YAML tags are not supported; quote a value that starts with !, or use ${NAME}")
    if tag not in _TEXT_TAGS:
        with suppress(ValueError, LookupError):
            value = constructor.construct_object(tree)
            str(value)  # refuses a number of thousands of digits
            return replace(place, value=value, spelling=tree.value)
    return place.holding(_text(tree, place))


def _text(tree: ScalarNode, place: Node) -> str:
    """Escapes can spell what no path, variable or header takes. In JSON, two of them spell an emoji."""
    text: str = tree.value
    if "\0" not in text:
        with suppress(UnicodeDecodeError):
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
    raise place.mistake("this holds a NUL or half of a character; put backslashes in 'single quotes'")


def _entries(tree: MappingNode, place: Node, constructor: SafeConstructor) -> dict[str, Node]:
    merged: dict[str, Node] = {}
    own: dict[str, Node] = {}
    for key, value in tree.value:
        if key.tag == _TAG + "merge":
            for source in value.value if isinstance(value, SequenceNode) else [value]:
                merged = _node_of(source, place, constructor).entries() | merged
            continue
        if not isinstance(key, ScalarNode):
            raise _place(key, place, place.key).mistake("expected a name; quote a value that starts with {")
        name = _text(key, _place(key, place, place.key)).strip()
        if tree.flow_style and ":" in name and value.value == "":
            # `{api_key:sk-1}` is one name without a value, and names appear in messages.
            raise _place(key, place, place.key_of(name.split(":")[0])).mistake("put a space after the colon")
        entry = _place(key, place, place.key_of(name))
        if name in own:
            raise entry.mistake(f"this key is already set on line {own[name].line}; keep one of the two")
        own[name] = _node_of(value, entry, constructor)
    return merged | own


def _place(tree: YamlNode, parent: Node, key: str) -> Node:
    return Node(None, parent.file, tree.start_mark.line + 1, key)
