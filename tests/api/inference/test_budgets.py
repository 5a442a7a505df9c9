"""Budgets and limits hold whichever API is spoken, on either side. A token of output costs $0.00001."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.inference.samples import model_calls, some_pairs, spend
from tests.support import seen
from tests.support.providers import responses_provider
from tests.support.sdks import Refused
from tests.support.servers import within_one_minute

new_routes = pytest.mark.parametrize("speaks", ["messages", "responses", "unstored"])


def writes_to_its_cap(upstream, owed):
    def play(exchange):
        cap = getattr(seen, f"in_{upstream.api}")(exchange.received.json).cap
        owed.append((10 * 2 + cap * 10) / 10**6)
        usage = {
            "chat": {"prompt_tokens": 10, "completion_tokens": cap, "total_tokens": 10 + cap},
            "messages": {"input_tokens": 10, "output_tokens": cap},
            "responses": responses_provider.USAGE | {"output_tokens": cap, "total_tokens": 10 + cap},
        }
        upstream.turn("On and on", finish="length", usage=usage[upstream.api])(exchange)

    return play


@some_pairs
def test_requests_at_once_stay_within_a_budget(gateway, connect, speaks, upstream):
    key, owed = gateway.key(max_budget=0.035), []
    upstream.otherwise = writes_to_its_cap(upstream, owed)

    def status(client):
        try:
            client.say("Hi")
        except Refused as refused:
            return refused.status
        return 200

    clients = [connect(speaks, upstream, key, cap=1000, stream=number % 2) for number in range(10)]
    with ThreadPoolExecutor(10) as pool:
        statuses = list(pool.map(status, clients))
    assert set(statuses) <= {200, 402, 429}
    assert statuses.count(200) == len(owed) >= 3
    assert pytest.approx(sum(owed)) == spend(gateway, key, len(owed)) <= 0.035


@pytest.mark.parametrize("speaks", ["chat", "responses", "unstored"])
def test_a_client_that_sends_no_cap_gets_one_that_the_budget_holds(
    gateway, connect, speaks, upstream, streamed
):
    key, owed = gateway.key(max_budget=0.01), []
    upstream.otherwise = writes_to_its_cap(upstream, owed)
    answer = connect(speaks, upstream, key, stream=streamed).say("Hi")
    assert (answer.finish, answer.text.startswith("On and on")) == ("length", True)
    # A response that is relayed as it came says why it stopped by its status alone.
    assert ("budget" in answer.text) == ((speaks, upstream.api) != ("unstored", "responses"))
    assert pytest.approx(sum(owed)) == spend(gateway, key) <= 0.01


@some_pairs
def test_a_keys_output_cap_lowers_the_clients(gateway, connect, speaks, upstream):
    upstream.will(upstream.turn("Hello."))
    connect(speaks, upstream, gateway.key(max_output_tokens=50), cap=5000).say("Hi")
    assert upstream.seen.cap == 50


@pytest.mark.parametrize("speaks", ["chat", "messages"])
def test_a_thinking_budget_shrinks_with_the_cap(gateway, connect, claude, speaks):
    claude.will(claude.turn("Hello."))
    thinking = (
        {"effort": "high"} if speaks == "chat" else {"thinking": {"type": "enabled", "budget_tokens": 8000}}
    )
    connect(speaks, "budgeted", gateway.key(max_output_tokens=3000), cap=10_000, **thinking).say("Hi")
    assert claude.last["thinking"]["budget_tokens"] < claude.last["max_tokens"] == 3000


@new_routes
def test_a_spent_budget_and_a_rate_limit_refuse_before_the_provider_is_called(
    gateway, connect, provider, speaks
):
    assert connect(speaks, provider, gateway.key(max_budget=10**-6)).refusal().status == 402
    provider.will(provider.turn("Hello."))
    client = connect(speaks, provider, gateway.key(rpm_limit=1))
    within_one_minute(8)
    client.say("Hi")
    assert (client.refusal().status, "retry-after" in client.headers, len(provider.requests)) == (
        429,
        True,
        1,
    )


def test_a_dearer_fallback_must_fit_the_budget_too(gateway, connect, provider, claude):
    key, owed = gateway.key(max_budget=0.02), []
    provider.will(provider.error(500))
    claude.otherwise = writes_to_its_cap(claude, owed)
    connect("chat", "chat-then-messages", key, cap=1000).say("Hi")
    assert pytest.approx(10 * sum(owed)) == spend(gateway, key, 2) <= 0.02


@some_pairs
def test_a_broken_stream_is_billed_for_what_was_used(gateway, connect, plain_key, speaks, upstream):
    upstream.will(upstream.breaks("word " * 100))
    connect(speaks, upstream, plain_key, stream=True).refusal()
    [record] = model_calls(gateway, plain_key)
    assert ("error" in record, record["usage"]["completion_tokens"] >= 100) == (True, True)
