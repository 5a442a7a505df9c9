"""One try at one deployment: encode, reserve, send, read, settle, audit."""

import re
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from wispgate import telemetry
from wispgate.access.ledger import Ledger, Reservation
from wispgate.access.prices import needs_published_prices
from wispgate.config import Limits, ModelConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, Problem
from wispgate.core.messages import Answerer, Prompt, Turn
from wispgate.core.profile import Api
from wispgate.core.secrets import Secrets
from wispgate.net.clients import Clients
from wispgate.net.exchange import BROKEN
from wispgate.providers import bounds, http, targets
from wispgate.providers.hidden_output import HiddenOutput
from wispgate.providers.mock import MockAnswer
from wispgate.providers.model_lists import ModelLists
from wispgate.providers.open_call import OpenCall
from wispgate.providers.refusals import Refused
from wispgate.providers.routes import Route
from wispgate.providers.valve import Listener, Valve
from wispgate.wire import billing, embeddings
from wispgate.wire.answer import Reader, Reading
from wispgate.wire.codec import Target, codec_of
from wispgate.wire.failures import BILLING, UnknownKeyError
from wispgate.wire.fields import UNTRANSLATABLE, plain
from wispgate.wire.outgoing import Outgoing, encode_prompt

if TYPE_CHECKING:
    from wispgate.oauth.connections import Connections

# An older server lacks the field, or OpenRouter has no host at the price that was listed.
_NO_STANDARD_RATE = re.compile(r"service_tier|max.price|no endpoints", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Means:
    clients: Clients
    ledger: Ledger
    secrets: Secrets
    limits: Limits
    connections: "Connections | None"
    model_lists: ModelLists = field(default_factory=ModelLists)
    hidden_output: HiddenOutput = field(default_factory=HiddenOutput)

    def post(self, model: ModelConfig, path: str, body: bytes, headers: dict[str, str]) -> http.Post:
        return http.Post(self.clients.providers, model, path, body, headers, self.silence(model))

    def silence(self, model: ModelConfig) -> float:
        return model.timeout or self.limits.provider_silence


@dataclass(slots=True)
class Attempt:
    means: Means
    caller: Caller
    prompt: Prompt
    route: Route
    listener: Listener
    is_first: bool
    is_last: bool
    _valve: Valve | None = None
    _sent: tuple[Api, bytes] | None = None
    _asked_standard_rate: bool = False
    _may_ask_standard_rate: bool = True

    @property
    def was_sent(self) -> bool:
        return self._valve is not None

    @property
    def has_answered(self) -> bool:
        return self._valve is not None and self._valve.is_open

    def refused_request(self, problem: Problem) -> Refused | None:
        """What was sent, if this failure is its provider's refusal of it."""
        is_refusal = problem.source == "provider" and problem.status in (400, 422, 502)  # A 404 becomes 502.
        if not (self._sent and is_refusal) or self.prompt.api == "embeddings":
            return None
        api, body = self._sent
        return Refused(api, plain(msgspec.Raw(body)), self.route.model.profile)

    async def make(self) -> Turn:
        try:
            return await self._make()
        except GatewayError as error:
            problem = error.problem
            is_named = _NO_STANDARD_RATE.search(f"{problem.param} {problem.message}")
            if not (self._asked_standard_rate and is_named and self.refused_request(problem)):
                raise
        self._may_ask_standard_rate = False
        self.is_first = False
        return await self._make()

    async def _make(self) -> Turn:
        caller, listener, model = self.caller, self.listener, self.route.model
        if model.auth and self.means.connections:
            model = replace(model, api_key=await self.means.connections.model_key(caller))
        target = targets.target_of(caller, self.prompt, model, in_a_run=bool(listener.run_id))
        if (moved := targets.at_address_for(model, target.api)) is not model:
            model, target = moved, replace(target, model=moved.model)
        outgoing = self._encode(target)
        reservation = await self._reserve(target, outgoing.body)
        try:
            outgoing = self._fit(outgoing, target, reservation)
            headers = self.prompt.headers if self.prompt.api == target.api else {}
            model = with_headers(model, headers, outgoing.headers)
            if listener.before_sending:
                await listener.before_sending()
            reader, valve = self._prepare(outgoing, target, reservation)
            call = self._open_call(model, target, outgoing, headers, reader, reservation)
        except BaseException:
            await self.means.ledger.release(reservation)
            raise
        try:
            if self.is_first and listener.on_admitted:
                listener.on_admitted(reservation.headers)
            await self._read(call, reader, valve)
            call.error = None
            return self._signed(reader.turn(call.usage()), valve)
        except (GatewayError, *BROKEN) as error:
            silence = self.means.silence(model)
            failure = error if isinstance(error, GatewayError) else http.connection_failure(error, silence)
            problem = _about_own_key(failure.problem, model) if model.auth else failure.problem
            call.fail(problem := self.means.secrets.scrub_problem(problem))
            if model.auth and self.means.connections and isinstance(failure, UnknownKeyError):
                # Raises, with a new link.
                await self.means.connections.model_key(caller, refused=model.api_key)
            raise GatewayError.of(problem) from None
        finally:
            del valve.emit  # A cycle would leave the whole answer to the collector.
            await call.end()

    def _fit(self, outgoing: Outgoing, target: Target, reservation: Reservation) -> Outgoing:
        """The request, changed so that it can't cost more than was reserved."""
        if target.api == "messages" and reservation.cap and reservation.cap < target.cap:
            outgoing = self._encode(replace(target, cap=reservation.cap))  # Thinking must fit under it.
        fields = reservation.claim.added_fields
        self._asked_standard_rate = bool(fields)
        return replace(outgoing, body=billing.with_fields(outgoing.body, fields)) if fields else outgoing

    def _open_call(
        self,
        model: ModelConfig,
        target: Target,
        outgoing: Outgoing,
        headers: dict[str, str],
        reader: Reader,
        reservation: Reservation,
    ) -> OpenCall:
        means, body = self.means, outgoing.with_cap(reservation.cap)
        self._sent = target.api, body
        is_mock = model.provider == "mock"
        return OpenCall(
            request=MockAnswer(model, body) if is_mock else means.post(model, outgoing.path, body, headers),
            reader=reader,
            reservation=reservation,
            prompt=self.prompt,
            model=model,
            target=target,
            outgoing=outgoing,
            ledger=means.ledger,
            limits=means.limits,
            hidden_output=means.hidden_output,
            watch=telemetry.ModelCallWatch(
                self.route.entry, model, self.prompt, reservation.cap, self.listener.run_id
            ),
            parent_call_id=self.listener.call_id,
        )

    async def _reserve(self, target: Target, body: bytes) -> Reservation:
        caller, model, ledger = self.caller, self.route.model, self.means.ledger
        run_id, patience = self.listener.run_id, self.listener.patience
        published = None
        if bounds.has_budget(caller) and needs_published_prices(model):
            published = await self.means.model_lists.prices(model, self.means)
        estimate = bounds.Estimate.of(caller, self.prompt, self.route, target, body, published)
        claim_for = partial(estimate.claim, run_id, may_ask_standard_rate=self._may_ask_standard_rate)
        claim = claim_for(is_request=self.is_first and not run_id)
        if not estimate.needs_measuring:
            return await ledger.reserve(caller, claim, patience=patience)
        headers = await ledger.admit(caller, claim, patience=patience)
        await estimate.measure()
        reservation = await ledger.reserve(caller, claim_for(is_request=False), patience=patience)
        return replace(reservation, headers=headers | reservation.headers)

    def _encode(self, target: Target) -> Outgoing:
        if self.prompt.api != "embeddings":
            return encode_prompt(self.prompt, target)
        if target.profile.apis == ["messages"] or target.provider == "mock":
            message = f"The provider of {self.route.name!r} makes no embeddings."
            raise GatewayError(400, UNTRANSLATABLE, message, param="model")
        return embeddings.encode_prompt(self.prompt, target)

    def _prepare(self, outgoing: Outgoing, target: Target, reservation: Reservation) -> tuple[Reader, Valve]:
        api, reasoning, hides = self.prompt.api, self.route.model.reasoning, not target.shows_reasoning
        about = Reading(
            prompt=self.prompt,
            request=outgoing.body,
            real_names=outgoing.real_names,
            cut_notice=_cut_notice(self.prompt, reservation),
            tag=reasoning.tag if reasoning.mode == "tag-based" else None,
            tag_is_open=reasoning.opened,
            hides_reasoning=hides,
            counts_reasoning=reasoning.mode == "extended",
        )
        reader = (embeddings.EmbeddingsReader if api == "embeddings" else codec_of(target.api).reader)(about)
        is_foreign = api not in (target.api, "embeddings")
        # Only chat's reader can take reasoning or an alias out of an event.
        needs_rewriting = api in ("messages", "responses") and (hides or outgoing.real_names)
        is_verbatim = not (is_foreign or needs_rewriting or self.listener.run_id)
        answerer = Answerer(*self.route.key, outgoing.dropped, is_verbatim)
        self._valve = Valve(
            self.listener, answerer, reader, is_last=self.is_last, hides=hides, is_foreign=is_foreign
        )
        return reader, self._valve

    async def _read(self, call: OpenCall, reader: Reader, valve: Valve) -> None:
        await call.request.open()
        self._sent = None  # A stream may stay open for long.
        if self.prompt.stream and call.request.is_json and self.prompt.api != "chat":
            valve.answerer = replace(valve.answerer, is_verbatim=False)  # It has no events to relay.
        await call.read(valve)
        if self.prompt.stream:
            await valve.emit(reader.end_stream(call.usage()))
        await valve.open()
        await call.request.finish()

    def _signed(self, turn: Turn, valve: Valve) -> Turn:
        """With what its provider may want back."""
        if not (turn.calls or turn.blocks):
            return turn
        return replace(
            turn, signer=self.route.model.provider, reasoning="".join(valve.thoughts) if turn.calls else ""
        )


def with_headers(model: ModelConfig, client_headers: dict[str, str], needed: dict[str, str]) -> ModelConfig:
    """Adds each needed header to the one that would be sent: the model's, the client's or the profile's."""
    if not needed:
        return model
    own = {name.lower(): value for name, value in model.headers.items()}
    given = model.profile.headers | client_headers | own
    for name, value in needed.items():
        values = filter(None, map(str.strip, [*given.get(name, "").split(","), value]))
        own[name] = ",".join(dict.fromkeys(values))
    return replace(model, headers=own)


def _about_own_key(problem: Problem, model: ModelConfig) -> Problem:
    """The key is the user's: it is not among the gateway's secrets, and no operator can mend it."""
    if problem.code == "provider_key_refused":
        message = "OpenRouter refused this request with your own OpenRouter key. Check its settings there."
        return replace(problem, message=message)
    if problem.code == BILLING:
        message = "Your own OpenRouter key has too little credit for this request. Check its limit there."
        return replace(problem, message=message)
    return Secrets([model.api_key or ""]).scrub_problem(problem)


def _cut_notice(prompt: Prompt, reservation: Reservation) -> str:
    """In the text, because browser clients ignore `finish_reason`."""
    if reservation.cap in (None, prompt.max_output):
        return ""
    cause = "the output limit" if reservation.cap == reservation.claim.cap else "what is left of the budget"
    return f"\n\n[Wispgate: this reply was cut short at {reservation.cap} tokens by {cause}.]"
