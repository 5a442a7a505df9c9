"""Spreads each entry of `models` into its deployments, and checks where it falls back to."""

from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from wispgate.config.convert import overlay
from wispgate.config.model_schema import ModelConfig
from wispgate.config.models import resolve_model
from wispgate.config.node import Node, suggestion
from wispgate.config.profiles import Profiles, Provider, check_profile
from wispgate.config.schema import Settings

_ENTRY_ONLY = ("deployments", "fallbacks", "routing")


def resolve_models(
    settings: Settings, root: Node, variables: Mapping[str, str], warnings: list[str]
) -> dict[str, ModelConfig]:
    profiles = Profiles(root["profiles"])
    profiles.check(warnings)
    models = {}
    for name, entry in settings.models.items():
        node = root["models"][name]
        entry = replace(
            entry,
            routing=overlay(settings.routing, entry.routing, node["routing"]),
            drop_params=entry.drop_params if node["drop_params"].given else settings.drop_params,
            fallbacks=_fallbacks(name, node["fallbacks"], settings.models),
        )
        pool = [
            resolve_model(name, *each, variables, warnings) for each in _pool(entry, node, profiles, warnings)
        ]
        models[name] = replace(pool[0], deployments=pool) if entry.deployments else pool[0]
    return models


def entry_for(name: str, entries: Collection[str]) -> str | None:
    """The entry that serves a name: its own, or else the longest wildcard that fits."""
    if name in entries:
        return name
    return max((pattern for pattern in entries if _fits(pattern, name)), key=len, default=None)


def _fits(pattern: str, name: str) -> bool:
    prefix, star, suffix = pattern.partition("*")
    return bool(star) and len(name) >= len(pattern) and name.startswith(prefix) and name.endswith(suffix)


def _fallbacks(name: str, node: Node, entries: Collection[str]) -> list[str]:
    for item in node.items():
        target = item.text().strip()
        if "*" in target:
            raise item.mistake("a fallback is one model; write a name that the * would match")
        if target == name:
            raise item.mistake("a model can't fall back to itself; set `routing.retries` to try it again")
        if not entry_for(target, entries):
            others = [other for other in entries if other != name]
            raise item.mistake(
                f"unknown model; {suggestion(target, others) if others else 'add it to `models`'}"
            )
    return list(dict.fromkeys(item.text().strip() for item in node.items()))


def _pool(
    entry: ModelConfig, node: Node, profiles: Profiles, warnings: list[str]
) -> Iterator[tuple[ModelConfig, Node, Provider]]:
    shared = _checked(node["profile"], warnings)
    provider = profiles.named_by(node["provider"])
    if not entry.deployments:
        yield entry, node, provider.under(shared)
    for deployment, own in zip(entry.deployments, node["deployments"].items(), strict=True):
        for key in _ENTRY_ONLY:
            if own[key].given:
                raise own[key].mistake("this belongs to the model, not to one deployment; move it up")
        merged = own.holding(node.given_entries() | own.given_entries())
        its_provider = profiles.named_by(merged["provider"])
        takes_key = entry.api_key and not own["api_key"].given
        if takes_key and node["provider"].given and its_provider.name != provider.name:
            fix = "move `api_key` into the deployments that it is for"
            warnings.append(own.remark(f"{its_provider.name} is sent the key for {provider.name}; {fix}"))
        whole = replace(overlay(entry, deployment, own), deployments=[])
        yield whole, merged, its_provider.under(shared).under(_checked(own["profile"], warnings))


def _checked(profile: Node, warnings: list[str]) -> Node:
    if profile["extends"].given:
        raise profile["extends"].mistake("a model names its profile with `provider`; move the name there")
    if profile.given:
        check_profile(profile, warnings)
    return profile
