"""Makes untrusted text safe to store and show, by masking secrets and escaping control characters."""

import html
import json
import re
from collections.abc import Iterable
from urllib.parse import quote_plus

from wispgate.core.errors import Problem

MASK = "[redacted]"

LINK_SECRET_PREFIX = "wga_"
"""Starts the secret in an approval link, so that it can be recognised in any text."""
# Also matches a secret that was cut short, or that a client has escaped as Markdown.
LINK_SECRET_IN_TEXT = re.compile(r"wga\\{0,4}_[0-9a-f]{25,56}")
LINK_SECRET_IN_BYTES = re.compile(LINK_SECRET_IN_TEXT.pattern.encode())


class Secrets:
    """Masks the secrets that the gateway knows, and those of approval links, wherever a text quotes them."""

    def __init__(self, values: Iterable[str]) -> None:
        self._patterns: dict[str, re.Pattern[str]] = {}
        self.add(values)

    def add(self, values: Iterable[str]) -> None:
        """Add secrets. Old ones are kept, since a key that a reload replaced may still work and be echoed."""
        # Longest first, or a secret that holds another would be left half visible.
        known = sorted({*filter(None, values), *self._patterns}, key=len, reverse=True)
        self._patterns = {value: re.compile("".join(map(_character_pattern, value))) for value in known}

    def scrub(self, text: str) -> str:
        for pattern in self._patterns.values():
            text = pattern.sub(MASK, text)
        return LINK_SECRET_IN_TEXT.sub(MASK, text)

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


def escape_unprintable(text: str) -> str:
    """Escape control and direction characters, which could otherwise hide or reorder what a person sees."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1].replace("\x7f", r"\u007f") for c in text)


def _character_pattern(character: str) -> str:
    """Build a pattern that matches a character, plain or in any URL, JSON or HTML escape."""
    if character.isascii() and character.isalnum():
        return character
    code = ord(character)
    percent = "".join(f"%{byte:02x}" for byte in character.encode(errors="replace"))
    numeric = {percent, f"\\u{code:04x}", f"&#{code};", f"&#x{code:x};"}
    symbolic = {f"\\{character}", quote_plus(character), json.dumps(character)[1:-1], html.escape(character)}
    forms = sorted((numeric | symbolic) - {character}, key=len, reverse=True)
    return f"(?:(?i:{'|'.join(map(re.escape, forms))})|{re.escape(character)})"
