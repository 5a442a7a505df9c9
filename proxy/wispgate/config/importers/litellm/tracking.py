"""Tracks which LiteLLM settings were translated. The others get a warning or, for a safeguard, an error."""

import re
from collections.abc import Iterable, Iterator

from wispgate.config.yaml.node import Node

_FLAG_WORDS = {"yes": "true", "on": "true", "no": "false", "off": "false"}
_NO_FALLBACK = "a request that a provider refuses is not sent to another"
_NOT_A_LIMIT = "limits are set on keys, not on deployments"
_CONSEQUENCES = {
    "access_groups": "grant each key its `models` and `tools` instead",
    "allow_all_keys": "a key has only the `tools` that it is granted",
    "content_policy_fallbacks": _NO_FALLBACK,
    "context_window_fallbacks": _NO_FALLBACK,
    "database_url": "that database is not read; export its keys, and load them with `wispgate keys import`",
    "input_cost_per_token": "a price needs both an input and an output cost",
    "output_cost_per_token": "a price needs both an input and an output cost",
    "routing_strategy": "deployments are picked at random, by weight",
    "rpm": _NOT_A_LIMIT,
    "tpm": _NOT_A_LIMIT,
}

# Safeguards are the settings that restrict access or spend. Ignoring one would leave the gateway more open.
_SETTINGS_BY_FIX = {
    "enforce it in a firewall or reverse proxy": (
        "allowed_ips", "allowed_routes", "admin_only_routes", "access_windows",
        "available_on_public_internet",
    ),
    "give callers virtual keys from `wispgate keys` instead": (
        "custom_auth", "enable_jwt_auth", "enable_oauth2_auth", "enable_oauth2_proxy_auth",
    ),
    "grant each key only the `models` and `tools` that it needs": (
        "role_permissions", "access_group_rules", "team_id", "blocked", "blocked_user_list",
    ),
    "apply these rules wherever you mint keys": (
        "key_generation_settings", "upperbound_key_generate_params", "default_key_generate_params",
        "custom_key_generate", "custom_key_update", "custom_key_policy",
        "default_team_settings", "default_team_params", "default_internal_user_params",
    ),
    "set a spending limit with the provider": (
        "max_budget", "max_user_budget", "max_internal_user_budget", "default_max_internal_user_budget",
        "max_end_user_budget", "max_end_user_budget_id", "model_max_budget", "provider_budget_config",
        "tag_budget_config", "block_requests_for_models_without_pricing",
    ),
    "check requests in a service in front of the gateway or the provider": (
        "guardrails", "policies", "policy_attachments", "callbacks", "banned_keywords_list", "pre_call_rules",
        "post_call_rules", "enforced_params", "enforce_user_param", "validate_end_user_id_in_db",
    ),
    "put the plain secrets in environment variables": (
        "key_management_system", "use_google_kms", "use_azure_key_vault",
    ),
    "deny calls with other arguments in a policy": ("allowed_params",),
    "limit who may sign in at the authorization server": ("token_validation",),
}  # fmt: skip
SAFEGUARD_FIXES = {setting: fix for fix, settings in _SETTINGS_BY_FIX.items() for setting in settings}

_OFF_VALUES = ("", "false", "no", "off", "none")
_EXTRA_OFF_VALUES = {
    "litellm_settings.max_budget": ("0", "0.0"),
    "general_settings.key_management_system": ("local",),
}
# When empty, these admit nobody.
_ALLOW_LISTS = ("allowed_ips", "allowed_routes")
# These are often only about logging or labels.
_DEFAULTS_KEY = re.compile(r"default_\w+_(params|settings)")
_RESTRICTION = re.compile(
    r"budget|limit|^max_|^models$|^duration$|^allowed_|^blocked$|guardrails|^team_member"
)
# Callbacks that refuse requests. A dotted name is the operator's own code, which may.
_GUARD_CALLBACK = re.compile(
    r"presidio|moderation|prompt_injection|hide_secrets|blocked_user|banned_|guard|\."
)


class TrackedSection:
    """A section of a LiteLLM file, which records the keys that have been translated."""

    def __init__(self, name: str, node: Node) -> None:
        self.name = name
        self.node = node
        self._taken: set[str] = set()

    def take(self, key: str) -> Node:
        """Return a key's node, and mark the key as translated."""
        self._taken.add(key)
        return self.node[key]

    def take_bool(self, key: str) -> Node:
        """Take a boolean. LiteLLM reads YAML 1.1, which has more words for true and false."""
        node = self.take(key)
        word = node.stripped().lower()
        return node.with_value(_FLAG_WORDS.get(word, word)) if node.is_set else node

    def unused(self) -> dict[str, Node]:
        return self.node.without(*self._taken).non_null_entries()


def take_first(*candidates: tuple[TrackedSection, str]) -> Node:
    """Take the first that is set of several equivalent settings. The others stay unused."""
    present = ((section, key) for section, key in candidates if section.node[key].is_set)
    section, key = next(present, candidates[0])
    return section.take(key)


def unused_setting_warnings(sections: Iterable[TrackedSection]) -> Iterator[str]:
    """Yield one warning per unused setting, however many models have it. Raises for a safeguard."""
    locations: dict[tuple[str, str], dict[str, Node]] = {}
    for section in sections:
        for key, node in section.unused().items():
            _refuse_if_safeguard(key, node)
            # Keyed by location, since one entry may have been expanded into several.
            locations.setdefault((section.name, key), {})[f"{node.file}:{node.key}"] = node
    for (_, key), found in locations.items():
        nodes = list(found.values())
        message = "this LiteLLM setting is ignored" + (f" in {len(nodes)} places" if len(nodes) > 1 else "")
        yield nodes[0].warning(f"{message}; {_CONSEQUENCES[key]}" if key in _CONSEQUENCES else message)


def _refuse_if_safeguard(key: str, node: Node) -> None:
    if key in SAFEGUARD_FIXES and _is_enabled(key, node):
        raise node.error(
            "Wispgate can't enforce this LiteLLM setting, and ignoring it would weaken access control or a "
            f"limit on spend; {SAFEGUARD_FIXES[key]}, then remove it"
        )


def _is_enabled(key: str, node: Node) -> bool:
    listed = node.as_list()
    if key == "callbacks":
        return any(not isinstance(item.value, str) or _GUARD_CALLBACK.search(item.value) for item in listed)
    if key == "available_on_public_internet":
        return node.stripped().lower() not in ("true", "yes", "on")
    if _DEFAULTS_KEY.fullmatch(key):
        return any(
            _RESTRICTION.search(name) and _is_enabled("", value)
            for item in listed
            for name, value in item.entries().items()
        )
    if isinstance(node.value, list | dict):
        return bool(node.value) or key in _ALLOW_LISTS
    return node.stripped().lower() not in (*_OFF_VALUES, *_EXTRA_OFF_VALUES.get(node.key, ()))
