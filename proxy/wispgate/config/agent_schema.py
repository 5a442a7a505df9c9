"""The settings of agents and hooks."""

from typing import Any

from wispgate.config.section import CountOrZero, Duration, Retention, Section, Size, Verbatim
from wispgate.core.tool import Tier
from wispgate.core.units import KIB
from wispgate.policy import Label

STARTER_SKILLS = {
    "web-search": ("web_search", "web_fetch"),
    "code-exec": ("run_python",),
    "file-ops": ("list_files", "read_file", "write_file", "delete_file"),
}
"""Each with the built-in tools that it teaches."""
LOAD_SKILL, WRITE_SKILL = OWN_TOOLS = ("load_skill", "write_skill")


class Hooks(Section, frozen=True):
    before_request: list[str] = []
    """Given each request to the model, a subagent's too, as a dict.
    If it raises, the run fails, or that subagent."""
    after_response: list[str] = []
    """Given the text of each turn of the reply. If it raises, the run fails."""
    before_tool: list[str] = []
    """Given the arguments of a server call, once they are valid. If it raises, the call is denied."""
    after_tool: list[str] = []
    """Given the result of a server call, as text.
    If it raises, the model is told that the tool ran, but not its result."""
    on_error: list[str] = []
    """Given the message of a failed run, or of a tool that failed. If it raises, that message is withheld."""
    on_audit: list[str] = []
    """Given each [audit record](audit.md), once it is stored.
    If it raises, it is given that record again after 5 seconds."""


class SkillHandler(Section, frozen=True):
    python: str
    """A [handler](tools.md#python), as `module:function`."""
    tier: Tier = "write"
    """`read`, `write` or `destructive`. A skill may raise it."""
    labels: list[Label] = []
    """[Flow labels](policies.md#flow-labels). A skill may add to them."""
    timeout: Duration | None = None
    """How long one call may take. Default: `limits.tool_call`."""


class AgentConfig(Section, frozen=True):
    model: str
    """One of `models`."""
    description: str = ""
    """What it is for."""
    system_prompt: Verbatim = ""
    """Comes before the client's messages."""
    tools: list[str] = []
    """Names, globs and [sets](built-in-tools.md#sets). A key gets those that it is granted too."""
    max_rounds: int | None = None
    """The cap on tool rounds. Default: `runs.max_rounds`."""
    hooks: Hooks = Hooks()
    """[Hooks](#hooks) for this agent alone. They run after the config's own."""

    # Request fields, each sent when the client sends none of that name:
    temperature: float | None = None
    """The sampling temperature."""
    top_p: float | None = None
    """The cut-off for nucleus sampling."""
    max_tokens: int | None = None
    """The output cap."""
    seed: CountOrZero | None = None
    """The sampling seed."""
    stop: list[Verbatim] = []
    """Stop sequences."""
    reasoning_effort: str = ""
    """How hard the model thinks, such as `low`."""
    params: dict[str, Any] = {}
    """Any other, by its name in the chat API. Once loaded: with the six above."""

    # For [skills](agents.md#skills):
    skills_dir: str = ""
    """Holds `NAME.md` and `NAME/SKILL.md`. `README.md` and hidden files are passed over.
    Once loaded: absolute."""
    skills: list[str] = []
    """Starter skills by name, and paths: a file, one skill's folder or a directory of skills.
    Once loaded: the paths are absolute."""
    skill_tokens: CountOrZero = 2000
    """Skills that fit in this together go into the prompt whole. Otherwise they are loaded on demand."""
    handlers: dict[str, SkillHandler] = {}
    """[What runs the tools](agents.md#tools-in-a-skill) that skills declare, by name."""
    write_skill: bool = False
    """Whether the agent can [write skills](agents.md#skills-that-the-agent-writes) for a user."""
    max_user_skills: int = 20
    """How many of those each user may have."""
    max_user_skill_size: Size = Size(16 * KIB)
    """The size of the instructions in one."""

    # For [memory](agents.md#memory):
    memory: bool = False
    """Keeps it in the store, where every replica has it.
    Once loaded: also set by `memory_dir` and `memory_class`."""
    memory_dir: str = ""
    """Keeps it [in files](agents.md#in-files) instead. Once loaded: absolute."""
    memory_class: str = ""
    """Keeps it in [your own class](agents.md#in-your-own-class) instead."""
    memory_tokens: int = 1000
    """The most that one turn recalls. Of a long memory, the best stretch is given."""
    max_memories: int = 10_000
    """For each user. The oldest go first; in files, a tenth at a time."""
    memory_retention: Retention | None = None
    """In the store only. There, anonymous users' memories and skills last 30 days at most.
    Default: for ever."""

    @property
    def has_skills(self) -> bool:
        return bool(self.skills_dir or self.skills or self.handlers or self.write_skill)
