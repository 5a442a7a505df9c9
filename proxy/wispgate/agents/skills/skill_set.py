"""All of one agent's skills, the tools that load and write them, and the storage of users' own."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import msgspec

from wispgate.access.storage import receipts, user_index
from wispgate.access.storage.shares import FillLimit, ShareFullError, Shares
from wispgate.agents.scope import scope_for
from wispgate.agents.skills import files
from wispgate.agents.skills.library import SkillLibrary
from wispgate.agents.skills.skill import Skill, one_line, render_section, render_skill, skill_key
from wispgate.config import Config, LimitsConfig
from wispgate.config.schema.agents import LOAD_SKILL, WRITE_SKILL
from wispgate.config.yaml.node import closest_match
from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import Handler, InternalCallContext, Tier, ToolError, ToolResult
from wispgate.store import ConflictError, Delete, Put, Record, Store
from wispgate.tools.built_in.base import tool_spec
from wispgate.tools.definition import Tool

_OFFSET = {"type": "integer", "minimum": 0, "description": "Where a long text's last part said to read on."}
_FILE = {"type": "string", "maxLength": 1000, "description": "A path within the skill."}
_LOAD_SPEC = tool_spec(
    LOAD_SKILL,
    "Read a skill's instructions, or one of the files that they refer to.",
    required={"name": {"type": "string", "maxLength": 200}},
    optional={"file": _FILE, "offset": _OFFSET},
)
_WRITE_SPEC = tool_spec(
    WRITE_SKILL,
    "Save instructions that you will have in all later conversations with this user. Use it when they ask "
    "you to learn a way of doing something. It replaces their skill of the same name.",
    required={
        "name": {"type": "string", "pattern": r"^[^\s/\\.][^\s/\\]*$", "maxLength": 64},
        "description": {"type": "string", "maxLength": 300, "description": "When to use it."},
        "instructions": {"type": "string", "description": "Markdown. Empty to remove the skill."},
    },
)
_CONTINUED = "\n[Continued: call load_skill again with the same arguments and offset {} (of {}).]"
_SCAN_LIMIT = 10_000


class SkillSet:
    """One agent's skills: the operator's from files, and those written for each user."""

    def __init__(self, config: Config, agent: str, store: Store, tools: Mapping[str, Tool]) -> None:
        self._agent = agent
        self._config = config.settings.agents[agent]
        limits = config.settings.limits
        self._timeout = limits.tool_call
        self._page_chars = min(limits.tool_result_chars, limits.tool_result // 4)  # UTF-8's longest
        self._library = SkillLibrary(config, agent, tools)
        self._library.install(self._library.read())
        self._store = store
        self.user_skills = UserSkills(store, agent, self._config.max_user_skills, limits)

    async def refresh(self) -> None:
        await self._library.refresh(self._store)

    def tools(self) -> Mapping[str, Tool]:
        """Return the tools that skills declare, and `write_skill`. A caller needs a grant for these."""
        declared = self._library.snapshot.tools
        return declared | {WRITE_SKILL: self._write_tool} if self._config.write_skill else declared

    def implicit_tools(self) -> Mapping[str, Tool]:
        """Return the tools that need no grant, since they only read the agent's own prompt."""
        snapshot = self._library.snapshot
        has_more = snapshot.has_bundles or not snapshot.fits_prompt
        return {LOAD_SKILL: self._load_tool} if has_more or self._config.write_skill else {}

    async def prompt_section(self, caller: Caller) -> tuple[str, frozenset[str]]:
        """Return the skills' part of the prompt, and its taint labels."""
        await self.refresh()
        own = self._library.snapshot.skills.values()
        users = await self._skills_of_user(caller)
        text = render_section(own, users, self._config.skill_tokens)
        # Those that are only listed count too: a description can carry an injection.
        return text, frozenset(label for skill in users for label in skill.labels)

    async def _skills_of_user(self, caller: Caller) -> list[Skill]:
        saved = await self.user_skills.list_for(caller) if self._config.write_skill else []
        skills = (Skill(s.name, s.description, s.instructions, s.labels, is_user_skill=True) for s in saved)
        return [skill for skill in skills if skill.key not in self._library.snapshot.skills]

    async def _load(self, args: dict[str, Any], context: InternalCallContext) -> ToolResult:
        users = {skill.key: skill for skill in await self._skills_of_user(context.caller)}
        skills = users | self._library.snapshot.skills
        if not (skill := skills.get(skill_key(args["name"]))):
            similar = closest_match(args["name"], (item.name for item in skills.values()))
            raise ToolError("There is no such skill." + (f" Did you mean {similar}?" if similar else ""))
        if args.get("file"):
            text = await asyncio.to_thread(files.read_bundled, skill.folder, args["file"])
        else:
            text = render_skill(skill)
            if skill.folder and (names := await asyncio.to_thread(files.list_bundled, skill.folder)):
                text += "\n\nIts files, which load_skill reads with `file`:\n" + "\n".join(names)
        return ToolResult(_page_text(text, int(args.get("offset", 0)), self._page_chars), skill.labels)

    async def _write(self, args: dict[str, Any], context: InternalCallContext) -> dict[str, str]:
        caller = context.caller
        name = args["name"]
        instructions = args["instructions"].strip()
        if caller.user_id is None:
            raise ToolError("Skills are kept for each user, and this credential has no user.")
        if not instructions:
            if not await self.user_skills.remove(caller, name):
                raise ToolError("This user has no such skill to remove.")
            return {"removed": name}
        if skill_key(name) in self._library.snapshot.skills:
            raise ToolError("The agent has a skill of this name already. Choose another.")
        max_bytes = self._config.max_user_skill_size
        if len(instructions.encode()) > max_bytes:
            raise ToolError(f"The instructions are longer than {max_bytes} bytes. Shorten them.")
        await self.user_skills.save(
            caller, UserSkill(name, one_line(args["description"]), instructions, context.labels)
        )
        return {"saved": name}

    @cached_property
    def _load_tool(self) -> Tool:
        return replace(self._build_tool(_LOAD_SPEC, "read", self._load), is_prompt=True)

    @cached_property
    def _write_tool(self) -> Tool:
        return self._build_tool(_WRITE_SPEC, "write", self._write)

    def _build_tool(self, spec: ToolSpec, tier: Tier, handler: Handler) -> Tool:
        from wispgate.tools.json_schema.schema import Schema  # jsonschema is slow to import

        return Tool(
            spec=spec,
            tier=tier,
            validate=Schema(spec.parameters).validate,
            handler=handler,
            timeout=self._timeout,
            fingerprint=digest(spec.name, self._agent),
        )


def _page_text(text: str, offset: int, max_chars: int) -> str:
    """Return the text from `offset` that reaches the model untrimmed, and how to get the rest."""
    if offset > len(text):
        raise ToolError(f"The offset is past the end, which is at {len(text)}.")
    if len(text) - offset <= max_chars:
        return text[offset:]
    room = max(1, max_chars - len(_CONTINUED.format(len(text), len(text))))
    # End at a line's end, if one is near.
    end = text.rfind("\n", offset + room // 2, offset + room) + 1 or offset + room
    return text[offset:end] + _CONTINUED.format(end, len(text))


class UserSkill(msgspec.Struct, frozen=True):
    """A skill that an agent wrote for one user."""

    name: str
    description: str
    instructions: str
    labels: frozenset[str]
    written_at: float = msgspec.field(default_factory=time.time)


_DECODER = msgspec.json.Decoder(UserSkill)


class UserSkills:
    """Stores user skills in numbered slots. Writers that race pick the same slot, so the quota holds."""

    def __init__(self, store: Store, agent: str, max_skills: int, limits: LimitsConfig) -> None:
        self._shares = Shares(store, limits)
        self._store = store
        self._agent = agent
        self._max_skills = max_skills

    async def list_for(self, caller: Caller) -> list[UserSkill]:
        if caller.user_id is None:
            return []
        return [_DECODER.decode(record.value) for record in await self._records(caller)]

    async def save(self, caller: Caller, skill: UserSkill) -> None:
        """Save a skill, replacing any of the same name. Raises `ToolError` past the quota."""
        while True:
            records = await self._records(caller)
            if earlier := _find_by_name(records, skill.name):
                key = earlier.key
                version = earlier.version
            elif len(records) >= self._max_skills:
                raise ToolError(
                    f"This user has the most skills allowed, {self._max_skills}. Replace or remove one."
                )
            else:
                taken = {record.key for record in records}
                slots = (f"skill/{scope_for(self._agent, caller)}/{slot:05}" for slot in count())
                key = next(slot for slot in slots if slot not in taken)
                version = 0
            indexes = {self._index(caller): key} | user_index.index_entry(caller.user_id, caller.key_id, key)
            put = Put(key, msgspec.json.encode(skill), version, user_index.expiry_for(caller), indexes)
            changes = await self._shares.charge_changes(caller, put)
            try:
                await self._shares.commit(caller, FillLimit.SAVED, *changes, durable=True)
            except ConflictError:
                continue
            except ShareFullError as error:
                raise ToolError(error.problem.message) from None
            return

    async def remove(self, caller: Caller, name: str) -> bool:
        while caller.user_id is not None and (record := _find_by_name(await self._records(caller), name)):
            with suppress(ConflictError):
                await receipts.delete(self._store, Delete(record.key, record.version), durable=True)
                return True
        return False

    async def _records(self, caller: Caller) -> list[Record]:
        return await self._store.scan(self._index(caller), limit=_SCAN_LIMIT)

    def _index(self, caller: Caller) -> str:
        return f"skills/{scope_for(self._agent, caller)}"


def _find_by_name(records: list[Record], name: str) -> Record | None:
    key = skill_key(name)
    return next((record for record in records if skill_key(_DECODER.decode(record.value).name) == key), None)
