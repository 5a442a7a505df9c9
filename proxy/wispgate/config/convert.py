"""Turns nodes into the schema's types.

msgspec.convert would do most of this, but its errors leave out dict keys and lines, and quote values.
"""

import json
import math
import re
from collections.abc import Callable, Collection
from types import UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin

from msgspec import Struct, structs

from wispgate.config.node import Node, suggestion
from wispgate.config.section import CountOrZero, Duration, DurationOrZero, Retention, Size, Verbatim
from wispgate.core.units import ask_for_unit, lacks_unit, parse_duration, parse_size

T = TypeVar("T")
S = TypeVar("S", bound=Struct)

_JSON_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


def convert(node: Node, kind: type[T]) -> T:
    return cast(T, _convert(node, kind))


def overlay(base: S, over: S, node: Node) -> S:
    """`base`, with the values of `over` that its node really gives."""
    return structs.replace(base, **{name: getattr(over, name) for name in node.given_entries()})


def refuse_unknown_keys(node: Node, known: Collection[str]) -> None:
    for name, entry in node.entries().items():
        if name not in known:
            raise entry.holding(None).mistake(f"unknown key; {suggestion(name, known)}")


def _convert(node: Node, kind: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return _json(node)
    if origin in (UnionType, Union):  # always `X | None`
        return _convert(node, arguments[0])
    if origin is dict:
        return {name: _convert(entry, arguments[1]) for name, entry in node.entries().items()}
    if origin is list:
        return [_convert(item, arguments[0]) for item in node.items()]
    if origin is Literal:
        return _choice(node, arguments)
    if kind in _SCALARS:
        return _SCALARS[kind](node)
    return _section(node, kind)


def _section(node: Node, kind: type[Struct]) -> Struct:
    fields = {field.name: field for field in structs.fields(kind)}
    refuse_unknown_keys(node, fields)
    values = {}
    for name, field in fields.items():
        if node[name].given:
            values[name] = _convert(node[name], field.type)
        elif field.required:
            choices = get_args(field.type) if get_origin(field.type) is Literal else ()
            fix = f"set it to one of: {', '.join(choices)}" if choices else "add it"
            raise node[name].mistake(f"this key is required; {fix}")
    with node.blamed():
        return kind(**values)


def _choice(node: Node, choices: tuple[str, ...]) -> str:
    word = node.text().strip().lower()
    for choice in choices:
        if choice.lower() == word:
            return choice
    raise node.mistake(f"unknown value; {suggestion(word, choices)}")


def _json(node: Node) -> Any:
    match node.value:
        case dict(entries):
            return {name: _json(entry) for name, entry in entries.items()}
        case list(items):
            return [_json(item) for item in items]
        case float(number) if not math.isfinite(number):
            raise node.mistake("JSON has no infinity or NaN; use a finite number")
        case None | int() | float():
            return node.value
    text = node.text()
    return json.loads(text) if node.variable and _JSON_SCALAR.fullmatch(text) else text


def _number(node: Node, parse: Callable[[str], float], expected: str, *, zero: bool = False) -> float:
    # YAML has already read spellings such as 1_000 and 1e3, which the parsers don't know.
    text = str(node.value) if node.spelling else node.text()
    try:
        number = parse(text)
    except ValueError:
        number = math.nan
    if not (0 < number < math.inf or (zero and number == 0)):
        raise node.mistake(f"expected {expected}")
    return number


def _count(node: Node, *, zero: bool = False) -> int:
    expected = "a whole number, zero or more" if zero else "a whole number above zero"
    number = _number(node, float, expected, zero=zero)
    if not number.is_integer():
        raise node.mistake(f"expected {expected}")
    return int(number)


def _retention(node: Node) -> Duration:
    """Refuses a bare `30`: it was meant as days, and as seconds it would delete what is stored."""
    if lacks_unit(node.text()):
        raise node.mistake(f"it {ask_for_unit(node.text())}")
    return convert(node, Duration)


_SCALARS: dict[Any, Callable[[Node], Any]] = {
    str: lambda node: node.text().strip(),
    Verbatim: Node.text,
    bool: lambda node: _choice(node, ("true", "false")) == "true",
    int: _count,
    CountOrZero: lambda node: _count(node, zero=True),
    float: lambda node: _number(node, float, "a number that is zero or more, such as 2.50", zero=True),
    Size: lambda node: Size(_number(node, parse_size, "a size above zero, such as 65536, 64KiB or 32MiB")),
    Duration: lambda node: Duration(
        _number(node, parse_duration, "a duration above zero, such as 60, 60s, 15m, 24h or 7d")
    ),
    Retention: _retention,
    DurationOrZero: lambda node: Duration(
        _number(node, parse_duration, "a duration, such as 0, 45s or 2m", zero=True)
    ),
}
