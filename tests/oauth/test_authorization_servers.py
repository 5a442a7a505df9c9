"""Connecting to MCP servers whose authorization servers differ from one another."""

import asyncio
import re
from contextlib import ExitStack, closing
from unittest.mock import Mock

import httpx
import pytest

from tests.oauth.authorization_servers import (
    CLIENT,
    TENANT,
    Entra,
    Google,
    RefusalError,
    SdkServer,
    Standard,
    protect,
)
from tests.support.clients import assistant, chat, user
from tests.support.fixtures import new_user
from tests.support.mcp_server import McpServer, SseServer
from tests.support.one_call import use
from tests.support.providers.provider import calls, turn
from wispgate.config import McpServerConfig
from wispgate.oauth.discovery import ClientRegistry

PUBLIC_URL = "http://localhost:4000"
API = "api://notes"


class Person:
    """A user of a gateway that has the one server `s`."""

    def __init__(self, gateway, provider):
        self.gateway = gateway
        self._provider = provider
        self.key = gateway.key(tools=["s__*"], user_id=new_user(), policy="open")

    def begin(self):
        return self.gateway.post("/v1/connections", self.key, name="s")

    def follow(self, link):
        """Signs in, and returns the gateway's last page."""
        there = self.gateway.http.get(link.removeprefix(PUBLIC_URL)).headers["location"]
        back = httpx.get(there).headers["location"]
        return self.gateway.http.get(back.removeprefix(PUBLIC_URL)).text

    def code_for(self, link):
        page = self.follow(link)
        assert "wgc_" in page, page
        return re.search(r"wgc_\w+", page)[0]

    def connect(self):
        begun = self.begin()
        assert begun.is_success, begun.text
        code = self.code_for(begun.json()["link"])
        self.gateway.post("/v1/connections/confirm", self.key, code=code).raise_for_status()
        return self

    def call(self, name="echo"):
        return use(self.gateway, self._provider, self.key, f"s__{name}")

    def call_after_signing_in_again(self, name, arguments):
        self._provider.will(calls(f"s__{name}", arguments), turn("Done."))
        asked = chat(self.gateway, self.key, "Go").text
        code = self.code_for(re.search(r"http://\S+ticket=\w+", asked)[0])
        assert chat(self.gateway, self.key, [user("Go"), assistant(asked), user(code)]).text == "Done."


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def person_at(own_gateway, provider):
    def start(server, **settings):
        gateway = own_gateway(
            public_url=PUBLIC_URL,
            egress={"allow": ["127.0.0.1/32"]},
            mcp_servers={"s": {"url": server.url, "auth": "oauth"} | settings},
        )
        return Person(gateway, provider)

    return start


@pytest.fixture
def behind(stack, person_at):
    """Returns a user of a server that this authority protects, and that advertises these scopes."""

    def start(authority, advertised, *, kind=McpServer, needs=None, **settings):
        stack.enter_context(closing(authority))
        server = stack.enter_context(kind())
        origin = server.url.removesuffix("/mcp")
        protect(server, authority, [each.format(origin=origin) for each in advertised], needs=needs)
        person = person_at(server, **CLIENT | settings)
        person.server = server
        return person

    return start


def assert_refreshes(person, authority):
    assert person.call() == "{}"
    authority.access.clear()
    assert person.call() == "{}"
    assert authority.grant_types == ["authorization_code", "refresh_token"]
    assert len(person.server.calls) == 2


def test_the_gateway_registers_the_scopes_that_it_asks_for(stack, person_at, provider):
    server = stack.enter_context(SdkServer())
    ada = person_at(server).connect()
    kim = Person(ada.gateway, provider).connect()
    assert ada.call() == "{}"
    assert [each.scope for each in server.clients.values()] == ["read"]

    ada.call_after_signing_in_again("give", {"content": []})
    assert [each.scope for each in server.clients.values()] == ["read", "read write"]
    assert server.calls[-1][0] == "give" and kim.call() == "{}"


def test_an_unknown_scope_names_the_setting(stack, person_at):
    person = person_at(stack.enter_context(SdkServer()), scopes=["raed"])
    assert re.search(r"invalid_scope.*scopes", person.follow(person.begin().json()["link"]))


@pytest.mark.parametrize("query", [None, "", "?access_type=offline&prompt=select_account+consent"])
def test_a_grant_from_google_is_refreshed(behind, query):
    google = Google()
    settings = {}
    if query is not None:
        settings = google.endpoints | {"authorization_url": google.endpoints["authorization_url"] + query}
    assert_refreshes(behind(google, ["mail", "offline_access"], **settings).connect(), google)


@pytest.mark.parametrize("tenant", [TENANT, "organizations", "example.onmicrosoft.com"])
def test_a_grant_from_entra_is_made_and_refreshed(behind, tenant):
    entra = Entra(tenant)
    assert_refreshes(behind(entra, ["{origin}/.default"]).connect(), entra)


def test_entra_works_with_consent_to_a_second_api(behind):
    entra = Entra()
    assert_refreshes(behind(entra, [], scopes=[f"{API}/read", "api://other/read"]).connect(), entra)


def authority_at(host, **settings):
    """Returns the authority for configured endpoints. With those, nothing is fetched."""
    base = f"https://{host}/t/oauth2/v2.0"
    urls = {"authorization_url": f"{base}/authorize", "token_url": f"{base}/token"}
    server = McpServerConfig(url="https://example.com/mcp", auth="oauth", **urls, **CLIENT, **settings)
    return asyncio.run(ClientRegistry(Mock(), Mock(), Mock(), PUBLIC_URL).resolve(server))


@pytest.mark.parametrize(
    ("host", "is_entra"),
    [
        ("login.microsoftonline.com", True),
        ("LOGIN.microsoftonline.us.:443", True),
        ("example.ciamlogin.com", True),
        ("auth.example.com", False),
        ("notmicrosoftonline.com", False),
        ("login.microsoftonline.com.example.com", False),
    ],
)
def test_without_discovery_entra_is_known_by_its_host(host, is_entra):
    authority = authority_at(host, scopes=["read"])
    assert ("offline_access" in authority.scopes, not authority.resource) == (is_entra, is_entra)


def test_resource_goes_to_entra_if_the_config_says_so():
    authority = authority_at("login.microsoftonline.com", scopes=["read"], send_resource=True)
    assert authority.resource == "https://example.com/mcp"


@pytest.mark.parametrize("is_discovered", [False, True])
def test_another_server_with_entras_paths_is_treated_as_any_other(behind, is_discovered):
    class Lookalike(Standard):
        authorize_path, token_path = "/oauth2/v2.0/authorize", "/oauth2/v2.0/token"

        def check(self, fields):
            if "resource" not in fields or "offline_access" in fields.get("scope", ""):
                raise RefusalError("invalid_request")

    authority = Lookalike()
    person = behind(authority, ["bot"], **({} if is_discovered else authority.endpoints))
    assert_refreshes(person.connect(), authority)


@pytest.mark.parametrize(
    "advertised",
    [
        ["https://graph.example.com/Mail.Read"],
        ["{origin}/a", "Mail.Read"],
        ["{origin}/a Mail.Read"],
        ["{origin}/a\tMail.Read"],
        ["{origin}/a,Mail.Read"],
        [],
    ],
)
def test_a_server_cannot_choose_another_api_for_entras_token(behind, advertised):
    assert "Set the server's `scopes`" in behind(Entra(), advertised).begin().json()["error"]["message"]


@pytest.mark.parametrize("foreign", ["https://graph.example.com/Mail.Read", "a,Mail.Read"])
def test_a_server_can_ask_entra_for_more_scopes_only_of_its_own_api(behind, provider, foreign):
    entra = Entra()
    needs = {"give": "write", "echo": foreign}
    person = behind(entra, [], needs=needs, scopes=[f"{API}/read"]).connect()
    person.call_after_signing_in_again("give", {"content": []})
    assert [name for name, _ in person.server.calls] == ["give"]

    provider.will(calls("s__echo"))
    person.follow(re.search(r"http://\S+ticket=\w+", chat(person.gateway, person.key, "Echo").text)[0])
    asked = httpx.URL([each.target for each in entra.requests if "/authorize?" in each.target][-1]).params
    assert set(asked["scope"].split()) == {f"{API}/read", f"{API}/write", "offline_access"}


def test_entra_gives_the_gateway_its_own_token(behind):
    entra = Entra()
    person = behind(entra, ["{origin}/mcp/read"], auth="client_credentials")
    assert person.call() == "{}"
    assert list(entra.access.values()) == [[f"{person.server.url}/.default"]]


@pytest.mark.parametrize("tenant", [TENANT, "organizations"])
def test_an_answer_from_another_tenant_is_taken_only_where_any_tenant_was_asked(behind, tenant):
    entra = Entra(tenant)
    person = behind(entra, ["{origin}/read"])
    for iss, is_taken in [
        (f"{entra.url}/other/v2.0", tenant != TENANT),
        ("https://example.com/x/v2.0", False),
    ]:
        entra.iss = iss
        assert ("wgc_" in person.follow(person.begin().json()["link"])) == is_taken


def test_a_server_that_does_not_advertise_pkce_is_refused_with_the_way_round(behind):
    silent = Standard()
    silent.pkce = ()
    message = behind(silent, ["read"]).begin().json()["error"]["message"]
    assert "PKCE" in message and "`authorization_url`" in message


def test_resource_can_be_left_out_where_it_is_refused(behind):
    class WithoutResources(Standard):
        def check(self, fields):
            if "resource" in fields:
                raise RefusalError("invalid_target")

    refused = behind(WithoutResources(), ["read"])
    assert "send_resource" in refused.follow(refused.begin().json()["link"])
    authority = WithoutResources()
    assert_refreshes(behind(authority, ["read"], send_resource=False).connect(), authority)


def test_a_server_with_only_sse_is_connected_and_its_token_refreshed(behind):
    authority = Standard()
    person = behind(authority, ["read"], kind=SseServer).connect()
    authority.access.clear()  # So that it is the stream's GET that is refused first.
    assert person.call() == "{}"
    authority.access.clear()
    assert person.call() == "{}"
    assert (authority.grant_types.count("refresh_token"), len(person.server.calls)) == (2, 2)
