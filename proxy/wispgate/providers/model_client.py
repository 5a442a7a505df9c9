"""Makes one model call, for the relay and for runs alike, by trying each deployment until one answers."""

import asyncio

import msgspec
import structlog
from msgspec.structs import replace

from wispgate.config import Settings
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.messages import Prompt, Turn
from wispgate.providers import http, routing, targets
from wispgate.providers.attempt import Attempt, ProviderDeps
from wispgate.providers.estimate import likely_input_tokens
from wispgate.providers.output import CallOptions
from wispgate.providers.refusals import LearnedRemedies, RepairObserver, Repairs, with_remedies
from wispgate.providers.routing import Deployment, Failover, ModelRouter, is_outage
from wispgate.providers.signing import signer_for
from wispgate.wire.fields import UNTRANSLATABLE
from wispgate.wire.json import DECODE_ERRORS
from wispgate.wire.media import find_media
from wispgate.wire.provider_api import provider_api_for
from wispgate.wire.translation import encode_prompt

log = structlog.get_logger()


class _TokenCount(msgspec.Struct):
    input_tokens: int


class ModelClient:
    """The one way in which the rest of the gateway reaches models."""

    def __init__(self, router: ModelRouter, deps: ProviderDeps) -> None:
        self.router = router
        self.deps = deps
        self._failover = Failover()
        self._learned = LearnedRemedies()
        self._on_repair: RepairObserver | None = None

    async def call(self, caller: Caller, prompt: Prompt, options: CallOptions) -> Turn:
        """Call the prompt's model, with retries and fallbacks, and return its turn."""
        steps = self._failover.plan(self.admit(caller, prompt), options.preferred)
        outage: GatewayError | None = None
        refusal: GatewayError | None = None
        retry_afters: dict[tuple[str, int], float] = {}
        for step in steps:
            deployment = step.deployment
            retry_after = retry_afters.get(deployment.key, 0)
            is_fallback = deployment.name != prompt.model
            # A fallback is for an outage, and not for a request that its model can't take.
            if retry_after > routing.MAX_RETRY_WAIT or (refusal and is_fallback and not outage):
                continue
            if outage and (wait := max(step.wait, retry_after)):
                await asyncio.sleep(wait)
            attempt = Attempt(self.deps, caller, prompt, options, not outage, step is steps[-1])
            try:
                turn = await self._try_with_remedies(attempt, self._learned.apply(deployment))
            except GatewayError as error:
                if is_outage(error.problem):
                    self._failover.record_failure(deployment)
                    outage = error
                    retry_afters[deployment.key] = routing.retry_after_seconds(error.problem)
                    if attempt.has_answered:
                        raise
                elif not attempt.was_sent and (outage or is_fallback or error.problem.code == UNTRANSLATABLE):
                    refusal = error if not is_fallback else refusal
                else:
                    raise
            else:
                self._failover.record_success(deployment)
                return turn
        failure = outage or refusal
        assert failure, "the name's own deployments were tried"
        raise failure

    def admit(self, caller: Caller, prompt: Prompt) -> list[list[Deployment]]:
        """Refuse a model or hosted tool that the caller wasn't granted. Return the pools that may answer."""
        for kind in prompt.hosted_tools:
            if not caller.grant.has_hosted_tool(kind):
                message = (
                    f"The provider would run {kind[:100]!r} itself, out of the gateway's sight. "
                    "The operator can allow that in the key's `hosted_tools`."
                )
                raise GatewayError(403, "hosted_tool_not_granted", message, param="tools")
        return self.router.find(caller, prompt.model)

    def needs_reasoning_kept(self, caller: Caller, prompt: Prompt) -> bool:
        """True if a model that may answer wants reasoning back which the client would not return."""
        return bool(prompt.client_tools) and any(
            targets.needs_reasoning_kept(caller, prompt, self._learned.apply(deployment).model)
            for pool in self.admit(caller, prompt)
            for deployment in pool
        )

    async def list_names(self, settings: Settings, caller: Caller) -> list[str]:
        """List the names that the caller may use: the config's, then those that its wildcards serve."""
        return self.router.names(caller) + await self.deps.model_lists.names(settings, caller)

    async def count_tokens(self, caller: Caller, prompt: Prompt) -> dict[str, int]:
        """Count a Messages request's input tokens: at its provider if that can, or else by its size."""
        first, *_ = self._failover.plan(self.admit(caller, prompt)[:1])
        model = first.deployment.model
        # As capped, so that no cap is sent, and without the model's defaults, which this route would refuse.
        target = replace(targets.target_for(caller, prompt, model), is_capped=True, defaults={})
        outgoing = encode_prompt(prompt, target)
        body = outgoing.body
        path = provider_api_for(target.api).count_tokens_path
        if path and not model.auth:
            headers = http.headers_for(model, prompt.headers, outgoing.headers)
            signer = await signer_for(model)
            try:
                request = self.deps.build_post(model, signer, path, headers, body)
                response = await request.fetch(self.deps.limits.provider_event)
                return {"input_tokens": msgspec.json.decode(response, type=_TokenCount).input_tokens}
            except DECODE_ERRORS:
                pass
            except GatewayError as error:
                if not is_outage(error.problem):
                    problem = self.deps.secrets.scrub_problem(signer.explain(error.problem))
                    raise GatewayError.from_problem(problem) from None
        return {"input_tokens": likely_input_tokens(model, body, find_media(body)), "estimated": True}

    def observe_repairs(self, observer: RepairObserver) -> None:
        """Have `observer` called with the remedies of every repaired call, lasting or not."""
        self._on_repair = observer

    async def _try_with_remedies(self, attempt: Attempt, deployment: Deployment) -> Turn:
        """Make an attempt, and make it again for as long as its provider's refusals suggest a remedy."""
        repairs = Repairs()
        repaired = deployment
        while True:
            try:
                turn = await attempt.make(repaired)
            except GatewayError as error:
                request = attempt.refused_request(error.problem)
                remedy = repairs.find_next(error.problem, request) if request else None
                if not remedy:
                    raise
                if remedy.drops and not deployment.model.drop_params:
                    hint = f"With `drop_params: true` on the model, `{remedy.drops}` would be left out."
                    message = f"{error.problem.message} ({hint})"
                    raise GatewayError.from_problem(replace(error.problem, message=message)) from None
                log.info("refused call repaired", model=deployment.name, profile=remedy.settings)
                repaired = with_remedies(deployment, repairs.applied)
            else:
                if repairs.applied:
                    if self._on_repair:
                        self._on_repair(deployment.name, repairs.applied)
                    self._learned.add(deployment, repairs.applied)
                return turn
