"""Fake search services, each of which refuses what the real one does. Each gives a handler for `ToolApi`."""

import gzip
import json
import re
from urllib.parse import parse_qsl, urlsplit

PERIODS = ("day", "week", "month", "year")


def query_of(request):
    return dict(parse_qsl(urlsplit(request.target).query))


def brave(key, results):
    """By the schema in Brave's own MCP server, and reports of its errors."""

    def play(exchange):
        request, asked = exchange.received, query_of(exchange.received)
        is_valid = (
            urlsplit(request.target).path.endswith("/res/v1/web/search")
            and 0 < len(asked.get("q", "")) <= 400
            and len(asked["q"].split()) <= 50
            and 1 <= int(asked.get("count", 20)) <= 20
            and re.fullmatch("p[dwmy]", asked.get("freshness", "pd"))
            and asked.get("text_decorations", "true") in ("true", "false")
            and request.headers.get("accept") in ("application/json", "*/*")
        )
        has_key = request.headers.get("x-subscription-token") == key
        if not (has_key and is_valid):
            code = "VALIDATION" if has_key else "SUBSCRIPTION_TOKEN_INVALID"
            return exchange.reply({"type": "ErrorResponse", "error": {"code": code, "status": 422}}, 422)
        return exchange.reply({"type": "search", "web": {"results": results}})

    return play


def tavily(key, results):
    """By Tavily's Python SDK, and reports of its errors."""

    def play(exchange):
        request, asked = exchange.received, exchange.received.json
        is_valid = (
            request.target.endswith("/search")
            and request.headers.get("content-type") == "application/json"
            and 2 <= len(asked["query"]) <= 400
            and 0 <= asked.get("max_results", 5) <= 20
            and asked.get("time_range", "day") in PERIODS
        )
        if not is_valid:
            return exchange.reply({"detail": {"error": "Bad request."}}, 400)
        if request.headers.get("authorization") != f"Bearer {key}":
            return exchange.reply({"detail": {"error": "Unauthorized: missing or invalid API key."}}, 401)
        return exchange.reply({"query": asked["query"], "answer": None, "results": results})

    return play


def searxng(answer):
    """With its limiter on (`searx/botdetection`), behind a front end that compresses."""
    searches = []

    def play(exchange):
        headers, asked = exchange.received.headers, query_of(exchange.received)
        encodings = {each.strip() for each in headers.get("accept-encoding", "").split(",")}
        searches.append(asked)
        is_bot = (
            "text/html" not in headers.get("accept", "")
            or not encodings & {"gzip", "deflate"}
            or not headers.get("accept-language", "").strip()
            or re.match("unknown|[Cc]url|python-requests|Python", headers.get("user-agent", "unknown"))
        )
        if is_bot or len(searches) > 4:
            return exchange.reply(b"Too Many Requests", 429)
        if asked.get("format") != "json" or asked.get("time_range", "day") not in PERIODS:
            return exchange.reply({"error": "Invalid value"}, 400)
        return exchange.reply(gzip.compress(json.dumps(answer).encode()), 200, {"content-encoding": "gzip"})

    return play
