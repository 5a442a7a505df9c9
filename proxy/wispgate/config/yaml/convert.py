"""Defines the types that settings have, and converts nodes to them.

msgspec.convert would do most of this, but its errors omit dict keys and line numbers, and quote values.
"""

import json
import math
import re
from collections.abc import Callable, Collection
from types import UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from msgspec import Struct, structs

from wispgate.config.yaml.node import Node, closest_match, suggest
from wispgate.core.units import ask_for_unit, lacks_unit, parse_duration, parse_size

T = TypeVar("T")
S = TypeVar("S", bound=Struct)

_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


class Duration(float):
    """Seconds, written as `60` or `60s`."""


class Size(int):
    """Bytes, written as `1048576` or `1MiB`."""


DurationOrZero = Annotated[Duration, "may be zero"]
Retention = Annotated[Duration, "needs a unit"]
CountOrZero = Annotated[int, "may be zero"]
Verbatim = Annotated[str, "keeps its outer spaces"]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The base class of every section of the config.

    Once converted, counts, durations and sizes are above zero, other numbers are finite and not negative, and
    text is stripped. The annotated types above mark the exceptions.
    """


def convert(node: Node, kind: type[T]) -> T:
    return cast(T, _convert(node, kind))


def overlay(base: S, override: S, node: Node) -> S:
    """Return `base` with those fields of `override` that its `node` sets."""
    return structs.replace(base, **{name: getattr(override, name) for name in node.non_null_entries()})


def refuse_unknown_keys(node: Node, known: Collection[str]) -> None:
    for name, entry in node.entries().items():
        if name not in known:
            raise entry.error(f"unknown key; {suggest(name, known)}")


def refuse_misspelled_keys(node: Node, known: Collection[str], *, cutoff: float = 0.85) -> None:
    """Refuse an unknown key only if it resembles a known one. Other programs have many that we lack."""
    for name, entry in node.entries().items():
        if name not in known and (match := closest_match(name, known, cutoff=cutoff)):
            raise entry.error(f"unknown key; did you mean {match}?")


def parse_choice(node: Node, choices: Collection[str], default: str = "") -> str:
    """Return the choice that the node names, in any letter case."""
    word = node.stripped().lower() or default
    for choice in choices:
        if choice.lower() == word:
            return choice
    raise node.error(f"unknown value; {suggest(word, choices)}")


def _convert(node: Node, kind: Any) -> Any:
    origin = get_origin(kind)
    arguments = get_args(kind)
    if kind is Any:
        return _to_json(node)
    if origin in (UnionType, Union):  # always `X | None`
        return _convert(node, arguments[0])
    if origin is dict:
        return {name: _convert(entry, arguments[1]) for name, entry in node.entries().items()}
    if origin is list:
        return [_convert(item, arguments[0]) for item in node.items()]
    if origin is Literal:
        return parse_choice(node, arguments)
    if kind in _SCALAR_CONVERTERS:
        return _SCALAR_CONVERTERS[kind](node)
    return _to_struct(node, kind)


def _to_struct(node: Node, kind: type[Struct]) -> Struct:
    fields = {field.name: field for field in structs.fields(kind)}
    refuse_unknown_keys(node, fields)
    values = {}
    for name, field in fields.items():
        if node[name].is_set:
            values[name] = _convert(node[name], field.type)
        elif field.required:
            choices = get_args(field.type) if get_origin(field.type) is Literal else ()
            fix = f"set it to one of: {', '.join(choices)}" if choices else "add it"
            raise node[name].error(f"this key is required; {fix}")
    with node.locate_errors():
        return kind(**values)


def _to_json(node: Node) -> Any:
    match node.value:
        case dict(entries):
            return {name: _to_json(entry) for name, entry in entries.items()}
        case list(items):
            return [_to_json(item) for item in items]
        case float(number) if not math.isfinite(number):
            raise node.error("JSON has no infinity or NaN; use a finite number")
        case None | int() | float():
            return node.value
    text = node.text()
    return json.loads(text) if node.variable and _JSON_SCALAR.fullmatch(text) else text


def _to_number(node: Node, parse: Callable[[str], float], expected: str, *, zero_ok: bool = False) -> float:
    # YAML has already read literals such as 1_000 and 1e3, which the parsers don't know.
    text = str(node.value) if node.literal else node.text()
    try:
        number = parse(text)
    except ValueError:
        number = math.nan
    if not (0 < number < math.inf or (zero_ok and number == 0)):
        raise node.error(f"expected {expected}")
    return number


def _to_count(node: Node, *, zero_ok: bool = False) -> int:
    expected = "a whole number, zero or more" if zero_ok else "a whole number above zero"
    number = _to_number(node, float, expected, zero_ok=zero_ok)
    if not number.is_integer():
        raise node.error(f"expected {expected}")
    return int(number)


def _to_retention(node: Node) -> Duration:
    """Refuse a bare `30`: it probably means days, and as seconds it would delete stored data."""
    if lacks_unit(node.text()):
        raise node.error(f"it {ask_for_unit(node.text())}")
    return convert(node, Duration)


_SCALAR_CONVERTERS: dict[Any, Callable[[Node], Any]] = {
    str: Node.stripped,
    Verbatim: Node.text,
    bool: lambda node: parse_choice(node, ("true", "false")) == "true",
    int: _to_count,
    CountOrZero: lambda node: _to_count(node, zero_ok=True),
    float: lambda node: _to_number(node, float, "a number that is zero or more, such as 2.50", zero_ok=True),
    Size: lambda node: Size(_to_number(node, parse_size, "a size above zero, such as 65536, 64KiB or 32MiB")),
    Duration: lambda node: Duration(
        _to_number(node, parse_duration, "a duration above zero, such as 60, 60s, 15m, 24h or 7d")
    ),
    Retention: _to_retention,
    DurationOrZero: lambda node: Duration(
        _to_number(node, parse_duration, "a duration, such as 0, 45s or 2m", zero_ok=True)
    ),
}
