"""How reasoning is asked for, told from the text, and withheld."""

import pytest

from tests.api.inference.samples import BEEP, THOUGHT, each_api, some_pairs
from tests.support.clients import events
from tests.support.fixtures import new_user
from tests.support.providers.provider import DONE, OPENING, USAGE, call, chunk, stream, text, turn


def in_pieces(*pieces):
    def play(exchange):
        if exchange.received.json.get("stream"):
            return stream(OPENING, *map(text, pieces), chunk(finish="stop", usage=USAGE), DONE)(exchange)
        return turn("".join(pieces))(exchange)

    return play


def reasoning_tokens(answer):
    usage = answer.raw.usage.to_dict()
    return (usage.get("completion_tokens_details") or usage["output_tokens_details"])["reasoning_tokens"]


@each_api
@pytest.mark.parametrize(
    ("model", "pieces", "reasoning", "said"),
    [
        (
            "tagged",
            ["<scr", "atch>Hm, <", "b>.</", "scratch", ">Yes <", "think>."],
            "Hm, <b>.",
            "Yes <think>.",
        ),
        ("tagged", ["1 <", " 2 <scr"], "", "1 < 2 <scr"),
        ("opened", ["Hm.</th", "ink>", "Yes."], "Hm.", "Yes."),
        ("via-chat", ["<think>Hm.</think>", "Yes."], "", "<think>Hm.</think>Yes."),
    ],
    ids=["split tags", "a prefix at the end", "no opening tag", "native"],
)
def test_tags_part_reasoning_from_text(
    connect, plain_key, provider, speaks, streamed, model, pieces, reasoning, said
):
    provider.will(in_pieces(*pieces))
    answer = connect(speaks, model, plain_key, stream=streamed).say("Hi")
    assert (answer.reasoning, answer.text) == (reasoning, said)


@pytest.mark.parametrize("mode", ["none", "extended"])
@some_pairs
def test_none_and_extended_show_no_reasoning(connect, plain_key, speaks, upstream, streamed, mode):
    upstream.will(upstream.turn("Apricot.", thought=THOUGHT))
    client = connect(speaks, f"{mode}-{upstream.api}", plain_key, stream=streamed, effort="low")
    answer = client.say("Which jam?")
    assert (answer.text, "marmalade" in repr([answer, client.events])) == ("Apricot.", False)


@pytest.mark.parametrize("speaks", ["chat", "responses"])
def test_extended_gives_the_providers_count_or_an_estimate(connect, plain_key, provider, speaks, streamed):
    usage = {"prompt_tokens": 10, "completion_tokens": 500, "total_tokens": 510}
    counted = usage | {"completion_tokens_details": {"reasoning_tokens": 321}}
    provider.will(*(turn("Yes.", thought=THOUGHT * 10, usage=each) for each in (counted, usage)))
    client = connect(speaks, "extended-chat", plain_key, stream=streamed)
    assert reasoning_tokens(client.say("Hi")) == 321
    assert 30 < reasoning_tokens(client.say("Again")) < 150


@each_api
def test_reasoning_under_both_names_is_sent_once(connect, either_key, provider, speaks):
    both = chunk({"reasoning": "Hm.", "reasoning_content": "Hm."})
    provider.will(stream(OPENING, both, text("Yes."), chunk(finish="stop", usage=USAGE), DONE))
    assert connect(speaks, provider, either_key, stream=True).say("Hi").reasoning == "Hm."


@each_api
def test_reasoning_under_its_other_name_is_read(connect, plain_key, provider, speaks, streamed):
    provider.will(turn("Yes.", thought=THOUGHT, field="reasoning"))
    assert connect(speaks, provider, plain_key, stream=streamed).say("Hi").reasoning == THOUGHT


def test_text_comes_first_for_a_messages_client_that_did_not_ask_to_think(connect, plain_key, provider):
    provider.otherwise = turn("Yes.", thought=THOUGHT)
    unasked = connect("messages", provider, plain_key).say("Hi").raw.content
    asked = connect("messages", provider, plain_key, effort="low").say("Hi").raw.content
    assert [[block.type for block in each] for each in (unasked, asked)] == [
        ["text", "thinking"],
        ["thinking", "text"],
    ]
    assert asked[0].signature == ""


@some_pairs
def test_each_rounds_reasoning_reaches_the_client(connect, open_key, speaks, upstream, streamed):
    upstream.will(
        upstream.turn("", call("list_tasks"), thought="First."), upstream.turn("Two.", thought="Second.")
    )
    answer = connect(speaks, upstream, open_key, stream=streamed, effort="low").say("How many?")
    assert (answer.text, "".join(answer.reasoning.split())) == ("Two.", "First.Second.")


@some_pairs
def test_a_key_can_have_reasoning_withheld(gateway, connect, speaks, upstream, streamed):
    upstream.will(upstream.turn("Apricot.", thought=THOUGHT))
    client = connect(speaks, upstream, gateway.key(hide_reasoning=True), stream=streamed, effort="low")
    answer = client.say("Which jam?")
    assert (answer.text, "marmalade" in repr([answer, client.events])) == ("Apricot.", False)


def test_a_token_has_reasoning_withheld_as_its_key_has_even_between_tags(
    gateway, connect, provider, streamed
):
    token = gateway.token(gateway.key(hide_reasoning=True, can_mint=True), user="ada")
    provider.will(turn(f"<scratch>{THOUGHT}</scratch>Apricot."))
    answer = connect("chat", "tagged", token, stream=streamed).say("Which jam?")
    assert (answer.text, answer.reasoning) == ("Apricot.", "")


@each_api
def test_withheld_reasoning_is_in_no_view_of_the_run_but_goes_back_to_the_model(
    gateway, connect, speaks, upstream
):
    key = gateway.key(hide_reasoning=True, tools=["list_tasks"], user_id=new_user())
    upstream.will(
        upstream.turn("", call("list_tasks"), thought=THOUGHT), upstream.turn("Two.", thought=THOUGHT)
    )
    client = connect(speaks, upstream, key, stream=True, effort="low")
    answer = client.say("How many?")
    views = {
        "the reply": repr([answer, client.events]),
        "the run": gateway.get(f"/v1/runs/{client.run_id}", key).text,
        "the list": gateway.get("/v1/runs", key, with_messages="true").text,
        "the events": repr(list(events(gateway, key, client.run_id))),
    }
    if speaks == "responses":
        views["the response"] = repr(client.sdk.responses.retrieve(answer.raw.id))
    assert [name for name, view in views.items() if "marmalade" in view or "Two." not in view] == []
    assert upstream.api != "messages" or upstream.seen.thoughts == [THOUGHT]


@pytest.mark.parametrize("speaks", ["chat", "responses"])
def test_an_effort_becomes_adaptive_thinking_or_a_budget(connect, plain_key, claude, speaks):
    claude.otherwise = claude.turn("Yes.")

    def thinking(model, **options):
        connect(speaks, model, plain_key, **options).say("Hi")
        return claude.last.get("thinking", {"type": "disabled"})

    assert thinking("via-messages", effort="minimal")["type"] == "adaptive"
    assert thinking("via-messages", effort="none") == thinking("via-messages") == {"type": "disabled"}
    low, high = (thinking("budgeted", effort=effort, cap=64_000) for effort in ("low", "high"))
    assert (low["budget_tokens"] < high["budget_tokens"], claude.seen.effort) == (True, None)
    assert thinking("budgeted", effort="high", cap=2000)["budget_tokens"] < claude.last["max_tokens"] == 2000
    assert thinking("budgeted", effort="high")["type"] == "enabled"


@pytest.mark.parametrize("upstream", ["chat", "responses"], indirect=True)
def test_a_budget_becomes_an_effort(connect, plain_key, upstream):
    upstream.otherwise = upstream.turn("Yes.")

    def effort(budget):
        thinking = {"type": "enabled", "budget_tokens": budget}
        connect("messages", upstream, plain_key, thinking=thinking, cap=budget + 1000, stream=True).say("Hi")
        return upstream.seen.effort

    assert (effort(1024) in ("minimal", "low"), effort(20_000) in ("high", "xhigh")) == (True, True)


@pytest.mark.parametrize("speaks", ["chat", "messages"])
def test_a_run_that_is_only_for_signatures_can_be_opted_out_of(connect, plain_key, gpt, speaks):
    gpt.otherwise = gpt.turn("", call("beep"), thought=THOUGHT)
    options = {"functions": [BEEP], "effort": "low"}
    clients = [connect(speaks, model, plain_key, **options) for model in ("via-responses", "none-responses")]
    assert all(client.say("Beep.").calls for client in clients)
    assert ["x-wispgate-run-id" in client.headers for client in clients] == [True, False]
