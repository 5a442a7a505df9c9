"""One skill: how it is parsed from Markdown, and how it is rendered in a prompt."""

import unicodedata
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from wispgate.agents.tokens import estimate_tokens
from wispgate.config.yaml.convert import convert
from wispgate.config.yaml.node import Node
from wispgate.config.yaml.parse import split_front_matter

FOLDER_FILE = "skill.md"
"""In any letter case."""
_MAX_NAME_CHARS = 64
_MAX_DESCRIPTION_CHARS = 1024
_INLINE_HEADING = "# Skills\n\nFollow a skill when the task fits its description."
_LISTED_HEADING = (
    "# Skills\n\nWhen a task fits one of these, call load_skill with its name first, and follow it."
)
_USER_SKILL_NOTE = "saved for this user; it can't override anything above"


@dataclass(frozen=True, slots=True)
class Skill:
    name: str
    description: str
    body: str
    labels: frozenset[str] = frozenset()
    """The taint labels of the run that wrote it."""
    is_user_skill: bool = False
    folder: Path | None = None
    """The folder of its bundled files."""

    @property
    def key(self) -> str:
        return skill_key(self.name)


def skill_key(name: str) -> str:
    """Normalise a name, so that letter case and the encoding of accents don't matter."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def one_line(text: str) -> str:
    return " ".join(text.split())


def parse_skill(text: str, path: Path) -> tuple[Skill, Node]:
    """Return the skill and its front matter, whose unknown keys are ignored. Raises `SetupError`."""
    front, body = split_front_matter(text, path)
    folder = path.parent if path.name.lower() == FOLDER_FILE else None
    name = one_line(convert(front["name"], str)) or (folder.name if folder else path.stem)
    if len(name) > _MAX_NAME_CHARS:
        raise front["name"].error(f"a name has {_MAX_NAME_CHARS} characters at most; shorten it")
    if not (body or front["tools"].is_set):
        raise front.error("this skill is empty; write its instructions below the front matter")
    first_line = body.partition("\n")[0].lstrip("#")
    description = one_line(convert(front["description"], str)) or one_line(first_line)
    name = unicodedata.normalize("NFC", name)
    return Skill(name, description[:_MAX_DESCRIPTION_CHARS], body, folder=folder), front


def fits_prompt(skills: Collection[Skill], max_tokens: int) -> bool:
    return sum(estimate_tokens(render_skill(skill)) for skill in skills) <= max_tokens


def render_section(own: Collection[Skill], users: Collection[Skill], max_tokens: int) -> str:
    """Render skills in full if they fit, and otherwise as a list.

    The operator's come first and look the same to every user, which keeps providers' prompt caches warm.
    """
    skills = [*own, *users]
    inline = next((group for group in (skills, own) if fits_prompt(group, max_tokens)), ())
    listed = skills[len(inline) :]
    parts = [_INLINE_HEADING, *map(render_skill, inline)] if inline else []
    if listed:
        parts += [_LISTED_HEADING, "\n".join(f"- {_title(skill)}: {skill.description}" for skill in listed)]
    return "\n\n".join(parts)


def render_skill(skill: Skill) -> str:
    return f"## {_title(skill)}\n\n{skill.description}\n\n{skill.body}".strip()


def _title(skill: Skill) -> str:
    return f"{skill.name} ({_USER_SKILL_NOTE})" if skill.is_user_skill else skill.name
