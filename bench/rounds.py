"""What the parts of a run share: its subjects, its rounds and the figures so far."""

import asyncio
import sys
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import TypeVar

import psutil
import uvloop

from bench import BenchError, machine
from bench.client import Endpoint
from bench.plan import Plan
from bench.server import free_port, http_probe, serve
from bench.subjects import Subject
from bench.subjects.wispgate import WispgateOnSqlite

T = TypeVar("T")

_LOAD_SECONDS = 300


@dataclass
class Bench:
    plan: Plan
    subjects: list[type[Subject]]
    parts: list[str]
    figures: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """By measure, subject and round."""
    missing: dict[str, str] = field(default_factory=dict)
    """Why each subject that was dropped was."""
    notes: list[str] = field(default_factory=list)

    @property
    def gateways(self) -> list[type[WispgateOnSqlite]]:
        return [kind for kind in self.subjects if issubclass(kind, WispgateOnSqlite)]

    def rounds(self, title: str, turns: Sequence[T]) -> Iterator[list[T]]:
        """Each round takes the turns in another order, so that a noisy moment falls on all alike."""
        for number in range(self.plan.rounds if turns else 0):
            print(f"{title}: round {number + 1} of {self.plan.rounds}", file=sys.stderr)
            first = number % len(turns)
            yield [*turns[first:], *turns[:first]]

    def record(self, subject: Subject | type[Subject], **figures: float) -> None:
        for measure, figure in figures.items():
            self.figures.setdefault(measure, {}).setdefault(subject.name, []).append(figure)

    def median(self, measure: str, name: str) -> float | None:
        figures = self.figures.get(measure, {}).get(name)
        return median(figures) if figures else None

    def drop(self, kind: type[Subject], reason: BenchError) -> None:
        """With its figures, since a median of fewer rounds would pass for one of all."""
        self.subjects.remove(kind)
        self.missing[kind.name] = str(reason).removeprefix(f"{kind.name}: ")
        for figures in self.figures.values():
            figures.pop(kind.name, None)

    @contextmanager
    def whole_or_not_at_all(self) -> Iterator[None]:
        """Takes back the figures of a part that fails or is interrupted, since its books went unchecked."""
        earlier = set(self.figures)
        try:
            yield
        except BaseException:
            self.figures = {name: each for name, each in self.figures.items() if name in earlier}
            raise


def finish(load: Awaitable[T]) -> T:
    return uvloop.run(asyncio.wait_for(load, _LOAD_SECONDS))


@contextmanager
def blaming(subject: Subject | type[Subject]) -> Iterator[None]:
    try:
        yield
    except* TimeoutError:
        raise BenchError(f"{subject.name}: a load didn't finish in {_LOAD_SECONDS} s") from None
    except* (BenchError, OSError, psutil.Error) as errors:
        first: BaseException = errors
        while isinstance(first, BaseExceptionGroup):
            first = first.exceptions[0]
        raise BenchError(f"{subject.name}: {first}") from None


def mock_provider() -> AbstractContextManager[Endpoint]:
    return mock("bench.provider", http_probe("/"))


@contextmanager
def mock(module: str, probe: tuple[bytes, bytes]) -> Iterator[Endpoint]:
    port = free_port()
    command = [sys.executable, "-m", module, str(port)]
    with TemporaryDirectory(prefix="wispgate-bench-") as directory:
        log = Path(directory, "mock.log")
        with serve(command, port=port, probe=probe, log=log, core=machine.LOAD_CORE):
            yield Endpoint(port)
