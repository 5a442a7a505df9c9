"""The facts about a call that a policy decides on."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

from msgspec import Struct

from wispgate.core.caller import Caller
from wispgate.core.tool import Tier

Label = Literal["untrusted", "private", "outbound"]
LABELS: frozenset[str] = frozenset(get_args(Label))


class Facts(Struct, frozen=True, kw_only=True):
    caller: Caller
    tool: str
    tier: Tier | Literal["client"]
    arguments: dict[str, Any]
    tool_labels: frozenset[str] = frozenset()
    run_labels: frozenset[str] = frozenset()
    """The taint labels of everything that the model had seen when it wrote the call."""
    executed: Sequence[str] = ()
    """The names of the tools that the run has executed."""
    said: Sequence[str] = ()
    """The user's own messages."""
    after_unknown_outcome: bool = False
    undeclared_names: frozenset[str] = frozenset()
    """The keys in an outbound call's arguments that its tool's schema doesn't name."""
    unsent_arguments: frozenset[str] = frozenset()
    """The arguments that an outbound tool uses without sending them out."""
