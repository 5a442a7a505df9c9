"""Chooses the deployments that `check --live` talks to."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

import click
from msgspec.structs import replace

from wispgate.config import ModelConfig, RoutingConfig, Settings
from wispgate.config.schema.models import entry_for
from wispgate.core.sanitize import escape_unprintable

_EMBEDDING_NAME = re.compile(r"embed(dings?)?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class CheckTarget:
    """One deployment of one model name, as the check sees it."""

    name: str
    """The name that clients send."""
    entry: str
    """Its key under `models`, which may be a wildcard."""
    number: int | None
    """Its place in the entry's `deployments`, from 1."""
    model: ModelConfig
    """Without fallbacks, retries or other deployments, any of which could hide a failure."""

    @property
    def label(self) -> str:
        return f"{self.name}, deployment {self.number}" if self.number else self.name

    @property
    def looks_like_embeddings(self) -> bool:
        return bool(_EMBEDDING_NAME.search(self.model.base_model or self.model.model))

    @property
    def reason_to_skip(self) -> str | None:
        if self.model.provider == "mock":
            return "A mock model plays a script, and has no provider to check."
        if self.model.auth:
            return "It uses each user's own key. To check it, add a copy with `api_key` in place of `auth`."
        if "*" in self.name:
            return f"Name one of this wildcard's models: --model {self.name.replace('*', 'NAME')}"
        return None


def select_deployments(settings: Settings, names: Sequence[str]) -> list[CheckTarget]:
    """Return the deployments of the named models and agents, or else of every model in the config."""
    agents = settings.agents
    if names:
        models = [agents[name].model if name in agents else name for name in names]
    else:
        # Agents and fallbacks may name models that only a wildcard serves.
        fallbacks = (name for model in settings.models.values() for name in model.fallbacks)
        models = [*settings.models, *fallbacks, *(agent.model for agent in agents.values())]
    return [deployment for name in dict.fromkeys(models) for deployment in _deployments_for(name, settings)]


def format_location(model: ModelConfig) -> str:
    """Return the provider's name for a model, and its host. The rest of a URL may hold a secret."""
    return f"{model.model} at {host_for(model) or model.provider}"


def host_for(model: ModelConfig) -> str:
    return urlsplit(model.base_url).netloc.rpartition("@")[2]


def _deployments_for(name: str, settings: Settings) -> Iterator[CheckTarget]:
    entry = entry_for(name, settings.models)
    if entry is None or ("*" in name and name != entry):
        known = ", ".join([*settings.models, *settings.agents]) or "none"
        raise click.UsageError(escape_unprintable(f"The config has no model {name!r}. It has: {known}."))
    prefix, _, suffix = entry.partition("*")
    matched = name.removeprefix(prefix).removesuffix(suffix)
    pool = settings.models[entry].pool
    for number, model in enumerate(pool, start=1):
        isolated = replace(
            model,
            model=model.model.replace("*", matched),
            deployments=[],
            fallbacks=[],
            routing=RoutingConfig(retries=0),
        )
        yield CheckTarget(name, entry, number if len(pool) > 1 else None, isolated)
