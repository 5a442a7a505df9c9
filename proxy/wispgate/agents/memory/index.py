"""Full-text search over memories: the inverted index, its tokeniser, and a cache of indexes."""

import heapq
import math
import unicodedata
from array import array
from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Generic, Protocol, TypeVar

import regex

from wispgate.core.units import KIB, MIB

_MAX_QUERY_TERMS = 24
_MAX_POSTINGS = 1000
"""How many of a term's texts, the newest, can become candidates through that term."""
_ENOUGH_MATCHES = 2000
"""Once rarer terms have led to this many texts, commoner ones only add to those texts' scores."""
_MAX_CANDIDATES = 100
_MIN_RELATIVE_SCORE = 0.3
"""The share of the best score below which a match is chance."""
_LENGTH_WEIGHT = 0.3
_BYTES_PER_TERM = 90
_BYTES_PER_ARRAY = 100
# Scripts without spaces between words. Korean has them, but joins its particles to the word.
_UNSPACED = r"\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = r"\p{L}\p{M}\p{N}"
_UNSPACED_RUN = regex.compile(rf"(?V1)[[{_LETTER}]&&[{_UNSPACED}]]+")
_WORD = regex.compile(rf"[{_LETTER}]+")
_ASCII_WORDS = str.maketrans(
    {chr(code): chr(code).lower() if chr(code).isalnum() else " " for code in range(128)}
)
_WHOLE_WORD_CHARACTER = regex.compile(r"[\p{Han}\p{Hangul}]")
# Accents, Hebrew points and Arabic vowels, which people often leave out. Other scripts' marks are letters.
_OPTIONAL_MARKS = regex.compile(r"[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\u00ad]")
_ARABIC_ARTICLE = "\N{ARABIC LETTER ALEF}\N{ARABIC LETTER LAM}"
_STEM_CHARS = 5
_MAX_CACHE_BYTES = 64 * MIB
_BYTES_PER_ENTRY = 2 * KIB


class SearchIndex:
    """An inverted index of texts by position, whose search time hardly depends on their number.

    It holds only hashes of terms, so no words outlast an erasure.
    """

    def __init__(self) -> None:
        self._postings: dict[int, array[int] | int] = {}
        """Most terms are in one text only, and its position alone is far smaller than an array."""
        self._arrays = 0
        self._lengths = array("I")
        self._total_length = 0
        self.first = 0
        """Texts before this position have been removed."""
        self.removed: set[int] = set()

    def __len__(self) -> int:
        return len(self._lengths)

    @property
    def size(self) -> int:
        """The approximate size in bytes."""
        overhead = len(self._postings) * _BYTES_PER_TERM + self._arrays * _BYTES_PER_ARRAY
        return overhead + self._total_length * self._lengths.itemsize

    def add(self, text: str) -> None:
        position = len(self._lengths)
        terms = search_terms(text)
        postings = self._postings
        for term in map(hash, terms):
            found = postings.setdefault(term, position)
            if not isinstance(found, int):
                found.append(position)
            elif found != position:
                postings[term] = array("I", (found, position))
                self._arrays += 1
        self._lengths.append(len(terms))
        self._total_length += len(terms)

    def remove(self, positions: Iterable[int]) -> None:
        self.removed.update(positions)

    def remove_before(self, position: int) -> None:
        self.first = position

    def search(self, query: str, limit: int) -> list[int]:
        """Return positions, best first. Rare terms count most, long texts less, and the newer wins a tie."""
        found = (self._postings.get(hash(term)) for term in sorted(search_terms(query)))
        known = [array("I", (hits,)) if isinstance(hits, int) else hits for hits in found if hits is not None]
        rarest = heapq.nsmallest(
            _MAX_QUERY_TERMS, (hits for hits in known if hits[-1] >= self.first), key=len
        )
        weighted = [
            (hits, math.log(1 + (len(self) - len(hits) + 0.5) / (len(hits) + 0.5))) for hits in rarest
        ]
        scores = [(self._score(position, weighted), position) for position in self._candidates(weighted)]
        best = heapq.nlargest(limit, scores)
        return [position for score, position in best if score >= best[0][0] * _MIN_RELATIVE_SCORE]

    def _candidates(self, weighted: "list[tuple[array[int], float]]") -> list[int]:
        partial_scores: dict[int, float] = defaultdict(float)
        for postings, weight in weighted:
            for position in postings[max(len(postings) - _MAX_POSTINGS, bisect_left(postings, self.first)) :]:
                partial_scores[position] += weight
            if len(partial_scores) - len(self.removed) >= _ENOUGH_MATCHES:
                break
        oldest_first = sorted(partial_scores.keys() - self.removed)
        return sorted(oldest_first, key=partial_scores.__getitem__)[-_MAX_CANDIDATES:]

    def _score(self, position: int, weighted: "list[tuple[array[int], float]]") -> float:
        total = 0.0
        for postings, weight in weighted:
            offset = bisect_left(postings, position)
            if offset < len(postings) and postings[offset] == position:
                total += weight
        relative_length = self._lengths[position] * len(self) / self._total_length
        return total / (1 + _LENGTH_WEIGHT * math.log1p(relative_length))


class _Sized(Protocol):
    @property
    def size(self) -> int: ...


T = TypeVar("T", bound=_Sized)


class IndexCache(Generic[T]):
    """An LRU cache of users' indexes, bounded by their total size."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, T] = OrderedDict()
        self._sizes: dict[str, int] = {}
        self._total = 0

    @contextmanager
    def use(self, name: str, make: Callable[[], T]) -> Iterator[T]:
        if name not in self._entries:
            self._entries[name] = make()
        self._entries.move_to_end(name)
        try:
            yield self._entries[name]
        finally:
            self._update_size(name)

    def drop(self, name: str) -> None:
        self._entries.pop(name, None)
        self._total -= self._sizes.pop(name, 0)

    def drop_prefix(self, prefix: str) -> None:
        for name in [name for name in self._entries if name.startswith(prefix)]:
            self.drop(name)

    def _update_size(self, name: str) -> None:
        if name in self._entries:
            size = self._entries[name].size + _BYTES_PER_ENTRY
            self._total += size - self._sizes.get(name, 0)
            self._sizes[name] = size
        # One stays however large it is, or it would be rebuilt for each request.
        while self._total > _MAX_CACHE_BYTES and len(self._entries) > 1:
            self.drop(next(iter(self._entries)))


def search_terms(text: str) -> set[str]:
    """Split text in any language into search terms."""
    if text.isascii():
        return _with_stems(text.translate(_ASCII_WORDS).split())
    text = unicodedata.normalize("NFKD", text).casefold().replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
    text = unicodedata.normalize("NFC", _OPTIONAL_MARKS.sub("", text))
    words = [
        word.removeprefix(_ARABIC_ARTICLE) or word for word in _WORD.findall(_UNSPACED_RUN.sub(" ", text))
    ]
    terms = _with_stems(words)
    for run in _UNSPACED_RUN.findall(text):
        # Every word of two characters or more shares its pairs with the text that holds it.
        terms.update(map("".join, pairwise(run)), _WHOLE_WORD_CHARACTER.findall(run))
    return terms


def _with_stems(words: list[str]) -> set[str]:
    """Add each word's prefix. That stands in for a stemmer, which would have to know the language."""
    terms = {word[:-1] if word[-1] == "s" and len(word) > 3 else word for word in words}
    return terms.union(
        [word[:_STEM_CHARS] for word in terms if len(word) > _STEM_CHARS and not word[-1].isdigit()]
    )
