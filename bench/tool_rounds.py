"""The gateway's CPU time for one more round of a run: a model call, the gate, the journal and the audit."""

from contextlib import ExitStack
from typing import Any

from bench import loads
from bench.plan import Plan
from bench.questions import Run
from bench.rounds import Bench, blaming, finish, mock_provider
from bench.subjects import Subject
from bench.subjects.wispgate import Extras

UNATTENDED = {"policies/unattended.yaml": "tiers: {write: allow}\n"}

_FEW, _MANY = 1, 6
_TIERS = ("read", "write")
_ECHO = 'async def echo(args, context):\n    return args["text"]\n'
_SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def with_tools(count: int = len(_TIERS), **settings: Any) -> Extras:
    """Tools that say their argument back, at no cost of their own. Two are named for their tiers."""
    tiers = {tier: tier for tier in _TIERS} | {f"spare_{n}": "read" for n in range(count - len(_TIERS))}
    tools = {
        name: {"tier": tier, "python": "echo:echo", "parameters": _SCHEMA, "description": f"Does {name}."}
        for name, tier in tiers.items()
    }
    return Extras(
        settings={"policies": "policies", "tools": tools, **settings},
        key_fields={"tools": ["*"], "policy": "unattended"},
        files=UNATTENDED | {"echo.py": _ECHO},
    )


def measure(bench: Bench) -> None:
    with mock_provider() as provider, ExitStack() as stack:
        gateways = [kind(provider.port, with_tools()) for kind in bench.gateways]
        runs = {gateway: _Runs(gateway, bench.plan) for gateway in gateways}
        for gateway in gateways:
            with blaming(gateway):
                stack.enter_context(gateway.running())
                runs[gateway].cpu_us("write", _MANY)  # to warm up
        for turns in bench.rounds("Tool rounds", gateways):
            for gateway in turns:
                with blaming(gateway):
                    bench.record(gateway, **runs[gateway].figures())
        for gateway in gateways:
            with blaming(gateway):
                gateway.check_tool_calls(runs[gateway].tool_calls)


class _Runs:
    def __init__(self, gateway: Subject, plan: Plan) -> None:
        self._gateway, self._plan = gateway, plan
        self.tool_calls = 0

    def figures(self) -> dict[str, float]:
        """From two lengths of run, so that what a run costs to begin and end cancels out."""
        figures = {}
        for tier in _TIERS:
            few, many = (self.cpu_us(tier, rounds) for rounds in (_FEW, _MANY))
            figures |= {f"{tier}_run_us": few, f"{tier}_round_us": (many - few) / (_MANY - _FEW)}
        return figures

    def cpu_us(self, tool: str, rounds: int) -> float:
        server, endpoint = self._gateway.server, self._gateway.endpoint
        before = endpoint.requests
        cost = finish(loads.request_cpu_us(server, endpoint, self._plan, Run(tool, rounds)))
        self.tool_calls += rounds * (endpoint.requests - before)
        return cost
