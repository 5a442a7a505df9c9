"""What reading a provider's answer and writing a reply are, in any API."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import msgspec
from msgspec import Struct

from wispgate.core.errors import GatewayError, Problem
from wispgate.core.messages import Delta, Prompt, Turn
from wispgate.core.usage import Usage
from wispgate.wire.failures import provider_failure

UNREADABLE = (ValueError, msgspec.DecodeError, msgspec.ValidationError, RecursionError)


class Reading(Struct, frozen=True, gc=False):
    """What a reader needs to know of the call."""

    prompt: Prompt
    request: bytes = b""
    real_names: Mapping[str, str] = {}
    """Of the tools that went under an alias."""
    cut_notice: str = ""
    """Added to a text that ran into the output cap."""
    tag: str | None = None
    """Around the reasoning, if that comes inside the text."""
    tag_is_open: bool = False
    hides_reasoning: bool = False
    counts_reasoning: bool = False
    """Whether to estimate its tokens, if the provider doesn't count them."""


class Reader(ABC):
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.done = False
        """Whether the stream has said that it is over."""
        self.malformed = self.output_size = 0
        self.usage: Usage | None = None
        self.itemizes_reasoning = False
        """Whether a chat answer's usage has a count of reasoning tokens, even if that is zero."""
        self.service_tier: Any = None
        """As the answer names it, which may be long before its usage."""
        self.id = self.model = ""
        self.first_at = 0.0
        """When the answer began, by the monotonic clock."""

    @property
    @abstractmethod
    def finished(self) -> bool: ...

    @property
    @abstractmethod
    def finish_reasons(self) -> list[str]: ...

    @abstractmethod
    def read_plain_frame(self, piece: bytes, most: int) -> Delta | None:
        """For a piece that is one whole event with only more text in it, as nearly all are."""

    @abstractmethod
    def read_event(self, data: bytes) -> Delta | None: ...

    @abstractmethod
    def read_whole(self, data: bytes) -> list[Delta]:
        """A complete answer. Some providers send one even when asked to stream."""

    @abstractmethod
    def end_stream(self, usage: Usage) -> list[Delta]:
        """The events held back until the stream was known to be whole."""

    @abstractmethod
    def turn(self, usage: Usage) -> Turn: ...

    def _begin(self, answer_id: Any, model: Any) -> None:
        if not self.first_at:
            self.first_at = time.monotonic()
            self.id, self.model = (each if isinstance(each, str) else "" for each in (answer_id, model))

    def _require_whole(self, *, has_calls: bool) -> None:
        if not self.finished:
            raise provider_failure(
                "provider_stream_cut", "The provider's stream ended before its answer did."
            )
        if self.malformed and has_calls:
            message = "Part of the provider's stream was unreadable, so its tool calls can't be trusted."
            raise provider_failure("provider_stream_malformed", message)

    def _notice_if_cut(self) -> list[Delta]:
        is_cut = self._reading.cut_notice and "length" in self.finish_reasons
        return [Delta(self._reading.cut_notice)] if is_cut else []


class Writer(ABC):
    """A reply of the gateway's own making."""

    END: ClassVar[bytes] = b""
    """What follows a relayed stream's last event."""

    @abstractmethod
    def __init__(self, stem: str, prompt: Prompt) -> None:
        """Ids in the reply are made from `stem`."""

    @abstractmethod
    def chunk(self, delta: Delta) -> bytes:
        """Nothing for an empty delta, unless it opens the reply."""

    @abstractmethod
    def last_chunks(self, turn: Turn) -> bytes: ...

    @abstractmethod
    def whole(self, deltas: list[Delta], turn: Turn) -> bytes: ...

    @abstractmethod
    def failure(self, problem: Problem) -> bytes:
        """The last event of a stream that failed, relayed or not."""


def not_an_answer(expected: str) -> GatewayError:
    message = f"The provider's answer is not {expected}. Is the model's `base_url` right?"
    return provider_failure("provider_answer_malformed", message)


def count_in(value: Any, *path: str) -> int:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return int(value) if isinstance(value, int | float) and 0 < value < 2**31 else 0
