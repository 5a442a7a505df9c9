"""From a path to a `Config`: parse, expand, translate, convert, resolve."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from wispgate.config import forge, litellm
from wispgate.config.addresses import (
    check_header_value,
    parse_each,
    parse_host,
    parse_network,
    parse_origin,
    parse_public_url,
    parse_store_url,
)
from wispgate.config.agents import resolve_agents
from wispgate.config.audit import resolve_audit
from wispgate.config.console import resolve_console
from wispgate.config.convert import convert, refuse_unknown_keys
from wispgate.config.environment import expand, first_set, read_dotenv
from wispgate.config.issuers import resolve_issuers
from wispgate.config.known_secrets import find_secrets
from wispgate.config.mcp_servers import resolve_servers
from wispgate.config.node import Node, Unresolved, suggestion
from wispgate.config.paths import beside
from wispgate.config.policy_files import Policies, unmatched_globs
from wispgate.config.routing import resolve_models
from wispgate.config.schema import Config, Egress, Settings
from wispgate.config.tool_sets import resolve_tool_sets
from wispgate.config.tools import resolve_tool
from wispgate.config.webhook import check_webhook
from wispgate.config.yaml_file import read_yaml
from wispgate.core.errors import SetupError

_ALL_KEYS = Settings.__struct_fields__
_ROOT_KEYS = ("master_key", "secret_key")
_LISTS = ("cors_origins", "trusted_proxies")
_STORAGE_KEYS = (
    *_ROOT_KEYS, "other_secret_keys", "data_dir", "store", "policies", "approvals", "runs", "audit", "limits",
)  # fmt: skip
_KEYS_WITH_A_VARIABLE = (*_ROOT_KEYS, "store", "public_url", *_LISTS)
_SHORTEST_STRONG_KEY = 16


def load_config(path: Path, *, environ: Mapping[str, str] = os.environ) -> Config:
    """Reads and checks a file, and changes nothing. A mistake raises SetupError."""
    return _load(path, environ, _ALL_KEYS)


def load_storage(path: Path, *, environ: Mapping[str, str] = os.environ) -> Config:
    """Reads only what it takes to reach the store, so it needs no provider key or tool credential."""
    return _load(path, environ, _STORAGE_KEYS)


def may_have_agents(path: Path) -> bool:
    """Whether the config has agents, or includes files that might."""
    root = read_yaml(path)
    return forge.recognises(root) or root["agents"].given or root["include"].given


def _load(path: Path, environ: Mapping[str, str], keys: Collection[str]) -> Config:
    warnings: list[str] = []
    if path == Path("wispgate.yaml") and not os.path.lexists(path):
        raise SetupError(
            "There is no wispgate.yaml here. Write one with `wispgate init`, or name one with --config."
        )
    root = read_yaml(path)
    added = read_dotenv(path.parent / ".env", environ)
    if from_litellm := litellm.recognises(root):
        root = litellm.with_includes(root)
        added |= litellm.declared_variables(root, {**environ, **added})
    variables = {**environ, **added}

    root = _without_blanks(expand(root, variables))
    if from_litellm:
        root = litellm.translate(root, variables, warnings, with_models="models" in keys)
    elif forge.recognises(root):
        root = forge.translate(root, warnings, with_agent="agents" in keys)
    refuse_unknown_keys(root, _ALL_KEYS)
    root = _filled_from_variables(root, variables)
    root = root.holding({key: root[key] for key in keys})
    root = litellm.with_servers(root, variables, warnings, in_litellm=from_litellm)
    settings = _resolve(root, variables, warnings)

    path = path.absolute()
    directory = beside(path, settings.policies) if settings.policies else None
    policies = Policies(directory, root["policies"], variables)
    for policy in policies.own.values():
        warnings += unmatched_globs(policy, settings.tools, settings.mcp_servers)
    for name, issuer in settings.issuers.items():
        if issuer.grant.policy not in policies:
            fix = suggestion(issuer.grant.policy, policies)
            raise root["issuers"][name]["grant"]["policy"].mistake(f"unknown policy; {fix}")
    return Config(
        path=path,
        settings=settings,
        data_dir=beside(path, settings.data_dir),
        policies=policies,
        secrets=find_secrets(settings, variables),
        warnings=tuple(dict.fromkeys(warnings)),
        variables=added,
    )


def _without_blanks(root: Node) -> Node:
    """Drops `x-` keys, which only hold anchors, and root keys that are left for us to generate."""

    def is_blank(node: Node) -> bool:
        return bool(node.variable) if isinstance(node.value, Unresolved) else not node.text().strip()

    return root.holding({
        key: node
        for key, node in root.entries().items()
        if not key.startswith("x-") and not (key in _ROOT_KEYS and is_blank(node))
    })  # fmt: skip


def _filled_from_variables(root: Node, variables: Mapping[str, str]) -> Node:
    for key in _KEYS_WITH_A_VARIABLE:
        name = f"WISPGATE_{key.upper()}"
        if not root[key].given and (value := first_set(variables, name)):
            root = root.with_entries(**{key: Node(value, root.file, key=key, variable=name)})
    for key in _LISTS:
        if isinstance((node := root[key]).value, str):  # a variable can't hold a list
            listed = [node.holding(word) for word in re.findall(r"[^,\s]+", node.value)]
            root = root.with_entries(**{key: node.holding(listed)})
    return root


def _resolve(root: Node, variables: Mapping[str, str], warnings: list[str]) -> Settings:
    settings = convert(root, Settings)
    if not settings.data_dir:
        raise root["data_dir"].mistake("this is empty; name a directory, or remove it to use .wispgate")
    with root["store"].blamed():
        store = settings.store and parse_store_url(settings.store)
    with root["public_url"].blamed():
        public_url = settings.public_url and parse_public_url(settings.public_url)
    _check_root_keys(settings, root, warnings)
    if settings.webhook:
        check_webhook(settings.webhook, root["webhook"])
    settings = replace(
        settings,
        store=store,
        public_url=public_url,
        audit=resolve_audit(settings.audit, root["audit"]),
        console=resolve_console(settings.console, root, public_url),
        cors_origins=parse_each(root["cors_origins"], parse_origin),
        trusted_proxies=parse_each(root["trusted_proxies"], parse_network),
        models=resolve_models(settings, root, variables, warnings),
        tools={
            name: resolve_tool(name, tool, root["tools"][name], warnings)
            for name, tool in settings.tools.items()
        },
        mcp_servers=resolve_servers(settings, root, warnings),
        tool_sets=resolve_tool_sets(settings, root["tool_sets"]),
        egress=Egress(parse_each(root["egress"]["allow"], parse_host)),
        issuers=resolve_issuers(settings.issuers, root["issuers"], warnings),
    )
    _check_connections(settings, root)
    return replace(settings, agents=resolve_agents(settings, root, warnings))


def _check_connections(settings: Settings, root: Node) -> None:
    if settings.connections and not settings.public_url:
        raise root["public_url"].mistake(
            "with `auth: oauth`, users are sent back here after signing in; set it to the gateway's address, "
            "such as http://localhost:4000"
        )
    if len({model.base_url for model in settings.deployments if model.auth}) > 1:
        raise root["models"].mistake("those with `auth: oauth` share each user's key; give them one base_url")


def _check_root_keys(settings: Settings, root: Node, warnings: list[str]) -> None:
    check_header_value(root["master_key"])
    if settings.store and not settings.secret_key:
        raise root["secret_key"].mistake(
            "replicas that share a Redis store must share this key; set it, or WISPGATE_SECRET_KEY, "
            "to the output of `openssl rand -hex 32`"
        )
    for other in root["other_secret_keys"].items():
        if not other.text().strip():
            raise other.mistake("this is empty; give an earlier secret_key, or remove it")
    for key in _ROOT_KEYS:
        if 0 < len(getattr(settings, key)) < _SHORTEST_STRONG_KEY:
            fix = f"use {_SHORTEST_STRONG_KEY} random characters or more"
            warnings.append(root[key].remark(f"this key is short enough to guess; {fix}"))
