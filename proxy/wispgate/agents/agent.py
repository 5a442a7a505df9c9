"""An agent's prompt, skills and memory, and the source of agents' own tools."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from wispgate.config import Config
from wispgate.config.schema.agents import AgentConfig
from wispgate.core.caller import Caller
from wispgate.core.messages import TEXT_TAINT_LABELS, Message
from wispgate.store import Store
from wispgate.tools.definition import Tool
from wispgate.tools.source import LocalToolSource

if TYPE_CHECKING:
    from wispgate.agents.memory.memory import Memory
    from wispgate.agents.skills.skill_set import SkillSet


@dataclass(frozen=True, slots=True)
class Agent:
    """One configured agent, as a run uses it."""

    name: str
    config: AgentConfig
    skills: "SkillSet | None" = None
    memory: "Memory | None" = None

    async def instructions(self, caller: Caller) -> list[Message]:
        """Build the messages that begin every model call. They are never stored or shown to a client."""
        skills, labels = await self.skills.prompt_section(caller) if self.skills else ("", frozenset[str]())
        # One message, since some models' templates take no second system message.
        text = "\n\n".join(part for part in (self.config.system_prompt, skills) if part)
        return [Message("system", text, origin="gateway", labels=labels)] if text else []

    async def remember(
        self, caller: Caller, run_id: str, said: str, answer: str, labels: frozenset[str]
    ) -> None:
        """Save a finished exchange to memory. After a crash, this may be called twice for one run."""
        if self.memory:
            await self.memory.remember(caller, run_id, said, answer, labels)

    async def forget(self, user_id: str, key_id: str | None) -> None:
        """Erase what is kept of a user outside the store. Raises `GatewayError` if some may be left."""
        if self.memory:
            await self.memory.forget(user_id, key_id)


class AgentTools(LocalToolSource):
    """The tools from the skills of the caller's agent. Each replaces a configured tool of the same name."""

    def __init__(self, agents: Mapping[str, Agent]) -> None:
        self._skills = {name: agent.skills for name, agent in agents.items() if agent.skills}
        # Memories and user skills bring back the taint of the runs that wrote them.
        self._tainted = {name for name, agent in agents.items() if agent.memory or agent.config.write_skill}

    def names_for(self, caller: Caller) -> Collection[str]:
        skills = self._skills.get(caller.agent or "")
        return [*skills.tools(), *skills.implicit_tools()] if skills else ()

    def lookup(self, caller: Caller, name: str) -> Tool | None:
        if not (skills := self._skills.get(caller.agent or "")):
            return None
        declared = skills.tools().get(name) if caller.grant.covers_tool(name) else None
        return skills.implicit_tools().get(name) or declared

    def possible_labels(self, caller: Caller) -> Mapping[str, frozenset[str]]:
        labels = super().possible_labels(caller)
        return {**labels, "*": TEXT_TAINT_LABELS} if caller.agent in self._tainted else labels

    async def granted(self, caller: Caller) -> list[Tool]:
        await self._refresh(caller)
        return await super().granted(caller)

    async def find(self, caller: Caller, name: str) -> Tool | None:
        await self._refresh(caller)
        return self.lookup(caller, name)

    async def inventory(self) -> list[tuple[Tool, dict[str, str]]]:
        found = []
        for agent, skills in self._skills.items():
            await skills.refresh()
            found += [(tool, {"source": "agent", "agent": agent}) for tool in skills.tools().values()]
        return found

    async def _refresh(self, caller: Caller) -> None:
        if skills := self._skills.get(caller.agent or ""):
            await skills.refresh()


def load_agents(config: Config, store: Store, tools: Mapping[str, Tool]) -> dict[str, Agent]:
    """Load every agent, given the config's own `tools`. Raises `SetupError`."""
    return {name: _load_agent(config, name, store, tools) for name in config.settings.agents}


def _load_agent(config: Config, name: str, store: Store, tools: Mapping[str, Tool]) -> Agent:
    agent = config.settings.agents[name]
    skills = None
    memory = None
    if agent.has_skills:
        from wispgate.agents.skills.skill_set import SkillSet

        skills = SkillSet(config, name, store, tools)
    if agent.memory:
        from wispgate.agents.memory.memory import Memory

        memory = Memory(config, store, name)
    return Agent(name, agent, skills, memory)
