"""Puts hidden rounds back into the history that a client sends.

A *segment* is what lies between two user messages. Each is traced to its run by an id that the run
handed out, else by a digest of the visible transcript, else by a notice, and replaced by the run's rounds.
Those carry the run's taint labels. What can't be traced may have come from anywhere, and is labelled so.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wispgate.core.caller import Caller
from wispgate.core.ids import digest
from wispgate.core.messages import Message, Prompt
from wispgate.runs.journal.reader import find_run
from wispgate.runs.state.run import Run, run_id_for, run_in_notice
from wispgate.store import Change, Put, Store
from wispgate.wire.provider_api import provider_api_for


class _TranscriptRecord(Struct, frozen=True, omit_defaults=True):
    """What is stored under a transcript's digest. For a run that hid nothing, its labels are enough."""

    run_id: str | None = None
    labels: frozenset[str] = frozenset()


@dataclass(slots=True)
class _Segment:
    """Consecutive messages that are either all a reply (the model's and tools') or all the client's."""

    messages: list[Message]
    is_reply: bool
    key: str | None = None

    @property
    def text(self) -> str:
        return next((message.text for message in reversed(self.messages) if message.role == "assistant"), "")

    @property
    def is_only_text(self) -> bool:
        """True if its digest covers all of it."""
        return [(message.role, message.calls) for message in self.messages] == [("assistant", ())]


async def restore(
    store: Store,
    caller: Caller,
    visible: Sequence[Message],
    unmatched: frozenset[str],
    *,
    before: Sequence[Message] = (),
    stop_at: str | None = None,
) -> tuple[list[Message], str | None]:
    """Return the true history, up to the run `stop_at`, and the digest for the reply to come."""
    segments, transcript = _split(caller, visible)
    replies = [segment for segment in segments if segment.is_reply]
    keys = [segment.key for segment in replies if segment.key]
    records = filter(None, await store.get_many(keys))
    transcripts: dict[str | None, _TranscriptRecord] = {
        record.key: msgspec.json.decode(record.value, type=_TranscriptRecord) for record in records
    }
    traced = {key: record.run_id for key, record in transcripts.items()}
    ids = [_find_run_id(reply) or traced.get(reply.key) or run_in_notice(reply.text) for reply in replies]
    unique_ids = list({*filter(None, ids)} - {stop_at})
    found = await asyncio.gather(*(find_run(store, run_id) for run_id in unique_ids))
    runs = dict(zip(unique_ids, found, strict=True))

    history = list(before)
    run_starts: dict[str, int] = {}
    run_ids = iter(ids)
    earlier: Run | None = None
    for position, segment in enumerate(segments):
        run_id = next(run_ids) if segment.is_reply else None
        if segment.is_reply:
            if not run_id and earlier and _is_answer_of(earlier, *segments[position - 2 : position + 1]):
                run_id = earlier.id
            earlier = runs.get(run_id or "")
        if run_id and run_id == stop_at:
            break
        if run_id and (run := runs[run_id]) and run.owner == caller.owner:
            recalled = run.initial_request.recalled
            if run_id not in run_starts and recalled and recalled.memory:
                history = insert_recalled(history, recalled)
            # A run that took in a user's message spans several segments.
            del history[run_starts.setdefault(run_id, len(history)) :]
            history += _expand(run, segment, unmatched)
        elif (record := transcripts.get(segment.key)) and not record.run_id and segment.is_only_text:
            history += with_labels(segment.messages, record.labels)
        else:
            history += with_labels(segment.messages, unmatched)
    return history, transcript


def insert_recalled(history: list[Message], recalled: Message | None) -> list[Message]:
    """Insert a run's memories just before the user's latest words.

    Later turns have them in the same place, so that what a provider has cached and signed still holds.
    """
    if not recalled:
        return history
    from_user = (position for position, message in enumerate(history) if message.role == "user")
    position = max(from_user, default=len(history))
    return [*history[:position], recalled, *history[position:]]


def add_hosted_tools(prompt: Prompt) -> Prompt:
    """Add the hosted tools that only the history declares, so that the grant and budget apply to them too."""
    found = list(prompt.hosted_tools)
    for message in prompt.messages or ():
        found += provider_api_for(message.api).hosted_tools_in(message)
    return replace(prompt, hosted_tools=tuple(dict.fromkeys(found)))


def transcript_changes(run: Run, expires_at: float) -> list[Change]:
    """Return the changes by which the next turn finds a finished run from its text alone."""
    if run.request.transcript is None:
        return []
    # Clients keep the last round's text, the last reply's, or that of every reply.
    starts = (len(run.rounds) - 1, run.replied_from, 0)
    texts = ("".join(round_.text for round_ in run.rounds[start:]) for start in starts)
    keys = {_transcript_key(run.request.transcript, text) for text in texts}
    # The client's copy of a filtered reply is not what the model wrote, and may have lost a signature.
    turns = (round_.turn for round_ in run.rounds)
    may_differ = "untrusted" in run.labels and any(turn.unfiltered_text or turn.blocks for turn in turns)
    hid_something = run.calls or run.initial_request.recalled or may_differ
    record = _TranscriptRecord(run.id) if hid_something else _TranscriptRecord(labels=run.labels)
    return [Put(key, msgspec.json.encode(record), expires_at=expires_at) for key in keys]


def with_labels(messages: Sequence[Message], labels: frozenset[str]) -> list[Message]:
    """Put taint labels on the model's and tools' messages. What people wrote stays as it is."""
    return [
        replace(message, labels=labels) if message.role in ("assistant", "tool", "function") else message
        for message in messages
    ]


def _split(caller: Caller, visible: Sequence[Message]) -> tuple[list[_Segment], str | None]:
    """Return the segments, each reply with its key, and the digest of what comes before the next reply."""
    groups = groupby(visible, lambda message: message.role in ("assistant", "tool"))
    segments = [_Segment(list(messages), is_reply) for is_reply, messages in groups]
    if caller.user_id is None:
        # Strangers may share this key, and the same words must not lead one to another's run.
        return segments, None
    transcript = before_reply = digest(caller.owner)
    for segment in segments:
        if segment.is_reply:
            before_reply = transcript
            transcript = segment.key = _transcript_key(transcript, segment.text)
        else:
            # System prompts are left out: they often hold the time.
            texts = (message.text for message in segment.messages if message.role == "user")
            before_reply = transcript = digest(transcript, list(map(_strip_whitespace, texts)))
    return segments, before_reply


def _transcript_key(transcript: str, reply: str) -> str:
    return f"transcript/{digest(transcript, _strip_whitespace(reply))}"


def _strip_whitespace(text: str) -> str:
    """Remove all whitespace, since clients trim and join text in their own ways."""
    # Deleting ASCII's spaces first spares a long text from being split into millions of words.
    packed = text.encode(errors="surrogatepass").translate(None, b" \t\n\r\v\f\x1c\x1d\x1e\x1f")
    return "".join(packed.decode(errors="surrogatepass").split())


def _find_run_id(segment: _Segment) -> str | None:
    """Return the run that the segment's latest id of ours belongs to."""
    for message in reversed(segment.messages):
        call_ids = (message.call_id, *(call.id for call in message.calls))
        for run_id in (message.run_id, *map(run_id_for, call_ids)):
            if run_id:
                return run_id
    return None


def _is_answer_of(run: Run, calls: _Segment, between: _Segment, reply: _Segment) -> bool:
    """Return True if `reply` is the run's answer, parted from its calls by what came with their results."""
    if not (run.answered and reply.is_only_text and calls.messages[-1].role == "tool"):
        return False
    came_with = [(message.role, _strip_whitespace(message.text)) for message in run.request.after]
    is_same = came_with == [(message.role, _strip_whitespace(message.text)) for message in between.messages]
    return is_same and _strip_whitespace(reply.text).endswith(_strip_whitespace(run.rounds[-1].text))


def _expand(run: Run, segment: _Segment, unmatched: frozenset[str]) -> list[Message]:
    """Return the run's own messages, to take the place of the segment."""
    messages = with_labels(run.messages(), run.labels)
    last = segment.messages[-1]
    text = _strip_whitespace(last.text) if last.role == "assistant" and not last.calls else ""
    if text and not run_in_notice(last.text):
        # The client's wording stands, if it edited the answer or kept only part of it.
        answer = _strip_whitespace(run.rounds[-1].text) if run.answered else ""
        if not (answer and text.endswith(answer)):
            return [*messages[: -1 if answer else None], *with_labels([last], run.labels | unmatched)]
    if messages and messages[-1].role == "tool":
        # Some providers refuse a user's message straight after a tool's.
        messages.append(Message("assistant", "(No answer yet.)", origin="gateway"))
    return messages
