"""What a warm MCP call costs through a gateway, beyond the same call made straight to the server."""

import time
from contextlib import AsyncExitStack, ExitStack
from dataclasses import dataclass
from statistics import median

import msgspec

from bench import BenchError
from bench.answers import MODEL
from bench.client import Endpoint
from bench.rounds import Bench, blaming, finish, mock
from bench.server import http_probe
from bench.subjects.wispgate import Extras
from bench.tool_rounds import UNATTENDED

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
    figures, direct = {}, []
    for tier in TIERS:
        straight, gated = await _latencies({tier: Endpoint(server_port), f"bench__{tier}": gateway}, calls)
        direct += straight
        figures[f"mcp_{tier}_ms"] = (median(gated) - median(straight)) * 1e3
    gate = await _a_models_write(gateway, calls // _CALLS_A_TURN) - median(direct)
    return {"mcp_direct_ms": median(direct) * 1e3, "mcp_gate_ms": gate * 1e3, **figures}


def _executed(calls: int) -> int:
    return len(TIERS) * calls + (_FEW + _MANY) * (calls // _CALLS_A_TURN)


async def _a_models_write(gateway: Endpoint, turns: int) -> float:
    """What one more takes. Writes run one after another, and the model calls cancel out."""
    latencies: dict[int, list[float]] = {_FEW: [], _MANY: []}
    async with gateway.connect(1) as [client]:
        for number in range(turns):
            for count, taken in latencies.items():
                began = time.perf_counter()
                await client.ask(Turn(" ".join(f"{number}.{each}" for each in range(count))))
                taken.append(time.perf_counter() - began)
    return (median(latencies[_MANY]) - median(latencies[_FEW])) / (_MANY - _FEW)


async def _latencies(ways: dict[str, Endpoint], count: int) -> list[list[float]]:
    """Call by call in turn, so that a noisy moment falls on each way alike."""
    latencies: dict[str, list[float]] = {tool: [] for tool in ways}
    async with AsyncExitStack() as stack:
        clients = {}
        for tool, way in ways.items():
            endpoint = Endpoint(way.port, way.headers | _headers(tool), "/mcp")
            [clients[tool]] = await stack.enter_async_context(endpoint.connect(1))
        for number in range(count):
            for tool, client in clients.items():
                began = time.perf_counter()
                await client.ask(ToolCall(tool, f"Call {number}"))
                latencies[tool].append(time.perf_counter() - began)
    return list(latencies.values())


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
