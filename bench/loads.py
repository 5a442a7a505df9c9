"""The loads, each of which gives one figure."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from statistics import median

from bench import BenchError, questions
from bench.client import Client, Endpoint, Request
from bench.plan import Plan
from bench.server import Server


async def request_cpu_us(server: Server, endpoint: Endpoint, plan: Plan, question: Request) -> float:
    async with endpoint.connect(plan.connections) as clients:
        before = server.cpu_seconds()
        latencies = await _keep_asking(clients, question, plan.seconds, plan.most_requests)
        await asyncio.sleep(plan.settle)
        return (server.cpu_seconds() - before) / len(latencies) * 1e6


async def requests_a_second(endpoint: Endpoint, plan: Plan, question: Request) -> float:
    async with endpoint.connect(plan.connections) as clients:
        began = time.perf_counter()
        latencies = await _keep_asking(clients, question, 2 * plan.seconds, plan.most_requests)
        return len(latencies) / (time.perf_counter() - began)


async def chunk_cpu_us(server: Server, endpoint: Endpoint, plan: Plan, question: Request) -> float:
    """Taken while every stream is under way, so that their beginnings and ends aren't counted."""
    async with endpoint.connect(plan.paced_streams) as clients, asyncio.TaskGroup() as group:
        streams = [group.create_task(client.ask(question)) for client in clients]
        await _all_began(clients)
        cpu, events = server.cpu_seconds(), endpoint.events
        await asyncio.wait(streams, return_when=asyncio.FIRST_COMPLETED)
        if endpoint.events == events:
            raise BenchError("a stream ended before all had begun, so no chunk could be timed")
        return (server.cpu_seconds() - cpu) / (endpoint.events - events) * 1e6


async def added_ms(endpoint: Endpoint, provider: Endpoint, plan: Plan) -> float:
    """On one connection: with more, this would measure the queue."""

    async def latency(to: Endpoint) -> float:
        async with to.connect(1) as clients:
            return median(await _keep_asking(clients, questions.SMALL, plan.seconds / 4, plan.most_requests))

    return (await latency(endpoint) - await latency(provider)) * 1e3


@asynccontextmanager
async def holding(count: int, endpoint: Endpoint, provider: Endpoint) -> AsyncIterator[None]:
    """Streams that stay open after their first chunk. Leaving ends all that the provider holds."""
    async with endpoint.connect(count) as clients, asyncio.TaskGroup() as streams:
        for client in clients:
            streams.create_task(client.ask(questions.HELD))
        await _all_began(clients)
        yield
        async with provider.connect(1) as [client]:
            await client.ask(questions.RELEASING)


async def send(count: int, endpoint: Endpoint, plan: Plan, question: Request) -> None:
    """Exactly so many, unmeasured."""
    left = iter(range(count))

    async def keep_asking(client: Client) -> None:
        for _ in left:
            await client.ask(question)

    async with endpoint.connect(plan.connections) as clients, asyncio.TaskGroup() as group:
        for client in clients:
            group.create_task(keep_asking(client))


async def _keep_asking(clients: list[Client], question: Request, seconds: float, most: int) -> list[float]:
    """The latency of each request."""
    latencies: list[float] = []
    deadline = time.perf_counter() + seconds

    async def keep_asking(client: Client) -> None:
        while True:
            began = time.perf_counter()
            await client.ask(question)
            latencies.append(time.perf_counter() - began)
            if len(latencies) >= most or time.perf_counter() > deadline:
                return

    async with asyncio.TaskGroup() as group:
        for client in clients:
            group.create_task(keep_asking(client))
    return latencies


async def _all_began(clients: list[Client]) -> None:
    for client in clients:
        await client.began.wait()
