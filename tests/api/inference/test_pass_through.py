"""A client and a provider that speak the same API."""

import pytest

from tests.api.inference.samples import BEEP, some_pairs, spend
from tests.support.clients import user
from tests.support.fixtures import PROVIDER_KEY, new_user
from tests.support.providers import responses_provider
from tests.support.providers.provider import USAGE, call

MARK = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
CACHED_TOKENS = {"cached_tokens": 1000, "cache_write_tokens": 0}


def test_cache_marks_betas_and_new_fields_reach_anthropic(connect, either_key, claude, streamed):
    claude.allowed = {"brand_new"}
    claude.will(claude.turn("", call("beep")), claude.turn("Done."))
    system, tool = (
        [{"type": "text", "text": "Be brief."} | MARK],
        {"name": "beep", "input_schema": BEEP["parameters"]},
    )
    fields = {"system": system, "tools": [tool | MARK], "extra_body": {"brand_new": {"a": [1]}, "top_k": 3}}
    client = connect("messages", claude, either_key, stream=streamed, **fields)
    client.fields["extra_headers"] = {"anthropic-beta": "one-2026-01-01,two-2026-02-02", "x-private": "no"}
    question = [{"type": "text", "text": "Beep."} | MARK]
    [made] = client.say(question).calls
    client.say(
        [{"type": "tool_result", "tool_use_id": made.id, "content": "Broken.", "is_error": True} | MARK]
    )

    sent, headers = claude.last, claude.requests[-1].headers
    assert (sent["system"], sent["messages"][0], sent["brand_new"]) == (system, user(question), {"a": [1]})
    assert (tool | MARK in sent["tools"], sent["top_k"], client.dropped) == (True, 3, "")
    assert sent["messages"][2]["content"][0].items() >= (MARK | {"is_error": True}).items()
    assert headers["anthropic-beta"] == "one-2026-01-01,two-2026-02-02"
    assert (headers["x-api-key"], {"authorization", "x-private"} & set(headers)) == (PROVIDER_KEY, set())


def test_anthropics_own_blocks_and_counts_reach_the_client_and_come_back(gateway, connect, claude, streamed):
    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "Oslo"}}
    found = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
    usage = {"input_tokens": 10, "output_tokens": 5, "service_tier": "standard"}
    claude.will(claude.turn("Sunny.", before=[search, found], usage=usage), claude.turn("Yes."))
    tools = [{"type": "web_search_20250305", "name": "web_search"}]
    client = connect("messages", claude, gateway.key(hosted_tools=["*"]), stream=streamed, tools=tools)
    answer = client.say("Weather?").raw
    assert [block.to_dict() for block in answer.content[:2]] == [search, found]
    assert answer.usage.service_tier == "standard"
    client.say("Sure?")
    assert (claude.last["tools"], claude.last["messages"][1]["content"][:2]) == (tools, [search, found])


@pytest.mark.parametrize("speaks", ["responses", "unstored"])
def test_new_fields_reach_a_responses_provider_which_stores_nothing(
    connect, plain_key, gpt, speaks, streamed
):
    gpt.allowed = {"brand_new"}
    gpt.will(gpt.turn("Hello."))
    fields = {"prompt_cache_key": "page-7", "truncation": "auto", "text": {"verbosity": "low"}}
    client = connect(speaks, gpt, plain_key, stream=streamed, extra_body={"brand_new": [1]}, **fields)
    assert (client.say("Hi").text, client.dropped) == ("Hello.", "")
    assert gpt.last.items() >= (fields | {"brand_new": [1], "store": False}).items()


@pytest.mark.parametrize("speaks", ["responses", "unstored"])
def test_a_responses_providers_own_items_reach_the_client_and_come_back(
    gateway, connect, gpt, speaks, streamed
):
    search, citation = responses_provider.SEARCH, responses_provider.CITATION
    gpt.will(gpt.turn("Sunny.", before=[search], annotations=[citation]), gpt.turn("Yes."))
    key = gateway.key(hosted_tools=["web_search"], user_id=new_user())
    client = connect(speaks, gpt, key, stream=streamed, tools=[{"type": "web_search"}])
    searched, message = client.say("Weather?").raw.output
    assert (searched.type, searched.action.to_dict()) == ("web_search_call", search["action"])
    assert [each.to_dict() for each in message.content[0].annotations] == [citation]
    client.say("Sure?")
    assert gpt.seen.said == [
        ("user", "Weather?"),
        ("web_search_call",),
        ("assistant", "Sunny."),
        ("user", "Sure?"),
    ]


@pytest.mark.parametrize("speaks", ["messages", "unstored"])
def test_the_relay_makes_no_run_and_stores_no_content(gateway, connect, plain_key, upstream, speaks):
    upstream.will(upstream.turn("An unrepeatable reply."))
    client = connect(speaks, upstream, plain_key)
    assert client.say("An unrepeatable question.").text == "An unrepeatable reply."
    assert ("x-wispgate-run-id" in client.headers, spend(gateway, plain_key) > 0) == (False, True)
    assert b"unrepeatable" not in gateway.stored_bytes()


@some_pairs
def test_cached_tokens_are_counted_and_priced_once(gateway, connect, plain_key, speaks, upstream, streamed):
    usage = {
        "chat": USAGE | {"prompt_tokens": 1010, "total_tokens": 1015, "prompt_tokens_details": CACHED_TOKENS},
        "messages": {"input_tokens": 10, "cache_read_input_tokens": 1000, "output_tokens": 5},
        "responses": responses_provider.USAGE
        | {"input_tokens": 1010, "total_tokens": 1015, "input_tokens_details": CACHED_TOKENS},
    }
    upstream.will(upstream.turn("Hello.", usage=usage[upstream.api]))
    client = connect(speaks, f"caching-{upstream.api}", plain_key, stream=streamed)
    answer = client.say("Hi")
    counts = answer.raw.usage.to_dict()
    details = counts.get("prompt_tokens_details") or counts.get("input_tokens_details")
    assert (answer.usage, details["cached_tokens"] if details else counts["cache_read_input_tokens"]) == (
        (1010, 5),
        1000,
    )
    assert spend(gateway, plain_key) == pytest.approx((10 * 2 + 1000 * 0.2 + 5 * 10) / 10**6)


def test_a_cache_write_has_its_own_price(gateway, connect, either_key, claude, speaks, streamed):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 400, "cache_read_input_tokens": 1000}
    claude.will(claude.turn("Hello.", usage=usage | {"output_tokens": 5}))
    answer = connect(speaks, "caching-messages", either_key, stream=streamed).say("Hi")
    assert answer.usage == (1410, 5)
    assert spend(gateway, either_key) == pytest.approx((10 * 2 + 400 * 2.5 + 1000 * 0.2 + 5 * 10) / 10**6)
