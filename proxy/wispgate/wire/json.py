"""Decodes strangers' JSON: bounded in depth and in values, and readable even with half an emoji in it."""

import re
from collections.abc import Iterable
from itertools import accumulate, islice
from typing import TypeVar

import msgspec

T = TypeVar("T")

MAX_VALUES = 400_000
"""Objects, arrays and strings, including names. Each costs far more to handle than its few bytes."""
# An embeddings request may be all token numbers, which are cheap.
_ITEMS_PER_VALUE = 5
_MAX_MENDED = 10_000
_LONE_SURROGATE = re.compile(
    rb"\\u[dD](?:[89abAB][0-9a-fA-F]{2}(?!\\u[dD][c-fC-F])"
    rb"|(?<!\\u[dD][89abAB]..\\u[dD])[c-fC-F][0-9a-fA-F]{2})"
)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")

encode = msgspec.json.Encoder().encode


def decode(data: bytes, decoder: msgspec.json.Decoder[T], *, max_depth: int) -> T:
    """Decodes JSON within the limits. Raises `ValueError` with the cause."""
    is_too_deep = _exceeds_depth(data, max_depth)
    try:
        try:
            value = decoder.decode(data)
        except msgspec.DecodeError:
            # JavaScript's `slice` cuts emoji in two, and msgspec refuses the halves.
            mended = mend_surrogates(data)
            if mended == data:
                raise
            value = decoder.decode(mended)
        if not is_too_deep:
            return value
    except RecursionError:
        pass
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    raise _too_deep(max_depth)


def _too_deep(limit: int) -> ValueError:
    return ValueError(f"it is nested more than {limit} levels deep (limits.json_depth)")


def mend_surrogates(data: bytes) -> bytes:
    """Replaces each escape that is half of a surrogate pair, up to a number that no accident reaches."""
    if b"\\ud" not in data and b"\\uD" not in data:
        return data
    mended = bytearray(data)
    for half in islice(_LONE_SURROGATE.finditer(data.replace(b"\\\\", b"  ")), _MAX_MENDED):
        mended[half.start() : half.end()] = rb"\ufffd"
    return bytes(mended)


def require_few_values(documents: Iterable[bytes], limit: int = MAX_VALUES) -> None:
    """Raises `ValueError` if these have too many values between them."""
    tally = _Tally(limit)
    for each in documents:
        tally.add(each, each.translate(_STEPS, _NOT_STRUCTURE))
        tally.require_few()


def count_values(data: bytes) -> int:
    """Counts as the limits do, where several numbers make one value. It stops at `MAX_VALUES`."""
    tally = _Tally(MAX_VALUES)
    try:
        tally.add(data, data.translate(_STEPS, _NOT_STRUCTURE))
    except ValueError:
        return MAX_VALUES
    return tally.total


def _exceeds_depth(data: bytes, limit: int) -> bool:
    """Reads only the punctuation, so that it can raise `ValueError` for too many values before any exists."""
    if len(data) <= min(2 * limit, MAX_VALUES):
        return False
    marks = data.translate(_STEPS, _NOT_STRUCTURE)
    if len(marks) <= MAX_VALUES and marks.count(1) <= limit:
        return False
    tally = _Tally(MAX_VALUES)
    steps = tally.add(data, marks)
    if b"\x01" * (limit + 1) in steps:
        raise _too_deep(limit)  # This is the better reason, if there are too many values too.
    tally.require_few()
    return max(accumulate(memoryview(steps).cast("b")), default=0) > limit


class _Tally:
    """Counts values against the limits."""

    def __init__(self, max_values: int) -> None:
        self._max_values = max_values
        self._values = 0
        self._commas = 0

    def add(self, data: bytes, marks: bytes) -> bytes:
        """Takes a document and its punctuation. Returns its brackets outside strings, as 1 and -1."""
        if b"\\" in data:  # It is quicker if no length changes.
            marks = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ").translate(_STEPS, _NOT_STRUCTURE)
        self._values += marks.count(b'"') // 2
        self.require_few()  # Before the strings are split apart.
        outside_strings = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
        steps = outside_strings.translate(None, b",")
        self._values += len(steps) // 2
        self._commas += len(outside_strings) - len(steps)
        return steps

    @property
    def total(self) -> int:
        return min(max(self._values, self._commas // _ITEMS_PER_VALUE), self._max_values)

    def require_few(self) -> None:
        if self._values > self._max_values:
            raise ValueError(f"it has more than {self._max_values} objects, arrays and strings")
        if self._commas >= (max_items := _ITEMS_PER_VALUE * self._max_values):
            raise ValueError(f"its arrays and objects have more than {max_items} items")
