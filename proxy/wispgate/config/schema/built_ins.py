"""The built-in tools' settings, and the table of their names, sets, tiers and labels."""

from typing import Literal, NamedTuple

from wispgate.config.yaml.addresses import parse_destination, parse_http_url
from wispgate.config.yaml.convert import Duration, Section, Size
from wispgate.core.tool import Tier
from wispgate.core.units import KIB, MIB
from wispgate.policy import Label


class Quota(Section, frozen=True):
    """How much one user may store of one kind of item."""

    max_count: int = 1000
    """Number of items."""
    max_size: Size = Size(256 * KIB)
    """Size of one, as UTF-8."""
    max_total: Size = Size(16 * MIB)
    """Size of all."""


class SmallQuota(Quota, frozen=True):
    max_size: Size = Size(32 * KIB)
    max_total: Size = Size(4 * MIB)


class WebFetchConfig(Section, frozen=True):
    max_size: Size = Size(2 * MIB)
    """A larger page is refused."""
    timeout: Duration = Duration(20)
    """Download timeout. Parsing has `limits.work_time`."""
    allow: list[str] = []
    """Private or plain `http` hosts and networks that it may read: on the scheme's default port, unless the
    entry ends in `:PORT` or `:*`."""

    def __post_init__(self) -> None:
        for number, entry in enumerate(self.allow):
            try:
                parse_destination(entry)
            except ValueError as error:
                raise ValueError(f"allow[{number}]: {error}") from None


class WebSearchConfig(Section, frozen=True):
    provider: Literal["searxng", "brave", "tavily"]
    """`searxng`, `brave` or `tavily`."""
    base_url: str = ""
    """Required for SearXNG, which needs `json` in its `search.formats`. Needs no `egress.allow`. Default: the
    provider's."""
    api_key: str = ""
    """For Brave and Tavily."""
    timeout: Duration = Duration(20)
    """Timeout per search."""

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


class RunPythonConfig(Section, frozen=True):
    max_time: Duration = Duration(10)
    """Wall-clock time per call, across its resumptions. Waiting for tools doesn't count."""
    max_memory: Size = Size(64 * MIB)
    """The interpreter's heap."""
    max_output: int = 15_000
    """Characters of printed output, and again of the result. Longer output is cut; a longer result fails."""
    max_state: Size = Size(MIB)
    """Compressed size of the paused interpreter, saved at each tool call. Counts towards
    `limits.run_bytes`."""
    max_processes: int = 4
    """Concurrent programs per gateway process; one user may have half. Others wait."""


class BuiltInsConfig(Section, frozen=True):
    files: Quota = Quota()
    """Per-user [quota](built-in-tools.md#files-keys-and-plans) of files."""
    kv: SmallQuota = SmallQuota()
    """Per-user quota of values."""
    plans: SmallQuota = SmallQuota()
    """Per-user quota of plans."""
    web_fetch: WebFetchConfig = WebFetchConfig()
    """[Fetching pages](built-in-tools.md#fetching-pages)."""
    web_search: WebSearchConfig | None = None
    """[Searching](built-in-tools.md#searching)."""
    run_python: RunPythonConfig = RunPythonConfig()
    """[Running Python](built-in-tools.md#running-python)."""


class BuiltInTraits(NamedTuple):
    """What is known of a built-in tool without importing it."""

    set: str | None
    tier: Tier = "read"
    labels: tuple[Label, ...] = ()
    unsent_arguments: tuple[str, ...] = ()


BUILT_IN_TOOLS = {
    "get_time": BuiltInTraits("utilities"),
    "generate_uuid": BuiltInTraits("utilities"),
    "calculate": BuiltInTraits("utilities"),
    "hash_text": BuiltInTraits("utilities"),
    "encode_base64": BuiltInTraits("utilities"),
    "decode_base64": BuiltInTraits("utilities"),
    "convert_color": BuiltInTraits("utilities"),
    "make_qr_code": BuiltInTraits("utilities"),
    "list_plans": BuiltInTraits("plans", "read", ("private",)),
    "get_plan": BuiltInTraits("plans", "read", ("private",)),
    "create_plan": BuiltInTraits("plans", "write"),
    "add_plan_item": BuiltInTraits("plans", "write"),
    "update_plan_item": BuiltInTraits("plans", "write"),
    "remove_plan_item": BuiltInTraits("plans", "write"),
    "delete_plan": BuiltInTraits("plans", "destructive"),
    "kv_list": BuiltInTraits("kv", "read", ("private",)),
    "kv_get": BuiltInTraits("kv", "read", ("private",)),
    "kv_set": BuiltInTraits("kv", "write"),
    "kv_delete": BuiltInTraits("kv", "destructive"),
    "list_files": BuiltInTraits("files", "read", ("private",)),
    "read_file": BuiltInTraits("files", "read", ("private",)),
    "write_file": BuiltInTraits("files", "write"),
    "delete_file": BuiltInTraits("files", "destructive"),
    "web_fetch": BuiltInTraits("web", "read", ("untrusted", "outbound"), ("offset",)),
    "web_search": BuiltInTraits("web", "read", ("untrusted", "outbound")),
    "run_python": BuiltInTraits(None),
    "ask_user": BuiltInTraits("waiting"),
    "wait_for_signal": BuiltInTraits("waiting"),
    "sleep": BuiltInTraits("waiting"),
    "spawn_subagent": BuiltInTraits(None),
}
