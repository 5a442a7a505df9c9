"""How a provider differs from the others, as data."""

from typing import Any, Literal

from msgspec import Struct, field

Api = Literal["chat", "responses", "messages"]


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
    apis: list[Api] = field(default_factory=lambda: ["chat"])
    """Any of `chat`, `responses` and `messages`. A request in one of them is passed through;
    any other is translated to the first."""
    max_output_tokens: int = 4096
    """Its models' default."""
    unsupported: list[str] = []
    """Request fields that it would refuse or ignore. They are a 400, or left out under `drop_params`."""
    budget_thinkers: str = ""
    """A regular expression for the Messages API's models that think by `budget_tokens`, not by effort."""

    # These are about its chat API:
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None
    """The one that it honours: `max_tokens` or `max_completion_tokens`.
    Default: the client's own; for the gateway's cap, `max_tokens`."""
    renamed: dict[str, str] = {}
    """Its own names for request fields, such as `{seed: random_seed}`."""
    stream_options: bool = True
    """Whether it may be asked for a stream's usage."""
    developer_role: bool = True
    """Without it, `developer` messages go as `system`."""
    call_ids: Literal["any", "max-40", "alphanumeric-9"] = "any"
    """The tool call ids that it accepts: `any`, `max-40` or `alphanumeric-9`."""
    schemas: Literal["any", "plain"] = "any"
    """`any`, or `plain`, which sends tools' schemas without `$ref`, with `properties` on objects and
    `items` on arrays."""
    reasoning_back: Literal["as-sent", "never", "reasoning", "reasoning_content", "reasoning_details"] = (
        "as-sent"
    )
    """The field in which it wants a tool turn's reasoning back (`reasoning`, `reasoning_content` or
    `reasoning_details`), or `never`. `as-sent` leaves that to the client."""
    unsigned_call: dict[str, Any] = {}
    """If it signs its tool calls: the fields that stand in for the signature on a call that lacks one."""
