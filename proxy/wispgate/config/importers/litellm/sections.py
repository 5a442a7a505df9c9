"""Translates the sections of a LiteLLM file: includes, general settings, aliases, routing and fallbacks."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from wispgate.config.importers.litellm.deployment import (
    LiteLLMDeployment,
    expand_any_provider,
    withheld_warnings,
)
from wispgate.config.importers.litellm.tracking import (
    TrackedSection,
    normalize_bool,
    take_first,
    unused_setting_warnings,
)
from wispgate.config.schema.models import entry_for
from wispgate.config.schema.settings import Settings
from wispgate.config.validate.profiles import ProfileRegistry
from wispgate.config.yaml.convert import convert, refuse_misspelled_keys
from wispgate.config.yaml.environment import expand_variables, first_set
from wispgate.config.yaml.node import Node, Unresolved
from wispgate.config.yaml.parse import read_yaml
from wispgate.core.units import MIB

_SECTIONS = (
    "model_list",
    "litellm_settings",
    "general_settings",
    "router_settings",
    "environment_variables",
    "credential_list",
    "include",
)
_ROUTING_KEYS = {
    "retries": "num_retries",
    "backoff": "retry_after",
    "allowed_fails": "allowed_fails",
    "cooldown": "cooldown_time",
}
_EVERY_MODEL = "*"


def is_litellm_file(root: Node) -> bool:
    return any(section in root.entries() for section in _SECTIONS)


def merge_includes(root: Node) -> Node:
    """Merge in included files. As in LiteLLM, a list extends the earlier one, and other values replace it."""
    merged = dict(root.entries())
    pending = list(root["include"].items())
    seen = {root.file.resolve()}
    while pending:
        entry = pending.pop(0)
        path = entry.file.parent / entry.text()
        if not os.path.isfile(path):  # noqa: PTH113 (pathlib raises for too long a name)
            raise entry.error(f"there is no file {path}; the path is relative to the file that includes it")
        if path.resolve() in seen:
            continue
        seen.add(path.resolve())
        included = read_yaml(path)
        pending += included["include"].items()
        for key, node in included.entries().items():
            previous = merged.get(key)
            if previous and isinstance(previous.value, list) and isinstance(node.value, list):
                node = previous.with_value(previous.value + node.value)
            if node.is_set:
                merged[key] = node
    return root.with_value(merged).without("include")


def declared_variables(root: Node, variables: Mapping[str, str]) -> dict[str, str]:
    """Return `environment_variables`, which override the environment. Unresolvable ones are omitted."""
    declared = expand_variables(root["environment_variables"], variables).entries()
    return {name: node.text() for name, node in declared.items() if not isinstance(node.value, Unresolved)}


def translate(root: Node, variables: Mapping[str, str], warnings: list[str], *, with_models: bool) -> Node:
    """Translate the file. Without `with_models` nothing is served, so ignored settings aren't reported."""
    top = TrackedSection("", root)
    general = TrackedSection("general_settings", top.take("general_settings"))
    library = TrackedSection("litellm_settings", top.take("litellm_settings"))
    router = TrackedSection("router_settings", top.take("router_settings"))
    top.take("environment_variables")
    native = _take_native_keys(top)
    if not native["master_key"].is_set:
        native = native.with_entries(master_key=_translate_master_key(general, variables))
    native = native.with_entries(limits=_translate_limits(native["limits"], general, library, router))
    if not with_models:
        return native

    sections = [top, general, library, router]
    served = _servable_deployments(top, variables, warnings)
    models = {name: _translate_group(group, warnings) for name, group in served.items()}
    for name, node in native["models"].entries().items():
        if name in models:
            raise node.error("model_list has a model of this name too; keep one of the two")
        models[name] = node
    targets: dict[str, str] = {}
    for aliases in (library.take("model_alias_map"), router.take("model_group_alias")):
        models |= _translate_model_aliases(aliases, models, targets, sections, warnings)
    models = _apply_fallbacks(models, targets, router, library, warnings)
    native = native.with_entries(**_translate_defaults(native, router, library))
    sections += [section for group in served.values() for entry in group for section in entry.sections]
    servers = _apply_server_aliases(native["mcp_servers"], library.take("mcp_aliases"), warnings)
    warnings.extend(unused_setting_warnings(sections))
    return native.with_entries(models=native["models"].with_value(models), mcp_servers=servers)


def _take_native_keys(top: TrackedSection) -> Node:
    """Take the top-level keys that are Wispgate's own."""
    refuse_misspelled_keys(top.node, (*Settings.__struct_fields__, *_SECTIONS))
    keys = [key for key in top.node.entries() if key in Settings.__struct_fields__]
    if isinstance(top.node["policies"].value, dict):
        keys.remove("policies")  # LiteLLM's guardrail policies; ours is a directory
    return top.node.with_value({key: top.take(key) for key in keys})


def _translate_master_key(general: TrackedSection, variables: Mapping[str, str]) -> Node:
    node = general.take("master_key")
    if node.is_set:
        if not node.stripped():
            raise node.error("this is empty; set it, or remove it to have a key generated")
        return node
    if first_set(variables, "WISPGATE_MASTER_KEY"):
        return node
    name = "LITELLM_MASTER_KEY"
    return replace(node, value=first_set(variables, name) or None, variable=name)


def _translate_limits(
    limits: Node, general: TrackedSection, library: TrackedSection, router: TrackedSection
) -> Node:
    if not limits["provider_silence"].is_set:
        timeout = take_first((router, "timeout"), (library, "request_timeout"), (router, "stream_timeout"))
        limits = limits.with_entries(provider_silence=timeout)
    if not limits["request_body"].is_set and (size := general.take("max_request_size_mb")).is_set:
        limits = limits.with_entries(request_body=size.with_value(int(convert(size, float) * MIB)))
    return limits


def _servable_deployments(
    top: TrackedSection, variables: Mapping[str, str], warnings: list[str]
) -> dict[str, list[LiteLLMDeployment]]:
    """Group the deployments of `model_list` by name, and warn about those that are skipped."""
    credentials = {
        entry["credential_name"].text(): entry["credential_values"]
        for entry in top.take("credential_list").items()
    }
    profiles = ProfileRegistry(top.node["profiles"])
    model_list = top.take("model_list")
    listed = [LiteLLMDeployment(node, credentials, profiles, variables) for node in model_list.items()]
    names = [entry.name for entry in listed if not entry.skip_reason()] + list(top.node["models"].entries())
    deployments = []
    for entry in listed:
        expanded = entry.is_any_provider and expand_any_provider(entry.node, names, profiles, variables)
        if expanded:
            deployments += [LiteLLMDeployment(node, credentials, profiles, variables) for node in expanded]
            warnings += withheld_warnings(entry.params.node)
        else:
            deployments.append(entry)
    served: dict[str, list[LiteLLMDeployment]] = {}
    for deployment in deployments:
        if not deployment.skip_reason():
            served.setdefault(deployment.name, []).append(deployment)
    skipped = []
    for deployment in deployments:
        if reason := deployment.skip_reason():
            instead = _describe_replacement(deployment.name, served, top.node["models"])
            skipped.append(deployment.node.warning(f"this deployment is skipped: {reason}; {instead}"))
    if skipped and not (served or top.node["models"].entries()):
        fix = "none of these models can be served; add one that can, or empty the list"
        raise model_list.error("\n  ".join([fix, *skipped]))
    warnings += skipped
    return served


def _describe_replacement(name: str, served: Mapping[str, list[LiteLLMDeployment]], native: Node) -> str:
    locations = {name: ", ".join(member.node.key for member in group) for name, group in served.items()}
    locations |= {name: node.key for name, node in native.entries().items()}
    key = entry_for(name, locations)
    return f"{name} is served by {locations[key]}" if key else f"{name} is not served"


def _apply_server_aliases(servers: Node, aliases: Node, warnings: list[str]) -> Node:
    """Give each MCP server one alias: its own `alias`, or else the first in `mcp_aliases`."""
    entries = dict(servers.entries())
    for alias, target in aliases.entries().items():
        name = target.stripped()
        if name in entries and not entries[name]["alias"].is_set:
            entries[name] = entries[name].with_entries(alias=target.with_value(alias))
        else:
            message = "this alias is ignored, since its server is unknown or has another"
            warnings.append(target.warning(message))
    return servers.with_value(entries)


def _translate_model_aliases(
    aliases: Node,
    models: Mapping[str, Node],
    targets: dict[str, str],
    sections: list[TrackedSection],
    warnings: list[str],
) -> dict[str, Node]:
    """Return an entry of `models` for each alias, and record in `targets` the name that it stands for."""
    found = {}
    for alias, target in aliases.entries().items():
        if isinstance(target.value, dict):
            sections.append(TrackedSection("model_group_alias", target))
            target = sections[-1].take("model")
        name = target.stripped()
        if model := models.get(name):
            # If omitted, `model` would default to the alias.
            found[alias] = model if model["model"].is_set else model.with_entries(model=target)
            targets[alias] = targets.get(name, name)
        else:
            message = "this alias is ignored, since no served model has that exact name"
            warnings.append(target.warning(message))
    return found


def _translate_defaults(native: Node, router: TrackedSection, library: TrackedSection) -> dict[str, Node]:
    """Return the top-level `routing` and `drop_params`. Wispgate's keys win, leaving LiteLLM's unused."""
    if router.node["routing_strategy"].stripped() == "simple-shuffle":
        router.take("routing_strategy")
    routing = native["routing"].non_null_entries()
    if "cooldown" not in routing and normalize_bool(router.take("disable_cooldowns")).value == "true":
        routing["cooldown"] = router.node["disable_cooldowns"].with_value(0)
    for key, litellm_key in _ROUTING_KEYS.items():
        if key not in routing:
            routing[key] = take_first((router, litellm_key), (library, litellm_key))
    drop_params = native["drop_params"]
    if not drop_params.is_set:
        drop_params = normalize_bool(library.take("drop_params"))
    return {"routing": native["routing"].with_value(routing), "drop_params": drop_params}


def _translate_group(group: list[LiteLLMDeployment], warnings: list[str]) -> Node:
    """Return the entry of `models` for the deployments that share a name."""
    models = [deployment.as_model() for deployment in group]
    routing = models[0].with_value(_shared_routing(group, warnings))
    weights = _translate_weights(group, warnings)
    if len(group) == 1:
        return models[0].with_entries(routing=routing)
    weighted = [model.with_entries(weight=weight) for model, weight in zip(models, weights, strict=True)]
    return models[0].with_value({"deployments": group[0].node.with_value(weighted), "routing": routing})


def _apply_fallbacks(
    models: Mapping[str, Node],
    aliases: Mapping[str, str],
    router: TrackedSection,
    library: TrackedSection,
    warnings: list[str],
) -> dict[str, Node]:
    """Give each model the fallbacks listed for its name, else for its alias's target, else the default."""

    def dealias(name: str) -> str:
        return aliases.get(name, name)

    lists: dict[str, Node] = {}
    for item in take_first((router, "fallbacks"), (library, "fallbacks")).items():
        for name, targets in item.entries().items():
            _add_fallbacks(lists, name, targets, models, warnings)
    if (default := take_first((router, "default_fallbacks"), (library, "default_fallbacks"))).is_set:
        _add_fallbacks(lists, _EVERY_MODEL, default, models, warnings)

    found = dict(models)
    for name, model in models.items():
        chosen = lists.get(name) or lists.get(dealias(name)) or lists.get(_EVERY_MODEL)
        if chosen and not model["fallbacks"].is_set:
            others = [item for item in chosen.items() if dealias(item.stripped()) != dealias(name)]
            found[name] = model.with_entries(fallbacks=chosen.with_value(others))
    return found


def _add_fallbacks(
    lists: dict[str, Node], name: str, targets: Node, models: Mapping[str, Node], warnings: list[str]
) -> None:
    if name in lists:
        reason = "an earlier list is for the same models"
    elif name != _EVERY_MODEL and name not in models:
        reason = "no served model has that exact name"
    elif name != _EVERY_MODEL and models[name]["fallbacks"].is_set:
        reason = "the model has its own"
    else:
        lists[name] = targets.with_value(list(_servable_fallbacks(targets, models, warnings)))
        return
    warnings.append(targets.warning(f"these fallbacks are ignored, since {reason}"))


def _servable_fallbacks(targets: Node, models: Mapping[str, Node], warnings: list[str]) -> Iterator[Node]:
    for target in targets.items():
        if isinstance(target.value, dict):
            if list(target.value) != ["model"]:
                warnings.append(target.warning("this fallback is ignored, since it changes the request"))
                continue
            target = target["model"]
        if "*" not in target.stripped() and entry_for(target.stripped(), models):
            yield target
        else:
            warnings.append(target.warning("this fallback is ignored, since that model is not served"))


def _shared_routing(group: list[LiteLLMDeployment], warnings: list[str]) -> dict[str, Node]:
    """Merge the deployments' retries and cooldowns: LiteLLM has them per deployment, and we per name."""
    routing: dict[str, Node] = {}
    for deployment in group:
        for key in ("retries", "cooldown"):
            node = take_first((deployment.info, _ROUTING_KEYS[key]), (deployment.params, _ROUTING_KEYS[key]))
            if node.is_set and (first := routing.setdefault(key, node)).text() != node.text():
                warnings.append(node.warning(f"this is ignored; the deployments of a name share {first.key}"))
    return routing


def _translate_weights(group: list[LiteLLMDeployment], warnings: list[str]) -> list[Node]:
    """Weigh as `simple-shuffle` does: by the first measure that any deployment has, and 0 without it."""
    for measure in ("weight", "rpm", "tpm") if len(group) > 1 else ("weight",):
        nodes = [deployment.take_share(measure) for deployment in group]
        if any(node.is_set and convert(node, float) for node in nodes):
            if measure != "weight":
                first = next(node for node in nodes if node.is_set)
                message = "this sets the deployment's share of calls, but is not a limit"
                warnings.append(first.warning(message))
            return [node if node.is_set else node.with_value(0) for node in nodes]
    return [deployment.node.with_value(1) for deployment in group]
