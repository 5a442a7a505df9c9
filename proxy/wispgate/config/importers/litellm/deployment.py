"""Translates the entries of LiteLLM's `model_list` into deployments of `models`."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from urllib.parse import urlencode

from wispgate.config.importers.litellm.tracking import TrackedSection, take_first
from wispgate.config.schema.builtin_profiles import ALIASES, COMPATIBLE, PROVIDERS
from wispgate.config.schema.models import entry_for
from wispgate.config.validate.profiles import ProfileRegistry, Provider
from wispgate.config.yaml.addresses import parse_base_url
from wispgate.config.yaml.convert import CountOrZero, convert
from wispgate.config.yaml.environment import first_set
from wispgate.config.yaml.node import Node

# The provider that LiteLLM infers for a model name without a prefix.
_INFERRED_PROVIDERS = {
    "openai": re.compile(r"gpt-|chatgpt-|o[0-9]|ft:gpt-|text-embedding-"),
    "anthropic": re.compile(r"claude-"),
    "vertex_ai": re.compile(r"gemini-"),
    "bedrock": re.compile(r"([a-z]+\.)?(anthropic|amazon|meta|cohere|mistral)\."),
}
_REQUEST_FIELDS = (
    "temperature", "top_p", "top_k", "max_tokens", "max_completion_tokens", "stop", "seed", "n", "user",
    "presence_penalty", "frequency_penalty", "logit_bias", "logprobs", "top_logprobs", "response_format",
    "reasoning_effort", "verbosity", "service_tier", "parallel_tool_calls", "thinking", "output_config",
    "tool_choice", "modalities", "audio", "prediction", "store", "safety_identifier", "prompt_cache_key",
    "prompt_cache_retention", "web_search_options", "dimensions", "encoding_format",
)  # fmt: skip
_TIMEOUT_KEYS = ("timeout", "request_timeout", "stream_timeout")
_COSTS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached_input": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
# Every model is served on each of these routes.
_SUPPORTED_MODES = ("chat", "responses", "embedding")
# The gateway has no route for these. Without a `mode`, it is inferred from the model's name.
_UNSUPPORTED_MODES = {
    "image_generation": re.compile(r"dall-e-|gpt-image-|chatgpt-image-|imagen-|grok-imagine-image"),
    "image_edit": None,
    "video_generation": re.compile(r"sora-|veo-|grok-imagine-video"),
    "audio_transcription": re.compile(r"whisper(-|$)|(gpt|voxtral)-(.*-)?transcribe"),
    "audio_speech": re.compile(r"tts-1|(gpt|gemini|voxtral)-.*-tts(-|$)"),
    "realtime": re.compile(r"gpt-(.*-)?realtime"),
    "moderation": re.compile(r"(omni|text|mistral)-moderation-"),
    "rerank": re.compile(r"rerank-"),
    "ocr": re.compile(r"mistral-ocr-"),
    "search": None,
}
_DATED_AZURE_VERSION = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(-[a-z]+)?")
_UNDATED_AZURE_VERSIONS = ("", "v1", "latest", "preview")
# The model names that LiteLLM routes to a provider without a prefix.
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


class LiteLLMDeployment:
    """One entry of `model_list`."""

    def __init__(
        self,
        node: Node,
        credentials: Mapping[str, Node],
        profiles: ProfileRegistry,
        variables: Mapping[str, str],
    ) -> None:
        self.node = node
        self._variables = variables
        self._profiles = profiles
        entry = self._entry = TrackedSection("model_list", node)
        params = _with_credential(entry.take("litellm_params"), credentials)
        self.params = TrackedSection("litellm_params", params)
        self.info = TrackedSection("model_info", entry.take("model_info"))
        self.sections = (entry, self.params, self.info)
        self.name = _required_text(entry.take("model_name"))
        self._prefix, model = self._split_model()
        self._wants_responses = self._prefix in ("openai", "azure") and model.startswith("responses/")
        self._model = model.removeprefix("responses/") if self._wants_responses else model
        self._provider = profiles.find(self._prefix)

    @property
    def is_any_provider(self) -> bool:
        """True for `model: "*"` under a wildcard name, which leaves the provider to each request."""
        return (self._prefix, self._model) == ("", "*") and "*" in self.name and not self._is_mock()

    def skip_reason(self) -> str | None:
        """Return why it can't be served, or None if it can."""
        provider = self._provider
        if self._is_mock():
            return None
        if mode := self._unsupported_mode():
            hint = "" if self.info.node["mode"].is_set else " (if it does chat, set model_info.mode: chat)"
            return f"it is a model for {mode.replace('_', ' ')}, which has no route here{hint}"
        if self.is_any_provider:
            return "no other provider's variable is set, such as OPENAI_API_KEY or OLLAMA_API_BASE"
        if not self._prefix:
            return "its model names no provider; write it as provider/model"
        if not provider or provider.name == "mock":
            return f"no OpenAI-compatible endpoint is known for {self._prefix}"
        if provider.name == COMPATIBLE and not (self._address().is_set or provider.profile().base_url):
            return f"{self._prefix} needs an api_base"
        return None

    def expand(self, others: Collection[str], warnings: list[str]) -> list["LiteLLMDeployment"]:
        """Expand `model: "*"`, with which LiteLLM lets each request name its provider.

        Return one for each provider that the environment configures, except names that `others` serve.
        """
        name = self.node["model_name"]
        params = self.node["litellm_params"]
        expanded = []
        for pattern, model in self._provider_patterns():
            new_name = name.with_value(self.name.replace("*", pattern))
            if not entry_for(new_name.text(), others):
                withheld = {*_WITHHELD, "litellm_credential_name"}
                if not model.startswith("openai/"):
                    withheld.add("organization")
                new_params = params.without(*withheld).with_entries(model=params["model"].with_value(model))
                node = self.node.with_entries(model_name=new_name, litellm_params=new_params)
                expanded.append(LiteLLMDeployment(node, {}, self._profiles, self._variables))
        for key, message in _WITHHELD.items() if expanded else ():
            if (setting := self.params.node[key]).is_set:
                warnings.append(setting.warning(message))
        return expanded

    def as_model(self) -> Node:
        params = self.params
        mode = self.info.take("mode").text() if self.info.node["mode"].text() in _SUPPORTED_MODES else ""
        entries = {
            "model": params.node["model"].with_value(self._model),
            "params": self._request_fields(),
            "price": self._price(has_output=mode != "embedding"),
            "drop_params": params.take_bool("drop_params"),
            "vision": self.info.take("supports_vision"),
            "timeout": take_first(*((params, key) for key in _TIMEOUT_KEYS)),
        }
        window, output = self._token_limits()
        entries["base_model"] = self._base_model()
        if _token_count(window):
            entries["max_input_tokens"] = window
        provider = self._provider
        entries |= self._connection(provider) if provider and not self._is_mock() else self._mock_script()
        profile = {"output_limit": output} if _token_count(output) else {}
        if not self._is_mock() and (mode == "responses" or self._wants_responses):
            api = params.node["model"].with_value("responses")
            profile["apis"] = api.with_value([api])
        if profile:
            entries["profile"] = params.node["model"].with_value(profile)
        return params.node.with_value(entries)

    def take_share(self, measure: str) -> Node:
        """Take its `weight`, `rpm` or `tpm`. The last two may also be outside `litellm_params`."""
        if measure == "weight":
            return self.params.take(measure)
        return take_first((self.params, measure), (self._entry, measure))

    def _provider_patterns(self) -> Iterator[tuple[str, str]]:
        """Yield each pattern that a client may send, with the `model` that serves it."""
        for prefix in filter(self._is_configured, (*PROVIDERS, *ALIASES)):
            yield f"{prefix}/*", f"{prefix}/*"
            yield from ((bare, f"{prefix}/{bare}") for bare in _BARE_NAMES.get(prefix, ()))

    def _is_configured(self, prefix: str) -> bool:
        provider = self._profiles.find(prefix)
        if not provider or provider.name == "mock":
            return False
        profile = provider.profile()
        has_key = first_set(self._variables, _variable_for(prefix, "API_KEY"), *profile.key_variables)
        addresses = (_variable_for(prefix, "BASE_URL"), _variable_for(prefix, "API_BASE"))
        return bool(first_set(self._variables, *addresses) or (has_key and profile.base_url))

    def _unsupported_mode(self) -> str | None:
        """Return its mode, if that is neither chat nor embeddings."""
        name = self._model.rpartition("/")[2].lower()
        if not (mode := self.info.node["mode"].stripped().lower()):
            inferred = (mode for mode, names in _UNSUPPORTED_MODES.items() if names and names.match(name))
            return next(inferred, None)
        draws_in_chat = mode == "image_generation" and name.startswith(("gemini-", "nano-banana"))
        return mode if mode in _UNSUPPORTED_MODES and not draws_in_chat else None

    def _base_model(self) -> Node:
        """Strip LiteLLM's prefix, and the region that may follow Azure's: `azure/eu/gpt-5` is `gpt-5`."""
        node = take_first((self.info, "base_model"), (self.params, "base_model"))
        name = node.stripped()
        prefix, slash, rest = name.partition("/")
        if slash and self._profiles.find(prefix):
            name = rest.rpartition("/")[2] if prefix == "azure" else rest
        return node.with_value(name or None)

    def _token_limits(self) -> tuple[Node, Node]:
        """Return the context window, and the largest output cap that the model accepts."""
        window = take_first((self.info, "max_input_tokens"), (self.params, "max_input_tokens"))
        output = take_first((self.info, "max_output_tokens"), (self.params, "max_output_tokens"))
        # This older key is the output's limit, or else a copy of the context window, which bounds it too.
        legacy = self.info.take("max_tokens")
        return window, output if output.is_set else legacy

    def _split_model(self) -> tuple[str, str]:
        """Return the provider's prefix and the model's name."""
        model = _required_text(self.params.take("model"))
        if prefix := self.params.take("custom_llm_provider").stripped():
            return prefix, model.removeprefix(f"{prefix}/")
        prefix, slash, rest = model.partition("/")
        if slash:
            return prefix, rest
        has_address = self.params.node["api_base"].is_set or self.params.node["base_url"].is_set
        guess = "openai_like" if has_address else ""
        inferred = (name for name, family in _INFERRED_PROVIDERS.items() if family.match(model))
        return next(inferred, guess), model

    def _is_mock(self) -> bool:
        return self.params.node["mock_response"].is_set

    def _mock_script(self) -> dict[str, Node]:
        reply = self.params.take("mock_response")
        step = reply.with_value({"say": reply})
        scene = reply.with_value({"steps": reply.with_value([step])})
        return {"provider": reply.with_value("mock"), "script": reply.with_value([scene])}

    def _connection(self, provider: Provider) -> dict[str, Node]:
        # LiteLLM sends the provider's conventional key to any api_base.
        key = self._or_variable(self.params.take("api_key"), "API_KEY", *provider.profile().key_variables)
        headers = self.params.take("headers").entries() | self.params.take("extra_headers").entries()
        if (organization := self.params.take("organization")).is_set:
            headers["OpenAI-Organization"] = organization
        return {
            "provider": self.params.node["model"].with_value(self._prefix),
            "base_url": self._base_url(provider),
            "api_key": key,
            "headers": self.params.node["extra_headers"].with_value(headers),
        }

    def _address(self) -> Node:
        node = take_first((self.params, "api_base"), (self.params, "base_url"))
        return self._or_variable(self._or_variable(node, "BASE_URL"), "API_BASE")

    def _base_url(self, provider: Provider) -> Node:
        node = self._address()
        if not node.stripped():
            return node
        url = node.parse(parse_base_url)
        if provider.name == "azure":
            version = self._azure_version()
            # Azure's undated API takes the deployment from the request, as a wildcard needs.
            if version and "*" not in self._model and not url.query:
                url = url._replace(query=urlencode({"api-version": version}))
            url = url._replace(path=url.path.removesuffix("/openai"))
        elif (path := provider.profile().api_path) and not url.path.endswith(path):
            # For these providers, api_base points at their own API.
            root = re.sub(r"/(v1/messages|v1beta|api/chat|api/generate)$", "", url.path)
            url = url._replace(path=root + path)
        return node.with_value(url.geturl())

    def _azure_version(self) -> str | None:
        node = self._or_variable(self.params.take("api_version"), "API_VERSION")
        version = node.stripped()
        if version in _UNDATED_AZURE_VERSIONS:
            return None
        if not _DATED_AZURE_VERSION.fullmatch(version):
            raise node.error("expected a version such as 2024-10-21, 2025-04-01-preview or v1")
        return version

    def _or_variable(self, node: Node, suffix: str, *other_names: str) -> Node:
        """Return the node if it is set, or else the value of a variable such as GROQ_API_KEY."""
        if node.is_set:
            return node
        for name in (_variable_for(self._prefix, suffix), *other_names):
            if value := first_set(self._variables, name):
                # The file lacks this key, so errors point at the variable and the deployment.
                return replace(self.node.with_value(value), variable=name)
        return node

    def _request_fields(self) -> Node:
        params = self.params
        fields = {name: params.take(name) for name in _REQUEST_FIELDS if params.node[name].is_set}
        return params.node.with_value(fields | params.take("extra_body").entries())

    def _price(self, *, has_output: bool) -> Node:
        params = self.params
        needed = (_COSTS["input"], _COSTS["output"]) if has_output else (_COSTS["input"],)
        if not all(params.node[key].is_set or self.info.node[key].is_set for key in needed):
            return params.node.with_value(None)
        costs = {field: take_first((params, key), (self.info, key)) for field, key in _COSTS.items()}
        prices = {field: _per_million(cost) for field, cost in costs.items() if cost.is_set}
        return params.node.with_value({"output": params.node.with_value(0)} | prices)


def _variable_for(prefix: str, suffix: str) -> str:
    """Name LiteLLM's variable for a provider's setting, such as GROQ_API_KEY."""
    return f"{prefix.removesuffix('_chat').upper()}_{suffix}"


def _token_count(node: Node) -> int:
    """Return 0 if the node is unset, which is also how LiteLLM's own table marks an unknown limit."""
    return convert(node, CountOrZero) if node.is_set else 0


def _per_million(cost: Node) -> Node:
    return cost.with_value(round(convert(cost, float) * 1_000_000, 9))


def _required_text(node: Node) -> str:
    if text := node.stripped():
        return text
    raise node.error("this key is required; add it")


def _with_credential(params: Node, credentials: Mapping[str, Node]) -> Node:
    name = params["litellm_credential_name"]
    if not name.is_set:
        return params
    if name.text() not in credentials:
        raise name.error("credential_list has no entry of this name; add one, or set api_key here")
    explicit = params.without("litellm_credential_name").entries()
    return params.with_value(credentials[name.text()].entries() | explicit)
