"""Runs ask for prompt caching, and keep the prefix that caches and signed thinking depend on."""

import pytest

from tests.api.inference.current_models.vendor import agent_on
from tests.support.clients import assistant, chat, user
from tests.support.fixtures import new_user
from tests.support.providers import claude_rules
from wispgate.agents.tokens import estimate_tokens

CLAUDE = "anthropic/claude-opus-5-6"
FACTS = ["dog Biscuit", "cat Mortimer", "ferry Njord", "dentist Okafor", "garden tulips"]


def marks(request):
    return request.body.count(b'"cache_control"')


def tell(gateway, key, text, model=CLAUDE, **fields):
    return chat(gateway, key, text, model=agent_on(model), **fields)


@pytest.mark.parametrize("calls_at_once", [1, 12])
def test_ten_turns_of_an_agent_read_most_of_their_input_from_the_cache(
    gateway, user_key, vendor, calls_at_once
):
    for fact in FACTS:
        tell(gateway, user_key, f"Remember my {fact}. " * 20)
    vendor.reset()
    vendor.calls_at_once, history = calls_at_once, []
    for turn in range(10):
        # As a browser agent does, it keeps only each message's role and text.
        history.append(user(f"What is on my list, item {turn}? Remember the {FACTS[turn % 5]}."))
        history.append(assistant(tell(gateway, user_key, history).text))

    counts = vendor.cache.counts[1:]
    read = sum(each["cache_read_input_tokens"] for each in counts)
    print(f"read from the cache: {read / sum(sum(each.values()) for each in counts):.1%}")
    assert len(counts) == 19 and read >= 0.85 * sum(sum(each.values()) for each in counts)
    for before, now in zip(vendor.cache.counts, counts, strict=False):
        assert now["cache_read_input_tokens"] == sum(before.values()), "a request missed some of the last"
    assert [fact for fact in FACTS if f"my {fact}".encode() in vendor.requests[-1].body] == FACTS
    assert not any(claude_rules.stale_blocks(each.json) for each in vendor.requests)


def test_another_user_of_the_agent_finds_its_tools_and_prompt_cached(gateway, user_key, vendor):
    tell(gateway, user_key, "Hi")
    reply = tell(gateway, gateway.key(tools=["*_task*"], user_id=new_user()), "Hello", stream=False)
    assert reply.usage["prompt_tokens_details"]["cached_tokens"] > 1500


def test_a_client_that_places_marks_and_a_relayed_request_get_none_of_ours(
    gateway, user_key, plain_key, vendor
):
    marked = [user([{"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}])]
    chat(gateway, user_key, marked, model=CLAUDE)
    chat(gateway, plain_key, "Hi", model=CLAUDE)
    assert [marks(each) for each in vendor.requests] == [1, 0]


@pytest.mark.parametrize("model", ["openrouter/anthropic/claude-fable-5.2", "venice/claude-sonnet-5"])
def test_claude_is_marked_through_a_reseller_too(gateway, user_key, vendor, model):
    tell(gateway, user_key, "What is on my list?", model)
    marked = [each["role"] for each in vendor.last["messages"] if "cache_control" in str(each["content"])]
    assert marked == ["system", "user", "tool"]


def test_a_cache_key_is_one_users_own_and_says_nothing_of_them(gateway, user_key, vendor):
    other = gateway.key(tools=["*_task*"], user_id="ada@example.com")
    for key in (user_key, user_key, other):
        chat(gateway, key, f"Hi {len(vendor.requests)}", model="mistral/mistral-large-4")
    first, again, others = (each.json["prompt_cache_key"] for each in vendor.requests)
    assert first == again != others and "ada@" not in others
    chat(gateway, other, "Hi", model="xai/grok-4.7")
    assert vendor.requests[-1].headers["x-grok-conv-id"] == others


def test_instructions_go_first_where_they_would_not_be_cached(connect, user_key, vendor):
    connect("responses", "openai/gpt-6.2-sol", user_key, system="Be brief.").say("Hi")
    assert ("instructions" in vendor.last, vendor.last["input"][0]["content"]) == (False, "Be brief.")


@pytest.mark.parametrize("speaks", ["chat", "messages"])
def test_a_changed_system_prompt_costs_claude_its_old_thinking_and_no_more(
    connect, either_key, user_key, vendor, speaks
):
    key = either_key if speaks == "messages" else user_key
    client = connect(speaks, CLAUDE, key, system="It is 12:00.")
    client.say("What is on my list?")
    if speaks == "chat":
        client.history[0]["content"] = "It is 12:01."
    client.fields |= {"system": "It is 12:01."} if speaks == "messages" else {}
    assert client.say("Thanks.", extra_headers={"anthropic-beta": "other-beta"}).text.startswith("Answer")
    assert claude_rules.stale_blocks(vendor.last)
    assert ("other-beta" in vendor.requests[-1].headers["anthropic-beta"]) == (speaks == "messages")


@pytest.mark.parametrize("ending", ["deleted", "not wanted", "another agent"])
def test_what_an_earlier_turn_recalled_is_withdrawn_when_it_must_be(gateway, user_key, vendor, ending):
    tell(gateway, user_key, "My dog is called Biscuit.")
    history = [user("What does my dog eat?")]
    history += [assistant(tell(gateway, user_key, history).text), user("Why?")]
    assert b"Biscuit" in vendor.requests[-1].body
    assert "Biscuit" not in str(gateway.run(tell(gateway, user_key, history).run_id))
    if ending == "deleted":
        headers = {"authorization": f"Bearer {user_key}"}
        gateway.http.delete(f"/v1/memory?agent={agent_on(CLAUDE)}", headers=headers).raise_for_status()
    model = "anthropic/claude-sonnet-5" if ending == "another agent" else CLAUDE
    assert tell(gateway, user_key, history, model, memory=ending != "not wanted").text == "Answer 4."
    assert b"Biscuit" not in vendor.requests[-1].body


def test_memories_keep_their_place_after_a_previous_response_id(connect, gateway, user_key, vendor):
    tell(gateway, user_key, "My dog is called Biscuit.")
    client = connect("responses", agent_on(CLAUDE), user_key)
    answer = client.say("What does my dog eat?")
    for text in ("What is on my list?", "And the dog?"):
        answer = client.say(text, previous_response_id=answer.raw.id)
    users = [text for role, text, *_ in vendor.seen.said if role == "user"]
    assert "Biscuit" in users[0] and users[1:] == [
        "What does my dog eat?",
        "What is on my list?",
        "And the dog?",
    ]


def test_what_was_erased_under_one_key_is_withdrawn_under_another(gateway, vendor):
    name = new_user()
    first, second = (gateway.key(tools=["*_task*"], user_id=name) for _ in range(2))
    tell(gateway, first, "My dog is called Biscuit.")
    history = [user("What does my dog eat?")]
    history += [assistant(tell(gateway, second, history).text), user("Why?")]
    assert b"Biscuit" in vendor.requests[-1].body
    gateway.post("/admin/erase", user=name, key_id=gateway.info(first)["token_id"]).raise_for_status()
    assert (tell(gateway, second, history).status, b"Biscuit" in vendor.requests[-1].body) == (200, False)


def test_recalled_memories_do_not_pile_up_without_end(gateway, user_key, vendor):
    topics = [f"topic{number}x" for number in range(14)]
    for topic in topics:
        for part in range(4):
            tell(gateway, user_key, f"{topic} " * 100 + str(part))
    history, sizes = [], []
    for topic in topics:
        history.append(user(topic))
        history.append(assistant(tell(gateway, user_key, history).text))
        sizes.append(
            sum(estimate_tokens(text) for _, text in vendor.seen.said if text.startswith("Your memory"))
        )
    assert 8000 < max(sizes) <= 10_000 and sizes[-1] < 5000
