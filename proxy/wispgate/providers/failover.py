"""The order in which to try a call's deployments, and what this process has seen of their failures."""

import random
import time
from collections import OrderedDict
from functools import partial

from msgspec import Struct

from wispgate.core.errors import Problem
from wispgate.core.messages import Answerer
from wispgate.providers.routes import Route

# A wildcard has as many names as clients make up.
_MOST_TRACKED = 10_000
LONGEST_WAIT = 10
"""Before a retry. A provider that asks for longer isn't tried again in that call."""


class Step(Struct, frozen=True, gc=False):
    route: Route
    wait: float = 0


class _Streak(Struct, frozen=True, gc=False):
    fails: int = 0
    cools_until: float = 0


class Failover:
    def __init__(self) -> None:
        self._streaks: OrderedDict[tuple[str, int], _Streak] = OrderedDict()

    def steps(self, pools: list[list[Route]], prefers: Answerer | None = None) -> list[Step]:
        """A name whose deployments are all cooling down comes after its fallbacks, and is still tried."""
        steps: list[Step] = []
        for pool in (
            sorted(pools, key=lambda pool: all(map(self._is_cooling, pool))) if self._streaks else pools
        ):
            drawn = sorted(pool, key=partial(self._rank, prefers)) if len(pool) > 1 else pool
            steps += map(Step, drawn)
            for retry in range((routing := pool[0].model.routing).retries):
                wait = min(routing.backoff * 2 ** min(retry, 20), LONGEST_WAIT) * random.uniform(1, 1.25)
                steps += [Step(drawn[0], wait), *map(Step, drawn[1:])]
        return steps

    def succeeded(self, route: Route) -> None:
        if self._streaks:
            self._streaks.pop(route.key, None)

    def failed(self, route: Route) -> None:
        if route.model.auth:
            return  # One user's key says nothing of another's.
        routing, key = route.model.routing, route.key
        fails = self._streaks.pop(key, _Streak()).fails + 1
        self._streaks[key] = _Streak(
            fails, time.monotonic() + routing.cooldown if fails > routing.allowed_fails else 0
        )
        if len(self._streaks) > _MOST_TRACKED:
            self._streaks.popitem(last=False)

    def _is_cooling(self, route: Route) -> bool:
        return time.monotonic() < self._streaks.get(route.key, _Streak()).cools_until

    def _rank(self, prefers: Answerer | None, route: Route) -> tuple[bool, bool, float]:
        """The first of several exponential clocks to ring is drawn in proportion to its rate."""
        weight = route.model.weight
        is_other = not (prefers and route.key == (prefers.model, prefers.deployment))
        return self._is_cooling(route), is_other, random.expovariate(weight) if weight else float("inf")


def is_outage(problem: Problem) -> bool:
    """Whether another try might go better. Any other failure is about the request."""
    is_providers = problem.source == "provider" and problem.code != "provider_event_too_large"
    return is_providers and (problem.status == 429 or problem.status >= 500)


def wait_asked_by(problem: Problem) -> float:
    asked = problem.headers.get("retry-after", "")
    return float(asked) if asked.replace(".", "", 1).isdecimal() else 0
