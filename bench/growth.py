"""What ten times as much of something does to the CPU time of a request.

Twin gateways, one with each amount, are loaded at once on the same core, so that noise falls on both alike.
"""

import asyncio
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

import msgspec

from bench import BenchError, audit, loads, questions
from bench.client import Endpoint, Request
from bench.plan import Plan
from bench.questions import Run
from bench.rounds import Bench, blaming, finish, mock_provider
from bench.subjects.wispgate import OPERATOR, Extras, WispgateOnSqlite
from bench.tool_rounds import with_tools
from wispgate.store import open_store

_A_ROUND = Run("write", 1)
_WAITS_A_KEY = 100


@dataclass(frozen=True)
class _Dimension:
    size: int
    """The smaller twin's."""
    question: Callable[[int], Request] = lambda size: questions.SMALL
    extras: Callable[[int], Extras] = lambda size: Extras()
    fill: Callable[[WispgateOnSqlite, Plan, int], Awaitable[None]] | None = None


@dataclass(frozen=True)
class _Collecting:
    """A request whose replies are kept."""

    body: bytes
    sign_of_success: bytes
    replies: list[bytes] = field(default_factory=list)
    stream = False

    def check(self, status: int, reply: bytes) -> None:
        if status != 200 or self.sign_of_success not in reply:
            raise BenchError(f"a wrong answer, with status {status}, ending in {reply[-300:]!r}")
        self.replies.append(reply)


async def _mint(gateway: WispgateOnSqlite, plan: Plan, count: int, fields: object) -> list[str]:
    minting = _Collecting(msgspec.json.encode(fields), b'"sk-')
    await loads.send(count, Endpoint(gateway.endpoint.port, OPERATOR, "/key/generate"), plan, minting)
    return [msgspec.json.decode(reply)["key"] for reply in minting.replies]


async def _add_keys(gateway: WispgateOnSqlite, plan: Plan, count: int) -> None:
    """On both twins, requests go round equally many of them."""
    keys = await _mint(gateway, plan, count, gateway.key_fields)
    in_use = keys[:: count // _size("keys", plan)]
    gateway.endpoint = Endpoint(gateway.endpoint.port, keys=itertools.cycle(in_use))


async def _add_records(gateway: WispgateOnSqlite, plan: Plan, count: int) -> None:
    """Straight to the store, as another replica would. The gateway then seals, indexes and counts them."""
    store = await open_store(gateway.store_url, gateway.directory / ".wispgate")
    try:
        await audit.write(store, gateway.directory, count)
    finally:
        await store.close()
    if not gateway.as_operator("GET", "/admin/audit", params={"after": count - 1, "limit": 1})["data"]:
        raise BenchError(f"the gateway doesn't have the {count:,} records that were stored")


async def _leave_waiting(gateway: WispgateOnSqlite, plan: Plan, count: int) -> None:
    """For an approval, which a write needs under the default policy."""
    # Keys without a user, whose repeated requests aren't taken for retries.
    keys = await _mint(gateway, plan, count // _WAITS_A_KEY + 1, {"tools": ["write"]})
    asking = _Collecting(_A_ROUND.body, b"waiting for your confirmation")
    await loads.send(count, Endpoint(gateway.endpoint.port, keys=itertools.cycle(keys)), plan, asking)


def _for_waiting_runs(size: int) -> Extras:
    """The key that is measured has no tools, so its requests are relayed."""
    return replace(with_tools(approvals={"hold": 0}), key_fields={})


DIMENSIONS = {
    "history": _Dimension(100_000, questions.with_history),
    "run_history": _Dimension(
        100_000,
        lambda size: Run("write", 1, history=size),
        lambda size: with_tools(limits={"user_bytes_per_day": "100GiB"}),
    ),
    "tools": _Dimension(40, lambda size: _A_ROUND, with_tools),
    "keys": _Dimension(1000, fill=_add_keys),
    "records": _Dimension(20_000, lambda size: _A_ROUND, lambda size: with_tools(), _add_records),
    "waiting": _Dimension(1000, extras=_for_waiting_runs, fill=_leave_waiting),
}
PARTS = tuple(name.replace("_", "-") for name in DIMENSIONS)


def measure(part: str, bench: Bench) -> None:
    for kind in bench.gateways:
        with mock_provider() as provider, blaming(kind):
            _compare(bench, part.replace("-", "_"), kind, provider)


def _compare(bench: Bench, name: str, kind: type[WispgateOnSqlite], provider: Endpoint) -> None:
    dimension, plan = DIMENSIONS[name], bench.plan
    sizes = (_size(name, plan), 10 * _size(name, plan))
    few, many = (kind(provider.port, dimension.extras(size)) for size in sizes)
    asked = {few: dimension.question(sizes[0]), many: dimension.question(sizes[1])}
    with few.running(), many.running():
        for twin, size in zip(asked, sizes, strict=True):
            if dimension.fill:
                finish(dimension.fill(twin, plan, size))
                finish(_caught_up(twin, plan))
            # One request first, or every connection would store the whole history at once.
            finish(loads.send(1, twin.endpoint, plan, asked[twin]))
        finish(_cpu_us(asked, plan))  # to warm up
        for twins in bench.rounds(f"Growth in {name}, {kind.name}", [few, many]):
            cost = finish(_cpu_us({twin: asked[twin] for twin in twins}, plan))
            bench.record(kind, **{f"{name}_us": cost[few], f"{name}_x": cost[many] / cost[few]})
            if name == "waiting":
                bench.record(kind, waiting_mb=many.server.megabytes() - few.server.megabytes())
        for twin in asked:
            if isinstance(asked[twin], Run):
                twin.check_tool_calls(twin.endpoint.requests)


def _size(name: str, plan: Plan) -> int:
    return DIMENSIONS[name].size // plan.shrink


async def _cpu_us(asked: dict[WispgateOnSqlite, Request], plan: Plan) -> dict[WispgateOnSqlite, float]:
    costs = (loads.request_cpu_us(it.server, it.endpoint, plan, question) for it, question in asked.items())
    return dict(zip(asked, await asyncio.gather(*costs), strict=True))


async def _caught_up(gateway: WispgateOnSqlite, plan: Plan) -> None:
    """Until it is all but idle."""
    while True:
        before = gateway.server.cpu_seconds()
        await asyncio.sleep(plan.settle)
        if gateway.server.cpu_seconds() - before < plan.settle / 20:
            return
