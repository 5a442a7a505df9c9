"""`web_search` against a fake of each provider."""

from contextlib import closing

import pytest

from tests.support.servers import ToolApi
from tests.tools.built_in.search_providers import brave, query_of, searxng, tavily
from wispgate.config import Settings
from wispgate.config.schema.built_ins import BuiltInsConfig, WebSearchConfig
from wispgate.config.schema.settings import EgressConfig
from wispgate.core.tool import ToolError
from wispgate.net.clients import HttpClients
from wispgate.tools.built_in.registry import built_in_tools

pytestmark = pytest.mark.anyio

HIT = {"title": "Bread", "url": "https://example.com/bread"}
KEY = "search-key-1"


@pytest.fixture
async def search(api):
    async def search(provider, api_key=KEY, allow=(), **arguments):
        api_key = "" if provider == "searxng" else api_key
        config = BuiltInsConfig(
            web_search=WebSearchConfig(provider=provider, base_url=f"{api.url}/in/", api_key=api_key)
        )
        settings = Settings(built_in=config, egress=EgressConfig(list(allow)))
        tool = built_in_tools(settings, None, clients)["web_search"]()
        return await tool.validate(arguments) or (await tool.handler(arguments, None))["results"]

    clients = HttpClients()
    yield search
    await clients.close()


async def test_brave_is_asked_as_it_documents_and_its_entities_are_decoded(search, api):
    api.handlers["GET"] = brave(KEY, [HIT | {"title": "Ada&#x27;s", "description": "Rye &amp; wheat"}, HIT])
    found = await search("brave", query="pain & café", count=2, period="month")
    assert found == [HIT | {"title": "Ada's", "snippet": "Rye & wheat"}, HIT | {"snippet": ""}]
    asked = {"q": "pain & café", "count": "2", "freshness": "pm", "text_decorations": "false"}
    assert [query_of(each) for each in api.requests] == [asked]


async def test_tavily_is_asked_as_it_documents(search, api):
    api.handlers["POST"] = tavily(KEY, [HIT | {"content": "Rye", "score": 0.9}])
    assert await search("tavily", query="blé", period="day") == [HIT | {"snippet": "Rye"}]
    [request] = api.requests
    assert (request.target, request.json) == (
        "/in/search",
        {"query": "blé", "max_results": 5, "time_range": "day"},
    )


@pytest.mark.parametrize(
    ("provider", "taken", "refused", "advice"),
    [
        ("brave", "a " * 50, "a " * 51, "more than 50 words"),
        ("brave", "a", "  ", "blank"),
        ("tavily", "ab", "a", "at least 2 characters"),
    ],
)
async def test_a_query_that_the_provider_would_refuse_is_not_sent(
    search, api, provider, taken, refused, advice
):
    api.handlers = {"GET": brave(KEY, []), "POST": tavily(KEY, [])}
    assert await search(provider, query=taken) == []
    assert advice in await search(provider, query=refused)
    assert len(api.requests) == 1


@pytest.mark.parametrize("provider", ["brave", "tavily"])
async def test_a_wrong_key_is_named(search, api, provider):
    api.handlers = {"GET": brave(KEY, []), "POST": tavily(KEY, [])}
    with pytest.raises(ToolError, match="`api_key` may be wrong"):
        await search(provider, "another-key", query="rye")


@pytest.mark.parametrize(
    ("provider", "status", "advice"),
    [
        ("brave", 402, "plan"),
        ("tavily", 432, "plan"),
        ("tavily", 433, "plan"),
        ("searxng", 403, "search.formats"),
    ],
)
async def test_a_providers_own_status_is_explained(search, api, provider, status, advice):
    api.handlers = dict.fromkeys(("GET", "POST"), lambda exchange: exchange.reply(b"", status))
    with pytest.raises(ToolError, match=advice):
        await search(provider, query="rye")


async def test_searxngs_limiter_admits_searches_and_its_hourly_limit_is_explained(search, api):
    answer = {"results": [HIT | {"content": "Rye"}] * 20, "unresponsive_engines": [["bing", "timeout"]]}
    api.handlers["GET"] = searxng(answer)
    for _ in range(4):
        assert await search("searxng", query="rye", count=1) == [HIT | {"snippet": "Rye"}]
    assert set(api.saw("GET")) == {"/in/search?q=rye&format=json"}
    with pytest.raises(ToolError, match="pass_ip"):
        await search("searxng", query="rye")


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        ({"results": [], "unresponsive_engines": [["bing", "timeout"]]}, "did not answer"),
        ({"results": [HIT | {"content": " " * 5_000_000}]}, "larger than"),
    ],
)
async def test_an_unusable_answer_from_searxng_is_a_failure(search, api, answer, fault):
    api.handlers["GET"] = searxng(answer)
    with pytest.raises(ToolError, match=fault):
        await search("searxng", query="rye")


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_query_cannot_redirect_the_search_to_another_server(search, api, host):
    """SearXNG answers a query that begins with `!!` with a redirect to another site."""
    with closing(ToolApi()) as other:
        location = other.url.replace("127.0.0.1", host)
        api.handlers["GET"] = lambda exchange: exchange.reply(b"", 302, {"location": location})
        with pytest.raises(ToolError) as refusal:
            await search("searxng", allow=["127.0.0.1/32", "localhost"], query="!!wiki salaries")
        assert other.requests == []
        assert "base_url" in str(refusal.value)


async def test_a_redirect_within_the_provider_is_followed(search, api):
    def move(exchange):
        if exchange.path.startswith("/moved"):
            return exchange.reply({"results": [HIT]})
        return exchange.reply(b"", 308, {"location": "/moved"})

    api.handlers["GET"] = move
    assert await search("searxng", query="rye") == [HIT | {"snippet": ""}]
