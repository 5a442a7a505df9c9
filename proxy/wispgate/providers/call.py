"""One model call, for the relay and for runs alike: each deployment in turn, until one answers."""

import asyncio
from dataclasses import dataclass, field

import structlog
from msgspec.structs import replace

from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.messages import Prompt, Turn
from wispgate.providers import targets
from wispgate.providers.attempt import Attempt, Means
from wispgate.providers.failover import LONGEST_WAIT, Failover, is_outage, wait_asked_by
from wispgate.providers.refusals import Lessons, Repairs, with_remedies
from wispgate.providers.routes import Route, Routes
from wispgate.providers.valve import Listener
from wispgate.wire.fields import UNTRANSLATABLE

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Models:
    routes: Routes
    means: Means
    failover: Failover = field(default_factory=Failover)
    lessons: Lessons = field(default_factory=Lessons)

    def admit(self, caller: Caller, prompt: Prompt) -> list[list[Route]]:
        """Refuses what the caller wasn't granted."""
        for kind in prompt.hosted_tools:
            if not caller.grant.has_hosted_tool(kind):
                message = (
                    f"The provider would run {kind[:100]!r} itself, out of the gateway's sight. "
                    "The operator can allow that in the key's `hosted_tools`."
                )
                raise GatewayError(403, "hosted_tool_not_granted", message, param="tools")
        return self.routes.find(caller, prompt.model)

    def needs_reasoning_kept(self, caller: Caller, prompt: Prompt) -> bool:
        routes = (
            (route for pool in self.admit(caller, prompt) for route in pool) if prompt.client_tools else ()
        )
        return any(
            targets.needs_reasoning_kept(caller, prompt, self.lessons.apply(route).model) for route in routes
        )

    async def call(self, caller: Caller, prompt: Prompt, listener: Listener) -> Turn:
        steps = self.failover.steps(self.admit(caller, prompt), listener.prefers)
        outage: GatewayError | None = None
        refusal: GatewayError | None = None
        asked_waits: dict[tuple[str, int], float] = {}
        for step in steps:
            route, wait = step.route, max(step.wait, asked_waits.get(step.route.key, 0))
            is_fallback = route.name != prompt.model
            # A fallback is for an outage, and not for a request that its model can't take.
            if asked_waits.get(route.key, 0) > LONGEST_WAIT or (refusal and is_fallback and not outage):
                continue
            if wait and outage:
                await asyncio.sleep(wait)
            learned, is_last = self.lessons.apply(route), step is steps[-1]
            attempt = Attempt(self.means, caller, prompt, learned, listener, not outage, is_last)
            try:
                turn = await self._try_with_remedies(attempt)
            except GatewayError as error:
                if is_outage(error.problem):
                    self.failover.failed(route)
                    outage, asked_waits[route.key] = error, wait_asked_by(error.problem)
                    if attempt.has_answered:
                        raise
                elif not attempt.was_sent and (outage or is_fallback or error.problem.code == UNTRANSLATABLE):
                    refusal = error if not is_fallback else refusal
                else:
                    raise
            else:
                self.failover.succeeded(route)
                return turn
        failure = outage or refusal
        assert failure, "the name's own deployments were tried"
        raise failure

    async def _try_with_remedies(self, attempt: Attempt) -> Turn:
        """Makes an attempt, and makes it again for as long as its provider's refusals show a way."""
        route = attempt.route
        repairs = Repairs()
        while True:
            try:
                turn = await attempt.make()
            except GatewayError as error:
                request = attempt.refused_request(error.problem)
                if not (request and (remedy := repairs.find_next(error.problem, request))):
                    raise
                if remedy.drops and not route.model.drop_params:
                    hint = f"With `drop_params: true` on the model, `{remedy.drops}` would be left out."
                    message = f"{error.problem.message} ({hint})"
                    raise GatewayError.of(replace(error.problem, message=message)) from None
                log.info("refused call repaired", model=route.name, profile=remedy.settings)
                attempt.route, attempt.is_first = with_remedies(route, repairs.applied), False
            else:
                if repairs.applied:
                    self.lessons.add(route, repairs.applied)
                return turn
