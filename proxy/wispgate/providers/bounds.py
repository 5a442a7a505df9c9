"""Works out the most that a request could use and cost, before it is sent."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from wispgate.access.claims import MIN_CAP, Ceiling, Claim, StandardRate
from wispgate.access.prices import is_free, tariff_of
from wispgate.access.rates import AT_LIST_PRICE, SEARCH_MODELS, PublishedPrices, Rates, Tariff
from wispgate.config import ModelConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.messages import Prompt
from wispgate.providers import attachments
from wispgate.providers.routes import Route
from wispgate.wire import billing, json
from wispgate.wire.codec import Target
from wispgate.wire.effort import will_reason
from wispgate.wire.fields import only_clears, plain
from wispgate.wire.media import Media, media_in

BYTES_A_TOKEN = 4
# What a provider's template adds to a prompt, and to one with tools. xAI adds a system prompt too.
_TEMPLATE = 50
_TOOLS_TEMPLATE = 750
SYSTEM_PROMPTS = {"xai": 1250}
# Gemini's rate, the highest that is known.
_AUDIO_TOKENS_A_SECOND = 32
# Other models scale an image down, to fewer tokens than `image_tokens`.
_READS_FULL_SIZE = re.compile(r"gpt-(5\.[4-9]|[6-9])")
# A cap that leaves a reasoning model room for an ordinary answer, and Anthropic's least thinking budget.
_THINKING_ROOM = 4096
_MIN_THINKING_CAP = 1024
# Each has a fee of its own, or gets round the output cap on some server.
_UNBOUNDED = frozenset({
    "N", "audio", "best_of", "max_new_tokens", "max_output_tokens", "n_cmpl", "n_predict", "plugins",
    "prediction", "search_parameters", "service_tier", "web_search_options", "compaction",
    "context_management", "inference_geo", "speed", "agent_count",
})  # fmt: skip
_HARMLESS = (b"null", b'"auto"', b'"default"', b'"flex"', b'"standard"', b'"standard_only"', b'"global"')
# A reservation allows for these, at their listed rates, if the operator has set them.
_PRICED_PARAMS = ("service_tier", "speed", "inference_geo", "max_output_tokens")
_HOSTED_PARAMS = ("compound_custom", "container", "mcp_servers")
_VENICE_SEARCHES = ("enable_web_search", "enable_web_scraping", "enable_x_search")
# Names that have a model search the web, on OpenRouter and Venice, or run several agents, on xAI.
_UNBOUNDED_MODELS = re.compile(
    r":online\b|\benable_(web_search|web_scraping|x_search)=(?!off|false)|(?<=\d)-multi-agent\b"
    f"|{SEARCH_MODELS.pattern}",
    re.IGNORECASE,
)


class _Input(Struct, gc=False):
    """The most tokens that a request can hold, by how they are priced."""

    text: int
    image: int = 0
    audio: int = 0
    unknown: int = 0
    """The rest of the context window, for attachments that couldn't be measured."""

    @property
    def total(self) -> int:
        return self.text + self.image + self.audio + self.unknown


def is_capped(caller: Caller) -> bool:
    return caller.grant.max_output_tokens is not None or has_budget(caller)


def likely_input(model: ModelConfig, body: bytes, media: Media) -> int:
    return (len(body) - media.size + media.images * model.image_tokens) // BYTES_A_TOKEN


def has_budget(caller: Caller) -> bool:
    return any(account.budget is not None for account in caller.accounts)


@dataclass(slots=True)
class Estimate:
    """The bounds of one call. Its attachments count only once they have been measured."""

    caller: Caller
    prompt: Prompt
    route: Route
    target: Target
    body: bytes
    media: Media
    tariff: Tariff | None
    most: _Input
    likely_input: int

    @classmethod
    def of(
        cls,
        caller: Caller,
        prompt: Prompt,
        route: Route,
        target: Target,
        body: bytes,
        published: PublishedPrices | None,
    ) -> "Estimate":
        """Refuses a call whose cost must have a bound, and has none."""
        model = route.model
        has_parts = prompt.has_parts or any(type(each.content) is list for each in prompt.messages or ())
        media = media_in(body) if has_parts else Media()
        tariff = tariff_of(model, has_budget=has_budget(caller), published=published)
        if is_capped(caller):
            _refuse_unbounded(prompt)
        if has_budget(caller):
            _require_bound(prompt, route, tariff)
            if target.defaults and not is_free(model):
                _refuse_unbounded_params(prompt, route, target.defaults)
        likely = likely_input(model, body, media)
        most = _text_and_images(prompt, model, body, media)
        return cls(caller, prompt, route, target, body, media, tariff, most, likely)

    @property
    def needs_measuring(self) -> bool:
        return bool(self.media.attachments or self._has_full_size_images) and has_budget(self.caller)

    async def measure(self) -> None:
        """Adds files, audio and large images. This can take seconds of CPU."""
        model = self.route.model
        if self._has_full_size_images:
            sizes = await asyncio.to_thread(attachments.patch_tokens, self.media.full_size_images)
            self.most.image += sum(max(0, tokens - model.image_tokens) for tokens in sizes)
        if self.media.attachments and self.tariff:
            await _add_attachments(self.most, self.media, model, self.tariff)

    def claim(self, run_id: str | None, *, is_request: bool, may_ask_standard_rate: bool) -> Claim:
        """What the call must reserve."""
        prompt, model, tariff, most = self.prompt, self.route.model, self.tariff, self.most
        choices = (
            0
            if prompt.api == "embeddings"
            else prompt.choices or (model.params | prompt.defaults).get("n", 1)
        )
        shared: dict[str, Any] = {
            "model": self.route.name,
            "run_id": run_id,
            "is_request": is_request,
            "tariff": tariff,
            "likely_input": self.likely_input,
            "most_input": most.total,
            "has_media": bool(self.media.images or self.media.attachments),
            "choices": choices,
            "cap_is_asked": prompt.max_output is not None,
        }
        if not is_capped(self.caller):
            # Nothing is reserved. This is only what the call is charged if its process dies.
            rates = tariff.highest_rates(self.likely_input, billing.STANDARD) if tariff else None
            return Claim(
                **shared, ceiling=Ceiling(self.likely_input * rates.input, 0) if rates else None, cap=None
            )

        reasons = will_reason(self.target.effort, model.profile)
        thinks_hard = reasons and self.target.effort not in (None, "none", "minimal", "low")
        has_tools = prompt.server_tools or prompt.client_tools
        uncapped = model.profile.uncapped_output_tokens * choices if reasons or has_tools else 0

        def ceiling(rates: Rates) -> Ceiling:
            return _ceiling(rates, most, _input_rate(rates, model, self.body), uncapped, choices)

        options = billing.options_in(self.body)
        rates = tariff.highest_rates(most.total, options.conditions) if tariff else None
        advice = _advice(most, uncapped, thinks_hard=thinks_hard)
        standard_rate = None
        if choices and tariff and rates and (saving := _saving(tariff, rates, most.total, options, model)):
            if saving.fields and may_ask_standard_rate:
                standard_rate = StandardRate(saving.fields, ceiling(saving.rates))
            else:
                advice = f"{advice} {saving.advice}".lstrip()
        return Claim(
            **shared,
            ceiling=ceiling(rates) if rates else None,
            cap=self.target.cap,
            uncapped=uncapped,
            min_cap=_MIN_THINKING_CAP if thinks_hard and not uncapped else MIN_CAP,
            thinking_room=_THINKING_ROOM if reasons or uncapped else 0,
            advice=advice,
            standard_rate=standard_rate,
        )

    @property
    def _has_full_size_images(self) -> bool:
        model = self.route.model
        return bool(self.media.full_size_images and _READS_FULL_SIZE.search(model.base_model or model.model))


class _Saving(Struct, frozen=True):
    """The lower rates of a request that rules out the priority tier, or OpenRouter's dearer hosts."""

    rates: Rates
    fields: dict[str, Any]
    """What the request must say. Empty if the client or the config has made another choice."""
    advice: str
    """For when it can't say that."""


def _saving(
    tariff: Tariff, rates: Rates, input_tokens: int, options: billing.Options, model: ModelConfig
) -> _Saving | None:
    tier = {"service_tier": "default"}
    if (lower := tariff.highest_rates(input_tokens, tier | options.conditions)) and lower != rates:
        is_supported = {"service_tier", "service_tier=default"}.isdisjoint(model.profile.unsupported)
        advice = (
            "That allows for the priority rate, which `service_tier: default` rules out, "
            "as does a `price` on the model."
        )
        return _Saving(lower, tier if is_supported and options.service_tier is None else {}, advice)
    if (lower := tariff.highest_rates(input_tokens, AT_LIST_PRICE | options.conditions)) and lower != rates:
        routing = options.provider or {}
        fields = {}
        if isinstance(routing, dict) and "max_price" not in routing:
            max_price = {"prompt": lower.input / 10**6, "completion": lower.output / 10**6}
            fields["provider"] = routing | {"max_price": max_price}
        advice = "That allows for a host at twice the list price, unless the model has a `price`."
        return _Saving(lower, fields, advice)
    return None


def _text_and_images(prompt: Prompt, model: ModelConfig, body: bytes, media: Media) -> _Input:
    """No token is shorter than a byte, so the body's size bounds its text."""
    template = _TOOLS_TEMPLATE if prompt.server_tools or prompt.client_tools else _TEMPLATE
    template += SYSTEM_PROMPTS.get(model.provider, 0)
    return _Input(len(body) - media.size + template, media.images * model.image_tokens)


async def _add_attachments(most: _Input, media: Media, model: ModelConfig, tariff: Tariff) -> None:
    """Adds files and audio to `most`."""
    if (rates := tariff.highest_rates(most.total, {})) and not (rates.input or rates.stored_long):
        return
    window = model.max_input_tokens or tariff.context_window
    if extent := await attachments.measure(media.attachments):
        # A provider shows its model each page of a PDF twice: as text, and as an image.
        pages = extent.pages * model.image_tokens
        audio = extent.audio_seconds * _AUDIO_TOKENS_A_SECOND
        if not window or most.total + extent.text_bytes + pages + audio <= window:
            most.text += extent.text_bytes
            most.image += pages
            most.audio = audio
            return
    if not window:
        message = (
            "Under a budget, a file or audio must be sent inline as a readable PDF, text, WAV or MP3. "
            "For any other, the operator can set the model's `max_input_tokens` in the config."
        )
        raise bad_request(message, "messages")
    most.unknown = max(0, window - most.total)


def _input_rate(rates: Rates, model: ModelConfig, body: bytes) -> int:
    """The most that a token of text can cost, given the cache writes that the request can cause."""
    rate = max(rates.input, rates.cached)
    # Anthropic writes to its cache only where a request has a mark. Others write unasked.
    if rates.stored > rate and (model.provider != "anthropic" or billing.may_mark_cache(body)):
        rate = rates.stored
    return rates.stored_long if rates.stored_long > rate and billing.may_ask_long_cache(body) else rate


def _ceiling(rates: Rates, most: _Input, text_rate: int, uncapped: int, choices: int) -> Ceiling:
    image_rate = max(text_rate, rates.input_image)
    audio_rate = max(text_rate, rates.input_audio)
    fixed = most.text * text_rate + most.image * image_rate + most.audio * audio_rate
    fixed += most.unknown * max(image_rate, audio_rate) + uncapped * rates.output + rates.request
    return Ceiling(fixed, rates.output * choices)


def _advice(most: _Input, uncapped: int, *, thinks_hard: bool) -> str:
    if most.unknown:
        return (
            "It has a file or audio that is very long or can't be measured, so it counts as a full context."
        )
    if uncapped:
        return f"No cap limits this model's reasoning and tool calls, so that allows for {uncapped} tokens."
    return (
        f"That allows {_MIN_THINKING_CAP} tokens for the reasoning that it asks for." if thinks_hard else ""
    )


def _refuse_unbounded(prompt: Prompt) -> None:
    for name, value in prompt.fields.items():
        is_its_cap = (prompt.api, name) == ("responses", "max_output_tokens")
        if is_its_cap or (name == "context_management" and only_clears(value)):
            continue
        if path := _unbounded_part(name, value):
            message = f"`{path}` can't be used under a budget or an output cap, since its cost has no bound."
            raise bad_request(message, path)


def _refuse_unbounded_params(prompt: Prompt, route: Route, params: Mapping[str, Any]) -> None:
    """Refuses a call to which its model's or agent's `params` add something that no budget can hold."""
    for name, value in params.items():
        if name not in prompt.fields and name not in _PRICED_PARAMS and _is_unbounded_param(name, value):
            message = (
                f"Under a budget, {route.name!r} can't be used: the config gives it `{name}` in `params`, "
                "whose cost has no bound."
            )
            raise bad_request(message, "model")


def _is_unbounded_param(name: str, value: Any) -> bool:
    match name, value:
        case _, None | []:
            return False
        case "context_management", _:
            return not only_clears(value)
        case "venice_parameters", dict(options):
            return any(options.get(each) not in (None, False, "off") for each in _VENICE_SEARCHES)
        case "tools", list(tools):
            kinds = (tool.get("type") for tool in tools if isinstance(tool, dict))
            return any(kind not in (None, "function", "custom") for kind in kinds)
    return name in _HOSTED_PARAMS or bool(_unbounded_part(name, value))


def _unbounded_part(name: str, value: Any) -> str | None:
    """The path of whatever in a request's field has a cost that the output cap doesn't limit."""
    if name in _UNBOUNDED or name.lower() in _UNBOUNDED:
        return None if json.encode(value) in _HARMLESS else name
    if name not in ("reasoning", "multi_agent"):
        return None
    match name, plain(value):
        case "reasoning", {"mode": mode} if mode not in (None, "standard"):
            return "reasoning.mode"
        case "reasoning", {"experimental": {"persistent": dict()}}:
            return "reasoning.experimental.persistent"
        case "multi_agent", dict(options) if options.get("enabled") is not False:
            return name
    return None


def _require_bound(prompt: Prompt, route: Route, tariff: Tariff | None) -> None:
    """Refuses a call whose cost can't be bounded."""
    if tariff is None:
        message = (
            f"The model {route.name!r} has no known price, so it can't be used under a budget. "
            "The operator can give it `price: {input: ..., output: ...}` in the config, in USD per "
            "million tokens, or name the listed model that it serves in `base_model`."
        )
        raise GatewayError(403, "model_not_priced", message, param="model")
    if prompt.hosted_tools:
        raise bad_request(
            "Under a budget, `tools` that the provider runs can't be used: their cost has no bound.", "tools"
        )
    if found := _UNBOUNDED_MODELS.search(f"{route.model.model} {route.model.base_model}"):
        message = (
            f"Under a budget, a model with `{found[0]}` in its name can't be used: its cost has no bound."
        )
        raise bad_request(message, "model")
