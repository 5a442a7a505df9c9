"""Estimates the tokens in a text without a tokenizer, erring on the high side.

Four bytes a token is right for English prose and code, but numbers, hashes, emoji and rare scripts can take a
token for each byte. So here each byte starts a token, unless it forms a common pair with the byte before it.
Tokenizers know the common characters of the major scripts, so each of those is one token.
"""

import re
from functools import cache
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

_ESCAPE = re.compile(rb"\\(?:u([0-9a-fA-F]{4})|.)")
# A byte that pairs with no other.
_ONE_TOKEN = "\0"
_CYRILLIC_PAIR = re.compile(" ?[\u0430-\u044f]{1,2}")
# Accented Latin, Greek, Cyrillic capitals, Hebrew, Arabic, Devanagari, Thai, kana and punctuation.
_LETTERS = [
    (0xE0, 0xFC), (0x3AC, 0x3C9), (0x410, 0x42F), (0x5D0, 0x5EA), (0x621, 0x64A),
    (0x902, 0x94D), (0xE01, 0xE4C), (0x2013, 0x2026), (0x3001, 0x30FC), (0xFF01, 0xFF1F),
]  # fmt: skip
# National character sets list their frequent characters first: each codec, and that part's leading bytes.
_FREQUENT = {"gb2312": (0xB0, 0xD7), "euc_jp": (0xB0, 0xCF), "euc_kr": (0xB0, 0xC8)}


def estimate_tokens(text: bytes) -> int:
    least = -(-len(text) // BYTES_A_TOKEN)
    if not text.isascii():
        characters = _CYRILLIC_PAIR.sub(_ONE_TOKEN, text.decode(errors="replace"))
        text = characters.translate(_common_characters()).encode()
    return max(least, len(text) - sum(map(_JOINED.__contains__, pairwise(text))))


def estimate_json_tokens(body: bytes) -> int:
    """The same for a JSON request, whose client may have written every other script as escapes."""
    return estimate_tokens(_ESCAPE.sub(_unescaped, body) if b"\\u" in body else body)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    if not escape[1]:
        return escape[0]
    # Half of a surrogate pair stands for two of its character's four bytes.
    return chr(int(escape[1], 16)).encode(errors="ignore") or _ONE_TOKEN.encode() * 2


@cache
def _common_characters() -> dict[int, str]:
    common = [code for first, last in _LETTERS for code in range(first, last + 1)]
    for codec, (first, last) in _FREQUENT.items():
        for pair in product(range(first, last + 1), range(0xA1, 0xFF)):
            common += map(ord, bytes(pair).decode(codec, errors="ignore"))
    return dict.fromkeys(common, _ONE_TOKEN)
