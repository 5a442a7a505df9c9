"""Decodes untrusted JSON: bounded in depth and in values, and readable even with a split surrogate pair."""

import json as stdlib_json
import re
from collections.abc import Iterable
from itertools import accumulate, islice
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
MAX_VALUES = 400_000
"""The limit on objects, arrays and strings, including names. Each costs far more than its few bytes."""
DECODE_ERRORS = (ValueError, msgspec.DecodeError, RecursionError)
# An embeddings request may be all token numbers, which are cheap.
_ITEMS_PER_VALUE = 5
_MAX_REPLACED = 10_000
_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB][0-9a-fA-F]{2}(?!\\u[dD][c-fC-F])"
    rb"|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F][0-9a-fA-F]{2})"
)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
encode = msgspec.json.Encoder().encode


def decode(data: bytes, decoder: msgspec.json.Decoder[T], *, max_depth: int) -> T:
    """Decode JSON within the limits. Raise `ValueError` with the cause."""
    is_too_deep = _exceeds_depth(data, max_depth)
    try:
        try:
            value = decoder.decode(data)
        except msgspec.DecodeError:
            # JavaScript's `slice` cuts emoji in two, and msgspec refuses the halves.
            repaired = replace_lone_surrogates(data)
            if repaired == data:
                raise
            value = decoder.decode(repaired)
        if not is_too_deep:
            return value
    except RecursionError:
        pass
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    raise _too_deep(max_depth)


def _too_deep(limit: int) -> ValueError:
    return ValueError(f"it is nested more than {limit} levels deep (limits.json_depth)")


def replace_lone_surrogates(data: bytes) -> bytes:
    """Replace each escape that is half of a surrogate pair, up to a number that no accident reaches."""
    if b"\\ud" not in data and b"\\uD" not in data:
        return data
    repaired = bytearray(data)
    for half in islice(_LONE_SURROGATE.finditer(data.replace(b"\\\\", b"  ")), _MAX_REPLACED):
        repaired[half.start() : half.end()] = rb"\ufffd"
    return bytes(repaired)


def check_value_count(documents: Iterable[bytes], limit: int = MAX_VALUES) -> None:
    """Raise `ValueError` if these documents have too many values between them."""
    counter = _ValueCounter(limit)
    for document in documents:
        counter.add(document, document.translate(_STEPS, _NOT_STRUCTURE))
        counter.check_limits()


def count_values(data: bytes) -> int:
    """Count values as the limits do, where several numbers make one value. Stop at `MAX_VALUES`."""
    counter = _ValueCounter(MAX_VALUES)
    try:
        counter.add(data, data.translate(_STEPS, _NOT_STRUCTURE))
    except ValueError:
        return MAX_VALUES
    return counter.total


def _exceeds_depth(data: bytes, limit: int) -> bool:
    """Check the depth from punctuation alone. Raise `ValueError` for too many values, before any is built."""
    if len(data) <= min(2 * limit, MAX_VALUES):
        return False
    marks = data.translate(_STEPS, _NOT_STRUCTURE)
    if len(marks) <= MAX_VALUES and marks.count(1) <= limit:
        return False
    counter = _ValueCounter(MAX_VALUES)
    steps = counter.add(data, marks)
    if b"\x01" * (limit + 1) in steps:
        raise _too_deep(limit)  # This is the better reason, if there are too many values too.
    counter.check_limits()
    return max(accumulate(memoryview(steps).cast("b")), default=0) > limit


class _ValueCounter:
    """Counts values against the limits."""

    def __init__(self, max_values: int) -> None:
        self._max_values = max_values
        self._values = 0
        self._commas = 0

    def add(self, data: bytes, marks: bytes) -> bytes:
        """Count a document, given its punctuation. Return its brackets outside strings, as 1 and -1."""
        if b"\\" in data:  # It is quicker if no length changes.
            marks = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ").translate(_STEPS, _NOT_STRUCTURE)
        self._values += marks.count(b'"') // 2
        self.check_limits()  # Before the strings are split apart.
        outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
        steps = outside_strings.translate(None, b",")
        self._values += len(steps) // 2
        self._commas += len(outside_strings) - len(steps)
        return steps

    @property
    def total(self) -> int:
        return min(max(self._values, self._commas // _ITEMS_PER_VALUE), self._max_values)

    def check_limits(self) -> None:
        if self._values > self._max_values:
            raise ValueError(f"it has more than {self._max_values} objects, arrays and strings")
        if self._commas >= (max_items := _ITEMS_PER_VALUE * self._max_values):
            raise ValueError(f"its arrays and objects have more than {max_items} items")


class SurrogateJoiner:
    """Rejoins surrogate pairs (emoji) that a provider split between chunks, as JavaScript's `slice` does."""

    def __init__(self) -> None:
        self._held: dict[tuple[str | int, ...], str] = {}

    def repair(self, chunk: bytes) -> bytes:
        """Hold back a high surrogate at the end of a string, until the same field of a later chunk."""
        # Unlike msgspec, the standard library reads lone halves.
        return stdlib_json.dumps(self._repair(stdlib_json.loads(chunk), ()), ensure_ascii=False).encode()

    def _repair(self, value: Any, path: tuple[str | int, ...]) -> Any:
        if isinstance(value, dict):
            return {name: self._repair(item, (*path, name)) for name, item in value.items()}
        if isinstance(value, list):
            return [self._repair(item, (*path, position)) for position, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        text = self._held.pop(path, "") + value
        if "delta" in path and "\ud800" <= text[-1:] <= "\udbff":
            text, self._held[path] = text[:-1], text[-1]
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
