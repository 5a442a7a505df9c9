"""Asks providers which models they have, to list the names that a wildcard serves and to learn prices."""

import asyncio
import re
import time
from dataclasses import dataclass, field
from typing import Any

import msgspec
import structlog

from wispgate.access.billing import rates
from wispgate.access.billing.rates import PublishedPrices
from wispgate.config import LimitsConfig, ModelConfig, Settings
from wispgate.config.schema.models import entry_for
from wispgate.core.background import BackgroundTasks
from wispgate.core.caller import Caller
from wispgate.core.errors import GatewayError
from wispgate.core.globs import may_match
from wispgate.core.sanitize import Secrets
from wispgate.net.clients import HttpClients
from wispgate.providers import http
from wispgate.providers.signing import RequestSigner, signer_for
from wispgate.wire.json import DECODE_ERRORS
from wispgate.wire.provider_api import has_openai_routes

_FRESH_SECONDS = 300
_RETRY_SECONDS = 30
_MAX_MODELS = 5000
_MAX_PAGES = 10
_MAX_NAME = 200
# Azure lists the models that could be deployed, while requests must name deployments.
_WITHOUT_A_LIST = ("azure", "mock")
# These choose among a model's hosts on OpenRouter, and have no entries of their own.
_ROUTING_VARIANT = re.compile(":(nitro|floor|exacto)$")

_Listing = dict[str, PublishedPrices | None]
"""Each model's id, with its prices if the provider gives them."""

log = structlog.get_logger()


class _Model(msgspec.Struct):
    id: Any = None
    active: Any = True  # Groq
    lifecycle: Any = None  # Anthropic
    pricing: Any = None  # OpenRouter
    context_length: Any = None
    model_spec: Any = None  # Venice

    @property
    def prices(self) -> PublishedPrices | None:
        if self.model_spec:
            return rates.parse_venice_prices(self.model_spec)
        return rates.parse_openrouter_prices(self.pricing, self.context_length) if self.pricing else None


class _Page(msgspec.Struct):
    data: list[_Model]
    has_more: Any = False
    last_id: Any = None


_DECODER = msgspec.json.Decoder(_Page | list[_Model])  # Together sends a bare list.


@dataclass(slots=True)
class _CacheEntry:
    models: _Listing = field(default_factory=dict)
    expires: float = 0
    """By the monotonic clock; 0 until the first request has ended."""
    refresh: asyncio.Task[None] | None = None


class ModelLists:
    """Caches providers' lists of models, one for each address and key in a config."""

    def __init__(self, clients: HttpClients, secrets: Secrets, limits: LimitsConfig) -> None:
        self._clients = clients
        self._secrets = secrets
        self._limits = limits
        self._cache: dict[tuple[object, ...], _CacheEntry] = {}
        self._tasks = BackgroundTasks()

    async def names(self, settings: Settings, caller: Caller) -> list[str]:
        """List the names that wildcard entries serve and the caller may use. A failing provider adds none."""
        sources = [
            (entry, deployment)
            for entry, model in settings.models.items()
            if any(may_match(glob, entry.partition("*")[0]) for glob in caller.grant.models)
            for deployment in model.pool
            if "*" in deployment.model and deployment.provider not in _WITHOUT_A_LIST
        ]
        lists = await asyncio.gather(*(self._get(deployment) for _, deployment in sources))
        wildcards = [entry for entry in settings.models if "*" in entry]
        names = set()
        for (entry, deployment), ids in zip(sources, lists, strict=True):
            for name in _client_names(entry, deployment.model, ids):
                # A longer wildcard would take this name to another provider.
                if entry_for(name, wildcards) == entry and caller.grant.has_model(name):
                    names.add(name)
        return sorted(names.difference(settings.models, settings.agents))

    async def prices(self, model: ModelConfig) -> PublishedPrices | None:
        """Return the model's prices in its provider's list. None if it has none, or there is no list."""
        listing = await self._get(model)
        name = model.base_model or model.model
        return listing.get(name) or listing.get(_ROUTING_VARIANT.sub("", name))

    async def _get(self, model: ModelConfig) -> _Listing:
        """Return the provider's list. Only the first callers wait: later ones get a stale list meanwhile."""
        headers = http.headers_for(model, {}, {})
        key = (model.base_url, model.profile.key_header, model.api_key, *headers.items())
        entry = self._cache.setdefault(key, _CacheEntry())
        if entry.expires <= time.monotonic() and (entry.refresh is None or entry.refresh.done()):
            entry.refresh = self._tasks.start("model list refresh", self._refresh(entry, model, headers))
        if entry.refresh and not entry.expires:
            await asyncio.shield(entry.refresh)
        return entry.models

    async def _refresh(self, entry: _CacheEntry, model: ModelConfig, headers: dict[str, str]) -> None:
        signer = await signer_for(model)
        try:
            async with asyncio.timeout(self._limits.model_list):
                entry.models = await self._fetch(model, signer, headers)
        except GatewayError as error:
            cause = self._secrets.scrub_problem(signer.explain(error.problem)).message
        except TimeoutError:
            cause = f"No whole list came within {self._limits.model_list:g} s (limits.model_list)."
        except DECODE_ERRORS:
            cause = "The answer is not a list of models."
        else:
            entry.expires = time.monotonic() + _FRESH_SECONDS
            return
        log.warning("models not listed", provider=model.provider, cause=cause)
        entry.expires = time.monotonic() + _RETRY_SECONDS

    async def _fetch(self, model: ModelConfig, signer: RequestSigner, headers: dict[str, str]) -> _Listing:
        is_paged = not has_openai_routes(model.profile)
        query = {"limit": "1000"} if is_paged else {}
        found: list[_Model] = []
        for _ in range(_MAX_PAGES):
            url = http.url_for(model, "/models", query)
            endpoint = self._clients.providers.get_endpoint(url, self._limits.model_list)
            response = await http.HttpRequest(endpoint, signer, headers).fetch(self._limits.provider_event)
            page = _DECODER.decode(response)
            page = _Page(page) if isinstance(page, list) else page
            found += page.data
            if not (is_paged and page.has_more and page.last_id) or len(found) >= _MAX_MODELS:
                break
            query["after_id"] = str(page.last_id)
        prefix = "models/" if model.provider == "gemini" else ""
        usable = filter(_is_usable, found[:_MAX_MODELS])
        listing = {item.id.removeprefix(prefix): item.prices for item in usable}
        return {name: prices for name, prices in listing.items() if self._secrets.scrub(name) == name}


def _is_usable(model: _Model) -> bool:
    has_name = isinstance(model.id, str) and len(model.id) <= _MAX_NAME and model.id.isprintable()
    return has_name and model.active is not False and model.lifecycle != "retired"


def _client_names(entry: str, upstream: str, ids: _Listing) -> list[str]:
    """Map a provider's ids back to the names that lead to them: `fast/*` to `llama-*` gives `fast/4`."""
    prefix, _, suffix = upstream.partition("*")
    matching = (model_id for model_id in ids if entry_for(model_id, [upstream]))
    return [entry.replace("*", model_id[len(prefix) : len(model_id) - len(suffix)]) for model_id in matching]
