"""Translates the sections of a LiteLLM file: includes, general settings, aliases, routing and fallbacks."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

from wispgate.config.importers.litellm.deployment import LiteLLMDeployment
from wispgate.config.importers.litellm.tracking import TrackedSection, take_first, unused_setting_warnings
from wispgate.config.schema.models import entry_for
from wispgate.config.schema.settings import Settings
from wispgate.config.validate.profiles import ProfileRegistry
from wispgate.config.yaml.convert import convert, refuse_misspelled_keys
from wispgate.config.yaml.environment import expand_variables, first_set
from wispgate.config.yaml.node import Node, Unresolved
from wispgate.config.yaml.parse import read_yaml
from wispgate.core.units import MIB

_SECTIONS = (
    "model_list", "litellm_settings", "general_settings", "router_settings", "environment_variables",
    "credential_list", "include",
)  # fmt: skip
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
    return _FileTranslator(root, variables, warnings).translate(with_models=with_models)


class _FileTranslator:
    """Translates one file's sections, taking each setting that it uses so that the rest can be reported."""

    def __init__(self, root: Node, variables: Mapping[str, str], warnings: list[str]) -> None:
        self._variables = variables
        self._warnings = warnings
        self._top = TrackedSection("", root)
        self._general = TrackedSection("general_settings", self._top.take("general_settings"))
        self._library = TrackedSection("litellm_settings", self._top.take("litellm_settings"))
        self._router = TrackedSection("router_settings", self._top.take("router_settings"))
        self._sections = [self._top, self._general, self._library, self._router]
        self._models: dict[str, Node] = {}
        self._alias_targets: dict[str, str] = {}
        """The name that each model's alias stands for."""

    def translate(self, *, with_models: bool) -> Node:
        self._top.take("environment_variables")
        native = self._take_native_keys()
        if not native["master_key"].is_set:
            native = native.with_entries(master_key=self._master_key())
        native = native.with_entries(limits=self._limits(native["limits"]))
        if not with_models:
            return native

        served = self._servable_deployments()
        self._models = {name: self._translate_group(group) for name, group in served.items()}
        for name, node in native["models"].entries().items():
            if name in self._models:
                raise node.error("model_list has a model of this name too; keep one of the two")
            self._models[name] = node
        for aliases in (self._library.take("model_alias_map"), self._router.take("model_group_alias")):
            self._models |= self._model_aliases(aliases)
        self._apply_fallbacks()
        native = native.with_entries(routing=self._routing(native["routing"]))
        if not native["drop_params"].is_set:
            native = native.with_entries(drop_params=self._library.take_bool("drop_params"))
        self._sections += [part for group in served.values() for entry in group for part in entry.sections]
        servers = self._apply_server_aliases(native["mcp_servers"])
        self._warnings.extend(unused_setting_warnings(self._sections))
        return native.with_entries(models=native["models"].with_value(self._models), mcp_servers=servers)

    def _warn(self, node: Node, message: str) -> None:
        self._warnings.append(node.warning(message))

    def _take_router_setting(self, key: str) -> Node:
        """Take a setting that may be under either `router_settings` or `litellm_settings`."""
        return take_first((self._router, key), (self._library, key))

    def _take_native_keys(self) -> Node:
        """Take the top-level keys that are Wispgate's own."""
        root = self._top.node
        refuse_misspelled_keys(root, (*Settings.__struct_fields__, *_SECTIONS))
        keys = [key for key in root.entries() if key in Settings.__struct_fields__]
        if isinstance(root["policies"].value, dict):
            keys.remove("policies")  # LiteLLM's guardrail policies; ours is a directory
        return root.with_value({key: self._top.take(key) for key in keys})

    def _master_key(self) -> Node:
        node = self._general.take("master_key")
        if node.is_set and not node.stripped():
            raise node.error("this is empty; set it, or remove it to have a key generated")
        if node.is_set or first_set(self._variables, "WISPGATE_MASTER_KEY"):
            return node
        name = "LITELLM_MASTER_KEY"
        return replace(node, value=first_set(self._variables, name) or None, variable=name)

    def _limits(self, limits: Node) -> Node:
        router = self._router
        if not limits["provider_silence"].is_set:
            timeouts = (router, "timeout"), (self._library, "request_timeout"), (router, "stream_timeout")
            limits = limits.with_entries(provider_silence=take_first(*timeouts))
        if not limits["request_body"].is_set and (size := self._general.take("max_request_size_mb")).is_set:
            limits = limits.with_entries(request_body=size.with_value(int(convert(size, float) * MIB)))
        return limits

    def _servable_deployments(self) -> dict[str, list[LiteLLMDeployment]]:
        """Group the deployments of `model_list` by name, and warn about those that are skipped."""
        top = self._top
        credentials = {
            entry["credential_name"].text(): entry["credential_values"]
            for entry in top.take("credential_list").items()
        }
        profiles = ProfileRegistry(top.node["profiles"])
        model_list = top.take("model_list")
        nodes = model_list.items()
        listed = [LiteLLMDeployment(node, credentials, profiles, self._variables) for node in nodes]
        names = [entry.name for entry in listed if not entry.skip_reason()] + [*top.node["models"].entries()]
        deployments = []
        for entry in listed:
            deployments += (entry.is_any_provider and entry.expand(names, self._warnings)) or [entry]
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
        self._warnings += skipped
        return served

    def _translate_group(self, group: list[LiteLLMDeployment]) -> Node:
        """Return the entry of `models` for the deployments that share a name."""
        models = [deployment.as_model() for deployment in group]
        routing = models[0].with_value(self._shared_routing(group))
        weights = self._weights(group)
        if len(group) == 1:
            return models[0].with_entries(routing=routing)
        weighted = [model.with_entries(weight=weight) for model, weight in zip(models, weights, strict=True)]
        return models[0].with_value({"deployments": group[0].node.with_value(weighted), "routing": routing})

    def _shared_routing(self, group: list[LiteLLMDeployment]) -> dict[str, Node]:
        """Merge the deployments' retries and cooldowns: LiteLLM has them per deployment, and we per name."""
        routing: dict[str, Node] = {}
        for entry in group:
            for key in ("retries", "cooldown"):
                node = take_first((entry.info, _ROUTING_KEYS[key]), (entry.params, _ROUTING_KEYS[key]))
                if node.is_set and (first := routing.setdefault(key, node)).text() != node.text():
                    self._warn(node, f"this is ignored; the deployments of a name share {first.key}")
        return routing

    def _weights(self, group: list[LiteLLMDeployment]) -> list[Node]:
        """Weigh as `simple-shuffle` does: by the first measure that any deployment has, and 0 without it."""
        for measure in ("weight", "rpm", "tpm") if len(group) > 1 else ("weight",):
            nodes = [deployment.take_share(measure) for deployment in group]
            if any(node.is_set and convert(node, float) for node in nodes):
                if measure != "weight":
                    first = next(node for node in nodes if node.is_set)
                    self._warn(first, "this sets the deployment's share of calls, but is not a limit")
                return [node if node.is_set else node.with_value(0) for node in nodes]
        return [deployment.node.with_value(1) for deployment in group]

    def _model_aliases(self, aliases: Node) -> dict[str, Node]:
        """Return an entry of `models` for each alias, and record the name that it stands for."""
        found = {}
        for alias, target in aliases.entries().items():
            if isinstance(target.value, dict):
                self._sections.append(TrackedSection("model_group_alias", target))
                target = self._sections[-1].take("model")
            name = target.stripped()
            if model := self._models.get(name):
                # If omitted, `model` would default to the alias.
                found[alias] = model if model["model"].is_set else model.with_entries(model=target)
                self._alias_targets[alias] = self._dealias(name)
            else:
                self._warn(target, "this alias is ignored, since no served model has that exact name")
        return found

    def _dealias(self, name: str) -> str:
        return self._alias_targets.get(name, name)

    def _apply_fallbacks(self) -> None:
        """Give each model the fallbacks for its name, else for its alias's target, else the default."""
        lists: dict[str, Node] = {}
        for item in self._take_router_setting("fallbacks").items():
            for name, targets in item.entries().items():
                self._add_fallbacks(lists, name, targets)
        if (default := self._take_router_setting("default_fallbacks")).is_set:
            self._add_fallbacks(lists, _EVERY_MODEL, default)
        for name, model in self._models.items():
            real_name = self._dealias(name)
            chosen = lists.get(name) or lists.get(real_name) or lists.get(_EVERY_MODEL)
            if chosen and not model["fallbacks"].is_set:
                others = [item for item in chosen.items() if self._dealias(item.stripped()) != real_name]
                self._models[name] = model.with_entries(fallbacks=chosen.with_value(others))

    def _add_fallbacks(self, lists: dict[str, Node], name: str, targets: Node) -> None:
        if name in lists:
            self._warn(targets, "these fallbacks are ignored, since an earlier list is for the same models")
        elif name != _EVERY_MODEL and name not in self._models:
            self._warn(targets, "these fallbacks are ignored, since no served model has that exact name")
        elif name != _EVERY_MODEL and self._models[name]["fallbacks"].is_set:
            self._warn(targets, "these fallbacks are ignored, since the model has its own")
        else:
            lists[name] = targets.with_value(list(self._servable_fallbacks(targets)))

    def _servable_fallbacks(self, targets: Node) -> Iterator[Node]:
        for target in targets.items():
            if isinstance(target.value, dict):
                if list(target.value) != ["model"]:
                    self._warn(target, "this fallback is ignored, since it changes the request")
                    continue
                target = target["model"]
            if "*" not in target.stripped() and entry_for(target.stripped(), self._models):
                yield target
            else:
                self._warn(target, "this fallback is ignored, since that model is not served")

    def _routing(self, native: Node) -> Node:
        """Return the top-level `routing`. Wispgate's keys win, leaving LiteLLM's unused."""
        if self._router.node["routing_strategy"].stripped() == "simple-shuffle":
            self._router.take("routing_strategy")
        routing = native.non_null_entries()
        if "cooldown" not in routing and self._router.take_bool("disable_cooldowns").value == "true":
            routing["cooldown"] = self._router.node["disable_cooldowns"].with_value(0)
        for key, litellm_key in _ROUTING_KEYS.items():
            if key not in routing:
                routing[key] = self._take_router_setting(litellm_key)
        return native.with_value(routing)

    def _apply_server_aliases(self, servers: Node) -> Node:
        """Give each MCP server one alias: its own `alias`, or else the first in `mcp_aliases`."""
        entries = dict(servers.entries())
        for alias, target in self._library.take("mcp_aliases").entries().items():
            name = target.stripped()
            if name in entries and not entries[name]["alias"].is_set:
                entries[name] = entries[name].with_entries(alias=target.with_value(alias))
            else:
                self._warn(target, "this alias is ignored, since its server is unknown or has another")
        return servers.with_value(entries)


def _describe_replacement(name: str, served: Mapping[str, list[LiteLLMDeployment]], native: Node) -> str:
    locations = {name: ", ".join(member.node.key for member in group) for name, group in served.items()}
    locations |= {name: node.key for name, node in native.entries().items()}
    key = entry_for(name, locations)
    return f"{name} is served by {locations[key]}" if key else f"{name} is not served"
