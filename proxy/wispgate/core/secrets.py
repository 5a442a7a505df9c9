"""Keeps the secrets that the gateway knows out of text that others wrote."""

import html
import json
import re
from collections.abc import Iterable
from urllib.parse import quote_plus

from wispgate.core import link_secrets
from wispgate.core.errors import Problem

MASK = "[redacted]"


class Secrets:
    def __init__(self, values: Iterable[str]) -> None:
        self._patterns: dict[str, re.Pattern[str]] = {}
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        """None is ever dropped: a key that a reload replaced may still work, and still be echoed."""
        # Longest first, or a secret that holds another would be left half visible.
        known = sorted({*filter(None, values), *self._patterns}, key=len, reverse=True)
        self._patterns = {value: re.compile("".join(map(_spellings, value))) for value in known}

    def scrub(self, text: str) -> str:
        for pattern in self._patterns.values():
            text = pattern.sub(MASK, text)
        return link_secrets.IN_TEXT.sub(MASK, text)

    def scrub_problem(self, problem: Problem) -> Problem:
        # Cut after scrubbing: the first half of a secret would no longer be recognised.
        return Problem(
            problem.status,
            self.scrub(problem.code)[:100],
            self.scrub(problem.message)[:2000],
            problem.param and self.scrub(problem.param)[:200],
            problem.source,
            {name: self.scrub(value) for name, value in problem.headers.items()},
        )


def _spellings(character: str) -> str:
    """A pattern for it as it is, and as any writer of URLs, JSON or HTML may escape it."""
    if character.isascii() and character.isalnum():
        return character
    code = ord(character)
    percent = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    escaped = {
        percent,
        f"\\u{code:04x}",
        f"&#{code};",
        f"&#x{code:x};",
        f"\\{character}",
        quote_plus(character),
    }
    escaped |= {json.dumps(character)[1:-1], html.escape(character)}
    forms = sorted(escaped - {character}, key=len, reverse=True)
    return f"(?:(?i:{'|'.join(map(re.escape, forms))})|{re.escape(character)})"
