"""One agent, as a run uses it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from wispgate.config import Config
from wispgate.config.agent_schema import AgentConfig
from wispgate.core.caller import Caller
from wispgate.core.messages import CARRIED_BY_TEXT, Message
from wispgate.store import Store
from wispgate.tools.definition import Tool

if TYPE_CHECKING:
    from wispgate.agents.memory.memory import Memory
    from wispgate.agents.skills.kit import Skills


@dataclass(frozen=True, slots=True)
class Agent:
    name: str
    config: AgentConfig
    skills: "Skills | None" = None
    memory: "Memory | None" = None

    @property
    def may_bring(self) -> frozenset[str]:
        """The labels that its memories and written skills may have."""
        return CARRIED_BY_TEXT if self.memory or self.config.write_skill else frozenset()

    async def refresh(self) -> None:
        if self.skills:
            await self.skills.refresh()

    def tools(self) -> Mapping[str, Tool]:
        """Its own, from its skills. Each takes the place of a configured tool of that name."""
        return self.skills.tools() if self.skills else {}

    def free_tools(self) -> Mapping[str, Tool]:
        """Those that need no grant, since they only read its own prompt."""
        return self.skills.free_tools() if self.skills else {}

    async def instructions(self, caller: Caller) -> list[Message]:
        """What every model call begins with. Never stored, and never shown to a client."""
        skills, labels = await self.skills.section(caller) if self.skills else ("", frozenset[str]())
        # One message, since some models' templates take no second system message.
        text = "\n\n".join(part for part in (self.config.system_prompt, skills) if part)
        return [Message("system", text, origin="gateway", labels=labels)] if text else []

    async def remember(
        self, caller: Caller, run_id: str, said: str, answer: str, labels: frozenset[str]
    ) -> None:
        """After a crash it may be told of one run twice."""
        if self.memory:
            await self.memory.remember(caller, run_id, said, answer, labels)

    async def forget(self, user_id: str, key_id: str | None) -> None:
        """Erases what is kept of a user outside the store. Raises `GatewayError` if some may be left."""
        if self.memory:
            await self.memory.forget(user_id, key_id)


def load_agents(config: Config, store: Store, tools: Mapping[str, Tool]) -> dict[str, Agent]:
    """`tools` are the config's own. Raises `SetupError`."""
    return {name: _load(config, name, store, tools) for name in config.settings.agents}


def _load(config: Config, name: str, store: Store, tools: Mapping[str, Tool]) -> Agent:
    agent, skills, memory = config.settings.agents[name], None, None
    if agent.has_skills:
        from wispgate.agents.skills.kit import Skills

        skills = Skills(config, name, store, tools)
    if agent.memory:
        from wispgate.agents.memory.memory import Memory

        memory = Memory(config, store, name)
    return Agent(name, agent, skills, memory)
