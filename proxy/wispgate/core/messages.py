"""Defines a conversation, a model call's prompt, and the model's turn, independently of any API."""

from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from wispgate.core.profile import Api
from wispgate.core.tool_filter import ToolFilter
from wispgate.core.usage import Usage

Endpoint = Api | Literal["embeddings"]
"""The name of a client API. `Api` is the name of a provider API."""
Block = dict[str, Any]
"""A piece of a model's turn, in its own API's format."""

PARAGRAPH_BREAK = "\n\n"
"""Separates two texts that are joined into one."""
TEXT_TAINT_LABELS = frozenset({"untrusted", "private"})
"""The taint labels that text can carry from one run to another."""

THINKING_BLOCKS = ("thinking", "redacted_thinking")
"""The types of the Messages API's blocks that hold a model's thinking."""

_REASONING_BLOCKS = (*THINKING_BLOCKS, "reasoning")


class ToolSpec(Struct, frozen=True):
    """A tool's definition, as a model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]


class ToolCall(Struct, frozen=True, omit_defaults=True):
    """A model's call of a tool."""

    id: str
    name: str
    arguments: str
    """The arguments as the model wrote them, which may not be JSON."""
    opaque: dict[str, Any] = {}
    """Fields that only the provider understands, such as signatures. They go back unchanged."""

    @property
    def parsed(self) -> dict[str, Any] | None:
        """The parsed arguments, or None if they are not a JSON object."""
        try:
            return msgspec.json.decode(self.arguments or "{}", type=dict[str, Any])
        except (ValueError, msgspec.DecodeError, RecursionError):
            return None

    @property
    def as_object(self) -> dict[str, Any]:
        """The arguments for an API that takes only an object. Any others are wrapped in one."""
        return {"invalid_json": self.arguments} if (parsed := self.parsed) is None else parsed


class Message(Struct, frozen=True, omit_defaults=True):
    """One message of a conversation. It stays in its author's API format until another API needs it."""

    role: str
    content: str | list[Any] | None = None
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    """The call that a tool message answers."""
    origin: Literal["client", "model", "tool", "gateway"] = "client"
    labels: frozenset[str] = frozenset()
    """Its taint labels: the kinds of data that have flowed into it."""
    opaque: dict[str, Any] = {}
    is_withheld: bool = False
    """Whether it is part of an agent's prompt, which no client sees."""
    api: Api = "chat"
    """The API whose format its parts, `opaque` and `blocks` are in."""
    reasoning: str = ""
    blocks: tuple[Block, ...] = ()
    """The original blocks, if text and calls lose something, such as signed reasoning. They go back as is."""
    signer: str = ""
    """The provider that alone can read its signatures, if that is known."""
    run_id: str | None = None
    """The run that wrote it, according to the client."""
    memory: str = ""
    """If an agent recalled it: the version of that agent's memory of the user."""
    unfiltered_text: str = field(default="", name="written")
    """What the model wrote, if clients are shown a filtered `content`."""

    @property
    def text(self) -> str:
        return extract_text(self.content)


class Prompt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The input of one model call: the client's request, and whatever a run adds or replaces."""

    model: str
    stream: bool
    fields: dict[str, Any]
    """The request as the client sent it, so that fields we don't know reach the provider."""
    api: Endpoint = "chat"
    headers: dict[str, str] = {}
    """The client's headers that go on to a provider of the same API."""
    client_tools: tuple[str, ...] = ()
    other_tools: tuple[str, ...] = ()
    """The types of its tools that aren't functions."""
    hosted_tools: tuple[str, ...] = ()
    """The types of tool that the provider itself would run."""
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
    tool_filters: tuple[ToolFilter, ...] = field(default=(), name="picks")
    """If there are any, only these server tools are offered."""
    defaults: dict[str, Any] = {}
    """An agent's default fields, which take precedence over the model's."""
    without_memory: bool = False
    gateway_fields: dict[str, Any] = field(default={}, name="kept")
    """Fields that the gateway acts on itself, and repeats in its reply."""
    opening_items: tuple[Block, ...] = field(default=(), name="opening")
    """The items that the reply begins with."""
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
    """A copy of `text`, if that is a refusal."""
    block: Block | None = None
    """A block that has just ended, without any text of it that came as deltas."""
    retracts: bool = False
    """Whether the round's output so far is void, because it will be generated again."""

    @property
    def ends_reasoning(self) -> bool:
        return self.block is not None and self.block["type"] in _REASONING_BLOCKS

    def without_reasoning(self) -> "Delta":
        block = None if self.ends_reasoning else self.block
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
    stop_fields: dict[str, Any] = field(default={}, name="ending")
    """Its API's own fields about why it stopped, beyond `finish`."""
    unfiltered_text: str = field(default="", name="written")
    """Its text as the model wrote it, if clients were shown a filtered one."""


class ServedBy(Struct, frozen=True):
    """The model that has begun to answer, which may be a fallback."""

    model: str
    deployment: int = 0
    dropped: tuple[str, ...] = ()
    """The fields of the request that it wasn't sent."""
    is_verbatim: bool = False
    """Whether the deltas' `wire` can be relayed to the client unchanged."""


def extract_text(content: str | list[Any] | None) -> str:
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, dict))
        return "".join(text for text in texts if isinstance(text, str))
    return content or ""
