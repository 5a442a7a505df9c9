"""What a warm MCP call costs through a gateway, beyond the same call made straight to the server."""

import time
from collections.abc import Callable
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from statistics import median

import msgspec

from bench import BenchError
from bench.answers import MODEL
from bench.client import Endpoint, Request
from bench.rounds import Bench, blaming, finish, mock
from bench.server import http_probe
from bench.subjects.wispgate import Extras
from bench.tool_rounds import UNATTENDED

Way = tuple[Endpoint, Callable[[int], Request]]
"""Where to ask, and what to ask the nth time."""

TIERS = ("read", "write")
"""Each is also the name of a tool. A write's start is synced to disk before it is sent."""

_FEW, _MANY = 1, 11
_CALLS_A_TURN = 4
"""For so many calls at /mcp, there is one turn of each length."""

_REVISION = "2026-07-28"
_META = {
    "io.modelcontextprotocol/protocolVersion": _REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
}


@dataclass(frozen=True)
class ToolCall:
    tool: str
    text: str
    stream = False

    @property
    def body(self) -> bytes:
        params = {"name": self.tool, "arguments": {"text": self.text}, "_meta": _META}
        return msgspec.json.encode({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})

    def check(self, status: int, reply: bytes) -> None:
        try:
            result = msgspec.json.decode(reply.rpartition(b"data:")[2])["result"]
            right = status == 200 and not result.get("isError") and result["content"][0]["text"] == self.text
        except (msgspec.DecodeError, LookupError):
            right = False
        if not right:
            raise BenchError(f"a wrong result, with status {status}, ending in {reply[-300:]!r}")


@dataclass(frozen=True)
class Turn:
    """A chat request in which the model makes one write for each word."""

    words: str
    stream = False

    @property
    def body(self) -> bytes:
        return msgspec.json.encode({"model": MODEL, "messages": [{"role": "user", "content": self.words}]})

    def check(self, status: int, reply: bytes) -> None:
        if status != 200 or f'"content":"{self.words}"'.encode() not in reply:
            raise BenchError(f"a wrong answer, with status {status}, ending in {reply[-300:]!r}")


def measure(bench: Bench) -> None:
    """The gateways live through all the rounds, since starting and warming them would take longer."""
    with mock("bench.mcp_server", http_probe("/", 404)) as server, ExitStack() as stack:
        gateways = [kind(server.port, _brokering(server.port)) for kind in bench.gateways]
        calls, warm_up = bench.plan.tool_calls, max(bench.plan.tool_calls // 5, _CALLS_A_TURN)
        for gateway in gateways:
            with blaming(gateway):
                stack.enter_context(gateway.running())
                finish(_measure(gateway.endpoint, server.port, warm_up))
        for turns in bench.rounds("MCP calls", gateways):
            for gateway in turns:
                with blaming(gateway):
                    bench.record(gateway, **finish(_measure(gateway.endpoint, server.port, calls)))
        for gateway in gateways:
            with blaming(gateway):
                gateway.check_tool_calls(_executed(warm_up) + bench.plan.rounds * _executed(calls))


async def _measure(gateway: Endpoint, server_port: int, calls: int) -> dict[str, float]:
    figures, server = {}, Endpoint(server_port)
    for tier in TIERS:
        straight, gated = await _medians(calls, _calling(server, tier), _calling(gateway, f"bench__{tier}"))
        figures[f"mcp_{tier}_ms"] = (gated - straight) * 1e3
    direct, few, many = await _medians(
        calls // _CALLS_A_TURN, _calling(server, "write"), _chatting(gateway, _FEW), _chatting(gateway, _MANY)
    )
    # Writes run one after another, and the model calls cancel out.
    one_more = (many - few) / (_MANY - _FEW)
    return {"mcp_direct_ms": direct * 1e3, "mcp_gate_ms": (one_more - direct) * 1e3, **figures}


def _executed(calls: int) -> int:
    return len(TIERS) * calls + (_FEW + _MANY) * (calls // _CALLS_A_TURN)


async def _medians(count: int, *ways: Way) -> list[float]:
    """Of each way's latency. They take turns, so that a noisy moment falls on each alike."""
    latencies: list[list[float]] = [[] for _ in ways]
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(endpoint.connect(1)) for endpoint, _ in ways]
        for number in range(count):
            for [client], (_, request), taken in zip(clients, ways, latencies, strict=True):
                began = time.perf_counter()
                await client.ask(request(number))
                taken.append(time.perf_counter() - began)
    return list(map(median, latencies))


def _calling(at: Endpoint, tool: str) -> Way:
    return Endpoint(at.port, at.headers | _headers(tool), "/mcp"), lambda n: ToolCall(tool, f"Call {n}")


def _chatting(gateway: Endpoint, writes: int) -> Way:
    return gateway, lambda n: Turn(" ".join(f"{n}.{each}" for each in range(writes)))


def _headers(tool: str) -> dict[str, str]:
    return {
        "accept": "application/json, text/event-stream",
        "mcp-protocol-version": _REVISION,
        "mcp-method": "tools/call",
        "mcp-name": tool,
    }


def _brokering(port: int) -> Extras:
    server = {
        "url": f"http://127.0.0.1:{port}/mcp",
        "tiers": {tier: tier for tier in TIERS},
        "labels": {"*": []},
    }
    return Extras(
        settings={"policies": "policies", "mcp_servers": {"bench": server}},
        key_fields={"tools": ["bench__*"], "policy": "unattended"},
        files=UNATTENDED,
    )
