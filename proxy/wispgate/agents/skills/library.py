"""Loads an agent's skill files, and reloads them when they change."""

import asyncio
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import msgspec
import structlog

from wispgate.agents.skills import binding, files
from wispgate.agents.skills.skill import Skill, fits_prompt, parse_skill
from wispgate.config import Config
from wispgate.config.schema.agents import STARTER_SKILLS
from wispgate.config.schema.built_ins import BUILT_IN_TOOLS
from wispgate.config.yaml.node import Node
from wispgate.core import globs
from wispgate.core.errors import SetupError
from wispgate.store import ConflictError, Put, Store
from wispgate.tools.definition import Tool

_FRESH_SECONDS = 1
_UNAVAILABLE = "This tool is unavailable until the operator mends a skill file that may restrict it."

log = structlog.get_logger()

Restrictions = dict[str, binding.ToolDeclaration]
"""By tool, the last declaration that raised its tier, added a label or narrowed its arguments."""


@dataclass(slots=True)
class SkillSnapshot:
    """An agent's skills and their tools, as read from the files at one time."""

    skills: dict[str, Skill] = field(default_factory=dict)
    tools: dict[str, Tool] = field(default_factory=dict)
    has_bundles: bool = False
    fits_prompt: bool = True
    broken: list[str] = field(default_factory=list)
    """The error of each file that was left out."""
    warnings: list[str] = field(default_factory=list)
    restrictions: Restrictions = field(default_factory=dict)
    blocked_tools: set[str] = field(default_factory=set)
    """The tools that a broken file may restrict."""


@dataclass(frozen=True, slots=True)
class _ParsedSkill:
    skill: Skill
    front: Node
    tools: list[tuple[Node, Tool]]
    restrictions: Restrictions
    warnings: list[str]


class SkillLibrary:
    """Holds the latest snapshot of one agent's skill files."""

    def __init__(self, config: Config, agent: str, tools: Mapping[str, Tool]) -> None:
        """`tools` are the config's own. Raises `SetupError` for a handler, but never for a skill."""
        self._agent = agent
        self._config = config.settings.agents[agent]
        self._configured = tools
        self._agent_tools = config.settings.expand_tool_sets(self._config.tools)
        self._is_stored = False
        self._handlers = {**tools, **binding.load_handlers(config, agent)}
        self._parsed: dict[Path, tuple[str, _ParsedSkill | str]] = {}
        self.snapshot = SkillSnapshot()
        self._stale_at = 0.0
        self._refreshing = asyncio.Lock()

    async def refresh(self, store: Store) -> None:
        """Reread the files once a second at most, off the event loop.

        Restrictions are stored for all replicas, so that they outlast the files: one that is renamed,
        truncated or missing from a deployment looks like one that was never there.
        """
        async with self._refreshing:
            if self._is_stored and time.monotonic() < self._stale_at:
                return
            key = f"skill-restrictions/{self._agent}"
            record = await store.get(key)
            known = msgspec.json.decode(record.value, type=Restrictions) if record else {}
            unsaved = {} if self._is_stored else self.snapshot.restrictions
            self.install(await asyncio.to_thread(self.read, known | unsaved))
            self._is_stored = False
            with suppress(ConflictError):  # The next refresh merges the two.
                if self.snapshot.restrictions != known:
                    encoded = msgspec.json.encode(self.snapshot.restrictions)
                    await store.commit(Put(key, encoded, record.version if record else 0), durable=True)
                self._is_stored = True

    def install(self, snapshot: SkillSnapshot) -> None:
        """Make a snapshot the current one, and log its new problems."""
        for event, current, known in (
            ("skill left out", snapshot.broken, self.snapshot.broken),
            ("skill", snapshot.warnings, self.snapshot.warnings),
        ):
            for message in current:
                if message not in known:
                    log.warning(event, agent=self._agent, message=message)
        self.snapshot = snapshot
        self._stale_at = time.monotonic() + _FRESH_SECONDS

    def read(self, earlier: Restrictions | None = None) -> SkillSnapshot:
        """Read the files. The `earlier` restrictions hold for each tool that no skill declares now."""
        snapshot = SkillSnapshot()
        origins = dict[tuple[str, str], Path]()
        paths = list(dict.fromkeys(self._paths(snapshot)))
        for path in paths:
            try:
                parsed = self._load(path)
                _add_skill(parsed, snapshot, origins)
            except SetupError as error:
                snapshot.broken.append(str(error))
                words = files.words_in_broken_file(path)
                snapshot.blocked_tools.update(
                    name for name in self._handlers if words is None or name in words
                )
            else:
                snapshot.restrictions |= parsed.restrictions
        self._keep_restrictions(snapshot, earlier or {})
        self._block_tools(snapshot)
        self._parsed = {path: self._parsed[path] for path in paths if path in self._parsed}
        for name in self._config.skills:
            if name in STARTER_SKILLS and name not in snapshot.skills:  # the operator's own takes its place
                snapshot.skills[name] = _starter(name)
        snapshot.fits_prompt = fits_prompt(snapshot.skills.values(), self._config.skill_tokens)
        return snapshot

    def _restricts(self, declared: binding.ToolDeclaration) -> bool:
        """Return whether it restricts a configured tool. An agent's own handlers go when their skill does."""
        base = self._configured.get(declared.name)
        return base is not None and binding.restricts(declared, base)

    def _keep_restrictions(self, snapshot: SkillSnapshot, earlier: Restrictions) -> None:
        for name, declared in earlier.items():
            if name in snapshot.tools and name not in snapshot.blocked_tools:
                continue  # A skill says what holds now.
            snapshot.restrictions[name] = declared
            if not (self._restricts(declared) and globs.matches(name, self._agent_tools)):
                continue
            try:
                tool = binding.bind(declared, Node(None, Path()), self._configured)
            except SetupError:
                tool = replace(self._configured[name], unavailable=_UNAVAILABLE)
            assert tool
            snapshot.tools[name] = tool
            fix = f"to lift that, put `tools: [{name}]` in any skill"
            snapshot.warnings.append(f"{name} stays as restricted as its last skill left it; {fix}")

    def _block_tools(self, snapshot: SkillSnapshot) -> None:
        for name in sorted(snapshot.blocked_tools):
            configured = self._configured.get(name) if globs.matches(name, self._agent_tools) else None
            if tool := snapshot.tools.get(name) or configured:
                snapshot.tools[name] = replace(tool, unavailable=_UNAVAILABLE)
                snapshot.warnings.append(f"calls of {name} are refused, since a broken skill may restrict it")

    def _paths(self, snapshot: SkillSnapshot) -> Iterator[Path]:
        locations = [Path(item) for item in self._config.skills if item not in STARTER_SKILLS]
        if (folder := self._config.skills_dir) and os.path.lexists(folder):
            locations.append(Path(folder))
        for location in locations:
            try:
                yield from files.skill_files(location)
            except SetupError as error:
                snapshot.broken.append(str(error))
                snapshot.blocked_tools.update(self._handlers)

    def _load(self, path: Path) -> _ParsedSkill:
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

    def _parse(self, text: str, path: Path) -> _ParsedSkill:
        skill, front = parse_skill(text, path)
        binding.require_indented(front)
        parsed = _ParsedSkill(skill, front, [], {}, [])
        warn = parsed.warnings.append
        for node in front["tools"].items():
            declared = binding.parse_declaration(node)
            if tool := binding.bind(declared, node, self._handlers):
                parsed.tools.append((node, tool))
                if self._restricts(declared):
                    parsed.restrictions[declared.name] = declared
                if declared.tier and declared.tier != tool.tier:
                    fix = "set its tier in the config"
                    message = f"a skill can't lower a tier, so {declared.name} stays {tool.tier}; {fix}"
                    warn(node["tier"].warning(message))
            elif declared.name in BUILT_IN_TOOLS:
                fix = "it is offered as it is if the agent's `tools` names it"
                warn(node.warning(f"a skill can't redefine the built-in {declared.name}; {fix}"))
            else:
                fix = f"name one under agents.{self._agent}.handlers"
                warn(node.warning(f"{declared.name} has no handler, so it isn't offered; {fix}"))
        return parsed


def _add_skill(parsed: _ParsedSkill, snapshot: SkillSnapshot, origins: dict[tuple[str, str], Path]) -> None:
    """Add all of a skill or none of it. `origins` has the file that each name came from."""
    skill = parsed.skill
    claimed = dict[tuple[str, str], Path]()
    names = [("skill", skill.key, parsed.front["name"])]
    for kind, name, node in names + [("tool", tool.spec.name, node) for node, tool in parsed.tools]:
        if origin := origins.get((kind, name)) or claimed.get((kind, name)):
            raise node.error(f"{origin} already has a {kind} named {name}; rename or remove one")
        claimed[kind, name] = node.file
    origins |= claimed
    snapshot.skills[skill.key] = skill
    snapshot.tools |= {tool.spec.name: tool for _, tool in parsed.tools}
    snapshot.warnings += parsed.warnings
    snapshot.has_bundles = snapshot.has_bundles or bool(skill.folder and files.list_bundled(skill.folder, 1))


@cache
def _starter(name: str) -> Skill:
    path = files.STARTERS / f"{name}.md"
    return parse_skill(files.read_text(path), path)[0]
