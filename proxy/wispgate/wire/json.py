"""JSON from strangers: bounded in depth, and readable even with half an emoji in it."""

import re
from itertools import accumulate
from typing import TypeVar

import msgspec

T = TypeVar("T")

# Escaped backslashes and whole pairs are matched too, so that neither is mistaken for a lone half.
_SURROGATES = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")

encode = msgspec.json.Encoder().encode


def decode(data: bytes, decoder: msgspec.json.Decoder[T], *, max_depth: int) -> T:
    """Raises `ValueError` with the cause."""
    try:
        try:
            value = decoder.decode(data)
        except msgspec.DecodeError:
            # JavaScript's `slice` cuts emoji in two, and msgspec refuses the halves.
            mended = mend_surrogates(data)
            if mended == data:
                raise
            value = decoder.decode(mended)
        if not _deeper_than(data, max_depth):
            return value
    except RecursionError:
        pass
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
    raise ValueError(f"it is nested more than {max_depth} levels deep (limits.json_depth)")


def mend_surrogates(data: bytes) -> bytes:
    if b"\\ud" not in data and b"\\uD" not in data:
        return data
    return _SURROGATES.sub(lambda match: match[1] or rb"\ufffd", data)


def _deeper_than(data: bytes, limit: int) -> bool:
    if len(data) <= 2 * limit or len(data.translate(None, _NOT_STRUCTURE + b'"]}')) <= limit:
        return False
    unescaped = data.replace(b"\\\\", b"  ").replace(b'\\"', b"  ")  # It is quicker if no length changes.
    structure = unescaped.translate(_STEPS, _NOT_STRUCTURE).replace(b'""', b"")
    outside_strings = b"".join(structure.split(b'"')[::2])
    return max(accumulate(memoryview(outside_strings).cast("b")), default=0) > limit
