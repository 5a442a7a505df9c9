"""Expands `model: "*"`, with which LiteLLM lets each request name its own provider."""

from collections.abc import Collection, Iterator, Mapping

from wispgate.config.environment import first_set
from wispgate.config.litellm.deployment import variable_for
from wispgate.config.node import Node
from wispgate.config.profiles import Profiles
from wispgate.config.providers import ALIASES, PROVIDERS
from wispgate.config.routing import entry_for

# The names that LiteLLM places without a prefix.
_BARE_NAMES = {
    "openai": ("gpt-*", "chatgpt-*", "o1*", "o3*", "o4*", "ft:gpt-*", "text-embedding-*"),
    "anthropic": ("claude-*",),
}
# These may hold one provider's secret, which must not go to whichever other a client names.
_WITHHELD = {
    "api_key": "this key is ignored; each provider gets the key in its own variable",
    **dict.fromkeys(
        ("headers", "extra_headers"),
        "these are ignored, since every provider would get them; put them on an entry such as openai/*",
    ),
    "extra_body": "this is ignored, since every provider would get it; put it on an entry such as openai/*",
}


def expand(
    entry: Node, others: Collection[str], profiles: Profiles, variables: Mapping[str, str]
) -> list[Node]:
    """One entry for each provider that the environment sets up, less the names that `others` serve."""
    name, params = entry["model_name"], entry["litellm_params"]
    expanded = []
    for pattern, model in _patterns(profiles, variables):
        own_name = name.text().strip().replace("*", pattern)
        if not entry_for(own_name, others):
            withheld = {*_WITHHELD, "litellm_credential_name"}
            if not model.startswith("openai/"):
                withheld.add("organization")
            kept = {key: node for key, node in params.entries().items() if key not in withheld}
            own_params = params.holding(kept | {"model": params["model"].holding(model)})
            expanded.append(entry.with_entries(model_name=name.holding(own_name), litellm_params=own_params))
    return expanded


def withheld_warnings(params: Node) -> list[str]:
    """Returns a warning for each setting in `litellm_params` that no expanded entry gets."""
    return [params[key].remark(message) for key, message in _WITHHELD.items() if params[key].given]


def _patterns(profiles: Profiles, variables: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """What a client may write, and the `model` that serves it."""
    for prefix in (*PROVIDERS, *ALIASES):
        if _is_set_up(prefix, profiles, variables):
            yield f"{prefix}/*", f"{prefix}/*"
            yield from ((bare, f"{prefix}/{bare}") for bare in _BARE_NAMES.get(prefix, ()))


def _is_set_up(prefix: str, profiles: Profiles, variables: Mapping[str, str]) -> bool:
    provider = profiles.find(prefix)
    if not provider or provider.name == "mock":
        return False
    profile = provider.profile()
    has_key = first_set(variables, variable_for(prefix, "API_KEY"), *profile.key_variables)
    has_address = first_set(variables, variable_for(prefix, "BASE_URL"), variable_for(prefix, "API_BASE"))
    return bool(has_address or (has_key and profile.base_url))
