"""Finds the manual's pages and fenced blocks, and records which test runs each block."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import dedent

import pytest

ROOT = Path(__file__).parents[3]
DOCS = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *DOCS]
FENCED = re.compile(r"^ *(?P<fence>`{3,}|~{3,})(?P<language>.*)\n(?P<text>(?s:.*?))^ *(?P=fence)$", re.M)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def filled(self, placeholders):
        """Return the block with real values in place of its placeholders."""
        text = self.text
        for placeholder, value in placeholders.items():
            assert placeholder in text, f"{self} no longer has {placeholder}"
            text = text.replace(placeholder, value)
        return replace(self, text=text)

    def without(self, start):
        """Return the block without the one line that begins with `start`."""
        [line] = [line for line in self.text.splitlines(keepends=True) if line.startswith(start)]
        return self.filled({line: ""})


def blocks_in(name, text):
    return [
        Block(name, text.count("\n", 0, found.start()) + 1, found["language"], dedent(found["text"]))
        for found in FENCED.finditer(text)
    ]


BLOCKS = [block for page in PAGES for block in blocks_in(page.name, page.read_text())]
CLAIMS = set()
"""A page and a phrase, for each block that a test in this suite runs."""


def holding(page, phrase):
    return [block for block in BLOCKS if block.page == page and phrase in block.text]


def find(page, phrase):
    found = holding(page, phrase)
    assert len(found) == 1, f"{len(found)} blocks of {page} hold {phrase!r}"
    return found[0]


def runs(page, **phrases):
    """Gives a test the blocks that hold these phrases, as the arguments of these names."""
    CLAIMS.update((page, phrase) for phrase in phrases.values())
    return pytest.mark.examples(page, **phrases)


def pass_examples(metafunc):
    if mark := metafunc.definition.get_closest_marker("examples"):
        [page] = mark.args
        found = [holding(page, phrase) for phrase in mark.kwargs.values()]
        # A phrase that no longer fits fails its own test and the accounts, and not a module's collection.
        blocks = [each[0] if len(each) == 1 else None for each in found]
        metafunc.parametrize(list(mark.kwargs), [blocks], ids=[page])


def is_policy(block):
    return block.language == "yaml" and block.text.startswith("# policies/")


def is_config(block):
    """YAML is the gateway's config, unless its first line names another file."""
    return block.language == "yaml" and not re.match(r"# (?!wispgate\.yaml)\S+\.ya?ml\n", block.text)
