"""A conversation and a model's turn in it, in no particular API's words."""

from typing import Any, Literal

import msgspec
from msgspec import Struct

from wispgate.core.picks import Pick
from wispgate.core.profile import Api
from wispgate.core.usage import Usage

Endpoint = Api | Literal["embeddings"]
Block = dict[str, Any]
"""A piece of a model's turn as its own API has it."""

GAP = "\n\n"
"""Between two texts that are told as one."""
CARRIED_BY_TEXT = frozenset({"untrusted", "private"})
"""The labels that text can bring from one run to another."""

THINKING_BLOCKS = ("thinking", "redacted_thinking")
"""The types of the Messages API's blocks that hold a model's thinking."""

_THOUGHTS = (*THINKING_BLOCKS, "reasoning")


class ToolSpec(Struct, frozen=True):
    """A tool as a model is told of it."""

    name: str
    description: str
    parameters: dict[str, Any]


class ToolCall(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    arguments: str
    """As the model wrote them, which may not be JSON."""
    opaque: dict[str, Any] = {}
    """Fields that only the provider understands, such as signatures. They go back unchanged."""

    @property
    def parsed(self) -> dict[str, Any] | None:
        """None if its arguments are not a JSON object."""
        try:
            return msgspec.json.decode(self.arguments or "{}", type=dict[str, Any])
        except (ValueError, msgspec.DecodeError, RecursionError):
            return None

    @property
    def as_object(self) -> dict[str, Any]:
        """Its arguments for an API that takes only an object. Any others are wrapped in one."""
        return {"invalid_json": self.arguments} if (parsed := self.parsed) is None else parsed


class Message(Struct, frozen=True, omit_defaults=True):
    role: str
    content: str | list[Any] | None = None
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """The call that a tool message answers."""
    origin: Literal["client", "model", "tool", "gateway"] = "client"
    labels: frozenset[str] = frozenset()
    """What kind of data has flowed into it."""
    opaque: dict[str, Any] = {}
    is_withheld: bool = False
    """Whether it is part of an agent's prompt, which no client sees."""
    api: Api = "chat"
    """Whose words its parts, `opaque` and `blocks` are in."""
    reasoning: str = ""
    blocks: tuple[Block, ...] = ()
    """Set if text and calls don't say it all, as with signed reasoning. That API gets them back unchanged."""
    signer: str = ""
    """The provider that alone can read its signatures, if that is known."""
    run_id: str | None = None
    """The run that wrote it, by the client's account."""
    memory: str = ""
    """If an agent recalled it: the version of that agent's memory of the user."""
    written: str = ""
    """What the model wrote, if clients are shown a filtered `content`."""

    @property
    def text(self) -> str:
        return text_of(self.content)


class Prompt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one model call asks: the client's request, and whatever a run puts in its place."""

    model: str
    stream: bool
    fields: dict[str, Any]
    """The request as the client sent it, so that fields we don't know reach the provider."""
    api: Endpoint = "chat"
    headers: dict[str, str] = {}
    """For a provider that speaks the same API."""
    client_tools: tuple[str, ...] = ()
    other_tools: tuple[str, ...] = ()
    """The kinds of its tools that aren't functions."""
    hosted_tools: tuple[str, ...] = ()
    """The kinds of tool that the provider itself would run."""
    forces_tool: bool = False
    structured: bool = False
    wants_usage: bool = False
    max_output: int | None = None
    choices: int | None = None
    has_parts: bool = False
    """Whether any of the client's messages is a list of parts, which may not be text."""
    messages: list[Message] | None = None
    server_tools: tuple[ToolSpec, ...] = ()
    tool_choice: Literal["auto", "none"] | None = None
    picks: tuple[Pick, ...] = ()
    """If there are any, only these server tools are offered."""
    defaults: dict[str, Any] = {}
    """An agent's, which come before the model's."""
    without_memory: bool = False
    kept: dict[str, Any] = {}
    """Fields that the gateway acts on itself, and repeats in its reply."""
    opening: tuple[Block, ...] = ()
    """What the reply begins with."""
    dropped: tuple[str, ...] = ()
    """What the gateway has already removed from the request."""
    ignores_approval_requests: bool = False
    """Whether the client speaks Responses, but would not show its user an `mcp_approval_request`."""


class Delta(Struct, frozen=True, gc=False):
    """A piece of a turn as it arrives."""

    text: str = ""
    reasoning: str = ""
    wire: bytes = b""
    """The provider's own framed event or body, repaired if need be, for a client that speaks its API."""
    refusal: str = ""
    """The text again, if it is a refusal."""
    block: Block | None = None
    """One that has just ended, without any text of it that came as deltas."""
    retracts: bool = False
    """Whether the round so far is void, because it will be said anew."""

    @property
    def ends_thought(self) -> bool:
        return self.block is not None and self.block["type"] in _THOUGHTS

    def without_reasoning(self) -> "Delta":
        block = None if self.ends_thought else self.block
        return Delta(self.text, "", self.wire, self.refusal, block, self.retracts)


class Turn(Struct, frozen=True, omit_defaults=True):
    """How a model call ended. Its text came as deltas."""

    calls: tuple[ToolCall, ...]
    finish: str
    usage: Usage
    refused: bool = False
    """Whether its text is a refusal to give the structured answer that was asked for."""
    api: Api = "chat"
    reasoning: str = ""
    blocks: tuple[Block, ...] = ()
    signer: str = ""
    ending: dict[str, Any] = {}
    """What its API says of the end, beyond `finish`."""
    written: str = ""
    """Its text as the model wrote it, if clients were shown a filtered one."""


class Answerer(Struct, frozen=True):
    """The model that has begun to answer, which may be a fallback."""

    model: str
    deployment: int = 0
    dropped: tuple[str, ...] = ()
    """What it wasn't sent of the request."""
    is_verbatim: bool = False
    """Whether the deltas' `wire` is fit for the client."""


def text_of(content: str | list[Any] | None) -> str:
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return "".join(text for text in texts if isinstance(text, str))
    return content or ""
