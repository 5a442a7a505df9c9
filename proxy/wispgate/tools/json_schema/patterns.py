"""Matches the ECMA-262 regular expressions of JSON Schema.

`regress` implements that standard, but it can't be interrupted, and a short text can keep it busy for hours.
So the common syntax is translated for `regex`, which can be, and which avoids most such backtracking.
"""

import re
from functools import lru_cache

import regex
import regress

_MAX_TRANSLATED_CHARS = 1000
# `regex` writes a counted repeat out when it compiles it.
_MAX_EXPANDED_CHARS = 20_000
# `regex` looks at the clock only every so many steps, and one step can scan the whole text.
_MAX_TIMED_CHARS = 16_000
_SPACE = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_NOT_SPACE = (
    r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e\u2030-\u205e\u2060-\u2fff"
    r"\u3001-\ufefe\uff00-\U0010ffff"
)
_SETS = {
    r"\d": "0-9", r"\D": r"\x00-/:-\U0010ffff", r"\s": _SPACE, r"\S": _NOT_SPACE,
    r"\w": "0-9A-Z_a-z", r"\W": r"\x00-/:-@\[-\^`{-\U0010ffff",
}  # fmt: skip
_SYMBOLS = {".": r"[^\n\r\u2028\u2029]", "$": r"\Z"} | {name: f"[{ranges}]" for name, ranges in _SETS.items()}

_ESCAPE = r"\\(?:[fnrtv]|[ -/:-@\[-`{-~]|x[0-9a-fA-F]{2}|u(?![dD][89a-fA-F])[0-9a-fA-F]{4})"
_IN_CLASS = rf"(?:{_ESCAPE}|[^\\\]])"
_CLASS_ITEM = regex.compile(rf"(\\[dDsSwW]|{_IN_CLASS})(?:-({_IN_CLASS})|(?!-\\))")
_TOKEN = regex.compile(
    rf"(?P<set>\[(?P<negated>\^?+)(?P<items>(?:{_CLASS_ITEM.pattern})++)\])"
    r"|(?P<open>\((?:\?[:=!]|(?![?*])))"
    r"|(?P<close>\))"
    r"|(?:[*+?]|\{(?P<count>[0-9]{1,5})(?:,[0-9]{0,5})?\})\??(?![*+?{])"
    rf"|{_ESCAPE}|\\[dDsSwWb]|[^\\\[\](){{}}*+?]"
)


class Pattern:
    """A compiled pattern. Raises `ValueError` if it is not valid ECMA-262."""

    def __init__(self, source: str) -> None:
        self._ecma = _compile_ecma(source)
        translated = _translate(source)
        self._translated = None if translated is None else regex.compile(translated, regex.ASCII | regex.V0)

    def matches(self, text: str, timeout: float | None = None) -> bool:
        """Search the text. Raises `TimeoutError` if it can't be sure to finish within `timeout`."""
        if timeout is not None and (not self._translated or len(text) > _MAX_TIMED_CHARS):
            raise TimeoutError
        if self._translated:
            return self._translated.search(text, timeout=timeout) is not None
        return self._ecma.find(text) is not None


compile_pattern = lru_cache(maxsize=1024)(Pattern)


def _compile_ecma(source: str) -> regress.Regex:
    # Unicode mode is what JSON Schema asks for, but it refuses harmless escapes such as `\-`.
    for flags in ("u", ""):
        try:
            return regress.Regex(source, flags)
        except regress.RegressError as error:
            cause = error
    raise ValueError(f"the pattern {source!r} is not an ECMA-262 regular expression: {cause}")


def _translate(source: str) -> str | None:
    """Translate a valid pattern to Python's syntax. Return None for rarer syntax, such as a backreference."""
    tokens = list(_TOKEN.finditer(source[:_MAX_TRANSLATED_CHARS]))
    if sum(len(token[0]) for token in tokens) < len(source) or _expanded_size(tokens) > _MAX_EXPANDED_CHARS:
        return None
    return "".join(
        _translate_class(token) if token["set"] else _SYMBOLS.get(token[0], token[0]) for token in tokens
    )


def _translate_class(token: regex.Match[str]) -> str:
    items = []
    for first, last in _CLASS_ITEM.findall(token["items"]):
        ends = [_SETS.get(end, end) if len(end) > 1 else re.escape(end) for end in (first, last) if end]
        # After a set such as `\w`, a dash is just a dash.
        items.append((r"\-" if first in _SETS else "-").join(ends))
    return f"[{token['negated']}{''.join(items)}]"


def _expanded_size(tokens: list[regex.Match[str]]) -> int:
    """Return about how long the pattern is with its repeats written out."""
    groups: list[list[int]] = [[0]]
    for token in tokens:
        if token["open"]:
            groups.append([1])
        elif token["close"]:
            size = sum(groups.pop())
            groups[-1].append(size)
        elif token["count"] or token[0][0] == "+":
            groups[-1][-1] *= int(token["count"] or 1) + 1
        elif token[0][0] not in "*?":
            groups[-1].append(len(token[0]))
    return sum(groups[0])
