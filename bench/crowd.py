"""Whether a stream takes any more memory among ten times as many."""

from contextlib import AsyncExitStack

from bench import loads, machine
from bench.client import Endpoint
from bench.rounds import Bench, blaming, finish, mock_provider
from bench.subjects import Subject

_SPARE_FILES = 200


def measure(bench: Bench) -> None:
    few = bench.plan.open_streams
    many = min(10 * few, (machine.allow_many_sockets() - _SPARE_FILES) // 2)
    if many < 10 * few:
        bench.notes.append(f"`ulimit -Hn` allowed a crowd of {many:,} streams, not {10 * few:,}.")
    for kinds in bench.rounds("A crowd of streams", bench.gateways):
        for kind in kinds:
            with mock_provider() as provider, blaming(kind), kind(provider.port).running() as gateway:
                bench.record(gateway, **finish(_fill(gateway, provider, few, many)))
                gateway.check_books()


async def _fill(gateway: Subject, provider: Endpoint, few: int, many: int) -> dict[str, float]:
    """They arrive `few` at a time, so that the bursts are alike too."""
    async with loads.holding(1, gateway.endpoint, provider):
        idle = gateway.server.megabytes()  # with what the first request loads
    async with AsyncExitStack() as stack:
        megabytes = []
        for held in range(0, many, few):
            await stack.enter_async_context(loads.holding(min(few, many - held), gateway.endpoint, provider))
            megabytes.append(gateway.server.megabytes())
    among_few, among_many = (megabytes[0] - idle) / few * 1e3, (megabytes[-1] - idle) / many * 1e3
    return {
        "crowd_mb": megabytes[-1],
        "stream_kb": among_few,
        "crowd_stream_kb": among_many,
        "crowd_x": among_many / among_few,
    }
