"""The settings of agents and hooks."""

from typing import Any

from wispgate.config.yaml.convert import CountOrZero, Duration, Retention, Section, Size, Verbatim
from wispgate.core.tool import Tier
from wispgate.core.units import KIB
from wispgate.policy import Label

STARTER_SKILLS = {
    "web-search": ("web_search", "web_fetch"),
    "code-exec": ("run_python",),
    "file-ops": ("list_files", "read_file", "write_file", "delete_file"),
}
"""The shipped skills, each with the built-in tools that it teaches."""
LOAD_SKILL = "load_skill"
WRITE_SKILL = "write_skill"


class HooksConfig(Section, frozen=True):
    before_request: list[str] = []
    """Gets each model request, including a subagent's, as a dict. If it raises, the run or subagent fails."""
    after_response: list[str] = []
    """Gets the text of each turn of the reply. If it raises, the run fails."""
    before_tool: list[str] = []
    """Gets a server call's validated arguments. If it raises, the call is denied."""
    after_tool: list[str] = []
    """Gets a server call's result as text. If it raises, the model is told only that the tool ran."""
    on_error: list[str] = []
    """Gets the message of a failed run or tool. If it raises, the message is withheld."""
    on_audit: list[str] = []
    """Gets each stored [audit record](audit.md). If it raises, it is retried after 5 seconds."""


class SkillHandler(Section, frozen=True):
    python: str
    """A [handler](tools.md#python), as `module:function`."""
    tier: Tier = "write"
    """`read`, `write` or `destructive`. A skill may raise it."""
    labels: list[Label] = []
    """[Flow labels](policies.md#flow-labels). A skill may add to them."""
    timeout: Duration | None = None
    """Timeout per call. Default: `limits.tool_call`."""


class AgentConfig(Section, frozen=True):
    model: str
    """One of `models`."""
    description: str = ""
    """What it is for."""
    system_prompt: Verbatim = ""
    """Sent before the client's messages."""
    tools: list[str] = []
    """Names, globs and [sets](built-in-tools.md#sets). The key must be granted them too."""
    max_rounds: int | None = None
    """The cap on tool rounds. Default: `runs.max_rounds`."""
    hooks: HooksConfig = HooksConfig()
    """This agent's [hooks](#hooks). They run after the top-level ones."""

    # Defaults for request fields that the client omits:
    temperature: float | None = None
    """The sampling temperature."""
    top_p: float | None = None
    """The nucleus sampling cut-off."""
    max_tokens: int | None = None
    """The output cap."""
    seed: CountOrZero | None = None
    """The sampling seed."""
    stop: list[Verbatim] = []
    """Stop sequences."""
    reasoning_effort: str = ""
    """How hard the model thinks, such as `low`."""
    params: dict[str, Any] = {}
    """Other fields, by their chat API names. Once loaded: with the six above."""

    # For [skills](agents.md#skills):
    skills_dir: str = ""
    """Holds `NAME.md` and `NAME/SKILL.md`. `README.md` and hidden files are skipped. Once loaded:
    absolute."""
    skills: list[str] = []
    """Names of starter skills, or paths: a file, a skill's folder or a directory of skills. Once loaded: the
    paths are absolute."""
    skill_tokens: CountOrZero = 2000
    """If all skills fit in this many tokens, they go in the prompt. Otherwise they load on demand."""
    handlers: dict[str, SkillHandler] = {}
    """[Handlers for the tools](agents.md#tools-in-a-skill) that skills declare, by name."""
    write_skill: bool = False
    """Lets the agent [write skills](agents.md#skills-that-the-agent-writes) for a user."""
    max_user_skills: int = 20
    """Written skills per user."""
    max_user_skill_size: Size = Size(16 * KIB)
    """The size of a written skill's instructions."""

    # For [memory](agents.md#memory):
    memory: bool = False
    """Keeps memory in the store, shared by all replicas. Once loaded: also set by `memory_dir` and
    `memory_class`."""
    memory_dir: str = ""
    """Keeps it [in files](agents.md#in-files) instead. Once loaded: absolute."""
    memory_class: str = ""
    """Keeps it in [your own class](agents.md#in-your-own-class) instead."""
    memory_tokens: int = 1000
    """Tokens recalled per turn. A long memory is cut to its best passage."""
    max_memories: int = 10_000
    """Memories per user. The oldest go first; in files, a tenth at a time."""
    memory_retention: Retention | None = None
    """How long memories last, in the store only. There, anonymous users' memories and skills last 30 days at
    most. Default: for ever."""

    @property
    def has_skills(self) -> bool:
        return bool(self.skills_dir or self.skills or self.handlers or self.write_skill)
