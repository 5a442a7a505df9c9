"""Deployments, retries, cool-downs and fallbacks."""

from collections import Counter

import pytest

from tests.api.inference.samples import BEEP, COST, THOUGHT, each_api, model_calls, some_pairs, spend
from tests.support.clients import chat
from tests.support.fixtures import new_user
from tests.support.providers.provider import DONE, OPENING, breaks, call, calls, chunk, error, stream, turn
from tests.support.servers import eventually, within_one_minute


def tried(provider):
    return [each.json["model"] for each in provider.requests]


def failing(model):
    return lambda exchange: (error(500) if exchange.received.json["model"] == model else turn("Hi."))(
        exchange
    )


@pytest.fixture
def spare(upstream, provider, claude, gpt):
    """A provider of another API than `upstream`'s."""
    return {"chat": claude, "messages": gpt, "responses": provider}[upstream.api]


def test_calls_are_shared_by_weight(gateway, plain_key, provider):
    provider.otherwise = turn("Hi.")
    for _ in range(150):
        chat(gateway, plain_key, "Hi", model="weighted", stream=False)
    # 15 are expected. Chance alone leaves these bounds once in some millions of runs.
    shares = Counter(tried(provider))
    assert (1 <= shares["small"] <= 45, shares.total()) == (True, 150)


@pytest.mark.parametrize(
    "failure",
    [
        *map(error, (401, 403, 404, 429, 500, 503, 529)),
        breaks(),
        stream(OPENING, end=False),
        stream(DONE),
    ],
    ids=["401", "403", "404", "429", "500", "503", "529", "an error event", "a cut", "an empty stream"],
)
def test_a_failure_goes_on_to_the_other_deployment(gateway, either_key, provider, failure):
    provider.will(failure, turn("Hi."))
    reply = chat(gateway, either_key, "Hi", model="pair")
    assert (reply.text, reply.done, sorted(tried(provider))) == ("Hi.", True, ["a", "b"])


def test_a_silent_provider_is_fallen_back_from(gateway, either_key, provider):
    provider.otherwise = lambda it: (
        turn("Hi.")(it) if it.received.json["model"] == "second" else it.peer_leaves()
    )
    reply = chat(gateway, either_key, "Hi", model="hasty")
    assert (reply.text, reply.headers["x-wispgate-model"]) == ("Hi.", "second")


def test_deployments_come_first_then_retries_then_fallbacks_in_order(gateway, either_key, provider):
    provider.will(*[error(500)] * 5, turn("Hi."))
    reply = chat(gateway, either_key, "Hi", model="retrying")
    order = tried(provider)
    assert (sorted(order[:2]), sorted(order[2:4]), order[4:]) == (["a", "b"], ["a", "b"], ["second", "third"])
    assert (reply.text, reply.headers["x-wispgate-model"]) == ("Hi.", "third")
    assert [(each["model"], "error" in each) for each in model_calls(gateway, either_key, 6)] == [
        *[("retrying", True)] * 4,
        ("second", True),
        ("third", False),
    ]


def test_a_fallbacks_own_fallbacks_are_not_tried_and_the_last_error_is_given(gateway, either_key, provider):
    provider.will(error(500), error(429, "Slow down.", {"retry-after": "17"}))
    reply = chat(gateway, either_key, "Hi", model="first")
    assert (reply.status, reply.headers["retry-after"], tried(provider)) == (429, "17", ["first", "second"])


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_bad_request_is_final(gateway, either_key, provider, status):
    provider.will(error(status, "Too long."))
    reply = chat(gateway, either_key, "Hi", model="retrying")
    assert (reply.status, "Too long." in reply.error["message"], len(provider.requests)) == (status, True, 1)


def test_a_wildcard_falls_back(gateway, plain_key, provider):
    provider.will(error(404), turn("Hi."))
    assert chat(gateway, plain_key, "Hi", model="wild/new").text == "Hi."
    assert tried(provider) == ["new", "second"]


def test_a_fallback_needs_no_grant_and_gives_none(gateway, provider):
    key = gateway.key(models=["first"])
    provider.will(error(500), turn("Hi."))
    assert [chat(gateway, key, "Hi", model=model).status for model in ("first", "second")] == [200, 403]


def test_a_request_counts_once_however_many_are_tried(gateway, provider):
    key = gateway.key(rpm_limit=2)
    provider.will(*[error(500), turn("Hi.")] * 2)
    within_one_minute(8)
    assert [chat(gateway, key, "Hi", model="first").status for _ in range(3)] == [200, 200, 429]


def test_a_failing_deployment_cools_down_and_is_then_the_last_resort(gateway, plain_key, provider):
    provider.otherwise = failing("sick")
    assert {chat(gateway, plain_key, "Hi", model="cooling").text for _ in range(40)} == {"Hi."}
    assert tried(provider).count("sick") == 2
    provider.otherwise = failing("well")
    assert (chat(gateway, plain_key, "Hi", model="cooling").text, tried(provider)[-2:]) == (
        "Hi.",
        ["well", "sick"],
    )


def test_a_deployment_is_tried_again_once_it_has_cooled(gateway, plain_key, provider):
    provider.otherwise = failing("sick")

    def is_tried_twice():
        assert chat(gateway, plain_key, "Hi", model="recovering").text == "Hi."
        return tried(provider).count("sick") > 1

    eventually(is_tried_twice)


@some_pairs
def test_the_model_that_answered_is_named_and_billed(gateway, connect, plain_key, speaks, upstream, spare):
    upstream.will(upstream.error(500))
    spare.will(spare.turn("Hello."))
    client = connect(speaks, f"{upstream.api}-then-{spare.api}", plain_key, system="Be brief.")
    assert (client.say("Hi").text, spare.seen.said) == ("Hello.", [("system", "Be brief."), ("user", "Hi")])
    assert client.headers["x-wispgate-model"] == f"dear-{spare.api}"
    assert spend(gateway, plain_key, 2) == pytest.approx(10 * COST)


@some_pairs
def test_a_stream_that_only_opened_can_still_fall_back(connect, plain_key, speaks, upstream, provider):
    upstream.will(upstream.breaks())
    provider.will(turn("Hello."))
    answer = connect(speaks, f"{upstream.api}-then-chat", plain_key, stream=True).say("Hi")
    assert (answer.text, answer.usage) == ("Hello.", (10, 5))


@pytest.mark.parametrize("output", [{"content": "Half"}, {"thought": THOUGHT}], ids=["text", "reasoning"])
@some_pairs
def test_nothing_falls_back_once_output_has_gone_out(connect, plain_key, speaks, upstream, output):
    upstream.will(upstream.breaks(**output))
    client = connect(speaks, f"{upstream.api}-then-{upstream.api}", plain_key, stream=True, effort="low")
    assert (client.refusal().status, len(upstream.requests)) == (200, 1)


def test_a_broken_round_that_no_client_saw_falls_back_and_leaves_no_trace(
    connect, open_key, speaks, provider
):
    half_a_call = chunk({"tool_calls": [call("beep", '{"times"') | {"index": 0}]})
    provider.will(stream(half_a_call, end=False), turn("Hello."))
    answer = connect(speaks, "first", open_key, stream=True, functions=[BEEP]).say("Hi")
    assert (answer.text, answer.calls, provider.seen.said) == ("Hello.", [], [("user", "Hi")])


@some_pairs
def test_round_two_falls_back_without_running_round_ones_write_again(
    gateway, connect, open_key, api, speaks, upstream, spare, streamed
):
    upstream.will(
        upstream.turn("Adding.", call("add_task", {"title": "x"}), thought=THOUGHT), upstream.error(503)
    )
    spare.will(spare.turn("Added."))
    model = f"{upstream.api}-then-{spare.api}"
    client = connect(speaks, model, open_key, stream=streamed, effort="low")
    assert (client.say("Add x.").text.split(), api.saw("POST")) == (["Adding.", "Added."], ["/tasks"])
    *before, (_, outcome) = spare.seen.said
    assert before == [("user", "Add x."), ("assistant", "Adding."), ("call", "add_task", {"title": "x"})]
    assert ("POST /tasks" in outcome, client.headers["x-wispgate-model"]) == (True, model)
    assert spend(gateway, open_key, 3) == pytest.approx(11 * COST)


@each_api
def test_when_all_fail_after_a_write_the_client_is_told_not_to_retry(gateway, connect, provider, api, speaks):
    key = gateway.key(tools=["*"], policy="open", user_id=new_user())
    provider.will(calls("add_task", {"title": "x"}), error(503), error(429), turn("Added."))
    client = connect(speaks, "first", key)
    assert (client.refusal("Add x.").status, client.headers["x-should-retry"]) == (502, "false")
    assert (client.send().text, api.saw("POST")) == ("Added.", ["/tasks"])
