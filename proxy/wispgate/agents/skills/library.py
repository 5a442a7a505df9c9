"""An agent's skill files, as they are now."""

import asyncio
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import structlog

from wispgate.agents.skills import binding, files, prompt
from wispgate.agents.skills.restrictions import Restrictions, StoredRestrictions
from wispgate.agents.skills.skill import Skill, parse_skill
from wispgate.config import Config
from wispgate.config.agent_schema import STARTER_SKILLS
from wispgate.config.node import Node
from wispgate.config.tool_sets import BUILT_IN_TOOLS
from wispgate.core import globs
from wispgate.core.errors import SetupError
from wispgate.store import ConflictError
from wispgate.tools.definition import Tool

_FRESH_SECONDS = 1
_UNAVAILABLE = "This tool is unavailable until the operator mends a skill file that may restrict it."

log = structlog.get_logger()


@dataclass(slots=True)
class Shelf:
    skills: dict[str, Skill] = field(default_factory=dict)
    """By key."""
    tools: dict[str, Tool] = field(default_factory=dict)
    has_bundles: bool = False
    fits_prompt: bool = True
    broken: list[str] = field(default_factory=list)
    """Why each file that is left out was."""
    warnings: list[str] = field(default_factory=list)
    restrictions: Restrictions = field(default_factory=dict)
    in_doubt: set[str] = field(default_factory=set)
    """The tools that a broken file may restrict."""


@dataclass(frozen=True, slots=True)
class _Parsed:
    skill: Skill
    front: Node
    tools: list[tuple[Node, Tool]]
    declared: list[binding.Declared]
    warnings: list[str]


class Library:
    def __init__(self, config: Config, agent: str, tools: Mapping[str, Tool]) -> None:
        """`tools` are the config's own. Raises `SetupError` for a handler, but never for a skill."""
        self._agent, self._config = agent, config.settings.agents[agent]
        self._shared = tools
        self._agent_tools = config.settings.tools_in(self._config.tools)
        self._is_stored = False
        self._handlers = {**tools, **binding.load_handlers(config, agent)}
        self._parsed: dict[Path, tuple[str, _Parsed | str]] = {}
        self.shelf, self._stale_at = Shelf(), 0.0
        self._refreshing = asyncio.Lock()

    async def refresh(self, stored: StoredRestrictions) -> None:
        """Looks at the files once a second at most, off the event loop."""
        async with self._refreshing:
            if self._is_stored and time.monotonic() < self._stale_at:
                return
            known, version = await stored.load()
            unsaved = {} if self._is_stored else self.shelf.restrictions
            self.take(await asyncio.to_thread(self.read, known | unsaved))
            self._is_stored = False
            with suppress(ConflictError):  # The next refresh merges the two.
                if self.shelf.restrictions != known:
                    await stored.save(self.shelf.restrictions, version)
                self._is_stored = True

    def take(self, shelf: Shelf) -> None:
        """Logs each problem when it appears."""
        for event, now, known in (
            ("skill left out", shelf.broken, self.shelf.broken),
            ("skill", shelf.warnings, self.shelf.warnings),
        ):
            for message in now:
                if message not in known:
                    log.warning(event, agent=self._agent, message=message)
        self.shelf, self._stale_at = shelf, time.monotonic() + _FRESH_SECONDS

    def read(self, earlier: Restrictions | None = None) -> Shelf:
        """Reads the files. The `earlier` restrictions hold for each tool that no skill declares now."""
        shelf, homes = Shelf(), dict[tuple[str, str], Path]()
        paths = list(dict.fromkeys(self._paths(shelf)))
        for path in paths:
            try:
                parsed = self._load(path)
                _shelve(parsed, shelf, homes)
            except SetupError as error:
                shelf.broken.append(str(error))
                words = files.words_of_broken(path)
                shelf.in_doubt.update(name for name in self._handlers if words is None or name in words)
            else:
                shelf.restrictions |= {each.name: each for each in parsed.declared if self._restricts(each)}
        self._keep_restrictions(shelf, earlier or {})
        self._refuse_doubtful(shelf)
        self._parsed = {path: self._parsed[path] for path in paths if path in self._parsed}
        for name in self._config.skills:
            if name in STARTER_SKILLS and name not in shelf.skills:  # the operator's own takes its place
                shelf.skills[name] = _starter(name)
        shelf.fits_prompt = prompt.fit(shelf.skills.values(), self._config.skill_tokens)
        return shelf

    def _restricts(self, declared: binding.Declared) -> bool:
        """An agent's own handlers don't count: they go when their skill does."""
        base = self._shared.get(declared.name)
        return base is not None and binding.restricts(declared, base)

    def _keep_restrictions(self, shelf: Shelf, earlier: Restrictions) -> None:
        for name, declared in earlier.items():
            if name in shelf.tools and name not in shelf.in_doubt:
                continue  # A skill says what holds now.
            shelf.restrictions[name] = declared
            if not (self._restricts(declared) and globs.matches(name, self._agent_tools)):
                continue
            try:
                tool = binding.bind(declared, Node(None, Path()), self._shared)
            except SetupError:
                tool = replace(self._shared[name], unavailable=_UNAVAILABLE)
            assert tool
            shelf.tools[name] = tool
            fix = f"to lift that, put `tools: [{name}]` in any skill"
            shelf.warnings.append(f"{name} stays as restricted as its last skill left it; {fix}")

    def _refuse_doubtful(self, shelf: Shelf) -> None:
        for name in sorted(shelf.in_doubt):
            shared = self._shared.get(name) if globs.matches(name, self._agent_tools) else None
            if tool := shelf.tools.get(name) or shared:
                shelf.tools[name] = replace(tool, unavailable=_UNAVAILABLE)
                shelf.warnings.append(f"calls of {name} are refused, since a broken skill may restrict it")

    def _paths(self, shelf: Shelf) -> Iterator[Path]:
        places = [Path(each) for each in self._config.skills if each not in STARTER_SKILLS]
        if (folder := self._config.skills_dir) and os.path.lexists(folder):
            places.append(Path(folder))
        for place in places:
            try:
                yield from files.skill_files(place)
            except SetupError as error:
                shelf.broken.append(str(error))
                shelf.in_doubt.update(self._handlers)

    def _load(self, path: Path) -> _Parsed:
        # Contents are compared, which no coarse clock or swapped symlink can hide.
        text = files.read_text(path)
        if path not in self._parsed or self._parsed[path][0] != text:
            try:
                self._parsed[path] = text, self._parse(text, path)
            except SetupError as error:
                self._parsed[path] = text, str(error)
        if isinstance(parsed := self._parsed[path][1], str):
            raise SetupError(parsed)
        return parsed

    def _parse(self, text: str, path: Path) -> _Parsed:
        skill, front = parse_skill(text, path)
        binding.require_indented(front)
        parsed = _Parsed(skill, front, [], [], [])
        for node in front["tools"].items():
            declared = binding.declaration(node)
            if tool := binding.bind(declared, node, self._handlers):
                parsed.tools.append((node, tool))
                parsed.declared.append(declared)
                if declared.tier and declared.tier != tool.tier:
                    fix = "set its tier in the config"
                    message = f"a skill can't lower a tier, so {declared.name} stays {tool.tier}; {fix}"
                    parsed.warnings.append(node["tier"].remark(message))
            elif declared.name in BUILT_IN_TOOLS:
                fix = "it is offered as it is if the agent's `tools` names it"
                parsed.warnings.append(
                    node.remark(f"a skill can't redefine the built-in {declared.name}; {fix}")
                )
            else:
                fix = f"name one under agents.{self._agent}.handlers"
                parsed.warnings.append(
                    node.remark(f"{declared.name} has no handler, so it isn't offered; {fix}")
                )
        return parsed


def _shelve(parsed: _Parsed, shelf: Shelf, homes: dict[tuple[str, str], Path]) -> None:
    """All of a skill, or none of it. `homes` has the file that each name on the shelf came from."""
    skill, claimed = parsed.skill, dict[tuple[str, str], Path]()
    names = [("skill", skill.key, parsed.front["name"])]
    for kind, name, node in names + [("tool", tool.spec.name, node) for node, tool in parsed.tools]:
        if home := homes.get((kind, name)) or claimed.get((kind, name)):
            raise node.mistake(f"{home} already has a {kind} named {name}; rename or remove one")
        claimed[kind, name] = node.file
    homes |= claimed
    shelf.skills[skill.key] = skill
    shelf.tools |= {tool.spec.name: tool for _, tool in parsed.tools}
    shelf.warnings += parsed.warnings
    shelf.has_bundles = shelf.has_bundles or bool(skill.folder and files.bundled(skill.folder, 1))


@cache
def _starter(name: str) -> Skill:
    path = files.STARTERS / f"{name}.md"
    return parse_skill(files.read_text(path), path)[0]
