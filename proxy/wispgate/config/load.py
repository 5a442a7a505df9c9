"""Loads a config file: parses it, expands variables, translates other formats, then validates it."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from wispgate.config.importers import forge, litellm
from wispgate.config.known_secrets import find_secrets
from wispgate.config.policy_files import Policies, unmatched_glob_warnings
from wispgate.config.schema.settings import Config, Settings
from wispgate.config.validate.settings import ROOT_KEYS, resolve_settings
from wispgate.config.yaml.convert import refuse_unknown_keys
from wispgate.config.yaml.environment import expand_variables, first_set, read_dotenv
from wispgate.config.yaml.node import Node, Unresolved, resolve_path, suggest
from wispgate.config.yaml.parse import read_yaml
from wispgate.core.errors import SetupError

_ALL_KEYS = Settings.__struct_fields__
_COMMA_SEPARATED_KEYS = ("cors_origins", "trusted_proxies")
_STORAGE_KEYS = (
    *ROOT_KEYS, "other_secret_keys", "data_dir", "store", "policies", "approvals", "runs", "audit", "limits",
)  # fmt: skip
_KEYS_WITH_A_VARIABLE = (*ROOT_KEYS, "store", "public_url", *_COMMA_SEPARATED_KEYS)


def load_config(path: Path, *, environ: Mapping[str, str] = os.environ) -> Config:
    """Read and validate a file, with no side effects. Raises SetupError if it is invalid."""
    return _load(path, environ, _ALL_KEYS)


def load_storage(path: Path, *, environ: Mapping[str, str] = os.environ) -> Config:
    """Read only the settings needed to open the store, so no provider or tool credential is required."""
    return _load(path, environ, _STORAGE_KEYS)


def may_have_agents(path: Path) -> bool:
    """True if the config has agents, or includes files that might."""
    root = read_yaml(path)
    return forge.is_forge_file(root) or root["agents"].is_set or root["include"].is_set


def _load(path: Path, environ: Mapping[str, str], keys: Collection[str]) -> Config:
    warnings: list[str] = []
    if path == Path("wispgate.yaml") and not os.path.lexists(path):
        raise SetupError(
            "There is no wispgate.yaml here. Write one with `wispgate init`, or name one with --config."
        )
    root = read_yaml(path)
    added = read_dotenv(path.parent / ".env", environ)
    from_litellm = litellm.is_litellm_file(root)
    if from_litellm:
        root = litellm.merge_includes(root)
        added |= litellm.declared_variables(root, {**environ, **added})
    variables = {**environ, **added}

    root = _drop_placeholders(expand_variables(root, variables))
    if from_litellm:
        root = litellm.translate(root, variables, warnings, with_models="models" in keys)
    elif forge.is_forge_file(root):
        root = forge.translate(root, warnings, with_agent="agents" in keys)
    refuse_unknown_keys(root, _ALL_KEYS)
    root = _fill_from_variables(root, variables)
    root = root.with_value({key: root[key] for key in keys})
    root = litellm.translate_servers(root, variables, warnings, in_litellm=from_litellm)
    settings = resolve_settings(root, variables, warnings)

    path = path.absolute()
    directory = resolve_path(path, settings.policies) if settings.policies else None
    policies = Policies(directory, root["policies"], variables)
    for policy in policies.custom.values():
        warnings += unmatched_glob_warnings(policy, settings.tools, settings.mcp_servers)
    for name, issuer in settings.issuers.items():
        if issuer.grant.policy not in policies:
            fix = suggest(issuer.grant.policy, policies)
            raise root["issuers"][name]["grant"]["policy"].error(f"unknown policy; {fix}")
    return Config(
        path=path,
        settings=settings,
        data_dir=resolve_path(path, settings.data_dir),
        policies=policies,
        secrets=find_secrets(settings, variables),
        warnings=tuple(dict.fromkeys(warnings)),
        variables=added,
    )


def _drop_placeholders(root: Node) -> Node:
    """Drop `x-` keys, which only hold YAML anchors, and blank root keys, which are generated later."""

    def is_blank(node: Node) -> bool:
        return bool(node.variable) if isinstance(node.value, Unresolved) else not node.stripped()

    return root.with_value({
        key: node
        for key, node in root.entries().items()
        if not key.startswith("x-") and not (key in ROOT_KEYS and is_blank(node))
    })  # fmt: skip


def _fill_from_variables(root: Node, variables: Mapping[str, str]) -> Node:
    """Fill unset keys from their `WISPGATE_*` variables, and split comma-separated lists."""
    for key in _KEYS_WITH_A_VARIABLE:
        name = f"WISPGATE_{key.upper()}"
        if not root[key].is_set and (value := first_set(variables, name)):
            root = root.with_entries(**{key: Node(value, root.file, key=key, variable=name)})
    for key in _COMMA_SEPARATED_KEYS:
        if isinstance((node := root[key]).value, str):  # a variable can't hold a list
            listed = [node.with_value(word) for word in re.findall(r"[^,\s]+", node.value)]
            root = root.with_entries(**{key: node.with_value(listed)})
    return root
