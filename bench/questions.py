"""The requests that the benchmark sends, each with the answer that it must get."""

import itertools
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from bench import BenchError
from bench.answers import HOLD, MODEL, RELEASE, calling, words
from bench.conversation import TOOLS, conversation


class _Said(Struct):
    content: str | None = None


class _Choice(Struct):
    message: _Said | None = None
    delta: _Said | None = None


class _Completion(Struct):
    choices: list[_Choice]


_decode = msgspec.json.Decoder(_Completion).decode

_JOB = "JOB-NUMBER"
_jobs = itertools.count()


@dataclass(frozen=True)
class Question:
    body: bytes
    stream: bool
    expected: list[str]
    """The text of each chunk, or of the one whole answer."""

    def check(self, status: int, reply: bytes) -> None:
        try:
            right = status == 200 and self._texts(reply) == self.expected
        except msgspec.DecodeError:
            right = False
        if not right:
            raise BenchError(f"a wrong answer, with status {status}, ending in {reply[-300:]!r}")

    def _texts(self, reply: bytes) -> list[str]:
        parts = [reply]
        if self.stream:
            parts = [line[5:].strip() for line in reply.splitlines() if line.startswith(b"data:")]
            if not parts or parts.pop() != b"[DONE]":
                return []
        outputs = (choice.delta or choice.message for part in parts for choice in _decode(part).choices)
        return [output.content for output in outputs if output and output.content]


class Run:
    """A request in which the model calls a server tool, round after round."""

    stream = False

    def __init__(self, tool: str, rounds: int, history: int = 0) -> None:
        text = calling(tool, rounds, _JOB)
        question = _long(history, text) if history else _short(text)
        self._halves, self.check = question.body.split(_JOB.encode()), question.check

    @property
    def body(self) -> bytes:
        """Never the same twice, or the gateway would take it for a retry and do the work once."""
        return (b"job %d" % next(_jobs)).join(self._halves)


def _question(messages: list[dict[str, Any]], length: int, *, stream: bool, **more: Any) -> Question:
    fields = {"model": MODEL, "messages": messages, "max_tokens": length, "stream": stream, **more}
    answer = words(length)
    return Question(msgspec.json.encode(fields), stream, answer if stream else ["".join(answer)])


def _say(text: str) -> list[dict[str, Any]]:
    return [{"role": "user", "content": text}]


def paced(chunks: int) -> Question:
    return _question(_say("Tell me a story."), chunks, stream=True)


def _short(text: str) -> Question:
    return _question(_say(text), 20, stream=False)


def _long(size: int, last_words: str) -> Question:
    return _question(conversation(size, last_words), 20, stream=False, tools=TOOLS)


def with_history(size: int) -> Question:
    return _long(size, "Go ahead.")


SMALL = _short("What is the capital of France?")
LARGE = with_history(100_000)
HELD = _question(_say(HOLD), 2, stream=True)
RELEASING = _question(_say(RELEASE), 1, stream=False)
