"""What a process still completes when it is asked for three times what it can serve."""

import asyncio
import time
from dataclasses import dataclass, field
from statistics import quantiles

from bench import BenchError, loads
from bench.client import Endpoint, Request
from bench.plan import Plan
from bench.questions import Run
from bench.rounds import Bench, blaming, finish, mock_provider
from bench.subjects.wispgate import WispgateOnSqlite
from bench.tool_rounds import with_tools

_FACTOR = 3
_HEALTH_CHECKS = 50


class _RefusedError(Exception):
    pass


@dataclass
class _MayBeRefused:
    question: Request
    stream = False

    @property
    def body(self) -> bytes:
        return self.question.body

    def check(self, status: int, reply: bytes) -> None:
        if status == 503 and b'"overloaded"' in reply:
            raise _RefusedError
        self.question.check(status, reply)


@dataclass
class _Outcomes:
    """When each request ended, and the seconds that it took."""

    served: list[tuple[float, float]] = field(default_factory=list)
    refused: list[tuple[float, float]] = field(default_factory=list)


def measure(bench: Bench) -> None:
    for kinds in bench.rounds("Overload", bench.gateways):
        for kind in kinds:
            with (
                mock_provider() as provider,
                blaming(kind),
                kind(provider.port, with_tools()).running() as it,
            ):
                bench.record(it, **_figures(it, bench.plan))


def _figures(gateway: WispgateOnSqlite, plan: Plan) -> dict[str, float]:
    endpoint, run = gateway.endpoint, Run("write", 1)
    finish(loads.send(plan.connections, endpoint, plan, run))  # to warm up
    before = finish(loads.requests_a_second(endpoint, plan, run))
    began = time.monotonic()
    outcomes, health = finish(_flood(endpoint, plan, _MayBeRefused(run), _FACTOR * before))
    # The machine's speed drifts, so the rate is taken on both sides of the flood.
    capacity = (before + finish(loads.requests_a_second(endpoint, plan, run))) / 2
    gateway.check_tool_calls(endpoint.requests - len(outcomes.refused))
    # Not from the start: until the first runs end, work is being done but none is completed.
    start, end = began + plan.flood_seconds / 5, began + plan.flood_seconds
    rate = sum(start <= ended <= end for ended, _ in outcomes.served) / (end - start)
    return {
        "overload_rate": capacity,
        "overload_lost_x": 1 - rate / capacity,
        "overload_served_ms": _p95_ms([took for _, took in outcomes.served]),
        "overload_refused_ms": _p95_ms([took for _, took in outcomes.refused]),
        "overload_health_ms": _p95_ms(health),
    }


async def _flood(
    endpoint: Endpoint, plan: Plan, question: Request, rate: float
) -> tuple[_Outcomes, list[float]]:
    """Sends at a fixed rate, whatever comes back, each request on a new connection."""
    outcomes, began = _Outcomes(), time.monotonic()

    async def ask(due: float) -> None:
        async with endpoint.connect(1) as [client]:
            try:
                await client.ask(question)
                ended = outcomes.served
            except _RefusedError:
                ended = outcomes.refused
        ended.append((time.monotonic(), time.monotonic() - due))

    async with asyncio.TaskGroup() as group:
        health = group.create_task(_check_health(endpoint.port, plan.flood_seconds))
        for number in range(int(rate * plan.flood_seconds)):
            due = began + number / rate
            await asyncio.sleep(due - time.monotonic())
            group.create_task(ask(due))
    return outcomes, health.result()


async def _check_health(port: int, seconds: float) -> list[float]:
    """The latency of each check."""
    latencies = []
    for _ in range(_HEALTH_CHECKS):
        began = time.monotonic()
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET /health/readiness HTTP/1.1\r\nhost: bench\r\n\r\n")
        status = await reader.readline()
        writer.close()
        if b" 200 " not in status:
            raise BenchError(f"a health check got {status!r}")
        latencies.append(time.monotonic() - began)
        await asyncio.sleep(seconds / _HEALTH_CHECKS - latencies[-1])
    return latencies


def _p95_ms(seconds: list[float]) -> float:
    return quantiles(seconds, n=20)[-1] * 1e3 if len(seconds) > 1 else sum(seconds) * 1e3
