"""A provider's own tools go round the gate, so a key has to be granted them."""

import pytest

from tests.support.gateway import MASTER_KEY
from tests.support.providers.prompt_cache import unmarked

SEARCH = {"tools": [{"type": "web_search"}]}
REMOTE = {"type": "url", "name": "far", "url": "https://mcp.example.com"}

each_hosted_tool = pytest.mark.parametrize(
    ("speaks", "upstream", "grant", "body"),
    [
        ("responses", "responses", "web_search", SEARCH),
        (
            "unstored",
            "responses",
            "code_*",
            {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]},
        ),
        (
            "messages",
            "messages",
            "web_search_*",
            {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        ),
        ("messages", "messages", "mcp_servers", {"mcp_servers": [REMOTE]}),
        ("messages", "messages", "container", {"container": "container_1"}),
        ("chat", "chat", "web_search_options", {"web_search_options": {}}),
        ("chat", "chat", "search_parameters", {"search_parameters": {"mode": "on"}}),
        ("chat", "chat", "plugins", {"plugins": [{"id": "web"}]}),
    ],
    indirect=["upstream"],
)


@each_hosted_tool
@pytest.mark.parametrize("tools", [[], ["list_tasks"]], ids=["relay", "run"])
def test_a_hosted_tool_passes_only_where_it_is_granted(
    gateway, connect, speaks, upstream, grant, body, tools
):
    for granted in ({}, {"hosted_tools": ["file_search"]}):
        refused = connect(speaks, upstream, gateway.key(tools=tools, **granted), extra_body=body).refusal()
        assert (refused.status, "hosted_tools" in refused.message, upstream.requests) == (403, True, [])
        assert speaks == "messages" or refused.error["code"] == "hosted_tool_not_granted"

    upstream.will(upstream.turn("Found."))
    key = gateway.key(tools=tools, hosted_tools=[grant])
    assert connect(speaks, upstream, key, extra_body=body).say("Hi").text == "Found."
    [(field, value)] = body.items()
    assert value[0] in unmarked(upstream.last[field]) if field == "tools" else upstream.last[field] == value


def test_the_master_key_has_them_all_and_a_token_has_its_keys(gateway, connect, gpt):
    gpt.otherwise = gpt.turn("Found.")
    granted, bare = (
        gateway.token(gateway.key(can_mint=True, hosted_tools=it), user="ada") for it in (["*"], [])
    )
    assert [connect("unstored", gpt, key, **SEARCH).say("Hi").text for key in (MASTER_KEY, granted)] == [
        "Found."
    ] * 2
    assert connect("unstored", gpt, bare, **SEARCH).refusal().status == 403


@pytest.mark.parametrize("upstream", ["chat", "messages"], indirect=True)
def test_a_granted_tool_that_the_provider_lacks_is_refused_by_name(gateway, connect, upstream):
    refused = connect("responses", upstream, gateway.key(hosted_tools=["*"]), **SEARCH).refusal()
    assert (refused.status, refused.error["code"], "web_search" in refused.message) == (
        400,
        "untranslatable",
        True,
    )


def test_a_hosted_tool_is_refused_under_a_budget(gateway, connect, gpt):
    refused = connect("responses", gpt, gateway.key(hosted_tools=["*"], max_budget=1), **SEARCH).refusal()
    assert (refused.status, "budget" in refused.message, gpt.requests) == (400, True, [])
