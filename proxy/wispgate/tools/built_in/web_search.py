"""The `web_search` tool, which calls SearXNG, Brave or Tavily."""

import html
from functools import partial
from typing import Any

import httpx
import msgspec

from wispgate.core.tool import CallContext, ToolError
from wispgate.core.units import MIB
from wispgate.net.egress import EgressError, EgressGuard, FetchResult
from wispgate.tools.built_in.base import Args, BuiltIn, BuiltInDeps, built_in, choice, integer, string
from wispgate.wire import compression, json

_MAX_TITLE_CHARS = 200
_MAX_SNIPPET_CHARS = 1000
_MAX_RESPONSE_BYTES = 4 * MIB
_DEFAULT_URLS = {"brave": "https://api.search.brave.com", "tavily": "https://api.tavily.com"}
_BRAVE_MAX_WORDS = 50
_TAVILY_MIN_CHARS = 2
_WRONG_KEY = "Its `api_key` may be wrong."
_PLAN_SPENT = "Its plan's limit has been reached."
_HINTS = {401: _WRONG_KEY, 429: "It is being asked too often."}
_PROVIDER_HINTS = {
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


class _SearchResponse(msgspec.Struct):
    """The fields that are read from any of the three providers' responses."""

    results: list[_Hit] | None = None
    unresponsive_engines: list[Any] = []
    type: str = ""
    web: "_SearchResponse | None" = None


_DECODER = msgspec.json.Decoder(_SearchResponse)


def build_tools(deps: BuiltInDeps) -> list[BuiltIn]:
    config = deps.settings.built_in.web_search
    assert config
    base = httpx.URL(config.base_url or _DEFAULT_URLS.get(config.provider, ""))
    # The model can choose where SearXNG redirects, with a query such as `!!w secret`.
    guard = EgressGuard(
        deps.clients, max_bytes=_MAX_RESPONSE_BYTES, timeout=config.timeout, stays_on_origin=True
    )
    egress = guard.trusting(str(base))

    @built_in(
        "Search the web, perhaps only the last `period`. Gives titles, URLs and snippets.",
        {"query": string(400)},
        {"count": integer(1, 20, "Default: 5."), "period": choice("day", "month", "year")},
        validate=partial(_validate_query, config.provider),
        extra_timeout=config.timeout,
    )
    async def web_search(args: Args, context: CallContext) -> Args:
        count = int(args.get("count", 5))
        path, fields, headers = _build_request(config.provider, config.api_key, args, count)
        fields = {name: value for name, value in fields.items() if value is not None}
        url = base.copy_with(path=base.path.rstrip("/").removesuffix(path) + path)
        is_post = "content-type" in headers
        try:
            response = await egress.fetch(
                str(url if is_post else url.copy_merge_params(fields)),
                body=json.encode(fields) if is_post else None,
                headers={"accept": "application/json", **headers},
            )
        except EgressError as error:
            raise ToolError(f"The search failed: {error}") from None
        if response.status != 200:
            raise ToolError(_describe_failure(config.provider, response))
        hits = [hit for hit in _parse_hits(_decompress(response)) if hit.url]
        return {"results": [_hit_to_json(hit, config.provider) for hit in hits[:count]]}

    return [web_search]


def _build_request(provider: str, key: str, args: Args, count: int) -> tuple[str, Args, dict[str, str]]:
    """Return the path, fields and headers of a search in the provider's API."""
    query = args["query"]
    period = args.get("period")
    if provider == "brave":
        freshness = period and f"p{period[0]}"
        fields = {"q": query, "count": count, "freshness": freshness, "text_decorations": False}
        return "/res/v1/web/search", fields, {"x-subscription-token": key}
    if provider == "tavily":
        headers = {"authorization": f"Bearer {key}", "content-type": "application/json"}
        return "/search", {"query": query, "max_results": count, "time_range": period}, headers
    # SearXNG's limiter refuses a request that lacks any of these. `format` still decides what comes back.
    accept = "application/json, text/html;q=0.1"
    headers = {"accept": accept, "accept-encoding": "gzip", "accept-language": "*"}
    return "/search", {"q": query, "format": "json", "time_range": period}, headers


def _validate_query(provider: str, args: Args) -> str | None:
    """Return why the provider would refuse the query, in words that let the model correct it."""
    query = args["query"].strip()
    if not query:
        return "The query is blank."
    if provider == "brave" and len(query.split()) > _BRAVE_MAX_WORDS:
        return f"The query has more than {_BRAVE_MAX_WORDS} words. Shorten it."
    if provider == "tavily" and len(query) < _TAVILY_MIN_CHARS:
        return f"The query needs at least {_TAVILY_MIN_CHARS} characters."
    return None


def _describe_failure(provider: str, response: FetchResult) -> str:
    """Explain an error status without the provider's own text, which may quote the key."""
    status = response.status
    hint = _PROVIDER_HINTS.get((provider, status)) or _HINTS.get(status, "")
    if status // 100 == 3:
        hint = "Its redirect is not followed. Remove any `!!` from the query, or correct `base_url`."
    if b"SUBSCRIPTION_TOKEN_INVALID" in response.body:  # Brave's, under the same 422 as a bad query.
        hint = _WRONG_KEY
    return f"The search failed: {provider} answered with status {status}. {hint}".strip()


def _decompress(response: FetchResult) -> bytes:
    if response.headers.get("content-encoding", "").lower() != "gzip":
        return response.body
    try:
        body = compression.decompress(response.body, "gzip", _MAX_RESPONSE_BYTES)
    except ValueError as error:
        raise ToolError(f"The search failed: the answer is not valid gzip ({error}).") from None
    if len(body) > _MAX_RESPONSE_BYTES:
        raise ToolError(f"The search failed: the answer is larger than {_MAX_RESPONSE_BYTES} bytes.")
    return body


def _parse_hits(body: bytes) -> list[_Hit]:
    try:
        response = json.decode(body, _DECODER, max_depth=128)
    except ValueError:
        response = _SearchResponse()
    hits = (response.web or response).results
    if hits is None and response.type != "search":  # Brave leaves `web` out when it has found nothing.
        raise ToolError("The search failed: the answer holds no search results. Is `base_url` right?")
    if not hits and response.unresponsive_engines:
        raise ToolError("The search found nothing, but some of SearXNG's engines did not answer.")
    return hits or []


def _hit_to_json(hit: _Hit, provider: str) -> Args:
    title = hit.title or ""
    title = html.unescape(title) if provider == "brave" else title
    snippet = hit.content or html.unescape(hit.description or "")
    return {"title": title[:_MAX_TITLE_CHARS], "url": hit.url, "snippet": snippet[:_MAX_SNIPPET_CHARS]}
