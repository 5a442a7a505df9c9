"""What the settings are made of."""

from typing import Annotated

from msgspec import Struct


class Duration(float):
    """Seconds, written as `60` or `60s`."""


class Size(int):
    """Bytes, written as `1048576` or `1MiB`."""


DurationOrZero = Annotated[Duration, "may be zero"]
Retention = Annotated[Duration, "needs a unit"]
CountOrZero = Annotated[int, "may be zero"]
Verbatim = Annotated[str, "keeps its outer spaces"]


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Counts, durations and sizes are above zero, other numbers finite and not negative, text trimmed."""
