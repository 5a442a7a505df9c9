"""Applies `markup` to a run's output once its conversation is tainted as `untrusted`.

This happens before the text is journalled, so every API, replay and replica shows the same. The model is
still sent what it wrote.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from wispgate.core.globs import matches
from wispgate.core.messages import Block, Delta, Message, ServedBy, Turn
from wispgate.providers.output import Emit
from wispgate.runs.context.markup import IsAllowed, MarkupFilter, filter_text
from wispgate.runs.context.taint import user_texts
from wispgate.runs.state import waits
from wispgate.runs.state.run import Run

_TYPED_ADDRESS = re.compile(r"""https?://[^\s<>"'`()\[\]]+""")
_SHOWN_IN_A_FORM = ("title", "description", "enumNames")
_TEXT_BOUNDARY = {"type": "text"}


@dataclass
class AllowedAddresses:
    """Says whether the user typed an address, or the operator allows its host."""

    messages: Sequence[Message]
    hosts: Sequence[str]

    def __call__(self, address: str) -> bool:
        hosts = (host.lower() for host in self.hosts)
        return matches(urlsplit(address).hostname or "", hosts) or address in self._typed

    @cached_property
    def _typed(self) -> set[str]:
        found = {address for text in user_texts(self.messages) for address in _TYPED_ADDRESS.findall(text)}
        return found | {address.rstrip(".,;:!?*") for address in found}


class TurnFilter:
    """Filters one turn of a model's, if the run is `untrusted` when the turn begins."""

    def __init__(
        self, run: Run, is_allowed: IsAllowed, require_room: Callable[[int], None], *, is_structured: bool
    ) -> None:
        self._run = run
        self._is_allowed = is_allowed
        self._require_room = require_room
        self._is_structured = is_structured
        self._emit: Emit | None = None
        self._written: list[str] = []
        self._held_size = 0
        self._is_altered = False
        self._part = MarkupFilter(is_allowed)
        self._channel = ""
        """Whether the open part is `text` or `reasoning`, if one is open."""
        self._thought_is_altered = False

    def wrap(self, begin: Callable[[ServedBy], Emit]) -> Callable[[ServedBy], Emit]:
        """Put the filter in front of the callback that receives a model's output."""

        def begin_filtered(served_by: ServedBy) -> Emit:
            if "untrusted" not in self._run.labels:
                return begin(served_by)
            self._emit = emit = begin(served_by)
            return lambda deltas: emit([out for delta in deltas for out in self._filter_delta(delta)])

        return begin_filtered

    async def finish(self, turn: Turn) -> Turn:
        """Emit what was held back. Return the turn, with what the model wrote if that was altered."""
        if not self._emit:
            return turn
        rest = list(self._end_part())
        written = "".join(self._written)
        if self._is_structured:
            rest.append(Delta(self._filter_whole(written, turn)))
        await self._emit(rest)
        return replace(turn, unfiltered_text=written) if self._is_altered else turn

    def filter_buffered(self, text: str, turn: Turn) -> tuple[str, Turn]:
        """Filter a turn's text that was not streamed."""
        if "untrusted" not in self._run.labels:
            return text, turn
        shown = self._filter_whole(text, turn)
        return shown, turn if shown == text else replace(turn, unfiltered_text=text)

    def _filter_whole(self, text: str, turn: Turn) -> str:
        """Filter a turn's whole text, unless its end shows that it is the JSON that was asked for."""
        if self._is_structured and not (turn.refused or turn.calls) and _is_json(text):
            return text
        shown = filter_text(text, self._is_allowed)
        self._is_altered |= shown != text
        return shown

    def _filter_delta(self, delta: Delta) -> Iterator[Delta]:
        if delta.block == _TEXT_BOUNDARY:  # Unlike other blocks, it comes before its delta's text.
            yield from self._end_block(_TEXT_BOUNDARY)
        if delta.reasoning:
            yield from self._feed("reasoning", delta.reasoning)
        if delta.text:
            self._written.append(delta.text)
            if self._is_structured:
                self._held_size += len(delta.text)
                self._require_room(self._held_size)
            else:
                yield from self._feed("text", delta.text)
        if delta.block and delta.block != _TEXT_BOUNDARY:
            yield from self._end_block(delta.block)

    def _feed(self, channel: str, piece: str) -> Iterator[Delta]:
        if channel != self._channel:
            yield from self._end_part()
            self._channel = channel
        yield self._delta(self._part.feed(piece))

    def _end_part(self) -> Iterator[Delta]:
        if self._channel:
            yield self._delta(self._part.feed("", is_last=True))
            if self._part.breaks:
                self._is_altered |= self._channel == "text"
                self._thought_is_altered |= self._channel == "reasoning"
            self._part = MarkupFilter(self._is_allowed)
            self._channel = ""

    def _end_block(self, block: Block) -> Iterator[Delta]:
        part = self._part
        yield from self._end_part()
        if block["type"] == "thinking":
            if self._thought_is_altered:
                # Anthropic refuses a signature with other text. The run keeps the true block for it.
                block = block | {"signature": ""}
            self._thought_is_altered = False
        elif part.breaks and (annotations := block.get("part", {}).get("annotations")):
            moved = [_shift_annotation(annotation, part.breaks) for annotation in annotations]
            block = block | {"part": block["part"] | {"annotations": moved}}
        yield Delta(block=block)

    def _delta(self, text: str) -> Delta:
        return Delta(text) if self._channel == "text" else Delta(reasoning=text)


def restore_unfiltered(messages: Sequence[Message]) -> list[Message]:
    """Return the conversation as the model wrote it, so that it copies no inserted space into a call."""
    return [
        replace(message, content=text, unfiltered_text="") if (text := message.unfiltered_text) else message
        for message in messages
    ]


def filter_question(run: Run, wait: waits.Wait, is_allowed: IsAllowed) -> waits.Wait:
    """Filter a wait's question and form, if whoever wrote them may have read untrusted text."""
    if not isinstance(wait, waits.QuestionWait):
        return wait
    call = run.calls[wait.call_id]
    labels = run.labels_before(call)
    if wait.server:
        labels |= call.labels  # The tool wrote the question, and not the model.
    if not wait.question or "untrusted" not in labels:
        return wait
    form = wait.schema and msgspec.json.encode(_filter_form(msgspec.json.decode(wait.schema), is_allowed))
    return replace(wait, question=filter_text(wait.question, is_allowed), schema=form)


def _filter_form(value: Any, is_allowed: IsAllowed, *, is_shown: bool = False) -> Any:
    """Filter a form's labels. Its names and values go back to the server, so they stay."""
    match value:
        case dict():
            return {
                name: _filter_form(item, is_allowed, is_shown=name in _SHOWN_IN_A_FORM)
                for name, item in value.items()
            }
        case list():
            return [_filter_form(item, is_allowed, is_shown=is_shown) for item in value]
        case str() if is_shown:
            return filter_text(value, is_allowed)
    return value


def _shift_annotation(annotation: Any, breaks: list[int]) -> Any:
    """Shift a citation past the inserted spaces, so that it stays on the words that it was about."""
    if not isinstance(annotation, dict):
        return annotation
    counts = {"start_index": bisect_right, "end_index": bisect_left, "index": bisect_left}
    return annotation | {
        name: position + count(breaks, position)
        for name, count in counts.items()
        if isinstance(position := annotation.get(name), int)
    }


def _is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (ValueError, msgspec.DecodeError, RecursionError):
        return False
    return True
