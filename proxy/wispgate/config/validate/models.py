"""Validates `models`: expands each entry into its deployments, and fills in what their providers imply."""

import re
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import SplitResult, parse_qs, quote

from msgspec.structs import replace

from wispgate.config.schema.models import ModelConfig, entry_for
from wispgate.config.schema.settings import OPENROUTER, Settings
from wispgate.config.validate.profiles import ProfileRegistry, Provider, check_profile
from wispgate.config.yaml.addresses import check_header_value, check_headers, parse_base_url
from wispgate.config.yaml.convert import overlay
from wispgate.config.yaml.environment import first_set
from wispgate.config.yaml.node import Node, suggest
from wispgate.core.errors import SetupError

_ENTRY_ONLY_KEYS = ("deployments", "fallbacks", "routing")
_CLIENT_FIELDS = ("model", "messages", "stream")
_REASONING_TAG = re.compile(r"[A-Za-z_][A-Za-z0-9_:.-]{0,63}")


def resolve_models(
    settings: Settings, root: Node, variables: Mapping[str, str], warnings: list[str]
) -> dict[str, ModelConfig]:
    profiles = ProfileRegistry(root["profiles"])
    profiles.check(warnings)
    models = {}
    for name, entry in settings.models.items():
        node = root["models"][name]
        entry = replace(
            entry,
            routing=overlay(settings.routing, entry.routing, node["routing"]),
            drop_params=entry.drop_params if node["drop_params"].is_set else settings.drop_params,
            fallbacks=_resolve_fallbacks(name, node["fallbacks"], settings.models),
        )
        deployments = _expand_deployments(entry, node, profiles, warnings)
        pool = [_resolve_deployment(name, *deployment, variables, warnings) for deployment in deployments]
        models[name] = replace(pool[0], deployments=pool) if entry.deployments else pool[0]
    return models


def unknown_model_error(node: Node, models: Collection[str]) -> SetupError:
    fix = suggest(node.stripped(), models) if models else "add it to `models`"
    return node.error(f"unknown model; {fix}")


def _resolve_fallbacks(name: str, node: Node, entries: Collection[str]) -> list[str]:
    for item in node.items():
        target = item.stripped()
        if "*" in target:
            raise item.error("a fallback is one model; write a name that the * would match")
        if target == name:
            raise item.error("a model can't fall back to itself; set `routing.retries` to try it again")
        if not entry_for(target, entries):
            raise unknown_model_error(item, [other for other in entries if other != name])
    return list(dict.fromkeys(item.stripped() for item in node.items()))


def _expand_deployments(
    entry: ModelConfig, node: Node, profiles: ProfileRegistry, warnings: list[str]
) -> Iterator[tuple[ModelConfig, Node, Provider]]:
    """Yield each deployment, with the keys that it inherits from its entry, and its node and provider."""
    shared = _check_inline_profile(node["profile"], warnings)
    provider = profiles.require(node["provider"])
    if not entry.deployments:
        yield entry, node, provider.with_layer(shared)
    for deployment, item in zip(entry.deployments, node["deployments"].items(), strict=True):
        for key in _ENTRY_ONLY_KEYS:
            if item[key].is_set:
                raise item[key].error("this belongs to the model, not to one deployment; move it up")
        merged = item.with_value(node.non_null_entries() | item.non_null_entries())
        item_provider = profiles.require(merged["provider"])
        inherits_key = entry.api_key and not item["api_key"].is_set
        if inherits_key and node["provider"].is_set and item_provider.name != provider.name:
            fix = "move `api_key` into the deployments that it is for"
            warnings.append(item.warning(f"{item_provider.name} is sent the key for {provider.name}; {fix}"))
        complete = replace(overlay(entry, deployment, item), deployments=[])
        item_profile = _check_inline_profile(item["profile"], warnings)
        yield complete, merged, item_provider.with_layer(shared).with_layer(item_profile)


def _check_inline_profile(profile: Node, warnings: list[str]) -> Node:
    if profile["extends"].is_set:
        raise profile["extends"].error("a model names its profile with `provider`; move the name there")
    if profile.is_set:
        check_profile(profile, warnings)
    return profile


def _resolve_deployment(
    name: str,
    model: ModelConfig,
    node: Node,
    provider: Provider,
    variables: Mapping[str, str],
    warnings: list[str],
) -> ModelConfig:
    """Validate one deployment, and fill in its model name, address, key and profile."""
    upstream = _resolve_upstream_name(name, model, node)
    model = replace(model, provider=provider.name, profile=provider.profile(), model=upstream)
    check_params(model.params, node["params"])
    _check_auth(model, node["auth"])
    if provider.name == "mock":
        _check_script(node["script"])
    elif model.script:
        raise node["script"].error("only a scripted model has a script; set `provider: mock` or remove it")
    else:
        check_headers(node["headers"], warnings)
        url = _resolve_base_url(model, node["base_url"])
        model = replace(model, base_url=url.geturl(), profile=provider.profile(url))
        if provider.is_key_host(url):
            model = replace(model, api_key=_resolve_api_key(model, node["api_key"], variables, warnings))
        check_header_value(node["api_key"].with_value(model.api_key))
        sends_bearer = (model.api_key or model.auth) and model.profile.key_header == "authorization"
        if sends_bearer and "@" in url.netloc:
            message = "a password here and a key both need the Authorization header; keep one"
            raise node["base_url"].error(message)
    _warn_of_shutdown(model, node, warnings)
    return _resolve_reasoning(model, node["reasoning"])


def _resolve_upstream_name(name: str, model: ModelConfig, node: Node) -> str:
    if not name or name.count("*") > 1:
        raise node.error("a model's name can't be empty, and holds one * at most")
    if model.model.count("*") > name.count("*"):
        raise node["model"].error("this may hold one *, and only if the name that clients send holds one")
    return model.model or ("*" if "*" in name else name)


def check_params(params: dict[str, Any], node: Node) -> None:
    for field in _CLIENT_FIELDS:
        if field in params:
            raise node[field].error("each request sets this field; remove it")
    for field in ("n", "max_tokens", "max_completion_tokens", "max_output_tokens"):
        if field in params and not (type(params[field]) is int and params[field] > 0):
            raise node[field].error("expected a whole number above zero")


def _warn_of_shutdown(model: ModelConfig, node: Node, warnings: list[str]) -> None:
    if day := model.effective_profile.shuts_down:
        tense = "shuts" if day >= datetime.now(UTC).date().isoformat() else "shut"
        message = f"{model.provider} {tense} this model down on {day}; name a current one"
        warnings.append(node.warning(message))


def _check_auth(model: ModelConfig, node: Node) -> None:
    if model.auth and model.provider != OPENROUTER:
        raise node.error("users can sign in only to OpenRouter; set `provider: openrouter`")
    headers = map(str.lower, model.headers | model.profile.headers)
    if model.auth and (model.api_key or model.profile.key_header in headers):
        raise node.error("each user's own key is sent; remove this, or the model's own key")


def _resolve_base_url(model: ModelConfig, node: Node) -> SplitResult:
    default_url = model.profile.base_url
    if node.is_set and not model.base_url and default_url:
        # Falling back to the provider would send it prompts that were meant for another server.
        raise node.error(f"this is empty; set it, or remove it to use the address of {model.provider}")
    if not (model.base_url or default_url):
        hint = "" if model.provider == "azure" else ", or name a provider such as `provider: openai`"
        raise node.error(f"the provider {model.provider} has no address of its own; set it{hint}")
    with node.locate_errors():
        url = parse_base_url(model.base_url or default_url)
    if "messages" in model.profile.apis:
        url = url._replace(path=url.path.removesuffix("/messages"))
    if url.path:
        return url
    if model.provider == "azure" and "api-version" in parse_qs(url.query):
        if "*" in model.model:
            raise node.error("with an api-version, the URL names one deployment; remove it to use a *")
        return url._replace(path=f"/openai/deployments/{quote(model.model, safe='')}")
    return url._replace(path=model.profile.api_path)


def _resolve_api_key(
    model: ModelConfig, node: Node, variables: Mapping[str, str], warnings: list[str]
) -> str:
    names = model.profile.key_variables
    if model.api_key or model.auth or not names:
        return model.api_key
    key = "" if node.is_set else first_set(variables, *names)
    if not (key or model.headers or model.profile.key_header in model.profile.headers):
        fix = "this is empty" if node.is_set else f"set this or {names[0]}"
        warnings.append(node.warning(f"{model.provider} refuses calls without a key; {fix}"))
    return key


def _resolve_reasoning(model: ModelConfig, node: Node) -> ModelConfig:
    if not _REASONING_TAG.fullmatch(model.reasoning.tag):
        raise node["tag"].error("expected the tag's name alone, such as think, without < or >")
    if model.reasoning.mode != "tag-based":
        for key in ("tag", "opened"):
            if node[key].is_set and not node["mode"].is_set:
                raise node[key].error("only tag-based reasoning has a tag; add `mode: tag-based`")
        return model
    if "chat" not in model.profile.apis:
        raise node["mode"].error("tags are read from the chat API, which this provider lacks; use `native`")
    # A reply that passed through in another API would keep its tags.
    return replace(model, profile=model.profile.with_overrides(apis=["chat"], tools_need_responses="never"))


def _check_script(script: Node) -> None:
    for scene in script.items():
        if not scene["steps"].items():
            raise scene["steps"].error("a scene needs at least one step")
        scene["when"].compile_regex(lambda text: re.compile(text, re.IGNORECASE))
