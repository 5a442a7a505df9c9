"""Checks whether the user typed a value: as a whole word or phrase, and not as part of a longer one."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

_OPENERS = "\"'`*([{<$€£¥\u2018\u201c\u201e«"
_CLOSERS = "\"'`*)]}>.!?:%€\u2019\u201d\u201c»"
_UNSPACED = re.compile("[\u3000-\u30ff\u4e00-\u9fff\uac00-\ud7af\uff01-\uff1f]")
_EMAIL = re.compile(r"[\w.+'-]+@[\w.-]+", re.ASCII)
# Goes between messages. No value that holds a NUL is looked for, so none can span two of them.
_SEPARATOR = " \0 "
_CONTEXT_CHARS = 8
# In characters searched. The user writes the haystack and the model the needles, so both may be huge.
_SEARCH_BUDGET = 100_000_000
_SEARCH_COST = 5000


class UserWords:
    """Searches the user's messages, within a fixed amount of work."""

    def __init__(self, messages: Sequence[str], budget: int = _SEARCH_BUDGET) -> None:
        self._messages = messages
        self._budget = budget

    def include(self, value: Any) -> bool:
        """True if the user typed the value, or every item of a list. Raises `ValueError` past the budget."""
        match value:
            case list():
                return all(map(self.include, value))
            case bool():
                return False
            case int() | float():
                return any(self._contains(spelling) for spelling in _spellings(value))
            case str() if value.strip() and "\0" not in value:
                return self._contains(value)
        return False

    @cached_property
    def _text(self) -> str:
        return _SEPARATOR.join(self._messages)

    @cached_property
    def _lower_text(self) -> str:
        """The text with only ASCII lowered, since `str.lower` would turn the Kelvin sign into a k."""
        return self._text.encode(errors="replace").lower().decode()

    def _contains(self, value: str) -> bool:
        # Only mail addresses ignore case. In a short link or a password, it matters.
        ignore_case = len(value) < 255 and _EMAIL.fullmatch(value)
        text = self._lower_text if ignore_case else self._text
        needle = value.lower() if ignore_case else value
        start = -1
        while True:
            searched_from = start + 1
            start = text.find(needle, searched_from)
            self._budget -= (start if start >= 0 else len(text)) - searched_from + len(needle) + _SEARCH_COST
            if self._budget < 0:
                raise ValueError("from_user() has too much to search")
            if start < 0:
                return False
            end = start + len(needle)
            before = text[max(0, start - _CONTEXT_CHARS) : start][::-1]
            after = text[end : end + _CONTEXT_CHARS]
            if _is_boundary(needle[0], before, _OPENERS) and _is_boundary(needle[-1], after, _CLOSERS):
                return True


def _is_boundary(edge: str, beyond: str, punctuation: str) -> bool:
    """True if a word ends at the character `edge`, given the text that leads away from it."""
    rest = beyond.lstrip(punctuation)
    if not rest:
        return len(beyond) < _CONTEXT_CHARS
    if rest[0] in ",;":
        return not (edge.isdigit() and rest[1:2].isdigit())  # 1,000 is one number
    return rest[0].isspace() or (edge.isascii() and bool(_UNSPACED.match(rest)))


def _spellings(number: float) -> Iterator[str]:
    """Yield the ways to type a number: 1200.5 is also 1,200.5, 1200.50 and 1,200.50."""
    exact = Decimal(str(number))
    if not exact.is_finite() or not -20 < exact.adjusted() < 20:
        return
    min_places = len(f"{exact:f}".partition(".")[2].rstrip("0"))
    for places in range(min_places, max(min_places, 2) + 1):
        yield from {f"{exact:.{places}f}", f"{exact:,.{places}f}"}
