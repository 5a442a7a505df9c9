"""Defines what a model call used, from which it is priced."""

from msgspec import Struct, field


class Usage(Struct, frozen=True, omit_defaults=True):
    """Token counts, and whatever else in a provider's answer decides its price."""

    input: int = 0
    output: int = 0
    cached: int = 0
    """The part of `input` that the provider read from its cache."""
    reasoning: int = 0
    """The part of `output` spent on thinking."""
    estimated: bool = False
    cache_write: int = field(default=0, name="stored")
    """The part of `input` that the provider wrote to its cache."""
    cache_write_long: int = field(default=0, name="stored_long")
    """The part of `cache_write` that it keeps for longer, at a higher price."""
    units: dict[str, int] = {}
    """Other billed counts, under genai-prices' names, such as `input_audio_tokens` or `web_searches`.
    Tokens here are parts of `input` or `output`."""

    # These describe one call, so a sum of calls has none of them:
    conditions: dict[str, str] = {}
    """How the call was served, if not in the standard way: `service_tier`, `speed` or `inference_geo`."""
    reported_cost: int | None = None
    """What the provider says that it charged, in billionths of its currency."""
    billed_steps: "tuple[tuple[str, Usage], ...] | None" = None
    """If the provider bills the call step by step: each step's tokens, after its model ("" for the same)."""

    @property
    def fees(self) -> dict[str, int]:
        """The `units` that count uses of the provider's own tools."""
        return {name: n for name, n in self.units.items() if not name.endswith(("_tokens", "_seconds"))}

    def __add__(self, other: "Usage") -> "Usage":
        units = {name: self.units.get(name, 0) + count for name, count in other.units.items()}
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cached + other.cached,
            self.reasoning + other.reasoning,
            self.estimated or other.estimated,
            self.cache_write + other.cache_write,
            self.cache_write_long + other.cache_write_long,
            self.units | units,
        )
