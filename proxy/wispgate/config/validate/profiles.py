"""Validates profiles, and layers the file's profile settings over the built-in ones."""

import re
from dataclasses import dataclass
from datetime import date
from typing import Any
from urllib.parse import SplitResult, parse_qs, urlsplit

from msgspec.structs import replace

from wispgate.config.schema.builtin_profiles import ALIASES, COMPATIBLE, PROVIDERS
from wispgate.config.yaml.addresses import check_header_name, check_headers, parse_base_url
from wispgate.config.yaml.convert import convert
from wispgate.config.yaml.node import Node, suggest
from wispgate.core.profile import Profile, Rule

_OPENAI_HOST = re.compile(r"([a-z0-9-]+\.)?api\.openai\.com")
_AZURE_DATE = re.compile(r"[0-9]{4}-")
# The first of Azure's dated versions to know `max_completion_tokens` and `stream_options`.
_AZURE_MODERN = "2024-09-01"
_PROVIDER_ONLY_KEYS = ("extends", "base_url", "api_path", "key_variables", "key_header", "headers", "models")


@dataclass(frozen=True)
class Provider:
    """A built-in profile, and the file's settings that override it."""

    name: str
    """The name of the built-in profile."""
    layers: tuple[Node, ...] = ()
    """The overrides. Later ones win."""

    def with_layer(self, layer: Node) -> "Provider":
        return Provider(self.name, (*self.layers, layer)) if layer.is_set else self

    def profile(self, url: SplitResult | None = None) -> Profile:
        """Return the merged profile, for a model at `url`."""
        profile = _base_profile_for(url, self.name) if url else PROVIDERS[self.name]
        for layer in self.layers:
            added = convert(layer, Profile).headers
            # Merged, so that adding a header doesn't remove one that the provider requires.
            headers = profile.headers | {name.lower(): value for name, value in added.items()}
            overrides = _explicit_settings(layer.without("models")) | {"headers": headers}
            profile = profile.with_overrides(**overrides)
            profile = replace(profile, models=[*profile.models, *map(_to_rule, layer["models"].items())])
        return replace(profile, extends="", key_header=profile.key_header.lower())

    def is_key_host(self, url: SplitResult) -> bool:
        """True if `url` is the host that this provider's key variables are meant for."""
        address = PROVIDERS[self.name].base_url
        key_url = None if self.name == "azure" else address
        for layer in self.layers:
            address = layer["base_url"].stripped() or address
            if layer["key_variables"].is_set:
                key_url = address
        if key_url is None:
            return url.scheme == "https" and (url.hostname or "").endswith(".azure.com")
        expected = urlsplit(key_url)
        return not key_url or (url.scheme, url.netloc.lower()) == (expected.scheme, expected.netloc.lower())


class ProfileRegistry:
    """Looks up providers by name, among the built-in profiles and the file's `profiles`."""

    def __init__(self, node: Node) -> None:
        self._custom: dict[str, Node] = {}
        for name, entry in node.entries().items():
            if self._custom.setdefault(name.lower(), entry) is not entry:
                raise entry.error("this name is already used in another letter case; keep one of the two")

    def check(self, warnings: list[str]) -> None:
        for name, entry in self._custom.items():
            check_profile(entry, warnings)
            self.find(name)

    def require(self, node: Node, visited: tuple[str, ...] = ()) -> Provider:
        """Return the provider that `node` names. `visited` detects a cycle of `extends`."""
        name = node.stripped() if node.is_set else COMPATIBLE
        if self._canonical(name) in visited:
            raise node.error("these profiles extend each other in a circle; have one extend a built-in one")
        if provider := self.find(name, visited):
            return provider
        raise node.error(f"unknown provider; {suggest(name, dict.fromkeys([*PROVIDERS, *self._custom]))}")

    def find(self, name: str, visited: tuple[str, ...] = ()) -> Provider | None:
        name = self._canonical(name)
        custom = self._custom.get(name)
        if custom and custom["extends"].is_set:
            is_override = name in PROVIDERS and custom["extends"].stripped().lower() == name
            base = Provider(name) if is_override else self.require(custom["extends"], (*visited, name))
        elif name in PROVIDERS:
            base = Provider(name)
        elif custom:
            base = self.require(custom.with_value(ALIASES.get(name, COMPATIBLE)), (*visited, name))
        else:
            return None
        return base.with_layer(custom) if custom else base

    def _canonical(self, name: str) -> str:
        name = name.lower()
        return name if name in self._custom else ALIASES.get(name, name)


def check_profile(node: Node, warnings: list[str]) -> None:
    profile = convert(node, Profile)
    check_headers(node["headers"], warnings)
    if node["key_header"].is_set:
        check_header_name(node["key_header"])
    if node["base_url"].is_set:
        node["base_url"].parse(parse_base_url)
    if not re.fullmatch(r"(/[^/?#\s]+)*", profile.api_path):
        raise node["api_path"].error("expected a path such as /v1, with no slash at its end")
    if not profile.apis:
        raise node["apis"].error("this is empty; list one or more of chat, responses and messages")
    for new_name in node["renamed"].entries().values():
        if not new_name.stripped():
            fix = "give the provider's name, or list the field as `unsupported`"
            raise new_name.error(f"this is empty; {fix}")
    node["budget_thinkers"].compile_regex(re.compile)
    node["argument_names"].compile_regex(re.compile)
    if profile.shuts_down:
        try:
            date.fromisoformat(profile.shuts_down)
        except ValueError:
            raise node["shuts_down"].error("expected a day such as 2027-01-14") from None
    for rule in node["models"].items():
        if not convert(rule["match"], list[str]):
            raise rule["match"].error("a rule needs the globs of its models' names, such as [gpt-7*]")
        for key in _PROVIDER_ONLY_KEYS:
            if rule[key].is_set:
                raise rule[key].error("this belongs to the whole provider; move it out of the rule")
        check_profile(rule.without("match"), warnings)


def _to_rule(node: Node) -> Rule:
    return {"match": convert(node["match"], list[str]), **_explicit_settings(node.without("match"))}


def _explicit_settings(node: Node) -> dict[str, Any]:
    profile = convert(node, Profile)
    return {name: getattr(profile, name) for name in node.non_null_entries()}


def _base_profile_for(url: SplitResult, name: str) -> Profile:
    """Return a built-in profile, without the features that the server at `url` probably lacks."""
    profile = PROVIDERS[name]
    is_openai = bool(_OPENAI_HOST.fullmatch(url.hostname or ""))
    if name == "openai" and not is_openai:
        # This is how LiteLLM names any compatible server.
        return replace(PROVIDERS[COMPATIBLE], base_url=profile.base_url, key_variables=profile.key_variables)
    if name == COMPATIBLE and is_openai:
        return replace(PROVIDERS["openai"], base_url="", key_variables=[], apis=["chat"])
    version = parse_qs(url.query).get("api-version", [""])[0]
    if name == "azure" and "/deployments/" in url.path:
        profile = replace(profile, apis=["chat"], developer_role=False)
        if _AZURE_DATE.match(version) and version < _AZURE_MODERN:
            return replace(profile, max_tokens_field="max_tokens", stream_options=False)
    return profile
