"""Finds the deployments that a request's `model` names, and orders them for load balancing and failover."""

import random
import time
from collections import OrderedDict
from collections.abc import Collection, Mapping
from functools import lru_cache, partial

from msgspec import Struct
from msgspec.structs import replace

from wispgate.config import ModelConfig
from wispgate.config.schema.models import entry_for
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, Problem
from wispgate.core.messages import ServedBy

# A wildcard has as many names as clients make up.
_MAX_TRACKED = 10_000
MAX_RETRY_WAIT = 10
"""Seconds. A provider that asks for a longer wait isn't tried again in that call."""


class Deployment(Struct, frozen=True, gc=False):
    """One configured model at one provider, under the name that led to it."""

    name: str
    entry: str
    """The config's own name for it, which for a wildcard is the pattern."""
    index: int
    """Its position in that entry's pool."""
    model: ModelConfig

    @property
    def key(self) -> tuple[str, int]:
        return self.name, self.index


class ModelRouter:
    """Resolves model names, wildcards and fallbacks to pools of deployments."""

    def __init__(self, models: Mapping[str, ModelConfig], agents: Collection[str] = ()) -> None:
        self._models = models
        self._agents = agents
        self._pool = lru_cache(1024)(self._build_pool)
        self._named = {name: self._pool(name, name) for name in models if "*" not in name}
        self._wildcards = [name for name in models if "*" in name]

    def names(self, caller: Caller) -> list[str]:
        return [name for name in (*self._named, *self._agents) if caller.grant.has_model(name)]

    def find(self, caller: Caller, name: str) -> list[list[Deployment]]:
        """Return the name's pool, then the pool of each fallback, which needs no grant."""
        pool = self._match(name)
        # An agent's model comes with the agent.
        if pool and (caller.agent or caller.grant.has_model(name)):
            return [pool, *filter(None, map(self._match, pool[0].model.fallbacks))]
        hint = f"It may use: {', '.join(self.names(caller)[:20]) or 'none by name'}."
        if pool:
            message = f"This credential was not granted the model {name!r}. {hint}"
            raise GatewayError(403, "model_not_granted", message, param="model")
        message = f"There is no model {name!r} for this credential. {hint}"
        raise GatewayError(404, "model_not_found", message, param="model")

    def _match(self, name: str) -> list[Deployment] | None:
        if pool := self._named.get(name):
            return pool
        pattern = entry_for(name, self._wildcards)
        return self._pool(name, pattern) if pattern else None

    def _build_pool(self, name: str, entry: str) -> list[Deployment]:
        models = self._models[entry].pool
        if "*" in entry:
            prefix, _, suffix = entry.partition("*")
            middle = name[len(prefix) : len(name) - len(suffix)]
            models = [replace(model, model=model.model.replace("*", middle)) for model in models]
        return [
            Deployment(name, entry, index, replace(model, profile=model.effective_profile))
            for index, model in enumerate(models)
        ]


class FailoverStep(Struct, frozen=True, gc=False):
    deployment: Deployment
    wait: float = 0
    """Seconds of backoff before it is tried."""


class _FailureStreak(Struct, frozen=True, gc=False):
    failures: int = 0
    cools_until: float = 0


class Failover:
    """Orders a call's deployments, and cools down those that this process has seen fail repeatedly."""

    def __init__(self) -> None:
        self._streaks: OrderedDict[tuple[str, int], _FailureStreak] = OrderedDict()

    def plan(self, pools: list[list[Deployment]], preferred: ServedBy | None = None) -> list[FailoverStep]:
        """List every try of a call, retries included. A pool that is all cooling down is tried last."""
        if self._streaks:
            pools = sorted(pools, key=lambda pool: all(map(self._is_cooling, pool)))
        steps: list[FailoverStep] = []
        for pool in pools:
            ordered = sorted(pool, key=partial(self._rank, preferred)) if len(pool) > 1 else pool
            steps += map(FailoverStep, ordered)
            routing = pool[0].model.routing
            for retry in range(routing.retries):
                wait = min(routing.backoff * 2 ** min(retry, 20), MAX_RETRY_WAIT) * random.uniform(1, 1.25)
                steps += [FailoverStep(ordered[0], wait), *map(FailoverStep, ordered[1:])]
        return steps

    def record_success(self, deployment: Deployment) -> None:
        if self._streaks:
            self._streaks.pop(deployment.key, None)

    def record_failure(self, deployment: Deployment) -> None:
        if deployment.model.auth:
            return  # One user's key says nothing of another's.
        routing = deployment.model.routing
        failures = self._streaks.pop(deployment.key, _FailureStreak()).failures + 1
        cools_until = time.monotonic() + routing.cooldown if failures > routing.allowed_fails else 0
        self._streaks[deployment.key] = _FailureStreak(failures, cools_until)
        if len(self._streaks) > _MAX_TRACKED:
            self._streaks.popitem(last=False)

    def _is_cooling(self, deployment: Deployment) -> bool:
        return time.monotonic() < self._streaks.get(deployment.key, _FailureStreak()).cools_until

    def _rank(self, preferred: ServedBy | None, deployment: Deployment) -> tuple[bool, bool, float]:
        """Sort healthy deployments first, then the preferred one, then the rest in a weighted shuffle."""
        is_other = not (preferred and deployment.key == (preferred.model, preferred.deployment))
        weight = deployment.model.weight
        # Each exponential draw is the smallest with a chance in proportion to its rate.
        draw = random.expovariate(weight) if weight else float("inf")
        return self._is_cooling(deployment), is_other, draw


def is_outage(problem: Problem) -> bool:
    """True if another try might go better. Any other failure is about the request."""
    is_providers = problem.source == "provider" and problem.code != "provider_event_too_large"
    return is_providers and (problem.status == 429 or problem.status >= 500)


def retry_after_seconds(problem: Problem) -> float:
    header = problem.headers.get("retry-after", "")
    return float(header) if header.replace(".", "", 1).isdecimal() else 0
