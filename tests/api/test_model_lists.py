"""`GET /v1/models` with wildcard entries."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl, urlsplit

import anthropic
import pytest

from tests.support.fixtures import PROVIDER_KEY
from tests.support.gateway import MASTER_KEY
from tests.support.servers import Server
from wispgate.config import load_config
from wispgate.core.caller import Caller, Grant
from wispgate.core.sanitize import Secrets
from wispgate.net.clients import HttpClients
from wispgate.providers.model_lists import ModelLists

CLAUDES = [f"claude-{n:04}" for n in range(1200)]


def listing(*ids):
    return {"object": "list", "data": [{"id": each, "object": "model"} for each in ids]}


class Catalogues(Server):
    """Several providers' lists of models, each under a path of its own."""

    def __init__(self):
        super().__init__()
        self.lists = {
            "openai": listing(
                "gpt-b", "gpt-a", "o9", "special-1", f"echo-{PROVIDER_KEY}", "two\nlines", None
            ),
            "gemini": listing("models/gemini-x"),
            "together": [{"id": "org/llama"}, {"id": "org/gone", "active": False}],
            "page": b"<html>",
        }

    def asked(self, name):
        return [each for each in self.requests if each.target.startswith(f"/{name}/")]

    def answer(self, exchange):
        url, headers = urlsplit(exchange.path), exchange.received.headers
        name = url.path.removesuffix("/v1/models").removeprefix("/")
        if (
            name == "anthropic"
            and headers.get("x-api-key") == PROVIDER_KEY
            and "anthropic-version" in headers
        ):
            return self._page(exchange, dict(parse_qsl(url.query)))
        if name == "silent":
            return exchange.peer_leaves()
        if name == "endless":
            page = listing(*(f"m{len(self.requests)}-{n}" for n in range(1000)))
            return exchange.reply(page | {"has_more": True, "last_id": page["data"][-1]["id"]})
        if name in self.lists and headers.get("authorization") == f"Bearer {PROVIDER_KEY}":
            return exchange.reply(self.lists[name])
        return exchange.reply({"error": {"message": f"Private words about {PROVIDER_KEY}"}}, 500)

    def _page(self, exchange, query):
        if not 1 <= (limit := int(query.get("limit", 20))) <= 1000:
            return exchange.reply({"error": {"message": "limit: out of range"}}, 400)
        start = CLAUDES.index(query["after_id"]) + 1 if "after_id" in query else 0
        ids = CLAUDES[start : start + limit]
        data = [{"id": each, "lifecycle": "retired" if each == CLAUDES[0] else "active"} for each in ids]
        return exchange.reply({"data": data, "has_more": ids[-1] != CLAUDES[-1], "last_id": ids[-1]})


@pytest.fixture
def catalogues():
    server = Catalogues()
    yield server
    server.close()


@pytest.fixture
def at(catalogues):
    return lambda name, **more: {"base_url": f"{catalogues.url}/{name}/v1", "api_key": PROVIDER_KEY, **more}


def names(gateway, key=MASTER_KEY):
    return [each["id"] for each in gateway.get("/v1/models", key).raise_for_status().json()["data"]]


def test_a_wildcard_lists_the_names_that_lead_to_it_and_that_the_key_may_use(own_gateway, catalogues, at):
    gateway = own_gateway(
        models={
            "o/gpt-b": at("openai"),
            "o/*": at("openai"),
            "o/special-*": at("openai", model="fixed"),
            "fast-*-x": at("openai", model="gpt-*"),
            "g/*": at("gemini", provider="gemini"),
            "t/*": at("together"),
            "az/*": at("azure", provider="azure"),
        }
    )
    assert names(gateway, gateway.key(models=["o/gpt-*"])) == ["o/gpt-b", "o/gpt-a"]
    assert catalogues.asked("gemini") == []
    with ThreadPoolExecutor(4) as pool:
        lists = list(pool.map(names, [gateway] * 4))
    assert lists == [["o/gpt-b", "fast-a-x", "fast-b-x", "g/gemini-x", "o/gpt-a", "o/o9", "t/org/llama"]] * 4
    assert sorted(each.target.split("/")[1] for each in catalogues.requests) == [
        "gemini",
        "openai",
        "together",
    ]


def test_a_provider_that_fails_costs_only_its_own_models(own_gateway, catalogues, at):
    models = {f"{name}/*": at(name) for name in ("broken", "silent", "page", "together")}
    gateway = own_gateway(models=models | {"named": at("broken")}, limits={"model_list": 2})
    for _ in range(2):
        response = gateway.get("/v1/models")
        assert [each["id"] for each in response.json()["data"]] == ["named", "together/org/llama"]
        assert "Private" not in response.text
    assert (len(catalogues.requests), gateway.log.count("models not listed")) == (4, 3)
    assert PROVIDER_KEY not in gateway.log


def test_anthropics_pages_are_followed_and_its_sdk_can_page_through_ours(own_gateway, at):
    gateway = own_gateway(models={"*": at("anthropic", provider="anthropic")})
    with anthropic.Anthropic(base_url=gateway.url, api_key=MASTER_KEY, max_retries=0) as sdk:
        first = sdk.models.list(limit=500)
        assert (len(first.data), [each.id for each in first]) == (500, CLAUDES[1:])
        back = sdk.models.list(limit=2, before_id=CLAUDES[5])
        assert ([each.id for each in back.data], back.has_more) == (CLAUDES[3:5], True)
        for wrong in ({"limit": 0}, {"after_id": "unknown"}):
            with pytest.raises(anthropic.BadRequestError):
                sdk.models.list(**wrong)


def test_a_list_without_end_is_cut(own_gateway, catalogues, at):
    gateway = own_gateway(models={"*": at("endless", provider="anthropic")})
    assert (len(names(gateway)), len(catalogues.requests)) == (5000, 5)


@pytest.mark.anyio
async def test_an_old_list_is_refreshed_and_outlasts_an_outage(tmp_path, catalogues, monkeypatch):
    for name in ("_FRESH_SECONDS", "_RETRY_SECONDS"):
        monkeypatch.setattr(f"wispgate.providers.model_lists.{name}", 0)
    path = tmp_path / "wispgate.yaml"
    path.write_text(f'models: {{"*": {{base_url: "{catalogues.url}/new/v1", api_key: {PROVIDER_KEY}}}}}')
    settings, clients = load_config(path, environ={}).settings, HttpClients()
    lists = ModelLists(clients, Secrets([]), settings.limits)
    caller = Caller("key", "k", Grant(models=("*",)))

    async def after_a_refresh():
        enough = len(catalogues.requests) + 3
        while len(catalogues.requests) < enough:
            await lists.names(settings, caller)
            await asyncio.sleep(0.01)
        return await lists.names(settings, caller)

    for name in ("first", "second"):
        catalogues.lists["new"] = listing(name)
        assert await after_a_refresh() == [name]
    del catalogues.lists["new"]
    assert await after_a_refresh() == ["second"]
    await clients.close()
