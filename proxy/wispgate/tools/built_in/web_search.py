"""`web_search`, through the provider that the config names."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import httpx
import msgspec

from wispgate.core.tool import CallContext, ToolError
from wispgate.core.units import MIB
from wispgate.net.egress import Egress, EgressError, Fetched
from wispgate.tools.built_in.kit import Args, BuiltIn, Kit, choice, spec, text, whole
from wispgate.wire import compression, json

_LONGEST_TITLE, _LONGEST_SNIPPET = 200, 1000
_MAX_ANSWER = 4 * MIB
_BRAVE_MAX_WORDS = 50
_TAVILY_MIN_CHARS = 2
_WRONG_KEY = "Its `api_key` may be wrong."
_PLAN_SPENT = "Its plan's limit has been reached."
_HINTS = {401: _WRONG_KEY, 429: "It is being asked too often."}
_OWN_HINTS = {
    ("searxng", 403): "Add json to `search.formats` in its settings.yml.",
    ("searxng", 429): (
        "Its limiter allows 4 searches an hour in JSON. "
        "Add the gateway's address to `pass_ip` in its limiter.toml."
    ),
    ("brave", 402): _PLAN_SPENT,
    ("tavily", 432): _PLAN_SPENT,
    ("tavily", 433): _PLAN_SPENT,
}


class _Hit(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    content: str | None = None
    description: str | None = None


class _Answer(msgspec.Struct):
    """What is read of all three providers' answers."""

    results: list[_Hit] | None = None
    unresponsive_engines: list[Any] = []
    type: str = ""
    web: "_Answer | None" = None


@dataclass(frozen=True, slots=True)
class _Question:
    path: str
    fields: Args
    headers: dict[str, str] = field(default_factory=dict)
    is_post: bool = False


def _searxng(query: str, count: int, period: str | None, key: str) -> _Question:
    # Its limiter refuses a request that lacks any of these. `format` still decides what comes back.
    headers = {
        "accept": "application/json, text/html;q=0.1",
        "accept-encoding": "gzip",
        "accept-language": "*",
    }
    return _Question("/search", {"q": query, "format": "json", "time_range": period}, headers)


def _brave(query: str, count: int, period: str | None, key: str) -> _Question:
    fields = {"q": query, "count": count, "freshness": period and f"p{period[0]}", "text_decorations": False}
    return _Question("/res/v1/web/search", fields, {"x-subscription-token": key})


def _tavily(query: str, count: int, period: str | None, key: str) -> _Question:
    headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
    return _Question("/search", {"query": query, "max_results": count, "time_range": period}, headers, True)


_PROVIDERS: dict[str, tuple[str, Callable[[str, int, str | None, str], _Question]]] = {
    "searxng": ("", _searxng),
    "brave": ("https://api.search.brave.com", _brave),
    "tavily": ("https://api.tavily.com", _tavily),
}
_DECODER = msgspec.json.Decoder(_Answer)


def tools(kit: Kit) -> list[BuiltIn]:
    config = kit.settings.built_in.web_search
    assert config
    usual_url, asking = _PROVIDERS[config.provider]
    base = httpx.URL(config.base_url or usual_url)
    # The model can choose where SearXNG redirects, with a query such as `!!w secret`.
    guard = Egress(kit.clients, most_bytes=_MAX_ANSWER, seconds=config.timeout, stays_on_origin=True)
    egress = guard.trusting(str(base))

    async def web_search(args: Args, context: CallContext) -> Args:
        count = int(args.get("count", 5))
        question = asking(args["query"], count, args.get("period"), config.api_key)
        fields = {name: value for name, value in question.fields.items() if value is not None}
        url = base.copy_with(path=base.path.rstrip("/").removesuffix(question.path) + question.path)
        try:
            answer = await egress.fetch(
                str(url if question.is_post else url.copy_merge_params(fields)),
                body=json.encode(fields) if question.is_post else None,
                headers={"accept": "application/json", **question.headers},
            )
        except EgressError as error:
            raise ToolError(f"The search failed: {error}") from None
        if answer.status != 200:
            raise ToolError(_refusal(config.provider, answer))
        hits = [hit for hit in _hits(_body(answer)) if hit.url]
        return {"results": [_shown(hit, config.provider) for hit in hits[:count]]}

    options = {"count": whole(1, 20, "Default: 5."), "period": choice("day", "month", "year")}
    description = "Search the web, perhaps only the last `period`. Gives titles, URLs and snippets."
    search = spec("web_search", description, {"query": text(400)}, options)
    faults = partial(_query_fault, config.provider)
    return [BuiltIn(search, web_search, faults, own_seconds=config.timeout)]


def _query_fault(provider: str, args: Args) -> str | None:
    """Why the provider would refuse the query, in words that let the model mend it."""
    query = args["query"].strip()
    if not query:
        return "The query is blank."
    if provider == "brave" and len(query.split()) > _BRAVE_MAX_WORDS:
        return f"The query has more than {_BRAVE_MAX_WORDS} words. Shorten it."
    if provider == "tavily" and len(query) < _TAVILY_MIN_CHARS:
        return f"The query needs at least {_TAVILY_MIN_CHARS} characters."
    return None


def _refusal(provider: str, answer: Fetched) -> str:
    """Without the provider's text, which may quote the key."""
    status = answer.status
    hint = _OWN_HINTS.get((provider, status)) or _HINTS.get(status, "")
    if status // 100 == 3:
        hint = "Its redirect is not followed. Remove any `!!` from the query, or correct `base_url`."
    if b"SUBSCRIPTION_TOKEN_INVALID" in answer.body:  # Brave's, under the same 422 as a bad query.
        hint = _WRONG_KEY
    return f"The search failed: {provider} answered with status {status}. {hint}".strip()


def _body(answer: Fetched) -> bytes:
    if answer.headers.get("content-encoding", "").lower() != "gzip":
        return answer.body
    try:
        body = compression.decompress(answer.body, "gzip", _MAX_ANSWER)
    except ValueError as error:
        raise ToolError(f"The search failed: the answer is not valid gzip ({error}).") from None
    if len(body) > _MAX_ANSWER:
        raise ToolError(f"The search failed: the answer is larger than {_MAX_ANSWER} bytes.")
    return body


def _hits(body: bytes) -> list[_Hit]:
    try:
        answer = json.decode(body, _DECODER, max_depth=128)
    except ValueError:
        answer = _Answer()
    hits = (answer.web or answer).results
    if hits is None and answer.type != "search":  # Brave leaves `web` out when it has found nothing.
        raise ToolError("The search failed: the answer holds no search results. Is `base_url` right?")
    if not hits and answer.unresponsive_engines:
        raise ToolError("The search found nothing, but some of SearXNG's engines did not answer.")
    return hits or []


def _shown(hit: _Hit, provider: str) -> Args:
    title = hit.title or ""
    title = html.unescape(title) if provider == "brave" else title
    snippet = hit.content or html.unescape(hit.description or "")
    return {"title": title[:_LONGEST_TITLE], "url": hit.url, "snippet": snippet[:_LONGEST_SNIPPET]}
