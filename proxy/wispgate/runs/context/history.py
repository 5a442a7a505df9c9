"""Puts hidden rounds back into the history that a client sends.

A *stretch* is what lies between two user messages. Each is traced to its run by an id that the run
handed out, else by a digest of the visible transcript, else by a notice, and replaced by the run's rounds.
Those carry the run's flow labels. What can't be traced may have come from anywhere, and is labelled so.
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
from wispgate.core.messages import Message
from wispgate.runs.approvals import notices
from wispgate.runs.journal.reader import find_run
from wispgate.runs.state.run import Run, run_of
from wispgate.store import Change, Put, Store


class _Note(Struct, frozen=True, omit_defaults=True):
    """What is kept under a transcript's digest. Of a run that hid nothing, its labels will do."""

    run_id: str | None = None
    labels: frozenset[str] = frozenset()


@dataclass(slots=True)
class _Stretch:
    messages: list[Message]
    is_reply: bool
    key: str | None = None

    @property
    def text(self) -> str:
        return next((each.text for each in reversed(self.messages) if each.role == "assistant"), "")

    @property
    def is_only_text(self) -> bool:
        """Whether its digest covers all of it."""
        return [(each.role, each.calls) for each in self.messages] == [("assistant", ())]


async def restore(
    store: Store,
    caller: Caller,
    visible: Sequence[Message],
    unmatched: frozenset[str],
    *,
    before: Sequence[Message] = (),
    stop_at: str | None = None,
) -> tuple[list[Message], str | None]:
    """The true history, up to the run `stop_at`, and the transcript's digest for the reply to come."""
    stretches, transcript = _split(caller, visible)
    replies = [stretch for stretch in stretches if stretch.is_reply]
    keys = [stretch.key for stretch in replies if stretch.key]
    records = filter(None, await store.get_many(keys))
    noted: dict[str | None, _Note] = {
        each.key: msgspec.json.decode(each.value, type=_Note) for each in records
    }
    ids = [_handed_by(s) or noted.get(s.key, _Note()).run_id or notices.run_in(s.text) for s in replies]
    wanted = list({*filter(None, ids)} - {stop_at})
    found = dict(zip(wanted, await asyncio.gather(*(find_run(store, each) for each in wanted)), strict=True))

    history = list(before)
    began: dict[str, int] = {}
    run_ids = iter(ids)
    earlier: Run | None = None
    for place, stretch in enumerate(stretches):
        run_id = next(run_ids) if stretch.is_reply else None
        if stretch.is_reply:
            if not run_id and earlier and _ends(earlier, *stretches[place - 2 : place + 1]):
                run_id = earlier.id
            earlier = found.get(run_id or "")
        if run_id and run_id == stop_at:
            break
        if run_id and (run := found[run_id]) and run.owner == caller.owner:
            if run_id not in began and run.first.recalled and run.first.recalled.memory:
                history = with_recalled(history, run.first.recalled)
            # A run that took in a user's message spans several stretches.
            del history[began.setdefault(run_id, len(history)) :]
            history += _rounds(run, stretch, unmatched)
        elif (note := noted.get(stretch.key)) and not note.run_id and stretch.is_only_text:
            history += labelled(stretch.messages, note.labels)
        else:
            history += labelled(stretch.messages, unmatched)
    return history, transcript


def with_recalled(history: list[Message], recalled: Message | None) -> list[Message]:
    """Puts a run's memories just before the user's latest words.

    Later turns have them in the same place, so that what a provider has cached and signed still holds.
    """
    if not recalled:
        return history
    place = max((place for place, each in enumerate(history) if each.role == "user"), default=len(history))
    return [*history[:place], recalled, *history[place:]]


def remembering(run: Run, expires_at: float) -> list[Change]:
    """The changes by which the next turn finds a finished run from its text alone."""
    if run.asked.transcript is None:
        return []
    # Clients keep the last round's text, the last reply's, or that of every reply.
    starts = (len(run.rounds) - 1, run.replied_from, 0)
    keys = {_key(run.asked.transcript, "".join(each.text for each in run.rounds[start:])) for start in starts}
    # The client's copy of a filtered reply is not what the model wrote, and may have lost a signature.
    may_differ = "untrusted" in run.labels and any(r.turn.written or r.turn.blocks for r in run.rounds)
    hid_something = run.calls or run.first.recalled or may_differ
    note = msgspec.json.encode(_Note(run.id) if hid_something else _Note(labels=run.labels))
    return [Put(key, note, expires_at=expires_at) for key in keys]


def labelled(messages: Sequence[Message], labels: frozenset[str]) -> list[Message]:
    """What people wrote stays as it is."""
    return [
        replace(each, labels=labels) if each.role in ("assistant", "tool", "function") else each
        for each in messages
    ]


def _split(caller: Caller, visible: Sequence[Message]) -> tuple[list[_Stretch], str | None]:
    groups = groupby(visible, lambda message: message.role in ("assistant", "tool"))
    stretches = [_Stretch(list(messages), is_reply) for is_reply, messages in groups]
    if caller.user_id is None:
        # Strangers may share this key, and the same words must not lead one to another's run.
        return stretches, None
    transcript = before_reply = digest(caller.owner)
    for stretch in stretches:
        if stretch.is_reply:
            before_reply = transcript
            transcript = stretch.key = _key(transcript, stretch.text)
        else:
            # System prompts are left out: they often hold the time.
            said = [_squeezed(message.text) for message in stretch.messages if message.role == "user"]
            before_reply = transcript = digest(transcript, said)
    return stretches, before_reply


def _key(transcript: str, reply: str) -> str:
    return f"transcript/{digest(transcript, _squeezed(reply))}"


def _squeezed(text: str) -> str:
    """Clients trim and join text in their own ways."""
    # Deleting ASCII's spaces first spares a long text from being split into millions of words.
    packed = text.encode(errors="surrogatepass").translate(None, b" \t\n\r\v\f\x1c\x1d\x1e\x1f")
    return "".join(packed.decode(errors="surrogatepass").split())


def _handed_by(stretch: _Stretch) -> str | None:
    messages = stretch.messages[::-1]
    ids = (each for m in messages for each in (m.run_id, *map(run_of, (m.call_id, *(c.id for c in m.calls)))))
    return next(filter(None, ids), None)


def _ends(run: Run, calls: _Stretch, between: _Stretch, reply: _Stretch) -> bool:
    """Whether `reply` is the run's answer, parted from its calls by what came with their results."""
    if not (run.answered and reply.is_only_text and calls.messages[-1].role == "tool"):
        return False
    came_with = [(each.role, _squeezed(each.text)) for each in run.asked.after]
    is_same = came_with == [(each.role, _squeezed(each.text)) for each in between.messages]
    return is_same and _squeezed(reply.text).endswith(_squeezed(run.rounds[-1].text))


def _rounds(run: Run, stretch: _Stretch, unmatched: frozenset[str]) -> list[Message]:
    messages, last = labelled(run.messages(), run.labels), stretch.messages[-1]
    said = _squeezed(last.text) if last.role == "assistant" and not last.calls else ""
    if said and not notices.run_in(last.text):
        # The client's wording stands, if it edited the answer or kept only part of it.
        answer = _squeezed(run.rounds[-1].text) if run.answered else ""
        if not (answer and said.endswith(answer)):
            return [*messages[: -1 if answer else None], *labelled([last], run.labels | unmatched)]
    if messages and messages[-1].role == "tool":
        # Some providers refuse a user's message straight after a tool's.
        messages.append(Message("assistant", "(No answer yet.)", origin="gateway"))
    return messages
