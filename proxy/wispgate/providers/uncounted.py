"""Helps to charge a call that has no count: whether its model hides output, and the tokens in a text."""

import re
from collections import OrderedDict
from functools import cache
from itertools import pairwise, product
from string import ascii_letters, punctuation
from typing import Literal, get_args

from wispgate.config import ModelConfig
from wispgate.core.messages import Prompt
from wispgate.providers.estimate import BYTES_PER_TOKEN
from wispgate.wire.effort import will_reason
from wispgate.wire.provider_api import ResponseReader, Target, provider_api_for

# Families that don't reason unasked, whoever serves them.
_PLAIN_MODELS = re.compile(
    r"(^|/)((chat)?gpt-[34]|(meta-)?llama-?[234]|gemma-?[23]|qwen-?2|mixtral|ministral|codestral|deepseek-chat$)",
    re.IGNORECASE,
)
# Servers have their own fields that turn reasoning on, or leave it out of the answer.
_REASONING_FIELDS = re.compile("reason|think|chat_template|extra_body", re.IGNORECASE)
# Providers count a few tokens that mark a reply's start and end.
_MARKER_TOKENS = 16
# A wildcard has as many names as clients make up.
_MAX_MODELS = 10_000

_Evidence = Literal["uncounted", "counted", "plain", "hiding"]
"""What a model's answers have shown. Each outweighs those before it."""
_WEIGHTS = get_args(_Evidence)


class HiddenOutput:
    """Decides whether a model may bill for output that its answer doesn't show, such as reasoning.

    It goes by the model's profile or name or, if neither says, by the answers that this process has seen.
    """

    def __init__(self) -> None:
        self._seen: OrderedDict[tuple[str, str], _Evidence] = OrderedDict()

    def is_possible(self, model: ModelConfig, target: Target, prompt: Prompt) -> bool:
        """True unless there is good reason to believe that this call's answer shows all of its output."""
        if will_reason(target.effort, model.profile):
            return True
        if model.profile.efforts is not None or _PLAIN_MODELS.search(model.base_model or model.model):
            return False
        if any(map(_REASONING_FIELDS.search, (*prompt.fields, *target.defaults))):
            return True
        return self._seen.get((model.base_url, model.model)) not in ("plain", "uncounted")

    def never_counts(self, model: ModelConfig) -> bool:
        """True if the model has given complete answers, and none of them had a count."""
        return self._seen.get((model.base_url, model.model)) == "uncounted"

    def observe(self, model: ModelConfig, target: Target, reader: ResponseReader) -> None:
        """Learn from a complete answer. One sign of hidden output outweighs any number of plain answers."""
        key = (model.base_url, model.model)
        seen = _evidence_in(target, reader)
        self._seen[key] = max(seen, self._seen.get(key, seen), key=_WEIGHTS.index)
        if len(self._seen) > _MAX_MODELS:
            self._seen.popitem(last=False)


def _evidence_in(target: Target, reader: ResponseReader) -> _Evidence:
    usage = reader.usage
    if not usage:
        return "uncounted"
    if not provider_api_for(target.api).may_hide_output:
        return "counted"
    # A provider that reports no reasoning tokens this time may well report some the next.
    if reader.itemizes_reasoning or usage.output > reader.output_size + _MARKER_TOKENS:
        return "hiding"
    return "plain" if usage.output <= reader.output_size // 2 + _MARKER_TOKENS else "counted"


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
_COMMON_PAIRS = frozenset((ord(first), ord(second)) for first, second in _PAIRS)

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
    """Estimate the tokens in a text without a tokenizer, erring on the high side.

    Four bytes a token is right for English prose and code, but numbers, hashes, emoji and rare scripts can
    take a token for each byte. So each byte starts a token, unless it forms a common pair with the one
    before it. Tokenizers know the common characters of the major scripts, so each of those is one token.
    """
    minimum = -(-len(text) // BYTES_PER_TOKEN)
    if not text.isascii():
        characters = _CYRILLIC_PAIR.sub(_ONE_TOKEN, text.decode(errors="replace"))
        text = characters.translate(_common_characters()).encode()
    return max(minimum, len(text) - sum(map(_COMMON_PAIRS.__contains__, pairwise(text))))


def estimate_json_tokens(body: bytes) -> int:
    """Estimate the tokens in a JSON request, whose client may have written other scripts as escapes."""
    return estimate_tokens(_ESCAPE.sub(_unescape, body) if b"\\u" in body else body)


def _unescape(escape: re.Match[bytes]) -> bytes:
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
