"""Describes what a provider, and each of its models, accepts. The config can override all of it."""

import re
from fnmatch import fnmatchcase
from typing import Any, Literal

from msgspec import Struct, field
from msgspec.structs import replace

Api = Literal["chat", "responses", "messages"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
Rule = dict[str, Any]
"""`match`, a list of globs of model names, and the profile's keys that differ for those models."""


def normalize_model_name(model: str) -> str:
    """Return a provider's name for a model in the form that rules' globs are matched against."""
    return model.lower().removeprefix("ft:").removeprefix("models/")


class Profile(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The defaults change nothing in a request. `make docs` copies the fields' docstrings to the manual."""

    extends: str = ""
    """The profile that gives what this one leaves out.
    Default: the built-in of that name, else `openai-compatible`."""
    base_url: str = ""
    """Its models' default address."""
    api_path: str = ""
    """The path for a `base_url` that has none, on a host whose root serves something else."""
    key_variables: list[str] = []
    """Variables that may hold its key; the first that is set is used. Local servers need none."""
    key_header: str = "authorization"
    """That one takes `Bearer KEY`; any other, the bare key."""
    headers: dict[str, str] = {}
    """Sent with every call. A model's own `headers` win."""
    models: list[Rule] = []
    """[Rules for some of its models](providers.md#changing-a-profile). Each has `match`, a list of globs of
    the provider's model names, and any of the keys below. Later rules win."""

    # What a model accepts:
    apis: list[Api] = field(default_factory=lambda: ["chat"])
    """Any of `chat`, `responses` and `messages`. A request in one of them is passed through;
    any other is translated to the first."""
    max_output_tokens: int = 4096
    """The output cap when the client sends none, under a budget or for an API that requires one.
    A model that will reason gets at least 25,000."""
    output_limit: int | None = None
    """The largest output cap that it takes. A larger one is lowered to this."""
    uncapped_output_tokens: int = 0
    """If its output cap leaves out reasoning and tool calls: the tokens that a budget reserves for them."""
    unsupported: list[str] = []
    """Request fields that it would refuse or ignore. They are a 400, or left out under `drop_params`.
    `reasoning.summary` names a field inside another, and `tool_choice=required` one value or `type`."""
    unsupported_with: dict[str, list[str]] = {}
    """The same, for fields that it refuses only beside another field, or beside `reasoning`, which means
    whenever it reasons: `{reasoning: [temperature], temperature: [top_p]}`."""
    reasons_by_default: bool = False
    """Whether it reasons when the request doesn't say."""
    efforts: list[Effort] | None = None
    """The reasoning efforts that it takes. Any other becomes the nearest of these; with `[]`, it is sent
    none. Default: any."""
    reasoning_back: Literal["as-sent", "never", "reasoning", "reasoning_content", "reasoning_details"] = (
        "as-sent"
    )
    """The chat field in which it wants earlier reasoning back (`reasoning`, `reasoning_content` or
    `reasoning_details`). `as-sent` leaves that to the client, and `never` takes reasoning out in any API."""
    schemas: Literal["any", "object", "complete", "plain", "typed"] = "any"
    """[How tools' schemas are rewritten](providers.md#schemas): `any`, `object`, `complete`, `plain`
    or `typed`."""
    unsupported_keywords: list[str] = []
    """JSON Schema keywords that it refuses. They are moved into the schema's description."""
    unsupported_strict_keywords: list[str] = []
    """The same, for the schemas that it enforces: those of structured output and of `strict` tools."""
    argument_names: str = ""
    """A regular expression that the names of a tool's arguments must match. Others are only described."""
    system_messages: Literal["anywhere", "leading", "one"] = "anywhere"
    """Where it takes them: `anywhere`; `leading`, so later ones go as the user's (in Messages, into
    `system`); or `one`, so the leading ones are joined too."""
    prefill: bool = True
    """Whether a conversation may end with the assistant's message. If not, the model is told to go on."""
    caching: Literal["implicit", "breakpoints", "prompt_cache_key", "x-grok-conv-id"] = "implicit"
    """[How a run asks for prompt caching](providers.md#prompt-caching): `implicit` asks for nothing,
    `breakpoints` places `cache_control` marks, and `prompt_cache_key` or `x-grok-conv-id` sends that key."""
    shuts_down: str = ""
    """The day on which the provider stops serving it, such as `2027-01-14`. It brings a warning."""

    # About its chat API:
    tools_need_responses: Literal["never", "with-effort", "when-reasoning"] = "never"
    """When a request with tools must go through Responses instead: `never`, `with-effort` (if the request
    asks for reasoning) or `when-reasoning` (also if the model reasons by default)."""
    max_tools: int | None = None
    """The most tools in a request. One with more goes through Responses if `apis` has it, or is refused."""
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The one that it honours: `max_tokens` or `max_completion_tokens`.
    Default: the client's own; for the gateway's cap, `max_tokens`."""
    renamed: dict[str, str] = {}
    """Its own names for request fields, such as `{seed: random_seed}`."""
    stream_options: bool = True
    """Whether it may be asked for a stream's usage."""
    developer_role: bool = True
    """Without it, `developer` messages go as `system`."""
    json_arguments: bool = False
    """Whether earlier calls' arguments must be JSON objects. Any that aren't are then wrapped in one."""
    unsupported_in_messages: list[str] = []
    """Fields of a message that it refuses, such as `name`. They are left out."""
    call_ids: Literal["any", "max-40", "alphanumeric-9"] = "any"
    """The tool call ids that it accepts: `any`, `max-40` or `alphanumeric-9`."""
    unsigned_call: dict[str, Any] = {}
    """If it signs its tool calls: the fields that stand in for the signature on a call that lacks one."""

    # About its Messages and Responses APIs:
    thinking_types: list[Literal["adaptive", "enabled", "disabled", "between_tools"]] | None = None
    """The values of `thinking.type` that it takes. Another becomes the nearest of these. Default: any."""
    budget_thinkers: str = ""
    """A regular expression for the Messages API's models that think by `budget_tokens`, not by effort."""
    binds_thinking: bool = False
    """Whether it refuses a thinking block once anything before it has changed. It is then asked to drop
    such blocks."""
    caches_instructions: bool = True
    """Whether Responses' `instructions` are part of its cached prefix. If not, a run sends them as the
    first message."""

    def for_model(self, name: str) -> "Profile":
        """Apply the rules that match this model's name."""
        name = normalize_model_name(name)
        changes: dict[str, Any] = {}
        for rule in self.models:
            if any(fnmatchcase(name, glob.lower()) for glob in rule["match"]):
                changes |= {key: value for key, value in rule.items() if key != "match"}
        if self.budget_thinkers and re.search(self.budget_thinkers, name):
            changes["thinking_types"] = ["enabled", "disabled"]
        return replace(self, **changes, models=[])

    def with_overrides(self, **settings: Any) -> "Profile":
        """Set these keys for all its models, whatever the rules so far say."""
        rules = [{key: value for key, value in rule.items() if key not in settings} for rule in self.models]
        return replace(self, **settings, models=rules)
