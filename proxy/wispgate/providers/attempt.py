"""Makes one attempt at one deployment: encode, reserve, sign, send, read, settle and audit."""

import re
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from wispgate.access.billing.cost_estimate import CostEstimate
from wispgate.access.billing.ledger import Ledger, Reservation
from wispgate.access.billing.prices import needs_published_prices
from wispgate.config import LimitsConfig, ModelConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, Problem
from wispgate.core.messages import Prompt, ServedBy, Turn
from wispgate.core.profile import Api, Profile
from wispgate.core.sanitize import Secrets
from wispgate.net.clients import HttpClients
from wispgate.net.pool import CONNECTION_ERRORS
from wispgate.providers import http, targets
from wispgate.providers.estimate import CostEstimator
from wispgate.providers.mock import MockRequest
from wispgate.providers.model_lists import ModelLists
from wispgate.providers.open_call import OpenCall
from wispgate.providers.output import CallOptions, FirstOutputBuffer
from wispgate.providers.refusals import RefusedRequest
from wispgate.providers.routing import Deployment
from wispgate.providers.signing import RequestSigner, signer_for
from wispgate.providers.uncounted import HiddenOutput
from wispgate.telemetry import ModelCallSpan
from wispgate.wire import billing
from wispgate.wire.embeddings import EmbeddingsReader, encode_embeddings
from wispgate.wire.fields import UNTRANSLATABLE, parse_raw
from wispgate.wire.provider_api import ReaderOptions, Target, has_openai_routes, provider_api_for
from wispgate.wire.translation import EncodedRequest, encode_prompt

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections

# An older server lacks the field, or OpenRouter has no host at the price that was listed.
_NO_STANDARD_RATE = re.compile(r"service_tier|max.price|no endpoints", re.IGNORECASE)


@dataclass
class ProviderDeps:
    """What all requests to providers share, under one config."""

    _clients: HttpClients
    ledger: Ledger
    secrets: Secrets
    limits: LimitsConfig
    connections: "Connections | None"

    def __post_init__(self) -> None:
        self.model_lists = ModelLists(self._clients, self.secrets, self.limits)
        self.hidden_output = HiddenOutput()

    def build_post(
        self, model: ModelConfig, signer: RequestSigner, path: str, headers: dict[str, str], body: bytes
    ) -> http.HttpRequest:
        endpoint = self._clients.providers.post_endpoint(http.url_for(model, path), self.timeout_for(model))
        return http.HttpRequest(endpoint, signer, headers, body)

    def timeout_for(self, model: ModelConfig) -> float:
        return model.timeout or self.limits.provider_silence


@dataclass(slots=True)
class Attempt:
    """A model call at one deployment. It can be made again, after a refusal, with a repaired profile."""

    deps: ProviderDeps
    caller: Caller
    prompt: Prompt
    options: CallOptions
    is_first: bool
    """Whether the client's request has yet to be counted against its rate limits."""
    is_last: bool
    """Whether nothing is left to fall back to."""
    _buffer: FirstOutputBuffer | None = None
    _sent: tuple[Api, bytes, Profile] | None = None
    _asked_standard_rate: bool = False
    _may_ask_standard_rate: bool = True

    @property
    def was_sent(self) -> bool:
        return self._buffer is not None

    @property
    def has_answered(self) -> bool:
        """True once output has been delivered, after which there can be no fallback."""
        return self._buffer is not None and self._buffer.is_flushed

    def refused_request(self, problem: Problem) -> RefusedRequest | None:
        """Return what was sent, if this failure is the provider's refusal of it."""
        is_refusal = problem.source == "provider" and problem.status in (400, 422, 502)  # A 404 becomes 502.
        if not (self._sent and is_refusal) or self.prompt.api == "embeddings":
            return None
        api, body, profile = self._sent
        return RefusedRequest(api, parse_raw(msgspec.Raw(body)), profile)

    async def make(self, deployment: Deployment) -> Turn:
        """Call the model. If it refuses the standard rate that we asked for, call it once more without."""
        try:
            return await self._make_once(deployment)
        except GatewayError as error:
            problem = error.problem
            is_about_rate = _NO_STANDARD_RATE.search(f"{problem.param} {problem.message}")
            if not (self._asked_standard_rate and is_about_rate and self.refused_request(problem)):
                raise
        finally:
            self.is_first = False
        self._may_ask_standard_rate = False
        return await self._make_once(deployment)

    async def _make_once(self, deployment: Deployment) -> Turn:
        caller = self.caller
        options = self.options
        signer = await signer_for(deployment.model, caller, self.deps.connections)
        target = targets.target_for(caller, self.prompt, deployment.model, in_a_run=bool(options.run_id))
        model = targets.model_for_api(deployment.model, target.api)
        if model is not deployment.model:
            target = replace(target, model=model.model)
        outgoing = self._encode(deployment, target)
        estimate, limit_headers = await self._estimate(deployment, target, outgoing.body)
        async with self.deps.ledger.reserve(caller, estimate, timeout=options.limit_timeout) as reservation:
            outgoing = self._fit_to_reservation(deployment, target, outgoing, reservation)
            if options.before_sending:
                await options.before_sending()
            buffer = self._buffer = self._prepare_output(deployment, target, outgoing, reservation)
            call = OpenCall(
                request=self._build_request(model, signer, target.api, outgoing, reservation.cap),
                reader=buffer.reader,
                reservation=reservation,
                prompt=self.prompt,
                model=model,
                target=target,
                outgoing=outgoing,
                limits=self.deps.limits,
                hidden_output=self.deps.hidden_output,
                span=ModelCallSpan(deployment.entry, model, self.prompt, reservation.cap, options.run_id),
                parent_call_id=options.call_id,
            )
            try:
                if self.is_first and options.on_admitted:
                    options.on_admitted(limit_headers | reservation.headers)
                await call.request.open()
                self._sent = None  # A stream may stay open for long.
                await call.deliver(buffer)
                return _with_replay_data(call.reader.build_turn(call.usage()), model, buffer)
            except (GatewayError, *CONNECTION_ERRORS) as error:
                raise GatewayError.from_problem(await self._record_failure(call, signer, error)) from None
            finally:
                buffer.close()
                await call.end()

    async def _estimate(
        self, deployment: Deployment, target: Target, body: bytes
    ) -> tuple[CostEstimate, dict[str, str]]:
        """Return the call's worst-case cost and, if that meant counting its request, the limit headers."""
        run_id = self.options.run_id
        published = None
        if self.caller.has_budget and needs_published_prices(deployment.model):
            published = await self.deps.model_lists.prices(deployment.model)
        estimator = CostEstimator(self.caller, self.prompt, deployment, target, body, published)
        estimate_cost = partial(estimator.estimate, run_id, may_ask_standard_rate=self._may_ask_standard_rate)
        estimate = estimate_cost(is_request=self.is_first and not run_id)
        if not estimator.needs_measuring:
            return estimate, {}
        # Measuring is costly, so it is done only for a call that its limits admit.
        headers = await self.deps.ledger.admit(self.caller, estimate, timeout=self.options.limit_timeout)
        await estimator.measure()
        return estimate_cost(is_request=False), headers

    def _encode(self, deployment: Deployment, target: Target) -> EncodedRequest:
        if self.prompt.api != "embeddings":
            return encode_prompt(self.prompt, target)
        if not has_openai_routes(target.profile) or target.provider == "mock":
            message = f"The provider of {deployment.name!r} makes no embeddings."
            raise GatewayError(400, UNTRANSLATABLE, message, param="model")
        return encode_embeddings(self.prompt, target)

    def _fit_to_reservation(
        self, deployment: Deployment, target: Target, outgoing: EncodedRequest, reservation: Reservation
    ) -> EncodedRequest:
        """Change the request so that it can't cost more than was reserved."""
        api = provider_api_for(target.api)
        if reservation.cap and reservation.cap < target.cap and api.body_depends_on_cap:
            # The thinking budget must fit under the lowered cap.
            outgoing = self._encode(deployment, replace(target, cap=reservation.cap))
        fields = reservation.estimate.added_fields
        self._asked_standard_rate = bool(fields)
        return replace(outgoing, body=billing.with_fields(outgoing.body, fields)) if fields else outgoing

    def _prepare_output(
        self, deployment: Deployment, target: Target, outgoing: EncodedRequest, reservation: Reservation
    ) -> FirstOutputBuffer:
        api = self.prompt.api
        reasoning = deployment.model.reasoning
        hides_reasoning = not target.shows_reasoning
        reader_options = ReaderOptions(
            prompt=self.prompt,
            request=outgoing.body,
            real_names=outgoing.real_names,
            cut_notice=_cut_notice(self.prompt, reservation),
            tag=reasoning.tag if reasoning.mode == "tag-based" else None,
            tag_is_open=reasoning.opened,
            hides_reasoning=hides_reasoning,
            counts_reasoning=reasoning.mode == "extended",
        )
        reader_type = EmbeddingsReader if api == "embeddings" else provider_api_for(target.api).reader_type
        reader = reader_type(reader_options)
        is_translated = api not in (target.api, "embeddings")
        needs_rewriting = not reader.rewrites_events and (hides_reasoning or outgoing.real_names)
        is_verbatim = not (is_translated or needs_rewriting or self.options.run_id)
        return FirstOutputBuffer(
            options=self.options,
            served_by=ServedBy(*deployment.key, outgoing.dropped, is_verbatim),
            reader=reader,
            is_last=self.is_last,
            hides_reasoning=hides_reasoning,
            is_translated=is_translated,
        )

    def _build_request(
        self, model: ModelConfig, signer: RequestSigner, api: Api, outgoing: EncodedRequest, cap: int | None
    ) -> http.ProviderRequest:
        body = outgoing.body_with_cap(cap)
        self._sent = (api, body, model.profile)
        if model.provider == "mock":
            return MockRequest(model, body)
        client_headers = self.prompt.headers if self.prompt.api == api else {}
        headers = http.headers_for(model, client_headers, outgoing.headers)
        return self.deps.build_post(model, signer, outgoing.path, headers, body)

    async def _record_failure(self, call: OpenCall, signer: RequestSigner, error: Exception) -> Problem:
        """Note on the call how it failed, and return that without secrets."""
        if not isinstance(error, GatewayError):
            error = http.connection_failure(error, self.deps.timeout_for(call.model))
        problem = self.deps.secrets.scrub_problem(signer.explain(error.problem))
        call.mark_failed(problem)
        await signer.on_failure(error)
        return problem


def _with_replay_data(turn: Turn, model: ModelConfig, buffer: FirstOutputBuffer) -> Turn:
    """Add what the provider may want back in the next request: whose signatures these are, and reasoning."""
    if not (turn.calls or turn.blocks):
        return turn
    return replace(turn, signer=model.provider, reasoning="".join(buffer.reasoning) if turn.calls else "")


def _cut_notice(prompt: Prompt, reservation: Reservation) -> str:
    """Return the text to add to a reply that our cap cuts, since browser clients ignore `finish_reason`."""
    if reservation.cap in (None, prompt.max_output):
        return ""
    is_limit = reservation.cap == reservation.estimate.cap
    cause = "the output limit" if is_limit else "what is left of the budget"
    return f"\n\n[Wispgate: this reply was cut short at {reservation.cap} tokens by {cause}.]"
