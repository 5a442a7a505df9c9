"""The settings of the built-in tools."""

from typing import Literal

from wispgate.config.addresses import parse_http_url
from wispgate.config.destinations import parse_destination
from wispgate.config.section import Duration, Section, Size
from wispgate.core.units import KIB, MIB


class Quota(Section, frozen=True):
    """What one user may keep of one kind."""

    max_count: int = 1000
    """How many."""
    max_size: Size = Size(256 * KIB)
    """The content of one, as UTF-8."""
    max_total: Size = Size(16 * MIB)
    """The content of all."""


class SmallQuota(Quota, frozen=True):
    max_size: Size = Size(32 * KIB)
    max_total: Size = Size(4 * MIB)


class WebFetch(Section, frozen=True):
    max_size: Size = Size(2 * MIB)
    """A larger page is refused."""
    timeout: Duration = Duration(20)
    """For fetching. Parsing has `limits.work_time`."""
    allow: list[str] = []
    """Hosts and networks that it may read although private or plain `http`. Each is allowed on the scheme's
    default port, unless it ends in `:PORT` or `:*`."""

    def __post_init__(self) -> None:
        for number, entry in enumerate(self.allow):
            try:
                parse_destination(entry)
            except ValueError as error:
                raise ValueError(f"allow[{number}]: {error}") from None


class WebSearch(Section, frozen=True):
    provider: Literal["searxng", "brave", "tavily"]
    """`searxng`, `brave` or `tavily`."""
    base_url: str = ""
    """Required for SearXNG, which needs `json` in its `search.formats`. It needs no `egress.allow`.
    Default: the provider's."""
    api_key: str = ""
    """For Brave and Tavily."""
    timeout: Duration = Duration(20)
    """For one search."""

    def __post_init__(self) -> None:
        if self.provider == "searxng" and not self.base_url:
            raise ValueError("SearXNG needs `base_url`, such as http://localhost:8888")
        if self.provider == "searxng" and self.api_key:
            raise ValueError("SearXNG takes no `api_key`; put a proxy's user and password in `base_url`")
        if self.provider != "searxng" and not self.api_key:
            raise ValueError("this provider needs `api_key`; is its variable empty?")
        if not (self.api_key.isascii() and self.api_key.isprintable()):
            raise ValueError("`api_key` goes in an HTTP header; remove its line break or non-ASCII character")
        if self.base_url:
            parse_http_url(self.base_url)


class RunPython(Section, frozen=True):
    max_time: Duration = Duration(10)
    """By the clock, summed over all of a call's resumptions. Waiting for tools doesn't count."""
    max_memory: Size = Size(64 * MIB)
    """The interpreter's heap."""
    max_output: int = 15_000
    """Characters printed, and as many again of the result. Printing past it is cut; a larger result fails."""
    max_state: Size = Size(MIB)
    """The paused interpreter, compressed. It is saved at each tool call, and counts towards
    `limits.run_bytes`."""
    max_processes: int = 4
    """Programs running at once in each gateway process, of which one user may have half. Others wait."""


class BuiltIns(Section, frozen=True):
    files: Quota = Quota()
    """Each user's [quota](built-in-tools.md#files-keys-and-plans) of files."""
    kv: SmallQuota = SmallQuota()
    """Each user's quota of values."""
    plans: SmallQuota = SmallQuota()
    """Each user's quota of plans."""
    web_fetch: WebFetch = WebFetch()
    """[Fetching pages](built-in-tools.md#fetching-pages)."""
    web_search: WebSearch | None = None
    """[Searching](built-in-tools.md#searching)."""
    run_python: RunPython = RunPython()
    """[Running Python](built-in-tools.md#running-python)."""
