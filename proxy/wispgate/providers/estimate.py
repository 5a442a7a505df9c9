"""Works out the most that a request could use and cost, before it is sent."""

import asyncio
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from wispgate.access.billing.cost_estimate import MIN_CAP, CostCeiling, CostEstimate
from wispgate.access.billing.prices import is_free, price_table_for
from wispgate.access.billing.rates import AT_LIST_PRICE, SEARCH_MODELS, PriceTable, PublishedPrices, Rates
from wispgate.config import ModelConfig
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError, bad_request
from wispgate.core.messages import Prompt
from wispgate.providers import attachments
from wispgate.providers.routing import Deployment
from wispgate.wire import billing, json
from wispgate.wire.client_api import client_api_for
from wispgate.wire.effort import will_reason
from wispgate.wire.fields import is_clear_only, parse_raw
from wispgate.wire.media import Media, find_media
from wispgate.wire.provider_api import Target

BYTES_PER_TOKEN = 4
# What a provider's template adds to a prompt, and to one with tools. xAI adds a system prompt too.
_TEMPLATE_TOKENS = 50
_TOOLS_TEMPLATE_TOKENS = 750
SYSTEM_PROMPT_TOKENS = {"xai": 1250}
# Gemini's rate, the highest that is known.
_AUDIO_TOKENS_PER_SECOND = 32
# Other models scale an image down, to fewer tokens than `image_tokens`.
_READS_FULL_SIZE = re.compile(r"gpt-(5\.[4-9]|[6-9])")
# A cap that leaves a reasoning model room for an ordinary answer, and Anthropic's least thinking budget.
_THINKING_ROOM = 4096
_MIN_THINKING_CAP = 1024
# Each has a fee of its own, or gets round the output cap on some server.
_UNBOUNDED_FIELDS = frozenset({
    "N", "audio", "best_of", "max_new_tokens", "max_output_tokens", "n_cmpl", "n_predict", "plugins",
    "prediction", "search_parameters", "service_tier", "web_search_options", "compaction",
    "context_management", "inference_geo", "speed", "agent_count",
})  # fmt: skip
_STANDARD_TIERS = ("auto", "default", "flex", "standard", "standard_only", "global")
_HARMLESS_VALUES = frozenset(map(json.encode, (None, *_STANDARD_TIERS)))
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


class _InputBound(Struct, gc=False):
    """The most tokens that a request can hold, by how they are priced."""

    text: int
    image: int = 0
    audio: int = 0
    unknown: int = 0
    """The rest of the context window, for attachments that couldn't be measured."""

    @property
    def total(self) -> int:
        return self.text + self.image + self.audio + self.unknown


class CostEstimator:
    """Bounds one call's tokens and cost. Its attachments count only once they have been measured."""

    def __init__(
        self,
        caller: Caller,
        prompt: Prompt,
        deployment: Deployment,
        target: Target,
        body: bytes,
        published: PublishedPrices | None,
    ) -> None:
        """Refuse a call whose cost must have a bound, and has none."""
        self._prompt = prompt
        self._deployment = deployment
        self._model = deployment.model
        self._target = target
        self._body = body
        self._has_budget = caller.has_budget
        self._is_capped = caller.is_capped
        has_parts = prompt.has_parts or list in [type(message.content) for message in prompt.messages or ()]
        self._media = find_media(body) if has_parts else Media()
        self._price_table = price_table_for(self._model, has_budget=self._has_budget, published=published)
        if self._is_capped:
            _refuse_unbounded_fields(prompt)
        if self._has_budget:
            _refuse_unbounded_model(prompt, deployment, self._price_table)
            if target.defaults and not is_free(self._model):
                _refuse_unbounded_params(prompt, deployment, target.defaults)
        template = _TOOLS_TEMPLATE_TOKENS if prompt.server_tools or prompt.client_tools else _TEMPLATE_TOKENS
        template += SYSTEM_PROMPT_TOKENS.get(self._model.provider, 0)
        text = len(body) - self._media.size + template  # No token is shorter than a byte.
        self._max_input = _InputBound(text, self._media.images * self._model.image_tokens)

    @property
    def needs_measuring(self) -> bool:
        return self._has_budget and bool(self._media.attachments or self._has_full_size_images)

    async def measure(self) -> None:
        """Add files, audio and large images to the bound. This can take seconds of CPU."""
        if self._has_full_size_images:
            sizes = await asyncio.to_thread(attachments.patch_tokens, self._media.full_size_images)
            self._max_input.image += sum(max(0, tokens - self._model.image_tokens) for tokens in sizes)
        if self._media.attachments and self._price_table:
            await _add_attachments(self._max_input, self._media, self._model, self._price_table)

    def estimate(self, run_id: str | None, *, is_request: bool, may_ask_standard_rate: bool) -> CostEstimate:
        """Return what the call must reserve."""
        prompt = self._prompt
        table = self._price_table
        likely_input = likely_input_tokens(self._model, self._body, self._media)
        choices = prompt.choices or self._target.defaults.get("n", 1)
        ceiling = None
        # Without a cap nothing is reserved. This is only what the call is charged if its process dies.
        if table and not self._is_capped:
            rates = table.highest_rates(likely_input, billing.STANDARD_CONDITIONS)
            ceiling = CostCeiling(likely_input * rates.input, 0) if rates else None
        estimate = CostEstimate(
            model=self._deployment.name,
            run_id=run_id,
            is_request=is_request,
            price_table=table,
            ceiling=ceiling,
            likely_input=likely_input,
            max_input=self._max_input.total,
            has_media=bool(self._media.images or self._media.attachments),
            choices=0 if prompt.api == "embeddings" else choices,
            cap=None,
            is_client_cap=prompt.max_output is not None,
        )
        return self._with_cap(estimate, may_ask_standard_rate) if self._is_capped else estimate

    def _with_cap(self, estimate: CostEstimate, may_ask_standard_rate: bool) -> CostEstimate:
        """Add the output cap, and the most that the call can cost under it."""
        model = self._model
        table = self._price_table
        choices = estimate.choices
        reasons = will_reason(self._target.effort, model.profile)
        thinks_hard = reasons and self._target.effort not in (None, "none", "minimal", "low")
        has_tools = self._prompt.server_tools or self._prompt.client_tools
        uncapped = model.profile.uncapped_output_tokens * choices if reasons or has_tools else 0
        options = billing.read_options(self._body)
        rates = table.highest_rates(estimate.max_input, options.conditions) if table else None
        estimate = replace(
            estimate,
            ceiling=self._ceiling(rates, uncapped, choices) if rates else None,
            cap=self._target.cap,
            uncapped=uncapped,
            min_cap=_MIN_THINKING_CAP if thinks_hard and not uncapped else MIN_CAP,
            thinking_room=_THINKING_ROOM if reasons or uncapped else 0,
            advice=_advice(self._max_input, uncapped, thinks_hard=thinks_hard),
        )
        if choices and table and rates:
            saving = _find_saving(table, rates, estimate.max_input, options, model)
            if saving and saving.fields and may_ask_standard_rate:
                ceiling = self._ceiling(saving.rates, uncapped, choices)
                standard = replace(estimate, ceiling=ceiling, added_fields=saving.fields)
                return replace(estimate, at_standard_rate=standard)
            if saving:
                return replace(estimate, advice=f"{estimate.advice} {saving.advice}".lstrip())
        return estimate

    def _ceiling(self, rates: Rates, uncapped: int, choices: int) -> CostCeiling:
        tokens = self._max_input
        text_rate = self._text_rate(rates)
        image_rate = max(text_rate, rates.input_image)
        audio_rate = max(text_rate, rates.input_audio)
        fixed = tokens.text * text_rate + tokens.image * image_rate + tokens.audio * audio_rate
        fixed += tokens.unknown * max(image_rate, audio_rate) + uncapped * rates.output + rates.request
        return CostCeiling(fixed, rates.output * choices)

    def _text_rate(self, rates: Rates) -> int:
        """Return the most that a token of text can cost, with any cache write that it can cause."""
        rate = max(rates.input, rates.cached)
        # Anthropic writes to its cache only where a request has a mark. Others write unasked.
        is_anthropic = self._model.provider == "anthropic"
        if rates.cache_write > rate and (not is_anthropic or billing.may_mark_cache(self._body)):
            rate = rates.cache_write
        return rates.cache_write_long if rates.cache_write_long > rate and self._may_ask_long_cache else rate

    @cached_property
    def _may_ask_long_cache(self) -> bool:
        return billing.may_ask_long_cache(self._body)  # It searches the whole body.

    @property
    def _has_full_size_images(self) -> bool:
        name = self._model.base_model or self._model.model
        return bool(self._media.full_size_images and _READS_FULL_SIZE.search(name))


def likely_input_tokens(model: ModelConfig, body: bytes, media: Media) -> int:
    return (len(body) - media.size + media.images * model.image_tokens) // BYTES_PER_TOKEN


class _Saving(Struct, frozen=True):
    """The lower rates of a request that rules out the priority tier, or OpenRouter's dearer hosts."""

    rates: Rates
    fields: dict[str, Any]
    """The fields that the request needs for them. Empty if the client or the config has chosen otherwise."""
    advice: str
    """What a refusal adds when the request can't have those fields."""


def _find_saving(
    table: PriceTable, rates: Rates, input_tokens: int, options: billing.BillingOptions, model: ModelConfig
) -> _Saving | None:
    """Find lower rates that the request could be held to."""
    tier = {"service_tier": "default"}
    lower = table.highest_rates(input_tokens, tier | options.conditions)
    if lower and lower != rates:
        is_supported = {"service_tier", "service_tier=default"}.isdisjoint(model.profile.unsupported)
        advice = (
            "That allows for the priority rate, which `service_tier: default` rules out, "
            "as does a `price` on the model."
        )
        return _Saving(lower, tier if is_supported and options.service_tier is None else {}, advice)
    lower = table.highest_rates(input_tokens, AT_LIST_PRICE | options.conditions)
    if lower and lower != rates:
        routing = options.provider or {}
        fields = {}
        if isinstance(routing, dict) and "max_price" not in routing:
            max_price = {"prompt": lower.input / 10**6, "completion": lower.output / 10**6}
            fields["provider"] = routing | {"max_price": max_price}
        advice = "That allows for a host at twice the list price, unless the model has a `price`."
        return _Saving(lower, fields, advice)
    return None


async def _add_attachments(tokens: _InputBound, media: Media, model: ModelConfig, table: PriceTable) -> None:
    """Add files and audio to `tokens`. What can't be measured counts as the rest of the context window."""
    rates = table.highest_rates(tokens.total, {})
    if rates and not (rates.input or rates.cache_write_long):
        return
    window = model.max_input_tokens or table.context_window
    if extent := await attachments.measure(media.attachments):
        # A provider shows its model each page of a PDF twice: as text, and as an image.
        pages = extent.pages * model.image_tokens
        audio = extent.audio_seconds * _AUDIO_TOKENS_PER_SECOND
        if not window or tokens.total + extent.text_bytes + pages + audio <= window:
            tokens.text += extent.text_bytes
            tokens.image += pages
            tokens.audio = audio
            return
    if not window:
        message = (
            "Under a budget, a file or audio must be sent inline as a readable PDF, text, WAV or MP3. "
            "For any other, the operator can set the model's `max_input_tokens` in the config."
        )
        raise bad_request(message, "messages")
    tokens.unknown = max(0, window - tokens.total)


def _advice(tokens: _InputBound, uncapped: int, *, thinks_hard: bool) -> str:
    """Explain what makes the call costly, for the message that refuses it."""
    if tokens.unknown:
        return (
            "It has a file or audio that is very long or can't be measured, so it counts as a full context."
        )
    if uncapped:
        return f"No cap limits this model's reasoning and tool calls, so that allows for {uncapped} tokens."
    if thinks_hard:
        return f"That allows {_MIN_THINKING_CAP} tokens for the reasoning that it asks for."
    return ""


def _refuse_unbounded_fields(prompt: Prompt) -> None:
    cap_fields = client_api_for(prompt.api).cap_fields
    for name, value in prompt.fields.items():
        if name in cap_fields or (name == "context_management" and is_clear_only(value)):
            continue
        if path := _unbounded_part(name, value):
            message = f"`{path}` can't be used under a budget or an output cap, since its cost has no bound."
            raise bad_request(message, path)


def _refuse_unbounded_params(prompt: Prompt, deployment: Deployment, params: Mapping[str, Any]) -> None:
    """Refuse a call to which its model's or agent's `params` add something that no budget can hold."""
    for name, value in params.items():
        if name not in prompt.fields and name not in _PRICED_PARAMS and _is_unbounded_param(name, value):
            message = (
                f"Under a budget, {deployment.name!r} can't be used: the config gives it `{name}` in "
                "`params`, whose cost has no bound."
            )
            raise bad_request(message, "model")


def _is_unbounded_param(name: str, value: Any) -> bool:
    match name, value:
        case _, None | []:
            return False
        case "context_management", _:
            return not is_clear_only(value)
        case "venice_parameters", dict(options):
            return any(options.get(search) not in (None, False, "off") for search in _VENICE_SEARCHES)
        case "tools", list(tools):
            kinds = (tool.get("type") for tool in tools if isinstance(tool, dict))
            return any(kind not in (None, "function", "custom") for kind in kinds)
    return name in _HOSTED_PARAMS or bool(_unbounded_part(name, value))


def _unbounded_part(name: str, value: Any) -> str | None:
    """Return the path of whatever in a request's field has a cost that the output cap doesn't limit."""
    if name in _UNBOUNDED_FIELDS or name.lower() in _UNBOUNDED_FIELDS:
        return None if json.encode(value) in _HARMLESS_VALUES else name
    if name not in ("reasoning", "multi_agent"):
        return None
    match name, parse_raw(value):
        case "reasoning", {"mode": mode} if mode not in (None, "standard"):
            return "reasoning.mode"
        case "reasoning", {"experimental": {"persistent": dict()}}:
            return "reasoning.experimental.persistent"
        case "multi_agent", dict(options) if options.get("enabled") is not False:
            return name
    return None


def _refuse_unbounded_model(prompt: Prompt, deployment: Deployment, table: PriceTable | None) -> None:
    """Refuse a model with no known price, and a model or hosted tool whose fees have no bound."""
    if table is None:
        message = (
            f"The model {deployment.name!r} has no known price, so it can't be used under a budget. "
            "The operator can give it `price: {input: ..., output: ...}` in the config, in USD per "
            "million tokens, or name the listed model that it serves in `base_model`."
        )
        raise GatewayError(403, "model_not_priced", message, param="model")
    if prompt.hosted_tools:
        message = "Under a budget, `tools` that the provider runs can't be used: their cost has no bound."
        raise bad_request(message, "tools")
    if found := _UNBOUNDED_MODELS.search(f"{deployment.model.model} {deployment.model.base_model}"):
        message = (
            f"Under a budget, a model with `{found[0]}` in its name can't be used: its cost has no bound."
        )
        raise bad_request(message, "model")
