"""All of one agent's skills, and the tools that load and write them."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from wispgate.agents.skills import files, prompt
from wispgate.agents.skills.library import Library
from wispgate.agents.skills.restrictions import StoredRestrictions
from wispgate.agents.skills.skill import Skill, key_of, one_line
from wispgate.agents.skills.written import Written, WrittenSkills
from wispgate.config import Config
from wispgate.config.agent_schema import LOAD_SKILL, WRITE_SKILL
from wispgate.config.node import closest
from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.messages import ToolSpec
from wispgate.core.tool import Handler, InnerContext, Labelled, Tier, ToolError
from wispgate.store import Store
from wispgate.tools.definition import Tool

_LOAD = ToolSpec(
    LOAD_SKILL,
    "Read a skill's instructions, or one of the files that they refer to.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string", "maxLength": 200},
            "file": {"type": "string", "maxLength": 1000, "description": "A path within the skill."},
            "offset": {
                "type": "integer",
                "minimum": 0,
                "description": "Where a long text's last part said to read on.",
            },
        },
        "required": ["name"],
        "additionalProperties": False,
    },
)
_WRITE = ToolSpec(
    WRITE_SKILL,
    "Save instructions that you will have in all later conversations with this user. Use it when they ask "
    "you to learn a way of doing something. It replaces their skill of the same name.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string", "pattern": r"^[^\s/\\.][^\s/\\]*$", "maxLength": 64},
            "description": {"type": "string", "maxLength": 300, "description": "When to use it."},
            "instructions": {"type": "string", "description": "Markdown. Empty to remove the skill."},
        },
        "required": ["name", "description", "instructions"],
        "additionalProperties": False,
    },
)
_READ_ON = "\n[Continued: call load_skill again with the same arguments and offset {} (of {}).]"


class Skills:
    def __init__(self, config: Config, agent: str, store: Store, tools: Mapping[str, Tool]) -> None:
        self._agent, self._config = agent, config.settings.agents[agent]
        limits = config.settings.limits
        self._timeout = limits.tool_call
        self._page_chars = min(limits.tool_result_chars, limits.tool_result // 4)  # UTF-8's longest
        self._library = Library(config, agent, tools)
        self._library.take(self._library.read())
        self._restrictions = StoredRestrictions(store, agent)
        self.written = WrittenSkills(store, agent, self._config.max_user_skills, limits)

    async def refresh(self) -> None:
        await self._library.refresh(self._restrictions)

    def tools(self) -> Mapping[str, Tool]:
        declared = self._library.shelf.tools
        return declared | {WRITE_SKILL: self._writer} if self._config.write_skill else declared

    def free_tools(self) -> Mapping[str, Tool]:
        shelf = self._library.shelf
        has_more = shelf.has_bundles or not shelf.fits_prompt
        return {LOAD_SKILL: self._loader} if has_more or self._config.write_skill else {}

    async def section(self, caller: Caller) -> tuple[str, frozenset[str]]:
        """Their part of the prompt, and its labels."""
        await self.refresh()
        own, users = self._library.shelf.skills.values(), await self._users(caller)
        text = prompt.section(own, users, self._config.skill_tokens)
        # Those that are only listed count too: a description can carry an injection.
        return text, frozenset(label for skill in users for label in skill.labels)

    async def _users(self, caller: Caller) -> list[Skill]:
        skills = [each.skill for each in await self.written.of(caller)] if self._config.write_skill else []
        return [skill for skill in skills if skill.key not in self._library.shelf.skills]

    async def _load(self, args: dict[str, Any], context: InnerContext) -> Labelled:
        users = {skill.key: skill for skill in await self._users(context.caller)}
        skills = users | self._library.shelf.skills
        if not (skill := skills.get(key_of(args["name"]))):
            meant = closest(args["name"], (each.name for each in skills.values()))
            raise ToolError("There is no such skill." + (f" Did you mean {meant}?" if meant else ""))
        if args.get("file"):
            text = await asyncio.to_thread(files.read_bundled, skill.folder, args["file"])
        else:
            text = prompt.whole(skill)
            if skill.folder and (names := await asyncio.to_thread(files.bundled, skill.folder)):
                text += "\n\nIts files, which load_skill reads with `file`:\n" + "\n".join(names)
        return Labelled(_page(text, int(args.get("offset", 0)), self._page_chars), skill.labels)

    async def _write(self, args: dict[str, Any], context: InnerContext) -> dict[str, str]:
        caller, name, instructions = context.caller, args["name"], args["instructions"].strip()
        if caller.user_id is None:
            raise ToolError("Skills are kept for each user, and this credential has no user.")
        if not instructions:
            if not await self.written.remove(caller, name):
                raise ToolError("This user has no such skill to remove.")
            return {"removed": name}
        if key_of(name) in self._library.shelf.skills:
            raise ToolError("The agent has a skill of this name already. Choose another.")
        if len(instructions.encode()) > (most := self._config.max_user_skill_size):
            raise ToolError(f"The instructions are longer than {most} bytes. Shorten them.")
        await self.written.save(
            caller, Written(name, one_line(args["description"]), instructions, context.labels)
        )
        return {"saved": name}

    @cached_property
    def _loader(self) -> Tool:
        return replace(self._tool(_LOAD, "read", self._load), is_prompt=True)

    @cached_property
    def _writer(self) -> Tool:
        return self._tool(_WRITE, "write", self._write)

    def _tool(self, spec: ToolSpec, tier: Tier, handler: Handler) -> Tool:
        from wispgate.tools.schema import Schema  # jsonschema is slow to import

        return Tool(
            spec=spec,
            tier=tier,
            faults=Schema(spec.parameters).check,
            handler=handler,
            timeout=self._timeout,
            fingerprint=digest(spec.name, self._agent),
        )


def _page(text: str, offset: int, max_chars: int) -> str:
    """The part of a text from `offset` that reaches the model untrimmed, and how to get the next."""
    if offset > len(text):
        raise ToolError(f"The offset is past the end, which is at {len(text)}.")
    if len(text) - offset <= max_chars:
        return text[offset:]
    room = max(1, max_chars - len(_READ_ON.format(len(text), len(text))))
    end = (
        text.rfind("\n", offset + room // 2, offset + room) + 1 or offset + room
    )  # At a line's end, if near.
    return text[offset:end] + _READ_ON.format(end, len(text))
