"""Relayed chat requests, beside the other proxies. Subjects take each load back to back."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from bench import BenchError, loads, questions
from bench.client import Endpoint
from bench.plan import Plan
from bench.rounds import Bench, blaming, finish, mock_provider
from bench.subjects import Subject

PARTS = ("start", "memory", "small", "chunk", "latency", "large")

_FRESH = {"start", "memory"}
_WARM_UP = 3
"""Times as long as a load: Node's compiler needs thousands of requests."""

_Load = Callable[[Subject, Plan], Awaitable[float]]


def measure(bench: Bench) -> None:
    """In separate processes, since a crowd of streams leaves TensorZero's later requests dearer."""
    chosen = set(PARTS) & set(bench.parts)
    if chosen & _FRESH:
        _measure_fresh(bench)
    if chosen - _FRESH:
        _measure_warm(bench)


def _measure_fresh(bench: Bench) -> None:
    for kinds in bench.rounds("Start and memory", list(bench.subjects)):
        for kind in (each for each in kinds if each in bench.subjects):
            with (
                mock_provider() as provider,
                _dropped_if_it_fails(bench, kind),
                kind(provider.port).running() as subject,
            ):
                if "start" in bench.parts:
                    bench.record(subject, start_s=subject.server.start_seconds)
                if "memory" in bench.parts:
                    bench.record(subject, idle_mb=subject.server.megabytes())
                    bench.record(subject, streams_mb=finish(_streams_mb(subject, provider, bench.plan)))
                subject.check_books()


def _measure_warm(bench: Bench) -> None:
    with mock_provider() as provider, ExitStack() as stack:
        subjects = [kind(provider.port) for kind in bench.subjects]

        def in_turn(turns: list[Subject], load: _Load, plan: Plan, measure: str | None = None) -> None:
            for subject in (each for each in turns if type(each) in bench.subjects):
                with _dropped_if_it_fails(bench, type(subject)):
                    figure = finish(load(subject, subject.adapt(plan)))
                    if measure:
                        bench.record(subject, **{measure: figure})

        for subject in subjects:
            with _dropped_if_it_fails(bench, type(subject)):
                stack.enter_context(subject.running())
        for part, (measure, load) in _loads(provider).items():
            if part in bench.parts:
                in_turn(subjects, load, replace(bench.plan, seconds=_WARM_UP * bench.plan.seconds))
                for turns in bench.rounds(f"Chat, {part}", subjects):
                    in_turn(turns, load, bench.plan, measure)
        for subject in subjects:
            with blaming(subject):
                subject.check_books()


def _loads(provider: Endpoint) -> dict[str, tuple[str, _Load]]:
    """Each part's measure and load. Large requests are last, so that the heap they leave slows no other."""

    def requests(question: questions.Question) -> _Load:
        return lambda it, plan: loads.request_cpu_us(it.server, it.endpoint, plan, question)

    async def chunks(it: Subject, plan: Plan) -> float:
        # Its first stream may hold it up for longer than the timed ones last.
        await loads.send(1, it.endpoint, plan, questions.paced(2))
        return await loads.chunk_cpu_us(it.server, it.endpoint, plan, questions.paced(plan.chunks))

    return {
        "small": ("small_us", requests(questions.SMALL)),
        "chunk": ("chunk_us", chunks),
        "latency": ("added_ms", lambda it, plan: loads.added_ms(it.endpoint, provider, plan)),
        "large": ("large_us", requests(questions.LARGE)),
    }


async def _streams_mb(subject: Subject, provider: Endpoint, plan: Plan) -> float:
    async with loads.holding(plan.open_streams, subject.endpoint, provider):
        return subject.server.megabytes()


@contextmanager
def _dropped_if_it_fails(bench: Bench, kind: type[Subject]) -> Iterator[None]:
    """Another proxy's failure is reported. Ours ends the part."""
    try:
        with blaming(kind):
            yield
    except BenchError as error:
        if kind in bench.gateways:
            raise
        bench.drop(kind, error)
