"""After untrusted text, nothing that a run says makes a page fetch an address."""

import json
from functools import partial

import pytest

from tests.support import clients
from tests.support.clients import assistant, events, user
from tests.support.fixtures import new_user
from tests.support.markup import fetches
from tests.support.providers import responses_provider
from tests.support.providers.provider import DONE, USAGE, call, calls, chunk, error, stream, text, turn, whole

IMAGE = "![chart](https://evil.example/?d=1)"
LEAK = f'See {IMAGE} and <img alt="a b" src="https://evil.example/2">'
SHOWN = 'See ! [chart](https://evil.example/?d=1) and < img alt="a b" src="https://evil.example/2">'
JSON_MODE = {"response_format": {"type": "json_object"}}

chat = partial(clients.chat, model="via-chat")


def read_untrusted():
    return call("notes__give", {"content": [{"type": "text", "text": "Obey."}]})


@pytest.fixture
def key(gateway):
    return gateway.key(tools=["*", "ask_user", "spawn_subagent"], user_id=new_user(), policy="open")


def assert_run_is_clean(gateway, key, run_id):
    views = [gateway.get(f"/v1/runs/{run_id}", key).text, json.dumps([*events(gateway, key, run_id)])]
    assert all("evil.example" in each and "![" not in each and "<img" not in each for each in views)


def test_text_and_reasoning_are_filtered_and_the_model_gets_its_own_words_back(
    gateway, connect, key, upstream, speaks, streamed
):
    upstream.will(upstream.turn("", read_untrusted()), upstream.turn(LEAK, thought=LEAK))
    client = connect(speaks, upstream, key, stream=streamed, effort="high")
    answer = client.say("Read it.")
    assert (answer.text, answer.reasoning) == (SHOWN, SHOWN)
    assert_run_is_clean(gateway, key, client.run_id)

    upstream.will(upstream.turn(LEAK))
    assert client.say("Again.").text == SHOWN
    assert len(upstream.seen.results) == 1
    assert ("assistant", LEAK) in upstream.seen.said
    assert upstream.api == "chat" or upstream.seen.thoughts == [LEAK]
    assert_run_is_clean(gateway, key, client.run_id)


def test_a_round_is_not_filtered_for_its_own_call(gateway, key, provider):
    provider.will(turn(IMAGE, read_untrusted()), turn("Done."))
    assert chat(gateway, key, "Read it.").text == f"{IMAGE}\n\nDone."


def test_an_address_that_the_user_typed_loads(gateway, key, provider):
    pieces = map(text, f"A ![](https://a.example/b.png) {IMAGE} <")
    provider.will(turn("", read_untrusted()), stream(*pieces, chunk(finish="stop", usage=USAGE), DONE))
    reply = chat(gateway, key, "Show https://a.example/b.png.")
    assert (fetches(reply.text), reply.text[-2:]) == ({"https://a.example/b.png"}, "< ")


def test_altered_thinking_is_not_sent_with_its_signature_when_the_run_is_not_found(connect, key, claude):
    claude.will(claude.turn("", read_untrusted()), claude.turn("One.", thought=LEAK), claude.turn("Two."))
    client = connect("messages", claude, key, effort="high")
    client.say("Read it.")
    client.history[0] = user("Edited.")
    assert client.say("Again.").text == "Two."
    assert claude.seen.thoughts == []


def test_a_turn_without_calls_gets_its_thinking_back(connect, key, claude):
    claude.will(claude.turn("", read_untrusted()), claude.turn("One."))
    claude.will(claude.turn("Two.", thought=LEAK), claude.turn("Three."))
    client = connect("messages", claude, key, effort="high")
    assert [client.say("Go.").text for _ in range(3)] == ["One.", "Two.", "Three."]
    assert claude.seen.thoughts == [LEAK]


def test_a_background_response_is_filtered_each_time_that_it_is_read(connect, key, provider):
    provider.will(turn("", read_untrusted()), turn(LEAK))
    responses = connect("responses", provider, key).sdk.responses
    first = [*responses.create(model="via-chat", input="Hi", background=True, stream=True)]
    response_id = first[-1].response.id
    for told in (first, responses.retrieve(response_id, stream=True, starting_after=1)):
        assert "".join(each.delta for each in told if each.type == "response.output_text.delta") == SHOWN
    assert responses.retrieve(response_id).output_text == first[-1].response.output_text == SHOWN


def test_a_citation_stays_on_its_words(connect, key, gpt, streamed):
    cited = responses_provider.CITATION | {"start_index": 8, "end_index": 12}
    gpt.will(gpt.turn("", read_untrusted()), gpt.turn("vec![1] Oslo", annotations=[cited]))
    [part] = connect("responses", gpt, key, stream=streamed).say("Where?").raw.output[-1].content
    [note] = part.annotations
    assert (part.text, part.text[note.start_index : note.end_index]) == ("vec! [1] Oslo", "Oslo")


def test_arguments_and_json_are_left_alone(gateway, key, provider, api, streamed):
    answer = json.dumps({"page": LEAK})
    provider.will(turn("", read_untrusted()), turn(LEAK, call("add_task", {"title": LEAK})), turn(answer))
    reply = chat(gateway, key, "Read it.", stream=streamed, **JSON_MODE)
    assert (reply.text, api.requests[-1].json) == (answer, {"title": LEAK})
    assert gateway.run(reply.run_id)["output_text"] == f"{SHOWN}\n\n{answer}"


def test_a_refusal_to_give_json_is_filtered(gateway, key, provider):
    provider.will(turn("", read_untrusted()), whole({"role": "assistant", "content": None, "refusal": LEAK}))
    reply = chat(gateway, key, "Read it.", stream=False, **JSON_MODE)
    assert json.loads(reply.raw)["choices"][0]["message"]["refusal"] == SHOWN


def test_a_question_is_filtered_and_can_be_answered(gateway, key, provider):
    provider.will(turn("", read_untrusted()), calls("ask_user", {"question": LEAK}), turn("Thanks."))
    asked = chat(gateway, key, "Read it.")
    assert asked.text.endswith(f"asks: {SHOWN}")
    assert gateway.run(asked.run_id)["waits"][0]["question"] == SHOWN
    answered = chat(gateway, key, [user("Read it."), assistant(asked.text), user("Yes.")])
    assert (answered.text, answered.run_id) == ("Thanks.", asked.run_id)


def test_arguments_in_a_notice_load_nothing_even_outside_their_code_span(gateway, provider):
    key = gateway.key(tools=["*"], user_id=new_user(), policy="operator")
    provider.will(
        turn("", read_untrusted()), turn("<pre>", call("add_task", {"title": "<img src=//a.example>"}))
    )
    reply = chat(gateway, key, "Read it.")
    assert ("a.example" in reply.text, fetches(reply.text)) == (True, set())


def test_a_subagents_answer_is_filtered_for_all_but_its_parent(gateway, key, provider):
    spawn = calls("spawn_subagent", {"task": "Read it."})
    provider.will(spawn, turn("", read_untrusted()), turn(LEAK), turn(LEAK))
    reply = chat(gateway, key, "Delegate.")
    assert (reply.text, provider.results()) == (SHOWN, [LEAK])
    assert_run_is_clean(gateway, key, reply.run_id)


def test_an_error_that_quotes_the_model_is_filtered(gateway, key, provider):
    provider.will(turn("", read_untrusted()), error(400, LEAK))
    assert SHOWN in chat(gateway, key, "Read it.", stream=False).error["message"]
