"""Relayed chat requests, beside the other proxies. Subjects take each load back to back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from bench import BenchError, loads, questions
from bench.client import Endpoint
from bench.plan import Plan
from bench.questions import Question
from bench.rounds import Bench, blaming, finish, mock_provider
from bench.subjects import GATEWAYS, Subject

PARTS = ("start", "memory", "small", "large", "chunk", "latency")
"""Memory is taken before any other load, so that it is the same whichever of them are chosen."""


def measure(bench: Bench) -> None:
    for kinds in bench.rounds("Chat", list(bench.subjects)):
        with mock_provider() as provider, ExitStack() as stack:
            subjects = [kind(provider.port) for kind in kinds]
            for subject in _still_in(bench, subjects):
                with _dropped_if_it_fails(bench, subject):
                    stack.enter_context(subject.running())
            for part in (each for each in PARTS if each in bench.parts):
                for subject in _still_in(bench, subjects):
                    with _dropped_if_it_fails(bench, subject):
                        turn = _Turn(subject, provider, subject.adapt(bench.plan))
                        bench.record(subject, **finish(getattr(turn, part)()))
            for subject in _still_in(bench, subjects):
                with blaming(subject):
                    subject.check_books()


@dataclass(frozen=True)
class _Turn:
    """A method for each part, which gives its figures."""

    subject: Subject
    provider: Endpoint
    plan: Plan

    async def start(self) -> dict[str, float]:
        return {"start_s": self.subject.server.start_seconds}

    async def memory(self) -> dict[str, float]:
        idle = self.subject.server.megabytes()
        async with loads.holding(self.plan.open_streams, self.subject.endpoint, self.provider):
            return {"idle_mb": idle, "streams_mb": self.subject.server.megabytes()}

    async def small(self) -> dict[str, float]:
        return {"small_us": await self._request_us(questions.SMALL)}

    async def large(self) -> dict[str, float]:
        return {"large_us": await self._request_us(questions.LARGE)}

    async def chunk(self) -> dict[str, float]:
        server, endpoint = self.subject.server, self.subject.endpoint
        question = questions.paced(self.plan.chunks)
        await loads.send(self.plan.paced_streams, endpoint, self.plan, question)  # to warm up
        return {"chunk_us": await loads.chunk_cpu_us(server, endpoint, self.plan, question)}

    async def latency(self) -> dict[str, float]:
        return {"added_ms": await loads.added_ms(self.subject.endpoint, self.provider, self.plan)}

    async def _request_us(self, question: Question) -> float:
        await loads.warm_up(self.subject.endpoint, self.plan, question)
        return await loads.request_cpu_us(self.subject.server, self.subject.endpoint, self.plan, question)


def _still_in(bench: Bench, subjects: list[Subject]) -> list[Subject]:
    return [each for each in subjects if type(each) in bench.subjects]


@contextmanager
def _dropped_if_it_fails(bench: Bench, subject: Subject) -> Iterator[None]:
    """Another proxy's failure is reported. Ours ends the run."""
    try:
        with blaming(subject):
            yield
    except BenchError as error:
        if isinstance(subject, GATEWAYS):
            raise
        bench.drop(type(subject), error)
        subject.cleanup.close()
