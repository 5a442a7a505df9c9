"""Estimates the tokens in a text without a tokenizer, erring on the high side.

Four bytes a token is right for English prose and code, but numbers, hashes, emoji and rare scripts can take a
token for each byte. So here each byte starts a token, unless it forms a common pair with the byte before it.
"""

from itertools import pairwise, product
from string import ascii_letters, punctuation

from wispgate.providers.bounds import BYTES_A_TOKEN

# Each letter, and the letters that commonly follow it in English words.
_FOLLOWERS = {
    "a": "bcdfgiklmnprstuvwy", "b": "aeilorsuy", "c": "acehiklortuy", "d": "adeilorsuy",
    "e": "acdefgilmnpqrstvwxy", "f": "aefilortu", "g": "aehilnorsu", "h": "aeiortu", "i": "abcdefglmnoprstvz",
    "j": "ou", "k": "eins", "l": "adefilostuy", "m": "abeimopsu", "n": "acdefgiklnostuvy",
    "o": "abcdfgiklmnoprstuvw", "p": "aehiloprstu", "q": "u", "r": "acdegiklmnorstuvy", "s": "acehikopstuwy",
    "t": "acehilorstuwy", "u": "abcdegilmnprst", "v": "aeio", "w": "aehinos", "x": "pt", "y": "eops",
    "z": "e",
}  # fmt: skip
_PAIRS = [
    *(pair for first, rest in _FOLLOWERS.items() for pair in product(first + first.upper(), rest)),
    *product(" ", f" {ascii_letters}{punctuation}"),
    *product('"', ":,}"),
    *product(":,{", '"'),
    ("\\", "n"),
]
_JOINED = frozenset((ord(first), ord(second)) for first, second in _PAIRS)


def estimate_tokens(text: bytes) -> int:
    joined = sum(map(_JOINED.__contains__, pairwise(text)))
    return max(-(-len(text) // BYTES_A_TOKEN), len(text) - joined)
