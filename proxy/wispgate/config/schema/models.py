"""The settings of models, and the lookup of the entry that serves a model's name."""

from collections.abc import Collection
from typing import Any, Literal

from msgspec import field

from wispgate.config.yaml.convert import CountOrZero, Duration, DurationOrZero, Section, Verbatim
from wispgate.core.profile import Profile


class Price(Section, frozen=True):
    input: float
    """Prompt tokens."""
    output: float
    """Reply tokens."""
    cached_input: float | None = None
    """Tokens read from the provider's cache."""
    cache_write: float | None = None
    """Tokens written to that cache."""


class ReasoningConfig(Section, frozen=True):
    mode: Literal["none", "extended", "tag-based", "native"] = "native"
    """`native`, `tag-based`, `extended` or `none`."""
    tag: str = "think"
    """For `tag-based`: the tag's name, without `<` and `>`."""
    opened: bool = False
    """For `tag-based`: the prompt template opens the tag, so the model only closes it."""


class RoutingConfig(Section, frozen=True):
    retries: CountOrZero = 0
    """Retries of a model's deployments, before its fallbacks."""
    backoff: DurationOrZero = Duration(0.5)
    """The wait before the first retry. It doubles each time."""
    allowed_fails: CountOrZero = 2
    """More failures in a row start a deployment's cooldown."""
    cooldown: DurationOrZero = Duration(30)
    """How long it is then tried last."""


class MockCall(Section, frozen=True):
    name: str
    """The tool."""
    arguments: dict[str, Any] = {}
    """Its arguments."""


class MockStep(Section, frozen=True):
    say: Verbatim = ""
    """The reply's text."""
    calls: list[MockCall] = []
    """A list of tool calls."""


class MockScene(Section, frozen=True, kw_only=True):
    when: Verbatim = ""
    """A Python regular expression, searched for ignoring case. Default: matches anything."""
    steps: list[MockStep]
    """A list of one or more steps."""


class ModelConfig(Section, frozen=True):
    provider: str = "openai-compatible"
    """A provider below, or one of your `profiles`."""
    profile: Profile = field(default_factory=Profile)
    """[Profile keys](#profiles) for this model only. Once loaded: merged over the provider's whole
    profile."""
    model: str = ""
    """The provider's name for the model. Default: the entry's name."""
    base_model: str = ""
    """The real model behind a custom name, such as an Azure deployment. Selects the profile's rules and the
    list price. Default: `model`."""
    base_url: str = ""
    """A trailing slash or `/chat/completions` (for Anthropic, `/messages`) is dropped; a query is kept.
    Default: the provider's. Once loaded: empty only for a mock."""
    api_key: str = ""
    """The provider's variable is read only if `base_url` is on its own host. Default: the provider's
    variable."""
    auth: Literal["oauth"] | None = None
    """`oauth` sends [each user's own OpenRouter key](connections.md#openrouter) instead of `api_key`. Such
    models share one `base_url`."""
    headers: dict[str, str] = {}
    """Sent with every call."""
    params: dict[str, Any] = {}
    """Defaults for request fields that the client omits, except `model`, `messages` and `stream`."""
    timeout: Duration | None = None
    """How long this provider may stay silent. Default: `limits.provider_silence`."""
    vision: bool = False
    """Shows the model [images that tools return](mcp.md#results). Otherwise it gets a note."""
    drop_params: bool = False
    """Drops what this model can't accept, and names it in `x-wispgate-dropped`. Otherwise that is a 400."""
    reasoning: ReasoningConfig = ReasoningConfig()
    """[How it reasons](providers.md#reasoning)."""
    script: list[MockScene] = []
    """For [`provider: mock`](#the-mock-model) only."""

    # For [budgets](budgets.md):
    price: Price | None = None
    """USD per million tokens; zero or more. Default: the [list price](budgets.md#prices)."""
    max_output_tokens: int | None = None
    """The output cap. A client's larger cap is lowered to it. If the client has none, it is sent when a
    budget or the API needs one. Default: [its profile's](#profiles)."""
    max_input_tokens: int | None = None
    """Tokens reserved for audio or a file that can't be measured. Default: the listed context window."""
    image_tokens: int = 5000
    """Tokens reserved per image or PDF page."""

    # For [load balancing and fallback](providers.md#routing):
    deployments: "list[ModelConfig]" = []
    """A list of endpoints for this name. Each inherits the entry's keys, and may replace any but
    `deployments`, `fallbacks` and `routing`. Only `profile` is merged. Once loaded: each is complete, and the
    entry mirrors the first."""
    weight: float = 1
    """A deployment's share of calls. At `0` it is tried last."""
    fallbacks: list[str] = []
    """Other models, tried in order. Names served by a wildcard work too."""
    routing: RoutingConfig = RoutingConfig()
    """Overrides the top-level [routing](#routing), key by key."""

    @property
    def effective_profile(self) -> Profile:
        """Its provider's profile, with the rules for this model applied."""
        return self.profile.for_model(self.base_model or self.model)

    @property
    def pool(self) -> "list[ModelConfig]":
        """Its deployments. An entry that lists none is its own only deployment."""
        return self.deployments or [self]


def entry_for(name: str, entries: Collection[str]) -> str | None:
    """Return the key of `models` that serves a name: the name itself, else the longest matching wildcard."""
    if name in entries:
        return name
    return max((pattern for pattern in entries if _matches_wildcard(pattern, name)), key=len, default=None)


def _matches_wildcard(pattern: str, name: str) -> bool:
    prefix, star, suffix = pattern.partition("*")
    return bool(star) and len(name) >= len(pattern) and name.startswith(prefix) and name.endswith(suffix)
