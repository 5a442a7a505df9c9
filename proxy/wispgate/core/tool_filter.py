"""Per-request filters on server tools. A filter can only remove tools and add confirmations."""

from msgspec import Struct

from wispgate.core.tool import CONNECT, Tier

GATEWAY_LABEL = "wispgate"
"""The server label of every tool that doesn't belong to an MCP server."""


class ToolSelector(Struct, frozen=True, omit_defaults=True):
    """Selects tools by name and by whether they are read-only. An unset field matches every tool."""

    tool_names: tuple[str, ...] | None = None
    read_only: bool | None = None

    def matches(self, name: str, tier: Tier) -> bool:
        is_named = self.tool_names is None or name in self.tool_names
        return is_named and self.read_only in (None, tier == "read")


class ToolFilter(Struct, frozen=True, omit_defaults=True):
    """Says which of one server's tools a request offers, and which need a confirmation."""

    label: str
    allowed: ToolSelector = ToolSelector()
    always: ToolSelector | None = None
    never: ToolSelector | None = None
    """If set, all but these need a confirmation."""

    def offers(self, name: str, tier: Tier) -> bool:
        return self.allowed.matches(name, tier) or (self.label != GATEWAY_LABEL and name == CONNECT)

    def needs_confirmation(self, name: str, tier: Tier) -> bool:
        is_listed = self.always is not None and self.always.matches(name, tier)
        return is_listed or (self.never is not None and not self.never.matches(name, tier))
